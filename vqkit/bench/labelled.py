"""Labelled sets: the source papers' small ones, from a folder or downloaded, and users' own.

The tables are from the UCI Machine Learning Repository. The document sets were prepared for CLUTO
by G. Karypis and colleagues.
"""

import warnings
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from vqkit.bench.datasets import locate
from vqkit.bench.download import cache_folder, download
from vqkit.bench.settings import Settings
from vqkit.bench.synthetic import tf_idf
from vqkit.errors import ColumnWarning, InputError, optional_module
from vqkit.runtime.arrays import Array
from vqkit.runtime.run import Run
from vqkit.vectors.opening import open_vectors
from vqkit.vectors.values import class_numbers, row_values, side_columns

_UCI = "https://archive.ics.uci.edu/ml/machine-learning-databases/"
_CLUTO = "https://raw.githubusercontent.com/ntyaan/some-datasets/d49394e94af36de59b385f23855e82014fad8750/datasets_cluto_20171213/CLUTO/"
TOTALS = {
    "segmentation": (2310, 19, 1_201_850),
    "pendigits": (10992, 16, 8_918_653),
    "mfeat_pixel": (2000, 240, 1_452_834),
    "tr23": (204, 5832, 493_387),
    "tr12": (313, 5804, 311_111),
    "tr11": (414, 6429, 437_143),
    "tr45": (690, 8261, 646_537),
    "tr31": (927, 10128, 892_795),
    "re1": (1657, 3758, 142_680),
    "wap": (1560, 8460, 337_521),
    "k1a": (2340, 21839, 530_374),
    "k1b": (2340, 21839, 530_374),
    "fbis": (2463, 2000, 1_063_914),
    "la2": (3075, 31472, 750_970),
}
"""The rows, columns and sum of magnitudes that a download must have. No checksum is published."""
_LABEL_NAMES = ("label", "labels", "class", "target", "category", "species")


class Labelled(NamedTuple):
    name: str
    rows: Array
    classes: Array | None = None
    """Numbered from 0."""
    distance: str | None = None
    """The one that its file names."""


def _has_papers_sets(path: Path) -> bool:
    files = path.rglob("*") if path.is_dir() else ()
    return any(f.stem in (*TOTALS, "iris", "wine") and f.suffix in (".csv", ".npz") for f in files)


def own_sets(settings: Settings) -> list[str]:
    """Each --data that isn't a folder of the papers' sets."""
    return [name for name in settings.data if not _has_papers_sets(Path(name))]


def wants_papers_sets(settings: Settings) -> bool:
    """Whether to run the papers' sets. Users' own, given alone, take their place."""
    return not settings.data or len(own_sets(settings)) < len(settings.data)


def load_own(settings: Settings, name: str) -> Labelled:
    """All rows of a file, and its classes if it has them."""
    path, column = locate(name), settings.label_column
    if column is None:
        with warnings.catch_warnings(action="ignore", category=ColumnWarning):
            vectors = open_vectors(path, settings.key)
        for usual in _LABEL_NAMES:
            with suppress(InputError):
                column = column or (
                    usual if vectors.column(usual).shape == (len(vectors),) else None
                )
    vectors = open_vectors(path, settings.key, side_columns=side_columns(column))
    with Run() as run:
        classes = (
            class_numbers(row_values(vectors, column, "labels", run.memory)) if column else None
        )
        return Labelled(Path(name).name, vectors.load(run), classes, vectors.distance)


def load_tables(settings: Settings, names: Iterable[str]) -> list[Labelled]:
    """Those that --only leaves of a paper's tables, and of users' own."""
    names = filter(settings.wants, names) if wants_papers_sets(settings) else ()
    own = (name for name in own_sets(settings) if settings.wants(Path(name).name))
    return [
        *(Labelled(name, *load_table(settings, name)) for name in names),
        *(load_own(settings, name) for name in own),
    ]


def find(settings: Settings, file_name: str) -> Path | None:
    """A file within the folders given with --data."""
    found = (
        path
        for folder in settings.data
        if Path(folder).is_dir()
        for path in Path(folder).rglob(file_name)
    )
    return next(found, None)


def _checked(name: str, rows: Array, folder: str) -> Array:
    *shape, total = TOTALS[name]
    found = np.abs(rows).sum(dtype=np.float64)
    # Copies of Segmentation differ in their rounding. The other sets are whole numbers.
    if list(rows.shape) != shape or abs(found - total) > (
        1e-4 * total if name == "segmentation" else 0
    ):
        raise InputError(
            f"the download of {name} isn't the published set: it has {len(rows):,} ×"
            f" {rows.shape[1]:,} values that sum to {found:,.0f}, not {shape[0]:,} × {shape[1]:,}"
            f" that sum to {total:,}. Delete {cache_folder() / folder}, and run again."
        )
    return rows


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
        rows = _checked(name, _uci("mfeat/mfeat-pix"), "uci")
        classes = np.arange(len(rows)) * 10 // len(rows)
    else:
        parts = (
            ["statlog/segment/segment.dat"]
            if name == "segmentation"
            else ["pendigits/pendigits.tra", "pendigits/pendigits.tes"]
        )
        table = np.vstack([_uci(part, None if name == "segmentation" else ",") for part in parts])
        rows, classes = _checked(name, table[:, :-1], "uci"), table[:, -1]
    return rows.astype(np.float32), classes.astype(np.int64)


def _term_counts(settings: Settings, name: str) -> tuple[Any, Array]:
    if path := find(settings, f"{name}.npz"):
        with np.load(path) as arrays:
            return optional_module("scipy.sparse", "sklearn").load_npz(path), arrays["labels"]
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
    membership = np.loadtxt(members)
    classes = membership.argmax(axis=0)
    if name == "re1":  # this copy lists class 16's documents again in place of class 20's
        classes[~membership.any(axis=0)] = 20
    return _checked(name, counts, "cluto"), classes


def load_documents(settings: Settings, name: str) -> tuple[Any, Array]:
    """Unit-length tf-idf rows, as a SciPy CSR array, and classes."""
    counts, classes = _term_counts(settings, name)
    return tf_idf(optional_module("scipy.sparse", "sklearn").csr_array(counts)), classes
