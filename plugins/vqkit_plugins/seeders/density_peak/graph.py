"""Each row's density and its distance from a denser row, and the labels that follow from them."""

from __future__ import annotations

import numpy as np

from vqkit import Array
from vqkit.kernels import helper, kernel
from vqkit_plugins.common.pairs import Pairs


@helper
def _decay(t: np.float32) -> np.float32:
    """exp(-t) to float32's precision, in steps that vectorize, which a call to exp doesn't."""
    t = t if t < np.float32(80) else np.float32(80)
    halvings = np.rint(t * np.float32(1.442695041))
    rest = halvings * np.float32(0.693147181) - t
    series = np.float32(1 / 720) * rest + np.float32(1 / 120)
    series = (series * rest + np.float32(1 / 24)) * rest + np.float32(1 / 6)
    series = ((series * rest + np.float32(0.5)) * rest + np.float32(1)) * rest + np.float32(1)
    return series * np.int32((np.int32(127) - np.int32(halvings)) << np.int32(23)).view(np.float32)  # type: ignore[no-any-return]


@kernel
def _add_densities(
    distances: Array, weights: Array, limit: np.float32, gaussian: bool, sums: Array
) -> None:
    """Sum the kernel over the rows that aren't copies, and apart from that the copies' weight."""
    per_limit = np.float32(1) / limit
    for i in range(len(distances)):
        sums[i, 0] = sums[i, 1] = 0
        for start in range(0, distances.shape[1], 512):  # short sums keep float32 precise
            line, line_weights = distances[i, start : start + 512], weights[start : start + 512]
            others = copies = np.float32(0)
            for j in range(len(line)):
                nearness = _decay(line[j] * per_limit) if gaussian else np.float32(line[j] < limit)
                others += line_weights[j] * nearness if line[j] > 0 else np.float32(0)
                copies += np.float32(0) if line[j] > 0 else line_weights[j]
            sums[i, 0] += others
            sums[i, 1] += copies


@kernel
def _raise_borders(
    distances: Array, first: int, limit: np.float32, labels: Array, density: Array, borders: Array
) -> None:
    """Raise two clusters' borders to the mean density of each near pair that spans them."""
    for i in range(len(distances)):
        row, line = first + i, distances[i, : first + i]
        for start in range(0, len(line), 64):
            crosses, near, others = False, line[start : start + 64], labels[start : start + 64]
            for j in range(len(near)):
                crosses |= (near[j] < limit) & (others[j] != labels[row])
            for j in range(len(near) * crosses):
                if near[j] < limit and others[j] != labels[row]:
                    mean = (density[row] + density[start + j]) / 2
                    borders[labels[row]] = max(borders[labels[row]], mean)
                    borders[others[j]] = max(borders[others[j]], mean)


class DecisionGraph:
    """Distances are in the scorer's working units. Ties go to the lower row number."""

    def __init__(self, pairs: Pairs, cutoff: float, gaussian: bool) -> None:
        self.pairs, self.cutoff, self._limit = pairs, cutoff, np.float32(max(cutoff**2, 1e-37))
        self.density = self._densities(gaussian)
        self._order = np.argsort(-self.density, kind="stable").astype(np.int32)
        self._parents, self.delta = self._nearest_denser()
        self.gamma = self.density * self.delta

    def _densities(self, gaussian: bool) -> Array:
        pairs, sums = self.pairs, np.empty((len(self.pairs), 2))

        def add(part: slice) -> None:
            distances = pairs.between(pairs.ids[part])
            _add_densities(distances, pairs.weights, self._limit, gaussian, sums[part])
            # Some rows lie too far out for float32.
            for i in np.flatnonzero(sums[part, 0] < 1e-20) if gaussian else ():
                nearness = np.exp(distances[i].astype(np.float64) / -self._limit)
                nearness[distances[i] == 0] = 0
                sums[part.start + i, 0] = (nearness * pairs.weights).sum()

        pairs.map(add, len(pairs), len(pairs), "Densities")
        return np.asarray(sums[:, 0] + (sums[:, 1] - pairs.weights))

    def _nearest_denser(self) -> tuple[Array, Array]:
        pairs, order = self.pairs, self._order
        parents, delta = np.empty(len(pairs), np.int32), np.empty(len(pairs))

        def find(part: slice) -> None:
            distances = pairs.between(order[part], order[: part.stop])
            distances[:, part][~np.tri(part.stop - part.start, k=-1, dtype=bool)] = np.inf
            places = distances.argmin(axis=1)
            least = distances[np.arange(len(places)), places]
            parents[order[part]], delta[order[part]] = order[places], least
            distances[np.arange(len(places)), places] = np.inf
            for i in np.flatnonzero((distances.min(axis=1) == least) & (least < np.inf)):
                row = order[part.start + i]
                parents[row] = min(parents[row], order[: part.stop][distances[i] == least[i]].min())

        pairs.map(find, len(pairs), len(pairs), "Peaks")
        delta[order[0]] = delta[order[1:]].max(initial=0)
        return parents, np.sqrt(delta)

    def peaks(self, k: int) -> Array:
        """The k rows of greatest density times distance. The densest row is always the first."""
        ranks = self.gamma.copy()
        ranks[self._order[0]] = np.inf
        return np.lexsort((self.delta == 0, -ranks))[:k]

    def labels(self, peaks: Array) -> Array:
        """Each row takes the label of its nearest denser row."""
        roots = self._parents.copy()
        roots[peaks] = peaks
        while not np.array_equal(higher := roots[roots], roots):
            roots = higher
        numbers = np.empty(len(roots), np.int32)
        numbers[peaks] = np.arange(len(peaks))
        return numbers[roots]

    def halo(self, labels: Array, k: int) -> Array:
        """Which rows are less dense than their cluster's border. The others are its core."""
        pairs = self.pairs

        def find(part: slice) -> Array:
            borders, distances = np.zeros(k), pairs.between(pairs.ids[part], pairs.ids[: part.stop])
            _raise_borders(distances, part.start, self._limit, labels, self.density, borders)
            return borders

        borders = np.max(pairs.map(find, len(pairs), len(pairs), "Halo"), axis=0)
        return np.asarray(self.density < borders[labels])
