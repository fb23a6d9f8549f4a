"""Removing entries straight from the memory of faiss's inverted lists."""

import numpy as np

from vqkit.kernels.blocks import move_in_blocks
from vqkit.kernels.jit import kernel
from vqkit.kernels.scatter import bytes_at, integers_at, move_bytes
from vqkit.runtime.arrays import Array

_GONE = -1


@kernel
def mark_entries(
    ids_at: Array,
    sizes: Array,
    flags: Array,
    factor: int,
    shift: int,
    chosen: Array,
    first: int,
    numbers: Array,
) -> Array:
    """Mark the entries whose ids are chosen, and return how many of them each list has.

    An id may be among the sorted `chosen` only if the flag at `id * factor >> shift` is set. Of the
    other entries, those from `first` up get `numbers` for ids, and a negative id is inverted.
    """
    counts, last = np.zeros(len(sizes), np.int64), np.uint64(len(flags) - 1)
    for number in range(len(sizes)):
        ids = integers_at(ids_at[number])
        for at in range(sizes[number]):
            held = ids[at]
            if flags[min(np.uint64(held) * np.uint64(factor) >> np.uint64(shift), last)] and (
                factor == 1 or chosen[min(np.searchsorted(chosen, held), len(chosen) - 1)] == held
            ):
                ids[at] = _GONE
                counts[number] += 1
            elif held < 0:
                ids[at] = ~held
            elif held >= first:
                ids[at] = numbers[held - first]
    return counts


@kernel
def close_gaps(
    ids_at: Array, codes_at: Array, sizes: Array, code_size: int, in_blocks: bool
) -> None:
    """Move the last entries of each list into the places of the marked ones."""
    for number in range(len(sizes)):
        ids, codes, last = integers_at(ids_at[number]), bytes_at(codes_at[number]), sizes[number]
        for at in range(last - 1, -1, -1):
            if ids[at] == _GONE:
                last -= 1
                ids[at] = ids[last]
                if in_blocks:
                    move_in_blocks(codes, last, at, code_size)
                else:
                    start = codes_at[number]
                    move_bytes(start + last * code_size, start + at * code_size, code_size)
