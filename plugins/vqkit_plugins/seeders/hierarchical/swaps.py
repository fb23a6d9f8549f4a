"""A thorough search for k clusters of a few hundred weighted points: random swap (Fränti, 2018).

It works from the points' squared distances alone, so its cost doesn't grow with their width. A
point's squared distance from the mean of cluster c is `(pulls[c, point] - error) / mass`, where
`pulls` sums its weighted squared distances from the members.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from vqkit import Array, constants
from vqkit.kernels import helper, kernel, unsigned


class _Clusters(NamedTuple):
    labels: Array
    pulls: Array
    masses: Array
    errors: Array
    sizes: Array


@helper
def _distance(clusters: _Clusters, cluster: int, point: int) -> float:
    excess = clusters.pulls[cluster, point] - clusters.errors[cluster]
    return float(excess / clusters.masses[cluster])


@helper
def _join_cost(clusters: _Clusters, cluster: int, point: int, weight: float) -> float:
    """What the cluster's error gains if the point joins or, at a negative weight, leaves."""
    excess = clusters.pulls[cluster, point] - clusters.errors[cluster]
    return float(weight * excess / (clusters.masses[cluster] + weight))


@helper
def _join(clusters: _Clusters, cluster: int, point: int, weight: float, gaps: Array) -> None:
    clusters.errors[cluster] += _join_cost(clusters, cluster, point, weight)
    clusters.masses[cluster] += weight
    clusters.sizes[cluster] += 1 if weight > 0 else -1
    pulls = clusters.pulls[cluster]
    for other in range(len(pulls)):
        pulls[other] += weight * gaps[point, other]
    if weight > 0:
        clusters.labels[point] = cluster


@helper
def _cheapest(clusters: _Clusters, point: int, weight: float, among: Array) -> int:
    """The cluster of `among`, apart from its own, that the point can join at the least cost."""
    best, least = -1, np.inf
    for cluster in among:
        cost = _join_cost(clusters, cluster, point, weight)
        if cost < least and cluster != clusters.labels[point]:
            best, least = cluster, cost
    return best


@helper
def _find_tempted(
    clusters: _Clusters, among: Array, weights: Array, savings: Array, tempted: Array
) -> None:
    """Mark the points that another cluster would take for less than leaving their own saves.

    This is `_join_cost` for all points at once, multiplied out so that the loop vectorizes.
    """
    labels = clusters.labels
    for point, weight in enumerate(weights):
        own = unsigned(labels[point])
        excess = clusters.pulls[own, point] - clusters.errors[own]
        savings[point], tempted[point] = excess / (clusters.masses[own] - weight), 0
    for cluster in among:
        pulls = clusters.pulls[cluster]
        error, mass = clusters.errors[cluster], clusters.masses[cluster]
        for point in range(len(weights)):
            is_cheaper = pulls[point] - error < savings[point] * (mass + weights[point])
            tempted[point] |= is_cheaper & (labels[point] != cluster)


@kernel
def _open(clusters: _Clusters, new: int, draw: float, gaps: Array, weights: Array) -> None:
    """Start the empty cluster `new` at a point drawn by its error, and settle by label moves."""
    labels, running = clusters.labels, np.zeros(len(weights) + 1)
    for point, own in enumerate(labels):
        error = weights[point] * _distance(clusters, own, point)
        running[point + 1] = running[point] + (max(error, 1e-300) if clusters.sizes[own] > 1 else 0)
    point = np.searchsorted(running, (1 - draw) * running[-1]) - 1
    _join(clusters, labels[point], point, -weights[point], gaps)
    _join(clusters, new, point, weights[point], gaps)

    in_use, tempted = np.flatnonzero(clusters.sizes), np.empty(len(weights), np.int64)
    savings = running[1:]  # the draw is done with this room
    for _ in range(len(weights)):  # rounding could otherwise keep a point moving
        _find_tempted(clusters, in_use, weights, savings, tempted)
        has_moved = False
        for point, weight in enumerate(weights):
            own = labels[point]
            if not tempted[point] or clusters.sizes[own] == 1:
                continue
            best = _cheapest(clusters, point, weight, in_use)
            saved = -_join_cost(clusters, own, point, -weight)
            if max(_join_cost(clusters, best, point, weight), 0.0) < (1 - 1e-6) * saved:
                _join(clusters, own, point, -weight, gaps)
                _join(clusters, best, point, weight, gaps)
                has_moved = True
        if not has_moved:
            break


@kernel
def _close(clusters: _Clusters, old: int, gaps: Array, weights: Array) -> None:
    """Send the points of cluster `old` to the others."""
    clusters.sizes[old] = 0
    others = np.flatnonzero(clusters.sizes)
    for point, weight in enumerate(weights):
        if clusters.labels[point] == old:
            _join(clusters, _cheapest(clusters, point, weight, others), point, weight, gaps)
    clusters.pulls[old], clusters.masses[old], clusters.errors[old] = 0, 0, 0


@kernel
def _try_swaps(
    best: _Clusters, trial: _Clusters, gaps: Array, weights: Array, draws: Array
) -> None:
    """For each line of `draws`, move one center of `best`, and keep that if the error falls."""
    for closing, opening in draws:
        _copy(best, trial)
        cluster = int(closing * len(best.masses))
        _close(trial, cluster, gaps, weights)
        _open(trial, cluster, opening, gaps, weights)
        if trial.errors.sum() < best.errors.sum():
            _copy(trial, best)


@helper
def _copy(source: _Clusters, target: _Clusters) -> None:
    for point in range(len(source.labels)):
        target.labels[point] = source.labels[point]
    for j in range(len(source.masses)):
        target.masses[j], target.errors[j] = source.masses[j], source.errors[j]
        target.sizes[j] = source.sizes[j]
        for point in range(len(source.labels)):
            target.pulls[j, point] = source.pulls[j, point]


def cluster_by_swaps(
    gaps: Array, weights: Array, k: int, swaps: int, inner_error: float, rng: np.random.Generator
) -> Array:
    """Labels for at least k points, whose squared distances are the symmetric table `gaps`.

    It stops once a round of `swaps` gains little beside the error, `inner_error` included.
    """
    pulls, count = np.zeros((k, len(gaps))), len(gaps)
    labels, sizes = np.zeros(count, np.int32), np.zeros(k, np.int64)
    best = _Clusters(labels, pulls, np.zeros(k), np.zeros(k), sizes)
    pulls[0] = np.einsum("i,ij->j", weights, gaps)
    best.masses[0], best.sizes[0] = weights.sum(), count
    best.errors[0] = (weights * pulls[0]).sum() / (2 * weights.sum())
    for cluster in range(1, k):
        _open(best, cluster, rng.random(), gaps, weights)
    trial, before = _Clusters(*(part.copy() for part in best)), np.inf
    least_gain = constants.ENOUGH_RANGE[0]
    while before - best.errors.sum() > least_gain * abs(inner_error + best.errors.sum()):
        before = best.errors.sum()
        _try_swaps(best, trial, gaps, weights, rng.random((swaps, 2)))
    return best.labels
