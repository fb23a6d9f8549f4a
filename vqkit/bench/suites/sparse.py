"""Documents as sparse rows, beside one start of scikit-learn."""

import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

import vqkit
from vqkit.bench.labelled import find, load_documents
from vqkit.bench.measure import brief, run_python
from vqkit.bench.report import Report, Row
from vqkit.bench.settings import Settings
from vqkit.bench.synthetic import documents
from vqkit.errors import optional_module

_REAL = {"classic": (4, 20, 100), "la1": (6,), "k1a": (20,)}  # the first k is that of its classes
_SYNTHETIC = {(20_000, 30_000): (20,), (200_000, 100_000): (20,)}
_SECONDS_A_CASE = 3  # no further seed is run after this
_REFINERS = ("lloyd", "best-move", "fast-move", "bisecting")
_PEER = """
import sys, scipy.sparse, sklearn.cluster
sklearn.cluster.KMeans(int(sys.argv[2]), random_state=0).fit(scipy.sparse.load_npz(sys.argv[1]))
"""


def _sets(settings: Settings) -> list[tuple[str, Any, tuple[int, ...]]]:
    """Each set's name, rows and usual k: the user's own files, or else ours."""
    load = optional_module("scipy.sparse", "sklearn").load_npz
    if own := [path for path in map(Path, settings.data) if path.is_file()]:
        return [(path.stem, load(path).tocsr().astype(np.float32), (20,)) for path in own]
    sets = [
        (name, load_documents(settings, name)[0], ks)
        for name, ks in _REAL.items()
        if find(settings, f"{name}.npz") and settings.wants(name) and not settings.quick
    ]
    for (count, terms), ks in ({(600, 4000): (4,)} if settings.quick else _SYNTHETIC).items():
        if settings.wants(name := f"synthetic, {count} rows"):
            sets.append((name, documents(count, terms), ks))
    return sets


def _means(settings: Settings, fit: Any) -> tuple[float, float]:
    """The median seconds and the mean distortion of `fit(seed)`."""
    seconds, distortions = list[float](), []
    time.sleep(0.15)  # the other contestant's threads keep spinning for a while
    for seed in settings.runs(10):
        start = time.perf_counter()
        distortions.append(fit(seed))
        seconds.append(time.perf_counter() - start)
        if sum(seconds) > _SECONDS_A_CASE:
            break
    return float(np.median(seconds)), float(np.mean(distortions))


def _beside_peer(settings: Settings, rows: Any, k: int, refiners: tuple[str, ...]) -> list[Row]:
    peer = optional_module("sklearn.cluster", "sklearn").KMeans
    peer(2).fit(rows[:500])  # a warm-up
    their_seconds, theirs = _means(
        settings, lambda seed: peer(k, random_state=seed).fit(rows).inertia_ / rows.shape[0]
    )

    def line(refiner: str) -> Row:
        options: dict[str, Any] = {"refiner": refiner, "threads": settings.threads}
        vqkit.cluster(rows[:500], 4, **options)
        seconds, ours = _means(
            settings, lambda seed: vqkit.cluster(rows, k, seed=seed, **options).distortion
        )
        return {
            "refiner": refiner,
            "seconds": brief(seconds),
            "peer's seconds": brief(their_seconds),
            "× faster": brief(their_seconds / seconds),
            "% more error": round(100 * (ours / theirs - 1), 2),
        }

    return list(map(line, refiners))


def _whole_processes(settings: Settings, rows: Any, k: int) -> Row:
    with tempfile.TemporaryDirectory() as folder:
        path, threads = Path(folder, "rows.npz"), settings.thread_count
        optional_module("scipy.sparse", "sklearn").save_npz(path, rows, compressed=False)
        command = ["-m", "vqkit", "cluster", path, "-k", k, "--threads", threads]
        seconds, peak, _ = run_python([*command, "-o", Path(folder, "labels.npy")])
        their_seconds, their_peak, _ = run_python(["-c", _PEER, path, k])
    return {
        "seconds": brief(seconds),
        "peer's seconds": brief(their_seconds),
        "peak MB": round(peak / 1e6),
        "peer's peak MB": round(their_peak / 1e6),
        "MB of non-zeros and centers": round((8 * rows.nnz + 4 * k * rows.shape[1]) / 1e6),
    }


def run(settings: Settings, report: Report) -> None:
    library, processes = list[Row](), list[Row]()
    for name, rows, usual_ks in _sets(settings):
        ks, (count, terms) = settings.ks or usual_ks, rows.shape
        case = {"set": name, "rows": count, "terms": terms, "non-zeros": rows.nnz}
        for k in ks:
            report.working(f"{name}, k = {k}")
            refiners = "neighbor-move", *(_REFINERS if (name, k) == ("classic", 20) else ())
            library += [
                case | {"k": k} | line for line in _beside_peer(settings, rows, k, refiners)
            ]
        if not settings.quick:
            processes.append({"set": name, "k": ks[0]} | _whole_processes(settings, rows, ks[0]))
    report.table("vqkit.cluster beside one start of scikit-learn's KMeans", library)
    if processes:
        report.table("Whole processes: vqkit cluster beside a script for scikit-learn", processes)
