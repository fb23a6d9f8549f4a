"""Distances from tiles of rows to lists of candidate centers, in eight bits or in float32.

With eight-bit rows, a squared distance is `norms[row] + offset + slope * dot product`, where
`terms[center]` holds the slope and the offset. With float32 rows the primitive gives the distance
itself, and `norms` is empty.
"""

from typing import Any

import numpy as np

from vqkit.kernels.jit import helper, kernel, unsigned
from vqkit.kernels.lanes import (
    LANES,
    empty_lanes,
    load,
    multiply_add,
    prefetch,
    splat,
    store,
    where_less,
)
from vqkit.kernels.tile import TILE_CENTERS, is_coded, multiply, pack
from vqkit.runtime.arrays import Array

CHUNK = 64  # candidates scored at a time, so that their distances stay in the first-level cache
_CACHED_BYTES = 1 << 19  # so few rows are in the cache already


@helper
def load_tile(
    values: Array, norms: Array, ids: Array, start: int, stop: int, panel: Array, tile_norms: Array
) -> None:
    """Put the rows `ids[start:stop]`, 16 at most, into the panel for `fill_distances`."""
    pack(values, ids, start, stop - 1, panel)
    if is_coded(values):
        for lane in range(stop - start):
            tile_norms[lane] = norms[unsigned(ids[unsigned(start + lane)])]


@helper
def _distance(sums: Array, at: int, norms: Any, centers: Array, terms: Array, center: int) -> Any:
    """The tile's squared distances to a center, from what the primitive left in `sums[at]`."""
    if not is_coded(centers):
        return load(sums, at)
    slope, offset = terms[unsigned(center), 0], terms[unsigned(center), 1]
    return multiply_add(
        load(sums, at), splat(slope), multiply_add(splat(offset), splat(1.0), norms)
    )


@helper
def fill_distances(
    panel: Array,
    tile_norms: Array,
    centers: Array,
    terms: Array,
    candidates: Array,
    start: int,
    stop: int,
    distances: Array,
) -> None:
    """distances[i] = the tile's squared distances to `candidates[start + i]`."""
    for slot in range(start, stop, TILE_CENTERS):
        multiply(panel, centers, candidates, slot, stop - 1, distances, slot - start)
    if is_coded(centers):
        norms = load(tile_norms, 0)
        for i in range(stop - start):
            store(
                distances, i, _distance(distances, i, norms, centers, terms, candidates[start + i])
            )


@kernel
def scan_tiles(
    values: Array,
    norms: Array,
    ids: Array,
    tile_starts: Array,
    tile_groups: Array,
    centers: Array,
    terms: Array,
    factors: Array,
    candidates: Array,
    widths: Array,
    labels: Array,
    rivals: Array,
    first_distances: Array,
    rival_distances: Array,
) -> None:
    """Label each row with the candidate that has the least `factor * squared distance`.

    Tile t holds `ids[tile_starts[t] : tile_starts[t + 1]]`, and its group g has the candidates
    `candidates[g, : widths[t]]`. A row's rival is the best one apart from the first. Results are
    written at the rows' places in `ids`, and the distances among them have no factor.
    """
    panel = empty_lanes(values.shape[1] * values.itemsize // 4)
    distances = empty_lanes(CHUNK)
    found = empty_lanes(3)
    tile_norms, winners = found[2], np.empty((2, LANES), np.int32)
    zero, end = splat(0.0), tile_starts[-1]
    fetches = values.size * values.itemsize > _CACHED_BYTES
    store(found, 2, zero)
    for tile in range(len(tile_groups)):
        start, stop, group = tile_starts[tile], tile_starts[tile + 1], tile_groups[tile]
        load_tile(values, norms, ids, start, stop, panel, tile_norms)
        listed, width = candidates[group], int(widths[tile])
        # The next tile is fetched a few rows at a time, since a burst would stall the processor.
        ahead, last = stop, min(stop + LANES, end) if fetches else stop
        rows_a_step = 1 + (LANES * TILE_CENTERS - 1) // max(width, 1)
        first = listed[0]
        row_norms = load(tile_norms, 0)
        least, winner = splat(np.inf), splat(first)
        for chunk in range(0, width, CHUNK):
            chunk_end = min(chunk + CHUNK, width)
            for slot in range(chunk, chunk_end, TILE_CENTERS):
                for place in range(ahead, min(ahead + rows_a_step, last)):
                    prefetch(values, ids[unsigned(place)])
                    if is_coded(values):
                        prefetch(norms, ids[unsigned(place)])
                ahead += rows_a_step
                multiply(panel, centers, listed, slot, chunk_end - 1, distances, slot - chunk)
            if chunk == 0:
                store(found, 0, _distance(distances, 0, row_norms, centers, terms, first))
            for slot in range(max(chunk, 1), chunk_end):
                center = listed[unsigned(slot)]
                factor = splat(factors[unsigned(center)])
                distance = _distance(distances, slot - chunk, row_norms, centers, terms, center)
                score = multiply_add(distance, factor, zero)
                winner = where_less(score, least, splat(center), winner)
                least = where_less(score, least, score, least)
        own = load(found, 0)
        own_score = multiply_add(own, splat(factors[first]), zero)
        store(winners, 0, winner)
        store(winners, 1, where_less(least, own_score, winner, splat(first)))
        store(found, 0, where_less(own, zero, zero, own))
        store(found, 1, where_less(least, zero, zero, least))
        for lane in range(stop - start):
            at, rival = unsigned(start + lane), winners[0, lane]
            labels[at], rivals[at], first_distances[at] = winners[1, lane], rival, found[0, lane]
            rival_distances[at] = found[1, lane] / factors[unsigned(rival)]


@kernel
def distance_table(
    values: Array,
    norms: Array,
    ids: Array,
    centers: Array,
    terms: Array,
    candidates: Array,
    table: Array,
) -> None:
    """table[i, j] = the squared distance from row `ids[i]` to center `candidates[j]`."""
    panel = empty_lanes(values.shape[1] * values.itemsize // 4)
    distances = empty_lanes(CHUNK)
    tile_norms = np.empty(LANES, np.float32)
    turned = empty_lanes(LANES)
    slots = np.empty(CHUNK, np.int32)
    zero = splat(0.0)
    store(tile_norms, 0, zero)
    for slot in range(CHUNK):
        slots[slot] = slot
    for start in range(0, len(ids), LANES):
        stop = min(start + LANES, len(ids))
        load_tile(values, norms, ids, start, stop, panel, tile_norms)
        for chunk in range(0, len(candidates), CHUNK):
            chunk_end = min(chunk + CHUNK, len(candidates))
            fill_distances(
                panel, tile_norms, centers, terms, candidates, chunk, chunk_end, distances
            )
            for first in range(0, chunk_end - chunk, LANES):
                pack(distances, slots, first, chunk_end - chunk - 1, turned)
                for lane in range(stop - start):
                    line, found = table[start + lane, chunk + first :], load(turned, lane)
                    if len(line) >= LANES:
                        store(line, 0, where_less(found, zero, zero, found))
                    else:
                        for i in range(len(line)):
                            line[i] = max(turned[lane, i], np.float32(0))
