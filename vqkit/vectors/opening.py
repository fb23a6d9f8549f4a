"""From whatever the caller gives to `Vectors`: which files, in which order, with which reader."""

import glob
import importlib
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from vqkit.errors import InputError, reading
from vqkit.runtime.output import PathLike
from vqkit.vectors.base import ArrayVectors, Vectors
from vqkit.vectors.formats import bigann, texmex
from vqkit.vectors.frames import held_vectors
from vqkit.vectors.request import Request, Role, find_name
from vqkit.vectors.shards import Shards

Data = ArrayLike | Vectors | PathLike | Sequence[PathLike]
"""An array or data frame, a path, a glob, a list of paths, or `Vectors`."""

_READERS = {
    **dict.fromkeys(texmex.TYPES, "texmex.TexmexVectors"),
    **dict.fromkeys(bigann.TYPES, "bigann.BigAnnVectors"),
    **dict.fromkeys((".hdf5", ".h5"), "hdf5.Hdf5Vectors"),
    **dict.fromkeys((".parquet", ".pq"), "parquet.ParquetVectors"),
    **dict.fromkeys((".csv", ".tsv"), "text.TextVectors"),
    ".npy": "numpy_files.NpyVectors",
    ".npz": "numpy_files.NpzVectors",
    ".safetensors": "safetensors.SafetensorsVectors",
}
_ROLE = re.compile(
    r"(?:^|[_.-])(base|learn|query|queries|groundtruth|gt)(?=[_.-]|\d)", re.IGNORECASE
)
_ROLE_ALIASES = {"gt": "groundtruth", "queries": "query"}


def open_vectors(
    data: Data, key: str | None = None, *, role: Role = "base", side_columns: Sequence[str] = ()
) -> Vectors:
    """Open a file, a folder, a glob or a list of paths for lazy reading, or wrap an array.

    Args:
        data: An array, a data frame, a file, a folder, a glob or a list of files.
        key: The dataset, array or columns to read, where the input has several.
        role: The part of a benchmark set to take: "base", "query" or "groundtruth".
        side_columns: A table's columns of ids or labels, which are then not features.

    Returns:
        The rows, of shape (rows, columns). Slicing them reads just that slice.
    """
    if isinstance(data, Vectors):
        return data
    if type(data) is np.ndarray and data.dtype.kind == "f":  # small calls feel every step
        return ArrayVectors(data)
    request = Request(key, role, tuple(side_columns))
    named: Any = [data] if isinstance(data, str | os.PathLike) else data
    if not (isinstance(named, list | tuple) and named and isinstance(named[0], str | os.PathLike)):
        return held_vectors(data, request)
    parts = [_open_file(path, request) for name in named for path in find_files(name, request)]
    name = str(named[0]) + (f" and {len(named) - 1} more" if len(named) > 1 else "")
    return parts[0] if len(parts) == 1 else Shards(parts, name)


def is_readable(path: Path) -> bool:
    return path.suffix.lower() in _READERS


def _open_file(path: Path, request: Request) -> Vectors:
    if not is_readable(path):
        raise InputError(f"{path} isn't of a kind that vqkit reads: {', '.join(sorted(_READERS))}")
    module, reader = _READERS[path.suffix.lower()].split(".")
    with reading(path, "readable"):
        vectors: Vectors = getattr(
            importlib.import_module(f"vqkit.vectors.formats.{module}"), reader
        )(path, request)
    return vectors


def _natural_order(path: Path) -> list[Any]:
    """A sort key that puts part-2 before part-10."""
    return [int(p) if i % 2 else p for i, p in enumerate(re.split(r"(\d+)", str(path)))] + [
        str(path)
    ]


def find_files(name: str | os.PathLike[str], request: Request) -> list[Path]:
    path = Path(name).expanduser()
    if path.is_dir():
        return _folder_files(path, request)
    if path.exists():
        return [path]
    matches = [Path(match) for match in glob.glob(str(path), recursive=True)]  # noqa: PTH207
    files = sorted(filter(Path.is_file, matches), key=_natural_order)
    if not files:
        raise InputError(
            f"no file matches {name}" if glob.has_magic(str(name)) else f"{name} doesn't exist"
        )
    return files


def _folder_files(folder: Path, request: Request) -> list[Path]:
    """A benchmark set's files for the role, or else all of the folder's shards."""
    files = [
        path
        for path in sorted(folder.rglob("*"), key=_natural_order)
        if is_readable(path)
        and path.is_file()
        and not any(part.startswith((".", "_")) for part in path.relative_to(folder).parts)
    ]
    if not files:
        raise InputError(f"{folder} has no file that vqkit reads: {', '.join(sorted(_READERS))}")
    by_role: dict[str, list[Path]] = {}
    for path in files:
        if match := _ROLE.search(path.name):
            by_role.setdefault(_ROLE_ALIASES.get(match[1].lower(), match[1].lower()), []).append(
                path
            )
    if "base" in by_role and (len(by_role) > 1 or len(by_role["base"]) == len(files)):
        role = request.key if request.key in by_role else request.role
        if others := [path.name for path in files if not _ROLE.search(path.name)]:
            raise InputError(
                f"{folder} holds a benchmark set, and also {others[0]}. Name the files to read."
            )
        files = by_role[find_name(folder, "part", str(role), by_role)]
        if len({path.with_suffix("") for path in files}) == 1:  # one table in several number types
            return [min(files, key=lambda path: list(_READERS).index(path.suffix.lower()))]
    if len(kinds := sorted({path.suffix.lower() for path in files})) > 1:
        raise InputError(
            f"{folder} holds files of several kinds: {', '.join(kinds)}."
            f' Choose with a pattern, such as "{folder / ("*" + kinds[0])}".'
        )
    return files
