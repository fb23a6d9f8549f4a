"""Encoding and decoding with PQ tables."""

import numpy as np

from vqkit.kernels.product import code_products
from vqkit.runtime.arrays import Array, read_only, spans, squarable_scale
from vqkit.runtime.run import Run


class ProductCoder:
    """For tables of shape (sub-vectors, centers, width)."""

    def __init__(self, tables: Array) -> None:
        self._tables = tables
        # Products lose precision far from the origin, and overflow far from a scale of 1.
        origin = tables.mean(axis=1, keepdims=True, dtype=np.float64).astype(np.float32)
        centers = np.subtract(tables, origin, dtype=np.float64)
        unit = np.array([[[squarable_scale(most)]] for most in np.abs(centers).max(axis=(1, 2))])
        self._origin = origin.ravel()
        self._slopes = np.ascontiguousarray((-2 * centers * unit).transpose(0, 2, 1), np.float32)
        self._offsets = (np.vecdot(centers, centers) * unit[:, 0]).astype(np.float32)

    def labels(self, rows: Array) -> Array:
        """The nearest center to each sub-vector of some float32 rows, as uint8."""
        labels = np.empty((len(rows), len(self._tables)), np.uint8)
        ids = np.arange(len(rows), dtype=np.int32)
        code_products(read_only(rows), ids, self._origin, self._slopes, self._offsets, labels)
        return labels

    def all_labels(self, rows: Array, run: Run) -> Array:
        return np.concatenate(run.map(lambda part: self.labels(rows[part]), spans(len(rows), 2048)))

    def codes(self, rows: Array) -> Array:
        """Labels as faiss stores them: four-bit ones two to a byte, the first in the low half."""
        labels = self.labels(rows)
        if self._tables.shape[1] > 16:
            return labels
        codes = labels[:, ::2].copy()
        codes[:, : labels.shape[1] // 2] |= labels[:, 1::2] << 4
        return codes

    def points(self, labels: Array) -> Array:
        subvectors, centers, width = self._tables.shape
        places = labels + np.arange(subvectors) * centers
        return np.asarray(
            self._tables.reshape(-1, width).take(places, axis=0).reshape(len(labels), -1)
        )
