"""Sheng and Zhang's experiment: density peaks with entropy weights, beside k-means."""

from typing import Any

import numpy as np

import vqkit
from vqkit.bench.labelled import Labelled, load_tables, wants_papers_sets
from vqkit.bench.measure import brief
from vqkit.bench.report import Report, Row
from vqkit.bench.settings import Settings
from vqkit.bench.trials import UNTIL_CONVERGED, mean, trials
from vqkit.cli.plots import draw_clusters, draw_decision_graph
from vqkit.runtime.arrays import Array

_SCORES = ("accuracy", "nmi", "f-measure", "rand", "jaccard")
_METHODS = {
    "k-means": ("random", UNTIL_CONVERGED, "l2"),
    "plain density peaks": ("density-peak", "none", "l2"),
    "the paper's": ("density-peak", UNTIL_CONVERGED, "entropy-weighted"),
    "weighted k-means": ("random", UNTIL_CONVERGED, "entropy-weighted"),
}


def _synthetic() -> tuple[Array, Array]:
    """Five blobs of unequal size in two columns, and two columns of wide, even noise."""
    rng = np.random.default_rng(0)
    classes = rng.choice(5, 1000, p=[0.3, 0.25, 0.2, 0.15, 0.1])
    blobs = np.array([[2, 2], [2, 9], [9, 2], [9, 9], [16, 5]])[classes] + rng.normal(
        size=(1000, 2)
    )
    return np.hstack([blobs, rng.normal(100, 4, (1000, 2))]).astype(np.float32), classes


def _figures(settings: Settings, data: Labelled, k: int) -> list[Row]:
    """A line for each method."""
    asked, table = settings.asked_methods("kmeans++", UNTIL_CONVERGED), []
    added = {name: (*plugins, settings.distance or "l2") for name, plugins in asked.items()}
    scores = _SCORES * (data.classes is not None)
    for method, (seeder, refiner, distance) in (_METHODS | added).items():
        is_fixed = seeder == "density-peak" and method in _METHODS
        options = {"distance": distance, "threads": settings.threads}
        seeds = [0] if is_fixed else settings.runs(100)
        records = trials(data.rows, k, seeder, refiner, seeds, data.classes, scores, **options)
        error = brief((mean(records, "distortion") or 0) * len(data.rows), 5)
        figures = {figure: mean(records, figure, 3) for figure in ("passes", "seconds", *scores)}
        table.append(
            {"data": data.name, "k": k, "method": method, "squared error": error, **figures}
        )
    return table


def run(settings: Settings, report: Report) -> None:
    sets = {data.name: data for data in load_tables(settings, ("iris", "wine"))}
    if wants_papers_sets(settings) and settings.wants("synthetic"):
        sets["synthetic"] = Labelled("synthetic", *_synthetic())
    table, results, weights = [], {}, {}
    for name, data in sets.items():
        ks = settings.ks or (() if data.classes is None else (len(np.unique(data.classes)),))
        if not ks:
            raise vqkit.InputError(f"{name} has no classes, so give -k or --label-column")
        table += [line for k in ks for line in _figures(settings, data, k)]
        results[name] = vqkit.cluster(data.rows, ks[0], *_METHODS["the paper's"])
        scale = results[name].codebook.space.arrays()["scale"]
        weights[name] = (scale * np.ptp(data.rows, axis=0)) ** 2
    report.table("Means over the runs. Squared errors are in each method's own space.", table)
    report.table(
        "Entropy weights",
        [
            {"data": name, "weights": " ".join(f"{w:.4f}" for w in values)}
            for name, values in weights.items()
        ],
    )

    if "iris" in sets:
        report.table("The Iris seeds", _seeds(sets["iris"], results["iris"]))

    def draw(panels: list[Any]) -> None:
        for line, (name, result) in enumerate(results.items()):
            clusters, graph, gamma, bars = panels[4 * line : 4 * line + 4]
            draw_clusters(clusters, result, vqkit.open_vectors(sets[name].rows))
            draw_decision_graph(graph, gamma, result.details)
            bars.bar([str(column + 1) for column in range(len(weights[name]))], weights[name])
            bars.set(title="Entropy weights", xlabel="column")
            clusters.set(title=f"{name}: {clusters.get_title()}")

    if sets:
        report.plot("", draw, 4, len(sets), width=4.2)


def _seeds(data: Labelled, result: vqkit.Clustering) -> list[Row]:
    """Each seed beside the mean of its class."""
    assert data.classes is not None

    def shown(point: Array) -> str:
        return " ".join(f"{value:.2f}" for value in point)

    return [
        {
            "row": int(row),
            "seed": shown(data.rows[row]),
            "its class's mean": shown(data.rows[data.classes == data.classes[row]].mean(axis=0)),
        }
        for row in result.details["seed_rows"]
    ]
