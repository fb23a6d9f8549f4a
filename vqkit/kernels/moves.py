"""Label moves (Hartigan's rule): one row at a time, with both clusters updated at once."""

import numpy as np

from vqkit.kernels.jit import helper, kernel, unsigned
from vqkit.kernels.lanes import LANES, empty_lanes, load, multiply_add, splat, store, where_less
from vqkit.kernels.means import pull, squared_distance, weight_of
from vqkit.kernels.quantize import center_of
from vqkit.kernels.scan import fill_distances, load_tile
from vqkit.kernels.tile import TILE_CENTERS
from vqkit.runtime.arrays import Array


@helper
def change_in_error(
    mean: Array, mass: float, row: Array, weight: float, pole: Array, radius: float
) -> float:
    """What a cluster's squared error gains when the row joins or, at a negative weight, leaves."""
    distance = squared_distance(mean, row)
    if radius == 0:
        return weight * mass / (mass + weight) * distance
    # Around a center on the sphere, the error is Σ w (|x|² + radius²) − 2 radius |Σ w x|.
    row_norm, mean_norm = squared_distance(pole, row), squared_distance(pole, mean)
    before = mass * mass * mean_norm
    growth = weight * (mass * (mean_norm + row_norm - distance) + weight * row_norm)
    lengths = np.sqrt(max(before + growth, 0.0)) + np.sqrt(before)
    return weight * (row_norm + radius**2) - 2 * radius * growth / max(lengths, 1e-300)


@helper
def move_gain(
    row: Array,
    weight: float,
    source: int,
    target: int,
    means: Array,
    masses: Array,
    pole: Array,
    radius: float,
) -> float:
    """How far the squared error falls if the row moves. Gains within rounding count as none."""
    if masses[source] - weight <= 1e-9 * weight:
        return 0.0
    saved = -change_in_error(means[source], masses[source], row, -weight, pole, radius)
    gain = saved - change_in_error(means[target], masses[target], row, weight, pole, radius)
    return gain if gain > 1e-6 * abs(saved) + 1e-12 * weight * radius**2 else 0.0


@helper
def move_row(
    row: Array, weight: float, source: int, target: int, means: Array, masses: Array, sizes: Array
) -> None:
    """Move a row between two clusters, updating their means, masses and sizes."""
    masses[source] -= weight
    masses[target] += weight
    sizes[source] -= 1
    sizes[target] += 1
    pull(means[source], row, -weight / masses[source])
    pull(means[target], row, weight / masses[target])


@kernel
def move_to_rivals(
    values: Array,
    weights: Array,
    ids: Array,
    rivals: Array,
    own_distances: Array,
    rival_distances: Array,
    pole: Array,
    radius: float,
    labels: Array,
    means: Array,
    masses: Array,
    sizes: Array,
) -> float:
    """Move each row to its rival where that lowers the squared error. Returns its fall.

    The given distances only pick the rows to try. Each move is judged by the means as they are
    then, so the error never rises. `labels` is indexed by row, the other lists by place in `ids`.
    """
    total = 0.0
    for i in range(len(ids)):
        row, target = unsigned(ids[i]), unsigned(rivals[i])
        source, weight = unsigned(labels[row]), weight_of(weights, row)
        leave = own_distances[i] * masses[source] * (masses[target] + weight)
        join = rival_distances[i] * masses[target] * (masses[source] - weight)
        if join < leave and sizes[source] > 1 and source != target:
            gain = move_gain(values[row], weight, source, target, means, masses, pole, radius)
            if gain > 0:
                move_row(values[row], weight, source, target, means, masses, sizes)
                labels[row] = target
                total += gain
    return total


@helper
def _refresh(
    cluster: int,
    means: Array,
    sizes: Array,
    pole: Array,
    radius: float,
    centers: Array,
    factors: Array,
) -> None:
    """Bring a cluster's center and join factor up to date."""
    center_of(means[cluster], pole, radius, centers[cluster])
    factors[cluster] = sizes[cluster] / (sizes[cluster] + 1)


@kernel
def move_to_best(
    values: Array,
    weights: Array,
    pole: Array,
    radius: float,
    labels: Array,
    means: Array,
    masses: Array,
    sizes: Array,
) -> float:
    """Move float32 rows to the best of all clusters, tile by tile. Returns the fall in error."""
    k, ids = len(means), np.empty(LANES, np.int32)
    centers, factors = np.empty(means.shape, np.float32), np.empty(k, np.float32)
    everyone, terms = np.empty(k, np.int32), np.empty((0, 3), np.float32)
    for cluster in range(k):
        everyone[cluster] = cluster
        _refresh(cluster, means, sizes, pole, radius, centers, factors)
    panel, distances = empty_lanes(values.shape[1]), empty_lanes(k + TILE_CENTERS)
    own, least = np.empty(LANES, np.float32), np.empty(LANES, np.float32)
    sources, rivals, total = np.empty(LANES, np.int32), np.empty(LANES, np.int32), 0.0
    for start in range(0, len(values), LANES):
        count = min(LANES, len(values) - start)
        for lane in range(count):
            ids[lane], sources[lane] = start + lane, labels[start + lane]
        load_tile(values, own, ids, 0, count, panel, own)
        fill_distances(panel, own, centers, terms, everyone, 0, k, distances)
        for lane in range(count):
            own[lane], distances[sources[lane], lane] = distances[sources[lane], lane], np.inf
        scores, winners = splat(np.inf), splat(everyone[0])
        for cluster in range(k):
            score = multiply_add(load(distances, cluster), splat(factors[cluster]), splat(0.0))
            winners = where_less(score, scores, splat(everyone[cluster]), winners)
            scores = where_less(score, scores, score, scores)
        store(rivals, 0, winners)
        for lane in range(count):
            least[lane] = distances[rivals[lane], lane]
        gain = move_to_rivals(
            values,
            weights,
            ids[:count],
            rivals,
            own,
            least,
            pole,
            radius,
            labels,
            means,
            masses,
            sizes,
        )
        for lane in range(count if gain > 0 else 0):
            if labels[start + lane] != sources[lane]:
                _refresh(sources[lane], means, sizes, pole, radius, centers, factors)
                _refresh(rivals[lane], means, sizes, pole, radius, centers, factors)
        total += gain
    return total
