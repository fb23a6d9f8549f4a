"""Which rows are scored against which centers."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from vqkit.errors import InputError, whole_number
from vqkit.kernels.grouping import count_labels, lay_out_tiles
from vqkit.kernels.lanes import LANES
from vqkit.runtime.arrays import Array


def cluster_sizes(labels: Array, k: int) -> Array:
    """The number of rows with each label, from 0 to k - 1."""
    labels, sizes = np.asarray(labels), np.zeros(whole_number("k", k, least=0), np.int64)
    if labels.ndim != 1 or labels.dtype.kind not in "iu" or not count_labels(labels, sizes):
        raise InputError(f"labels must be a list of whole numbers from 0 to {k - 1}")
    return sizes


class Candidates(NamedTuple):
    """For each group g of rows, the centers `lists[g, : widths[g]]`."""

    lists: Array
    widths: Array

    @classmethod
    def of(cls, lists: Array) -> "Candidates":
        """Lists that are all full."""
        widths = np.full(len(lists), lists.shape[1], np.int32)
        return cls(np.ascontiguousarray(lists, np.int32), widths)

    @classmethod
    def own_first(cls, k: int) -> "Candidates":
        """For each of k centers: itself, then all the others."""
        return cls.of((np.arange(k)[:, None] + np.arange(k)) % k)

    @classmethod
    def ranges(cls, counts: Array) -> "Candidates":
        """The first `counts[0]` centers for group 0, the next `counts[1]` for 1, and so on."""
        lists = (np.cumsum(counts) - counts)[:, None] + np.arange(counts.max())
        lists = np.minimum(lists, counts.sum() - 1)  # unused places, which checks also read
        return cls(lists.astype(np.int32), counts.astype(np.int32))


@dataclass(frozen=True)
class Tiles:
    """Rows in the order of work: in batches of tiles, each up to 16 rows of one group."""

    ids: Array
    starts: Array
    """Tile t holds `ids[starts[t] : starts[t + 1]]`."""
    groups: Array
    batch_starts: Array
    """Batch b holds the tiles from `batch_starts[b]` up to `batch_starts[b + 1]`."""
    widths: Array | None = None
    """How many of its group's candidates each tile is scored against, if not all."""

    @classmethod
    def of(cls, ids: Array) -> "Tiles":
        """These int32 rows in their order, all in group 0."""
        count = -(-len(ids) // LANES)
        starts = np.arange(0, (count + 1) * LANES, LANES, dtype=np.int32)
        starts[-1] = len(ids)
        return cls(ids, starts, np.zeros(count, np.int32), np.array([0, count], np.int32))

    @classmethod
    def grouped(
        cls, ids: Array, groups: Array, count: int, batches: int = 1, phases: Array | None = None
    ) -> "Tiles":
        """Row `ids[i]` in group `groups[i]`, of `count`. Each group keeps its rows' order."""
        sizes = cluster_sizes(groups, count)
        if len(ids) != len(groups):
            raise InputError(f"there must be {len(ids):,} labels, not {len(groups):,}")
        tiles = int(((sizes + (LANES - 1)) // LANES).sum())
        ordered, batch_starts = np.empty_like(ids), np.zeros(batches + 1, np.int32)
        starts, tile_groups = np.empty(tiles + 1, np.int32), np.empty(tiles, np.int32)
        phases = np.zeros(count) if phases is None else phases
        lay_out_tiles(ids, groups, sizes, phases, ordered, starts, tile_groups, batch_starts)
        return cls(ordered, starts, tile_groups, batch_starts)

    @classmethod
    def of_groups(cls, members: list[Array]) -> "Tiles":
        """The int32 rows `members[g]` in group g."""
        groups = np.repeat(np.arange(len(members), dtype=np.int32), list(map(len, members)))
        return cls.grouped(np.concatenate(members), groups, len(members))

    def batch(self, number: int) -> slice:
        """A batch's tiles."""
        return slice(int(self.batch_starts[number]), int(self.batch_starts[number + 1]))

    def places(self, tiles: slice) -> slice:
        """Where some tiles' rows lie in `ids`."""
        return slice(int(self.starts[tiles.start]), int(self.starts[tiles.stop]))

    def by_row(self, values: Array) -> Array:
        """Values that are listed like `ids`, which hold every row once, in the rows' order."""
        ordered = np.empty_like(values)
        ordered[self.ids] = values
        return ordered

    def row_groups(self) -> Array:
        """The group of each row in `ids`."""
        return np.repeat(self.groups, self.starts[1:] - self.starts[:-1])


class Found(NamedTuple):
    """What a scan found for each row of `Tiles.ids`. Distances are squared, in working units."""

    labels: Array
    rivals: Array
    """The best candidate apart from the first."""
    first_distances: Array
    rival_distances: Array

    @classmethod
    def empty(cls, count: int) -> "Found":
        """Room for the results of `count` rows."""
        return cls(*np.empty((2, count), np.int32), *np.empty((2, count), np.float32))

    def distances(self) -> Array:
        """To the nearer of the first candidate and the rival."""
        nearer: Array = np.minimum(self.first_distances, self.rival_distances)
        return nearer
