"""Trying out new centers against each row's distance to the nearest so far."""

import numpy as np

from vqkit.kernels.jit import kernel
from vqkit.kernels.lanes import LANES, empty_lanes, load, multiply_add, splat, store, where_less
from vqkit.kernels.scan import fill_distances, load_tile
from vqkit.kernels.tile import TILE_CENTERS
from vqkit.runtime.arrays import Array


@kernel
def cover_rows(
    values: Array,
    norms: Array,
    ids: Array,
    centers: Array,
    terms: Array,
    weights: Array,
    distances: Array,
    trials: Array,
    block: int,
    errors: Array,
) -> None:
    """trials[j, row] = the lesser of `distances[row]` and the row's distance to center j.

    `ids` are consecutive, and `errors[b, j]` gets the weighted sum for their b-th block.
    """
    panel = empty_lanes(values.shape[1] * values.itemsize // 4)
    found = empty_lanes(len(centers) + TILE_CENTERS)
    totals = empty_lanes(len(centers))
    tile_norms, everyone = np.empty(LANES, np.float32), np.empty(len(centers), np.int32)
    zero = splat(0.0)
    store(tile_norms, 0, zero)
    for first in range(0, len(ids), block):
        for j in range(len(centers)):
            everyone[j] = j
            store(totals, j, zero)
        for start in range(first, min(first + block, len(ids)), LANES):
            load_tile(values, norms, ids, start, min(start + LANES, len(ids)), panel, tile_norms)
            fill_distances(panel, tile_norms, centers, terms, everyone, 0, len(centers), found)
            before, weight = load(distances, ids[start]), load(weights, ids[start])
            for j in range(len(centers)):
                after = where_less(load(found, j), before, load(found, j), before)
                after = where_less(after, zero, zero, after)
                store(trials[j], ids[start], after)
                store(totals, j, multiply_add(after, weight, load(totals, j)))
        for j in range(len(centers)):
            errors[first // block, j] = 0
            for lane in range(LANES):
                errors[first // block, j] += totals[j, lane]
