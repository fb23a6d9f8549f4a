"""The papers' methods beside their other implementations."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import vqkit
from vqkit.bench import references
from vqkit.bench.datasets import load_dataset, synthetic
from vqkit.bench.labelled import load_table
from vqkit.bench.measure import brief, timed
from vqkit.bench.peers import faiss_kmeans
from vqkit.bench.report import Report, Row
from vqkit.bench.settings import Settings
from vqkit.errors import optional_module
from vqkit.runtime.arrays import Array


def large_rows(settings: Settings) -> tuple[str, Array]:
    """The set that a second --data names, or else photo-sift. The first is for small sets."""
    if settings.quick:
        return "synthetic", synthetic(6000, 32).base
    data = load_dataset(settings.data[-1] if len(settings.data) > 1 else "photo-sift")
    return data.name, data.base


def _error(rows: Array, labels: Array) -> float:
    with vqkit.Run() as run:
        sums = vqkit.Rows(vqkit.open_vectors(rows), run).sums(labels, int(labels.max()) + 1)
    return float(sums.errors.sum() / len(rows))


def run(settings: Settings, report: Report) -> None:
    table: list[Row] = []
    cluster = partial(vqkit.cluster, threads=settings.threads)

    def race(
        name: str,
        data: str,
        rows: Array,
        k: int,
        plugins: tuple[str, str],
        peer: str,
        labels: Callable[[], Any],
    ) -> None:
        if not settings.wants(name):
            return
        report.working(f"{name} on {data}")
        cluster(rows[:1500], 2, *plugins)  # a warm-up
        ours, result = timed(partial(cluster, rows, k, *plugins), 3)
        theirs, found = timed(labels, 3)
        times = {
            "seconds": brief(ours),
            "peer": peer,
            "peer's seconds": brief(theirs),
            "× faster": brief(theirs / ours),
        }
        table.append(
            {
                "method": name,
                "data": data,
                "k": k,
                **times,
                "% more error": round(100 * (result.distortion / _error(rows, found) - 1), 2),
            }
        )

    segmentation, pendigits = (
        load_table(settings, name)[0][: 150 if settings.quick else None]
        for name in ("segmentation", "pendigits")
    )

    def their_global() -> Any:
        module = optional_module("global_kmeans_pp.global_clustering", "peers")
        return module.GlobalKMeans(5).fit(segmentation.astype(np.float64)).labels_[5]

    race(
        "global",
        "segmentation",
        segmentation,
        5,
        ("global", "none"),
        "global-kmeans-pp",
        their_global,
    )
    for name, rows in (("segmentation", segmentation), ("pendigits", pendigits)):
        race(
            "fast-global",
            name,
            rows,
            10,
            ("fast-global", "none"),
            "NumPy",
            partial(references.fast_global, rows, 10),
        )
    race(
        "density-peak",
        "pendigits",
        pendigits,
        10,
        ("density-peak", "none"),
        "SciPy",
        lambda: references.density_peak(pendigits, 10)["labels"],
    )

    name, rows = large_rows(settings)
    k = 16 if settings.quick else 1024
    bisecting = optional_module("sklearn.cluster", "sklearn").BisectingKMeans(
        k, bisecting_strategy="largest_cluster", random_state=0
    )
    race(
        "bisecting",
        name,
        rows,
        k,
        ("hierarchical", "bisecting"),
        "scikit-learn",
        lambda: bisecting.fit(rows).labels_,
    )
    if settings.wants("bisecting"):
        seconds = timed(partial(cluster, rows, 8 * k, refiner="bisecting"), 3)[0]
        table.append({"method": "bisecting", "data": name, "k": 8 * k, "seconds": brief(seconds)})
    report.table("Beside other implementations", table)
    if settings.wants("move"):
        report.table(
            "Seconds a pass, over the first 10 from random centers",
            _passes({name: (rows[:100_000], k), "pendigits": (pendigits, 100)}, cluster),
        )
    if settings.wants("seeding"):
        seeding = [
            {
                "seeder": seeder,
                "seconds": brief(seconds),
                "how": result.details.get("sampled", "exact"),
            }
            for seeder in ("global", "fast-global", "density-first", "density-peak")
            for seconds, result in [
                timed(
                    partial(cluster, rows[: 300 if settings.quick else None], k, seeder, "none"), 1
                )
            ]
        ]
        report.table(f"Seeding {name} at k = {k:,}, and labelling all rows", seeding)


def _passes(
    sets: dict[str, tuple[Array, int]], cluster: Callable[..., vqkit.Clustering]
) -> list[Row]:
    table = []
    for name, (rows, k) in sets.items():
        line: Row = {"data": f"{name}, {len(rows):,} rows", "k": k}
        line["faiss"] = brief(timed(partial(faiss_kmeans, rows, k, 10), 3)[0] / 10)
        for refiner in ("best-move", "fast-move"):
            seconds, result = timed(
                partial(cluster, rows, k, "random", f"{refiner}:passes=10"), 3, 10
            )
            line[refiner] = brief(seconds / len(result.history))
        table.append(line)
    return table
