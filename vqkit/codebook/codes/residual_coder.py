"""Encoding with RQ tables, by the beam search that faiss uses. kernels/beam.py has the terms."""

import functools
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Self, TypeVar, cast

import numpy as np
from threadpoolctl import ThreadpoolController

from vqkit.kernels.beam import extend_beams, follow_beams
from vqkit.runtime.arrays import Array, read_only, spans, squarable_scale
from vqkit.runtime.faiss_loader import load_faiss
from vqkit.runtime.run import Run

Value = TypeVar("Value")

BEAM = 5
"""The paths that a search keeps, as in faiss."""
_MOST_CROSSES = 1 << 22  # for one level: a larger table misses the cache so often that BLAS wins
_BLOCK_VALUES = 1 << 17  # of residuals and products for one place in the beam, to stay in cache


class _Level(NamedTuple):
    """The arguments of `extend_beams`, and the matrix that makes its products."""

    first: int
    slopes: Array
    norms: Array
    crosses: Array


class ResidualCoder:
    """Holds the levels' centers in working units, where float32 keeps their digits and squares.

    Call `add_level`, `extend`, `search` and `labels` within `serial_blas` or `map_blocks`.
    """

    def __init__(self, first_table: Array, width: int = BEAM) -> None:
        self._origin = first_table.mean(axis=0, dtype=np.float64).astype(np.float32)
        shifted = first_table - self._origin
        self.unit = np.float32(squarable_scale(np.abs(shifted).max()))
        self.width, self._levels = width, list[_Level]()
        self.centers: Array = shifted[:0]
        self.add_level(shifted * self.unit)

    @classmethod
    def of(cls, centers: Array, bits: Sequence[int], width: int = BEAM) -> Self:
        """For all levels' centers, one level after another, in the points' own units."""
        first, *later = np.split(centers, np.cumsum([1 << b for b in bits[:-1]], dtype=int))
        coder = cls(first, width)
        with serial_blas():
            for table in later:
                coder.add_level(table * coder.unit)
        return coder

    @classmethod
    def of_faiss(cls, rq: Any) -> Self:
        """For a trained faiss ResidualQuantizer."""
        centers, bits = map(load_faiss().vector_to_array, (rq.codebooks, rq.nbits))
        return cls.of(centers.reshape(-1, rq.d), bits.tolist(), rq.max_beam_size)

    def add_level(self, table: Array) -> None:
        """Append a level whose centers are in working units."""
        slopes, earlier = np.ascontiguousarray(-2 * table.T), self.centers
        is_small = len(earlier) * len(table) <= _MOST_CROSSES
        crosses = -(earlier[: None if is_small else 0] @ slopes)
        self._levels.append(_Level(len(earlier), slopes, np.vecdot(table, table), crosses))
        self.centers = np.concatenate([earlier, table])

    @property
    def starts(self) -> Array:
        """The row of `centers` at which each level starts, and then their number."""
        return np.array([*(level.first for level in self._levels), len(self.centers)], np.int32)

    def working(self, points: Array) -> Array:
        """Points in working units."""
        shifted: Array = points - self._origin
        return shifted if self.unit == 1 else shifted * self.unit

    def blocks(self, count: int) -> list[slice]:
        """The points to search at a time."""
        values = self.centers.shape[1] + int(np.diff(self.starts).max())
        return spans(count, max(64, _BLOCK_VALUES // values))

    def follow(self, points: Array, beams: Array) -> tuple[Array, Array]:
        """Each path's residual, as (width, points, dim), and its error, as (points, width)."""
        residuals = np.empty((beams.shape[1], *points.shape), np.float32)
        errors = np.empty(beams.shape[:2], np.float32)
        follow_beams(
            read_only(points), self.centers, np.ascontiguousarray(beams), residuals, errors
        )
        return residuals, errors

    def extend(self, points: Array, beams: Array, width: int) -> Array:
        """Beams of shape (points, width, levels) for working points, taken one level further."""
        count, places, depth = beams.shape
        first, slopes, norms, crosses = self._levels[depth]
        residuals, errors = self.follow(points, beams)
        with np.errstate(over="ignore", invalid="ignore"):  # such a point keeps its first paths
            products = residuals[: 1 if len(crosses) else None] @ slopes
        extended = np.empty((count, min(width, places * len(norms)), depth + 1), np.int32)
        extend_beams(beams, errors, products, norms, crosses, first, extended)
        return extended

    def search(self, points: Array, choices: int = 1) -> Array:
        """The best whole paths for a block of working points, as (points, choices, levels)."""
        beams = np.empty((len(points), 1, 0), np.int32)
        for _ in self._levels[:-1]:
            beams = self.extend(points, beams, self.width)
        return self.extend(points, beams, choices)

    def labels(self, points: Array) -> Array:
        """Each point's center at each level, for a block of points in their own units."""
        return np.asarray(self.search(self.working(points))[:, 0] - self.starts[:-1])

    def map_blocks(self, task: Callable[[slice], Value], count: int, run: Run) -> list[Value]:
        """Run a task that searches, on each block of so many points."""
        with serial_blas():
            return run.map(task, self.blocks(count))


def serial_blas() -> AbstractContextManager[Any]:
    """NumPy's BLAS on one thread, so that no result depends on their number."""
    return cast(AbstractContextManager[Any], _pools().limit(limits=1, user_api="blas"))


@functools.cache
def _pools() -> Any:
    return ThreadpoolController()  # finding the libraries takes longer than coding a few rows
