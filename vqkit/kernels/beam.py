"""Beam search for residual quantizers.

All levels' centers are the rows of one table. A *path* is the row of that table that a point picks
at each level so far, and its *beam* is the few best paths, the best first.
"""

import numpy as np

from vqkit.kernels.jit import helper, kernel
from vqkit.kernels.lanes import LANES, any_less, load, splat
from vqkit.kernels.least import insert_sorted
from vqkit.runtime.arrays import Array


@helper
def follow_path(point: Array, centers: Array, path: Array, residual: Array) -> float:
    """Write what the path's centers leave of the point, and return its squared length."""
    for column in range(len(point)):
        residual[column] = point[column]
    for pick in path:
        center = centers[pick]
        for column in range(len(center)):
            residual[column] -= center[column]
    error = np.float32(0)
    for column in range(len(residual)):
        error += residual[column] * residual[column]
    return error  # type: ignore[return-value]


@kernel
def follow_beams(
    points: Array, centers: Array, beams: Array, residuals: Array, errors: Array
) -> None:
    """Fill `residuals[place, i]` and `errors[i, place]` for each path `beams[i, place]`."""
    for i in range(len(points)):
        for place in range(beams.shape[1]):
            errors[i, place] = follow_path(points[i], centers, beams[i, place], residuals[place, i])


@kernel
def extend_beams(
    beams: Array,
    errors: Array,
    products: Array,
    norms: Array,
    crosses: Array,
    first: int,
    extended: Array,
) -> None:
    """Fill `extended[i]` with the best paths that add one center of a level to one in `beams[i]`.

    The level's centers c start at the row `first` of the table, and `norms` has their squared
    lengths. `products[place, i]` has -2 r·c for that path's residual r. It may hold the best path
    alone. The others' products then follow from `crosses[pick]`, which has 2 centers[pick]·c.
    """
    k, width = len(norms), extended.shape[1]
    costs = np.full(k + LANES, np.inf, np.float32)
    least, pairs = np.empty(width, np.float32), np.empty(width, np.int64)
    for i in range(len(beams)):
        for place in range(width):
            least[place], pairs[place] = np.inf, place
        for place in range(beams.shape[1]):
            is_given, error = place < len(products), errors[i, place]
            given = products[place if is_given else 0, i]
            for j in range(k):
                costs[j] = given[j] + norms[j] + error
            for level in range(0 if is_given else beams.shape[2]):
                if beams[i, place, level] != beams[i, 0, level]:
                    own, best = crosses[beams[i, place, level]], crosses[beams[i, 0, level]]
                    for j in range(k):
                        costs[j] += own[j] - best[j]
            for start in range(0, k, LANES):
                if any_less(load(costs, start), splat(least[width - 1])):
                    for j in range(start, start + LANES):
                        if costs[j] < least[width - 1]:
                            insert_sorted(least, pairs, costs[j], place * k + j)
        for place in range(width):
            for level in range(beams.shape[2]):
                extended[i, place, level] = beams[i, pairs[place] // k, level]
            extended[i, place, -1] = first + pairs[place] % k
