"""The matrices of a factory string's transforms: PCA, a random rotation, and padding."""

from functools import cached_property

import numpy as np

from vqkit.codebook.codes.base import ordinary_rows
from vqkit.codebook.codes.residual_coder import serial_blas
from vqkit.runtime.arrays import Array, squarable_scale
from vqkit.runtime.run import Run

_ROWS_PER_COLUMN, _FEWEST_ROWS = 8, 4096  # for a covariance whose leading axes are steady


class Projections:
    """For points in random order. Inner products need the axes about the origin, not the mean."""

    def __init__(self, points: Array, inner_product: bool, run: Run, use_all: bool = False) -> None:
        """Unless `use_all` is set, the axes are found from the first few thousand points."""
        if not use_all:
            points = points[: max(_FEWEST_ROWS, _ROWS_PER_COLUMN * points.shape[1])]
        self._points, self._centered, self._run = points, not inner_product, run

    @cached_property
    def _principal(self) -> tuple[Array, Array, Array]:
        """The mean, and the variances and axes from the largest down."""
        points = self._points[ordinary_rows(self._points)]
        mean = points.mean(axis=0, dtype=np.float64).astype(np.float32)
        if self._centered:
            points -= mean
        points *= np.float32(squarable_scale(np.abs(points).max(), always=True))
        with serial_blas():
            variances, axes = np.linalg.eigh(points.T @ points)
        return mean, variances[::-1].clip(0), axes.T[::-1]

    def kept_variance(self, width: int) -> float:
        """The share that the first `width` principal axes hold."""
        variances = self._principal[1]
        return float(variances[:width].sum() / (variances.sum() or 1))

    def matrix(self, kind: str, width: int) -> Array:
        """Of shape (width, columns), with orthonormal rows or columns. OPQ starts from its one."""
        dim = self._points.shape[1]
        if kind == "Pad" or (kind == "OPQ" and width >= dim):
            return np.eye(width, dim, dtype=np.float32)
        with serial_blas():
            if kind == "RR":
                return self._random(width, dim)
            axes = self._principal[2][:width]
            # Mixing the axes gives each sub-vector an equal share of the variance.
            mixed = self._random(width, width) @ axes if kind == "PCAR" else axes
        return np.ascontiguousarray(mixed, np.float32)

    def dropped_mean(self, matrix: Array, offset: Array | None) -> Array | None:
        """The part of the points' mean, less the offset, that a narrowing matrix loses."""
        if len(matrix) >= matrix.shape[1]:
            return None
        mean = self._principal[0] - (0 if offset is None else offset)
        return np.asarray(mean - np.einsum("wd,w", matrix, np.vecdot(matrix, mean)), np.float32)

    def _random(self, width: int, dim: int) -> Array:
        noise = self._run.child("rotation").rng.normal(size=(max(width, dim), min(width, dim)))
        tall = np.linalg.qr(noise)[0]
        return np.ascontiguousarray(tall if width >= dim else tall.T, np.float32)
