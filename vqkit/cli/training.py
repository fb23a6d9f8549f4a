"""The commands `train` and `cluster`."""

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


@click.command()
@data_argument
@click.option("-k", type=int, help="The number of centers.")
@click.option(
    "--factory", metavar="SPEC", help='A faiss factory string, such as "OPQ16,IVF4096,PQ16".'
)
@output_option("The codebook to write, as HDF5.")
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
    }
    errors = {"distortion": book.statistics.distortion, "code_error": book.statistics.code_error}
    report(
        {
            **facts,
            "sample": book.provenance["sample"],
            **errors,
            "seconds": seconds(),
            "output": output,
        },
        as_json,
    )


@click.command()
@data_argument
@click.option("-k", type=int, help="The number of clusters. The seeder density-peak can choose it.")
@output_option("A .npy file for the labels.", required=False)
@click.option(
    "--label-column", metavar="COLUMN|FILE", help="Known classes, to score the clusters against."
)
@click.option("--plot", metavar="FILE", help="Draw the clusters, as .png, .svg or .pdf.")
@training_options
@data_options
def cluster(
    data: tuple[str, ...],
    k: int | None,
    output: str | None,
    label_column: str | None,
    plot: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Label every row of DATA, and score the clusters."""
    from vqkit.cli import plots
    from vqkit.registry.plugins import installed
    from vqkit.runtime.memory import Memory
    from vqkit.vectors.values import class_numbers, row_values

    seconds = stopwatch()
    plots.check_plot(plot)
    vectors = open_data(data, options, [output, plot], label_column)
    truth = None
    if label_column is not None:
        truth = class_numbers(
            row_values(vectors, label_column, "labels", Memory(options["memory"]))
        )
    result, registry = vqkit.cluster(vectors, k, out=output, **options), installed()
    facts = {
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
    scores = {}
    for entry in registry.entries:
        if entry.kind == "score" and (
            truth is not None or not getattr(entry.plugin, "needs_truth", False)
        ):
            try:
                name = registry.name_of(
                    score := registry.resolve("score", f"{entry.package}/{entry.name}")
                )
                scores[name] = result.score(score, truth)
            except vqkit.InputError as error:
                click.echo(f"warning: no {entry.name} score: {error}", err=True)
    if plot is not None:
        plots.plot_clusters(result, vectors, plot)
    report(
        {**facts, "scores": scores, "sizes": result.sizes.tolist(), "output": output, "plot": plot},
        as_json,
    )
