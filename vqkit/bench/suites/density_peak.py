"""Sheng and Zhang's experiment: density peaks with entropy weights, beside k-means."""

from typing import Any

import numpy as np

import vqkit
from vqkit.bench.labelled import load_table
from vqkit.bench.measure import brief
from vqkit.bench.report import Report
from vqkit.bench.settings import Settings
from vqkit.bench.trials import UNTIL_CONVERGED, mean, trials
from vqkit.cli.plots import draw_clusters, draw_decision_graph
from vqkit.runtime.arrays import Array

_SCORES = ("accuracy", "f-measure", "rand", "jaccard")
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


def run(settings: Settings, report: Report) -> None:
    sets = {
        "iris": load_table(settings, "iris"),
        "wine": load_table(settings, "wine"),
        "synthetic": _synthetic(),
    }
    table, results, weights = [], {}, {}
    for name, (rows, classes) in sets.items():
        k = len(np.unique(classes))
        for method, (seeder, refiner, distance) in _METHODS.items():
            seeds = settings.runs(100) if seeder == "random" else [0]
            records = trials(
                rows,
                k,
                seeder,
                refiner,
                seeds,
                classes,
                _SCORES,
                distance=distance,
                threads=settings.threads,
            )
            error = brief((mean(records, "distortion") or 0) * len(rows), 5)
            figures = {
                figure: mean(records, figure, 3) for figure in ("passes", "seconds", *_SCORES)
            }
            table.append({"data": name, "method": method, "squared error": error, **figures})
        results[name] = vqkit.cluster(rows, k, *_METHODS["the paper's"])
        weights[name] = (results[name].codebook.space.arrays()["scale"] * np.ptp(rows, axis=0)) ** 2
    report.table("Means over the runs. Squared errors are in each method's own space.", table)
    report.table(
        "Entropy weights",
        [
            {"data": name, "weights": " ".join(f"{w:.4f}" for w in values)}
            for name, values in weights.items()
        ],
    )

    rows, classes = sets["iris"]
    seeds_table = [
        {
            "row": int(row),
            "seed": " ".join(f"{v:.2f}" for v in rows[row]),
            "its class's mean": " ".join(
                f"{v:.2f}" for v in rows[classes == classes[row]].mean(axis=0)
            ),
        }
        for row in results["iris"].details["seed_rows"]
    ]
    report.table("The Iris seeds", seeds_table)

    def draw(panels: list[Any]) -> None:
        for line, (name, result) in enumerate(results.items()):
            clusters, graph, gamma, bars = panels[4 * line : 4 * line + 4]
            draw_clusters(clusters, result, vqkit.open_vectors(sets[name][0]))
            draw_decision_graph(graph, gamma, result.details)
            bars.bar([str(column + 1) for column in range(len(weights[name]))], weights[name])
            bars.set(title="Entropy weights", xlabel="column")
            clusters.set(title=f"{name}: {clusters.get_title()}")

    report.plot("", draw, 4, len(sets), width=4.2)
