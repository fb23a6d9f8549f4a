"""Other packages' k-means, each as a ladder of settings from the quickest to the most thorough."""

import importlib
import importlib.util
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from vqkit.bench.measure import timed
from vqkit.runtime.arrays import Array
from vqkit.runtime.faiss_loader import load_faiss
from vqkit.vectors.space import unit_rows

Train = Callable[[Array, int], Array]


@dataclass(frozen=True)
class Attempt:
    method: str
    setting: str
    seconds: float
    distortion: float
    centers: Array


def faiss_kmeans(
    rows: Array, k: int, passes: int = 25, spherical: bool = False, seed: int = 1234
) -> Array:
    model = load_faiss().Kmeans(
        rows.shape[1], k, niter=passes, spherical=spherical, seed=seed, min_points_per_centroid=1
    )
    model.train(rows)
    return np.asarray(model.centroids)


def e_means(rows: Array, k: int, epochs: float, spherical: bool = False) -> Array:
    module = importlib.import_module("faiss.contrib.e_means")
    model = module.NumpyEmeans(
        rows.shape[1], k, nepochs=epochs, spherical=spherical, max_points_per_centroid=256
    )
    return np.asarray(model.train(rows)[0])


def _super_kmeans(rows: Array, k: int, threads: int, **options: Any) -> Array:
    model = importlib.import_module("superkmeans").SuperKMeans(
        k, rows.shape[1], sampling_fraction=1.0, n_threads=threads, **options
    )
    return np.asarray(model.train(rows))


def _rabitq(rows: Array, k: int, threads: int, passes: int) -> Array:
    model = importlib.import_module("rabitqlib").RaBitQKMeans(
        rows.shape[1],
        k,
        niter=passes,
        num_threads=threads,
        min_points_per_centroid=1,
        max_points_per_centroid=256,
    )
    model.train(rows)
    return np.asarray(model.centroids)


def _scikit_learn(rows: Array, k: int, passes: int) -> Array:
    sample = (
        rows
        if len(rows) <= 256 * k
        else rows[np.random.default_rng(0).choice(len(rows), 256 * k, replace=False)]
    )
    model = importlib.import_module("sklearn.cluster").KMeans(
        k, init="random", n_init=1, max_iter=passes, random_state=0
    )
    return np.asarray(model.fit(sample).cluster_centers_)


def is_installed(module: str) -> bool:
    with suppress(ImportError):
        return importlib.util.find_spec(module) is not None
    return False


def ladders(dim: int, k: int, threads: int, spherical: bool) -> dict[str, list[tuple[str, Train]]]:
    """The installed peers that take this shape, the likeliest winner first."""
    found: dict[str, list[tuple[str, Train]]] = {}
    if is_installed("faiss.contrib.e_means"):
        found["e-means"] = [
            (f"{e:g} epochs", partial(e_means, epochs=e, spherical=spherical))
            for e in (1, 1.5, 2, 2.5, 3, 4, 5, 8)
        ]
    if is_installed("superkmeans") and dim >= 64 and k > 128:
        for quantizer in ("sq8", "lvq4", "rabitq", "f32"):
            if quantizer in ("lvq4", "rabitq") and dim % 8:  # they pack columns into bytes
                continue
            train = partial(_super_kmeans, threads=threads, quantizer=quantizer, angular=spherical)
            found[f"superkmeans {quantizer}"] = [
                (f"hierarchy, {p} passes", partial(train, hierarchical=True, iters_refinement=p))
                for p in (1, 3, 6, 12, 25)
            ]
    if is_installed("rabitqlib") and dim >= 64:
        found["rabitqlib"] = [
            (f"{p} passes", partial(_rabitq, threads=threads, passes=p)) for p in (2, 5, 10, 25)
        ]
    if is_installed("sklearn"):
        found["scikit-learn"] = [
            (f"{p} passes", partial(_scikit_learn, passes=p)) for p in (1, 5, 12, 25, 50)
        ]
    return found


def climb(
    rows: Array,
    k: int,
    peers: dict[str, list[tuple[str, Train]]],
    judge: Callable[[Array], float],
    bar: Attempt,
    spherical: bool = False,
    patience: float = 3.0,
) -> Iterator[Attempt]:
    """Try each peer's settings until one is as good as `bar`, or is slower than the best so far."""
    best = bar.seconds
    for method, ladder in peers.items():
        ladder[0][1](rows[: max(2048, 4 * min(k, 256))], min(k, 256))  # a warm-up
        for setting, train in ladder:
            seconds, centers = timed(partial(train, rows, k), runs=1)
            centers = unit_rows(centers) if spherical else centers
            distortion = judge(centers)
            if distortion <= bar.distortion and seconds < patience:
                seconds = timed(partial(train, rows, k), 3, patience)[0]
            yield Attempt(method, setting, seconds, distortion, centers)
            if distortion <= bar.distortion:
                best = min(best, seconds)
            if seconds >= best:
                break
