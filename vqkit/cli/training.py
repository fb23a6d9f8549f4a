"""The commands `train` and `cluster`."""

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
from vqkit.cli.opening import open_data, refuse_table_name
from vqkit.cli.reporting import report, stopwatch

_cap_option = click.option(
    "--max-cluster-size", type=int, metavar="ROWS", help="The most rows that a cluster may have."
)


@click.command()
@data_argument
@click.option("-k", type=int, help="The number of centers.")
@click.option(
    "--factory", metavar="SPEC", help='A faiss factory string, such as "OPQ16,IVF4096,PQ16".'
)
@output_option("The codebook to write, as HDF5.")
@_cap_option
@training_options
@data_options
def train(
    data: tuple[str, ...],
    k: int | None,
    factory: str | None,
    output: str,
    as_json: bool,
    **options: Any,
) -> None:
    """Train a codebook on a sample of DATA."""
    from vqkit.codebook.book import is_codebook_file

    wanted = k_or_factory(k, factory)
    refuse_table_name(output, "a codebook", ".h5")
    seconds = stopwatch()
    if options["init"] is not None and is_codebook_file(options["init"]):
        options["init"] = vqkit.load_codebook(options["init"])  # which may then be replaced
    vectors = open_data(data, options, [output])
    book = vqkit.train(vectors, wanted, **options)
    book.save(output)
    facts = {
        "factory": book.factory,
        "k": book.parsed_factory.lists or None,
        "distance": book.distance,
        "rows": len(vectors),
        "dim": vectors.dim,
        "sample": book.provenance["sample"],
        "distortion": book.statistics.distortion,
        "code_error": book.statistics.code_error,
    }
    report({**facts, "seconds": seconds(), "output": output}, as_json)


@click.command()
@data_argument
@click.option("-k", type=int, help="The number of clusters. The seeder density-peak can choose it.")
@output_option(
    "A .npy file for the labels; or .parquet, .csv, .tsv or .npz, with distances too.",
    required=False,
)
@ids_option
@click.option("--save-codebook", metavar="FILE", help="Also write the codebook, as HDF5.")
@click.option(
    "--exact/--no-exact",
    default=True,
    help="Give every row its nearest center (the default), or accept a close second to save time.",
)
@click.option(
    "--label-column", metavar="COLUMN|FILE", help="Known classes, to score the clusters against."
)
@click.option("--plot", metavar="FILE", help="Draw the clusters, as .png, .svg or .pdf.")
@_cap_option
@training_options
@data_options
def cluster(
    data: tuple[str, ...],
    k: int | None,
    output: str | None,
    ids: str | None,
    save_codebook: str | None,
    label_column: str | None,
    plot: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Label every row of DATA, and score the clusters."""
    from vqkit.cli import label_files, plots
    from vqkit.runtime.memory import Memory
    from vqkit.vectors.values import class_numbers, row_values

    seconds = stopwatch()
    plots.check_plot(plot)
    is_table = label_files.holds_distances(output, ids)
    if save_codebook is not None:
        refuse_table_name(save_codebook, "a codebook", ".h5")
    vectors = open_data(data, options, [output, plot, save_codebook], label_column, ids)
    names = label_files.read_ids(vectors, ids, options["memory"])
    truth = None
    if label_column is not None:
        truth = class_numbers(
            row_values(vectors, label_column, "labels", Memory(options["memory"]))
        )
    result = vqkit.cluster(vectors, k, out=None if is_table else output, **options)
    if save_codebook is not None:
        result.codebook.save(save_codebook)
    if output is not None and is_table:
        found = label_files.with_distances(result.codebook, vectors, result.labels)
        label_files.write_labels(output, found, names)
    facts: dict[str, Any] = {
        "k": len(result.centers),
        "distance": result.codebook.distance,
        "rows": len(vectors),
        "dim": vectors.dim,
    }
    facts |= {
        name: value
        for name, value in result.details.items()
        if isinstance(value, str | int | float)
    }
    facts |= {
        "passes": len(result.history) or None,
        "distortion": result.distortion,
        "seconds": seconds(),
    }
    facts |= {"scores": _scores(result, truth), "sizes": result.sizes.tolist()}
    if plot is not None:
        plots.plot_clusters(result, vectors, plot)
    report({**facts, "output": output, "plot": plot, "codebook": save_codebook}, as_json)


def _scores(result: "vqkit.Clustering", truth: "vqkit.Array | None") -> dict[str, float]:
    """Every installed score that can be had."""
    from vqkit.registry.plugins import installed

    scores, registry = {}, installed()
    for entry in registry.entries:
        if entry.kind != "score" or (truth is None and getattr(entry.plugin, "needs_truth", False)):
            continue
        try:
            score = registry.resolve("score", f"{entry.package}/{entry.name}")
            scores[registry.name_of(score)] = result.score(score, truth)
        except vqkit.InputError as error:
            click.echo(f"warning: no {entry.name} score: {error}", err=True)
    return scores
