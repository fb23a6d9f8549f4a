"""Label moves (Hartigan's rule): one row at a time, with both clusters updated at once."""

import numpy as np

from vqkit.kernels.jit import helper, kernel, unsigned
from vqkit.kernels.means import pull, squared_distance, weight_of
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
    """Move each row in turn to the best of all clusters. Returns the fall in squared error."""
    total = 0.0
    for row in range(len(values)):
        source, weight = unsigned(labels[row]), weight_of(weights, row)
        target, least, leave = source, np.inf, 0.0
        for cluster in range(len(means)):
            distance = 0.0
            for column in range(means.shape[1]):
                distance += (values[row, column] - means[cluster, column]) ** 2
            if cluster == source:
                leave = distance * masses[cluster] / (masses[cluster] - weight)
            elif distance * masses[cluster] < least * (masses[cluster] + weight):
                target, least = cluster, distance * masses[cluster] / (masses[cluster] + weight)
        if least < leave and sizes[source] > 1:
            gain = move_gain(values[row], weight, source, target, means, masses, pole, radius)
            if gain > 0:
                move_row(values[row], weight, source, target, means, masses, sizes)
                labels[row] = target
                total += gain
    return total
