"""Filling a user's own faiss index, in place."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from vqkit.codebook.codec import Codec
from vqkit.codebook.layers import Layers, vector_view
from vqkit.engine.exact import nearest
from vqkit.errors import InputError
from vqkit.faiss import parts
from vqkit.index.ids import checked_ids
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
        size = max(1, min(_BLOCK_BYTES, run.memory.room() // 8) // (4 * vectors.dim))
        is_built_once = isinstance(layers[-1], faiss.IndexNSG | faiss.IndexNNDescent)
        blocks = even_spans(count, count if is_built_once else size)
        if len(blocks) > 1:  # a single block is checked as it is read
            run.map(lambda rows: len(vectors.read(rows)), row_blocks(*vectors.shape), "Checking")
        is_ours = count >= _FEWEST_ROWS and _can_fill(layers[-1])

        def add_block(rows: slice) -> None:
            block = Subset(vectors, rows).load(run.quiet())
            add_to = _add_through if is_ours else _leave_to_faiss
            add_to(layers[0], block, None if numbers is None else numbers[rows], run.quiet())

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
    is_ivf = isinstance(keeper, faiss.IndexIVF)
    if not (keeper.direct_map.type != faiss.DirectMap.Array if is_ivf else _takes_ids(keeper)):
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
    in_order = faiss.IndexFlatCodes, faiss.IndexFastScan, faiss.IndexHNSW, faiss.IndexNSG
    return not isinstance(index, (*in_order, faiss.IndexRefine))


def _can_fill(core: Any) -> bool:
    """Whether we can place and code rows for this index, and sooner than faiss."""
    faiss, kind = load_faiss(), type(core)
    if kind is faiss.IndexIVFPQFastScan:
        # faiss's packer misplaces rows in blocks of more than 32.
        return bool(core.bbs == 32 and core.direct_map.no()) and parts.has_plain_centers(core)
    if kind in (
        *(faiss.IndexIVFFlat, faiss.IndexIVFScalarQuantizer, faiss.IndexIVFRaBitQ),
        *(faiss.IndexIVFPQ, faiss.IndexIVFResidualQuantizer),
    ):
        return parts.has_plain_centers(core)
    return kind in (faiss.IndexPQ, faiss.IndexResidualQuantizer)


def _leave_to_faiss(index: Any, rows: Array, ids: Array | None, run: Run) -> None:
    with parts.faiss_threads(run):
        index.add(rows) if ids is None else index.add_with_ids(rows, ids)


def _add_through(index: Any, rows: Array, ids: Array | None, run: Run) -> None:
    """Do what each wrapper's own `add` does, down to the index that holds the codes."""
    faiss, inner = load_faiss(), parts.wrapped(index)
    if inner is None:
        _add_codes(index, rows, ids, run)
        return
    if isinstance(index, faiss.IndexPreTransform):
        with parts.faiss_threads(run):
            for transform in parts.transforms_of(index):
                rows = transform.apply(rows)
    _add_through(inner, rows, None if isinstance(index, faiss.IndexIDMap) else ids, run)
    if isinstance(index, faiss.IndexRefine):
        _leave_to_faiss(faiss.downcast_index(index.refine_index), rows, None, run)
    if isinstance(index, faiss.IndexIDMap):
        index.id_map.resize(inner.ntotal)
        vector_view(index.id_map)[-len(rows) :] = ids
    index.ntotal = inner.ntotal
    if isinstance(index, faiss.IndexIDMap2):
        index.construct_rev_map()


def _add_codes(core: Any, rows: Array, ids: Array | None, run: Run) -> None:
    faiss, codec, vectors = load_faiss(), Codec(Layers(core)), ArrayVectors(rows)
    if type(core) not in (faiss.IndexIVFFlat, faiss.IndexIVFPQFastScan):
        core.add_sa_codes(codec.standalone_codes(vectors, run), ids)
        return
    lists = nearest(codec.label_view(vectors), codec.label_centers, run)[0].astype(np.int64)
    if type(core) is faiss.IndexIVFFlat:
        given = None if ids is None else faiss.swig_ptr(ids)
        with parts.faiss_threads(run):
            core.add_core(len(rows), faiss.swig_ptr(rows), given, faiss.swig_ptr(lists))
    else:
        ids = core.ntotal + np.arange(len(rows)) if ids is None else ids
        _append_blocks(core, codec.codes(vectors, run, lists), ids, lists)


def _append_blocks(core: Any, codes: Array, ids: Array, lists: Array) -> None:
    """Append to fast-scan lists, which faiss itself fills only after a search of its own."""
    faiss, stored, packer = load_faiss(), core.invlists, core.get_CodePacker()
    order, sizes = np.argsort(lists, kind="stable"), np.bincount(lists)
    for number, rows in enumerate(np.split(order, np.cumsum(sizes)[:-1])):
        if len(rows) == 0:
            continue
        had = stored.list_size(number)
        stored.resize(number, size := had + len(rows))
        faiss.rev_swig_ptr(stored.get_ids(number), size)[had:] = ids[rows]
        packed = faiss.rev_swig_ptr(
            stored.get_codes(number), -(-size // packer.nvec) * packer.block_size
        )
        blocks = packed.reshape(-1, packer.block_size)[had // packer.nvec :]
        flat = np.zeros((len(blocks), packer.nvec, packer.code_size), np.uint8)
        if kept := had % packer.nvec:
            packer.unpack_all(faiss.swig_ptr(blocks[0]), faiss.swig_ptr(flat))
        flat.reshape(-1, packer.code_size)[kept : kept + len(rows)] = codes[rows]
        for group, block in zip(flat, blocks, strict=True):
            packer.pack_all(faiss.swig_ptr(group), faiss.swig_ptr(block))
    core.ntotal += len(codes)
