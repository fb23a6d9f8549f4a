"""Loading faiss when it is first needed, with a fast BLAS kernel and without its own threads."""

import functools
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from vqkit.runtime.arrays import Array
from vqkit.runtime.processor import OPENMP_BINDS, has_feature, keeping_cores

BLAS_VALUES = 128_000
"""faiss searches a batch with fewer values than this one row at a time, 3 to 30 times slower."""


def best_blas_kernel() -> str | None:
    """OpenBLAS's name for the fastest x86 kernel that this processor runs."""
    if has_feature("AVX512_SKX"):
        return "SkylakeX"
    return "Haswell" if has_feature("AVX2") and has_feature("FMA3") else None


@functools.cache
def load_faiss() -> Any:
    """The faiss module.

    Its wheel has an old OpenBLAS, which falls back to a kernel five times slower on a processor
    that it doesn't know. So we name the kernel while it loads, unless the user has.
    """
    kernel = best_blas_kernel()
    steer = kernel and "faiss" not in sys.modules and "OPENBLAS_CORETYPE" not in os.environ
    if steer:
        os.environ["OPENBLAS_CORETYPE"] = str(kernel)
    try:
        with keeping_cores():
            import faiss
    finally:
        if steer:
            os.environ.pop("OPENBLAS_CORETYPE", None)
    return faiss


class _SharedThreadCount:
    """On Windows, OpenMP has one thread count for the whole process. So the first of our threads
    to enter faiss lowers it, and the last to leave puts it back."""

    def __init__(self) -> None:
        self._lock, self._inside, self._before = threading.Lock(), 0, 0

    def lower(self, faiss: Any) -> int:
        with self._lock:
            if not self._inside:
                self._before = faiss.omp_get_max_threads()
            self._inside += 1
            faiss.omp_set_num_threads(1)
            return self._before

    def restore(self, faiss: Any, before: int) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                faiss.omp_set_num_threads(before)


class _OwnThreadCount(threading.local):
    """Elsewhere, each thread has its own."""

    _will_be_pinned = OPENMP_BINDS

    def lower(self, faiss: Any) -> int:
        before: int = faiss.omp_get_max_threads()
        faiss.omp_set_num_threads(1)
        if self._will_be_pinned:  # OpenMP does it once, so get that over with
            with keeping_cores():
                faiss.pairwise_distances(*np.zeros((2, 1, 1), np.float32))
            self._will_be_pinned = False
        return before

    def restore(self, faiss: Any, before: int) -> None:
        faiss.omp_set_num_threads(before)


_THREAD_COUNT = _SharedThreadCount() if sys.platform == "win32" else _OwnThreadCount()


@contextmanager
def serial_faiss() -> Iterator[Any]:
    """faiss, kept on the calling thread: its OpenMP threads would hang in a forked child."""
    faiss = load_faiss()
    before = _THREAD_COUNT.lower(faiss)
    try:
        yield faiss
    finally:
        _THREAD_COUNT.restore(faiss, before)


def linear_transform(matrix: Array) -> Any:
    """faiss's form of the map from x to `x @ matrix.T`."""
    faiss = load_faiss()
    transform = faiss.LinearTransform(matrix.shape[1], len(matrix), False)
    faiss.copy_array_to_vector(np.ascontiguousarray(matrix, np.float32).ravel(), transform.A)
    transform.is_trained = True
    return transform


def times_transposed(rows: Array, matrix: Array) -> Array:
    """`rows @ matrix.T` in float32. Unlike NumPy's, it starts no threads beside ours."""
    with serial_faiss():
        return np.asarray(linear_transform(matrix).apply(np.ascontiguousarray(rows, np.float32)))


def query_blocks(count: int, dim: int, least: int) -> list[slice]:
    """Even blocks of queries that are large enough for BLAS or, with too few, small enough
    to share."""
    size = max(least, -(-BLAS_VALUES // dim))
    if count >= 2 * size:
        blocks = count // size
    elif 3 * count < size:
        blocks = min(8, count // 16)
    else:
        blocks = 2 if count < size else 1
    blocks = max(1, blocks // 2 * 2)
    return [
        slice(count * i // blocks, count * (i + 1) // blocks) for i in range(blocks if count else 0)
    ]
