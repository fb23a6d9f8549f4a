"""Coding rows, and storing them in an index's layers."""

import math
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from vqkit.codebook.codec import Codec
from vqkit.codebook.layers import Layers
from vqkit.errors import InputError
from vqkit.index.growth import imbalance
from vqkit.index.placing import (
    Placement,
    place_rows,
    within_limits,
)
from vqkit.index.store.disk import ListsFile
from vqkit.index.store.flat import FlatStore
from vqkit.index.store.id_filter import IdFilter
from vqkit.index.store.lists import growing_lists, list_sizes, rewriting_lists
from vqkit.index.store.settings import Settings
from vqkit.runtime.arrays import Array, even_spans, row_blocks
from vqkit.runtime.faiss_loader import load_faiss
from vqkit.runtime.run import Run
from vqkit.vectors.base import ArrayVectors, Vectors
from vqkit.vectors.views import Subset
from vqkit.workers.local import BLOCK_BYTES, Workers

_LEAST_VALUE, _MOST_LENGTH = 1e-17, 1e18  # float32 holds their squares, with room for sums


@dataclass(frozen=True)
class Filled:
    layers: Layers
    settings: Settings
    placement: Placement | None


def _unsquarable(place: str, magnitude: float) -> InputError:
    return InputError(
        f"{place} has values up to {magnitude:.3g}, which faiss can't square in float32."
        " Scale them."
    )


def require_searchable(rows: Array, name: str) -> None:
    """faiss squares values in float32, and finds nothing if that overflows or vanishes."""
    magnitude = float(np.abs(rows).max())
    if magnitude and not _LEAST_VALUE < magnitude < _MOST_LENGTH / math.sqrt(rows.shape[1]):
        raise _unsquarable(name, magnitude)


def searchable_rows(block: Vectors, normalizes: bool, run: Run) -> Vectors:
    """The same check for each row. A tiny one among others matters only if it is normalized."""
    rows = block.load(run)

    def check(part: slice) -> None:
        with np.errstate(over="ignore", under="ignore"):
            squares = np.vecdot(rows[part], rows[part])
        odd = (squares >= _MOST_LENGTH**2) | ((squares < _LEAST_VALUE**2) & normalizes)
        for row in (part.start + np.flatnonzero(odd)).tolist():
            if magnitude := float(np.abs(rows[row]).max()):
                raise _unsquarable(block.locate(row), magnitude)

    run.map(check, row_blocks(*rows.shape))
    return ArrayVectors(rows, block.name)


def _encode_block(
    codec: Codec,
    exact: Codec | None,
    block: Vectors,
    run: Run,
    firsts: Array | None,
    seconds: Array | None,
) -> tuple[Array, Array | None, Array | None]:
    """The rows' codes, those of their copies, and those to re-rank with."""
    block = searchable_rows(block, codec.layers.normalizes, run)
    codes, copies = codec.codes(block, run, firsts), None
    if seconds is not None and (seconds >= 0).any():
        copied = np.flatnonzero(seconds >= 0)
        copies = codec.codes(Subset(block, copied), run, seconds[copied])
    return codes, copies, None if exact is None else exact.codes(block, run)


def _exact_codec(layers: Layers) -> Codec | None:
    """What codes raw rows for re-ranking. In a build it may go to Ray, so it must stay empty."""
    if layers.exact is None:
        return None
    exact = layers.exact if layers.exact.ntotal else load_faiss().clone_index(layers.exact)
    return Codec(Layers(exact, layers.transforms, owner=layers.owner))


def store_rows(
    layers: Layers,
    codec: Codec,
    vectors: Vectors,
    numbers: Array,
    placement: Placement | None,
    workers: Workers,
    lists_file: ListsFile | None,
    gone: IdFilter | None = None,
) -> None:
    """Code rows and store them under these numbers. If that fails, the layers stay as they were.

    Lists on disk lose the ids that are `gone` in the same step.
    """
    core, count, run = layers.core, len(vectors), workers.run
    firsts, seconds = (None, None) if placement is None else placement[:2]
    width = max(core.d, vectors.dim)
    blocks = even_spans(count, max(1, BLOCK_BYTES // (8 * width + 64)))
    task = partial(_encode_block, codec, _exact_codec(layers))
    with ExitStack() as stack:
        if firsts is None:
            flat = FlatStore(core)
            start = stack.enter_context(flat.growing(count))
        if layers.exact is not None:
            exact = FlatStore(layers.exact)
            start = stack.enter_context(exact.growing(count))
        if firsts is not None:
            added = np.bincount(firsts, minlength=core.nlist)
            if seconds is not None:
                added += np.bincount(seconds + 1, minlength=core.nlist + 1)[1:]
            writer = stack.enter_context(
                growing_lists(core, added, run)
                if lists_file is None
                else rewriting_lists(core, added, gone, lists_file)
            )
        encoded = workers.map_blocks(task, vectors, blocks, "Filling", firsts, seconds)
        for rows, (codes, copies, exact_codes) in zip(blocks, encoded, strict=True):
            if firsts is None:
                flat.put(slice(start + rows.start, start + rows.stop), codes)
            else:
                writer.append(codes, numbers[rows], firsts[rows], run)
            if seconds is not None and copies is not None:
                copied = seconds[rows] >= 0
                writer.append(copies, numbers[rows][copied], seconds[rows][copied], run)
            if exact_codes is not None:
                exact.put(slice(start + rows.start, start + rows.stop), exact_codes)


def fill(
    layers: Layers,
    codec: Codec,
    settings: Settings,
    vectors: Vectors,
    ids: Array,
    workers: Workers,
    lists_file: ListsFile | None,
) -> Filled:
    """Fill empty layers. `codec` must be of other ones that stay empty, as it may go to Ray."""
    core, count, cap, placement = layers.core, len(vectors), settings.max_list_size, None
    if layers.has_lists:
        room = None if cap is None else np.full(core.nlist, cap)
        nearest = place_rows(codec, vectors, settings.spill > 0, workers)
        placement, settings = within_limits(nearest, settings, 0, room, codec, vectors, workers.run)
    numbers = ids if layers.ids is None else np.arange(count)
    store_rows(layers, codec, vectors, numbers, placement, workers, lists_file)
    if layers.ids is not None:
        layers = replace(layers, ids=ids)
    settings = replace(settings, rows=count, built_rows=count, next_id=int(ids.max()) + 1)
    if placement is not None:
        settings = replace(settings, built_imbalance=imbalance(list_sizes(core)))
    return Filled(layers, settings, placement)
