"""Plain NumPy and SciPy versions of the papers' methods, to time and to test ours against."""

import numpy as np

from vqkit.errors import optional_module
from vqkit.runtime.arrays import Array


def lloyd(rows: Array, centers: Array) -> tuple[Array, Array]:
    labels = np.full(len(rows), -1)
    while True:
        previous = labels
        labels = (np.vecdot(centers, centers) - 2 * rows @ centers.T).argmin(axis=1)
        if np.array_equal(previous, labels):
            return centers, labels
        members = labels == np.arange(len(centers))[:, None]
        sizes = members.sum(axis=1, keepdims=True)
        centers = np.where(sizes > 0, members @ rows / np.maximum(sizes, 1), centers)


def fast_global(rows: Array, k: int) -> Array:
    """The labels."""
    rows = rows - rows.mean(axis=0, dtype=np.float64)
    norms, between = np.vecdot(rows, rows), rows @ rows.T
    between *= -2
    between += norms
    between += norms[:, None]
    centers = np.zeros((1, rows.shape[1]))
    labels = np.zeros(len(rows), int)
    saved = np.empty_like(between)
    for _ in range(k - 1):
        np.subtract(np.square(rows - centers[labels]).sum(axis=1), between, out=saved)
        best = np.maximum(saved, 0, out=saved).sum(axis=1).argmax()
        centers, labels = lloyd(rows, np.vstack([centers, rows[best]]))
    return labels


def density_peak(
    rows: Array, k: int, share: float = 0.02, gaussian: bool = True
) -> dict[str, Array]:
    distance = optional_module("scipy.spatial.distance", "sklearn")
    pairs = distance.pdist(rows)
    cutoff, between = np.quantile(pairs, share), distance.squareform(pairs)
    density = distance.squareform(
        np.exp(-np.square(pairs / cutoff)) if gaussian else pairs < cutoff
    ).sum(axis=1)
    order = np.argsort(-density, kind="stable")
    ranks = np.argsort(order)
    denser = np.where(ranks < ranks[:, None], between, np.inf)
    parents, delta = denser.argmin(axis=1), denser.min(axis=1)
    delta[order[0]] = delta[order[1:]].max()
    peaks, labels = np.argsort(-density * delta, kind="stable")[:k], np.full(len(rows), -1)
    labels[peaks] = np.arange(k)
    for row in order[labels[order] < 0]:
        labels[row] = labels[parents[row]]
    one, other = np.nonzero((between < cutoff) & (labels != labels[:, None]))
    borders = np.zeros(k)
    np.maximum.at(borders, labels[one], (density[one] + density[other]) / 2)
    return {
        "cutoff_distance": cutoff,
        "density": density,
        "delta": delta,
        "seed_rows": peaks,
        "labels": labels,
        "halo": density < borders[labels],
    }
