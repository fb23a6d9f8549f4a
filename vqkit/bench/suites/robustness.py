"""Quality away from the benchmark sets: a zoo of synthetic data, and small real sets."""

import itertools
import json
import warnings
from functools import partial
from pathlib import Path

import numpy as np

import vqkit
from vqkit.bench.measure import brief, held_out_distortion, run_python, timed
from vqkit.bench.peers import faiss_kmeans
from vqkit.bench.report import Report, Row
from vqkit.bench.settings import Settings
from vqkit.bench.synthetic import AWKWARD, Topics
from vqkit.bench.zoo import KINDS
from vqkit.errors import optional_module
from vqkit.runtime.faiss_loader import load_faiss

_MEMORY_PROBE = """
import json, numpy, sys, vqkit
count, dim, k, distance, stretch = json.loads(sys.argv[1])
rows = numpy.empty((count, dim), "f4")
numpy.random.default_rng(0).random(out=rows, dtype="f4")
rows[:, :2] *= stretch
print(vqkit.cluster(rows, k, distance=distance).details["scoring"])
"""


def run(settings: Settings, report: Report) -> None:
    if settings.wants("zoo"):
        names = list(KINDS)[: 3 if settings.quick else None]
        title = "the worst of 3 seeds over the best of three scikit-learn starts and faiss"
        rows = [_zoo_row(name, settings, report) for name in names]
        report.table(f"The synthetic zoo: {title}", rows)
    if settings.wants("exact"):
        report.table("Exact search on synthetic rows, beside faiss.knn", _exact(settings))
    if settings.wants("awkward"):
        report.table(
            "Synthetic awkward data: held-out distortion beside faiss's, means of 3 seeds",
            _awkward(settings),
        )
    if settings.wants("small"):
        files = sorted(
            path
            for folder in settings.data
            for path in Path(folder).rglob("*.csv")
            if "sse" not in path.stem
        )
        rows = [
            _small_set(path, settings, report) for path in files[: 1 if settings.quick else None]
        ]
        report.table(
            "Small sets, beside scikit-learn's KMeans(n_init=10): the worst k, means of 5 seeds",
            rows,
        )
    if settings.wants("memory"):
        report.table(
            "Peak memory beyond the input, whole process, synthetic rows", _memory(settings)
        )


def _zoo_row(name: str, settings: Settings, report: Report) -> Row:
    report.working(name)
    rows, k = KINDS[name].rows(3000 if settings.quick else None), KINDS[name].k
    kmeans, doubles = optional_module("sklearn.cluster", "sklearn").KMeans, rows.astype(np.float64)
    their_seconds, model = timed(partial(kmeans(k, n_init=3, random_state=0).fit, doubles), 1)
    least = min(
        held_out_distortion(rows, centers)
        for centers in (model.cluster_centers_, faiss_kmeans(rows, k))
    )
    runs = [
        timed(partial(vqkit.cluster, rows, k, seed=seed, threads=settings.threads), 1)
        for seed in range(3)
    ]
    return {
        "data": name,
        "rows": len(rows),
        "columns": rows.shape[1],
        "k": k,
        "× the error": round(max(result.distortion for _, result in runs) / least, 3),
        "× the time of one start": brief(np.median([s for s, _ in runs]) / (their_seconds / 3), 2),
    }


def _exact(settings: Settings) -> list[Row]:
    table, rng = [], np.random.default_rng(0)
    count, ks = (2000, [64]) if settings.quick else (65_000, [512, 4096])
    sets = {name: KINDS[name].rows(count) for name in ("towns", "nested clumps", "counts")}
    sets |= {
        f"normal, {dim}-D": rng.standard_normal((count, dim), np.float32) for dim in (2, 8, 32)
    }
    sets |= {f"topics, {dim}-D": Topics(dim).rows(count, 1) for dim in (128, 768)}
    for (name, rows), k in itertools.product(sets.items(), ks):
        book = vqkit.train(rows, k, threads=settings.threads)
        seconds, labels = timed(partial(book.assign, rows, threads=settings.threads), 3, 1)
        their_seconds, (_, theirs) = timed(partial(load_faiss().knn, rows, book.centers, 1), 3, 1)
        table.append(
            {
                "data": name,
                "k": k,
                "× faiss's speed": brief(their_seconds / seconds, 2),
                "% of labels that faiss shares": round(100 * (labels == theirs[:, 0]).mean(), 2),
            }
        )
    return table


def _awkward(settings: Settings) -> list[Row]:
    table = []
    for name, make in AWKWARD.items():
        for count, k in [(4000, 16)] if settings.quick else [(20_000, 100), (100_000, 512)]:
            rows = make(np.random.default_rng(7), count + count // 2).astype(np.float32)
            rows, queries = rows[:count], rows[count:]
            ours = [
                vqkit.cluster(rows, k, seed=seed, threads=settings.threads) for seed in range(3)
            ]
            theirs = [faiss_kmeans(rows, k, seed=seed) for seed in range(1, 4)]
            errors = [
                np.mean([held_out_distortion(queries, c) for c in found])
                for found in ([r.centers for r in ours], theirs)
            ]
            excess = round(100 * float(errors[0] / errors[1] - 1), 2)
            table.append(
                {
                    "data": name,
                    "rows": count,
                    "k": k,
                    "scoring": ours[0].details["scoring"],
                    "% above faiss": excess,
                }
            )
    return table


def _small_set(path: Path, settings: Settings, report: Report) -> Row:
    report.working(path.stem)
    with warnings.catch_warnings(action="ignore", category=vqkit.ColumnWarning):
        rows = np.array(vqkit.open_vectors(path))
    kmeans, figures = optional_module("sklearn.cluster", "sklearn").KMeans, {}
    vqkit.cluster(rows, 20), vqkit.cluster(rows, 2)  # a warm-up
    for k in (3,) if settings.quick else (2, 3, 5, 7, 10, 15, 25, 50, 100):
        runs = [
            timed(partial(vqkit.cluster, rows, k, seed=seed, threads=settings.threads), 1, rest=0)
            for seed in range(5)
        ]
        fits = [
            timed(partial(kmeans(k, n_init=10, random_state=seed).fit, rows), 1, rest=0)
            for seed in range(5)
        ]
        error = np.mean([result.distortion for _, result in runs]) / np.mean(
            [fit.inertia_ / len(rows) for _, fit in fits]
        )
        figures[k] = (
            100 * (error - 1),
            np.median([s for s, _ in fits]) / np.median([s for s, _ in runs]),
        )
    worst = max(figures, key=lambda k: figures[k][0])
    slowest = min(figures, key=lambda k: figures[k][1])
    return {
        "data": path.stem,
        "mean % above": round(float(np.mean([excess for excess, _ in figures.values()])), 2),
        "most % above": round(float(figures[worst][0]), 2),
        "at k": worst,
        "least × faster": brief(figures[slowest][1], 2),
        "with k": slowest,
    }


def _memory(settings: Settings) -> list[Row]:
    table = []
    cases = [("l2", 1), ("cosine", 1), ("l2", 1000), ("cosine", 1000)]
    for distance, stretch in cases[: 1 if settings.quick else None]:
        count, dim, k = (20_000, 32, 16) if settings.quick else (1_000_000, 256, 4096)
        _, peak, scoring = run_python(
            ["-c", _MEMORY_PROBE, json.dumps([count, dim, k, distance, stretch])]
        )
        size = 4 * count * dim
        figures = {
            "input MB": round(size / 1e6),
            "extra MB": round((peak - size) / 1e6),
            "allowed MB": round(size / 2e6 + 300),
        }
        table.append({"distance": distance, "scoring": scoring.strip(), **figures})
    return table
