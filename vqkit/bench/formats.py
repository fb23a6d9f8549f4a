"""For each file format: how to write rows, and the usual way to read them as float32."""

from collections.abc import Callable
from pathlib import Path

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


def _write_parquet(path: Path, rows: Array) -> None:
    arrow = optional_module("pyarrow", "tables")
    table = arrow.table({"rows": arrow.FixedSizeListArray.from_arrays(rows.ravel(), rows.shape[1])})
    optional_module("pyarrow.parquet", "tables").write_table(table, path, row_group_size=20_000)


def _read_parquet(path: Path) -> Array:
    column = (
        optional_module("pyarrow.parquet", "tables").read_table(path).column(0).combine_chunks()
    )
    return np.asarray(column.flatten()).reshape(len(column), -1)


def _read_csv(path: Path) -> Array:
    csv = optional_module("pyarrow.csv", "tables")
    table = csv.read_csv(path, csv.ReadOptions(autogenerate_column_names=True))
    return np.stack([np.asarray(column) for column in table.columns], axis=1, dtype=np.float32)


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
    "rows.parquet": (_write_parquet, "pyarrow", _read_parquet),
    "rows.csv": (lambda path, rows: np.savetxt(path, rows, "%.6f", ","), "pyarrow", _read_csv),
}
