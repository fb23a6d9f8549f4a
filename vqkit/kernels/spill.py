"""Choosing a second list for a row (SOAR; Sun and colleagues, 2023)."""

import numpy as np

from vqkit.kernels.jit import kernel
from vqkit.kernels.lanes import LANES, load, multiply_add, splat, store, where_less
from vqkit.kernels.scan import CHUNK, fill_distances, load_tile
from vqkit.runtime.arrays import Array


@kernel
def scan_seconds(
    values: Array,
    norms: Array,
    ids: Array,
    tile_starts: Array,
    tile_groups: Array,
    centers: Array,
    terms: Array,
    lists: Array,
    gaps: Array,
    seconds: Array,
    losses: Array,
) -> None:
    """For each row, the other center c with the least `|x - c|² + ((x - c) · r)² / |r|²`.

    r is the row's residual from its own center, the first of its list. A query that misses the
    row there lies along r, so the second residual should point elsewhere. By the law of cosines,
    `2 (x - c) · r = |x - c|² + |r|² - gap`. Losses are relative to |r|², and results are by row.
    """
    panel = np.empty((values.shape[1] * values.itemsize // 4, LANES), np.float32)
    distances = np.empty((CHUNK, LANES), np.float32)
    found, winners = np.empty((3, LANES), np.float32), np.empty(LANES, np.int32)
    zero, one = splat(0.0), splat(1.0)
    store(found, 2, zero)
    for tile in range(len(tile_groups)):
        start, stop, group = tile_starts[tile], tile_starts[tile + 1], tile_groups[tile]
        load_tile(values, norms, ids, start, stop, panel, found[2])
        listed = lists[group]
        least, winner = splat(np.inf), splat(listed[1])
        for chunk in range(0, len(listed), CHUNK):
            chunk_end = min(chunk + CHUNK, len(listed))
            fill_distances(panel, found[2], centers, terms, listed, chunk, chunk_end, distances)
            if chunk == 0:
                for lane in range(LANES):
                    found[0, lane] = 1 / max(distances[0, lane], np.float32(1e-30))
            per_residual = load(found, 0)
            for slot in range(max(chunk, 1), chunk_end):
                relative = multiply_add(load(distances, slot - chunk), per_residual, zero)
                along = multiply_add(
                    splat(-gaps[group, slot]), per_residual, multiply_add(relative, one, one)
                )
                loss = multiply_add(multiply_add(along, splat(0.25), zero), along, relative)
                winner = where_less(loss, least, splat(listed[slot]), winner)
                least = where_less(loss, least, loss, least)
        store(found, 1, least)
        store(winners, 0, winner)
        for lane in range(stop - start):
            seconds[ids[start + lane]], losses[ids[start + lane]] = winners[lane], found[1, lane]
