"""Keeping the few least of many values."""

import numpy as np

from vqkit.kernels.jit import helper, kernel
from vqkit.runtime.arrays import Array


@helper
def insert_sorted(least: Array, picks: Array, value: float, pick: int) -> None:
    """Put a value that is below the last of `least` in its place, and drop the last."""
    place = len(least) - 1
    while place > 0 and least[place - 1] > value:
        least[place], picks[place] = least[place - 1], picks[place - 1]
        place -= 1
    least[place], picks[place] = value, pick


@kernel
def merge_least(costs: Array, rows: Array, more_costs: Array, more_rows: Array) -> None:
    """Merge more rows, with their costs, into each query's sorted best."""
    for query in range(len(costs)):
        for place in range(more_costs.shape[1]):
            if more_costs[query, place] < costs[query, -1]:
                insert_sorted(
                    costs[query], rows[query], more_costs[query, place], more_rows[query, place]
                )


@kernel
def keep_least(products: Array, norms: Array, first: int, costs: Array, rows: Array) -> None:
    """Merge row `first + i`, at the cost `products[i, q] + norms[i]`, into query q's sorted
    best."""
    limits = np.empty(len(costs), np.float32)
    for query in range(len(costs)):
        limits[query] = costs[query, -1]
    for i in range(len(products)):
        any_below = False
        for query in range(len(limits)):
            any_below |= products[i, query] + norms[i] < limits[query]
        if any_below:
            for query in range(len(limits)):
                if products[i, query] + norms[i] < limits[query]:
                    insert_sorted(
                        costs[query], rows[query], products[i, query] + norms[i], first + i
                    )
                    limits[query] = costs[query, -1]
