"""The array type used in annotations, and small helpers on arrays."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

NOTHING = np.empty(0, np.float32)
"""For kernels: stands for the weights of unweighted rows, and the norms of float32 ones."""

_BLOCK_VALUES = 1 << 19


def read_only(array: Array) -> Array:
    """A view that can't be written to. numba compiles a kernel again for each writability."""
    view = array.view()
    view.flags.writeable = False
    return view


def spans(count: int, size: int) -> list[slice]:
    """Cut range(count) into slices of `size`."""
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def row_blocks(count: int, dim: int) -> list[slice]:
    """Blocks of about 2 MB. They depend on the shape alone, so no result depends on threads."""
    return spans(count, max(1, _BLOCK_VALUES // dim))


def even_spans(count: int, most: int) -> list[slice]:
    """Cut range(count) into the fewest slices of at most `most`, all of about one size."""
    return spans(count, -(-count // -(-count // most))) if count else []
