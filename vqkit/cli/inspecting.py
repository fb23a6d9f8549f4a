"""The command `inspect`."""

import sys
from pathlib import Path
from typing import Any

import click

import vqkit
from vqkit.cli.flags import data_options, ray_option, seed_option
from vqkit.cli.index_facts import index_facts, show_choices, tuning_facts
from vqkit.cli.opening import open_data
from vqkit.cli.reporting import report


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


def _codebook_facts(book: "vqkit.Codebook") -> dict[str, Any]:
    made = {name: value for name, value in book.provenance.items() if name != "columns"}
    return {
        "factory": book.factory,
        "k": book.parsed_factory.lists or None,
        "distance": book.distance,
        "dim": book.dim,
        "made": {"training_rows" if name == "rows" else name: made[name] for name in made},
        "training_distortion": book.statistics.distortion,
        "expected_distortion": book.statistics.expected_distortion,
        "training_code_error": book.statistics.code_error,
    }


def _drift_facts(found: "vqkit.Inspection") -> dict[str, Any]:
    names = ("rows", "distortion", "code_error", "error_ratio", "list_shift")
    facts = {name: getattr(found, name) for name in names} | _size_facts(found.sizes)
    return facts | {"drifted": found.drifted, "verdict": found.verdict}


@click.command()
@click.argument("path", metavar="CODEBOOK|INDEX")
@click.option(
    "--data", multiple=True, metavar="DATA", help="Rows to compare with the training rows."
)
@click.option("--check", is_flag=True, help="Exit with 1 if those rows have drifted.")
@click.option(
    "--plot", metavar="FILE", help="Draw the list sizes, the errors and an index's recall."
)
@seed_option
@ray_option
@data_options
def inspect(
    path: str, data: tuple[str, ...], check: bool, plot: str | None, as_json: bool, **options: Any
) -> None:
    """Describe a codebook or an index, and check data for drift.

    It checks every byte of an index, and says if its rows have outgrown it.
    """
    from vqkit.cli import plots
    from vqkit.codebook.book import as_codebook
    from vqkit.runtime.index_file import is_index_file

    if check and not data:
        raise vqkit.InputError("--check needs --data")
    plots.check_plot(plot, path)
    index, found, facts = None, None, {}
    if is_index_file(Path(path).expanduser()):
        index = vqkit.load_index(path, options["memory"], mmap=True)
        index.check()
        facts = index_facts(index, path) | {"dim": index.dim, "outgrown": index.outgrown}
        facts |= tuning_facts(index)
        if index.codebook is None and not data and plot is None:
            report(facts | _size_facts(index.list_sizes), as_json)
            return
    book = as_codebook(path if index is None else index)
    facts |= _codebook_facts(book)
    if data:
        found = vqkit.inspect(book, open_data(data, options, [plot], like=book), **options)
        # The plain names now describe the data, and not the index.
        facts |= {f"index_{name}": facts.pop(name, None) for name in ("rows", "largest_list")}
        facts |= _drift_facts(found)
    else:
        facts |= _size_facts(book.statistics.sizes if index is None else index.list_sizes)
    if plot is not None:
        plots.plot_inspection(book, found, plot, None if index is None else index.tuning)
    report(facts, as_json)
    if not as_json:
        show_choices(facts)
    sys.exit(check and found is not None and found.drifted)
