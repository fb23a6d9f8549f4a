"""Filling a user's own faiss index, in place."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from vqkit.codebook.codec import Codec
from vqkit.codebook.layers import transforms_of, vector_view
from vqkit.errors import InputError
from vqkit.faiss import parts
from vqkit.index.filling import searchable_rows
from vqkit.index.ids import checked_ids
from vqkit.index.store.flat import FlatStore
from vqkit.index.store.lists import growing_lists
from vqkit.runtime.arrays import Array, even_spans, row_blocks
from vqkit.runtime.faiss_loader import load_faiss
from vqkit.runtime.keywords import public
from vqkit.runtime.run import Run
from vqkit.vectors.base import ArrayVectors, Vectors
from vqkit.vectors.opening import Data
from vqkit.vectors.values import RowValues, row_values, side_columns
from vqkit.vectors.views import Subset

_BLOCK_BYTES = 1 << 28  # each block sets up a search and visits every list, so they are large
_FEWEST_ROWS = 2048  # faiss adds fewer in the time that we take to set up


@public
def add(
    index: object,
    data: Data,
    ids: RowValues | None = None,
    *,
    key: str | None = None,
    threads: int | None = None,
    memory: int | str | None = None,
    progress: bool = False,
) -> None:
    """Add rows to a trained faiss index in place of `index.add` or `index.add_with_ids`.

    All rows are checked first, so bad input leaves the index as it was.

    Args:
        index: Any trained `faiss.Index`.
        ids: An integer for each row: an array, a column's name, or a .npy or .txt file. By default
            the rows are numbered on from those that the index has.

    Returns:
        Nothing. The rows are in the index.

    Example:
        >>> rows = np.random.default_rng(0).normal(size=(2000, 8))
        >>> index = vqkit.faiss.index_factory(8, "IVF16,Flat")
        >>> vqkit.faiss.train(index, rows)
        >>> vqkit.faiss.add(index, rows, ids=range(100, 2100))
        >>> index.search(rows[:2], 1)[1].tolist()
        [[100], [101]]
    """
    faiss, vectors = load_faiss(), parts.open_for(index, data, key, *side_columns(ids))
    layers = parts.layers_of(faiss.downcast_index(index))
    if not layers[0].is_trained:
        raise InputError("the index isn't trained. Call vqkit.faiss.train first.")
    with Run(0, threads, memory, progress) as run:
        numbers = _numbers(layers, vectors, ids, run)
        vectors, count = parts.held_if_small(vectors, run), len(vectors)
        size = count  # these two graphs take all their rows at once
        if count > 2 * _FEWEST_ROWS and not isinstance(
            layers[-1], faiss.IndexNSG | faiss.IndexNNDescent
        ):
            room = min(_BLOCK_BYTES, run.memory.room() // 8)
            size = min(count, max(2 * _FEWEST_ROWS, room // (4 * vectors.dim)))
        run.memory.require(4 * size * vectors.dim, f"adding {size:,} rows at a time")
        blocks = even_spans(count, max(1, size))

        def read(rows: slice) -> Array:
            return searchable_rows(Subset(vectors, rows), False, run.quiet())[:]

        def add_block(rows: slice) -> None:
            _add_through(
                layers[0], read(rows), None if numbers is None else numbers[rows], run.quiet()
            )

        if len(blocks) > 1:  # a single block is checked as it is read
            run.map(lambda rows: len(read(rows)), row_blocks(*vectors.shape), "Checking")
        is_ours = _codec(layers[-1], count) is not None
        # Ctrl-C can't reach another thread, so it never leaves the layers with different rows.
        with run.progress("Adding", len(blocks)) as advance, ThreadPoolExecutor(1) as shelter:
            for rows in blocks:
                shelter.submit(add_block, rows).result() if is_ours else add_block(rows)
                advance()


def _numbers(layers: list[Any], vectors: Vectors, ids: RowValues | None, run: Run) -> Array | None:
    """The rows' ids, or None where the index numbers them itself."""
    faiss = load_faiss()
    keeper = next(layer for layer in layers if not isinstance(layer, faiss.IndexPreTransform))
    if ids is None:
        if not isinstance(keeper, faiss.IndexIDMap):
            return None
        return np.arange(len(vectors)) + int(vector_view(keeper.id_map).max(initial=-1)) + 1
    if not _takes_ids(keeper):
        raise InputError(
            f"this {type(keeper).__name__} numbers its rows in order, and takes no ids."
            ' Start its factory string with "IDMap,".'
        )
    numbers = checked_ids(row_values(vectors, ids, "ids", run.memory), unique=False)
    if numbers.dtype == object:
        raise InputError("a faiss index takes only integer ids. vqkit.build takes strings too.")
    return np.ascontiguousarray(numbers)


def _takes_ids(index: Any) -> bool:
    faiss = load_faiss()
    if isinstance(index, faiss.IndexIVF):
        return bool(index.direct_map.type != faiss.DirectMap.Array)
    in_order = faiss.IndexFlatCodes, faiss.IndexFastScan, faiss.IndexHNSW, faiss.IndexNSG
    return not isinstance(index, (*in_order, faiss.IndexRefine))


def _codec(core: Any, count: int) -> Codec | None:
    """What places and codes so many rows for this index, if we can, and sooner than faiss."""
    faiss, kind = load_faiss(), type(core)
    if kind in (faiss.IndexPQFastScan, faiss.IndexIVFPQFastScan):
        is_known = core.bbs == 32 and (kind is faiss.IndexPQFastScan or core.direct_map.no())
    else:
        is_known = kind in (
            *(faiss.IndexPQ, faiss.IndexResidualQuantizer, faiss.IndexIVFFlat, faiss.IndexIVFPQ),
            *(faiss.IndexIVFScalarQuantizer, faiss.IndexIVFRaBitQ, faiss.IndexIVFResidualQuantizer),
        )
    return parts.codec_for(core) if is_known and count >= _FEWEST_ROWS else None


def _add_through(index: Any, rows: Array, ids: Array | None, run: Run) -> None:
    """Do what each wrapper's own `add` does, down to the index that holds the codes."""
    faiss, (*wrappers, core) = load_faiss(), parts.layers_of(index)
    if (codec := _codec(core, len(rows))) is None:
        with parts.faiss_threads(run):
            index.add(rows) if ids is None else index.add_with_ids(rows, ids)
        return
    reaching = []  # the rows as they reach each wrapper
    for wrapper in wrappers:
        reaching.append(rows)
        if isinstance(wrapper, faiss.IndexPreTransform):
            rows = parts.through(transforms_of(wrapper), ArrayVectors(rows)).load(run)
    has_map = any(isinstance(wrapper, faiss.IndexIDMap) for wrapper in wrappers)
    _add_codes(codec, rows, None if has_map else ids, run)
    for wrapper, rows in zip(wrappers[::-1], reaching[::-1], strict=True):
        if isinstance(wrapper, faiss.IndexRefine):
            _add_through(faiss.downcast_index(wrapper.refine_index), rows, None, run)
        if isinstance(wrapper, faiss.IndexIDMap):
            wrapper.id_map.resize(core.ntotal)
            vector_view(wrapper.id_map)[-len(rows) :] = ids
        wrapper.ntotal = core.ntotal
        if isinstance(wrapper, faiss.IndexIDMap2):
            wrapper.construct_rev_map()


def _add_codes(codec: Codec, rows: Array, ids: Array | None, run: Run) -> None:
    faiss, core, vectors = load_faiss(), codec.layers.core, ArrayVectors(rows)
    if not codec.layers.has_lists:
        codes, store = codec.codes(vectors, run), FlatStore(core)
        with store.growing(len(rows)) as start:
            store.put(slice(start, start + len(rows)), codes)
        return
    lists = codec.nearest_lists(vectors, run).astype(np.int64)
    if ids is None and _takes_ids(core):  # faiss would enter wrong ones in a hashed direct map
        ids = core.ntotal + np.arange(len(rows))
    if type(core) is faiss.IndexIVFFlat:
        given = None if ids is None else faiss.swig_ptr(ids)
        with parts.faiss_threads(run):
            core.add_core(len(rows), faiss.swig_ptr(rows), given, faiss.swig_ptr(lists))
    elif type(core) is faiss.IndexIVFPQFastScan and ids is not None:
        codes = codec.codes(vectors, run, lists)
        with growing_lists(core, np.bincount(lists, minlength=core.nlist), run) as writer:
            writer.append(codes, ids, lists, run)
    else:
        core.add_sa_codes(codec.with_lists(codec.codes(vectors, run, lists), lists), ids)
