"""Finding ids in an index, at a cost that doesn't grow with it."""

from collections.abc import Mapping
from functools import cached_property
from itertools import pairwise, repeat
from typing import Any

import numpy as np

from vqkit.runtime.arrays import Array
from vqkit.vectors.values import text_bytes

_TEXT, _OFFSETS = "id_text", "id_offsets"
_ERRORS = "surrogatepass"  # names of files may hold bytes that aren't UTF-8
_SHORT_TEXT = 1 << 32  # bytes that uint32 offsets reach


def distinct(numbers: Array) -> Array:
    """Like np.unique, which hashes integers and is ten times slower."""
    ordered = np.sort(numbers)
    return ordered[np.r_[True, ordered[1:] != ordered[:-1]]] if len(ordered) else ordered


class NumberSet:
    """Integers as a sorted array. Recent ones wait in a set until a merge is worth its cost."""

    def __init__(self, ordered: Array) -> None:
        self._ordered, self._alive = ordered, np.ones(len(ordered), bool)
        self._recent: set[int] = set()

    def _places(self, numbers: Array) -> tuple[Array, Array]:
        """Where they are in the array, and which are there."""
        if len(self._ordered) == 0:
            return numbers, np.zeros(len(numbers), bool)
        last = len(self._ordered) - 1
        is_dense = self._ordered[last] == last
        places = (numbers if is_dense else np.searchsorted(self._ordered, numbers)).clip(max=last)
        found = numbers <= last if is_dense else self._ordered[places] == numbers
        return places, found & self._alive[places]

    def holds(self, numbers: Array) -> Array:
        found = self._places(numbers)[1]
        if self._recent:
            found[~found] = list(map(self._recent.__contains__, numbers[~found].tolist()))
        return found

    def add(self, numbers: Array) -> None:
        if len(self._recent) + len(numbers) <= max(1024, len(self._ordered) // 16):
            self._recent.update(numbers.tolist())
        else:
            NumberSet.__init__(self, np.sort(np.concatenate([self.all(), numbers])))

    def remove(self, numbers: Array) -> None:
        places, found = self._places(numbers)
        self._alive[places[found]] = False
        self._recent.difference_update(numbers[~found].tolist())

    def all(self) -> Array:
        recent = np.fromiter(self._recent, np.int64)
        return np.sort(np.concatenate([self._ordered[self._alive], recent]))


class Names:
    """String ids. A string's place is its id in faiss, and a removed one leaves its place empty.

    Those from a file stay as they are stored until one is looked up, so that opening takes no
    time, and processes share them.
    """

    def __init__(
        self, names: list[str | None] | None, parts: Mapping[str, Any] | None = None
    ) -> None:
        self._stored: tuple[memoryview, Array] | None = None
        if parts is None:
            self.__dict__["_names"] = names
        else:
            text = memoryview(parts[_TEXT])
            kind = "<u4" if len(text) < _SHORT_TEXT else "<u8"
            self._stored = text, np.frombuffer(parts[_OFFSETS], kind)

    @classmethod
    def in_parts(cls, parts: Mapping[str, Any]) -> "Names | None":
        return cls(None, parts) if _TEXT in parts else None

    def parts(self) -> dict[str, Any]:
        """All ids as one UTF-8 text, and where each begins, with the text's length last."""
        if self._stored is not None:
            return {_TEXT: self._stored[0], _OFFSETS: self._stored[1].view(np.uint8)}
        pieces: list[Any] = [name or "" for name in self._names]
        if (joined := "".join(pieces)).isascii():
            text = joined.encode()
        else:
            text = b"".join(pieces := [piece.encode(errors=_ERRORS) for piece in pieces])
        offsets = np.zeros(len(pieces) + 1, "<u4" if len(text) < _SHORT_TEXT else "<u8")
        np.cumsum(np.fromiter(map(len, pieces), offsets.dtype), out=offsets[1:])
        return {_TEXT: text, _OFFSETS: offsets.view(np.uint8)}

    @cached_property
    def _names(self) -> list[str | None]:
        assert self._stored is not None
        text, spans = str(self._stored[0], "utf-8", _ERRORS), pairwise(self._stored[1].tolist())
        if text.isascii():
            return [text[start:stop] or None for start, stop in spans]
        return [str(self._stored[0][start:stop], "utf-8", _ERRORS) or None for start, stop in spans]

    @cached_property
    def _numbers(self) -> dict[str | None, int]:
        numbers = dict(zip(self._names, range(len(self._names)), strict=True))
        numbers.pop(None, None)
        return numbers

    def __len__(self) -> int:
        """The number of places, the empty ones included."""
        return len(self._names) if self._stored is None else len(self._stored[1]) - 1

    def held_bytes(self, looked_up: bool) -> int:
        """The memory that they take, now or once an id has been looked up."""
        if self._stored is None:
            some = self._names[:: max(1, len(self) // 100)]
            characters = len(self) * sum(len(name or "") for name in some) / max(1, len(some))
        elif looked_up or "_names" in self.__dict__:
            characters = len(self._stored[0])
        else:
            return len(self._stored[0]) + self._stored[1].nbytes
        return text_bytes(len(self), characters)

    def used(self) -> Array:
        """The places that aren't empty."""
        if self._stored is not None:
            return np.flatnonzero(np.diff(self._stored[1]))
        return np.flatnonzero(np.fromiter(map(bool, self._names), bool, len(self._names)))

    def at(self, numbers: Array) -> Array:
        """The strings at these places, as objects in the same shape. -1 stays -1."""
        flat, found = numbers.ravel(), np.empty(numbers.size, object)
        if self._stored is None or "_names" in self.__dict__:
            names = self._names
            found[:] = [-1 if number < 0 else names[number] for number in flat.tolist()]
        else:
            text, offsets = self._stored
            found[:] = [
                str(text[start:stop], "utf-8", _ERRORS) if stop else -1
                for start, stop in zip(
                    offsets[flat].tolist(), offsets[flat + 1].tolist(), strict=True
                )
            ]
        return found.reshape(numbers.shape)

    def numbers(self, names: list[str]) -> Array:
        """The place of each string, or -1."""
        return np.fromiter(map(self._numbers.get, names, repeat(-1)), np.int64, len(names))

    def add(self, names: list[str]) -> None:
        self._numbers.update(zip(names, range(len(self), len(self) + len(names)), strict=True))
        self._names.extend(names)
        self._stored = None

    def remove(self, numbers: Array) -> None:
        names, places = self._names, self._numbers
        for number in numbers.tolist():
            places.pop(names[number], None)
            names[number] = None
        self._stored = None
