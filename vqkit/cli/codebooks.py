"""The commands that take a codebook: `assign`, `encode`, `levels` and `export`."""

from typing import Any

import click

import vqkit
from vqkit.cli.flags import (
    data_argument,
    data_options,
    ids_option,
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


def _codebook_for(output: str, path: str) -> "vqkit.Codebook":
    """Load a codebook, whose file the output must not replace."""
    from vqkit.runtime.output import check_output

    book = vqkit.load_codebook(path)
    check_output(output, [path])
    return book


@click.command()
@click.argument("codebook")
@data_argument
@output_option("A .npy file for the labels; or .parquet, .csv, .tsv or .npz, with distances too.")
@click.option("--top", type=int, help="Find this many centers for each row, nearest first.")
@ids_option
@ray_option
@data_options
def assign(
    codebook: str,
    data: tuple[str, ...],
    output: str,
    top: int | None,
    ids: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Write the nearest center of each row of DATA, or its nearest few."""
    from vqkit.cli import label_files
    from vqkit.runtime.output import collect

    seconds, book = stopwatch(), _codebook_for(output, codebook)
    is_table = label_files.holds_distances(output, ids)
    vectors = open_data(data, options, [output], ids, like=book)
    if is_table or top is not None:
        names = label_files.read_ids(vectors, ids, options["memory"])
        distances, labels = book.nearest(vectors, 1 if top is None else top, **options)
        if is_table:
            label_files.write_labels(output, label_files.in_blocks(distances, labels), names)
        else:
            collect([labels], labels.shape, labels.dtype, output)
    else:
        book.assign(vectors, output, **options)
    facts = {"factory": book.factory, "distance": book.distance, "rows": len(vectors)}
    report({**facts, "seconds": seconds(), "output": output}, as_json)


@click.command()
@_row_by_row
def encode(
    codebook: str, data: tuple[str, ...], output: str, as_json: bool, **options: Any
) -> None:
    """Write the code of each row of DATA, as faiss's sa_encode does."""
    seconds, book = stopwatch(), _codebook_for(output, codebook)
    vectors = open_data(data, options, [output], like=book)
    book.encode(vectors, output, **options)
    facts = {"factory": book.factory, "distance": book.distance, "rows": len(vectors)}
    report({**facts, "seconds": seconds(), "output": output}, as_json)


@click.command()
@_row_by_row
@click.option("--unique", is_flag=True, help="Give a row whose id is taken its best free one.")
def levels(
    codebook: str, data: tuple[str, ...], output: str, as_json: bool, **options: Any
) -> None:
    """Write the semantic id of each row of DATA.

    That is its center at each level of an RQ codebook.
    """
    seconds, book = stopwatch(), _codebook_for(output, codebook)
    vectors = open_data(data, options, [output], like=book)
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


@click.command()
@click.argument("codebook", metavar="CODEBOOK|INDEX")
@output_option("NAME.faiss, NAME.npy, NAME.fvecs, NAME.fbin, or an existing NAME.lance.")
@click.option("--key", help="The Lance dataset's vector column, where it has several.")
@json_option
def export(codebook: str, output: str, key: str | None, as_json: bool) -> None:
    """Write a codebook for another tool.

    It becomes a trained, empty faiss index, a table of its centers, or a Lance dataset's index.
    """
    report({"wrote": vqkit.export(codebook, output, key), "output": output}, as_json)
