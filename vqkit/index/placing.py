"""Deciding which lists each row goes in: its nearest, perhaps a second, and never a full one."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from vqkit.codebook.codec import Codec
from vqkit.engine.backend import CenterTable
from vqkit.engine.balancing import BYTES_PER_ROW, labels_within
from vqkit.engine.labelling.placer import Placer, plan_placing
from vqkit.engine.neighbors import Neighborhood, list_gaps, neighbor_lists
from vqkit.engine.scorer import Scorer
from vqkit.engine.tiles import Tiles
from vqkit.errors import InputError
from vqkit.index.store.settings import Settings
from vqkit.kernels.spill import scan_seconds
from vqkit.runtime.arrays import Array, spans
from vqkit.runtime.faiss_loader import serial_faiss
from vqkit.runtime.run import Run
from vqkit.vectors.base import ArrayVectors, Vectors
from vqkit.vectors.space import unit_rows
from vqkit.vectors.views import Subset
from vqkit.workers.local import Workers

FEW_ROWS = 128
"""Up to here, asking faiss's quantizer is quicker than preparing for a batch."""

_FEWEST_SECONDS, _MOST_SECONDS = 64, 1024  # near centers, among which a second list is chosen


class Placement(NamedTuple):
    firsts: Array
    seconds: Array | None = None
    """-1 for a row without a copy."""
    losses: Array | None = None
    """How poorly each row's second list serves it."""

    def homes(self, rows: Array) -> list[Array]:
        """These rows' first lists and, if there are copies, their second ones."""
        return [lists[rows] for lists in self[:2] if lists is not None]


@dataclass(frozen=True)
class _Seconds:
    """What finding second lists needs, in a placer's working units."""

    table: CenterTable
    lists: Array
    gaps: Array

    @classmethod
    def of(cls, scorer: Scorer, centers: Array) -> "_Seconds":
        means = scorer.means_at(centers)
        count = min(_MOST_SECONDS, max(_FEWEST_SECONDS, (1 << 24) // len(means)))
        lists = neighbor_lists(scorer, means, Neighborhood(count)).lists
        return cls(scorer.table(means), lists, list_gaps(scorer, means, lists))

    def find(self, scorer: Scorer, labels: Array) -> tuple[Array, Array]:
        tiles = Tiles.grouped(np.arange(len(labels), dtype=np.int32), labels, len(self.lists))
        seconds, losses = np.empty(len(labels), np.int32), np.empty(len(labels), np.float32)

        def scan(part: slice) -> None:
            scan_seconds(
                scorer.values,
                scorer.norms,
                tiles.ids,
                tiles.starts[part.start : part.stop + 1],
                tiles.groups[part],
                self.table.values,
                self.table.terms,
                self.lists,
                self.gaps,
                seconds,
                losses,
            )

        scorer.run.map(
            scan,
            scorer.run.split(len(tiles.groups), len(labels) * scorer.cost(self.lists.shape[1]), 4),
        )
        return seconds, losses


def _place_block(
    codec: Codec, placer: Placer, seconds: _Seconds | None, block: Vectors, run: Run
) -> Placement:
    view = codec.label_view(block)
    if seconds is None:
        return Placement(placer.labels(view, run))
    labels, scorer = placer.scored(view, run)
    return Placement(labels, *seconds.find(scorer, labels))


def place_rows(codec: Codec, vectors: Vectors, with_seconds: bool, workers: Workers) -> Placement:
    """Every row's nearest list and, if asked, its best second one."""
    centers, count = codec.label_centers, len(vectors)
    placer, seconds = plan_placing(codec.label_view(vectors), centers, workers), None
    if with_seconds and len(centers) > 1:
        seconds = _Seconds.of(placer.scored(ArrayVectors(centers[:1]), workers.run)[1], centers)
    kinds = (np.int32, np.int32, np.float32)[: 1 if seconds is None else 3]
    columns, blocks = [np.empty(count, kind) for kind in kinds], placer.blocks(count)
    found = workers.map_blocks(
        partial(_place_block, codec, placer, seconds), vectors, blocks, "Placing"
    )
    for rows, part in zip(blocks, found, strict=True):
        for column, values in zip(columns, part, strict=False):
            column[rows] = np.asarray(values)
    return Placement(*columns)


def place_few(codec: Codec, rows: Array, with_seconds: bool, run: Run) -> Placement:
    """Like `place_rows`, without its work on all pairs of centers."""
    task = partial(_place_by_quantizer, codec, with_seconds and len(codec.centers) > 1)
    columns = zip(*run.map(task, [rows[part] for part in spans(len(rows), FEW_ROWS)]), strict=True)
    return Placement(*(np.concatenate(parts) for parts in columns if parts[0] is not None))


def _place_by_quantizer(codec: Codec, with_seconds: bool, rows: Array) -> Placement:
    layers, core = codec.layers, codec.layers.core
    points, count = layers.transform(rows), _FEWEST_SECONDS if with_seconds else 4
    with serial_faiss():
        near = core.quantizer.search(points, min(core.nlist, count))[1]
    near = np.where(near < 0, near[:, :1].clip(0), near)
    centers = codec.centers[near]
    if layers.inner_product:
        points = unit_rows(points)
        centers = unit_rows(centers.reshape(-1, core.d)).reshape(centers.shape)
    gaps, each = np.subtract(points[:, None], centers, dtype=np.float64), np.arange(len(rows))
    distances = np.vecdot(gaps, gaps)
    best = distances.argmin(axis=1)
    firsts = near[each, best].astype(np.int32)
    if not with_seconds:
        return Placement(firsts)
    # The loss of `scan_seconds`, which needs the gaps between all centers and their neighbors.
    own = np.maximum(distances[each, best], 1e-30)[:, None]
    losses = distances / own + np.square(np.vecdot(gaps, gaps[each, best, None]) / own)
    losses[near == firsts[:, None]] = np.inf
    best = losses.argmin(axis=1)
    return Placement(firsts, near[each, best].astype(np.int32), losses[each, best])


def within_limits(
    placement: Placement,
    settings: Settings,
    copies: int,
    room: Array | None,
    codec: Codec,
    vectors: Vectors,
    run: Run,
) -> tuple[Placement, Settings]:
    """Keep to each list's `room` and to the spill share, given the `copies` held already."""
    count = len(vectors)
    if room is not None:
        left = room - np.bincount(placement.firsts, minlength=len(room))
        if left.min() < 0:
            require_room(count, int(room.sum()), settings.max_list_size or 0, len(room))
            _fit_into(placement.firsts, room, codec.label_view(vectors), codec.label_centers, run)
        room = room - np.bincount(placement.firsts, minlength=len(room))
    if placement.seconds is None:
        return placement, settings
    allowed = int(settings.spill * (settings.rows + count)) - copies
    # Later rows must be served as well by a copy as the first ones were.
    below = math.inf if settings.spill_loss is None else settings.spill_loss
    seconds, highest = _choose_copies(placement, max(0, allowed), below, room)
    settings = replace(settings, spill_loss=settings.spill_loss or highest or None)
    return Placement(placement.firsts, seconds), settings


def _ranks_in_lists(lists: Array, priorities: Array) -> Array:
    """Each row's place among those of its list, from the least priority value."""
    order = np.lexsort((priorities, lists))
    ranks = np.empty(len(lists), np.int64)
    ranks[order] = np.arange(len(lists)) - np.searchsorted(lists[order], lists[order])
    return ranks


def require_room(count: int, room: int, cap: int, k: int) -> None:
    if count > room:
        raise InputError(
            f"{k:,} lists of at most {cap:,} rows have room for {room:,} more, not for {count:,}."
            " Raise max_list_size, or use more lists."
        )


def _fit_into(lists: Array, room: Array, view: Vectors, centers: Array, run: Run) -> None:
    """Move rows out of lists that lack room. The rows of other lists stay in their nearest."""
    is_crowded = (np.bincount(lists, minlength=len(room)) > room)[lists]
    crowded = np.flatnonzero(is_crowded)
    run.memory.require(len(crowded) * BYTES_PER_ROW, "keeping the lists within max_list_size")
    left = room - np.bincount(lists[~is_crowded], minlength=len(room))
    rows: Vectors = Subset(view, crowded)
    if run.memory.has_room(8 * len(rows) * rows.dim):
        rows = ArrayVectors(rows.load(run))
    lists[crowded] = labels_within(rows, centers, left, run)


def _choose_copies(
    placement: Placement, most: int, below: float, room: Array | None
) -> tuple[Array, float]:
    """Second lists for the `most` rows that they serve best, with -1 for the others.

    Only losses under `below` count, and `room` limits each list. Also returns the highest loss.
    """
    firsts, seconds, losses = placement
    assert seconds is not None and losses is not None
    useful = np.flatnonzero((losses <= below) & (seconds != firsts))
    if room is not None:
        useful = useful[_ranks_in_lists(seconds[useful], losses[useful]) < room[seconds[useful]]]
    if len(useful) > most:
        useful = useful[np.argpartition(losses[useful], most)[:most]]
    chosen = np.full(len(firsts), -1, np.int32)
    chosen[useful] = seconds[useful]
    return chosen, float(min(losses[useful].max(initial=0), 1e30))
