"""Product quantization's inner loop. Sub-vectors are too short to fill a vector register, so
the lanes hold 16 rows, and four centers at a time are scored against them."""

from typing import Any

import numpy as np

from vqkit.kernels.jit import helper, kernel, unsigned
from vqkit.kernels.lanes import LANES, load, multiply_add, splat, store, where_less
from vqkit.kernels.means import weight_of
from vqkit.kernels.tile import pack
from vqkit.runtime.arrays import Array


@helper
def _better(score: Any, center: Any, least: Any, winner: Any) -> Any:
    """The lower score of each lane, with its center. A tie keeps the earlier one."""
    return where_less(score, least, score, least), where_less(score, least, center, winner)


@kernel
def code_products(
    rows: Array, ids: Array, origin: Array, slopes: Array, offsets: Array, codes: Array
) -> None:
    """codes[i, part] = the center with the least `offset + slopes · (sub-vector - origin)`.

    `slopes` is (subvectors, width, centers) and `offsets` is (subvectors, centers).
    `ids` counts from 0.
    """
    subvectors, width, centers = slopes.shape
    panel = np.empty((rows.shape[1], LANES), np.float32)
    winners = np.empty(LANES, np.int32)
    for start in range(0, len(rows), LANES):
        stop = min(start + LANES, len(rows))
        pack(rows, ids, start, stop - 1, panel)
        for column in range(len(origin)):
            store(
                panel, column, multiply_add(splat(origin[column]), splat(-1.0), load(panel, column))
            )
        for part in range(subvectors):
            least, winner = splat(np.inf), splat(0)
            for first in range(0, centers, 4):
                j = np.uint64(first)
                a, b = splat(offsets[part, j]), splat(offsets[part, j + np.uint64(1)])
                c = splat(offsets[part, j + np.uint64(2)])
                d = splat(offsets[part, j + np.uint64(3)])
                for column in range(width):
                    values, slope = load(panel, part * width + column), slopes[part, column]
                    a = multiply_add(values, splat(slope[j]), a)
                    b = multiply_add(values, splat(slope[j + np.uint64(1)]), b)
                    c = multiply_add(values, splat(slope[j + np.uint64(2)]), c)
                    d = multiply_add(values, splat(slope[j + np.uint64(3)]), d)
                least, winner = _better(a, splat(first), least, winner)
                least, winner = _better(b, splat(first + 1), least, winner)
                least, winner = _better(c, splat(first + 2), least, winner)
                least, winner = _better(d, splat(first + 3), least, winner)
            store(winners, 0, winner)
            for lane in range(stop - start):
                codes[start + lane, part] = winners[lane]


@kernel
def sum_by_code(
    rows: Array, weights: Array, codes: Array, part: int, sums: Array, masses: Array
) -> None:
    """Add each whole row, with its weight, to the sum for its code in one part."""
    for i in range(len(rows)):
        code, weight = codes[i, part], np.float32(weight_of(weights, i))
        masses[code] += weight
        for column in range(rows.shape[1]):
            sums[code, column] += weight * rows[i, column]


@kernel
def seed_subvectors(rows: Array, draws: Array, tables: Array) -> None:
    """Fill each sub-vector's table by k-means++. `draws` has a uniform number for each center."""
    subvectors, centers, width = tables.shape
    columns, least = np.empty((width, len(rows))), np.empty(len(rows))
    squares = np.empty(len(rows))
    for part in range(subvectors):
        for i in range(len(rows)):
            for column in range(width):
                columns[column, i] = rows[i, part * width + column]
        least[:] = np.inf
        chosen = int(draws[part, 0] * len(rows))
        for center in range(centers):
            squares[:] = 0
            for column in range(width):
                tables[part, center, column] = value = columns[column, chosen]
                for i in range(len(rows)):
                    squares[i] += (columns[column, i] - value) ** 2
            total = 0.0
            for i in range(len(rows)):
                least[i] = min(least[i], squares[i])
                total += least[i]
            left, chosen = total * draws[part, (center + 1) % centers], 0
            while chosen < len(rows) - 1 and left >= least[chosen]:
                left -= least[chosen]
                chosen += 1


@kernel
def move_to_means(rows: Array, weights: Array, codes: Array, tables: Array) -> None:
    """Move each center that has sub-vectors to their weighted mean."""
    subvectors, centers, width = tables.shape
    sums, masses = np.zeros(tables.shape), np.zeros((subvectors, centers))
    for i in range(len(rows)):
        weight = weight_of(weights, i)
        for part in range(subvectors):
            masses[part, codes[i, part]] += weight
            for column in range(width):
                sums[part, codes[i, part], column] += (
                    weight * rows[i, unsigned(part * width + column)]
                )
    for part in range(subvectors):
        for center in range(centers):
            for column in range(width if masses[part, center] > 0 else 0):
                tables[part, center, column] = sums[part, center, column] / masses[part, center]


@kernel
def project_errors(
    rows: Array, directions: Array, codes: Array, tables: Array, errors: Array
) -> None:
    """errors[i] = (row i less what its codes stand for) · its direction."""
    subvectors, centers, width = tables.shape
    values, decoded = tables.reshape(-1), np.empty(rows.shape[1], np.float32)
    for i in range(len(rows)):
        for column in range(width):
            for part in range(subvectors):
                place = (part * centers + codes[i, part]) * width + column
                decoded[unsigned(part * width + column)] = values[unsigned(place)]
        total = np.float32(0)
        for column in range(len(decoded)):
            total += (rows[i, column] - decoded[column]) * directions[i, column]
        errors[i] = total
