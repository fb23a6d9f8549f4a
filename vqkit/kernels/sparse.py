"""Sparse rows against dense centers.

`rows` are `(starts, columns, values, norms)`: CSR, with each row's squared length in float64. A
`table` holds k centers column by column, with center j's column c at `c * k + j`, so that one
non-zero meets 16 centers in one step. It is followed by room for a read past its end.
"""

from typing import Any

import numpy as np

from vqkit.kernels.jit import helper, kernel, unsigned
from vqkit.kernels.lanes import LANES, load, multiply_add, splat, store
from vqkit.kernels.means import weight_of
from vqkit.runtime.arrays import SAME_DISTANCE, Array

TURNED_COLUMNS = 128  # so that what is being transposed stays in the first-level cache


@helper
def entries(rows: Any, row: int) -> Any:
    """Where a row's non-zeros lie."""
    return range(np.uint64(rows[0][row]), np.uint64(rows[0][row + 1]))


@helper
def multiply_row(
    rows: Any, row: int, table: Array, k: int, low: int, high: int, out: Array
) -> None:
    """out[j] = the row's product with center j, from `low` up to `high`. It may write 15 more."""
    columns, values = rows[1], rows[2]
    while high - low > LANES:
        left = right = splat(0.0)
        for at in entries(rows, row):
            value, place = splat(values[at]), np.int64(columns[at]) * k + low
            left = multiply_add(value, load(table, place), left)
            right = multiply_add(value, load(table, place + LANES), right)
        store(out, low, left)
        store(out, low + LANES, right)
        low += 2 * LANES
    if low < high:
        left = splat(0.0)
        for at in entries(rows, row):
            place = np.int64(columns[at]) * k + low
            left = multiply_add(splat(values[at]), load(table, place), left)
        store(out, low, left)


@kernel
def write_table(means: Array, scales: Array, table: Array, norms: Array) -> None:
    """Fill a table with the means times their scales, and `norms` with those squared lengths."""
    k, dim = means.shape
    norms[:] = 0
    for start in range(0, dim, TURNED_COLUMNS):
        for j in range(k):
            part, scale = means[j, start : start + TURNED_COLUMNS], np.float32(scales[j])
            place, total = np.uint64(start * k + j), 0.0
            for column in range(len(part)):
                total += np.float64(part[column] * scale) ** 2
            for column in range(len(part)):
                table[place] = part[column] * scale
                place += np.uint64(k)
            norms[j] += total


@kernel
def scan_rows(
    rows: Any,
    ids: Array,
    tile_starts: Array,
    tile_groups: Array,
    table: Array,
    norms: Array,
    factors: Array,
    candidates: Array,
    widths: Array,
    found: Any,
) -> None:
    """`scan.scan_tiles` for sparse rows. It scores the whole range that a list's centers span."""
    labels, rivals, first_distances, rival_distances = found
    products = np.empty(len(norms) + LANES, np.float32)
    for tile in range(len(tile_groups)):
        listed = candidates[tile_groups[tile], : widths[tile]]
        first, low, high = listed[0], int(listed.min()), int(listed.max()) + 1
        for at in range(tile_starts[tile], tile_starts[tile + 1]):
            multiply_row(rows, ids[at], table, len(norms), low, high, products)
            norm, rival, least = rows[3][ids[at]], first, np.inf
            for slot in range(1, len(listed)):
                j = unsigned(listed[slot])
                score = factors[j] * max(norm + norms[j] - 2 * products[j], 0.0)
                if score < least:
                    rival, least = listed[slot], score
            own = max(norm + norms[first] - 2 * products[first], 0.0)
            labels[at], rivals[at] = rival if least < own * factors[first] else first, rival
            first_distances[at], rival_distances[at] = own, least / factors[rival]


@kernel
def fill_row_distances(
    rows: Any, ids: Array, table: Array, norms: Array, listed: Array, distances: Array
) -> None:
    """distances[i, j] = the squared distance from row `ids[i]` to center `listed[j]`."""
    products = np.empty(len(norms) + LANES, np.float32)
    low, high = int(listed.min()), int(listed.max()) + 1
    for i, row in enumerate(ids):
        multiply_row(rows, row, table, len(norms), low, high, products)
        for slot, j in enumerate(listed):
            distances[i, slot] = max(rows[3][row] + norms[j] - 2 * products[j], 0.0)


@helper
def _exact_distance(
    rows: Any, row: int, center: Array, norm: float, nonzeros: int, zeros: Array
) -> float:
    """The squared distance from a center with this squared length and so many non-zeros."""
    inside, covered = 0.0, 0.0
    for at in entries(rows, row):
        value = np.float64(center[unsigned(rows[1][at])])
        inside += (rows[2][at] - value) ** 2
        covered += value * value
        nonzeros -= value != 0
    if nonzeros == 0:
        return inside
    if inside + (norm - covered) > 1e-2 * norm:
        return inside + (norm - covered)
    # The subtraction would lose digits, so every column is visited.
    for at in entries(rows, row):
        zeros[rows[1][at]] = rows[2][at]
    total = 0.0
    for column in range(len(center)):
        total += (np.float64(zeros[column]) - center[column]) ** 2
    for at in entries(rows, row):
        zeros[rows[1][at]] = 0
    return total


@kernel
def measure_labelled(
    rows: Any, centers: Array, norms: Array, nonzeros: Array, labels: Array, distances: Array
) -> None:
    """Fill in each row's squared distance from its own center, in float64."""
    zeros = np.zeros(centers.shape[1], np.float32)
    for row, j in enumerate(labels):
        distances[row] = _exact_distance(rows, row, centers[j], norms[j], nonzeros[j], zeros)


@kernel
def search_rows(
    rows: Any,
    first_row: int,
    centers: Array,
    table: Array,
    norms: Array,
    nonzeros: Array,
    labels: Array,
    distances: Array,
) -> None:
    """Fill in the exactly nearest centers of the rows from `first_row` on, of shape (rows, top).

    Float32 products rule out those that are provably farther, and the rest are ranked in float64.
    """
    k, top, lengths = len(centers), labels.shape[1], np.sqrt(norms)
    products, zeros = np.empty(k + LANES, np.float32), np.zeros(centers.shape[1], np.float32)
    least, most, exact, near = np.empty(k), np.empty(k), np.empty(k), np.empty(k, np.int32)
    for i in range(len(labels)):
        row = first_row + i
        multiply_row(rows, row, table, k, 0, k, products)
        norm, steps = rows[3][row], rows[0][row + 1] - rows[0][row] + 2
        rounding, limit = 1.3e-7 * steps * np.sqrt(norm), np.inf
        for j in range(k):
            rough = norm + norms[j] - 2 * np.float64(products[j])
            doubt = rounding * lengths[j] + 1e-10 * (norm + norms[j]) + 1e-37 * steps
            is_finite = abs(products[j]) < np.inf
            least[j] = rough - doubt if is_finite else -np.inf
            most[j] = rough + doubt if is_finite else np.inf
        if top == 1:
            for j in range(k):
                limit = min(limit, most[j])
        else:
            limit = most[np.argsort(most, kind="mergesort")[top - 1]]
        count, best = 0, np.inf
        for j in range(k):
            if least[j] <= limit:
                exact[j] = _exact_distance(rows, row, centers[j], norms[j], nonzeros[j], zeros)
                near[count], best = j, min(best, exact[j])
                count += 1
        for slot in range(count):
            most[slot] = max(exact[near[slot]], best * (1 + SAME_DISTANCE))
        if top == 1:
            labels[i, 0] = near[most[:count].argmin()]
        else:
            for rank, slot in enumerate(np.argsort(most[:count], kind="mergesort")[:top]):
                labels[i, rank] = near[slot]
        for rank in range(top):
            distances[i, rank] = exact[labels[i, rank]]


@kernel
def sum_clusters(
    rows: Any, weights: Array, ids: Array, bounds: Array, means: Array, masses: Array, errors: Array
) -> None:
    """Sum the rows `ids[bounds[j] : bounds[j + 1]]` into cluster j, whose mean starts as zeros.

    Each column gets Welford's update over its non-zeros, and takes in its zeros at the end.
    """
    seen = np.zeros((means.shape[1], 2))  # the weight and the mean of each column's non-zeros
    touched = np.empty(means.shape[1] + 1, np.uint32)
    for j in range(len(means)):
        count, mass, error = 0, 0.0, 0.0
        for row in ids[bounds[j] : bounds[j + 1]]:
            weight = weight_of(weights, row)
            if weight == 0:
                continue
            mass += weight
            for at in entries(rows, row):
                column = unsigned(rows[1][at])
                before, gap = seen[column, 0], rows[2][at] - seen[column, 1]
                touched[unsigned(count)] = column
                count += before == 0
                share = weight / (before + weight)
                seen[column, 0] = before + weight
                seen[column, 1] += share * gap
                error += before * share * gap * gap
        for column in touched[:count]:
            zeros, mean = mass - seen[column, 0], seen[column, 1]
            share = seen[column, 0] / mass if zeros > 0 else 1.0
            means[j, column] = mean * share
            error += zeros * share * mean * mean
            seen[column, 0] = seen[column, 1] = 0
        masses[j], errors[j] = mass, error


@kernel
def descend_rows(
    rows: Any, first_row: int, normals: Array, offsets: Array, children: Array, labels: Array
) -> None:
    """`descent.descend` for the sparse rows from `first_row` on."""
    for i in range(len(labels)):
        node = 0
        while node >= 0:
            product = 0.0
            for at in entries(rows, first_row + i):
                product += np.float64(rows[2][at]) * normals[node, unsigned(rows[1][at])]
            node = children[node, unsigned(product > offsets[node])]
        labels[i] = -1 - node


@kernel
def draw_row_starts(
    rows: Any, dim: int, weights: Array, ids: Array, bounds: Array, most: Array, draws: Array
) -> Array:
    """See `Backend.draw_starts`. Group g has the rows `ids[bounds[g] : bounds[g + 1]]`."""
    tries = draws.shape[1]
    table, products = np.zeros(dim * tries + LANES, np.float32), np.empty(tries + LANES, np.float32)
    distances = np.ones(len(ids))  # so that a group's first draw goes by weight
    running, trials = np.empty(len(ids)), np.empty((len(ids), tries))
    tried, totals = np.empty(tries, np.int64), np.empty(tries)
    claims = np.where(most > 0, np.inf, -1.0)
    picked, chosen = np.zeros(len(most), np.int64), np.empty(len(draws), np.int32)
    for line in range(len(draws)):
        group = claims.argmax()
        start, stop, total = bounds[group], bounds[group + 1], 0.0
        for i in range(start, stop):
            total += distances[i] * weight_of(weights, ids[i])
            running[i] = total
        for j in range(tries):
            tried[j], totals[j] = start, 0
            while tried[j] < stop - 1 and running[tried[j]] <= total * draws[line, j]:
                tried[j] += 1
            for at in entries(rows, ids[tried[j]]):
                table[rows[1][at] * tries + j] = rows[2][at]
        for i in range(start, stop):
            multiply_row(rows, ids[i], table, tries, 0, tries, products)
            for j in range(tries):
                distance = max(rows[3][ids[i]] + rows[3][ids[tried[j]]] - 2 * products[j], 0.0)
                trials[i, j] = min(distance, distances[i]) if picked[group] else distance
                totals[j] += trials[i, j] * weight_of(weights, ids[i])
        for j in range(tries):
            for at in entries(rows, ids[tried[j]]):
                table[rows[1][at] * tries + j] = 0
        best = totals.argmin()
        for i in range(start, stop):
            distances[i] = trials[i, best]
        chosen[line] = tried[best]
        picked[group] += 1
        claims[group] = totals[best] / picked[group] if picked[group] < most[group] else -1.0
    return chosen
