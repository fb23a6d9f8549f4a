"""`export`: a codebook in the forms that other tools take."""

from pathlib import Path
from typing import Any

import numpy as np

from vqkit.codebook.book import Codebook, as_codebook
from vqkit.errors import InputError, optional_module, reading
from vqkit.faiss_runtime import load_faiss
from vqkit.output import PathLike, replacing
from vqkit.vectors.bigann import write_fbin
from vqkit.vectors.request import Request
from vqkit.vectors.texmex import write_texmex

_CENTER_WRITERS = {".npy": np.save, ".fvecs": write_texmex, ".fbin": write_fbin}


def export(book: Codebook | PathLike, path: PathLike, key: str | None = None) -> str:
    """Write what the path's ending asks for, and return a description of it.

    .faiss or .index is a trained, empty faiss index. .npy, .fvecs and .fbin hold the centers.
    .lance is an existing Lance dataset, whose column `key` gets an IVF_PQ index.
    """
    book = as_codebook(book)
    suffix = Path(path).suffix.lower()
    if suffix == ".lance":
        return _index_lance(book, Path(path).expanduser(), key)
    if suffix in (".faiss", ".index"):
        with replacing(path) as temporary:
            temporary.write_bytes(load_faiss().serialize_index(book.to_faiss()).data)
        return f"a trained, empty {book.factory} index"
    if suffix not in _CENTER_WRITERS:
        raise InputError(
            f"can't export to {path}: its name must end in .faiss, .index,"
            f" .lance, {', '.join(_CENTER_WRITERS)}"
        )
    centers = book.require_centers()
    with replacing(path) as temporary, temporary.open("wb") as file:
        _CENTER_WRITERS[suffix](file, centers)  # type: ignore[operator]
    units = f", in the space of {book.distance}" if book.space.arrays() else ""
    return f"{len(centers):,} centers{units}"


def _lance_tables(book: Codebook) -> tuple[str, Any, Any]:
    """Lance's name for the distance, with the centers and PQ tables as it codes with them."""
    layout, space = book.layout, book.space
    if book.centers is None or book.pq is None or layout.rotated:
        raise InputError(
            f"Lance takes a codebook of the form IVFk,PQm, without OPQ, but this is {book.factory}"
        )
    if space.arrays() or space.normalize != space.inner_product:
        why = (
            "Lance codes whole rows under it, and these tables are for residuals"
            if space.inner_product
            else "Lance has no such distance"
        )
        raise InputError(
            f"a codebook for {book.distance} can't go to Lance: {why}. Use l2 or cosine."
        )
    if layout.bits == 4 and layout.parts % 2:
        raise InputError(
            f"Lance needs an even number of four-bit codes, but this is {book.factory}"
        )
    return (
        "cosine" if space.normalize else "L2",
        book.centers * np.float32(book.center_length),
        book.pq,
    )


def _index_lance(book: Codebook, path: Path, key: str | None) -> str:
    metric, centers, tables = _lance_tables(book)
    lance = optional_module("lance", "lance")
    if not path.is_dir():
        raise InputError(
            f"{path} doesn't exist. Lance indexes rows that it holds: write"
            " them with lance.write_dataset."
        )
    with reading(path, "a Lance dataset", ValueError):
        dataset = lance.dataset(path)
    types = {field.name: field.type for field in dataset.schema if hasattr(field.type, "list_size")}
    column = Request(key).choose(path, "column", types)
    if types[column].list_size != book.dim:
        raise InputError(
            f"the column {column!r} of {path} has {types[column].list_size} values,"
            f" but the codebook has {book.dim}"
        )
    dtype = np.dtype(types[column].value_type.to_pandas_dtype())
    try:
        dataset.create_index(
            column,
            "IVF_PQ",
            metric=metric,
            num_partitions=len(centers),
            num_sub_vectors=len(tables),
            num_bits=book.layout.bits,
            ivf_centroids=centers.astype(dtype),
            pq_codebook=tables.astype(dtype),
            replace=True,
        )
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"Lance couldn't index {path}: {error}") from error
    return f"an IVF_PQ index on the column {column!r}"
