"""How many centers each part of the data should have, when clusters have a limited size.

A cluster needs a center for each full load of its rows, and one more for its remainder. While that
makes too many, remainders that lie near each other are pooled, the cheapest first. If two fit in
one load, that frees a center. If they don't, one is filled up, and the other is nearer to fitting.
"""

from collections.abc import Iterator

import numpy as np

from vqkit.engine.exact import nearest_few
from vqkit.runtime.arrays import Array
from vqkit.runtime.run import Run
from vqkit.vectors.base import ArrayVectors

_PARTNERS = 8  # near remainders to choose from, since the nearest may be too large to fit
_LEEWAY = 2  # pairs this near the cheapest go together; dearer ones wait for what those open up


def share_centers(
    means: Array, sizes: Array, masses: Array, cap: int, k: int, run: Run
) -> tuple[Array, Array]:
    """Share k centers among clusters, none of them empty, so that `cap` rows a center hold all.

    A cluster that gets none joins another. Returns each cluster's group, and each group's centers.
    """
    shares, means, groups = -(-sizes // cap), means.copy(), np.arange(len(sizes))
    remainders, weights = sizes % cap, (masses / sizes).clip(1e-30)
    while (lacking := shares.sum() - k) > 0:
        for pair in _cheapest_pairs(means, remainders, weights, cap, run):
            less, more = sorted(pair, key=lambda one: remainders[one] * weights[one])
            moved = min(remainders[less], cap - remainders[more])
            mass = remainders[more] * weights[more] + moved * weights[less]
            means[more] += (means[less] - means[more]) * (moved * weights[less] / mass)
            weights[more] = mass / (remainders[more] + moved)
            remainders[more] = (remainders[more] + moved) % cap
            remainders[less] -= moved
            if remainders[less] == 0:
                shares[less] -= 1
                groups[less] = less if shares[less] else more
                if (lacking := lacking - 1) == 0:
                    break
        groups = groups[groups]
    np.add.at(shares, np.resize(np.argsort(-sizes, kind="stable"), -lacking), 1)  # any to spare
    return np.searchsorted(np.flatnonzero(shares), groups), shares[shares > 0]


def _cheapest_pairs(
    means: Array, remainders: Array, weights: Array, cap: int, run: Run
) -> Iterator[tuple[int, int]]:
    """Pairs of remainders, by the error that pooling adds for each center that it frees."""
    live = np.flatnonzero(remainders)
    near, gaps = nearest_few(ArrayVectors(means[live]), means[live], min(_PARTNERS, len(live)), run)
    ones, others = live[:, None], live[near]
    # A pair that fits costs what Ward's method says. Any other frees only as much room as it
    # moves rows, so that a whole center takes a whole load.
    fits = remainders[ones] + remainders[others] <= cap
    one, other = (np.where(fits, remainders[end], cap) * weights[end] for end in (ones, others))
    costs = np.where(ones == others, np.inf, gaps * (one * other / (one + other)))
    partners, costs = others[np.arange(len(live)), costs.argmin(axis=1)], costs.min(axis=1)
    order = np.argsort(costs, kind="stable")[: np.count_nonzero(costs <= _LEEWAY * costs.min())]
    taken: set[int] = set()
    for pair in zip(live[order].tolist(), partners[order].tolist(), strict=True):
        if taken.isdisjoint(pair):
            taken.update(pair)
            yield pair
