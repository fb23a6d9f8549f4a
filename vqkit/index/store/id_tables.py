"""Finding ids in an index, at a cost that doesn't grow with it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from vqkit.runtime.arrays import Array, read_only

_TEXT, _OFFSETS = "id_text", "id_offsets"
_MANY_NUMBERS = 500  # for fewer, NumPy's calls take longer than the waits that they save
_ERRORS = "surrogatepass"  # names of files may hold bytes that aren't UTF-8


def distinct(numbers: Array) -> Array:
    """Like np.unique, which hashes integers and is ten times slower."""
    ordered = np.sort(numbers)
    return ordered[np.r_[True, ordered[1:] != ordered[:-1]]] if len(ordered) else ordered


def _bisect(ordered: Array, numbers: Array) -> Array:
    """The place of each number in a sorted array, or any place for one that isn't there."""
    last = len(ordered) - 1
    if len(numbers) < _MANY_NUMBERS:
        return np.minimum(np.searchsorted(ordered, numbers), last)
    # searchsorted waits for memory at each step. With all in step, those waits overlap.
    places = np.zeros(len(numbers), np.int64)
    for power in reversed(range(last.bit_length())):
        places += (ordered.take(places + (1 << power), mode="clip") <= numbers) << power
    return np.minimum(places, last)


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
        places = np.minimum(numbers, last) if is_dense else _bisect(self._ordered, numbers)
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


def _encoded(names: Sequence[str]) -> tuple[Array, Array]:
    """Strings as one UTF-8 text, and where each begins, with the text's length last."""
    pieces: Sequence[Any] = names
    if (joined := "".join(names)).isascii():
        text = joined.encode()
    else:
        text = b"".join(pieces := [name.encode(errors=_ERRORS) for name in names])
    offsets = np.zeros(len(names) + 1, np.int64)
    np.cumsum(np.fromiter(map(len, pieces), np.int64, len(names)), out=offsets[1:])
    return np.frombuffer(text, np.uint8), offsets


def stored_bytes(names: Sequence[str]) -> int:
    """What string ids take in a file."""
    return len("".join(names).encode(errors=_ERRORS)) + 4 * len(names)


def _appended(array: Array, used: int, values: Array) -> Array:
    """The array with values after its first `used`. When it lacks room, it gets a quarter more."""
    size = used + len(values)
    if size > len(array) or not array.flags.writeable:
        old, array = array, np.empty(size + size // 4, array.dtype)
        array[:used] = old[:used]
    array[used:size] = values
    return array


class Names:
    """String ids. A string's place is its id in faiss, and a removed one leaves its place empty.

    They stay as a file keeps them, so opening one takes no time and processes share its pages. As
    Python's strings in a dict they would take five times the memory, and half a second a million.
    """

    def __init__(self, names: Sequence[str | None]) -> None:
        self._text, self._offsets = _encoded([name or "" for name in names])
        self._count = len(names)
        self._table: Array | None = None
        self._flags: Array | None = None

    @classmethod
    def in_parts(cls, parts: Mapping[str, Any]) -> "Names | None":
        if _TEXT not in parts:
            return None
        names = cls([])
        names._text = np.frombuffer(parts[_TEXT], np.uint8)
        names._offsets = np.frombuffer(parts[_OFFSETS], _offset_type(names._text))
        names._count = len(names._offsets) - 1
        return names

    def parts(self) -> dict[str, Array]:
        offsets = self._offsets[: self._count + 1]
        text, lengths = self._text[: offsets[-1]], np.diff(offsets).astype(np.int64, copy=False)
        if lengths[~(alive := self._alive[: self._count])].any():
            text, offsets = text[alive.repeat(lengths)], np.r_[0, np.cumsum(lengths * alive)]
        return {_TEXT: text, _OFFSETS: offsets.astype(_offset_type(text)).view(np.uint8)}

    @property
    def _alive(self) -> Array:
        if self._flags is None:
            self._flags = np.diff(self._offsets) > 0
        return self._flags

    def __len__(self) -> int:
        """The number of places, the empty ones included."""
        return self._count

    def held_bytes(self, looked_up: bool) -> int:
        """The memory that they take, now or once they have been looked up and added to."""
        size = self._text.nbytes + self._offsets.nbytes
        return size + (size + 40 * self._count) * (looked_up or self._table is not None)

    def used(self) -> Array:
        """The places that aren't empty."""
        return np.flatnonzero(self._alive[: self._count])

    def at(self, numbers: Array) -> Array:
        """The strings at these places, as objects in the same shape. -1 stays -1."""
        flat, text, found = numbers.ravel(), self._text.data, np.empty(numbers.size, object)
        spans = zip(self._offsets[flat].tolist(), self._offsets[flat + 1].tolist(), strict=True)
        found[:] = [
            str(text[start:stop], "utf-8", _ERRORS) if stop else -1 for start, stop in spans
        ]
        return found.reshape(numbers.shape)

    def _hashed(self, count: int) -> Array:
        """The table of their places, which stays half free when there are `count`."""
        from vqkit.kernels.strings import enter_strings

        if self._table is None or 2 * count > len(self._table):
            self._offsets = self._offsets.astype(np.int64, copy=False)
            table = np.full(2 << count.bit_length(), -1, np.int32 if count < 1 << 29 else np.int64)
            enter_strings(table, read_only(self._text), read_only(self._offsets), self.used())
            self._table = table
        return self._table

    def numbers(self, names: Sequence[str]) -> Array:
        """The place of each string, or -1."""
        from vqkit.kernels.strings import find_strings

        table, held = self._hashed(self._count), (self._text, self._offsets, self._alive)
        return find_strings(table, *map(read_only, (*held, *_encoded(names))))

    def add(self, names: Sequence[str]) -> None:
        from vqkit.kernels.strings import enter_strings

        if not names:
            return
        table, (text, offsets) = self._hashed(self._count + len(names)), _encoded(names)
        count, size = self._count, int(self._offsets[self._count])
        self._flags = _appended(self._alive, count, np.ones(len(names), bool))
        self._text = _appended(self._text, size, text)
        self._offsets = _appended(self._offsets, count + 1, size + offsets[1:])
        self._count += len(names)
        new = np.arange(count, self._count)
        enter_strings(table, read_only(self._text), read_only(self._offsets), new)

    def remove(self, numbers: Array) -> None:
        self._alive[numbers] = False


def _offset_type(text: Array) -> str:
    return "<u4" if len(text) < 1 << 32 else "<u8"
