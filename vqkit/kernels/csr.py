"""Checking and copying rows in compressed sparse row (CSR) form."""

import numpy as np

from vqkit.kernels.jit import kernel, unsigned
from vqkit.runtime.arrays import Array


@kernel
def repeats_a_column(starts: Array, columns: Array, dim: int) -> bool:
    """Whether any row lists a column twice."""
    last_rows, repeats = np.full(dim, -1), False
    for row in range(len(starts) - 1):
        for column in columns[starts[row] : starts[row + 1]]:
            repeats |= last_rows[unsigned(column)] == row
            last_rows[unsigned(column)] = row
    return repeats


@kernel
def measure_rows(starts: Array, values: Array, norms: Array) -> None:
    """Fill in each row's squared length."""
    for row in range(len(norms)):
        own, total = values[starts[row] : starts[row + 1]], 0.0
        for at in range(len(own)):
            total += np.float64(own[at]) ** 2
        norms[row] = total


@kernel
def scale_rows(starts: Array, values: Array, scales: Array, scaled: Array) -> None:
    """Multiply each row by its own scale."""
    for row in range(len(scales)):
        for at in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            scaled[at] = values[at] * scales[row]
