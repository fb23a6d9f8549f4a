"""Data that the caller holds: arrays, tensors, tables, and lists of rows or of batches."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from vqkit.errors import InputError
from vqkit.runtime.arrays import Array
from vqkit.vectors.axes import rows_by_columns, split_width
from vqkit.vectors.base import ArrayVectors, Selection, Vectors
from vqkit.vectors.held_tables import held_table
from vqkit.vectors.request import Request, key_advice
from vqkit.vectors.shards import join_shards
from vqkit.vectors.sparse import MatrixVectors, is_sparse
from vqkit.vectors.tables.reader import table_vectors
from vqkit.vectors.tensors import as_array, is_tensor, tensor_bits, widen_bfloat16
from vqkit.vectors.views import with_key

_NAME = "the data"
_MOST_LIST_COLUMNS = 32  # a dict with more entries may as well have one for each row


class _Bfloat16Vectors(ArrayVectors):
    """Widened as they are read, so that no second copy is held."""

    def __init__(self, bits: Array, name: str) -> None:
        super().__init__(bits, name)
        self.dtype = np.dtype(np.float32)

    def gather(self, rows: Selection) -> Array:
        return widen_bfloat16(super().gather(rows))


def held_vectors(data: Any, request: Request, name: str = _NAME) -> Vectors:
    if isinstance(data, Vectors):
        return with_key(data, request)
    if is_sparse(data):
        return with_key(MatrixVectors(data, name), request)
    if isinstance(data, list | tuple) and data:
        if isinstance(data[0], Mapping):
            data = _as_columns(data, name)
        elif is_batch(data[0]):
            return join_shards(
                len(data),
                lambda n, request: held_vectors(data[n], request, f"item {n} of {name}"),
                request,
                name,
            )
    is_array = isinstance(data, np.ndarray | list) or hasattr(data, "toarray")
    if not is_array and (table := held_table(data)) is not None:
        if isinstance(data, Mapping) and request.key is None and not request.columns:
            _refuse_named_vectors(data, name)
        return table_vectors(table, request)
    return _array_vectors(data, request, name)


def _refuse_named_vectors(data: Mapping[Any, Any], name: str) -> None:
    """A dict of flat arrays is as often a vector for each word as a column for each feature."""
    are_flat = all(len(getattr(values, "shape", ())) == 1 for values in data.values())
    are_floats = all("float" in str(getattr(values, "dtype", "")) for values in data.values())
    if len(data) > _MOST_LIST_COLUMNS or (len(data) > 1 and are_flat and are_floats):
        raise InputError(
            f"{name} is a dict whose values could be rows or columns. For rows, pass"
            f" list(data.values()). For columns, give {key_advice('*')}."
        )


def is_batch(item: Any) -> bool:
    """Whether an item of a list is several rows."""
    return len(getattr(item, "shape", ())) > 1 or hasattr(item, "column_names")


def _as_columns(records: Sequence[Any], name: str) -> dict[Any, list[Any]]:
    if not all(isinstance(record, Mapping) for record in records):
        raise InputError(f"{name} mixes dicts with other items")
    fields = dict.fromkeys(field for record in records for field in record)
    return {field: [record.get(field) for record in records] for field in fields}


def _array_vectors(data: Any, request: Request, name: str) -> Vectors:
    if is_tensor(data):
        array, is_bfloat16 = tensor_bits(data, name)
    else:
        array, is_bfloat16 = as_array(data, name), False
    rest, width = split_width(request.key)
    if array.ndim > 2 or width is not None or (array.ndim == 1 and request.flat_is_row):
        array = array.reshape(rows_by_columns(name, array.shape, width))
    vectors = (_Bfloat16Vectors if is_bfloat16 else ArrayVectors)(array, name)
    vectors.key = request.key if rest is None else None
    return with_key(vectors, request)
