"""Exact nearest-center search. Ties go to the lower center.

faiss finds the likely centers of a few rows, and `screening` those of many. Either way they are
then ranked in float64, so a row's label depends on nothing but the row and the centers.
"""

import sys

import numpy as np

from vqkit.runtime.arrays import SAME_DISTANCE, Array, even_spans, middle_of, spans, squarable_scale
from vqkit.runtime.faiss_loader import serial_faiss
from vqkit.runtime.run import Run
from vqkit.vectors.base import Vectors

# faiss expands |x - c|² into norms and a product, which is off by about 1e-7 of those norms.
_DOUBT = 1e-5
_COMPILER_COST = 2e10  # multiply-adds that faiss does in the time that loading numba takes
_FEWEST_SCREENED = 8  # rows; fewer don't repay coding the centers


class ExactSearch:
    """Finds a few rows' nearest centers with faiss, at any offset and scale."""

    def __init__(self, centers: Array) -> None:
        self._centers = centers
        self._origin = middle_of(centers)
        shifted = centers - self._origin
        self._scale = np.float32(squarable_scale(np.abs(shifted).max()))
        self._shifted = shifted * self._scale

    def search(self, rows: Array, labels: Array, distances: Array) -> None:
        """Fill the labels and distances, of shape (rows, top), of some float32 rows.

        It ranks faiss's best few, and then more of them until the rest are surely farther.
        """
        (k, dim), top = self._centers.shape, labels.shape[1]
        with np.errstate(over="ignore", invalid="ignore"):
            shifted = (rows - self._origin) * self._scale
            norms = np.vecdot(shifted, shifted)
        left, count = np.arange(len(rows)), min(top + 1, k)
        while len(left):
            is_settled = np.ones(len(left), bool)
            for part in spans(len(left), max(1, (1 << 20) // (count * dim))):
                ids = left[part]
                near = np.broadcast_to(np.arange(k), (len(ids), k))
                if count < k:
                    with serial_faiss() as faiss, np.errstate(over="ignore", invalid="ignore"):
                        rough, near = faiss.knn(shifted[ids], self._shifted, count)
                        limit = rough[:, top - 1] * (1 + _DOUBT) + _DOUBT * norms[ids] + 1e-30
                    is_settled[part] = (near[:, -1] >= 0) & (rough[:, -1] > limit)
                labels[ids], distances[ids] = self._ranked(rows[ids], near, top)
            left, count = left[~is_settled], min(8 * count, k)

    def _ranked(self, rows: Array, near: Array, top: int) -> tuple[Array, Array]:
        gaps = np.subtract(self._centers[near], rows[:, None], dtype=np.float64)
        exact = np.vecdot(gaps, gaps)
        least = exact.min(axis=1, keepdims=True)
        order = np.lexsort((near, np.maximum(exact, least * (1 + SAME_DISTANCE))))[:, :top]
        lines = np.arange(len(rows))[:, None]
        return near[lines, order], exact[lines, order]


def nearest_few(
    vectors: Vectors, centers: Array, top: int, run: Run, title: str | None = None
) -> tuple[Array, Array]:
    """Each row's `top` nearest centers (int32), and its squared distances from them (float64)."""
    (count, dim), k = vectors.shape, len(centers)
    labels, distances = np.empty((count, top), np.int32), np.empty((count, top))
    if vectors.sparse is not None:
        from vqkit.engine.sparse import search_sparse

        search_sparse(vectors.sparse, centers, labels, distances, run)
        return labels, distances
    work = count * (k * (dim + 32) + 200 * (top + 1) * dim)  # with NumPy's ranking
    if count >= _FEWEST_SCREENED and ("numba" in sys.modules or work > _COMPILER_COST):
        from vqkit.engine.screening import Screen

        search, check = Screen(centers, count).search, False
    else:
        search, check = ExactSearch(centers).search, True

    def search_block(rows: slice) -> None:
        search(vectors.read(rows, check), labels[rows], distances[rows])
        if not np.isfinite(distances[rows].max()):
            vectors.read(rows)  # names the bad value

    # Large enough to fill the pivots' tiles, and small enough to share and to interrupt.
    most = max(64, min(1 << 15, (1 << 20) // dim, (1 << 34) // centers.size))
    shared = -(-count // (2 * run.threads)) if count * centers.size > 1 << 24 else count
    run.map(search_block, even_spans(count, max(1, min(most, shared))), title)
    return labels, distances


def nearest(
    vectors: Vectors, centers: Array, run: Run, title: str | None = None
) -> tuple[Array, Array]:
    """Each row's nearest center and its squared distance from it."""
    labels, distances = nearest_few(vectors, centers, 1, run, title)
    return labels[:, 0], distances[:, 0]
