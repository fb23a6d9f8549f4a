"""Files that hold ids alone, such as the rows to remove or each query's true neighbors."""

import re
from typing import Any

import numpy as np

from vqkit.errors import InputError
from vqkit.runtime.arrays import Array
from vqkit.runtime.output import PathLike
from vqkit.vectors.base import Vectors, join_values
from vqkit.vectors.file_kinds import file_kind, is_lance, is_readable, open_file
from vqkit.vectors.folders import find_files
from vqkit.vectors.opening import open_vectors
from vqkit.vectors.request import Request, find_column, listed
from vqkit.vectors.tables.choosing import ID_NAME
from vqkit.vectors.tables.kinds import WRAPPING
from vqkit.vectors.tables.reader import column_parts
from vqkit.vectors.tables.table import Table
from vqkit.vectors.values import integers_if_plain, read_values

_NEIGHBORS_NAME = r"(?i)(?!.*(dist|score)).*(neighbou?r|nearest|closest).*"


def read_ids(path: PathLike, column: str | None = None) -> Array:
    """The ids in a file, as integers or as text.

    Args:
        path: A .npy file, a text file with one id a line, or a table or a folder of its shards.
        column: The table's column. By default it is the only one, or the only one named like ids.

    Returns:
        Shape (rows,), or (rows, ids) where each row holds a list of ids.
    """
    parts = []
    for source in find_files(path, Request())[0]:
        is_list = file_kind(source) in (".npy", ".txt") or not is_readable(source)
        if is_list and not is_lance(source):
            parts.append(read_values(source))
        elif isinstance(opened := open_file(source, Request(holds_ids=True)), Vectors):
            parts.append(opened.column(column or "ids"))
        else:
            parts.append(_ids(opened, column or _only_column(opened, "(?i)id", ID_NAME)))
    return join_values(parts)


def read_neighbors(path: PathLike) -> tuple[Array, Array | None]:
    """Each query's true neighbors, as integers or as text, and their distances if they are given.

    Both have the shape (queries, neighbors).
    """
    request = Request(role="groundtruth", holds_ids=True)
    files = find_files(path, request)[0]
    if file_kind(files[0]) == ".npy" and len(files) == 1:
        ids, distances = read_values(files[0]), None
    elif isinstance(opened := open_file(files[0], request), Vectors):
        whole = opened if len(files) == 1 else open_vectors(files, role="groundtruth")
        ids, distances = whole[:], None
        if opened.has_distances:
            distances = open_vectors(files, "distances", role="groundtruth")[:]
    else:
        tables: list[Any] = [opened, *(open_file(file, request) for file in files[1:])]
        ids, distances = join_values(list(map(_neighbors, tables))), None
    if ids.ndim != 2 or ids.dtype.kind not in "iuOUS":
        raise InputError(
            f"{path} holds {ids.dtype} values of shape {ids.shape}, not the ids of true neighbors"
        )
    return (ids.astype(str).astype(object) if ids.dtype.kind in "US" else ids), distances


def _only_column(table: Table, *patterns: str) -> str:
    """The only column, or the only one that fits the first pattern that any fits."""
    fitting = ([n for n in table.names if re.fullmatch(p, n.strip())] for p in patterns)
    likely = next(filter(None, fitting), table.names)
    if len(likely) != 1:
        raise InputError(
            f"{table.name} has the columns {listed(table.names)}, and it isn't plain which holds"
            " the ids. Save that column alone."
        )
    return likely[0]


def _ids(table: Table, name: str) -> Array:
    values = join_values(list(column_parts(table, find_column(table.name, name, table.names))))
    if not len(values) or values.dtype != object:
        return values
    if table.is_delimited and re.fullmatch(r"\[.*\]", values[0], re.DOTALL):
        lists = [np.array(re.sub(WRAPPING, " ", text).split(), object) for text in values]
        return integers_if_plain(_stacked(table, lists))
    return _stacked(table, list(values)) if isinstance(values[0], np.ndarray) else values


def _stacked(table: Table, lists: list[Array]) -> Array:
    for row, ids in enumerate(lists):
        if len(ids) != len(lists[0]):
            raise InputError(
                f"{table.name}, row {row} has {len(ids)} ids, but the first row has {len(lists[0])}"
            )
    return np.stack(lists)


def _neighbors(table: Table) -> Array:
    """From a column of lists, or from a column for each rank."""
    ranks = [name for name in table.names if re.search(r"\d$", name)]
    if len(ranks) > 1 and len({name.rstrip("0123456789") for name in ranks}) == 1:
        columns = [join_values(list(column_parts(table, name))) for name in ranks]
        return join_values(columns).reshape(len(ranks), -1).T
    return _ids(table, _only_column(table, _NEIGHBORS_NAME))
