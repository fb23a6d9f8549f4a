"""JSON Lines: an object on each line, or a bare list of numbers."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow
from pyarrow.json import ParseOptions, ReadOptions, read_json

from vqkit.errors import InputError
from vqkit.runtime.arrays import Array
from vqkit.vectors.formats.lines import BadLine, LineTable, read_head
from vqkit.vectors.request import Request
from vqkit.vectors.tables.cells import Batch, Features
from vqkit.vectors.tables.table import HEAD_ROWS, first_values

_BARE_LIST = "vectors"
_WHOLE_TYPES = ("int64", "uint64", "float64")


class JsonLinesTable(LineTable):
    """Its columns are the fields of its first lines."""

    def __init__(self, path: Path, request: Request) -> None:
        lines, records = read_head(path), []
        for number, line in enumerate(lines[:HEAD_ROWS], 1):
            try:
                records += [_record(line)] if line.strip() else []
            except ValueError as error:
                raise InputError(f"{path}, line {number}: {error}") from error
        if not records:
            raise InputError(f"{path} has no rows")
        self._is_bare = next(filter(None, map(str.strip, lines))).startswith("[")
        self._has_key = request.key is not None or bool(request.columns)
        names = list(dict.fromkeys(name for record in records for name in record))
        super().__init__(path, names, 0, request.threads)
        columns = {n: [r[n] for r in records if r.get(n) is not None] for n in names}
        self._heads = {name: first_values(values) for name, values in columns.items()}
        self._types = {
            whole: {name: _arrow_type(values, whole) for name, values in columns.items()}
            for whole in _WHOLE_TYPES
        }

    def _rows(self, chunk: bytes, features: Features) -> Array:
        rows = super()._rows(chunk, replace(features, blank=()))
        if len(rows) and not (features.are_vectors or self._has_key):
            self._refuse_late_fields(chunk, len(rows), features)
        return rows

    def _refuse_late_fields(self, chunk: bytes, count: int, features: Features) -> None:
        """Loose numbers were taken for want of anything better, which later lines may have."""
        known = set(self.names) - set(features.blank)
        others = (f'"{name}":'.encode(errors="replace") for name in known - set(features.names))
        if chunk.count(b":") == count * len(features.names) + sum(map(chunk.count, others)):
            return  # every field is accounted for, without Python's slow parser
        late: dict[str, list[Any]] = {}
        for record in _records(chunk):
            for name in record.keys() - known:
                late.setdefault(name, []).append(record[name])
        for name in sorted(late):
            self._refuse_late_values(name, first_values(late[name]))

    def _parse(self, chunk: bytes, names: Sequence[str], as_features: bool) -> Batch:
        text = chunk
        if self._is_bare:
            lists = filter(bytes.strip, chunk.splitlines())
            text = b"\n".join(b'{"%b":%b}' % (_BARE_LIST.encode(), line) for line in lists)
        if not text.strip():
            return [[] for _ in names]
        # Whole numbers in the first lines may be ids, which must stay exact, or round weights.
        for whole in ["float64"] if as_features else _WHOLE_TYPES:
            schema = pyarrow.schema([(n, self._types[whole][n]) for n in names])
            with suppress(pyarrow.ArrowInvalid):
                table = read_json(
                    pyarrow.py_buffer(text),
                    ReadOptions(use_threads=False, block_size=len(text) + 1),
                    ParseOptions(explicit_schema=schema, unexpected_field_behavior="ignore"),
                )
                return [column.combine_chunks() for column in table.columns]
        # Python's parser is slower, but it says where a fault is, and takes the NaN that it writes.
        records = list(_records(chunk))
        return [np.fromiter((r.get(n) for r in records), object, len(records)) for n in names]


def _records(chunk: bytes) -> Iterator[dict[str, Any]]:
    for number, line in enumerate(filter(None, chunk.splitlines())):
        try:
            yield from [_record(line)] if line.strip() else []
        except ValueError as error:
            raise BadLine(number, str(error)) from error


def _record(line: str | bytes) -> dict[str, Any]:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"it isn't one whole JSON value: {getattr(error, 'msg', error)}") from None
    if not isinstance(record, dict | list):
        raise ValueError("it is neither an object nor a list")
    return {_BARE_LIST: record} if isinstance(record, list) else record


def _arrow_type(values: Sequence[Any], whole: str) -> Any:
    """The type to parse a field as, from its first values."""
    first = next(iter(values), 0.0)
    if isinstance(first, list):
        items = [item for value in values[:4] if isinstance(value, list) for item in value]
        return pyarrow.list_(_arrow_type([item for item in items if item is not None], whole))
    if isinstance(first, bool | str):
        return pyarrow.bool_() if isinstance(first, bool) else pyarrow.string()
    return pyarrow.type_for_alias(whole if isinstance(first, int) else "float64")
