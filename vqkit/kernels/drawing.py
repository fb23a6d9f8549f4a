"""Drawing rows by their squared error."""

import numpy as np

from vqkit.kernels.jit import helper, kernel, unsigned
from vqkit.kernels.lanes import LANES, empty_lanes, load, multiply_add, splat, store, where_less
from vqkit.kernels.means import weight_of
from vqkit.kernels.quantize import write_centers
from vqkit.kernels.scan import fill_distances, load_tile
from vqkit.kernels.tile import TILE_CENTERS
from vqkit.runtime.arrays import Array


@kernel
def draw_by_error(
    weights: Array,
    ids: Array,
    labels: Array,
    first_distances: Array,
    rival_distances: Array,
    per_weight: Array,
    per_error: Array,
    credits: Array,
) -> tuple[Array, Array]:
    """Keep a row of cluster j with the chance `weight * (per_weight[j] + per_error[j] * distance)`.

    Each cluster saves up its rows' chances in `credits`, and spends 1 on each row that it keeps.
    Returns the kept rows' places, and their weights divided by their chances.
    """
    places, kept_weights = np.empty(len(ids), np.int32), np.empty(len(ids), np.float32)
    count = 0
    for i in range(len(ids)):
        label, weight = unsigned(labels[i]), weight_of(weights, unsigned(ids[i]))
        distance = min(first_distances[i], rival_distances[i])
        chance = min(1.0, weight * (per_weight[label] + per_error[label] * distance))
        credit = credits[label] + chance
        is_kept = credit >= 1
        places[unsigned(count)], kept_weights[unsigned(count)] = i, weight / chance
        credits[label] = credit - is_kept
        count += is_kept
    return places[:count].copy(), kept_weights[:count].copy()


@helper
def try_centers(
    found: Array, tile: int, distances: Array, weights: Array, trials: Array, totals: Array
) -> None:
    """trials[j, tile] = the lesser of the tile's `distances` and those `found` to center j.

    Their products with the tile's weights are added to `totals[j]`.
    """
    before, weight, zero = load(distances, tile), load(weights, tile), splat(0.0)
    for j in range(len(totals)):
        after = where_less(load(found, j), before, load(found, j), before)
        after = where_less(after, zero, zero, after)
        store(trials[j], tile, after)
        store(totals, j, multiply_add(after, weight, load(totals, j)))


@helper
def _draw_place(distances: Array, weights: Array, errors: Array, target: float) -> int:
    """The first place at which the running sum of weighted distances passes the target.

    `errors` has the running sum at the end of each tile.
    """
    tile = 0
    while tile < len(errors) - 1 and errors[tile] <= target:
        tile += 1
    total, last = errors[tile - 1] if tile else 0.0, 0
    for lane in range(LANES):
        if weights[tile, lane] > 0 and total <= target:
            total += np.float64(distances[tile, lane]) * weights[tile, lane]
            last = lane
    return tile * LANES + last


@kernel
def draw_starts(
    values: Array,
    norms: Array,
    weights: Array,
    ids: Array,
    tile_starts: Array,
    group_tiles: Array,
    most: Array,
    draws: Array,
    points: Array,
    origin: Array | None,
    fine: bool,
    centers: Array,
) -> Array:
    """See `Backend.draw_starts`. Group g has the tiles from `group_tiles[g]` to the next one's.

    `points` and `centers` are room for one line's rows, as means and as they are scored.
    """
    tiles, tries = len(tile_starts) - 1, draws.shape[1]
    panels = empty_lanes(tiles * (values.shape[1] * values.itemsize // 4)).reshape(tiles, -1, LANES)
    tile_norms = np.zeros((tiles, LANES), np.float32)
    tile_weights = np.zeros((tiles, LANES), np.float32)
    distances = np.ones((tiles, LANES), np.float32)  # so that a group's first draw goes by weight
    for tile in range(tiles):
        start, stop = tile_starts[tile], tile_starts[tile + 1]
        load_tile(values, norms, ids, start, stop, panels[tile], tile_norms[tile])
        for lane in range(stop - start):
            tile_weights[tile, lane] = weight_of(weights, ids[start + lane])

    found = empty_lanes(tries + TILE_CENTERS)
    trials, totals = np.empty((tries, tiles, LANES), np.float32), np.empty_like(found[:tries])
    terms, slots = np.zeros((tries, 3), np.float32), np.arange(tries).astype(np.int32)
    running, tried = np.empty(tiles), np.empty(tries, np.int32)
    claims = np.where(most > 0, np.inf, -1.0)
    picked, chosen = np.zeros(len(most), np.int64), np.empty(len(draws), np.int32)
    for line in range(len(draws)):
        group = claims.argmax()
        own = slice(group_tiles[group], group_tiles[group + 1])
        first, total = group_tiles[group], 0.0
        for tile in range(first, group_tiles[group + 1]):
            error = np.float32(0)
            for lane in range(LANES):
                error += distances[tile, lane] * tile_weights[tile, lane]
            total += np.float64(error)
            running[tile] = total
        for j in range(tries):
            target = total * draws[line, j]
            tried[j] = tile_starts[first] + _draw_place(
                distances[own], tile_weights[own], running[own], target
            )
            for column in range(points.shape[1]):
                points[j, column] = values[ids[tried[j]], column]
        write_centers(points, points[0], 0.0, origin, fine, centers, terms)
        if picked[group] == 0:
            distances[own] = np.inf
        totals[:] = 0
        for tile in range(first, group_tiles[group + 1]):
            fill_distances(panels[tile], tile_norms[tile], centers, terms, slots, 0, tries, found)
            try_centers(found, tile, distances, tile_weights, trials, totals)
        best, least = 0, np.inf
        for j in range(tries):
            total = 0.0
            for lane in range(LANES):
                total += totals[j, lane]
            if total < least:
                best, least = j, total
        for tile in range(first, group_tiles[group + 1]):
            store(distances, tile, load(trials[best], tile))
        chosen[line] = tried[best]
        picked[group] += 1
        claims[group] = least / picked[group] if picked[group] < most[group] else -1.0
    return chosen
