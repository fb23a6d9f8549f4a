from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

import vqkit
from vqkit import Array, Partition
from vqkit.kernels import (
    CHUNK,
    LANES,
    any_less,
    fill_distances,
    helper,
    kernel,
    load,
    load_tile,
    multiply_add,
    splat,
    store,
    unsigned,
    where_less,
)
from vqkit_plugins.common.growth import Growth, affordable_candidates, candidates_option, grow
from vqkit_plugins.common.pairs import Pairs, max_rows_option
from vqkit_plugins.seeders.hierarchical import Hierarchical

_EXACT_WORK = 1.5e12
_ROWS_PER_GROUP = 12
_GLANCED_TILES = 8  # one in this many
_FEWEST_GROUPED = 512  # candidates; fewer are too far apart to rule out the same groups


@dataclass(frozen=True)
class FastGlobalKMeans:
    """Add each center at the row that lowers the error most by itself, then run Lloyd."""

    max_rows: int = max_rows_option()
    candidates: int | None = candidates_option()

    def seed(self, rows: vqkit.Rows, k: int, run: vqkit.Run) -> Partition:
        pairs = Pairs(rows, max(self.max_rows, 2 * k), run)
        candidates = self.candidates or affordable_candidates(pairs, k, _EXACT_WORK)
        chooser = _Chooser(pairs, min(candidates, len(pairs)) >= _FEWEST_GROUPED, run)
        return grow(pairs, k, candidates, chooser, run)


class _Grouped(NamedTuple):
    """The rows, ordered in small groups of near ones. Group g starts at row `starts[g]`."""

    values: Array
    weights: Array
    numbers: Array
    """0, 1, 2 and so on, as int32."""
    means: Array
    starts: Array


@helper
def _list_near(panel: Array, grouped: _Grouped, reaches: Array, work: Any, near: Array) -> int:
    """List the groups that any of the tile's candidates is within reach of."""
    distances, unused = work
    means, numbers, count = grouped.means, grouped.numbers, 0
    for chunk in range(0, len(reaches), CHUNK):
        end = min(chunk + CHUNK, len(reaches))
        fill_distances(panel, unused[0], means, unused, numbers, chunk, end, distances)
        for group in range(chunk, end):
            near[unsigned(count)] = group
            count += any_less(load(distances, group - chunk), splat(reaches[unsigned(group)]))
    return count


@kernel
def _update_gains(
    grouped: _Grouped,
    errors: Array,
    reaches: Array,
    rises: Array,
    tried: Array,
    floor: float,
    gains: Array,
) -> None:
    """gains[i] = Σ_j w_j max(errors[j] - |x_j - x_i|², 0) for each tried row i, or a bound on that.

    On entry, `gains` are bounds for the errors before, which have since risen by `rises` in each
    group. A tile whose new bounds are all below `floor` just keeps those.
    """
    values, weights, starts = grouped.values, grouped.weights, grouped.starts
    panel = np.empty((values.shape[1], LANES), np.float32)
    distances = np.empty((CHUNK, LANES), np.float32)
    near, served = np.empty(len(reaches) + 1, np.int32), np.empty(len(values), np.int32)
    sums, zero = np.empty((1, LANES), np.float32), splat(0.0)
    for start in range(0, len(tried), LANES):
        tile = tried[start : start + LANES]
        load_tile(values, sums[0], tile, 0, len(tile), panel, sums[0])
        groups = near[: _list_near(panel, grouped, reaches, (distances, sums), near)]
        rise, highest, count = 0.0, 0.0, 0
        for group in groups:
            rise += rises[unsigned(group)]
        for row in tile:
            gains[row] += rise
            highest = max(highest, gains[row])
        if highest < floor:
            continue
        for group in groups:
            for row in range(starts[unsigned(group)], starts[unsigned(group + 1)]):
                served[unsigned(count)] = row
                count += 1
        for row in tile:
            gains[row] = 0
        for chunk in range(0, count, CHUNK):
            end, total = min(chunk + CHUNK, count), zero
            fill_distances(panel, sums[0], values, sums, served, chunk, end, distances)
            for slot in range(chunk, end):
                at = unsigned(served[unsigned(slot)])
                saved = multiply_add(load(distances, slot - chunk), splat(-1.0), splat(errors[at]))
                saved = where_less(zero, saved, saved, zero)
                total = multiply_add(saved, splat(weights[at]), total)
            store(sums, 0, total)
            for lane in range(len(tile)):
                gains[unsigned(tile[lane])] += sums[0, lane]


class _Chooser:
    """Finds the row of greatest gain, and computes in full only the gains that could be it."""

    def __init__(self, pairs: Pairs, in_groups: bool, run: vqkit.Run) -> None:
        self._run, scorer = run, pairs.scorer.off_sphere()
        count, labels = 1, np.zeros(len(pairs), np.int32)
        if in_groups:
            count = len(pairs) // _ROWS_PER_GROUP
            rough = Hierarchical().seed(pairs.rows, count, run.child("groups"))
            labels = rough.labels_for(pairs.rows)
        means = scorer.table(scorer.clusters(pairs.ids, labels, count).means).values
        self._order = order = vqkit.Tiles.grouped(pairs.ids, labels, count).ids
        self._places, self._groups = np.argsort(order).astype(np.int32), labels[order]
        starts = np.searchsorted(self._groups, np.arange(count + 1))
        values, weights = scorer.values[order], pairs.weights[order]
        self._grouped = _Grouped(values, weights, pairs.ids, means, starts)
        offsets = values - means[self._groups]
        self._radii = np.sqrt(np.vecdot(offsets, offsets))
        self._errors, self._gains = np.zeros(len(pairs), np.float32), np.zeros(len(pairs))
        self._task_rows = LANES * max(1, int(1.2e6 / LANES / scorer.cost(len(pairs))))

    def __call__(self, growth: Growth, errors: Array, tried: Array) -> tuple[int, None]:
        grouped, gains, errors = self._grouped, self._gains, errors[self._order]
        # By the triangle inequality, no row of a group saves anything beyond its reach.
        reaches = np.zeros(len(grouped.means), np.float32)
        np.maximum.at(reaches, self._groups, np.square(self._radii + np.sqrt(errors)) * 1.0001)
        risen = np.maximum(errors - self._errors, 0) * grouped.weights
        rises, self._errors = np.bincount(self._groups, risen, len(reaches)), errors

        def update(rows: Array, floor: float) -> None:
            def update_part(part: slice) -> None:
                _update_gains(grouped, errors, reaches, rises, rows[part], floor, gains)

            self._run.map(update_part, vqkit.spans(len(rows), self._task_rows))

        tried = np.sort(self._places[tried])
        if len(tried) < len(gains):  # other candidates each time, so there are no bounds
            update(tried, 0.0)
        else:
            # A glance at some of the tiles finds a gain that the others have to beat.
            is_first = tried // LANES % _GLANCED_TILES == 0
            update(tried[is_first], 0.0)
            update(tried[~is_first], 0.999 * gains[is_first].max())
        best = tried[gains[tried] >= gains[tried].max() * (1 - 1e-6)]  # ties, within rounding
        return int(self._order[best].min()), None
