"""The array type used in annotations, and small helpers on arrays."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

NOTHING = np.empty(0, np.float32)
"""For kernels: stands for the weights of unweighted rows, and the norms of float32 ones."""
SAME_DISTANCE = 1e-12
"""Exact distances that differ by less than this share are equal, and the lower center wins."""

_BLOCK_VALUES = 1 << 19


def read_only(array: Array) -> Array:
    """A view that can't be written to. numba compiles a kernel again for each writability."""
    view = array.view()
    view.flags.writeable = False
    return view


def squarable_scale(magnitude: float, always: bool = False) -> float:
    """What to multiply values up to this size by, so that float32 holds sums of their squares.

    It is a power of two, which changes no digit. Ordinary sizes get 1, unless `always` is set.
    """
    if magnitude == 0 or (1e-6 < magnitude < 1e12 and not always):
        return 1.0
    return 2.0 ** min(-round(math.log2(magnitude)), 126)


def row_products(left: Array, right: Array) -> Array:
    """`np.vecdot`. BLAS would share a long float64 row among threads, and round by their number."""
    is_long = left.shape[-1] > 10_000 and left.dtype == np.float64
    return np.asarray(np.einsum("...d,...d", left, right) if is_long else np.vecdot(left, right))


def middle_of(points: Array) -> Array:
    """A point amid most of these: each column's median over a few. Far ones don't drag it away."""
    some = points[:: -(-len(points) // 32)]
    return np.array(np.sort(some, axis=0)[len(some) // 2])


def spans(count: int, size: int) -> list[slice]:
    """Cut range(count) into slices of `size`. The last may be shorter."""
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def row_blocks(count: int, dim: int) -> list[slice]:
    """Cut `count` rows of `dim` columns into slices of about 2 MB.

    They depend on the shape alone, so no result that is merged from them depends on threads.
    """
    return spans(count, max(1, _BLOCK_VALUES // dim))


def even_spans(count: int, most: int) -> list[slice]:
    """Cut range(count) into the fewest slices of at most `most`, all of about one size."""
    return spans(count, -(-count // -(-count // most))) if count else []
