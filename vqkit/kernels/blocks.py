"""faiss's fast-scan layout: blocks of 32 rows, with 16 bytes for each four-bit sub-vector.

Rows 0 to 15 of a block have the low halves of those bytes, and rows 16 to 31 the high halves.
Within each sixteen, the first eight rows take the even bytes and the others the odd ones.
"""

from typing import Any

from vqkit.kernels.jit import helper, kernel, unsigned
from vqkit.kernels.scatter import bytes_at
from vqkit.runtime.arrays import Array


@helper
def _place(slot: int, code_size: int) -> tuple[int, int]:
    """The first byte of a list's row number `slot`, and the shift of its half."""
    return slot // 32 * 32 * code_size + slot % 8 * 2 + slot % 16 // 8, slot % 32 // 16 * 4


@helper
def _put(blocks: Any, slot: int, codes: Array, row: int) -> None:
    start, shift = _place(slot, codes.shape[1])
    others = 0xF0 >> shift
    for pair in range(codes.shape[1]):
        code, at = codes[row, pair], start + 32 * pair
        blocks[at] = blocks[at] & others | (code & 15) << shift
        blocks[at + 16] = blocks[at + 16] & others | (code >> 4) << shift


@helper
def move_in_blocks(blocks: Any, source: int, target: int, code_size: int) -> None:
    """Move a row's code to another slot, and leave zeros behind."""
    (old, old_shift), (new, shift) = _place(source, code_size), _place(target, code_size)
    for step in range(0, 32 * code_size, 16):
        half = blocks[old + step] >> old_shift & 15
        blocks[new + step] = blocks[new + step] & 0xF0 >> shift | half << shift
        blocks[old + step] &= 0xF0 >> old_shift


@kernel
def scatter_blocks(
    codes: Array, lists: Array, low: int, high: int, addresses: Array, sizes: Array
) -> None:
    """Append each code to its list, if that is from `low` up to `high`, and count it in `sizes`."""
    for row in range(len(codes)):
        if low <= lists[row] < high:
            number = unsigned(lists[row])
            _put(bytes_at(addresses[number]), sizes[number], codes, row)
            sizes[number] += 1


@kernel
def put_in_blocks(blocks: Array, slots: Array, codes: Array) -> None:
    for row in range(len(slots)):
        _put(blocks, slots[row], codes, row)


@kernel
def take_from_blocks(blocks: Array, slots: Array, codes: Array) -> None:
    for row in range(len(slots)):
        start, shift = _place(slots[row], codes.shape[1])
        for pair in range(codes.shape[1]):
            at = start + 32 * pair
            codes[row, pair] = blocks[at] >> shift & 15 | (blocks[at + 16] >> shift & 15) << 4
