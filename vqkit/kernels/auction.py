"""An auction of the places in clusters of limited size (Bertsekas and Castañón, 1989).

A row bids for the cluster with the least sum of cost and price. It offers the price at which its
second choice would do as well, and a step more. A full cluster turns out its lowest bidder, who
bids again, and its price is the lowest bid that it still holds.
"""

from typing import NamedTuple

import numpy as np

from vqkit.kernels.jit import helper, kernel
from vqkit.kernels.least import insert_sorted
from vqkit.runtime.arrays import Array

# A row's step grows each time that it bids again. Like rows would otherwise outbid one another by
# tiny steps for ever, and the few rows that take large steps are those that lose little by moving.
_STEP_GROWTH = 1.4
MOST_COST = 1e37


class Problem(NamedTuple):
    """What a row's cost in a cluster is made of."""

    rows: Array
    weights: Array
    """Empty if every row weighs 1."""
    centers: Array
    unit: np.float32
    """Lengths are multiplied by this, so that float32 holds their squares."""


class Choices(NamedTuple):
    """Each row's few likeliest clusters."""

    clusters: Array
    """(rows, choices) int32."""
    costs: Array
    """(rows, choices) float32."""
    bounds: Array
    """For each row, about the least that any other cluster would cost it, with its price."""


class Bids(NamedTuple):
    """The bids that each cluster holds, as a pairing heap whose root is the lowest."""

    amounts: Array
    steps: Array
    children: Array
    siblings: Array
    """These four have an entry for each row, and the others one for each cluster."""
    roots: Array
    room: Array
    """The places that are still free."""
    prices: Array


@helper
def _meld(bids: Bids, one: int, other: int) -> int:
    """Join two heaps, of which the first may be -1 for none."""
    if one < 0:
        return other
    if bids.amounts[other] < bids.amounts[one]:
        one, other = other, one
    bids.siblings[other], bids.children[one] = bids.children[one], other
    return one


@helper
def _without_root(bids: Bids, root: int) -> int:
    """Join the root's children in pairs, and then the pairs from the last to the first."""
    child, pairs = bids.children[root], -1
    while child >= 0:
        partner = bids.siblings[child]
        following = -1 if partner < 0 else bids.siblings[partner]
        pair = _meld(bids, partner, child)
        bids.siblings[pair], pairs, child = pairs, pair, following
    heap = -1
    while pairs >= 0:
        following = bids.siblings[pairs]
        heap, pairs = _meld(bids, heap, pairs), following
    return heap


@helper
def _cost(problem: Problem, row: int, cluster: int) -> float:
    point, center, total = problem.rows[row], problem.centers[cluster], np.float32(0)
    for column in range(len(point)):
        gap = (point[column] - center[column]) * problem.unit
        total += gap * gap
    return min(total * (problem.weights[row] if len(problem.weights) else 1.0), MOST_COST)  # type: ignore[return-value]


@helper
def _choose_again(problem: Problem, choices: Choices, prices: Array, row: int, sums: Array) -> None:
    for choice in range(len(sums)):
        sums[choice] = np.inf
    clusters = choices.clusters[row]
    for cluster in range(len(prices)):
        if prices[cluster] < sums[-1]:
            total = _cost(problem, row, cluster) + prices[cluster]
            if total < sums[-1]:
                insert_sorted(sums, clusters, total, cluster)
    for choice in range(len(sums)):
        choices.costs[row, choice] = sums[choice] - prices[clusters[choice]]
        sums[choice] = choices.costs[row, choice] + prices[clusters[choice]]  # as rounded
    choices.bounds[row] = max(sums[0], sums[-1])


@kernel
def bid_for_places(
    problem: Problem, choices: Choices, bids: Bids, bidders: Array, labels: Array, scans: int
) -> int:
    """Let these rows bid, and those that they turn out.

    A row whose choices have all grown too dear must look for others. The first `scans` such rows
    do so here. The rest are written over the start of `bidders`, and their number is returned.
    """
    unplaced, sums = 0, np.empty(choices.clusters.shape[1])
    for turn in range(len(bidders)):
        row = bidders[turn]
        while row >= 0:
            cluster, best, second = 0, np.inf, np.inf
            for choice in range(choices.clusters.shape[1]):
                cost = choices.costs[row, choice] + bids.prices[choices.clusters[row, choice]]
                second = min(second, max(best, cost))
                cluster = choices.clusters[row, choice] if cost < best else cluster
                best = min(best, cost)
            is_outpriced = best > choices.bounds[row] + bids.steps[row]
            if is_outpriced and scans:
                _choose_again(problem, choices, bids.prices, row, sums)
                scans -= 1
                continue
            if is_outpriced:
                bidders[unplaced] = row
                unplaced += 1
                break
            margin = max(min(second, choices.bounds[row]) - best, 0)
            bids.amounts[row] = bids.prices[cluster] + margin + bids.steps[row]
            bids.steps[row] *= _STEP_GROWTH
            bids.children[row], labels[row] = -1, cluster
            root, turned_out = bids.roots[cluster], -1
            if bids.room[cluster]:
                bids.room[cluster] -= 1
            else:
                root, turned_out = _without_root(bids, root), root
            bids.roots[cluster] = _meld(bids, root, row)
            if bids.room[cluster] == 0:
                bids.prices[cluster] = bids.amounts[bids.roots[cluster]]
            row = turned_out
    return unplaced


@kernel
def measure_choices(problem: Problem, choices: Choices, first: int) -> None:
    """Bring the costs up to date for the rows from `first` on, which `problem.rows` holds."""
    for i in range(len(problem.rows)):
        for choice in range(choices.clusters.shape[1]):
            cost = _cost(problem, i, choices.clusters[first + i, choice])
            choices.costs[first + i, choice] = cost
