"""Removing entries straight from the memory of faiss's inverted lists."""

import numpy as np
from numba import carray

from vqkit.kernels.blocks import move_in_blocks
from vqkit.kernels.jit import kernel
from vqkit.kernels.lanes import prefetch
from vqkit.kernels.scatter import bytes_at, integers_at, move_bytes
from vqkit.runtime.arrays import Array


@kernel
def remove_entries(
    ids_at: Array,
    codes_at: Array,
    sizes: Array,
    code_size: int,
    in_blocks: bool,
    bits: Array,
    factor: int,
    shift: int,
    chosen: Array,
    first: int,
    numbers: Array,
) -> None:
    """Move each list's last entries into the places of the chosen ones, and lower its size.

    An id may be among the sorted `chosen` only if bit `id * factor >> shift` is set. Of the other
    entries, those from `first` up get `numbers` for ids, and a negative id is inverted.
    """
    holes, last_bit = np.empty(sizes.max(), np.int64), np.uint64(8 * len(bits) - 1)
    power = 5 if in_blocks else 0  # a block has 32 codes
    for number in range(len(sizes)):
        size, start, count = sizes[number], codes_at[number], 0
        ids, codes = integers_at(ids_at[number]), bytes_at(start)
        units = carray(codes, (size, code_size << power))
        for at in range(size):
            held = ids[at]
            bit = np.int64(min(np.uint64(held) * np.uint64(factor) >> np.uint64(shift), last_bit))
            if bits[np.uint64(bit >> 3)] >> (bit & 7) & 1 and (
                factor == 1 or chosen[min(np.searchsorted(chosen, held), len(chosen) - 1)] == held
            ):
                holes[count] = at
                count += 1
                prefetch(units, at >> power)  # the codes arrive while the other ids are read
                prefetch(units, size - count >> power)
            elif np.uint64(held) >= np.uint64(first):
                ids[at] = ~held if held < 0 else numbers[held - first]
        for hole in holes[:count][::-1]:
            size -= 1
            ids[hole] = ids[size]
            if in_blocks:
                move_in_blocks(codes, size, hole, code_size)
            else:
                move_bytes(start + size * code_size, start + hole * code_size, code_size)
        sizes[number] = size
