"""Trying out new centers against each row's distance to the nearest so far."""

import numpy as np

from vqkit.kernels.drawing import try_centers
from vqkit.kernels.jit import kernel
from vqkit.kernels.lanes import LANES, empty_lanes, splat, store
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
    """`try_centers` for consecutive rows. `weights`, `distances` and `trials` have a line a tile.

    `errors[b, j]` gets the weighted sum for the b-th block of `ids`.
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
            try_centers(found, ids[start] // LANES, distances, weights, trials, totals)
        for j in range(len(centers)):
            errors[first // block, j] = 0
            for lane in range(LANES):
                errors[first // block, j] += totals[j, lane]
