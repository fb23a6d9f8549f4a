"""The commands that take a codebook: `assign`, `encode`, `levels`, `inspect` and `export`."""

import sys
from pathlib import Path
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
from vqkit.cli.indexes import ids_option, index_facts
from vqkit.cli.opening import open_data
from vqkit.cli.reporting import report, stopwatch
from vqkit.cli.tunings import show_choices, tuning_facts

_row_by_row = stacked(
    click.argument("codebook"),
    data_argument,
    output_option("The .npy file to write."),
    ray_option,
    data_options,
)


def _refuse_replacing(output: str | None, codebook: str) -> None:
    from vqkit.runtime.output import check_output

    if output is not None and not output.rstrip("/").lower().endswith(".lance"):
        check_output(output, [codebook])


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
    seed: int,
    **options: Any,
) -> None:
    """Write the exactly nearest center of each row of DATA, or its nearest few."""
    from vqkit.cli import label_files
    from vqkit.runtime.output import collect

    seconds, book = stopwatch(), vqkit.load_codebook(codebook)
    _refuse_replacing(output, codebook)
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
    codebook: str, data: tuple[str, ...], output: str, as_json: bool, seed: int, **options: Any
) -> None:
    """Write the code of each row of DATA, as faiss's sa_encode does."""
    seconds, book = stopwatch(), vqkit.load_codebook(codebook)
    _refuse_replacing(output, codebook)
    vectors = open_data(data, options, [output], like=book)
    book.encode(vectors, output, **options)
    facts = {"factory": book.factory, "distance": book.distance, "rows": len(vectors)}
    report({**facts, "seconds": seconds(), "output": output}, as_json)


@click.command()
@_row_by_row
@click.option("--unique", is_flag=True, help="Give a row whose id is taken its best free one.")
def levels(
    codebook: str, data: tuple[str, ...], output: str, as_json: bool, seed: int, **options: Any
) -> None:
    """Write the semantic id of each row of DATA: its center at each level of an RQ codebook."""
    seconds, book = stopwatch(), vqkit.load_codebook(codebook)
    _refuse_replacing(output, codebook)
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


def _size_facts(sizes: Any) -> dict[str, Any]:
    from vqkit.index.growth import imbalance

    if sizes is None or not sizes.any():
        return {}
    return {
        "smallest_list": int(sizes.min()),
        "largest_list": int(sizes.max()),
        "empty_lists": int((sizes == 0).sum()),
        "imbalance": imbalance(sizes),
        "sizes": sizes.tolist(),
    }


def _checked_index_facts(index: "vqkit.Index", path: str) -> dict[str, Any]:
    index.check()
    facts = index_facts(index, path) | {"dim": index.dim, "outgrown": index.outgrown}
    return facts | tuning_facts(index)


@click.command()
@click.argument("codebook", metavar="CODEBOOK|INDEX")
@click.option(
    "--data", multiple=True, metavar="DATA", help="Rows to compare with the training rows."
)
@click.option("--check", is_flag=True, help="Exit with 1 if those rows have drifted.")
@click.option(
    "--plot", metavar="FILE", help="Draw the list sizes, the errors and an index's recall."
)
@data_options
def inspect(
    codebook: str,
    data: tuple[str, ...],
    check: bool,
    plot: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Show what a codebook or an index is, and whether it still fits some data.

    It checks every byte of an index, and says if its rows have outgrown it.
    """
    from vqkit.cli import plots
    from vqkit.codebook.book import as_codebook
    from vqkit.runtime.index_file import is_index_file

    if check and not data:
        raise vqkit.InputError("--check needs --data")
    plots.check_plot(plot)
    _refuse_replacing(plot, codebook)
    index, found, facts = None, None, {}
    if is_index_file(Path(codebook).expanduser()):
        index = vqkit.load_index(codebook, options["memory"], mmap=True)
        facts = _checked_index_facts(index, codebook)
        if index.codebook is None and not data and plot is None:
            report(facts | _size_facts(index.list_sizes), as_json)
            return
    book = as_codebook(codebook if index is None else index)
    old = book.statistics
    facts |= {
        "factory": book.factory,
        "k": book.parsed_factory.lists or None,
        "distance": book.distance,
        "dim": book.dim,
    }
    facts |= {
        "made": {
            ("training_rows" if name == "rows" else name): value
            for name, value in book.provenance.items()
            if name != "columns"
        }
    }
    facts |= {
        "training_distortion": old.distortion,
        "expected_distortion": old.expected_distortion,
        "training_code_error": old.code_error,
    }
    if data:
        found = vqkit.inspect(book, open_data(data, options, [plot], like=book), **options)
        # The plain names now describe the data, and not the index.
        facts |= {f"index_{name}": facts.pop(name, None) for name in ("rows", "largest_list")}
        facts |= {
            "rows": found.rows,
            "distortion": found.distortion,
            "code_error": found.code_error,
        }
        facts |= {"error_ratio": found.error_ratio, "list_shift": found.list_shift}
    own_sizes = old.sizes if index is None else index.list_sizes
    facts |= _size_facts(own_sizes if found is None else found.sizes)
    if found is not None:
        facts |= {"drifted": found.drifted, "verdict": found.verdict}
    if plot is not None:
        plots.plot_inspection(book, found, plot, None if index is None else index.tuning)
    report(facts, as_json)
    if not as_json:
        show_choices(facts)
    sys.exit(check and found is not None and found.drifted)


@click.command()
@click.argument("codebook", metavar="CODEBOOK|INDEX")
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
