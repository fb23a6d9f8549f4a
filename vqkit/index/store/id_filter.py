"""Picking some of faiss's ids out among many."""

from typing import Any

import numpy as np

from vqkit.codebook.layers import Layers, vector_view
from vqkit.runtime.arrays import Array
from vqkit.runtime.faiss_loader import load_faiss

_MOST_FLAGS = 1 << 26
_GOLDEN = 0x61C8864680B583EB  # 2^64 over the golden ratio squared, for Fibonacci hashing


class IdFilter:
    """Small ids each have a flag. Large ones share flags by a hash, and are then searched for."""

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
        """Which of these ids pass."""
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


def core_ids(layers: Layers, numbers: Array) -> Array:
    """What the core calls these rows: their numbers or, under an id map, their places in order."""
    if layers.id_map is None:
        return numbers
    return np.flatnonzero(IdFilter(numbers).among(vector_view(layers.id_map)))
