"""Which reader a file's name asks for."""

from pathlib import Path

from vqkit.errors import InputError, optional_module, reading
from vqkit.vectors.base import Vectors
from vqkit.vectors.formats import COMPRESSIONS, bigann, texmex
from vqkit.vectors.request import Request
from vqkit.vectors.tables.table import Table

_TEXT, _JSON = "text.TextTable", "json_lines.JsonLinesTable"
READERS = {
    **dict.fromkeys(texmex.TYPES, "texmex.TexmexVectors"),
    **dict.fromkeys(bigann.TYPES, "bigann.BigAnnVectors"),
    **dict.fromkeys((".hdf5", ".h5"), "hdf5.open_dataset"),
    **dict.fromkeys((".parquet", ".pq"), "parquet.ParquetTable"),
    **dict.fromkeys((".csv", ".tsv", ".txt", ".data", ".vec", ".emb"), _TEXT),
    **dict.fromkeys((".jsonl", ".ndjson"), _JSON),
    **dict.fromkeys((".arrow", ".arrows", ".feather", ".ipc"), "arrow.open_arrow"),
    ".lance": "lance.open_lance",
    ".npy": "numpy_files.open_npy",
    ".npz": "numpy_files.open_npz",
    ".safetensors": "safetensors.SafetensorsVectors",
}
KINDS = ", ".join(sorted(READERS))


def is_lance(path: Path) -> bool:
    return (path / "_versions").is_dir()


def file_kind(path: Path) -> str:
    """The suffix that says how to read a file, which may not be its last."""
    name = Path(bigann.CROPPED.sub("", path.name.lower()))
    inner = Path(name.stem).suffix
    is_packed_text = name.suffix in COMPRESSIONS and READERS.get(inner) in (_TEXT, _JSON)
    return inner if is_packed_text else name.suffix


def is_readable(path: Path) -> bool:
    return file_kind(path) in READERS


def open_file(path: Path, request: Request) -> Vectors | Table:
    with reading(path, "readable"):
        kind = ".lance" if is_lance(path) else file_kind(path)
        if kind in (".fbin", ".bin") or kind not in READERS:
            kind = ".ibin" if bigann.is_ground_truth(path, request) else kind
        if kind not in READERS:
            raise InputError(f"{path} isn't of a kind that vqkit reads: {KINDS}")
        if kind in bigann.TYPES:
            return bigann.BigAnnVectors(path, request, kind)
        module, name = READERS[kind].split(".")
        extra = "lance" if kind == ".lance" else "tables"
        reader = getattr(optional_module(f"vqkit.vectors.formats.{module}", extra), name)
        opened: Vectors | Table = reader(path, request)
    return opened
