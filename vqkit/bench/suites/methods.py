"""The papers' methods beside their other implementations."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import vqkit
from vqkit.bench import references
from vqkit.bench.datasets import load_dataset, synthetic
from vqkit.bench.labelled import load_table, own_sets, wants_papers_sets
from vqkit.bench.measure import brief, timed
from vqkit.bench.peers import faiss_kmeans
from vqkit.bench.report import Report, Row
from vqkit.bench.settings import Settings
from vqkit.bench.trials import with_passes
from vqkit.errors import optional_module
from vqkit.runtime.arrays import Array

Cluster = Callable[..., vqkit.Clustering]


def large_sets(settings: Settings) -> Iterator[tuple[str, Array]]:
    """The sets of --data that aren't folders of the papers' small sets, or else photo-sift."""
    names = own_sets(settings)
    if settings.quick and not names:
        yield "synthetic", synthetic(6000, 32).base
    for name in names or ["photo-sift"] * (not settings.quick):
        data = load_dataset(name, settings.key, settings.distance)
        yield data.name, data.base[: 6000 if settings.quick else None]


def _error(rows: Array, labels: Array) -> float:
    with vqkit.Run() as run:
        sums = vqkit.Rows(vqkit.open_vectors(rows), run).sums(labels, int(labels.max()) + 1)
    return float(sums.errors.sum() / len(rows))


def _race(
    name: str,
    data: str,
    rows: Array,
    k: int,
    peer: str,
    labels: Callable[[], Any],
    cluster: Cluster,
) -> Row:
    """One of our methods beside another implementation, which `labels` runs."""
    plugins = ("hierarchical", name) if name == "bisecting" else (name, "none")
    cluster(rows[:1500], 2, *plugins)  # a warm-up
    ours, result = timed(partial(cluster, rows, k, *plugins), 3)
    theirs, found = timed(labels, 3)
    return {
        **{"method": name, "data": data, "k": k, "seconds": brief(ours), "peer": peer},
        "peer's seconds": brief(theirs),
        "× faster": brief(theirs / ours),
        "% more error": round(100 * (result.distortion / _error(rows, found) - 1), 2),
    }


def _their_global(rows: Array, k: int) -> Any:
    module = optional_module("global_kmeans_pp.global_clustering", "peers")
    return module.GlobalKMeans(k).fit(rows.astype(np.float64)).labels_[k]


def _their_bisecting(rows: Array, k: int) -> Any:
    kind = optional_module("sklearn.cluster", "sklearn").BisectingKMeans
    return kind(k, bisecting_strategy="largest_cluster", random_state=0).fit(rows).labels_


_SMALL_RACES: list[tuple[str, str, int, str, Callable[[Array, int], Any]]] = [
    ("global", "segmentation", 5, "global-kmeans-pp", _their_global),
    ("fast-global", "segmentation", 10, "NumPy", references.fast_global),
    ("fast-global", "pendigits", 10, "NumPy", references.fast_global),
    (
        "density-peak",
        "pendigits",
        10,
        "SciPy",
        lambda *job: references.density_peak(*job)["labels"],
    ),
]


def run(settings: Settings, report: Report) -> None:
    cluster = partial(vqkit.cluster, threads=settings.threads)
    asked = settings.asked_methods("random", "none")
    races, passes, seeding = list[Row](), list[Row](), list[Row]()
    small = {
        name: load_table(settings, name)[0][: 150 if settings.quick else None]
        for name in ("segmentation", "pendigits") * wants_papers_sets(settings)
    }
    for method, name, k, peer, labels in _SMALL_RACES if small else ():
        if settings.wants(method):
            report.working(f"{method} on {name}")
            theirs = partial(labels, small[name], k)
            races.append(_race(method, name, small[name], k, peer, theirs, cluster))
    refiners = ["best-move", "fast-move", *(r for _, r in asked.values() if r != "none")]
    seeders = ["global", "fast-global", "density-first", "density-peak"]
    seeders += [s for name, (s, r) in asked.items() if name != r]
    has_large = any(map(settings.wants, ("bisecting", "move", "seeding")))
    for name, rows in large_sets(settings) if has_large else ():
        for k in settings.ks or [16 if settings.quick else 1024]:
            report.working(f"{name}, k = {k:,}")
            if settings.wants("bisecting"):
                theirs = partial(_their_bisecting, rows, k)
                races.append(_race("bisecting", name, rows, k, "scikit-learn", theirs, cluster))
            if settings.wants("bisecting") and not settings.ks:
                seconds = timed(partial(cluster, rows, 8 * k, refiner="bisecting"), 3)[0]
                races.append(
                    {"method": "bisecting", "data": name, "k": 8 * k, "seconds": brief(seconds)}
                )
            if settings.wants("move"):
                passes.append(_passes(name, rows[:100_000], k, refiners, cluster))
            for seeder in dict.fromkeys(seeders) if settings.wants("seeding") else ():
                seed = partial(cluster, rows[: 300 if settings.quick else None], k, seeder, "none")
                seconds, result = timed(seed, 1)
                figures = {"seconds": brief(seconds), "how": result.details.get("sampled", "exact")}
                seeding.append({"data": name, "k": k, "seeder": seeder, **figures})
    if small and settings.wants("move"):
        passes.append(_passes("pendigits", small["pendigits"], 100, refiners, cluster))
    report.table("Beside other implementations", races)
    report.table("Seconds a pass, over the first 10 from random centers", passes)
    report.table("Seeding, and labelling all rows", seeding)


def _passes(name: str, rows: Array, k: int, refiners: list[str], cluster: Cluster) -> Row:
    line: Row = {"data": f"{name}, {len(rows):,} rows", "k": k}
    line["faiss"] = brief(timed(partial(faiss_kmeans, rows, k, 10), 3)[0] / 10)
    for refiner in dict.fromkeys(refiners):
        seconds, result = timed(
            partial(cluster, rows, k, "random", with_passes(refiner, 10)), 3, 10
        )
        line[refiner] = brief(seconds / max(1, len(result.history)))
    return line
