"""A hash table over strings that lie end to end in one array of bytes."""

import numpy as np

from vqkit.kernels.jit import helper, kernel
from vqkit.runtime.arrays import Array

_BATCH = 256


@helper
def _home(text: Array, start: int, stop: int, slots: int) -> np.int64:
    """The first slot to try, by FNV-1a. Its high bits are folded in, as they are mixed best."""
    value = np.uint64(0xCBF29CE484222325)
    for at in range(start, stop):
        value = (value ^ np.uint64(text[at])) * np.uint64(0x100000001B3)
    return np.int64(value ^ value >> np.uint64(29)) & (slots - 1)


@kernel
def enter_strings(table: Array, text: Array, offsets: Array, numbers: Array) -> None:
    """Put the strings with these numbers in the table, whose size is a power of two. -1 is free."""
    for number in numbers:
        slot = _home(text, offsets[number], offsets[number + 1], len(table))
        while table[slot] >= 0:
            slot = (slot + 1) & (len(table) - 1)
        table[slot] = number


@kernel
def find_strings(
    table: Array, text: Array, offsets: Array, alive: Array, wanted: Array, ends: Array
) -> Array:
    """The number of each wanted string among those that are alive, or -1."""
    found, starts = np.empty((2, len(ends) - 1), np.int64)
    # A lookup is three cache misses in a row. The first loops only warm the cache, since there the
    # misses of many strings overlap.
    for first in range(0, len(found), _BATCH):
        rows = range(first, min(first + _BATCH, len(found)))
        for row in rows:
            found[row] = _home(wanted, ends[row], ends[row + 1], len(table))
        for row in rows:
            starts[row] = offsets[max(0, table[found[row]])]
        for row in rows:
            starts[row] = text[starts[row]] if starts[row] < len(text) else 0
        for row in rows:
            slot, start, length = found[row], ends[row], ends[row + 1] - ends[row]
            while table[slot] >= 0:
                number = table[slot]
                if offsets[number + 1] - offsets[number] == length and alive[number]:
                    same = 0
                    while same < length and text[offsets[number] + same] == wanted[start + same]:
                        same += 1
                    if same == length:
                        break
                slot = (slot + 1) & (len(table) - 1)
            found[row] = table[slot]
    return found
