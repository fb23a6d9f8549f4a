"""The small labelled sets of the source papers, from a folder or downloaded.

The tables are from the UCI Machine Learning Repository. The document sets were prepared for CLUTO
by G. Karypis and colleagues.
"""

from pathlib import Path

import numpy as np

from vqkit.bench.download import download
from vqkit.bench.settings import Settings
from vqkit.errors import InputError, optional_module
from vqkit.runtime.arrays import Array
from vqkit.vectors.opening import open_vectors
from vqkit.vectors.space import unit_rows

_UCI = "https://archive.ics.uci.edu/ml/machine-learning-databases/"
_CLUTO = "https://raw.githubusercontent.com/ntyaan/some-datasets/d49394e94af36de59b385f23855e82014fad8750/datasets_cluto_20171213/CLUTO/"


def find(settings: Settings, file_name: str) -> Path | None:
    """A file within the folders given with --data."""
    found = (
        path
        for folder in settings.data
        if Path(folder).is_dir()
        for path in Path(folder).rglob(file_name)
    )
    return next(found, None)


def _uci(path: str, delimiter: str | None = None) -> Array:
    return np.loadtxt(download(_UCI + path, f"uci/{Path(path).name}"), delimiter=delimiter)


def load_table(settings: Settings, name: str) -> tuple[Array, Array]:
    """The rows and classes of iris, wine, segmentation, pendigits or mfeat_pixel, or NAME.csv."""
    if path := find(settings, f"{name}.csv"):
        vectors = open_vectors(path, side_columns=["label"])
        return np.array(vectors), vectors.column("label")
    if settings.data:
        raise InputError(f"there is no {name}.csv in {', '.join(settings.data)}")
    if name in ("iris", "wine"):  # scikit-learn's Iris is free of the UCI file's two faulty rows
        rows, classes = getattr(optional_module("sklearn.datasets", "sklearn"), f"load_{name}")(
            return_X_y=True
        )
    elif name == "mfeat_pixel":
        rows = _uci("mfeat/mfeat-pix")
        classes = np.arange(len(rows)) * 10 // len(rows)
    else:
        parts = (
            ["statlog/segment/segment.dat"]
            if name == "segmentation"
            else ["pendigits/pendigits.tra", "pendigits/pendigits.tes"]
        )
        table = np.vstack([_uci(part, None if name == "segmentation" else ",") for part in parts])
        rows, classes = table[:, :-1], table[:, -1]
    return rows.astype(np.float32), classes.astype(np.int64)


def _term_counts(settings: Settings, name: str) -> tuple[Array, Array]:
    if path := find(settings, f"{name}.npz"):
        with np.load(path) as sparse:
            counts = np.zeros(sparse["shape"], np.float32)
            counts[
                np.repeat(np.arange(len(counts)), np.diff(sparse["indptr"])), sparse["indices"]
            ] = sparse["data"]
            return counts, sparse["labels"]
    if settings.data:
        raise InputError(f"there is no {name}.npz in {', '.join(settings.data)}")
    matrix, members = (
        download(f"{_CLUTO}{name}/{file}", f"cluto/{file}")
        for file in (f"sparse_{name}.txt", f"{name}_correct.txt")
    )
    shape, *lines = matrix.read_text().splitlines()
    counts = np.zeros(tuple(map(int, shape.split())), np.float32)
    for row, line in zip(counts, lines, strict=False):
        entries = np.array(line.split()[1:], float)
        row[entries[::2].astype(int)] = entries[1::2]
    return counts, np.loadtxt(members).argmax(axis=0)


def load_documents(settings: Settings, name: str) -> tuple[Array, Array]:
    """Unit-length tf-idf rows, and classes.

    With fewer documents than terms, the rows are given in a basis of their own span, which keeps
    every distance and is much narrower.
    """
    counts, classes = _term_counts(settings, name)
    rows = unit_rows(
        counts
        * np.log(len(counts) / np.maximum(np.count_nonzero(counts, axis=0), 1), dtype=np.float32)
    )
    if len(rows) < rows.shape[1]:
        variances, axes = np.linalg.eigh((rows @ rows.T).astype(np.float64))
        rows = np.ascontiguousarray(axes * np.sqrt(variances.clip(0)), np.float32)
    return rows, classes
