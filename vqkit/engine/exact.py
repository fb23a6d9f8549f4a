"""Exact nearest-center search, by faiss."""

import numpy as np

from vqkit.runtime.arrays import Array, spans, squarable_scale
from vqkit.runtime.faiss_loader import BLAS_VALUES, query_blocks, serial_faiss
from vqkit.runtime.run import Run
from vqkit.vectors.base import Vectors

# faiss expands |x - c|² into norms and a product, which is off by about 1e-7 of |x|². Where the
# distance is less than this share of |x|², that can change the answer.
_TRUSTED_SHARE = 1e-3
_RIVALS = 8


class ExactSearch:
    """Finds rows' nearest centers, at any offset and scale."""

    def __init__(self, centers: Array) -> None:
        self._centers = centers
        self._origin = centers.mean(axis=0, dtype=np.float64).astype(np.float32)
        shifted = centers - self._origin
        self._scale = squarable_scale(np.abs(shifted).max() or np.abs(self._origin).max())
        self._shifted = shifted * np.float32(self._scale)
        self._norms = np.vecdot(self._shifted, self._shifted)

    def block(self, rows: Array) -> tuple[Array, Array]:
        """The labels (int32) and squared distances (float64) of some float32 rows."""
        shifted = rows - self._origin
        if self._scale != 1:
            shifted *= np.float32(self._scale)
        with serial_faiss() as faiss:
            found = faiss.knn(self._padded(shifted), self._shifted, 1)
        distances = found[0][: len(rows), 0].astype(np.float64)
        labels = found[1][: len(rows), 0].astype(np.int32)
        unsure = np.flatnonzero((distances < _TRUSTED_SHARE * self._norms[labels]) | (labels < 0))
        distances /= self._scale**2
        for part in spans(len(unsure), max(1, (1 << 16) // rows.shape[1])):
            ids = unsure[part]
            labels[ids], distances[ids] = self._by_differences(rows[ids], shifted[ids])
        return labels, distances

    def _padded(self, rows: Array) -> Array:
        """The rows, repeated up to a batch for BLAS where that is quicker than one at a time."""
        dim, k = rows.shape[1], len(self._centers)
        if rows.size >= BLAS_VALUES or rows.size * (2.5 + 48 / dim) < BLAS_VALUES * (1 + 8 / k):
            return rows
        return np.resize(rows, (-(-BLAS_VALUES // dim), dim))

    def _by_differences(self, rows: Array, shifted: Array) -> tuple[Array, Array]:
        """Rank faiss's best few exactly, and more of them until the rest are surely farther."""
        k = len(self._centers)
        labels, distances = np.empty(len(rows), np.int32), np.empty(len(rows))
        doubt = 1e-5 * np.square(shifted, dtype=np.float64).sum(axis=1)
        left, count = np.arange(len(rows)), min(_RIVALS, k)
        while len(left):
            settled = np.ones(len(left), bool)
            for part in spans(len(left), max(1, (1 << 20) // (count * rows.shape[1]))):
                ids = left[part]
                if count < k:
                    with serial_faiss() as faiss:
                        rough, near = faiss.knn(shifted[ids], self._shifted, count)
                    settled[part] = (near[:, -1] >= 0) & (rough[:, -1] > rough[:, 0] + doubt[ids])
                    near.sort(axis=1)  # ties go to the lower center
                else:
                    near = np.broadcast_to(np.arange(k), (len(ids), k))
                gaps = np.subtract(self._centers[near], rows[ids, None], dtype=np.float64)
                exact = np.vecdot(gaps, gaps)
                best = np.arange(len(ids)), exact.argmin(axis=1)
                labels[ids], distances[ids] = near[best], exact[best]
            left, count = left[~settled], min(count * _RIVALS, k)
        return labels, distances


def nearest(
    vectors: Vectors, centers: Array, run: Run, title: str | None = None
) -> tuple[Array, Array]:
    """Each row's nearest center and its squared distance from it."""
    search = ExactSearch(centers)
    labels, distances = np.empty(len(vectors), np.int32), np.empty(len(vectors))

    def search_block(rows: slice) -> None:
        labels[rows], distances[rows] = search.block(vectors.read(rows))

    # Large enough for BLAS to run at full speed, and small enough to interrupt.
    least = min(2048, (1 << 19) // vectors.dim, (1 << 32) // centers.size)
    is_tiny = len(vectors) * centers.size < 1 << 20
    blocks = spans(len(vectors), 1 << 20) if is_tiny else query_blocks(*vectors.shape, least)
    run.map(search_block, blocks, title)
    return labels, distances
