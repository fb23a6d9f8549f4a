"""Arrow's two kinds of file: the one that Feather is, and the stream that Hugging Face saves."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

from vqkit.errors import InputError, optional_module, reading
from vqkit.vectors.base import Selection
from vqkit.vectors.request import Request
from vqkit.vectors.spool import Spool
from vqkit.vectors.tables.cells import Batch
from vqkit.vectors.tables.table import CountedTable, Table, arrow_rows, distinct_names

_FILE_MARK = b"ARROW1"


def _reading(source: object) -> AbstractContextManager[None]:
    faults = optional_module("pyarrow", "tables").ArrowException, UnicodeDecodeError
    return reading(source, "an Arrow file", *faults)


@contextmanager
def _opened(path: Path, fields: list[int] | None = None) -> Iterator[tuple[Any, Any]]:
    """The file and its reader. It is mapped, and its pages go with the last batch from them,
    unless some `fields` are to be decoded from its start to its end."""
    arrow = optional_module("pyarrow", "tables")
    with (arrow.memory_map if fields is None else arrow.OSFile)(str(path)) as source:
        is_stream = source.read_at(len(_FILE_MARK), 0) != _FILE_MARK
        options = arrow.ipc.IpcReadOptions(use_threads=False, included_fields=fields)
        open_ = arrow.ipc.open_stream if is_stream else arrow.ipc.open_file
        yield source, open_(source, options=options)


def _batches(reader: Any) -> Iterator[Any]:
    is_file = hasattr(reader, "get_batch")
    yield from map(reader.get_batch, range(reader.num_record_batches)) if is_file else reader


def open_arrow(path: Path, request: Request) -> Table:
    with _reading(path), _opened(path) as (source, reader):
        schema, offsets = reader.schema, [source.tell()]
        sizes: list[int] = []
        for batch in _batches(reader):
            batch.validate()
            if not sizes and _must_be_decoded(batch):
                return _EncodedFile(path, schema)
            sizes.append(len(batch))
            offsets.append(source.tell())
        return _PlainFile(path, schema, sizes, offsets)


def _must_be_decoded(batch: Any) -> bool:
    """Whether it was unpacked into new memory, or needs dictionaries from earlier in the file."""
    buffers = [buffer for column in batch.columns for buffer in column.buffers() if buffer]
    return any(buffer.is_mutable for buffer in buffers) or "dictionary" in str(batch.schema.types)


class _File(Table):
    path: Path

    def reading(self) -> AbstractContextManager[None]:
        return _reading(self.name)


class _EncodedFile(_File):
    """It is decoded a record batch at a time, so the largest of those must fit in memory."""

    def __init__(self, path: Path, schema: Any) -> None:
        super().__init__(str(path), distinct_names(schema.names))
        self._take_schema(schema)
        self.path = path.absolute()

    def scan(self, names: Sequence[str], size: int) -> Iterator[Batch]:
        fields = sorted(self._places[name] for name in names)
        order = [fields.index(self._places[name]) for name in names]
        with _opened(self.path, fields) as (_, reader):
            for batch in _batches(reader):
                for start in range(0, len(batch), size):
                    yield _checked_rows(batch.select(order), slice(start, start + size))


class _PlainFile(_File, CountedTable):
    def __init__(self, path: Path, schema: Any, sizes: list[int], offsets: list[int]) -> None:
        CountedTable.__init__(self, str(path), distinct_names(schema.names), sizes)
        self._take_schema(schema)
        self.path, self._offsets = path.absolute(), offsets

    def _group_rows(self, names: Sequence[str], group: int, rows: Selection) -> Iterator[Batch]:
        with _opened(self.path) as (source, reader):
            if hasattr(reader, "get_batch"):
                batch = reader.get_batch(group)
            else:
                source.seek(self._offsets[group])
                batch = reader.read_next_batch()
        yield _checked_rows(batch.select([self._places[name] for name in names]), rows)


def _checked_rows(batch: Any, rows: Selection) -> Batch:
    """Arrow trusts a file's lengths and offsets, and would crash on damaged ones."""
    batch.validate()
    batch[rows if isinstance(rows, slice) else slice(rows[0], rows[-1] + 1)].validate(full=True)
    return arrow_rows(batch, rows)


def spooled_table(batches: Iterable[Any], name: str) -> Table:
    """Record batches that can be had only once, as a table in a temporary file."""
    arrow, batches = optional_module("pyarrow", "tables"), iter(batches)
    if (first := next(batches, None)) is None:
        raise InputError(f"{name} has no rows")
    spool = Spool((), name)
    with arrow.ipc.new_stream(spool, first.schema) as writer:
        for batch in itertools.chain([first], batches):
            writer.write_batch(batch)
    table = open_arrow(spool.path, Request())
    table.name, table.spool = name, spool
    return table
