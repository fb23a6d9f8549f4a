"""The one type behind which every array, file and folder of rows is read."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from vqkit.errors import InputError
from vqkit.runtime.arrays import Array, read_only, row_blocks, spans
from vqkit.runtime.run import Run
from vqkit.vectors.csr import Csr

Selection = slice | Array
"""Which rows to read: a slice with a start, a stop and no step, or row numbers."""

MAX_DIM = 1 << 20
COLUMN_PART = 1 << 14  # values
_FLOAT32 = np.dtype(np.float32)


def _is_ready(array: Array) -> bool:
    """Whether kernels and faiss can take these rows as they are."""
    flags = array.flags
    return (
        type(array) is np.ndarray
        and array.dtype == _FLOAT32
        and flags.c_contiguous
        and flags.aligned
    )


def _as_float32(block: Array) -> Array:
    if _is_ready(block):
        return block
    if block.dtype == np.float16 and block.size > 1 << 16:  # NumPy converts one value at a time
        from vqkit.kernels.halves import widen_halves

        halves, floats = np.ascontiguousarray(block), np.empty(block.shape, np.float32)
        widen_halves(read_only(halves.view(np.uint16).ravel()), floats.view(np.uint32).ravel())
        return floats
    with np.errstate(over="ignore", invalid="ignore"):
        return np.require(block, np.float32, ["C", "A", "E"])


def join_values(parts: list[Array]) -> Array:
    """The parts of a column as one array. If some are text, numbers become text too."""
    kinds = {part.dtype.kind for part in parts}
    if kinds & set("iuf") and kinds - set("iuf"):
        parts = [p.astype(str).astype(object) if p.dtype.kind in "iuf" else p for p in parts]
    if kinds == {"i", "u"}:  # NumPy would make floats
        parts = [part.astype(object) for part in parts]
    return parts[0] if len(parts) == 1 else np.concatenate(parts or [np.empty(0)])


def shifted(rows: Selection, by: int) -> Selection:
    return slice(rows.start + by, rows.stop + by) if isinstance(rows, slice) else rows + by


def selection_parts(rows: Selection, size: int) -> list[Selection]:
    """The same rows, `size` at a time."""
    if isinstance(rows, slice):
        return [shifted(part, rows.start) for part in spans(rows.stop - rows.start, size)]
    return [rows[part] for part in spans(len(rows), size)]


def split_selection(starts: Array, rows: Selection) -> Iterator[tuple[int, Selection]]:
    """For stretches that begin at `starts`, each one's number and its share of ascending rows."""
    first, last = (rows.start, rows.stop - 1) if isinstance(rows, slice) else (rows[0], rows[-1])
    for number in range(*(np.searchsorted(starts, [first, last], "right") - [1, 0])):
        start, stop = int(starts[number]), int(starts[number + 1])
        if isinstance(rows, slice):
            if stop > start:
                yield number, slice(max(first, start) - start, min(last + 1, stop) - start)
        elif len(ids := rows[slice(*np.searchsorted(rows, [start, stop]))]):
            yield number, ids - start


class Vectors(ABC):
    """Rows of one width, read lazily. Indexing gives an array of the stored number type."""

    distance: str | None = None
    """The distance that the file names, if it names one."""
    grain: int | None = None
    """For formats that decode many rows at once, how many. They are best read once, in order."""
    has_costly_reads = False
    """Whether each read has a cost of its own, so that a few long ones are best."""
    paths: Sequence[Path] = ()
    """The files that the rows are read from."""
    read_column: Callable[[str], Iterable[Array]] | None = None
    """Gives a named column beside the vectors, a stretch of rows at a time."""
    feature_names: tuple[str, ...] = ()
    """For a table with a named column for each feature."""
    key: str | None = None
    """The key that these rows were chosen by."""
    has_distances = False
    """Whether these are true neighbors, whose file has their distances under the key
    "distances"."""
    portable = False
    """Whether another process with the same files can read these rows from a pickle."""

    def __init__(self, name: str, count: int, dim: int, dtype: Any) -> None:
        self.name, self.dim, self._count = name, int(dim), int(count)
        self.dtype: np.dtype[Any] = np.dtype(dtype).newbyteorder("=")
        if self.dtype.kind not in "fiub":
            raise InputError(f"{name} holds {self.dtype} values, not real numbers")
        if not 1 <= dim <= MAX_DIM:
            raise InputError(f"{name} has {dim:,} columns, and it must have 1 to {MAX_DIM:,}")

    @abstractmethod
    def stored(self, rows: Selection) -> Array:
        """These rows as they are stored. Row numbers are ascending."""

    def locate(self, row: int) -> str:
        """Where a row comes from, for messages."""
        return f"{self.name}, row {row}"

    def column(self, name: str) -> Array:
        """A column beside the vectors, such as ids or class labels."""
        return join_values(list(self.column_parts(name)))

    def column_parts(self, name: str) -> Iterable[Array]:
        """That column, a stretch of rows at a time."""
        if self.read_column is None:
            raise InputError(f"{self.name} has no named columns, so it has no column {name!r}")
        return self.read_column(name)

    def files(self) -> list[Path]:
        """The files that these rows are read from."""
        return list(self.paths)

    def prefetch(self, rows: slice) -> None:  # noqa: B027
        """Ask the system to start reading rows that will be needed soon."""

    def in_memory(self) -> Array | None:
        """All rows, if they already lie in memory as one C-ordered float32 array."""
        return None

    @property
    def sparse(self) -> Csr | None:
        """All rows by their non-zeros, if they are held so and are best worked on so."""
        return None

    def gather(self, rows: Selection) -> Array:
        """These rows as they are stored. Row numbers may be in any order."""
        if isinstance(rows, slice):
            return self.stored(rows) if rows.stop > rows.start else self._no_rows()
        if len(rows) == 0:
            return self._no_rows()
        if (rows[1:] > rows[:-1]).all():
            return self.stored(rows)
        distinct, places = np.unique(rows, return_inverse=True)
        return self.stored(distinct)[places]

    def read(self, rows: Selection, check: bool = True) -> Array:
        """These rows as C-ordered float32, perhaps a view of the caller's array.

        Only a caller that finds NaN and infinity by itself may turn the check off.
        """
        stored = self.gather(rows)
        block = _as_float32(stored)
        if check and self.dtype.kind == "f" and not np.isfinite(block).all():
            place, column = np.argwhere(~np.isfinite(block))[0]
            row = rows.start + place if isinstance(rows, slice) else rows[place]
            value = stored[place, column]
            fault = f"{value}, which float32 can't hold" if np.isfinite(value) else "infinity"
            fault = "NaN" if np.isnan(value) else fault
            raise InputError(f"{self.locate(int(row))}: column {column} is {fault}")
        return block

    def read_into(self, rows: slice, out: Array) -> None:
        """Fill a C-ordered float32 array with these rows, checked as by `read`."""
        if not (self.dtype == _FLOAT32 and self._store(rows, out) and np.isfinite(out).all()):
            out[:] = self.read(rows)

    def _store(self, rows: slice, out: Array) -> bool:
        """Put float32 rows straight into `out`, if that saves this format a copy."""
        return False

    def load(self, run: Run) -> Array:
        """All rows as one checked float32 array: the caller's own, if it is one already."""
        held = self.in_memory()
        if held is None:
            run.memory.require(4 * len(self) * self.dim, f"holding {len(self):,} rows as float32")
        array = np.empty(self.shape, np.float32) if held is None else held
        blocks = row_blocks(*self.shape)
        stripes = [slice(i, i + 1) for i in range(len(blocks))]
        if blocks and (self.grain or self.has_costly_reads):  # each thread gets a stretch
            grain, size = self.grain or 1, blocks[0].stop * (4 if self.has_costly_reads else 2)
            blocks = spans(len(self), -(-size // grain) * grain)
            stripes = spans(len(blocks), -(-len(blocks) // min(run.threads, 4)))

        with run.progress("Reading", len(blocks)) as advance:

            def read_stripe(stripe: slice) -> None:
                for rows in blocks[stripe]:
                    run.checkpoint()
                    if held is None:
                        self.read_into(rows, array[rows])
                    else:
                        self.read(rows)
                    advance()

            run.map(read_stripe, stripes)
        return array

    def held(self, run: Run) -> "Vectors":
        """These rows, loaded first if reading them twice would mean decoding them twice."""
        if not self.grain or not len(self):
            return self
        loaded = ArrayVectors(self.load(run), self.name)
        loaded.feature_names, loaded.key = self.feature_names, self.key
        return loaded

    def require_dim(self, dim: int, owner: str) -> None:
        """Refuse rows that don't have the width of `owner`, such as a codebook."""
        if self.dim != dim:
            raise InputError(f"{self.name} has {self.dim} columns, but {owner} has {dim}")

    def _no_rows(self) -> Array:
        return np.empty((0, self.dim), self.dtype)

    def __len__(self) -> int:
        return self._count

    @property
    def shape(self) -> tuple[int, int]:
        """The number of rows and of columns."""
        return len(self), self.dim

    def __getitem__(self, index: Any) -> Array:
        if isinstance(index, tuple):
            return self[index[0]][(..., *index[1:])]
        if isinstance(index, int | np.integer):
            return self[[index]].reshape(-1)
        rows: Selection
        if isinstance(index, slice):
            start, stop, step = index.indices(len(self))
            rows = slice(start, stop) if step == 1 else np.arange(start, stop, step)
        else:
            rows = np.asarray(index)
            if rows.dtype == bool and rows.shape == (len(self),):
                rows = np.flatnonzero(rows)
            if rows.size and (
                rows.dtype.kind not in "iu" or rows.min() < -len(self) or rows.max() >= len(self)
            ):
                raise IndexError(f"{self.name} has the rows 0 to {len(self) - 1}")
            rows = rows.astype(np.int64) % max(1, len(self))
        return np.ascontiguousarray(self.gather(rows), self.dtype)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self[:], dtype, copy=copy or None)

    def __repr__(self) -> str:
        return f"<Vectors {self.name}: {len(self):,} × {self.dim} {self.dtype}>"


class ArrayVectors(Vectors):
    """An array that the caller holds."""

    def __init__(self, array: Array, name: str = "the data") -> None:
        if array.ndim != 2:
            raise InputError(
                f"{name} must be two-dimensional, rows by columns, but its shape is {array.shape}"
            )
        super().__init__(name, len(array), array.shape[1], array.dtype)
        self._array = array

    def stored(self, rows: Selection) -> Array:
        return self.gather(rows)

    def gather(self, rows: Selection) -> Array:
        if isinstance(rows, slice) or not self._array.flags.c_contiguous:
            return self._array[rows]
        return self._array.take(rows, axis=0)  # quicker, but it would copy any other order whole

    def in_memory(self) -> Array | None:
        return self._array if _is_ready(self._array) else None
