"""Putting codes into faiss's containers, and taking them out.

Kernels are imported where they are used, since searching never needs the compiler.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import repeat
from typing import Any

import numpy as np

from vqkit.codebook.layers import Layers, vector_view
from vqkit.index.disk import ListsFile
from vqkit.runtime.arrays import Array, read_only, row_blocks, spans
from vqkit.runtime.faiss_loader import load_faiss
from vqkit.runtime.memory import give_back
from vqkit.runtime.run import Run

REGROWN_BYTES = 1 << 24
"""About the most of the lists that is held twice while they grow."""

_SHORT_LIST_BYTES = 1 << 14
_BLOCK_ROWS = 32
_MOST_FLAGS = 1 << 26
_GOLDEN = 0x61C8864680B583EB  # 2^64 over the golden ratio squared, for Fibonacci hashing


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


class Chosen:
    """Some of faiss's ids, to pick out among many.

    Small ids each have a flag. Large ones share flags by a hash, and are then searched for.
    """

    def __init__(self, numbers: Array) -> None:
        self.numbers = np.ascontiguousarray(numbers, np.int64)
        if (largest := int(numbers.max(initial=0))) < _MOST_FLAGS:
            self.factor, self.shift, self.flags = 1, 0, np.zeros(largest + 2, bool)
            self.flags[numbers] = True
        else:
            bits = min(26, max(16, len(numbers).bit_length() + 5))
            self.factor, self.shift, self.flags = _GOLDEN, 64 - bits, np.zeros(1 << bits, bool)
            self.numbers = np.sort(self.numbers)
            self.flags[self._hashed(self.numbers)] = True

    def _hashed(self, ids: Array) -> Array:
        return (ids.view(np.uint64) * np.uint64(self.factor) >> np.uint64(self.shift)).view(
            np.int64
        )

    def among(self, ids: Array) -> Array:
        """Which of these ids are chosen."""
        if self.factor == 1:
            return self.flags.take(ids, mode="clip")
        found: Array = self.flags.take(self._hashed(ids))
        likely = ids[found]
        found[found] = (
            self.numbers.take(np.searchsorted(self.numbers, likely), mode="clip") == likely
        )
        return found

    def bits(self) -> Array:
        """The flags, packed so that they stay in the cache."""
        return np.packbits(self.flags, bitorder="little")

    def selector(self) -> Any:
        faiss = load_faiss()
        if self.factor == 1:
            return faiss.IDSelectorBitmap(self.bits())
        return faiss.IDSelectorBatch(self.numbers)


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
    core: Any, added: Array, gone: Chosen | None, file: ListsFile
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


def remove_from_lists(
    core: Any, gone: Chosen, threads: int, first: int = 2**63 - 1, numbers: Array | None = None
) -> None:
    """Remove the entries with these ids, in one pass that also gives others their lasting ids.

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


class FlatStore:
    """The codes of an index without lists, by their places."""

    def __init__(self, index: Any) -> None:
        self._index = index
        self._in_blocks = isinstance(index, load_faiss().IndexFastScan)

    def resize(self, count: int) -> None:
        index, old = self._index, self._index.codes.size()
        held = -(-count // _BLOCK_ROWS) * _BLOCK_ROWS if self._in_blocks else count
        index.codes.resize(held * index.code_size)
        index.ntotal = count
        if self._in_blocks:
            index.ntotal2 = held
            if index.codes.size() > old:
                vector_view(index.codes)[old:] = 0
        if hasattr(index, "clear_l2norms"):
            index.clear_l2norms()

    @contextmanager
    def growing(self, count: int) -> Iterator[int]:
        """Room for more rows, from the place that it yields. A failure takes it back."""
        old = self._index.ntotal
        try:
            self.resize(old + count)
            yield old
        except BaseException:
            self.resize(old)
            raise

    def put(self, places: Array | slice, codes: Array) -> None:
        held = vector_view(self._index.codes)
        if self._in_blocks:
            from vqkit.kernels.blocks import put_in_blocks

            put_in_blocks(held, np.r_[places], read_only(codes))
        else:
            held.reshape(-1, self._index.code_size)[places] = codes

    def move(self, sources: Array, targets: Array) -> None:
        size = self._index.code_size
        for part in row_blocks(len(sources), size):
            held = vector_view(self._index.codes)
            if self._in_blocks:
                from vqkit.kernels.blocks import take_from_blocks

                codes = np.empty((part.stop - part.start, size), np.uint8)
                take_from_blocks(held, sources[part], codes)
            else:
                codes = held.reshape(-1, size)[sources[part]]
            self.put(targets[part], codes)


def remove_places(layers: Layers, places: Array, threads: int) -> None:
    """Remove rows from an index that numbers them in order. The last rows fill their places."""
    ids, gone = vector_view(layers.id_map), Chosen(places)
    left = len(ids) - len(places)
    holes, last = places[places < left], np.arange(left, len(ids))
    movers = last[~gone.among(last)]
    if layers.has_lists:
        last[movers - left] = holes
        remove_from_lists(layers.core, gone, threads, left, last)
    for index in (layers.exact, None if layers.has_lists else layers.core):
        if index is not None:
            store = FlatStore(index)
            store.move(movers, holes)
            store.resize(left)
    ids[holes] = ids[movers]
    layers.id_map.resize(left)
