"""The command `build`."""

import sys
from typing import Any

import click

import vqkit
from vqkit.cli.flags import (
    data_argument,
    data_options,
    ids_option,
    k_or_factory,
    output_option,
    training_options,
)
from vqkit.cli.index_facts import index_facts, show_choices, tuning_facts
from vqkit.cli.opening import open_data, refuse_table_name
from vqkit.cli.reporting import report, stopwatch


def _share_or_auto(text: str) -> float | str:
    try:
        return text if text == "auto" else float(text)
    except ValueError:
        raise click.BadParameter(f"{text!r} is neither a share from 0 to 1 nor auto") from None


@click.command()
@data_argument
@output_option("The faiss index to write.")
@click.option(
    "--codebook", metavar="FILE", help="Use this codebook or, with --factory, its centers."
)
@click.option("--factory", metavar="SPEC", help='Such as "IVF4096,PQ16". By default one is chosen.')
@click.option("-k", type=int, help="The number of lists, with the rest chosen.")
@ids_option
@click.option("--max-size", metavar="SIZE", help="Keep all of the index's files within this size.")
@click.option(
    "--on-disk",
    is_flag=False,
    flag_value="",
    metavar="[FILE]",
    help="Keep the lists on disk: by default in OUTPUT.ivfdata.",
)
@click.option(
    "--spill",
    default="0",
    type=_share_or_auto,
    metavar="SHARE|auto",
    help="Also store this share of the rows in a second list. auto chooses the fastest share.",
)
@click.option("--max-list-size", type=int, metavar="ROWS", help="A hard cap on each list.")
@click.option(
    "--recall", type=float, help="Reach this recall, or exit with 1. A chosen index aims at 0.9."
)
@click.option(
    "--recall-at", default=10, show_default=True, help="The number of neighbors that recall counts."
)
@click.option("--queries", metavar="DATA", help="Measure recall on these, not on held-out rows.")
@click.option("--plot", metavar="FILE", help="Draw the recall against nprobe.")
@training_options
@data_options
def build(
    data: tuple[str, ...],
    output: str,
    k: int | None,
    factory: str | None,
    on_disk: str | None,
    plot: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Build a faiss index of DATA.

    By default it is the fastest that reaches --recall within --max-size.
    """
    from vqkit.cli import plots
    from vqkit.runtime.output import check_output

    wanted = k_or_factory(k, factory)
    refuse_table_name(output, "an index", ".faiss")
    plots.check_plot(plot, output)
    seconds = stopwatch()
    target = check_output(
        output, filter(None, [options["codebook"], options["queries"], options["init"]])
    )
    vectors = open_data(data, options, [output, plot], options["ids"])
    index = vqkit.build(
        vectors, wanted, on_disk=target.parent if on_disk == "" else on_disk, **options
    )
    index.save(output)
    tuning = index.tuning
    assert tuning is not None
    facts = {**index_facts(index, output), **tuning_facts(index)}
    report({**facts, "seconds": seconds(), "output": output}, as_json)
    if not as_json:
        show_choices(facts)
    if plot is not None:
        plots.plot_tuning(tuning, plot)
    sys.exit(options["recall"] is not None and not tuning.reached)
