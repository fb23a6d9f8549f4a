"""A codebook as the IVF_PQ index of a Lance dataset."""

from pathlib import Path

import numpy as np

from vqkit.codebook.book import Codebook
from vqkit.codebook.codes.product import PQ_CENTERS, ProductCodes
from vqkit.errors import InputError, optional_module, reading
from vqkit.runtime.arrays import Array
from vqkit.vectors.request import Request
from vqkit.vectors.tables.kinds import is_bfloat16_list, stored_type


def _lance_tables(book: Codebook) -> tuple[str, Array, Array]:
    """Lance's name for the distance, with the centers and PQ tables as it codes with them."""
    codes, space = book.parsed_factory.codes, book.space
    if book.centers is None or not isinstance(codes, ProductCodes) or book.rotation is not None:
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
    if codes.bits == 4 and codes.subvectors % 2:
        raise InputError(
            f"Lance needs an even number of four-bit codes, but this is {book.factory}"
        )
    return (
        "cosine" if space.normalize else "L2",
        book.centers * np.float32(book.center_length),
        book.tables[PQ_CENTERS],
    )


def index_lance(book: Codebook, path: Path, key: str | None) -> str:
    metric, centers, tables = _lance_tables(book)
    lance = optional_module("lance", "lance")
    if not path.is_dir():
        raise InputError(
            f"{path} doesn't exist. Lance indexes rows that it holds: write"
            " them with lance.write_dataset."
        )
    with reading(path, "a Lance dataset", ValueError):
        dataset = lance.dataset(path)
    stored = {field.name: stored_type(field.type) for field in dataset.schema}
    types = {name: kind for name, kind in stored.items() if hasattr(kind, "list_size")}
    column = Request(key).choose(path, "column", types)
    if types[column].list_size != book.dim:
        raise InputError(
            f"the column {column!r} of {path} has {types[column].list_size} values,"
            f" but the codebook has {book.dim}"
        )
    if is_bfloat16_list(types[column]):
        raise InputError(
            f"the column {column!r} of {path} holds bfloat16, which Lance can't index."
            " Store it as float16 or float32, or build a faiss index of the dataset."
        )
    dtype = np.dtype(types[column].value_type.to_pandas_dtype())
    try:
        dataset.create_index(
            column,
            "IVF_PQ",
            metric=metric,
            num_partitions=len(centers),
            num_sub_vectors=len(tables),
            num_bits=tables.shape[1].bit_length() - 1,
            ivf_centroids=centers.astype(dtype),
            pq_codebook=tables.astype(dtype),
            replace=True,
        )
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"Lance couldn't index {path}: {error}") from error
    return f"an IVF_PQ index on the column {column!r}"
