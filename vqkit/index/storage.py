"""Putting codes into faiss's containers, and taking them out."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from vqkit.codebook.layers import Layers, vector_view
from vqkit.index.disk import ListsFile
from vqkit.runtime.arrays import Array, read_only
from vqkit.runtime.faiss_loader import load_faiss
from vqkit.runtime.run import Run

_SHORT_LIST_BYTES = 1 << 14


def list_sizes(core: Any) -> Array:
    return np.fromiter(map(core.invlists.list_size, range(core.nlist)), np.int64)


def _entries(lists: Any, number: int) -> tuple[Array, Array]:
    """A list's ids and codes, as arrays that share faiss's memory."""
    view, size = load_faiss().rev_swig_ptr, lists.list_size(number)
    if size == 0:
        return np.empty(0, np.int64), np.empty((0, 0), np.uint8)
    return view(lists.get_ids(number), size), view(
        lists.get_codes(number), size * lists.code_size
    ).reshape(size, -1)


def list_ids(core: Any) -> list[Array]:
    """Each list's ids, as arrays that share faiss's memory."""
    view, lists = load_faiss().rev_swig_ptr, core.invlists
    return [
        view(lists.get_ids(number), size) if size else np.empty(0, np.int64)
        for number, size in enumerate(list_sizes(core).tolist())
    ]


def _copy_lists(source: Any, target: Any, kept: Sequence[Array | slice]) -> None:
    for number, chosen in enumerate(kept):
        for old, new in zip(_entries(source, number), _entries(target, number), strict=True):
            if len(values := old[chosen]):
                new[: len(values)] = values


def stored_ids(layers: Layers) -> Array:
    """The id of every entry, copies included."""
    if layers.ids is not None:
        return layers.ids
    return (
        np.concatenate(list_ids(layers.core)) if layers.has_lists else np.arange(layers.core.ntotal)
    )


class ListWriter:
    """Appends to inverted lists that were grown once to their final sizes."""

    def __init__(self, lists: Any, old_sizes: Array, grown: list[int]) -> None:
        self._code_size = lists.code_size
        self._code_ends, self._id_ends = np.zeros((2, lists.nlist), np.intp)
        self._code_ends[grown] = [int(lists.get_codes(number)) for number in grown]
        self._id_ends[grown] = [int(lists.get_ids(number)) for number in grown]
        self._code_ends += old_sizes * lists.code_size
        self._id_ends += old_sizes * 8

    def append(self, codes: Array, ids: Array, lists: Array, run: Run) -> None:
        from vqkit.kernels.scatter import scatter_rows  # searching never needs the compiler

        assert codes.shape == (len(lists), self._code_size)
        id_bytes = np.ascontiguousarray(ids, np.int64).view(np.uint8).reshape(-1, 8)
        lists = read_only(np.ascontiguousarray(lists, np.int32))

        def append_part(part: slice) -> None:
            scatter_rows(read_only(codes), lists, part.start, part.stop, self._code_ends)
            scatter_rows(read_only(id_bytes), lists, part.start, part.stop, self._id_ends)

        run.map(append_part, run.split(len(self._code_ends), codes.size + 50 * len(lists)))


@contextmanager
def growing_lists(
    core: Any, added: Array, file: ListsFile | None, run: Run
) -> Iterator[ListWriter]:
    """Make room for `added[j]` more rows in list j. If the block fails, the lists are as before."""
    old_sizes, grown, lists = list_sizes(core), np.flatnonzero(added).tolist(), core.invlists

    def resize(sizes: Array, numbers: list[int]) -> None:
        for number, size in zip(numbers, sizes[numbers].tolist(), strict=True):
            lists.resize(number, size)

    if file is not None:
        with file.rewriting(core, old_sizes + added) as new_lists:
            _copy_lists(lists, new_lists, [slice(None)] * core.nlist * bool(core.ntotal))
            yield ListWriter(new_lists, old_sizes, grown)
    else:
        try:
            # Threads would only fight over the GIL for short lists.
            sizes, size = old_sizes + added, int(added.sum()) * core.code_size
            parts = run.split(len(grown), size * (size > _SHORT_LIST_BYTES * len(grown)))
            run.map(lambda part: resize(sizes, grown[part]), parts)
            yield ListWriter(lists, old_sizes, grown)
        except BaseException:
            resize(old_sizes, grown)
            raise
    core.ntotal += int(added.sum())


def remove_from_disk(core: Any, ids: Array, file: ListsFile) -> None:
    gone = np.sort(ids)
    kept = [
        gone[np.searchsorted(gone, held).clip(max=len(gone) - 1)] != held for held in list_ids(core)
    ]
    sizes = np.array([np.count_nonzero(chosen) for chosen in kept])
    with file.rewriting(core, sizes) as new_lists:
        _copy_lists(core.invlists, new_lists, kept)
    core.ntotal = int(sizes.sum())


@contextmanager
def growing_codes(index: Any, count: int) -> Iterator[Array]:
    """Room for more rows in an index without lists, as an array to fill."""
    old = index.ntotal * index.code_size
    index.codes.resize(old + count * index.code_size)
    try:
        yield vector_view(index.codes)[old:].reshape(count, index.code_size)
    except BaseException:
        index.codes.resize(old)
        raise
    index.ntotal += count


def remove_numbers(index: Any, numbers: Array) -> None:
    """Remove the entries with these ids, or at these places."""
    index.remove_ids(load_faiss().IDSelectorBatch(np.ascontiguousarray(numbers, np.int64)))
