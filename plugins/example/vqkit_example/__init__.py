"""A vqkit plugin package. vqkit finds it by the entry point in pyproject.toml."""

from dataclasses import dataclass

import numpy as np

import vqkit
from vqkit import Array, Partition, Rows, Run, option


@dataclass(frozen=True)
class FarthestFirst:
    """From a random row on, keep adding the row farthest from all centers (Gonzalez, 1985)."""

    def seed(self, rows: Rows, k: int, run: Run) -> Partition:
        points, chosen = rows.array(), [int(run.rng.integers(len(rows)))]
        distances = np.full(len(rows), np.inf)
        while len(chosen) < k:
            distances = np.minimum(distances, rows.nearest(points[chosen[-1:]])[1])
            chosen.append(int(distances.argmax()))
        return Partition(centers=points[chosen])


@dataclass(frozen=True)
class MiniBatch:
    """Move each center to the running mean of its rows in small random batches (Sculley, 2010)."""

    passes: int = option(5, "passes over the rows", least=1)
    batch: int = option(1024, "rows in a batch", least=1)

    def refine(self, rows: Rows, k: int, seeder: vqkit.Seeder, run: Run) -> Partition:
        centers = seeder.seed(rows, k, run).centers_for(rows, k).astype(np.float64)
        masses, history = np.zeros(k), []
        for _ in range(self.passes):
            order = run.rng.permutation(len(rows))
            for part in vqkit.spans(len(rows), self.batch):
                batch = rows.take(order[part])
                sums = batch.sums(batch.nearest(centers)[0], k)
                masses += sums.masses
                centers += (sums.masses / masses.clip(1e-30))[:, None] * (sums.means - centers)
            history.append(float(np.average(rows.nearest(centers)[1], weights=rows.weights)))
        return Partition(centers=centers, history=history)


@dataclass(frozen=True)
class Mahalanobis:
    """Euclidean distance after the columns are decorrelated and given a variance of 1."""

    sample: int = option(10_000, "rows to estimate the covariance from", least=2)

    def fit(self, vectors: vqkit.Vectors, weights: Array | None, run: Run) -> vqkit.Space:
        ids = run.rng.choice(len(vectors), min(self.sample, len(vectors)), replace=False)
        points = vectors.read(ids).astype(np.float64)
        variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(points.T, bias=True)))
        variances = variances.clip(max(variances.max(), 1e-30) * 1e-9)
        return vqkit.Space(shift=points.mean(axis=0), matrix=(axes / np.sqrt(variances)).T)


@vqkit.hookimpl
def vqkit_seeders() -> dict[str, type[vqkit.Seeder]]:
    return {"farthest-first": FarthestFirst}


@vqkit.hookimpl
def vqkit_refiners() -> dict[str, type[vqkit.Refiner]]:
    return {"mini-batch": MiniBatch}


@vqkit.hookimpl
def vqkit_metrics() -> dict[str, type[vqkit.Metric]]:
    return {"mahalanobis": Mahalanobis}
