"""The command `build`."""

import sys
from pathlib import Path
from typing import Any

import click

import vqkit
from vqkit.cli.flags import (
    data_argument,
    data_options,
    k_or_factory,
    output_option,
    training_options,
)
from vqkit.cli.opening import open_data, refuse_table_name
from vqkit.cli.reporting import report, stopwatch

ids_option = click.option(
    "--ids",
    metavar="COLUMN|FILE",
    help="The rows' ids: a column, or a .npy or .txt file. By default, their numbers.",
)


def index_facts(index: "vqkit.Index", output: str) -> dict[str, Any]:
    sizes = index.list_sizes
    return {
        "factory": index.factory,
        "distance": index.distance,
        "rows": len(index),
        "copies": None if sizes is None else int(sizes.sum()) - len(index) or None,
        "largest_list": None if sizes is None else int(sizes.max()),
        "file_bytes": Path(output).expanduser().stat().st_size,
        "nprobe": index.nprobe,
    }


@click.command()
@data_argument
@output_option("The faiss index to write.")
@click.option(
    "--codebook", metavar="FILE", help="Use this codebook or, with --factory, its centers."
)
@click.option("--factory", metavar="SPEC", help='Such as "IVF4096,PQ16". By default one is chosen.')
@click.option("-k", type=int, help="The number of lists, with codes chosen by --max-size.")
@ids_option
@click.option(
    "--max-size", metavar="SIZE", help="Choose codes that keep the index within this size."
)
@click.option(
    "--on-disk",
    is_flag=False,
    flag_value="",
    metavar="[FILE]",
    help="Keep the lists on disk: by default in OUTPUT.ivfdata.",
)
@click.option(
    "--spill",
    default=0.0,
    metavar="SHARE",
    help="Also store this share of the rows in a second list.",
)
@click.option("--max-list-size", type=int, metavar="ROWS", help="A hard cap on each list.")
@click.option(
    "--recall", type=float, help="Store the least nprobe that reaches this, or exit with 1."
)
@click.option(
    "--recall-at", default=10, show_default=True, help="The number of neighbors that recall counts."
)
@click.option("--queries", metavar="DATA", help="Measure recall on these, not on held-out rows.")
@training_options
@data_options
def build(
    data: tuple[str, ...],
    output: str,
    k: int | None,
    factory: str | None,
    on_disk: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Build a faiss index of DATA."""
    from vqkit.runtime.output import check_output

    wanted = k_or_factory(k, factory)
    refuse_table_name(output, "an index", ".faiss")
    seconds = stopwatch()
    target = check_output(
        output, filter(None, [options["codebook"], options["queries"], options["init"]])
    )
    vectors = open_data(data, options, [output], options["ids"])
    index = vqkit.build(
        vectors,
        wanted,
        on_disk=target.parent if on_disk == "" else on_disk,
        **options,
    )
    index.save(output)
    tuning = index.tuning
    assert tuning is not None
    measured = {
        "k_factor": tuning.k_factor,
        "recall": tuning.recall,
        "recall_at": tuning.recall_at,
        "queries": tuning.queries,
    }
    report(
        {
            **index_facts(index, output),
            **measured,
            "advice": tuning.advice,
            "seconds": seconds(),
            "output": output,
        },
        as_json,
    )
    sys.exit(not tuning.reached)
