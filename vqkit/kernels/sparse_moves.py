"""Label moves of sparse rows. The table holds the clusters' weighted sums, and not their means, so
that a move changes only the row's own columns. sparse.py describes the rows and the table."""

from typing import Any

import numpy as np

from vqkit.kernels.jit import helper, kernel, unsigned
from vqkit.kernels.lanes import LANES
from vqkit.kernels.means import weight_of
from vqkit.kernels.sparse import TURNED_COLUMNS, entries, multiply_row
from vqkit.runtime.arrays import Array

_ROUNDING = 1e-6  # of a row's squared length: what float32 products may be off by


@helper
def _change_in_error(
    sum_norm: float, mass: float, product: float, norm: float, weight: float, radius: float
) -> float:
    """`moves.change_in_error`, from the squared lengths of sum and row, and their product."""
    if radius == 0:
        return weight * (mass * norm - 2 * product + sum_norm / max(mass, 1e-30)) / (mass + weight)
    after = max(sum_norm + weight * (2 * product + weight * norm), 0.0)
    return float(weight * (norm + radius**2) - 2 * radius * (np.sqrt(after) - np.sqrt(sum_norm)))


@helper
def _add_row(rows: Any, row: int, weight: float, table: Array, sum_norms: Array, j: int) -> None:
    growth = 0.0
    for at in entries(rows, row):
        place = np.uint64(np.int64(rows[1][at]) * len(sum_norms) + j)
        before = np.float64(table[place])
        table[place] = before + weight * rows[2][at]
        growth += np.float64(table[place]) ** 2 - before**2
    sum_norms[j] = max(sum_norms[j] + growth, 0.0)


@kernel
def visit_rows(
    rows: Any,
    weights: Array,
    ids: Array,
    begins: Array,
    width: int,
    takes_first: bool,
    radius: float,
    table: Array,
    sum_norms: Array,
    labels: Array,
    masses: Array,
    sizes: Array,
) -> float:
    """Move each row in turn where that lowers the squared error. Returns its fall.

    Row `ids[i]` tries `width` clusters, from `begins[i]` on and around the end. It takes the best
    of them, or the first that gains.
    """
    k, total = len(masses), 0.0
    products, costs = np.empty(k + LANES, np.float32), np.empty(k)
    for i, row in enumerate(ids):
        source, weight, norm = labels[row], weight_of(weights, row), rows[3][row]
        if sizes[source] == 1 or masses[source] - weight <= 1e-6 * weight:
            continue
        multiply_row(rows, row, table, k, 0, k, products)
        for j in range(k):
            costs[j] = _change_in_error(sum_norms[j], masses[j], products[j], norm, weight, radius)
        saved = -_change_in_error(
            sum_norms[source], masses[source], products[source], norm, -weight, radius
        )
        costs[source] = np.inf
        target, j = source, begins[i]
        least = saved - _ROUNDING * (weight * norm * (1 + weight / (masses[source] - weight)))
        for _ in range(width):
            if costs[unsigned(j)] < least:
                target, least = j, costs[unsigned(j)]
                if takes_first:
                    break
            j = j + 1 if j + 1 < k else 0
        if target != source:
            _add_row(rows, row, -weight, table, sum_norms, source)
            _add_row(rows, row, weight, table, sum_norms, target)
            masses[source] -= weight
            masses[target] += weight
            sizes[source] -= 1
            sizes[target] += 1
            labels[row] = target
            total += saved - least
    return total


@kernel
def read_means(table: Array, masses: Array, means: Array) -> None:
    """The means for a table of sums. A cluster without rows keeps its own."""
    k, dim = means.shape
    for start in range(0, dim, TURNED_COLUMNS):
        for j in range(k):
            if masses[j] > 0:
                part, place = means[j, start : start + TURNED_COLUMNS], np.uint64(start * k + j)
                scale = np.float32(1 / masses[j])
                for column in range(len(part)):
                    part[column] = table[place] * scale
                    place += np.uint64(k)
