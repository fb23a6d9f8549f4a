"""Seeded synthetic data."""

from collections.abc import Callable

import numpy as np

from vqkit.runtime.arrays import Array, spans


class Topics:
    """Rows like embeddings: topics of uneven size within broader fields, in a space of low rank."""

    def __init__(self, dim: int, topics: int = 2000) -> None:
        rng, rank = np.random.default_rng(0), min(dim, 48)
        fields = rng.normal(size=(max(1, topics // 40), rank))
        self._topics = (
            fields[rng.integers(len(fields), size=topics)] + 0.7 * rng.normal(size=(topics, rank))
        ).astype(np.float32)
        self._shares = rng.dirichlet(np.full(topics, 2.0))
        self._basis = (
            rng.normal(size=(rank, dim)) / np.sqrt(np.arange(1, rank + 1))[:, None]
        ).astype(np.float32)

    def rows(self, count: int, seed: int) -> Array:
        rng, rows = np.random.default_rng(seed), np.empty((count, self._basis.shape[1]), np.float32)
        for part in spans(count, 1 << 14):
            latent = self._topics[rng.choice(len(self._topics), len(rows[part]), p=self._shares)]
            latent += np.float32(0.7) * rng.standard_normal(latent.shape, np.float32)
            np.matmul(latent, self._basis, out=rows[part])
            rows[part] += rng.random(rows[part].shape, np.float32) - np.float32(0.5)
        return rows


def _blobs(rng: np.random.Generator, count: int, dim: int, blobs: int, spread: float) -> Array:
    return rng.normal(size=(blobs, dim))[rng.integers(blobs, size=count)] + spread * rng.normal(
        size=(count, dim)
    )


AWKWARD: dict[str, Callable[[np.random.Generator, int], Array]] = {
    "rows of uneven length": lambda rng, n: (
        _blobs(rng, n, 48, 200, 0.7) * rng.lognormal(0, 0.8, (n, 1))
    ),
    "heavy tails": lambda rng, n: _blobs(rng, n, 48, 100, 0) + rng.standard_t(3, (n, 48)),
    "near-duplicates": lambda rng, n: (
        rng.normal(size=(5000, 48))[rng.zipf(1.3, n) % 5000] + 0.01 * rng.normal(size=(n, 48))
    ),
    "a few huge columns": lambda rng, n: (
        _blobs(rng, n, 48, 100, 0.5) * np.where(np.arange(48) < 3, 300, 1)
    ),
    "tight clusters far apart": lambda rng, n: 1000 * _blobs(rng, n, 48, 50, 0.001),
    "no structure": lambda rng, n: rng.normal(size=(n, 256)),
    "2-D, uniform": lambda rng, n: rng.random((n, 2)),
    "2-D, clumpy": lambda rng, n: _blobs(rng, n, 2, 60, 0.05),
}
