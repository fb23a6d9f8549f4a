"""Adding one center at a time, with Lloyd's method run to convergence after each."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import vqkit
from vqkit import Array, Partition, option
from vqkit.kernels import (
    CHUNK,
    LANES,
    center_of,
    change_in_error,
    fill_distances,
    helper,
    kernel,
    load,
    load_tile,
    move_row,
    splat,
    squared_distance,
    store,
    unsigned,
    weight_of,
    where_less,
)
from vqkit_plugins.common.pairs import Pairs

_MOST_PASSES = 1000


class Solution(NamedTuple):
    """A converged clustering, with bounds on distances that aren't squared (Hamerly, 2010)."""

    means: Array
    masses: Array
    sizes: Array
    labels: Array
    upper: Array
    """On each row's distance from its center."""
    lower: Array
    """On its distance from any other."""


@helper
def _score_tile(
    values: Array, ids: Array, start: int, stop: int, centers: Array, listed: Array, work: Any
) -> None:
    """Leave each row's two least distances to the listed centers in `found`, and the nearest."""
    panel, distances, found, winners = work
    load_tile(values, found[0], ids, start, stop, panel, found[0])
    least, second, winner = splat(np.inf), splat(np.inf), splat(listed[0])
    for chunk in range(0, len(listed), CHUNK):
        end = min(chunk + CHUNK, len(listed))
        fill_distances(panel, found[0], centers, found, listed, chunk, end, distances)
        for slot in range(chunk, end):
            distance = load(distances, slot - chunk)
            larger = where_less(distance, least, least, distance)
            second = where_less(larger, second, larger, second)
            winner = where_less(distance, least, splat(listed[slot]), winner)
            least = where_less(distance, least, distance, least)
    store(found, 0, least)
    store(found, 1, second)
    store(winners, 0, winner)
    for lane in range(LANES):
        found[0, lane], found[1, lane] = np.sqrt(found[0, lane]), np.sqrt(found[1, lane])


@helper
def _loosen_bounds(
    values: Array,
    ids: Array,
    centers: Array,
    moved: Array,
    drifts: Array,
    state: Solution,
    work: Any,
) -> None:
    """Keep the bounds true after these centers have moved."""
    _, _, _, labels, upper, lower = state
    _, _, found, winners = work
    if len(moved) == 1 or 4 * len(moved) <= len(centers):  # so few can be scored against all rows
        for start in range(0, len(ids), LANES):
            stop = min(start + LANES, len(ids))
            _score_tile(values, ids, start, stop, centers, moved, work)
            for row in range(start, stop):
                is_own = winners[row - start] == labels[row]
                upper[row] = found[0, row - start] if is_own else upper[row] + drifts[labels[row]]
                lower[row] = min(lower[row], found[int(is_own), row - start])
        return
    farthest, largest, second = 0, np.float32(0), np.float32(0)
    for center in moved:
        second = max(second, min(largest, drifts[center]))
        if drifts[center] > largest:
            farthest, largest = center, drifts[center]
    for row in range(len(ids)):
        upper[row] += drifts[unsigned(labels[row])]
        lower[row] -= second if labels[row] == farthest else largest


@kernel
def _converge(
    values: Array, weights: Array, ids: Array, pole: Array, radius: float, state: Solution
) -> float:
    """Run Lloyd after the last center has been added. Returns the change in squared error."""
    means, masses, sizes, labels, upper, lower = state
    k, dim = means.shape
    centers, before = np.empty((k, dim), np.float32), np.empty(dim, np.float32)
    drifts = np.empty(k, np.float32)
    is_changed = np.empty(k, np.bool_)
    moved = np.empty(k, np.int32)
    doubtful = np.empty(len(ids) + 1, np.int32)
    found, winners = np.empty((2, LANES), np.float32), np.empty(LANES, np.int32)
    work = np.empty((dim, LANES), np.float32), np.empty((CHUNK, LANES), np.float32), found, winners
    for j in range(k):
        center_of(means[j], pole, radius, centers[j])
        drifts[j], is_changed[j] = 0, False
    moved[0], moved_count, change = k - 1, 1, 0.0
    for _ in range(_MOST_PASSES):
        _loosen_bounds(values, ids, centers, moved[:moved_count], drifts, state, work)
        count = 0
        for row in range(len(ids)):
            doubtful[unsigned(count)] = row
            count += upper[row] * np.float32(1.00001) > lower[row]
        for start in range(0, count, LANES):
            _score_tile(values, doubtful, start, min(start + LANES, count), centers, ids[:k], work)
            for lane in range(min(LANES, count - start)):
                row, target = doubtful[start + lane], winners[lane]
                source, weight = labels[row], weight_of(weights, row)
                upper[row], lower[row] = found[0, lane], found[1, lane]
                if target != source and (sizes[source] == 1 or masses[source] <= weight):
                    lower[row] = 0  # a cluster keeps its last row
                elif target != source:
                    change += change_in_error(
                        means[source], masses[source], values[row], -weight, pole, radius
                    )
                    change += change_in_error(
                        means[target], masses[target], values[row], weight, pole, radius
                    )
                    move_row(values[row], weight, source, target, means, masses, sizes)
                    labels[row], is_changed[source], is_changed[target] = target, True, True
        moved_count = 0
        for j in range(k):
            drifts[j] = 0
            if is_changed[j]:
                for column in range(dim):
                    before[column] = centers[j, column]
                center_of(means[j], pole, radius, centers[j])
                drifts[j], is_changed[j] = np.sqrt(squared_distance(before, centers[j])), False
                moved[moved_count] = j
                moved_count += 1
        if moved_count == 0:
            break
    return change


class Growth:
    """A clustering that starts with one center at the mean."""

    def __init__(self, pairs: Pairs) -> None:
        self.pairs, scorer = pairs, pairs.scorer
        labels = np.zeros(len(pairs), np.int32)
        means, masses, _ = scorer.clusters(pairs.ids, labels, 1)
        bounds = np.full((2, len(pairs)), np.inf, np.float32)
        self.solution = Solution(means, masses, np.array([len(pairs)]), labels, *bounds)

    def errors(self) -> Array:
        """Each row's squared distance from its center. Tightens the upper bounds on the way."""
        scorer, solution = self.pairs.scorer, self.solution
        k = len(solution.means)
        tiles = vqkit.Tiles.grouped(self.pairs.ids, solution.labels, k)
        own = vqkit.Candidates.of(np.arange(k)[:, None])
        found = scorer.nearest(scorer.table(solution.means), tiles, own)
        errors = tiles.by_row(found.first_distances)
        solution.upper[:] = np.sqrt(errors)
        return errors

    def with_row(self, row: int) -> tuple[float, Solution]:
        """The change in squared error from a new center at this row, and the solution then."""
        scorer, (means, masses, sizes, *per_row) = self.pairs.scorer, self.solution
        means = np.concatenate([means, scorer.values[row : row + 1]])
        copies = (values.copy() for values in per_row)
        trial = Solution(means, np.append(masses, 0), np.append(sizes, 0), *copies)
        change = _converge(scorer.values, scorer.weights, self.pairs.ids, *scorer.sphere, trial)
        return change, trial


def grow(
    pairs: Pairs,
    k: int,
    candidates: int,
    choose: Callable[[Growth, Array, Array], tuple[int, Solution | None]],
    run: vqkit.Run,
) -> Partition:
    """Add k - 1 centers, each at the row that `choose(growth, errors, candidate rows)` gives.

    It also gives the solution with that row, if it has that already.
    """
    growth, chosen, details = Growth(pairs), [], dict(pairs.details)
    if candidates < len(pairs):
        note = f"tried {candidates:,} seeded candidates for each center"
        details["sampled"] = ", and ".join(filter(None, [details.get("sampled"), note]))
    with run.progress("Seeding", k - 1) as advance:
        for _ in range(k - 1):
            errors = growth.errors()
            tried = pairs.ids if candidates >= len(pairs) else pairs.draw(errors, candidates)
            row, solution = choose(growth, errors, tried)
            chosen.append(row)
            growth.solution = solution or growth.with_row(row)[1]
            advance()
    labels = growth.solution.labels if pairs.sample is None else None
    details["seed_rows"] = pairs.source_rows(np.array(chosen, np.int64))
    return Partition(pairs.scorer.centers_at(growth.solution.means), labels, details)


def candidates_option() -> int | None:
    meaning = "rows tried for each center: by default all, unless that takes minutes"
    return option(None, meaning, least=1)


def affordable_candidates(pairs: Pairs, k: int, budget: float) -> int:
    """All rows while rows² × k × (columns + 20) is within the budget, or else fewer."""
    count = int(budget / (len(pairs) * k * (pairs.rows.dim + 20)))
    return count if count >= len(pairs) else max(4, count // 4)
