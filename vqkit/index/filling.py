"""Adding rows to an index's layers, and removing them."""

import math
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from vqkit.codebook.codec import Codec
from vqkit.codebook.layers import Layers
from vqkit.errors import InputError
from vqkit.index.disk import ListsFile
from vqkit.index.lists import Placement, choose_copies, fit_into, place_rows, require_room
from vqkit.index.settings import Settings
from vqkit.index.storage import (
    growing_codes,
    growing_lists,
    list_ids,
    list_sizes,
    remove_from_disk,
    remove_numbers,
)
from vqkit.runtime.arrays import Array, even_spans
from vqkit.runtime.run import Run
from vqkit.vectors.base import Vectors
from vqkit.vectors.views import Subset
from vqkit.workers.local import BLOCK_BYTES, Workers


@dataclass(frozen=True)
class Filled:
    layers: Layers
    settings: Settings
    placement: Placement | None


def require_searchable(rows: Array, name: str) -> None:
    """faiss squares values in float32, and finds nothing if that overflows or vanishes."""
    magnitude = float(np.abs(rows).max())
    if magnitude and not 1e-17 < magnitude < 1e18 / math.sqrt(rows.shape[1]):
        raise InputError(
            f"{name} has values up to {magnitude:.3g}, which faiss can't square in float32."
            " Scale them."
        )


def _decide_lists(
    core: Any, codec: Codec, settings: Settings, vectors: Vectors, workers: Workers
) -> tuple[Placement, Settings]:
    room, cap = None, settings.max_list_size
    if cap is not None:
        room = np.maximum(cap - list_sizes(core), 0)
        require_room(len(vectors), int(room.sum()), cap, core.nlist)
    placement = place_rows(codec, vectors, settings.spill > 0, workers)
    if room is not None:
        fit_into(
            placement.firsts, room, codec.label_view(vectors), codec.label_centers, workers.run
        )
        room -= np.bincount(placement.firsts, minlength=core.nlist)
    if placement.seconds is None:
        return placement, settings
    allowed = int(settings.spill * (settings.rows + len(vectors))) - (core.ntotal - settings.rows)
    # Later rows must be served as well by a copy as the first ones were.
    below = math.inf if settings.spill_loss is None else settings.spill_loss
    seconds, highest = choose_copies(placement, max(0, allowed), below, room)
    return Placement(placement.firsts, seconds), replace(
        settings, spill_loss=settings.spill_loss or highest or None
    )


def _encode_block(
    codec: Codec,
    with_exact: bool,
    block: Vectors,
    run: Run,
    firsts: Array | None,
    seconds: Array | None,
) -> tuple[Array, Array | None, Array | None]:
    """The rows' codes, those of their copies, and the exact rows."""
    codes, copies = codec.codes(block, run, firsts), None
    if seconds is not None and (seconds >= 0).any():
        copied = np.flatnonzero(seconds >= 0)
        copies = codec.codes(Subset(block, copied), run, seconds[copied])
    return codes, copies, codec.view(block).load(run).view(np.uint8) if with_exact else None


def add_rows(
    layers: Layers,
    settings: Settings,
    vectors: Vectors,
    ids: Array,
    workers: Workers,
    lists_file: ListsFile | None,
    codec: Codec | None = None,
) -> Filled:
    """Add rows to layers that aren't frozen. If that fails, they stay as they were.

    Workers in other processes need the `codec` of an empty twin of the layers.
    """
    core, count, run = layers.core, len(vectors), workers.run
    codec, placement = codec or Codec(layers), None
    if layers.has_lists:
        placement, settings = _decide_lists(core, codec, settings, vectors, workers)
    firsts, seconds = (None, None) if placement is None else placement[:2]
    numbers = ids if layers.ids is None else np.arange(settings.rows, settings.rows + count)
    blocks = even_spans(count, max(1, BLOCK_BYTES // (8 * max(core.d, vectors.dim) + 64)))

    with ExitStack() as stack:
        if firsts is not None:
            added = np.bincount(firsts, minlength=core.nlist)
            added += (
                0 if seconds is None else np.bincount(seconds + 1, minlength=core.nlist + 1)[1:]
            )
            writer = stack.enter_context(growing_lists(core, added, lists_file, run))
        else:
            flat = stack.enter_context(growing_codes(core, count))
        exact = (
            None
            if layers.exact is None
            else stack.enter_context(growing_codes(layers.exact, count))
        )
        task = partial(_encode_block, codec, exact is not None)
        encoded = workers.map_blocks(task, vectors, blocks, "Filling", firsts, seconds)
        for rows, (codes, copies, exact_rows) in zip(blocks, encoded, strict=True):
            if firsts is None:
                flat[rows] = codes
            else:
                writer.append(codes, numbers[rows], firsts[rows], run)
            if seconds is not None and copies is not None:
                copied = seconds[rows] >= 0
                writer.append(copies, numbers[rows][copied], seconds[rows][copied], run)
            if exact is not None:
                exact[rows] = exact_rows
    if layers.ids is not None:
        layers = replace(layers, ids=np.concatenate([layers.ids, ids]))
    next_id = max(settings.next_id, int(ids.max()) + 1)
    return Filled(layers, replace(settings, rows=settings.rows + count, next_id=next_id), placement)


def remove_rows(layers: Layers, ids: Array, lists_file: ListsFile | None) -> Layers:
    """Remove these ids, with their copies, from layers that aren't frozen."""
    if lists_file is not None:
        remove_from_disk(layers.core, ids, lists_file)
        return layers
    if layers.ids is None:
        remove_numbers(layers.core, ids)
        return layers
    gone = np.isin(layers.ids, ids)
    for index in filter(None, (layers.core, layers.exact)):
        remove_numbers(index, np.flatnonzero(gone))
    if layers.has_lists:  # the rows that follow a removed one have moved up
        gone_before = np.cumsum(gone)
        for numbers in list_ids(layers.core):
            numbers -= gone_before[numbers]
    return replace(layers, ids=layers.ids[~gone])
