"""Exact nearest neighbors among all rows, at the speed of eight-bit products.

Each pair gets a lower bound on its cost from eight-bit codes and their known errors. Only the few
pairs that this can't rule out are computed, in float64.
"""

from typing import NamedTuple

import numpy as np

from vqkit.kernels.jit import helper, kernel
from vqkit.kernels.lanes import LANES, any_less, load, multiply_add, splat, store
from vqkit.kernels.least import insert_sorted
from vqkit.kernels.tile import TILE_CENTERS, multiply, pack
from vqkit.runtime.arrays import Array

L2, COSINE, INNER_PRODUCT = range(3)
_CHUNK = 64  # queries scored at a time, so that their products stay in the first-level cache
_ROUNDING = 1e-5  # of a length: more than float32 loses in a bound


class CodedRows(NamedTuple):
    """Rows as `origin + step * (codes + low)`. Lengths and errors are in steps, from the origin."""

    values: Array
    codes: Array
    squares: Array
    errors: Array
    lengths: Array
    """This and the two before it have room for a whole last tile."""


class CodedQueries(NamedTuple):
    """A row's cost, in squared steps, is `bases + slopes * (codes · its codes)`, and under L2 its
    square too. That is off by at most `lengths * its error + errors * its length`."""

    values: Array
    codes: Array
    slopes: Array
    bases: Array
    lengths: Array
    errors: Array


@kernel
def code_rows(
    origin: Array, low: Array, step: float, with_squares: bool, part: slice, rows: CodedRows
) -> None:
    """Fill in this part of the rows' codes and measures."""
    per_step = np.float32(1 / step)
    for i in range(part.start, part.stop):
        square, error = np.float32(0), np.float32(0)
        for column in range(len(origin)):
            value = (rows.values[i, column] - origin[column]) * per_step
            code = np.rint(min(max(value - low[column], np.float32(0)), np.float32(255)))
            rows.codes[i, column] = np.int32(code)
            square += value * value
            error += (value - low[column] - code) ** 2
        rows.squares[i] = square * (1 - 10 * _ROUNDING) * with_squares
        rows.lengths[i] = np.sqrt(square)
        rows.errors[i] = np.sqrt(error) + _ROUNDING * (np.sqrt(square) + 255)


@helper
def exact_cost(kind: int, query: Array, row: Array) -> float:
    """The squared distance, or the inner product negated. Under cosine, both have length 1 or 0,
    and a zero row is as far as one at a right angle."""
    total, square = 0.0, 0.0
    if kind == INNER_PRODUCT:
        for column in range(len(query)):
            total -= np.float64(query[column]) * np.float64(row[column])
        return total
    for column in range(len(query)):
        total += (np.float64(query[column]) - np.float64(row[column])) ** 2
    if kind == COSINE and abs(total - 1) < 1e-3:
        for column in range(len(query)):
            square += abs(row[column])
        return total + (square == 0)
    return total


@kernel
def pair_costs(kind: int, queries: Array, rows: Array, costs: Array) -> None:
    for i in range(len(rows)):
        costs[i] = exact_cost(kind, queries[i], rows[i])


@kernel
def keep_nearest(
    kind: int,
    rows: CodedRows,
    ids: Array,
    queries: CodedQueries,
    step: float,
    costs: Array,
    found: Array,
) -> None:
    """Merge the rows `ids`, which are consecutive, into each query's sorted least costs."""
    panel = np.empty((rows.codes.shape[1] // 4, LANES), np.float32)
    products, bounds = np.empty((_CHUNK, LANES), np.float32), np.empty(LANES, np.float32)
    numbers, limits = np.arange(len(costs), dtype=np.int32), np.empty(len(costs), np.float32)
    for query in range(len(costs)):
        limits[query] = costs[query, -1] / step**2 - queries.bases[query]
    for start in range(0, len(ids), LANES):
        stop, first = min(start + LANES, len(ids)), ids[start]
        pack(rows.codes, ids, start, stop - 1, panel)
        squares, errors = load(rows.squares, first), load(rows.errors, first)
        lengths = load(rows.lengths, first)
        for chunk in range(0, len(costs), _CHUNK):
            end = min(chunk + _CHUNK, len(costs))
            for slot in range(chunk, end, TILE_CENTERS):
                multiply(panel, queries.codes, numbers, slot, end - 1, products, slot - chunk)
            for query in range(np.uint64(chunk), np.uint64(end)):
                bound = multiply_add(errors, splat(-queries.lengths[query]), squares)
                bound = multiply_add(lengths, splat(-queries.errors[query]), bound)
                product = load(products, np.int64(query) - chunk)
                bound = multiply_add(product, splat(queries.slopes[query]), bound)
                if not any_less(bound, splat(limits[query])):
                    continue
                store(bounds, 0, bound)
                for lane in range(stop - start):
                    if bounds[lane] < limits[query]:
                        cost = exact_cost(kind, queries.values[query], rows.values[first + lane])
                        if cost < costs[query, -1]:
                            insert_sorted(costs[query], found[query], cost, first + lane)
                            limits[query] = costs[query, -1] / step**2 - queries.bases[query]
