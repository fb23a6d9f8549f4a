"""Arrow's tables: in memory, in a Feather file, and in the stream that Hugging Face saves."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow

from vqkit.errors import InputError, reading
from vqkit.vectors.base import Selection
from vqkit.vectors.request import Request
from vqkit.vectors.spool import Spool
from vqkit.vectors.tables.cells import Batch
from vqkit.vectors.tables.kinds import is_list, stored_type
from vqkit.vectors.tables.table import CountedTable, Table, arrow_rows, distinct_names

_FILE_MARK = b"ARROW1"
_FAULTS = pyarrow.ArrowException, UnicodeDecodeError


@contextmanager
def _opened(path: Path, fields: list[int] | None = None) -> Iterator[tuple[Any, Any]]:
    """The file and its reader. It is mapped, and its pages go with the last batch from them,
    unless some `fields` are to be decoded from its start to its end."""
    with (pyarrow.memory_map if fields is None else pyarrow.OSFile)(str(path)) as source:
        is_stream = source.read_at(len(_FILE_MARK), 0) != _FILE_MARK
        options = pyarrow.ipc.IpcReadOptions(use_threads=False, included_fields=fields)
        open_ = pyarrow.ipc.open_stream if is_stream else pyarrow.ipc.open_file
        yield source, open_(source, options=options)


def _batches(reader: Any) -> Iterator[Any]:
    is_file = hasattr(reader, "get_batch")
    yield from map(reader.get_batch, range(reader.num_record_batches)) if is_file else reader


def open_arrow(path: Path, request: Request) -> Table:
    with reading(path, _File.format_name, *_FAULTS), _opened(path) as (source, reader):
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
    format_name, faults = "an Arrow file", _FAULTS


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


class _HeldTable(CountedTable):
    faults = _FAULTS

    def __init__(self, name: str, schema: Any, batches: list[Any]) -> None:
        super().__init__(name, distinct_names(schema.names), list(map(len, batches)))
        self._take_schema(schema)
        self._batches = batches

    def is_one_array(self, name: str) -> bool:
        kind = stored_type(self.types[name])
        is_plain = is_list(kind) and str(kind.value_type) == "float" and "view" not in str(kind)
        return is_plain and len(self._batches) == 1

    def _group_rows(self, names: Sequence[str], group: int, rows: Selection) -> Iterator[Batch]:
        yield arrow_rows(self._batches[group].select([self._places[n] for n in names]), rows)


def streamed_table(data: Any, name: str) -> Table:
    """Anything with an Arrow C stream. One that isn't in memory already is spooled."""
    with reading(name, "an Arrow stream", pyarrow.ArrowException):
        if hasattr(data, "dtype") or hasattr(data, "chunks"):  # one column
            data = pyarrow.table({"vectors": pyarrow.chunked_array(data)})
        stream = pyarrow.RecordBatchReader.from_stream(data)
        if hasattr(data, "__len__"):
            return _HeldTable(name, stream.schema, list(stream))
        return _spooled_table(stream, name)


def queried_table(query: Any, name: str) -> Table:
    """The result of a query that hasn't run, such as Polars's LazyFrame."""
    parts = query.collect_batches() if hasattr(query, "collect_batches") else [query.collect()]
    return _spooled_table((b for part in parts for b in pyarrow.table(part).to_batches()), name)


def _spooled_table(batches: Iterable[Any], name: str) -> Table:
    """Record batches that can be had only once, as a table in a temporary file."""
    batches = iter(batches)
    if (first := next(batches, None)) is None:
        raise InputError(f"{name} has no rows")
    spool = Spool((), name)
    with pyarrow.ipc.new_stream(spool, first.schema) as writer:
        for batch in itertools.chain([first], batches):
            writer.write_batch(batch)
    table = open_arrow(spool.path, Request())
    table.name, table.spool = name, spool
    return table
