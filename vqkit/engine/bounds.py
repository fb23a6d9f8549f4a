"""Checks of the numbers that kernels use as indexes, since kernels check none themselves."""

import numpy as np

from vqkit.errors import InputError
from vqkit.runtime.arrays import Array

_UNSIGNED = {np.dtype(f"{kind}{size}"): np.dtype(f"u{size}") for kind in "iu" for size in (4, 8)}


def are_below(numbers: Array, limit: int) -> bool:
    """Whether these are whole numbers from 0 to `limit` - 1. A few take about a microsecond."""
    if not numbers.size:
        return True
    if (unsigned := _UNSIGNED.get(numbers.dtype)) is None:
        return numbers.dtype.kind in "iu" and bool(numbers.min() >= 0 and numbers.max() < limit)
    numbers = numbers.view(unsigned)  # which makes the negative ones the largest
    return bool(numbers.item(numbers.argmax()) < limit)


def check_numbers(name: str, numbers: Array, limit: int, count: int | None = None) -> None:
    """Refuse all but an array of whole numbers below `limit`, and of `count` if that is given."""
    if not (isinstance(numbers, np.ndarray) and numbers.ndim == 1 and are_below(numbers, limit)):
        raise InputError(f"{name} must be a flat array of whole numbers from 0 to {limit - 1:,}")
    if count is not None and len(numbers) != count:
        raise InputError(f"there must be {count:,} {name}, not {len(numbers):,}")
