"""Exact nearest centers: quick bounds rule most centers out, and float64 ranks the others.

Eight-bit bounds are on `|c|² - 2 x·c`. With x and c coded as x' and c', the product is off by at
most `|x - x'| |c| + |x'| |c - c'|` (Cauchy and Schwarz), and that by at most the row's *doubt*
times the center's. Float32 bounds are on the squared distance, and allow for its rounding.
"""

import numpy as np

from vqkit.kernels.jit import helper, kernel, unsigned
from vqkit.kernels.lanes import (
    LANES,
    any_less,
    empty_lanes,
    lanes_less,
    load,
    lowest_bit,
    multiply_add,
    splat,
    store,
    where_less,
)
from vqkit.kernels.tile import TILE_CENTERS, is_coded, multiply, pack
from vqkit.runtime.arrays import SAME_DISTANCE, Array

STEP = 16
"""Centers that are scored between two checks of whether any later one can be nearer."""
SLOPE, OFFSET, DOUBT, LOWER, UPPER = range(5)
"""The columns of a center's terms."""
_ROUNDER = np.float32(2**23 + 128)  # adding it leaves the rounded value + 128 in the lowest byte
_TINY = np.float32(1e-35)  # squares below this may have lost digits


@kernel
def code_rows(
    rows: Array, origin: Array, scale: np.float32, slack: np.float32, codes: Array, terms: Array
) -> None:
    """Code `(row - origin) * scale` as `step * (uint8 - 128)`. `terms` get each step and doubt.

    `slack` bounds a center's coding error, as a share of its own doubt.
    """
    for i in range(len(rows)):
        top = np.int32(0)  # magnitudes order as their bits do, and an integer maximum vectorizes
        for column in range(rows.shape[1]):
            value = np.float32(abs(rows[i, column] - origin[column]))
            top = max(top, value.view(np.int32))
        step = max(np.int32(top).view(np.float32) * scale / np.float32(127), np.float32(1e-30))
        per_step, norm, error = scale / step, np.float32(0), np.float32(0)
        for column in range(rows.shape[1]):
            value = (rows[i, column] - origin[column]) * per_step
            code = np.rint(value)
            codes[i, column] = np.float32(code + _ROUNDER).view(np.int32)
            norm += code * code
            error += (value - code) * (value - code)
        terms[0, i], terms[1, i] = step, step * (np.sqrt(error) + slack * np.sqrt(norm))


@helper
def _precedes(distance: float, center: int, other_distance: float, other: int) -> bool:
    return distance < other_distance * (
        1 + SAME_DISTANCE if center < other else 1 - SAME_DISTANCE
    ) or (distance == other_distance and center < other)


@helper
def _offer(row: Array, centers: Array, center: int, labels: Array, distances: Array) -> None:
    """Put a center in its place among a row's nearest, if it has one."""
    distance = 0.0
    for column in range(len(row)):
        distance += (np.float64(row[column]) - np.float64(centers[center, column])) ** 2
    place = len(labels)
    while place > 0 and _precedes(distance, center, distances[place - 1], labels[place - 1]):
        place -= 1
        if place + 1 < len(labels):
            labels[place + 1], distances[place + 1] = labels[place], distances[place]
    if place < len(labels):
        labels[place], distances[place] = center, distance


@kernel
def find_nearest(
    rows: Array,
    centers: Array,
    values: Array,
    row_terms: Array,
    table: Array,
    terms: Array,
    ids: Array,
    tile_starts: Array,
    tile_groups: Array,
    lists: Array,
    gaps: Array,
    labels: Array,
    distances: Array,
) -> int:
    """Fill `labels[row]` and `distances[row]`, nearest first. Returns how many pairs took float64.

    `values` and `table` are the rows and centers as they are scored, and `row_terms` is in the
    order of `ids`. A tile of group g tries the centers `lists[g]`. In float32, `row_terms[0]` is
    the distance to the group's pivot, and no center from step s on is within `gaps[g, s]` of that.
    """
    k, top, evaluated = len(centers), labels.shape[1], 0
    panel = empty_lanes(values.shape[1] * values.itemsize // 4)
    bounds, step_bounds = empty_lanes(k + STEP), empty_lanes(k // STEP + 1)
    least, lanes = empty_lanes(top), empty_lanes(2)
    zero = splat(0.0)
    rounded_down = splat(1 - 2.5e-7 * (rows.shape[1] + 4))  # twice what float32 sums can be off
    for tile in range(len(tile_groups)):
        start, stop, group = tile_starts[tile], tile_starts[tile + 1], tile_groups[tile]
        pack(values, ids, start, stop - 1, panel)
        for lane in range(LANES):
            place = min(start + lane, stop - 1)
            lanes[0, lane], lanes[1, lane] = row_terms[0, place], row_terms[-1, place]
        steps = to_pivot = load(lanes, 0)
        doubts = load(lanes, 1)
        minus_doubts = multiply_add(doubts, splat(-1.0), zero)
        listed, limit, last = lists[group], splat(np.inf), 0
        for rank in range(top):
            store(least, rank, limit)

        for first in range(0, k, STEP):
            if not is_coded(values):  # the triangle inequality
                gap = multiply_add(to_pivot, splat(-1.0), splat(gaps[group, first // STEP]))
                gap = where_less(gap, zero, zero, gap)
                bound = multiply_add(multiply_add(gap, gap, zero), rounded_down, splat(-_TINY))
                if not any_less(bound, limit):
                    break
            last = min(first + STEP, k)
            for slot in range(first, last, TILE_CENTERS):
                multiply(panel, table, listed, slot, last - 1, bounds, slot)
            step_bound = splat(np.inf)
            for slot in range(first, last):
                center, upper = unsigned(listed[unsigned(slot)]), load(bounds, slot)
                if is_coded(values):
                    slope, offset = splat(terms[center, SLOPE]), splat(terms[center, OFFSET])
                    product, doubt = multiply_add(upper, slope, offset), splat(terms[center, DOUBT])
                    lower = multiply_add(doubt, minus_doubts, splat(terms[center, LOWER]))
                    upper = multiply_add(doubt, doubts, splat(terms[center, UPPER]))
                    lower = multiply_add(product, steps, lower)
                    upper = multiply_add(product, steps, upper)
                else:
                    lower = multiply_add(upper, rounded_down, splat(-_TINY))
                store(bounds, slot, lower)
                step_bound = where_less(lower, step_bound, lower, step_bound)
                if top == 1:
                    limit = where_less(upper, limit, upper, limit)
                elif any_less(upper, limit):
                    for rank in range(top):
                        held = load(least, rank)
                        limit = where_less(upper, held, upper, held)
                        upper = where_less(upper, held, held, upper)
                        store(least, rank, limit)
            store(step_bounds, first // STEP, step_bound)

        store(lanes, 0, limit)
        for place in range(start, stop):
            for rank in range(top):
                labels[ids[place], rank], distances[ids[place], rank] = k, np.inf
        for first in range(0, last, STEP):
            if not any_less(load(step_bounds, first // STEP), limit):
                continue
            for slot in range(first, min(first + STEP, k)):
                waiting = lanes_less(load(bounds, slot), limit) & ((1 << (stop - start)) - 1)
                while waiting:
                    row = unsigned(ids[unsigned(start + lowest_bit(waiting))])
                    _offer(rows[row], centers, listed[slot], labels[row], distances[row])
                    waiting &= waiting - 1
                    evaluated += 1
        for lane in range(stop - start):
            if not abs(lanes[0, lane]) < 1e30:  # the row is too far out for float32 to bound
                row = unsigned(ids[start + lane])
                for rank in range(top):
                    labels[row, rank], distances[row, rank] = k, np.inf
                for center in range(k):
                    _offer(rows[row], centers, center, labels[row], distances[row])
    return evaluated
