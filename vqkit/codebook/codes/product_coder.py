"""Encoding and decoding with PQ tables."""

import numpy as np

from vqkit.kernels.product import code_products, project_errors
from vqkit.runtime.arrays import Array, read_only, spans, squarable_scale
from vqkit.runtime.run import Run

_ANISOTROPIC_STEPS = 2  # a third gains no recall on text embeddings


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

    def errors_along(self, rows: Array, labels: Array, directions: Array) -> Array:
        """The part of each row's coding error that lies along its unit direction."""
        errors = np.empty(len(rows), np.float32)
        tables = np.ascontiguousarray(self._tables)
        project_errors(read_only(rows), read_only(directions), labels, read_only(tables), errors)
        return errors

    def anisotropic_labels(self, rows: Array, directions: Array, usual_error: float) -> Array:
        """Labels that accept more error across each row's direction for a steadier one along it.

        The queries that find a row point its way, so that error counts most in an inner product
        (Guo and colleagues, 2020). A price on it is the same as moving the row along its direction
        before it is coded, so each step moves the row by what is still amiss.
        """
        labels, shifts = self.labels(rows), np.zeros(len(rows), np.float32)
        for _ in range(_ANISOTROPIC_STEPS):
            shifts += self.errors_along(rows, labels, directions) - np.float32(usual_error)
            moved = directions * shifts[:, None]
            moved += rows
            labels = self.labels(moved)
        return labels

    def codes(self, rows: Array) -> Array:
        return self.packed(self.labels(rows))

    def packed(self, labels: Array) -> Array:
        """Labels as faiss stores them: four-bit ones two to a byte, the first in the low half."""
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
