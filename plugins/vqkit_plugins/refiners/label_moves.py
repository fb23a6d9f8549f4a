"""The exact label-move rules: one row at a time, over all clusters.

A batch of rows is first scored against the means as they stand, in eight bits where that helps.
By the triangle inequality, those scores rule out nearly all clusters. The rest are judged in
float64 by the means of that moment, so the moves are the same as without the screen.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import ClassVar, NamedTuple, cast

import numpy as np

import vqkit
from vqkit import Array, Partition, option
from vqkit.kernels import (
    LANES,
    change_in_error,
    helper,
    kernel,
    move_gain,
    move_row,
    prefetch,
    squared_distance,
    unsigned,
    weight_of,
)

_TASK_COST = 1e6  # processor cycles
_AHEAD = 4  # rows to prefetch


class _Screen(NamedTuple):
    """A batch's rough squared distances, and how wrong their roots may be, in the exact units."""

    distances: Array
    unit: np.float32
    rounding: np.float32
    row_slack: Array
    slack: Array
    per_mass: Array
    lengths: Array
    """Of the means, where centers lie on a sphere."""
    passed: Array
    """For one row, a byte for each cluster: whether the screen lets it through."""
    passed_words: Array
    """The same bytes, eight at a time."""


@helper
def _may_cost_less(
    screen: _Screen, i: int, j: int, limit: tuple[np.float32, ...], on_sphere: bool
) -> bool:
    """Whether row i could join cluster j for less than the cost that `limit` stands for."""
    if on_sphere:
        length = screen.lengths[j]
        squared = length * (length - limit[0]) + limit[1] + limit[2] * screen.per_mass[j]
        reach = np.sqrt(squared if squared > 0 else np.float32(0))
    else:
        reach = limit[0] + limit[1] * screen.per_mass[j]
    reach += screen.slack[j] + screen.row_slack[i]
    return (screen.distances[i, j] - screen.rounding) * screen.unit <= reach * reach  # type: ignore[no-any-return]


@helper
def _limit(cost: float, weight: float, row_norm: float, radius: float) -> tuple[np.float32, ...]:
    """The terms of the farthest that a mean can be while joining it costs less than this."""
    if radius == 0:  # √(1 + w/m) ≤ 1 + w/2m
        reach = np.sqrt(max(cost, 0.0) / weight) * 1.0001
        return np.float32(reach), np.float32(reach * weight / 2), np.float32(0)
    growth = (weight * (row_norm + radius**2) - cost) / (2 * radius)  # that |Σ w x| must exceed
    if growth <= 0:
        return np.float32(0), np.float32(1e30), np.float32(0)
    margin = 1e-5 * radius**2
    return (
        np.float32(2 * growth / weight),
        np.float32(row_norm + margin),
        np.float32(weight * row_norm - growth**2 / weight + weight * margin),
    )


@helper
def _choose(
    row: Array,
    weight: float,
    source: int,
    i: int,
    begin: int,
    takes_first: bool,
    screen: _Screen,
    means: Array,
    masses: Array,
    pole: Array,
    radius: float,
) -> int:
    """The cluster that the row should move to, or its own."""
    k, target = len(means), source
    cost = -change_in_error(means[source], masses[source], row, -weight, pole, radius)
    row_norm = squared_distance(pole, row) if radius else 0.0
    limit = _limit(cost, weight, row_norm, radius)
    for j in range(k):
        screen.passed[j] = _may_cost_less(screen, i, j, limit, radius > 0)
    screen.passed[source] = False
    for start, stop in ((begin, k), (0, begin)):
        for word in range(start >> 3, (stop + 7) >> 3):
            if screen.passed_words[unsigned(word)] == 0:
                continue
            for j in range(max(start, 8 * word), min(stop, 8 * word + 8)):
                if screen.passed[j] and _may_cost_less(screen, i, j, limit, radius > 0):
                    joining = change_in_error(means[j], masses[j], row, weight, pole, radius)
                    if joining < cost:
                        if takes_first:
                            return j
                        target, cost = j, joining
                        limit = _limit(cost, weight, row_norm, radius)
    return target


@kernel
def _move_batch(
    values: Array,
    weights: Array,
    ids: Array,
    begins: Array,
    takes_first: bool,
    screen: _Screen,
    pole: Array,
    radius: float,
    labels: Array,
    means: Array,
    masses: Array,
    sizes: Array,
) -> float:
    """Visit these rows in order, each scanning from its cluster in `begins`. Returns the gain."""
    for j in range(len(means)):
        screen.per_mass[j] = 1 / max(masses[j], 1e-15)
        screen.lengths[j] = np.sqrt(squared_distance(pole, means[j])) if radius else 0
    total = 0.0
    for i in range(len(ids)):
        row, source, weight = values[ids[i]], labels[ids[i]], weight_of(weights, ids[i])
        prefetch(values, ids[min(i + _AHEAD, len(ids) - 1)])
        if sizes[source] == 1 or masses[source] <= weight:
            continue
        target = _choose(
            row, weight, source, i, begins[i], takes_first, screen, means, masses, pole, radius
        )
        if target == source:
            continue
        gain = move_gain(row, weight, source, target, means, masses, pole, radius)
        if gain > 0:
            for j in (unsigned(source), unsigned(target)):
                mass = masses[j] + (weight if j == target else -weight)
                screen.slack[j] += 1.0001 * weight / mass * np.sqrt(squared_distance(means[j], row))
                screen.per_mass[j] = 1 / mass
            move_row(row, weight, source, target, means, masses, sizes)
            for j in (unsigned(source), unsigned(target)):
                screen.lengths[j] = np.sqrt(squared_distance(pole, means[j])) if radius else 0
            labels[ids[i]] = target
            total += gain
    return total


@kernel
def _change_units(means: Array, low: Array, scale: float, changed: Array) -> None:
    for j in range(len(means)):
        for column in range(len(low)):
            changed[j, column] = (means[j, column] - low[column]) * scale


def _draw_order(
    count: int, k: int, takes_first: bool, rng: np.random.Generator
) -> tuple[Array, Array]:
    """The rows in a fresh random order, and the cluster that each tries first."""
    order = rng.permutation(count).astype(np.int32)
    return order, rng.integers(k if takes_first else 1, size=count)


def _visit_sparse(
    scorer: vqkit.SparseScorer,
    labels: Array,
    clusters: vqkit.Clusters,
    sizes: Array,
    rng: np.random.Generator,
    takes_first: bool,
) -> float:
    """One pass over sparse rows, which need no screen. Returns its gain."""
    order, begins = _draw_order(len(scorer), len(sizes), takes_first, rng)
    return scorer.visit(order, begins.astype(np.int32), labels, clusters, sizes, None, takes_first)


class _Visitor:
    """Makes passes. While one batch's rows move, other threads screen the next."""

    def __init__(self, rows: vqkit.Rows, state: tuple[Array, ...], run: vqkit.Run) -> None:
        self._state, self._means, self._run, k = state, state[1], run, len(state[1])
        self._exact = rows.float_scorer
        self._rough = cast(vqkit.Scorer, rows.scorer(k)).off_sphere()
        # Means drift within a batch by about its share of the rows, which widens the screen.
        size = int(np.clip(len(rows) // 10, 128, max(128, (1 << 21) // k)))
        self._batches = vqkit.spans(len(rows), size)
        self._tables = np.empty((2, min(size, len(rows)), k), np.float32)
        self._task_rows = LANES * max(1, int(_TASK_COST / LANES / self._rough.cost(k)))

    def _prepare(self, ids: Array, number: int) -> tuple[_Screen, list[Callable[[], object]]]:
        """A screen of these rows against the means as they are now, and the tasks that fill it."""
        rough, exact, means = self._rough, self._exact, self._means
        ratio = np.float32(exact.frame.scale / rough.frame.scale)
        if rough.coded:
            working = np.empty(means.shape, np.float32)
            low = rough.frame.low * np.float64(exact.frame.scale)
            _change_units(means, low, rough.frame.scale / exact.frame.scale, working)
            table = rough.table(working)
            row_slack = np.sqrt(rough.errors[ids]) + np.float32(1e-4 * rough.dim)
            slack = table.slack * 1.0001
        else:  # a mean is rounded to float32
            table, row_slack = rough.table(means), np.zeros(len(ids), np.float32)
            slack = (1e-7 * np.sqrt(np.vecdot(means, means))).astype(np.float32)
        distances = self._tables[number % 2, : len(ids)]
        passed = np.zeros(len(means) // 8 + 1, np.uint64)
        screen = _Screen(
            distances,
            ratio**2,
            np.float32(0.05 * rough.dim * rough.coded),
            row_slack * ratio,
            slack * ratio,
            np.empty(len(means), np.float32),
            np.empty(len(means), np.float32),
            passed.view(np.bool_),
            passed,
        )
        parts = vqkit.spans(len(ids), self._task_rows)
        return screen, [partial(rough.distances, table, ids[p], out=distances[p]) for p in parts]

    def visit_all(self, takes_first: bool) -> float:
        """One pass, in a fresh random order. Returns its gain."""
        exact, run, batches = self._exact, self._run, self._batches
        order, begins = _draw_order(len(exact), len(self._means), takes_first, run.rng)
        screen, tasks = self._prepare(order[batches[0]], 0)
        run.map(operator.call, tasks)
        gain, move_among = 0.0, partial(_move_batch, exact.values, exact.weights)
        for number, (batch, following) in enumerate(pairwise([*batches, slice(0, 0)]), 1):
            upcoming, tasks = self._prepare(order[following], number)
            slack, visits = screen.slack.copy(), (order[batch], begins[batch], takes_first)
            move = partial(move_among, *visits, screen, *exact.sphere, *self._state)
            tasks.insert(0, move)
            gain += cast(float, run.map(operator.call, tasks)[0])
            upcoming.slack[:] += screen.slack * 1.00001 - slack
            screen = upcoming
        return gain


@dataclass(frozen=True)
class _LabelMoves:
    passes: int = option(100, "the most passes", least=1)
    takes_first: ClassVar[bool]
    takes_sparse = True

    def refine(self, rows: vqkit.Rows, k: int, seeder: vqkit.Seeder, run: vqkit.Run) -> Partition:
        start = seeder.seed(rows, k, run)
        labels = rows.fill_empty(start.labels_for(rows), k).copy()
        exact = rows.scorer(k) if rows.is_sparse else rows.float_scorer
        clusters = exact.clusters(exact.all_ids(), labels, k, idle=exact.points(np.zeros(k, int)))
        sizes, error, history = vqkit.cluster_sizes(labels, k), exact.error(clusters), []
        visit_all: Callable[[bool], float]
        if isinstance(exact, vqkit.SparseScorer):
            visit_all = partial(_visit_sparse, exact, labels, clusters, sizes, run.rng)
        else:
            visit_all = _Visitor(rows, (labels, *clusters[:2], sizes), run).visit_all
        with run.progress("Training", self.passes) as advance:
            for _ in range(self.passes):
                gain = visit_all(self.takes_first)
                error = max(0.0, error - gain)
                history.append(error / clusters.masses.sum() / exact.frame.scale**2)
                if gain == 0:
                    break
                advance()
        return Partition(labels=labels, details=start.details, history=history)


@dataclass(frozen=True)
class FastMove(_LabelMoves):
    """Move each row in turn to the first cluster, from a random one on, that lowers the error."""

    takes_first = True


@dataclass(frozen=True)
class BestMove(_LabelMoves):
    """Move each row in turn to the cluster that lowers the error most (Hartigan's method)."""

    takes_first = False
