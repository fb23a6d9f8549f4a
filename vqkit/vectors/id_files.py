"""Files that hold ids alone, such as the rows to remove or each query's true neighbors."""

from pathlib import Path

import numpy as np

from vqkit.errors import InputError, optional_module, reading
from vqkit.runtime.arrays import Array
from vqkit.runtime.output import PathLike
from vqkit.vectors.request import find_name
from vqkit.vectors.values import read_values


def read_ids(path: PathLike, column: str | None = None) -> Array:
    """The ids in a file, as integers or as text.

    Args:
        path: A .npy file, a text file with one id a line, or a table.
        column: The table's column. By default it is the only one, or the one named "id".

    Returns:
        Shape (rows,), or (rows, ids) where each row holds a list of ids.
    """
    source = Path(path).expanduser()
    if source.suffix.lower() not in (".parquet", ".pq"):
        return read_values(source)
    with reading(source, "a Parquet file", optional_module("pyarrow", "tables").ArrowException):
        table = optional_module("pyarrow.parquet", "tables").read_table(source)
    names = table.column_names
    name = find_name(source, "column", column or (names[0] if len(names) == 1 else "id"), names)
    if table[name].null_count:
        raise InputError(f"{source} lacks a value in the column {name!r}")
    ids = np.array(table[name].to_pylist())
    return ids.astype(object) if ids.dtype.kind == "U" else ids
