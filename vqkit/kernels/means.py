"""Keeping clusters' means as rows arrive. Empty `weights` mean that every row weighs 1."""

import numpy as np

from vqkit.kernels.jit import helper, kernel, unsigned
from vqkit.kernels.lanes import prefetch
from vqkit.runtime.arrays import Array

_AHEAD = 6  # rows to prefetch


@helper
def weight_of(weights: Array, row: int) -> float:
    """A row's weight. Empty `weights` mean that every row weighs 1."""
    return np.float64(weights[row]) if len(weights) else 1.0


@helper
def pull(mean: Array, row: Array, share: float) -> float:
    """Move the mean by `share` of the way to the row. Returns their squared distance before."""
    step, distance = mean.dtype.type(share), mean.dtype.type(0)
    for column in range(len(mean)):
        difference = mean.dtype.type(row[column]) - mean[column]
        mean[column] += step * difference
        distance += difference * difference
    return distance  # type: ignore[no-any-return]


@helper
def squared_distance(mean: Array, row: Array) -> float:
    """The squared distance between two points, in the precision of `mean`."""
    distance = mean.dtype.type(0)
    for column in range(len(mean)):
        difference = mean.dtype.type(row[column]) - mean[column]
        distance += difference * difference
    return distance  # type: ignore[no-any-return]


@kernel
def measure_gaps(means: Array, lists: Array, gaps: Array) -> None:
    """gaps[g, j] = the squared distance between the centers `lists[g, 0]` and `lists[g, j]`."""
    for group in range(len(lists)):
        for slot in range(lists.shape[1]):
            gaps[group, slot] = squared_distance(means[lists[group, 0]], means[lists[group, slot]])


@kernel
def absorb_rows(
    values: Array,
    weights: Array,
    ids: Array,
    labels: Array,
    low: int,
    high: int,
    means: Array,
    masses: Array,
    errors: Array,
) -> None:
    """Add row `ids[i]` to cluster `labels[i]`, for the clusters from `low` up to `high`.

    This is Welford's update, so means and squared errors stay exact far from the origin. Threads
    take different clusters, so each cluster sees its rows in the same order with any number.
    """
    mine = np.empty(1024 + 1, np.int32)
    # Threads would share cache lines of `masses` and `errors`, so each works on its own copy.
    totals = np.empty((high - low + 8, 2))
    for j in range(low, high):
        totals[j - low, 0], totals[j - low, 1] = masses[j], errors[j]
    for start in range(0, len(ids), 1024):
        count = 0
        for i in range(start, min(start + 1024, len(ids))):
            mine[unsigned(count)] = i
            count += (labels[unsigned(i)] >= low) & (labels[unsigned(i)] < high)
        for at in range(count):
            place = unsigned(mine[at])
            row, label = unsigned(ids[place]), unsigned(labels[place])
            ahead = ids[unsigned(mine[unsigned(min(at + _AHEAD, count - 1))])]
            if ahead != row + _AHEAD:  # the processor fetches consecutive rows better by itself
                prefetch(values, ahead)
            weight, own = weight_of(weights, row), unsigned(label - low)
            totals[own, 0] += weight
            share = weight / totals[own, 0] if weight > 0 else 0.0
            totals[own, 1] += weight * (1 - share) * pull(means[label], values[row], share)
    for j in range(low, high):
        masses[j], errors[j] = totals[j - low, 0], totals[j - low, 1]


@kernel
def merge_clusters(
    means: Array,
    masses: Array,
    errors: Array,
    other_means: Array,
    added: Array,
    other_errors: Array,
) -> None:
    """Take in the same clusters' sums over other rows (Chan, Golub and LeVeque's update)."""
    for j in range(len(means)):
        if added[j] > 0:
            share = added[j] / (masses[j] + added[j])
            errors[j] += other_errors[j] + masses[j] * share * pull(means[j], other_means[j], share)
            masses[j] += added[j]


@kernel
def tally_scan(
    weights: Array,
    ids: Array,
    labels: Array,
    first_distances: Array,
    rival_distances: Array,
    sizes: Array,
    errors: Array,
    costs: Array,
    masses: Array,
) -> None:
    """From a scan, add up each cluster's squared error, and what losing its center would cost."""
    for i in range(len(ids)):
        label, weight = unsigned(labels[i]), weight_of(weights, unsigned(ids[i]))
        sizes[label] += 1
        masses[label] += weight
        errors[label] += weight * min(first_distances[i], rival_distances[i])
        costs[label] += weight * abs(rival_distances[i] - first_distances[i])
