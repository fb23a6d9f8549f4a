"""From a batch's columns, which are Arrow's arrays or NumPy's, to rows and to ids."""

import base64
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from vqkit.errors import optional_module
from vqkit.runtime.arrays import Array
from vqkit.vectors.tables.kinds import (
    WRAPPING,
    is_bfloat16_list,
    is_list,
    is_missing,
    stored_type,
)
from vqkit.vectors.tensors import as_array, widen_bfloat16

Batch = Sequence[Any]
"""Some rows of a table, as a list of columns."""


class BadRow(Exception):
    """A fault in a batch. Whoever knows where the batch lies turns it into an InputError."""

    def __init__(self, row: int, fault: str) -> None:
        super().__init__(row, fault)
        self.row, self.fault = int(row), fault


@dataclass(frozen=True)
class Features:
    """The columns that make the rows: one of vectors, or one for each feature."""

    names: tuple[str, ...]
    are_vectors: bool = False
    packed_type: str | None = None
    """For vectors that are stored as bytes or base64, their number type."""
    blank: tuple[str, ...] = ()
    """Columns that were passed over as empty, where only their first rows were seen."""
    dim: int | None = None
    """The width that vectors must have. By default, that of the batch's first."""

    def rows(self, batch: Batch) -> Array:
        if not self.are_vectors:
            return _side_by_side(batch, self.names)
        column = _plain(batch[0])
        if isinstance(column, np.ndarray) and column.dtype != object and column.ndim > 1:
            return _equally_long(column.reshape(len(column), -1), self.dim)
        _require_present(column, f" has no vector in the column {self.names[0]!r}")
        if self.packed_type:
            return _equally_long(_each(self._unpacked, column), self.dim)
        if isinstance(column, np.ndarray):
            if not isinstance(column[0], str):
                return _equally_long(_each(_one_vector, column), self.dim)
            column = _arrow().array(list(map(str, column)), _arrow().large_string())
        return _list_rows(column if is_list(column.type) else _parsed_lists(column), self.dim)

    def _unpacked(self, cell: Any) -> Array:
        packed = base64.b64decode(cell, validate=True) if isinstance(cell, str) else cell
        return np.frombuffer(packed, self.packed_type)


def side_values(column: Any, name: str) -> Array:
    """A column of ids, labels or weights, none of which may be missing."""
    column = _plain(column)
    _require_present(column, f" has no value in the column {name!r}")
    if isinstance(column, np.ndarray):
        return column
    return np.asarray(column.to_numpy(zero_copy_only=False))


def _arrow(part: str = "") -> Any:
    return optional_module(f"pyarrow{part}", "tables")


def _plain(column: Any) -> Any:
    """The column without its extension type or dictionary, and with text that kernels take."""
    if isinstance(column, np.ndarray):
        return column
    column = getattr(column, "storage", column)
    column = column.dictionary_decode() if hasattr(column, "dictionary") else column
    return column.cast("large_string") if str(column.type) == "string_view" else column


def _require_present(column: Any, fault: str) -> None:
    if isinstance(column, np.ndarray):
        missing = list(map(is_missing, column)) if column.dtype == object else []
    else:
        missing = column.is_null().to_pylist() if column.null_count else []
    if True in missing:
        raise BadRow(missing.index(True), fault)


def _each(convert: Callable[[Any], Any], column: Any, where: str = "") -> list[Any]:
    converted: list[Any] = []
    try:
        for cell in column if isinstance(column, np.ndarray) else column.to_pylist():
            converted.append(convert(cell))
    except (ValueError, TypeError, OverflowError) as error:
        raise BadRow(len(converted), f"{where}: {str(error)[:200]}") from error
    return converted


def _side_by_side(batch: Batch, names: Sequence[str]) -> Array:
    if isinstance(batch[0], np.ndarray):
        return np.array(list(map(_numbers, batch, names))).T
    arrow = _arrow()
    ready = arrow.float32(), arrow.float64()
    columns = [
        column if column.type in ready and not column.null_count else _numbers(column, name)
        for column, name in zip(batch, names, strict=True)
    ]
    return np.asarray(arrow.record_batch(columns, names=names).to_tensor().to_numpy())


def _numbers(column: Any, name: str) -> Array:
    values = side_values(column, name)
    if values.dtype.kind == "c":
        raise BadRow(0, f" has a complex number in the column {name!r}")
    if values.dtype.kind in "fiub":
        wider = {"?": np.uint8, "e": np.float32}.get(values.dtype.char)
        return values if wider is None else values.astype(wider)
    return np.array(_each(_number, values, f", column {name!r}"), np.float64)


def _number(cell: Any) -> float:
    truth = {"true": 1, "false": 0}.get(cell.strip().lower()) if isinstance(cell, str) else None
    return float(cell if truth is None else truth)


def _one_vector(cell: Any) -> Array:
    vector = as_array(cell, "the vector")
    if vector.dtype.kind == "c":
        raise ValueError("its numbers are complex")
    if not vector.ndim or vector.size != vector.shape[-1]:
        raise ValueError(f"a cell of shape {vector.shape} isn't one vector")
    # Whole numbers or half precision in the first cell say nothing of the later ones.
    wide = np.promote_types(vector.dtype, np.float32) if vector.dtype.kind == "f" else np.float64
    return vector.astype(wide, copy=False).ravel()


def _equally_long(vectors: Any, dim: int | None) -> Array:
    is_block = isinstance(vectors, np.ndarray)
    _require_width(np.array(list(map(len, vectors[:1] if is_block else vectors))), dim)
    return np.asarray(vectors)


def _require_width(widths: Array, dim: int | None) -> int:
    dim = dim or int(widths[0])
    if not dim:
        raise BadRow(0, " has an empty vector")
    if (wrong := widths != dim).any():
        row = wrong.argmax()
        raise BadRow(row, f" has {widths[row]} values, but the first row has {dim}")
    return dim


def _list_rows(column: Any, dim: int | None) -> Array:
    kind = column.type
    if dim and getattr(kind, "list_size", 0) == dim and kind.value_type == _arrow().float32():
        values = column.values[column.offset * dim : (column.offset + len(column)) * dim]
        if not values.null_count:  # the usual case, in which small batches feel each step
            return np.asarray(values.to_numpy().reshape(-1, dim))
    while is_list(stored_type(column.type.value_type)):  # such as a model's output of shape (1, d)
        if (several := np.asarray(column.value_lengths()) != 1).any():
            raise BadRow(several.argmax(), " doesn't hold exactly one vector")
        _require_present(column := _plain(column.flatten()), " has no vector")
    dim = _require_width(np.asarray(column.value_lengths()), dim)
    values = _plain(column.flatten())
    try:
        _require_present(values, "is missing")
        if is_bfloat16_list(column.type):
            bits = np.frombuffer(values.buffers()[1], "<u2", len(values), 2 * values.offset)
            return widen_bfloat16(bits).reshape(-1, dim)
        if "string" in str(values.type) or "decimal" in str(values.type):
            values = _parsed_numbers(values)
    except BadRow as bad:
        raise BadRow(bad.row // dim, f": column {bad.row % dim} {bad.fault}") from None
    return np.asarray(values.to_numpy(zero_copy_only=False).reshape(-1, dim))


def _parsed_numbers(words: Any) -> Any:
    try:
        return words.cast("float64")
    except _arrow().ArrowInvalid:
        try:
            return _arrow().array(_each(float, words))
        except BadRow as bad:
            raise BadRow(bad.row, f"is {words[bad.row].as_py()[:40]!r}, not a number") from None


def _parsed_lists(texts: Any) -> Any:
    """Lists of the words in texts such as "[0.1, 0.2]"."""
    compute, first = _arrow(".compute"), texts[0].as_py()
    if not any(map(str.isdigit, first)):
        raise BadRow(0, f" has no vector, but {first[:40]!r}")
    if not set(first.strip("[](){} ")) & set("()[];|'\""):  # the usual form needs no pattern
        with suppress(_arrow().ArrowInvalid):
            lists = _words(compute.replace_substring(texts, ",", " "))
            return lists.cast(_arrow().large_list(_arrow().float64()))
    return _words(compute.replace_substring_regex(texts, WRAPPING, " "))


def _words(texts: Any) -> Any:
    compute = _arrow(".compute")
    return compute.ascii_split_whitespace(compute.ascii_trim(texts, "[](){} \t\r\n"))
