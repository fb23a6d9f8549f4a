"""JSON Lines: an object on each line, or a bare list of numbers."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from vqkit.errors import InputError, optional_module
from vqkit.vectors.formats.lines import BadLine, LineTable, read_head
from vqkit.vectors.request import Request
from vqkit.vectors.tables.cells import Batch
from vqkit.vectors.tables.table import HEAD_ROWS

_BARE_LIST = "vectors"


class JsonLinesTable(LineTable):
    """Its columns are the fields of its first lines."""

    def __init__(self, path: Path, request: Request) -> None:
        start, lines = read_head(path)
        records = [
            _record(path, n, line) for n, line in enumerate(lines[:HEAD_ROWS], 1) if line.strip()
        ]
        if not records:
            raise InputError(f"{path} has no rows")
        self._is_bare = isinstance(records[0], list)
        records = [{_BARE_LIST: r} if isinstance(r, list) else r for r in records]
        names = list(dict.fromkeys(name for record in records for name in record))
        super().__init__(path, names, start, request.threads)
        self._heads = {n: [r[n] for r in records if r.get(n) is not None] for n in names}
        self._types = {
            whole: {name: _arrow_type(values, whole) for name, values in self._heads.items()}
            for whole in ("int64", "float64")
        }

    def _parse(self, chunk: bytes, names: Sequence[str], as_features: bool) -> Batch:
        arrow, reader = (optional_module(f"pyarrow{part}", "tables") for part in ("", ".json"))
        given = chunk
        if self._is_bare:
            lists = filter(bytes.strip, chunk.splitlines())
            chunk = b"\n".join(b'{"%b":%b}' % (_BARE_LIST.encode(), line) for line in lists)
        if not chunk.strip():
            return [[] for _ in names]
        # Whole numbers in the first lines may be ids, which must stay exact, or round weights.
        for whole in ["float64"] if as_features else ["int64", "float64"]:
            schema = arrow.schema([(n, self._types[whole][n]) for n in names])
            try:
                table = reader.read_json(
                    arrow.py_buffer(chunk),
                    reader.ReadOptions(use_threads=False, block_size=len(chunk) + 1),
                    reader.ParseOptions(explicit_schema=schema, unexpected_field_behavior="ignore"),
                )
                return [column.combine_chunks() for column in table.columns]
            except arrow.ArrowInvalid as error:
                fault = str(error).removeprefix("JSON parse error: ")
        if len(lines := list(filter(None, given.splitlines()))) > 1:
            # Arrow doesn't always say where, so the half with the fault is tried again.
            half = len(lines) // 2
            self._parse(b"\n".join(lines[:half]), names, as_features)
            try:
                self._parse(b"\n".join(lines[half:]), names, as_features)
            except BadLine as bad:
                raise BadLine(half + bad.line, bad.fault) from None
        raise BadLine(0, re.sub(r" in row \d+$", "", fault))


def _record(path: Path, number: int, line: str) -> Any:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError) as error:
        cause = getattr(error, "msg", error)
        raise InputError(f"{path}, line {number} isn't one whole JSON value: {cause}") from error
    if not isinstance(record, dict | list):
        raise InputError(f"{path}, line {number} is neither an object nor a list")
    return record


def _arrow_type(values: Sequence[Any], whole: str) -> Any:
    """The type to parse a field as, from its first values."""
    arrow, first = optional_module("pyarrow", "tables"), next(iter(values), 0.0)
    if isinstance(first, list):
        items = [item for value in values[:4] if isinstance(value, list) for item in value]
        return arrow.list_(_arrow_type([item for item in items if item is not None], whole))
    if isinstance(first, bool | str):
        return arrow.bool_() if isinstance(first, bool) else arrow.string()
    return arrow.type_for_alias(whole if isinstance(first, int) else "float64")
