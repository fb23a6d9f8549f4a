"""Ordering rows by cluster, in tiles and batches."""

import numpy as np

from vqkit.kernels.jit import helper, kernel, unsigned
from vqkit.kernels.lanes import LANES
from vqkit.runtime.arrays import Array


@kernel
def count_labels(labels: Array, sizes: Array) -> bool:
    """Count the rows with each label. Returns whether every label has a place in `sizes`."""
    for label in labels:
        if not 0 <= label < len(sizes):
            return False
        sizes[unsigned(label)] += 1
    return True


@helper
def _batch_of(tile: int, tiles: int, phase: float, batches: int) -> int:
    return min(int((tile + phase) / tiles * batches), batches - 1)


@kernel
def lay_out_tiles(
    ids: Array,
    labels: Array,
    sizes: Array,
    phases: Array,
    ordered: Array,
    tile_starts: Array,
    tile_groups: Array,
    batch_starts: Array,
) -> None:
    """Cut each cluster's rows into tiles, in the order given, and deal them evenly to batches.

    `phases`, in [0, 1), stagger the clusters. `batch_starts` counts tiles, and starts as zeros.
    """
    batches = len(batch_starts) - 1
    for group in range(len(sizes)):
        tiles = (sizes[group] + LANES - 1) // LANES
        for tile in range(tiles):
            batch_starts[_batch_of(tile, tiles, phases[group], batches) + 1] += 1
    next_slot = np.empty(batches, np.int32)
    for batch in range(batches):
        next_slot[batch] = batch_starts[batch]
        batch_starts[batch + 1] += batch_starts[batch]

    slots = np.empty(len(tile_groups), np.int32)  # where each cluster's tiles went
    cursors = np.empty(len(sizes), np.uint32)  # 16 * the cluster's next tile + its next lane
    dealt = 0
    for group in range(len(sizes)):
        cursors[group] = dealt * LANES
        tiles = (sizes[group] + LANES - 1) // LANES
        for tile in range(tiles):
            batch = _batch_of(tile, tiles, phases[group], batches)
            slot = next_slot[batch]
            next_slot[batch] += 1
            slots[dealt], tile_groups[slot] = slot, group
            tile_starts[slot + 1] = min(LANES, sizes[group] - tile * LANES)
            dealt += 1
    tile_starts[0] = 0
    for slot in range(len(tile_groups)):
        tile_starts[slot + 1] += tile_starts[slot]
    for tile in range(len(slots)):
        slots[tile] = tile_starts[slots[tile]]

    for i in range(len(ids)):
        label = unsigned(labels[i])
        cursor = cursors[label]
        cursors[label] += 1
        ordered[unsigned(slots[unsigned(cursor >> 4)] + (cursor & (LANES - 1)))] = ids[i]
