"""Which centers are worth scoring for the rows around a point."""

import math
from typing import NamedTuple

import numpy as np

from vqkit.engine.backend import Backend, CenterTable
from vqkit.engine.lloyd import lloyd_in_groups
from vqkit.engine.tiles import Candidates, Tiles, cluster_sizes
from vqkit.kernels.lanes import LANES
from vqkit.kernels.means import measure_gaps
from vqkit.runtime.arrays import Array, spans

_CENTERS_PER_PIVOT = 48
_NARROWEST = 12  # leaves room for the neighbors that a center gains as it moves
# In embeddings, a stray row prefers centers that are farther out than those nearest to its own.
# These are the shares of a center's squared length that may be forgiven; measurement picks one.
_OUTWARD_LEANS = (0.0, 0.4, 0.8)


class Neighborhood(NamedTuple):
    """How many centers to list around each one, and how to rank them."""

    width: int
    lean: float = 0.0


def _tile_blocks(count: int, k: int) -> list[slice]:
    """Whole tiles of rows whose distances to k centers fit in the cache."""
    return spans(count, LANES * max(1, (1 << 13) // k))


def _least(distances: Array, count: int) -> Array:
    """The columns of each line's `count` least values, least first. Overwrites the values."""
    # With the column in its lowest bits, one integer selects both. That is several times faster
    # than argpartition, and the bits that are lost only matter between near ties.
    mask = (1 << (distances.shape[1] - 1).bit_length()) - 1
    keys = distances.view(np.int32)
    keys &= ~mask
    keys |= np.arange(distances.shape[1], dtype=np.int32)
    if count < distances.shape[1] // 2:
        keys.partition(count - 1, axis=1)
        keys = keys[:, :count].copy()
    keys.sort(axis=1)
    return np.asarray(keys[:, :count] & mask)


def closest_centers(probes: Backend, table: CenterTable, count: int) -> Array:
    """For each row of `probes`, its `count` nearest centers among all, nearest first."""
    ids = np.arange(len(probes), dtype=np.int32)

    def rank(part: slice) -> Array:
        return _least(probes.distances(table, ids[part]), count)

    blocks = _tile_blocks(len(ids), len(table.values))
    return np.concatenate(probes.run.map(rank, blocks))


def _inwardness(means: Array) -> Array:
    """How far short of the outermost center's squared length each center's falls."""
    offsets = means - means.mean(axis=0)
    lengths = np.vecdot(offsets, offsets).astype(np.float32)
    return np.asarray(lengths.max() - lengths)


def fit_neighborhood(
    scorer: Backend, means: Array, sources: Array, targets: Array, coverage: float
) -> Neighborhood:
    """Narrow lists in which at least this share of `targets[i]` is around `sources[i]`."""
    lines = np.arange(len(sources), dtype=np.int32)
    table = scorer.table(means)
    probes = scorer.with_points(means[sources])
    inwardness = _inwardness(means)

    def rank(part: slice) -> Array:
        between, local = probes.distances(table, lines[part]), lines[: part.stop - part.start]
        between[local, sources[part]] = -np.inf
        leaning = (between + np.float32(lean) * inwardness for lean in _OUTWARD_LEANS)
        return np.array(
            [(line <= line[local, targets[part], None]).sum(axis=1) for line in leaning]
        )

    ranks = np.hstack(scorer.run.map(rank, _tile_blocks(len(lines), len(means))))
    best = np.sqrt(ranks).mean(axis=1).argmin()
    ordered = np.sort(ranks[best])
    # While scoring a list takes less than fetching a row does, it may as well cover every target.
    cheap = scorer.cost(0) / (scorer.cost(1) - scorer.cost(0))
    needed = max(ordered[int(coverage * (len(lines) - 1))], min(ordered[-1], cheap), _NARROWEST)
    return Neighborhood(min(len(means), 4 * math.ceil(needed / 4)), _OUTWARD_LEANS[best])


def neighbor_lists(scorer: Backend, means: Array, neighborhood: Neighborhood) -> Candidates:
    """For each center: itself, then the `width - 1` that its rows are likeliest to prefer."""
    k, width = len(means), neighborhood.width
    if width >= k:
        return Candidates.own_first(k)
    centers, table = scorer.with_points(means), scorer.table(means)
    ids = np.arange(k, dtype=np.int32)
    bias = np.float32(neighborhood.lean) * _inwardness(means)
    nearby_count = max(768, 8 * width)
    if 2 * nearby_count > k:
        blocks = [(ids[part], ids) for part in _tile_blocks(k, k)]
    else:
        blocks = _local_blocks(centers, means, table, nearby_count)
    lists = np.empty((k, width), np.int32)

    def rank(block: tuple[Array, Array]) -> None:
        members, nearby = block
        distances = centers.distances(table, members, nearby)
        distances += bias[nearby]
        distances[np.arange(len(members)), np.searchsorted(nearby, members)] = -1
        lists[members] = nearby[_least(distances, width)]

    scorer.run.map(rank, blocks)
    return Candidates.of(lists)


def list_gaps(scorer: Backend, means: Array, lists: Array) -> Array:
    """The squared distance of each listed center from the first in its list."""
    lists, gaps = np.ascontiguousarray(lists), np.empty(lists.shape, np.float32)
    parts = scorer.run.split(len(lists), lists.size * scorer.dim / 4)
    scorer.run.map(lambda part: measure_gaps(means, lists[part], gaps[part]), parts)
    return gaps


def group_centers(centers: Backend, means: Array, count: int) -> tuple[Array, Array]:
    """A rough clustering of the centers themselves: its means, the pivots, and its labels."""
    everyone = Tiles.of(np.arange(len(means), dtype=np.int32))
    pivots = means[np.arange(count) * len(means) // count]
    clusters, groups = lloyd_in_groups(centers, everyone, pivots, np.array([count]), passes=3)
    return clusters.means, groups


def _joined(some: Array, others: Array) -> Array:
    """Their sorted union. np.union1d hashes, which takes five times as long."""
    both = np.sort(np.concatenate([some, others]))
    return np.asarray(both[np.diff(both, prepend=-1) > 0])


def _local_blocks(
    centers: Backend, means: Array, table: CenterTable, nearby_count: int
) -> list[tuple[Array, Array]]:
    """Groups of centers, each with the sorted centers around it, to score only those pairs."""
    pivots, groups = group_centers(centers, means, len(means) // _CENTERS_PER_PIVOT)
    around = closest_centers(centers.with_points(pivots), table, nearby_count)
    ordered = Tiles.grouped(np.arange(len(means), dtype=np.int32), groups, len(pivots)).ids
    members = np.split(ordered, np.cumsum(cluster_sizes(groups, len(pivots)))[:-1])
    return [
        (group[part], _joined(nearby, group[part]))
        for group, nearby in zip(members, around, strict=True)
        for part in spans(len(group), 256)
    ]
