"""A back end in plain float64 NumPy, to check the fast ones against."""

from dataclasses import dataclass, replace

import numpy as np

import vqkit


@dataclass(frozen=True)
class NumpyBackend(vqkit.Backend):
    rows: np.ndarray
    weights: np.ndarray
    frame: vqkit.Frame
    run: vqkit.Run
    name = "numpy"

    @classmethod
    def like(cls, scorer):
        """The rows exactly as another back end holds them."""
        rows = scorer.points(scorer.all_ids()).astype(np.float64)
        return cls(rows, scorer.weights, scorer.frame, scorer.run)

    def __len__(self):
        return len(self.rows)

    def cost(self, width):
        return 1e4 + self.dim * width

    def points(self, ids):
        return self.rows[ids]

    def take(self, ids, weights=None):
        own = self.weights[ids] if len(self.weights) else self.weights
        return replace(self, rows=self.rows[ids], weights=own if weights is None else weights)

    def with_points(self, points):
        return replace(self, rows=np.array(points, np.float64), weights=self.weights[:0])

    def table(self, means):
        pole, radius = self.sphere
        lengths = np.linalg.norm(means - pole, axis=1, keepdims=True)
        centers = pole + (means - pole) * radius / lengths if radius else means.copy()
        return vqkit.CenterTable(centers, np.zeros((len(means), 3)))

    def distances(self, table, ids, centers=None):
        listed = table.values if centers is None else table.values[centers]
        return np.square(self.rows[ids, None] - listed).sum(axis=2).astype(np.float32)

    def nearest(self, table, tiles, candidates=None, factors=None, batch=0, out=None):
        k, found = len(table.values), out or vqkit.Found.empty(len(tiles.ids))
        lists, widths = candidates or vqkit.Candidates.of(np.arange(k)[None])
        for tile in range(*tiles.batch(batch).indices(len(tiles.groups))):
            places, group = tiles.places(slice(tile, tile + 1)), tiles.groups[tile]
            listed = lists[group, : widths[group] if tiles.widths is None else tiles.widths[tile]]
            distances = self.distances(table, tiles.ids[places], listed)
            scores = distances * (1 if factors is None else factors[listed])
            found.labels[places] = listed[scores.argmin(axis=1)]
            found.first_distances[places] = distances[:, 0]
            scores[:, 0] = distances[:, 0] = np.inf
            found.rivals[places] = listed[scores.argmin(axis=1)]
            found.rival_distances[places] = distances[range(len(scores)), scores.argmin(axis=1)]
        return found

    def absorb(self, clusters, ids, labels, table=None):
        means, masses, errors = clusters
        weights = np.ones(len(ids)) * self.weights_of(ids)
        for j in np.unique(labels):
            points = np.vstack([means[j], self.rows[ids[labels == j]]])
            shares = np.append(masses[j], weights[labels == j])
            means[j], masses[j] = np.average(points, axis=0, weights=shares), shares.sum()
            errors[j] += shares @ np.square(points - means[j]).sum(axis=1)
        if table is not None:
            table.values[:] = self.table(means).values

    def move(self, ids, found, labels, clusters, sizes):
        (means, masses, _), total = clusters, 0.0
        for row, target, own, other in zip(ids, *found[1:], strict=True):
            point, source, weight = self.rows[row], labels[row], float(self.weights_of(row))
            if sizes[source] == 1 or source == target:
                continue
            leaving = weight * masses[source] / (masses[source] - weight)
            joining = weight * masses[target] / (masses[target] + weight)
            gain = leaving * np.square(point - means[source]).sum()
            gain -= joining * np.square(point - means[target]).sum()
            if gain > 0 and joining * other < leaving * own:
                for j, change in ((source, -weight), (target, weight)):
                    masses[j] += change
                    sizes[j] += np.sign(change)
                    means[j] += change / masses[j] * (point - means[j])
                labels[row], total = target, total + gain
        return total

    def draw_starts(self, tiles, most, draws):
        groups, chosen = tiles.row_groups(), []
        points, weights = self.rows[tiles.ids], np.ones(len(groups)) * self.weights_of(tiles.ids)
        claims, picked = np.where(most > 0, np.inf, -1.0), np.zeros(len(most))
        distances = np.ones(len(groups))
        for line in draws:
            own = np.flatnonzero(groups == (group := claims.argmax()))
            running = np.cumsum(distances[own] * weights[own])
            tried = own[
                np.searchsorted(running, line * running[-1], "right").clip(max=len(own) - 1)
            ]
            after = np.square(points[tried, None] - points[own]).sum(axis=2)
            after = np.minimum(after, distances[own]) if picked[group] else after
            best = (after @ weights[own]).argmin()
            distances[own] = after[best]
            chosen.append(tried[best])
            picked[group] += 1
            is_full = picked[group] == most[group]
            claims[group] = -1 if is_full else after[best] @ weights[own] / picked[group]
        return np.array(chosen, np.int32)
