"""Exact search for many rows, by ruling out the centers that are provably farther."""

import math
from functools import cached_property

import numpy as np

from vqkit.engine import precision
from vqkit.engine.neighbors import closest_centers, list_gaps
from vqkit.engine.scorer import Scorer
from vqkit.engine.tiles import Tiles
from vqkit.kernels.lanes import LANES
from vqkit.kernels.quantize import write_centers
from vqkit.kernels.screen import STEP, code_rows, find_nearest
from vqkit.runtime.arrays import NOTHING, Array, middle_of, read_only, spans, squarable_scale
from vqkit.runtime.run import Run
from vqkit.vectors.space import lengths

_ROUNDING = 1e-4  # of a product: more than float32 can lose in the widest rows that are coded
_FEWEST_CODED = 24  # centers; coding a row costs about as much as scoring it against so many
_MOST_LISTED = 1 << 22  # centers, for all pivots together
_CACHED_VALUES = 1 << 16  # rows are coded and then ranked while this many are still in the cache
_NO_TERMS = np.empty((0, 0), np.float32)


class _EightBitBounds:
    """Bounds from eight-bit products, with every center."""

    def __init__(self, centers: Array) -> None:
        self._centers, (k, dim) = centers, centers.shape
        self._origin = middle_of(centers)
        shifted = centers - self._origin
        norms = lengths(shifted)
        self._scale = np.float32(squarable_scale(norms.max(), always=True))
        shifted *= self._scale
        norms *= self._scale
        self._table, coded = np.zeros((k, -(-dim // 4) * 4), np.uint8), np.empty((k, 3), np.float32)
        zeros = np.zeros(dim, np.float32)
        write_centers(shifted, zeros, 0.0, zeros, True, self._table, coded)
        slopes, slacks = coded[:, 0], coded[:, 2] + _ROUNDING * norms
        self._slack = np.float32(slacks.sum() / (norms.sum() or 1) + _ROUNDING)
        self._terms = np.stack(
            [
                slopes,
                -128.0 * self._table.view(np.int8).sum(axis=1, dtype=np.int32) * slopes,
                2 * (1 + _ROUNDING) * np.maximum(norms, slacks / self._slack),
                (1 - _ROUNDING) * norms**2 - 1e-30,
                (1 + _ROUNDING) * norms**2 + 1e-30,
            ],
            axis=1,
            dtype=np.float32,
        )
        self._everyone = np.arange(k, dtype=np.int32)[None]

    def search(self, rows: Array, labels: Array, distances: Array) -> int:
        codes = np.zeros((len(rows), self._table.shape[1]), np.uint8)
        row_terms = np.empty((2, len(rows)), np.float32)
        code_rows(rows, self._origin, self._scale, self._slack, codes, row_terms)
        tiles = Tiles.of(np.arange(len(rows), dtype=np.int32))
        return find_nearest(
            rows=rows,
            centers=self._centers,
            values=codes,
            row_terms=row_terms,
            table=self._table,
            terms=self._terms,
            ids=tiles.ids,
            tile_starts=tiles.starts,
            tile_groups=tiles.groups,
            lists=self._everyone,
            gaps=_NO_TERMS,
            labels=labels,
            distances=distances,
        )


class _FloatBounds:
    """Float32 distances to the centers around a row's nearest pivot, as far as any can win."""

    def __init__(self, centers: Array, count: int) -> None:
        self._centers, k = centers, len(centers)
        self._frame = precision.float_frame(centers, unit_centers=False)
        scorer = self._scorer(centers)
        means = scorer.means_at(centers)
        self._table, self._pivots = scorer.table(means), None
        self._lists = np.arange(k, dtype=np.int32)[None]
        self._gaps = np.zeros((1, -(-k // STEP)), np.float32)
        # Each pivot's list must be sorted, which only enough rows repay.
        pivots = min(math.isqrt(k), _MOST_LISTED // k, count // (8 * LANES))
        if pivots > 1 and k > 4 * STEP:
            probes = scorer.take(np.arange(pivots) * k // pivots)
            self._lists = closest_centers(probes, self._table, k)
            self._pivots = scorer.table(means[self._lists[:, 0]])
            gaps = list_gaps(scorer, means, self._lists)[:, ::-1]
            later = np.minimum.accumulate(gaps, axis=1)[:, ::-1]  # near ties may be out of order
            self._gaps = np.sqrt(later[:, ::STEP]) * np.float32(1 - _ROUNDING)

    def _scorer(self, rows: Array) -> Scorer:
        return precision.float_scorer(rows, NOTHING, self._frame, Run(threads=1))

    def search(self, rows: Array, labels: Array, distances: Array) -> int:
        scorer = self._scorer(rows)
        tiles, to_pivot = Tiles.of(scorer.all_ids()), np.ones(len(rows), np.float32)
        if self._pivots is not None:
            found = scorer.nearest(self._pivots, tiles)
            tiles = Tiles.grouped(tiles.ids, found.labels, len(self._lists))
            to_pivot = np.sqrt(found.distances()[tiles.ids])
            to_pivot *= np.float32(1 + 1e-7 * (rows.shape[1] + 4))
        return find_nearest(
            rows=rows,
            centers=self._centers,
            values=scorer.values,
            row_terms=to_pivot[None],
            table=self._table.values,
            terms=_NO_TERMS,
            ids=tiles.ids,
            tile_starts=tiles.starts,
            tile_groups=tiles.groups,
            lists=self._lists,
            gaps=self._gaps,
            labels=labels,
            distances=distances,
        )


class Screen:
    """Finds the exactly nearest centers of about `count` rows, a block at a time."""

    def __init__(self, centers: Array, count: int) -> None:
        self._centers, self._count = read_only(centers), count
        is_coded = len(centers) >= _FEWEST_CODED and precision.can_code(centers.shape[1])
        with np.errstate(over="ignore", invalid="ignore"):
            is_coded = is_coded and np.isfinite(2 * centers.max() - 2 * centers.min())
        self._coded = _EightBitBounds(self._centers) if is_coded else None

    @cached_property
    def _floats(self) -> _FloatBounds:
        return _FloatBounds(self._centers, self._count)

    def search(self, rows: Array, labels: Array, distances: Array) -> None:
        """Fill the labels and distances, of shape (rows, top), of some float32 rows."""
        rows, done = read_only(rows), 0
        if self._coded is not None:
            # In measured cycles: what eight bits save on a row, over one distance in float64.
            k, dim = self._centers.shape
            allowed = k * dim / 20 / (60 + dim) + labels.shape[1]
            size = LANES * max(4, _CACHED_VALUES // rows.shape[1] // LANES)
            for part in spans(len(rows), size):
                evaluated = self._coded.search(rows[part], labels[part], distances[part])
                done = part.stop
                if evaluated > allowed * (part.stop - part.start):
                    break  # eight bits can't tell these centers apart
        if done < len(rows):
            self._floats.search(rows[done:], labels[done:], distances[done:])
