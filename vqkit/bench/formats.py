"""For each file format: how to write rows, and the usual way to read them as float32."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from vqkit.errors import optional_module
from vqkit.runtime.arrays import Array
from vqkit.vectors.formats.bigann import write_fbin
from vqkit.vectors.formats.texmex import write_texmex


def _to_file(write: Callable[..., None]) -> Callable[[Path, Array], None]:
    def write_path(path: Path, rows: Array) -> None:
        with path.open("wb") as file:
            write(file, rows)

    return write_path


def _read_fvecs(path: Path) -> Array:
    words = np.fromfile(path, "<i4")
    return words.reshape(-1, words[0] + 1)[:, 1:].copy().view("<f4")


def _write_hdf5(path: Path, rows: Array) -> None:
    with h5py.File(path, "w") as file:
        file.create_dataset("rows", data=rows, compression="lzf" if "lzf" in path.name else None)


def _read_hdf5(path: Path) -> Array:
    with h5py.File(path) as file:
        return np.asarray(file["rows"])


def _arrow(part: str = "") -> Any:
    return optional_module(f"pyarrow{part}", "tables")


def as_table(rows: Array) -> Any:
    lists = _arrow().FixedSizeListArray.from_arrays(rows.ravel(), rows.shape[1])
    return _arrow().table({"rows": lists})


def as_rows(table: Any) -> Array:
    column = table["rows"].combine_chunks()
    return np.asarray(column.flatten(), np.float32).reshape(len(column), -1)


def _write_parquet(path: Path, rows: Array) -> None:
    _arrow(".parquet").write_table(as_table(rows), path, row_group_size=20_000)


def _write_arrow(path: Path, rows: Array) -> None:
    options = _arrow().ipc.IpcWriteOptions(compression="lz4" if "lz4" in path.name else None)
    table = as_table(rows)
    with _arrow().ipc.new_file(path, table.schema, options=options) as writer:
        writer.write_table(table, 1 << 16)


def _read_arrow(path: Path) -> Array:
    return as_rows(_arrow().ipc.open_file(_arrow().memory_map(str(path))).read_all())


def _write_words(path: Path, rows: Array) -> None:
    form = "w%d" + " %.6f" * rows.shape[1]
    np.savetxt(path, np.column_stack([np.arange(len(rows)), rows]), form)


def _write_json_lines(path: Path, rows: Array) -> None:
    np.savetxt(path, rows, '{"rows": [' + ", ".join(["%.6f"] * rows.shape[1]) + "]}")


def _read_text(path: Path) -> Array:
    csv, has_words = _arrow(".csv"), "words" in path.name
    table = csv.read_csv(
        path,
        csv.ReadOptions(autogenerate_column_names=True),
        csv.ParseOptions(delimiter=" " if has_words else ","),
    )
    return np.stack(list(map(np.asarray, table.columns[has_words:])), axis=1, dtype=np.float32)


def _lance() -> Any:
    return optional_module("lance", "lance")


TEXT_FORMATS = (".csv", ".txt", ".gz", ".jsonl")
FORMATS: dict[str, tuple[Callable[[Path, Array], None], str, Callable[[Path], Array]]] = {
    "float32.npy": (np.save, "NumPy", np.load),
    "float16.npy": (
        lambda path, rows: np.save(path, rows.astype("f2")),
        "NumPy",
        lambda path: np.load(path).astype("f4"),
    ),
    "rows.npz": (np.savez, "NumPy", lambda path: np.load(path)["arr_0"]),
    "rows.fvecs": (_to_file(write_texmex), "NumPy", _read_fvecs),
    "rows.fbin": (_to_file(write_fbin), "NumPy", lambda path: np.fromfile(path, "<f4", offset=8)),
    "plain.h5": (_write_hdf5, "h5py", _read_hdf5),
    "lzf.h5": (_write_hdf5, "h5py", _read_hdf5),
    "rows.parquet": (
        _write_parquet,
        "pyarrow",
        lambda path: as_rows(_arrow(".parquet").read_table(path)),
    ),
    "rows.arrow": (_write_arrow, "pyarrow", _read_arrow),
    "lz4.arrow": (_write_arrow, "pyarrow", _read_arrow),
    "rows.lance": (
        lambda path, rows: _lance().write_dataset(as_table(rows), path),
        "Lance",
        lambda path: as_rows(_lance().dataset(path).to_table()),
    ),
    "rows.csv": (lambda path, rows: np.savetxt(path, rows, "%.6f", ","), "pyarrow", _read_text),
    "words.txt": (_write_words, "pyarrow", _read_text),
    "words.txt.gz": (_write_words, "pyarrow", _read_text),
    "rows.jsonl": (
        _write_json_lines,
        "pyarrow",
        lambda path: as_rows(_arrow(".json").read_json(path)),
    ),
}
