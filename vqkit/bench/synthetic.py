"""Seeded synthetic data."""

from collections.abc import Callable
from typing import Any

import numpy as np

from vqkit.errors import optional_module
from vqkit.runtime.arrays import Array, spans
from vqkit.vectors.csr import Csr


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


def documents(count: int, terms: int, topics: int = 300) -> Any:
    """Unit-length tf-idf rows, as a SciPy CSR array, of texts with about 150 words.

    Words follow Zipf's law. Over half of a text's are common to all texts. The others come from
    its topic, that topic's broader field, and a second topic, each with 2,000 words of its own.
    """
    rng, fields = np.random.default_rng(0), max(1, topics // 10)
    own_words = rng.integers(terms // 200, terms, size=(topics + fields, 2000), dtype=np.int32)
    first, second = rng.choice(topics, (2, count), p=rng.dirichlet(np.full(topics, 2.0)))
    sources, sizes = (
        np.stack([first, topics + first % fields, second]),
        rng.lognormal(4.8, 0.6, count),
    )
    sparse, parts = optional_module("scipy.sparse", "sklearn"), []
    for part in spans(count, 1 << 14):
        texts = np.repeat(
            np.arange(part.stop - part.start, dtype=np.int32), sizes[part].astype(int)
        )
        kinds = rng.choice(4, len(texts), p=[0.17, 0.15, 0.08, 0.6])
        ranks = (np.where(kinds == 3, terms, 2000) ** rng.random(len(texts))).astype(np.int32) - 1
        topical = own_words[sources[kinds % 3, part.start + texts], ranks % 2000]
        entries = np.ones(len(texts), np.float32), (texts, np.where(kinds == 3, ranks, topical))
        parts.append(sparse.csr_array(entries, (part.stop - part.start, terms)))
    return tf_idf(sparse.vstack(parts, "csr"))


def tf_idf(counts: Any) -> Any:
    """A CSR array of term counts, as tf-idf rows of length 1."""
    rows = counts.astype(np.float32)
    frequencies = np.maximum(np.bincount(rows.indices, minlength=rows.shape[1]), 1)
    rows.data *= np.log(rows.shape[0] / frequencies, dtype=np.float32)[rows.indices]
    rows.data = Csr(
        rows.indptr.astype(np.int64), rows.indices, rows.data, rows.shape[1]
    ).unit.values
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
