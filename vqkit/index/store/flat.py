"""Codes that lie in one piece, in the order of their rows: without lists, or for re-ranking.

Kernels are imported where they are used, since searching never needs the compiler.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from vqkit.codebook.layers import Layers, vector_view
from vqkit.index.store.id_filter import IdFilter
from vqkit.index.store.lists import remove_and_renumber
from vqkit.runtime.arrays import Array, read_only, row_blocks
from vqkit.runtime.faiss_loader import load_faiss

_BLOCK_ROWS = 32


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
    ids, gone = vector_view(layers.id_map), IdFilter(places)
    left = len(ids) - len(places)
    holes, last = places[places < left], np.arange(left, len(ids))
    movers = last[~gone.among(last)]
    if layers.has_lists:
        last[movers - left] = holes
        remove_and_renumber(layers.core, gone, threads, left, last)
    for index in (layers.exact, None if layers.has_lists else layers.core):
        if index is not None:
            store = FlatStore(index)
            store.move(movers, holes)
            store.resize(left)
    ids[holes] = ids[movers]
    layers.id_map.resize(left)
