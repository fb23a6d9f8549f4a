"""What every kind of table offers: named columns, a batch of rows at a time."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np

from vqkit.errors import reading
from vqkit.runtime.arrays import Array, spans
from vqkit.vectors.base import COLUMN_PART, Selection, split_selection
from vqkit.vectors.spool import Spool
from vqkit.vectors.tables.cells import Batch, Features
from vqkit.vectors.tables.kinds import Kind, is_blank, kind_of_type, kind_of_values

HEAD_ROWS = 200
BATCH_VALUES = 1 << 18


def distinct_names(names: Sequence[str]) -> list[str]:
    """A name that is repeated gets its column's number."""
    first: dict[str, int] = {}
    return [
        name if first.setdefault(name, place) == place else f"{name} ({place + 1})"
        for place, name in enumerate(names)
    ]


def first_values(column: Any) -> list[Any]:
    """The first cells of an Arrow or NumPy column that aren't blank."""
    cells = column
    if hasattr(column, "drop_null"):
        filled = column.drop_null()
        if len(filled) and is_blank(filled[0].as_py()) and filled[1:].equals(filled[:-1]):
            return []  # without a look at each cell, since such a column is read to its end
        cells = (c for rows in spans(len(filled), HEAD_ROWS) for c in filled[rows].to_pylist())
    return list(itertools.islice(itertools.filterfalse(is_blank, cells), HEAD_ROWS))


class Table(ABC):
    """A table that can only be read from its start."""

    has_header = True
    """Without one, the names are the columns' numbers from 1."""
    known_ids: Sequence[str] = ()
    """Columns that the format itself marks as ids."""
    types: Mapping[str, Any] = {}
    """Each column's Arrow type, where the format has types."""
    path: Path | None = None
    spool: Spool | None = None
    """The temporary file that `path` names, if it is one."""
    batch_rows = HEAD_ROWS
    """How many rows to decode at a time. It is set once their width is known."""
    is_delimited = False
    """Whether its cells are all text, in which quotes may hold a line end."""
    format_name = "readable"
    faults: tuple[type[Exception], ...] = ()
    """What the format's library raises for a damaged table."""

    def __init__(self, name: str, names: Sequence[str]) -> None:
        self.name, self.names = name, list(names)
        self._heads: dict[str, list[Any]] = {}

    def _take_schema(self, schema: Any) -> None:
        """Learn the columns' types from an Arrow schema, and which were a data frame's index."""
        self.types = dict(zip(self.names, schema.types, strict=True))
        self._places = {name: place for place, name in enumerate(self.names)}
        index = (schema.pandas_metadata or {}).get("index_columns", [])
        self.known_ids = [name for name in index if isinstance(name, str)]

    @abstractmethod
    def scan(self, names: Sequence[str], size: int) -> Iterator[Batch]:
        """These columns, in batches of about `size` rows, or of the format's own size."""

    def reading(self) -> AbstractContextManager[None]:
        """Turns the faults of the format's library into InputError."""
        return reading(self.name, self.format_name, *self.faults) if self.faults else nullcontext()

    def blocks(self, features: Features, size: int) -> Iterator[Array]:
        """All rows, in order."""
        return map(features.rows, self.scan(features.names, size))

    def first_blocks(self, features: Features) -> Iterator[Array]:
        """The same, for a caller that needs only the first row."""
        return self.blocks(features, 1)

    def head(self, name: str) -> list[Any]:
        """A column's first values that aren't blank, however far down they begin."""
        if name not in self._heads:
            first = itertools.islice(self.scan([name], HEAD_ROWS), 1)
            batches = itertools.chain(first, self.scan([name], COLUMN_PART))
            self._heads[name] = next(filter(None, (first_values(b[0]) for b in batches)), [])
        return self._heads[name]

    def kind(self, name: str) -> Kind:
        known = kind_of_type(self.types[name]) if name in self.types else None
        return known or kind_of_values(self.head(name))

    def forget_heads(self) -> None:
        """Once the features are chosen. Those of a thousand shards would fill the memory."""
        self._heads = {}


class CountedTable(Table):
    """A table that knows its length, and can read any of its rows. They lie in groups."""

    is_encoded = False
    """Whether rows are decoded many at a time."""

    def __init__(self, name: str, names: Sequence[str], group_sizes: Sequence[int]) -> None:
        super().__init__(name, names)
        self._starts = np.cumsum([0, *group_sizes], dtype=np.int64)
        self.count = int(self._starts[-1])

    @abstractmethod
    def _group_rows(self, names: Sequence[str], group: int, rows: Selection) -> Iterator[Batch]:
        """Some rows of a group, counted from its start."""

    def pick(self, names: Sequence[str], rows: Selection) -> Iterator[Batch]:
        """These columns of these rows, which are ascending."""
        for group, piece in split_selection(self._starts, rows):
            yield from self._group_rows(names, group, piece)

    def scan(self, names: Sequence[str], size: int) -> Iterator[Batch]:
        for start in range(0, self.count, size):
            yield from self.pick(names, slice(start, min(start + size, self.count)))

    def is_one_array(self, name: str) -> bool:
        """Whether a column's vectors lie in memory as float32, one after another."""
        return False

    def is_too_wide(self, columns: int) -> bool:
        """Whether decoding this many columns side by side would take too much memory."""
        return False


def arrow_rows(batch: Any, rows: Selection) -> Batch:
    """Some rows of an Arrow record batch."""
    if isinstance(rows, slice):
        return list(batch[rows].columns)
    if any("view" in str(field.type) for field in batch.schema):  # which `take` doesn't know
        first, last = int(rows[0]), int(rows[-1])
        wide = {"string_view": "large_string", "binary_view": "large_binary"}
        columns = batch[first : last + 1].columns
        return [c.cast(wide.get(str(c.type), c.type)).take(rows - first) for c in columns]
    return list(batch.take(rows).columns)
