"""Synthetic kinds of data on which k-means tends to go wrong, each with a size and a k."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from vqkit.runtime.arrays import Array


class Kind(NamedTuple):
    make: Callable[[Generator, int], Array]
    size: int
    k: int

    def rows(self, count: int | None = None, seed: int = 1) -> Array:
        made = self.make(np.random.default_rng(seed), count or self.size)
        return np.ascontiguousarray(made, np.float32)


def _blobs(
    rng: Generator, count: int, dim: int, blobs: int, skew: float = 0, spreads: float = 0
) -> Array:
    """Blob i has a size in proportion to i^-skew, and a lognormal radius."""
    shares = np.arange(1.0, blobs + 1) ** -skew
    members = rng.choice(blobs, count, p=shares / shares.sum())
    radii = rng.lognormal(0, spreads, blobs)[members, None]
    sites = 5 * rng.normal(size=(blobs, dim))[members]
    rows: Array = sites + radii * rng.normal(size=(count, dim))
    return rows


def _chain(rng: Generator, count: int) -> Array:
    along = 10.0 * rng.integers(100, size=count)
    return rng.normal(np.column_stack([along, 30 * np.sin(along / 40)]))


def _far_rows(rng: Generator, count: int, dim: int, times: float) -> Array:
    rows = rng.normal(size=(count, dim))
    rows[rng.choice(count, 20, replace=False)] *= times
    return rows


def _sentinels(rng: Generator, count: int) -> Array:
    return np.where(rng.random((count, 20)) < 0.001, -9999, rng.normal(size=(count, 20)))


def _rare_color(rng: Generator, count: int) -> Array:
    pixels = rng.normal(235, 2, (count, 3))
    pixels[rng.choice(count, max(1, count // 10_000), replace=False)] += (-35, -215, -215)
    return pixels.round()


def _nested(rng: Generator, count: int, dim: int, branches: int, levels: int) -> Array:
    """Clumps within clumps, each level a quarter as wide as the one above."""
    leaves, rows = rng.integers(branches**levels, size=count), rng.normal(size=(count, dim))
    for level in range(levels):
        nodes = rng.normal(size=(branches ** (levels - level), dim))
        rows += 4.0 ** (level + 1) * nodes[leaves // branches**level]
    return rows


def _towns(rng: Generator, count: int) -> Array:
    """Latitudes and longitudes, in towns of very uneven size."""
    shares = 1 / np.arange(1, 2001)
    towns = rng.choice(2000, count, p=shares / shares.sum())
    sites = rng.uniform((36, -10), (60, 30), (2000, 2))
    return sites[towns] + (0.1 * np.sqrt(shares))[towns, None] * rng.normal(size=(count, 2))


def _counts(rng: Generator, count: int) -> Array:
    """Word counts of documents of uneven length."""
    topics = rng.dirichlet(np.full(200, 0.05), 30)
    lengths = rng.lognormal(3.5, 1, (count, 1))
    return rng.poisson(lengths * topics[rng.integers(30, size=count)])


def _mixed_scales(rng: Generator, count: int) -> Array:
    return _blobs(rng, count, 16, 40) * np.geomspace(1e-3, 1e3, 16) + 1e4


def _near_duplicates(rng: Generator, count: int) -> Array:
    originals = rng.normal(size=(5000, 48))
    return originals[rng.zipf(1.3, count) % 5000] + 0.01 * rng.normal(size=(count, 48))


def _rare_clumps(rng: Generator, count: int) -> Array:
    """Tight blobs, and ten more of five rows each, which lie no farther out than the others."""
    sites = 100 * rng.normal(size=(60, 12))
    members = rng.integers(50, size=count)
    members[rng.choice(count, 50, replace=False)] = np.repeat(np.arange(50, 60), 5)
    return sites[members] + rng.normal(size=(count, 12))


def _uneven_lengths(rng: Generator, count: int) -> Array:
    return (_blobs(rng, count, 48, 200) + 3 * rng.normal(size=(count, 48))) * rng.lognormal(
        0, 0.8, (count, 1)
    )


def _surface(rng: Generator, count: int) -> Array:
    """A curved sheet in 128 columns."""
    return np.asarray(np.sin(rng.random((count, 2)) @ rng.normal(0, 3, (2, 128))))


def _walks(rng: Generator, count: int) -> Array:
    """Tracks with rare long jumps, in the order in which they were recorded."""
    return np.cumsum(rng.standard_cauchy((count, 3)), axis=0)


def _categories(rng: Generator, count: int) -> Array:
    """Four one-hot columns with uneven values, so that many rows are equal."""
    return np.hstack([np.eye(width)[rng.zipf(1.5, count) % width] for width in (3, 7, 12, 30)])


def _ledger(rng: Generator, count: int) -> Array:
    """An age, a year, a flag, and two amounts that are often 0."""
    amounts = rng.lognormal(9, 1.2, (count, 2)) * (rng.random((count, 2)) < 0.6)
    facts = rng.integers((18, 1990, 0), (90, 2027, 2), (count, 3))
    return np.hstack([facts, amounts])


def _needles(rng: Generator, count: int) -> Array:
    """Long thin clusters that point every way."""
    members = rng.integers(40, size=count)
    along = rng.normal(size=(count, 1)) * rng.normal(size=(40, 24))[members]
    return np.asarray(
        3 * rng.normal(size=(40, 24))[members] + 2 * along + rng.normal(0, 0.1, along.shape)
    )


def _haystack(rng: Generator, count: int) -> Array:
    """Noise, with 30 small tight groups at its edge."""
    rows = rng.normal(size=(count, 96))
    grouped = rng.random(count) < 0.02
    rows[grouped] = (
        rows[grouped] / 10 + 2.5 * rng.normal(size=(30, 96))[rng.integers(30, size=grouped.sum())]
    )
    return rows


def _shells(rng: Generator, count: int) -> Array:
    directions = rng.normal(size=(count, 8))
    radii = 3.0 ** rng.integers(4, size=(count, 1))
    return np.asarray(radii * directions / np.linalg.norm(directions, axis=1, keepdims=True))


def _lattice(rng: Generator, count: int) -> Array:
    return rng.integers(12, size=(count, 3)) + rng.normal(0, 0.05, (count, 3))


def _bits(rng: Generator, count: int) -> Array:
    """Hashes of 256 bits, each a noisy copy of one of 500."""
    originals = rng.random((500, 256)) < 0.5
    return np.asarray(originals[rng.integers(500, size=count)] ^ (rng.random((count, 256)) < 0.15))


KINDS = {
    "10 blobs": Kind(lambda rng, n: _blobs(rng, n, 128, 10), 50_000, 10),
    "20 blobs": Kind(lambda rng, n: _blobs(rng, n, 16, 20), 100_000, 20),
    "uneven blobs": Kind(lambda rng, n: _blobs(rng, n, 24, 60, skew=1.5), 100_000, 60),
    "a chain of blobs": Kind(_chain, 100_000, 100),
    "20 rows × 100": Kind(lambda rng, n: _far_rows(rng, n, 33, 100), 20_000, 128),
    "20 rows × 10,000": Kind(lambda rng, n: _far_rows(rng, n, 21, 1e4), 200_000, 64),
    "-9999 for missing": Kind(_sentinels, 50_000, 64),
    "a rare color": Kind(_rare_color, 1_000_000, 8),
    "lognormal": Kind(lambda rng, n: rng.lognormal(0, 2, (n, 4)), 300_000, 16),
    "1,000 blobs": Kind(lambda rng, n: _blobs(rng, n, 64, 1000, skew=0.5), 50_000, 1000),
    "30 blobs in 5 clusters": Kind(lambda rng, n: _blobs(rng, n, 6, 30), 100_000, 5),
    "uneven spreads": Kind(lambda rng, n: _blobs(rng, n, 32, 100, spreads=1), 50_000, 100),
    "nested clumps": Kind(lambda rng, n: _nested(rng, n, 16, 6, 4), 60_000, 300),
    "towns": Kind(_towns, 100_000, 512),
    "counts": Kind(_counts, 30_000, 50),
    "mixed scales": Kind(_mixed_scales, 60_000, 200),
    "near-duplicates": Kind(_near_duplicates, 60_000, 256),
    "rare clumps": Kind(_rare_clumps, 400_000, 60),
    "uneven lengths": Kind(_uneven_lengths, 40_000, 256),
    "heavy tails": Kind(lambda rng, n: rng.standard_t(2.5, (n, 24)), 50_000, 100),
    "no structure": Kind(lambda rng, n: rng.normal(size=(n, 256)), 20_000, 256),
    "a line": Kind(lambda rng, n: rng.normal(size=(n, 1)), 100_000, 64),
    "a square": Kind(lambda rng, n: rng.random((n, 2)), 60_000, 1024),
    "a bell in 3-D": Kind(lambda rng, n: rng.normal(size=(n, 3)), 50_000, 2048),
    "a curved sheet": Kind(_surface, 40_000, 400),
    "tracks with jumps": Kind(_walks, 200_000, 150),
    "categories": Kind(_categories, 80_000, 40),
    "a ledger": Kind(_ledger, 250_000, 24),
    "needles": Kind(_needles, 60_000, 120),
    "groups in noise": Kind(_haystack, 100_000, 48),
    "shells": Kind(_shells, 50_000, 700),
    "a lattice": Kind(_lattice, 70_000, 1728),
    "noisy hashes": Kind(_bits, 25_000, 500),
    "rectified units": Kind(lambda rng, n: (_blobs(rng, n, 300, 50) - 6).clip(0) ** 2, 30_000, 3),
    "two of many blobs": Kind(lambda rng, n: _blobs(rng, n, 10, 12, skew=1), 200_000, 2),
    "deep nesting": Kind(lambda rng, n: _nested(rng, n, 4, 3, 8), 40_000, 4096),
    "Pareto": Kind(lambda rng, n: rng.pareto(1.2, (n, 14)), 150_000, 36),
}
