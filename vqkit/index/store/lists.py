"""Putting codes into faiss's inverted lists, and taking them out.

Kernels are imported where they are used, since searching never needs the compiler.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import repeat
from typing import Any

import numpy as np

from vqkit.codebook.layers import Layers, vector_view
from vqkit.index.store.disk import ListsFile
from vqkit.index.store.id_filter import IdFilter
from vqkit.runtime.arrays import Array, read_only, spans
from vqkit.runtime.faiss_loader import load_faiss, serial_faiss
from vqkit.runtime.memory import give_back
from vqkit.runtime.run import Run

REGROWN_BYTES = 1 << 24
"""About the most of the lists that is held twice while they grow."""

_SHORT_LIST_BYTES = 1 << 14
_SHORT_LIST_ROWS = 512  # faiss reads as many ids in the time that Python takes to find a list


def _for_lists(method: str, lists: Any, *arguments: Iterable[int]) -> Iterator[Any]:
    """Call a method for many lists. On the bare pointer, a call takes a fifth of the time."""
    return map(getattr(load_faiss().InvertedLists, method), repeat(lists.this), *arguments)


def list_sizes(core: Any, numbers: Sequence[int] | None = None) -> Array:
    wanted = range(core.nlist) if numbers is None else numbers
    return np.fromiter(_for_lists("list_size", core.invlists, wanted), np.int64, len(wanted))


def _addresses(method: str, lists: Any, numbers: Sequence[int]) -> Array:
    """Where the ids or codes of these lists lie. An empty list has no address."""
    return np.fromiter(map(int, _for_lists(method, lists, numbers)), np.intp, len(numbers))


def _resize(lists: Any, numbers: Sequence[int], sizes: Array) -> None:
    list(_for_lists("resize", lists, numbers, sizes.tolist()))


def list_ids(core: Any, numbers: Sequence[int] | None = None) -> list[Array]:
    """Each list's ids, as arrays that share faiss's memory."""
    view, wanted = load_faiss().rev_swig_ptr, range(core.nlist) if numbers is None else numbers
    starts, sizes = _for_lists("get_ids", core.invlists, wanted), list_sizes(core, wanted).tolist()
    return [
        view(start, size) if size else np.empty(0, np.int64)
        for start, size in zip(starts, sizes, strict=True)
    ]


def stored_ids(layers: Layers) -> Array:
    """faiss's id for every row. Where the lists hold them, a copy gives its id again."""
    if layers.id_map is not None:
        return vector_view(layers.id_map)
    if layers.has_lists:
        return np.concatenate(list_ids(layers.core))
    return np.arange(layers.core.ntotal)


class ListWriter:
    """Appends to inverted lists that were grown once to their final sizes."""

    def __init__(self, core: Any, lists: Any, grown: list[int], old_sizes: Array) -> None:
        self._code_size = core.code_size
        self._in_blocks = isinstance(core, load_faiss().IndexIVFFastScan)
        self._codes_at, self._ids_at, self._sizes = np.zeros((3, core.nlist), np.intp)
        self._sizes[grown] = old_sizes
        self._codes_at[grown] = _addresses("get_codes", lists, grown)
        self._ids_at[grown] = _addresses("get_ids", lists, grown)
        self._ids_at += self._sizes * 8
        if not self._in_blocks:
            self._codes_at += self._sizes * core.code_size

    def append(self, codes: Array, ids: Array, lists: Array, run: Run) -> None:
        from vqkit.kernels.blocks import scatter_blocks
        from vqkit.kernels.scatter import scatter_rows

        assert codes.shape == (len(lists), self._code_size)
        id_bytes = read_only(np.ascontiguousarray(ids, np.int64).view(np.uint8).reshape(-1, 8))
        codes, lists = read_only(codes), read_only(np.ascontiguousarray(lists, np.int32))

        def append_part(part: slice) -> None:
            if self._in_blocks:
                scatter_blocks(codes, lists, part.start, part.stop, self._codes_at, self._sizes)
            else:
                scatter_rows(codes, lists, part.start, part.stop, self._codes_at)
            scatter_rows(id_bytes, lists, part.start, part.stop, self._ids_at)

        run.map(append_part, run.split(len(self._sizes), codes.size + 50 * len(lists)))


@contextmanager
def growing_lists(core: Any, added: Array, run: Run) -> Iterator[ListWriter]:
    """Make room for `added[j]` more rows in list j. If the block fails, the lists are as before."""
    grown, lists = np.flatnonzero(added).tolist(), core.invlists
    old_sizes = list_sizes(core, grown)
    try:
        sizes, size = old_sizes + added[grown], int(added.sum()) * core.code_size
        if (old_bytes := int(old_sizes.sum()) * (core.code_size + 8)) > REGROWN_BYTES:
            # A list that outgrows its room moves. The old rooms would double the index's memory.
            for part in spans(len(grown), max(1, len(grown) * REGROWN_BYTES // old_bytes)):
                some = np.compress(old_sizes[part], grown[part])[::16].tolist()
                before = _addresses("get_codes", lists, some)
                _resize(lists, grown[part], sizes[part])
                if (before != _addresses("get_codes", lists, some)).any():
                    give_back()
        else:  # threads would only fight over the GIL for short lists
            parts = run.split(len(grown), size * (size > _SHORT_LIST_BYTES * len(grown)))
            run.map(lambda part: _resize(lists, grown[part], sizes[part]), parts)
        yield ListWriter(core, lists, grown, old_sizes)
    except BaseException:
        _resize(lists, grown, old_sizes)
        raise
    core.ntotal += int(added.sum())


@contextmanager
def rewriting_lists(
    core: Any, added: Array, gone: IdFilter | None, file: ListsFile
) -> Iterator[ListWriter]:
    """The same for lists on disk, which are written anew, and without the ids that are `gone`."""
    view, old = load_faiss().rev_swig_ptr, core.invlists
    kept = [np.ones(len(ids), bool) if gone is None else ~gone.among(ids) for ids in list_ids(core)]
    sizes, grown = np.array(list(map(np.count_nonzero, kept))), np.flatnonzero(added).tolist()
    with file.rewriting(core, sizes + added) as new:
        for number in np.flatnonzero(sizes).tolist():
            count, size = len(kept[number]), int(sizes[number])
            for get, width in (("get_ids", 1), ("get_codes", core.code_size)):
                values = view(getattr(old, get)(number), count * width).reshape(count, width)
                values = values if size == count else values[kept[number]]
                view(getattr(new, get)(number), size * width)[:] = values.ravel()
        yield ListWriter(core, new, grown, sizes[grown])
    core.ntotal = int(sizes.sum() + added.sum())


def remove_from_lists(core: Any, gone: IdFilter, threads: int) -> None:
    """Remove the entries with these ids."""
    in_blocks = isinstance(core, load_faiss().IndexIVFFastScan)  # faiss is slow to move those
    if not in_blocks and core.ntotal < _SHORT_LIST_ROWS * core.nlist:
        with serial_faiss():
            core.remove_ids(gone.selector())
    else:
        remove_and_renumber(core, gone, threads)


def remove_and_renumber(
    core: Any, gone: IdFilter, threads: int, first: int = 2**63 - 1, numbers: Array | None = None
) -> None:
    """The same on our threads, in one pass that also gives other entries their lasting ids.

    Those from `first` up get the `numbers`, and a negative one is inverted.
    """
    from vqkit.kernels.removal import remove_entries

    lists, old_sizes = core.invlists, list_sizes(core)
    filled = np.flatnonzero(old_sizes)
    sizes, bits, chosen = old_sizes[filled], gone.bits(), read_only(gone.numbers)
    ids_at, codes_at = (_addresses(get, lists, filled.tolist()) for get in ("get_ids", "get_codes"))
    in_blocks = isinstance(core, load_faiss().IndexIVFFastScan)

    def remove_from(part: slice) -> None:
        remove_entries(
            ids_at=ids_at[part],
            codes_at=codes_at[part],
            sizes=sizes[part],
            code_size=core.code_size,
            in_blocks=in_blocks,
            bits=bits,
            factor=gone.factor,
            shift=gone.shift,
            chosen=chosen,
            first=first,
            numbers=np.empty(0, np.int64) if numbers is None else numbers,
        )

    with Run(threads=threads) as run:  # not the caller's run, which Ctrl-C would stop halfway
        run.map(remove_from, run.split(len(filled), core.ntotal))
    shrunk = np.flatnonzero(sizes < old_sizes[filled])
    _resize(lists, filled[shrunk].tolist(), sizes[shrunk])
    core.ntotal = int(sizes.sum())


@contextmanager
def without_direct_map(layers: Layers) -> Iterator[None]:
    """A direct map that the user made is made again after the block, for any ids."""
    core = layers.core
    if not layers.has_lists or core.direct_map.no():
        yield
        return
    core.set_direct_map_type(core.direct_map.NoMap)
    try:
        yield
    finally:
        core.set_direct_map_type(core.direct_map.Hashtable)
        if layers.string_ids:
            layers.mark_lists()
