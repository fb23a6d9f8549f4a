"""Timing, and the two measures of a codebook's quality."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from vqkit.engine.exact import nearest
from vqkit.index.recall import Truth
from vqkit.runtime.arrays import Array, spans
from vqkit.runtime.faiss_loader import load_faiss
from vqkit.runtime.run import Run
from vqkit.vectors.base import ArrayVectors

Value = TypeVar("Value")


def timed(
    work: Callable[[], Value], runs: int = 5, patience: float = 5.0, rest: float = 0.15
) -> tuple[float, Value]:
    """The median seconds of up to so many runs, and the result.

    It stops once `patience` is spent.
    """
    times: list[float] = []
    time.sleep(rest)  # BLAS threads keep spinning for a while after another contestant
    while len(times) < runs and sum(times) < patience:
        start = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
    return float(np.median(times)), result


def brief(number: float, digits: int = 3) -> float:
    return float(f"{number:.{digits}g}")


def exact_labels(rows: Array, centers: Array) -> tuple[Array, Array]:
    with Run() as run:
        return nearest(ArrayVectors(rows), np.ascontiguousarray(centers, np.float32), run)


def held_out_distortion(queries: Array, centers: Array) -> float:
    """The mean squared distance from the queries to their nearest center."""
    return float(exact_labels(queries, centers)[1].mean())


def rows_read(
    centers: Array,
    lists: Array,
    queries: Array,
    truth: Truth,
    recall: float,
    inner_product: bool = False,
) -> float:
    """The mean rows in the probed lists when recall reaches this, between two values of nprobe.

    `lists` has a column for each copy of a row, with -1 for none.
    """
    faiss, k = load_faiss(), len(centers)
    origin = 0 if inner_product else centers.mean(axis=0)
    metric = faiss.METRIC_INNER_PRODUCT if inner_product else faiss.METRIC_L2
    sizes, depth = np.bincount(lists[lists >= 0], minlength=k), min(k, 256)
    while True:
        found, read = np.zeros(depth + 1), np.zeros(depth)
        for part in spans(len(queries), max(1, (1 << 24) // k)):
            probes = faiss.knn(queries[part] - origin, centers - origin, depth, metric)[1]
            ranks = np.full((len(probes), k + 1), depth, np.int32)
            np.put_along_axis(ranks, probes, np.arange(depth, dtype=np.int32)[None], axis=1)
            ids = truth.ids[part]
            reached = ranks[np.arange(len(probes))[:, None, None], lists[ids]].min(axis=2)
            earliest = np.sort(np.where(ids >= 0, reached, depth), axis=1)[:, : truth.at]
            found += np.bincount(earliest.ravel(), minlength=depth + 1)
            read += sizes[probes].sum(axis=0)
        recalls = np.cumsum(found[:depth]) / found.sum()
        if recalls[-1] >= recall or depth == k:
            return float(np.interp(recall, recalls, np.cumsum(read) / len(queries)))
        depth = min(k, 4 * depth)


# Linux would charge a child with the memory of this process, from which it is forked.
_LAUNCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
done = subprocess.run(sys.argv[1:], stdout=subprocess.PIPE, text=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
print(done.stdout)
sys.exit(done.returncode)
"""


def run_python(arguments: Sequence[object], **environment: str) -> tuple[float, int, str]:
    """A whole Python process's seconds, peak resident bytes and output."""
    command = [sys.executable, "-c", _LAUNCHER, sys.executable, *map(str, arguments)]
    done = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | environment, check=False
    )
    if done.returncode:
        raise RuntimeError(f"{' '.join(command[4:])} failed: {done.stderr}")
    figures, _, output = done.stdout.partition("\n")
    seconds, peak = figures.split()
    return float(seconds), int(peak) * (1 if sys.platform == "darwin" else 1024), output
