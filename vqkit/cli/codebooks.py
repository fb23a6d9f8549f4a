"""The commands that take a codebook: `assign`, `encode`, `levels`, `inspect` and `export`."""

import sys
from typing import Any

import click

import vqkit
from vqkit.cli.flags import (
    data_argument,
    data_options,
    json_option,
    output_option,
    ray_option,
    stacked,
)
from vqkit.cli.opening import open_data
from vqkit.cli.reporting import report, stopwatch

_row_by_row = stacked(
    click.argument("codebook"),
    data_argument,
    output_option("The .npy file to write."),
    ray_option,
    data_options,
)


def _map_rows(
    method: str,
    codebook: str,
    data: tuple[str, ...],
    output: str,
    as_json: bool,
    seed: int,
    **options: Any,
) -> None:
    seconds, book = stopwatch(), vqkit.load_codebook(codebook)
    _refuse_replacing(output, codebook)
    vectors = open_data(data, options, [output])
    getattr(book, method)(vectors, output, **options)
    facts = {"factory": book.factory, "distance": book.distance, "rows": len(vectors)}
    report({**facts, "seconds": seconds(), "output": output}, as_json)


def _refuse_replacing(output: str | None, codebook: str) -> None:
    from vqkit.runtime.output import check_output

    if output is not None and not output.rstrip("/").lower().endswith(".lance"):
        check_output(output, [codebook])


@click.command()
@_row_by_row
def assign(**arguments: Any) -> None:
    """Write the exactly nearest center of each row of DATA."""
    _map_rows("assign", **arguments)


@click.command()
@_row_by_row
def encode(**arguments: Any) -> None:
    """Write the code of each row of DATA, as faiss's sa_encode does."""
    _map_rows("encode", **arguments)


@click.command()
@_row_by_row
@click.option("--unique", is_flag=True, help="Give a row whose id is taken its best free one.")
def levels(
    codebook: str, data: tuple[str, ...], output: str, as_json: bool, seed: int, **options: Any
) -> None:
    """Write the semantic id of each row of DATA: its center at each level of an RQ codebook."""
    seconds, book = stopwatch(), vqkit.load_codebook(codebook)
    _refuse_replacing(output, codebook)
    vectors = open_data(data, options, [output])
    use = book.level_use(book.levels(vectors, out=output, **options))
    facts: dict[str, Any] = {"factory": book.factory, "rows": len(vectors)}
    facts |= {"collisions": use.collisions, "most_shared": use.most_shared}
    facts |= {"used": use.used, "perplexity": use.perplexity}
    for level, (sizes, perplexity) in enumerate(zip(use.sizes, use.perplexity, strict=True), 1):
        facts[f"level_{level}"] = (
            f"{(sizes > 0).sum():,} of {len(sizes):,} centers in use, with {sizes.min():,} to"
            f" {sizes.max():,} rows each, perplexity {perplexity:,.0f}"
        )
    report({**facts, "seconds": seconds(), "output": output}, as_json)


def _size_facts(sizes: Any) -> dict[str, Any]:
    if sizes is None:
        return {}
    return {
        "smallest_list": int(sizes.min()),
        "largest_list": int(sizes.max()),
        "empty_lists": int((sizes == 0).sum()),
        "imbalance": float(len(sizes) * ((sizes / sizes.sum()) ** 2).sum()),
        "sizes": sizes.tolist(),
    }


@click.command()
@click.argument("codebook")
@click.option(
    "--data", multiple=True, metavar="DATA", help="Rows to compare with the training rows."
)
@click.option("--check", is_flag=True, help="Exit with 1 if those rows have drifted.")
@click.option("--plot", metavar="FILE", help="Draw the list sizes and the distortion.")
@data_options
def inspect(
    codebook: str,
    data: tuple[str, ...],
    check: bool,
    plot: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Show what a codebook is, and whether it still fits some data."""
    from vqkit.cli import plots

    if check and not data:
        raise vqkit.InputError("--check needs --data")
    plots.check_plot(plot)
    _refuse_replacing(plot, codebook)
    book, found = vqkit.load_codebook(codebook), None
    old = book.statistics
    facts: dict[str, Any] = {
        "factory": book.factory,
        "k": book.parsed_factory.lists or None,
        "distance": book.distance,
        "dim": book.dim,
    }
    facts |= {
        "made": {
            ("training_rows" if name == "rows" else name): value
            for name, value in book.provenance.items()
        }
    }
    facts |= {
        "training_distortion": old.distortion,
        "expected_distortion": old.expected_distortion,
        "training_code_error": old.code_error,
    }
    if data:
        found = vqkit.inspect(book, open_data(data, options, [plot]), **options)
        facts |= {
            "rows": found.rows,
            "distortion": found.distortion,
            "code_error": found.code_error,
        }
        facts |= {"error_ratio": found.error_ratio, "list_shift": found.list_shift}
    facts |= _size_facts(old.sizes if found is None else found.sizes)
    if found is not None:
        facts |= {"drifted": found.drifted, "verdict": found.verdict}
    if plot is not None:
        plots.plot_inspection(book, found, plot)
    report(facts, as_json)
    sys.exit(check and found is not None and found.drifted)


@click.command()
@click.argument("codebook")
@output_option("NAME.faiss, NAME.npy, NAME.fvecs, NAME.fbin, or an existing NAME.lance.")
@click.option("--key", help="The Lance dataset's vector column, where it has several.")
@json_option
def export(codebook: str, output: str, key: str | None, as_json: bool) -> None:
    """Write a trained faiss index or the centers, or index a Lance dataset."""
    _refuse_replacing(output, codebook)
    report(
        {"wrote": vqkit.export(vqkit.load_codebook(codebook), output, key), "output": output},
        as_json,
    )
