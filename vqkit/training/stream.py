"""Drawing a training sample from a stream of unknown length, in one pass.

It is priority sampling (Duffield, Lund and Thorup, 2007), by the importance of a lightweight
coreset (Bachem, Lucic and Krause, 2018): 1, plus the row's squared distance from the mean over the
mean of those. Each row draws a number once, and stays while that is under its chance. The chance
only ever falls, so its inverse is an unbiased weight, though the mean moves as rows arrive.
"""

import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from vqkit.runtime.arrays import Array, row_blocks
from vqkit.runtime.run import Run
from vqkit.vectors.base import ArrayVectors, Vectors
from vqkit.vectors.mapped import spool_rows
from vqkit.vectors.shards import Shards
from vqkit.vectors.space import lengths, unit_rows

_GROWTH = 1.5  # the rows are thinned when they have grown by this much
_PART_BYTES = 1 << 24
_BLOCK_VALUES = 1 << 17  # so that the passes over a block find it in the cache


class StreamSample(NamedTuple):
    rows: Vectors
    weights: Array | None
    """None if every row was kept."""
    total: int
    """The number of rows in the whole stream."""


def stream_sample_size(k: int, sample: int | str | None) -> int:
    """Twice the rows that training will draw, which is 256 a center, and as many for codes."""
    return 2 * (int(sample) if sample is not None else 256 * max(k, 256))


def sample_stream(
    batches: Iterator[Vectors], size: int, by_direction: bool, run: Run
) -> StreamSample:
    """At least `size` rows, or all. They don't depend on the batches' sizes, or on the memory.

    Args:
        by_direction: Whether only a row's direction counts, as under cosine.
    """
    first = next(batches)
    # Under a limit, training needs as much again. Rows that don't fit go to a temporary file.
    room = run.memory.room() / 2 - 4 * size * first.dim * (run.memory.limit is not None)
    reservoir = _Reservoir(size, _Spread(first.dim, by_direction), _Store(first, room))
    rng = run.child("stream").rng
    for block in _even_blocks(itertools.chain([first], batches), first.dim):
        reservoir.offer(block, 1 - rng.random(len(block)))
    sample = reservoir.sample()
    run.memory.reserve(reservoir.held_bytes * (run.memory.limit is not None), "the stream's sample")
    sample.rows.feature_names = first.feature_names
    return sample


def _even_blocks(batches: Iterable[Vectors], dim: int) -> Iterator[Array]:
    """The rows as checked float32, cut anew. Each block is valid until the next."""
    block, filled = np.empty((max(64, _BLOCK_VALUES // dim), dim), np.float32), 0
    for batch in batches:
        start = 0
        while start < len(batch):
            count = min(len(batch) - start, len(block) - filled)
            block[filled : filled + count] = batch.read(slice(start, start + count))
            start, filled = start + count, (filled + count) % len(block)
            if not filled:
                yield block
    if filled:
        yield block[:filled]


class _Spread:
    """The mean of the rows so far, and their squared distances from it."""

    def __init__(self, dim: int, by_direction: bool) -> None:
        self.count, self._by_direction = 0, by_direction
        self._mean, self._squares = np.zeros(dim), 0.0

    def add(self, block: Array) -> Array:
        """Count these rows in, and give their importance."""
        points = unit_rows(block) if self._by_direction else block
        before, self.count = self.count, self.count + len(block)
        move = (points.sum(axis=0, dtype=np.float64) - len(block) * self._mean) / self.count
        self._mean += move
        squares = self._squared_distances(points)
        self._squares += before * float(move @ move) + float(squares.sum())
        return self._importance(squares)

    def importance(self, block: Array) -> Array:
        points = unit_rows(block) if self._by_direction else block
        return self._importance(self._squared_distances(points))

    def _squared_distances(self, points: Array) -> Array:
        with np.errstate(over="ignore"):
            distances = lengths(points - self._mean.astype(np.float32))
        return np.square(np.minimum(distances, 1e40))

    def _importance(self, squares: Array) -> Array:
        return 1 + squares * (self.count / self._squares if self._squares else 0)


class _Store:
    """Rows in parts, which lie in memory while there is room, and then on disk."""

    def __init__(self, like: Vectors, room: float) -> None:
        self._name, self._dim, self._room = like.name, like.dim, room
        self._parts: list[Vectors] = []
        self._loose: list[Array] = []
        self.held_bytes = self._loose_bytes = 0

    def append(self, rows: Array) -> None:
        self._loose.append(rows)
        self._loose_bytes += rows.nbytes
        if self._loose_bytes >= _PART_BYTES:
            self._close_part()

    def _close_part(self) -> None:
        if not self._loose_bytes:
            return
        if self.held_bytes + self._loose_bytes <= self._room:
            self._parts.append(ArrayVectors(np.concatenate(self._loose), self._name))
            self.held_bytes += self._loose_bytes
        else:
            self._parts.append(spool_rows(self._loose, self._dim, np.float32, self._name))
        self._loose, self._loose_bytes = [], 0

    def rows(self) -> Vectors:
        self._close_part()
        return Shards(self._parts, self._name)

    def keep(self, wanted: Array) -> None:
        """Drop the rows that aren't wanted. Each old part goes as soon as it is read."""
        self._close_part()
        old, self._parts, start = self._parts[::-1], [], 0
        while old:
            part = old.pop()
            self.held_bytes -= 4 * len(part) * self._dim * isinstance(part, ArrayVectors)
            self.append(part.gather(np.flatnonzero(wanted[start : start + len(part)])))
            start += len(part)


class _Reservoir:
    def __init__(self, size: int, spread: _Spread, store: _Store) -> None:
        self._size, self._spread, self._store = size, spread, store
        self._threshold, self._count = 1.0, 0  # no importance is under 1, so all rows stay at first
        self._draws: list[Array] = []
        self._chances: list[Array] = []

    @property
    def held_bytes(self) -> int:
        return self._store.held_bytes

    def offer(self, block: Array, draws: Array) -> None:
        chances = np.minimum(self._spread.add(block) / self._threshold, 1)
        admitted = np.flatnonzero(draws <= chances)
        self._store.append(block.take(admitted, axis=0))
        self._draws.append(draws[admitted])
        self._chances.append(chances[admitted])
        self._count += len(admitted)
        if self._count > _GROWTH * self._size:
            self._thin()

    def _thin(self) -> None:
        """Judge all rows again, since one that came early may only now prove to be far."""
        rows, draws = self._store.rows(), np.concatenate(self._draws)
        blocks = row_blocks(*rows.shape)
        importance = np.concatenate([self._spread.importance(rows.gather(b)) for b in blocks])
        del rows
        priorities = importance / draws
        self._threshold = float(np.partition(priorities, -self._size - 1)[-self._size - 1])
        chances = np.minimum(np.concatenate(self._chances), importance / self._threshold)
        wanted = priorities > self._threshold
        self._store.keep(wanted)
        self._draws, self._chances = [draws[wanted]], [chances[wanted]]
        self._count = len(self._draws[0])

    def sample(self) -> StreamSample:
        is_whole = self._count == self._spread.count
        weights = None if is_whole else 1 / np.concatenate(self._chances)
        return StreamSample(self._store.rows(), weights, self._spread.count)
