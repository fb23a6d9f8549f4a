"""Searching a faiss index on our threads, without returning an id twice."""

from typing import Any

import numpy as np

from vqkit.arrays import Array
from vqkit.codebook.parts import Parts
from vqkit.faiss_runtime import load_faiss, query_blocks, serial_faiss
from vqkit.run import Run
from vqkit.vectors.base import Vectors


def _parameters(parts: Parts, nprobe: int | None, k_factor: float | None) -> Any:
    faiss, base = load_faiss(), None
    if parts.has_lists and nprobe is not None:
        base = faiss.SearchParametersIVF(nprobe=min(nprobe, parts.core.nlist))
    if parts.exact is None or (base is None and k_factor is None):
        return base
    parameters = faiss.IndexRefineSearchParameters(k_factor=k_factor or parts.k_factor)
    parameters.base_index_params, parameters.referenced_objects = base, [base]
    return parameters


def _repeats(ids: Array) -> Array:
    """Which hits have an id that came earlier in their line."""
    order = np.argsort(ids, axis=1, kind="stable")
    ordered, repeats = np.take_along_axis(ids, order, axis=1), np.zeros(ids.shape, bool)
    np.put_along_axis(
        repeats, order[:, 1:], (ordered[:, 1:] == ordered[:, :-1]) & (ordered[:, 1:] >= 0), axis=1
    )
    return repeats


def search(
    index: Any,
    parts: Parts,
    queries: Vectors,
    count: int,
    has_copies: bool,
    run: Run,
    nprobe: int | None = None,
    k_factor: float | None = None,
) -> tuple[Array, Array]:
    """The values and faiss ids of each query's best `count` rows."""
    parameters = _parameters(parts, nprobe, k_factor)
    values = np.empty((len(queries), count), np.float32)
    ids = np.empty((len(queries), count), np.int64)

    def search_block(rows: slice) -> None:
        block = queries.read(rows)
        with serial_faiss():
            if not has_copies:
                index.search(block, count, params=parameters, D=values[rows], I=ids[rows])
                return
            found_values, found = index.search(block, 2 * count, params=parameters)
        kept = np.argsort(_repeats(found), axis=1, kind="stable")[:, :count]
        values[rows] = np.take_along_axis(found_values, kept, 1)
        ids[rows] = np.take_along_axis(found, kept, 1)

    run.map(search_block, query_blocks(*queries.shape, least=64), "Searching")
    values[ids < 0] = -np.inf if parts.inner_product else np.inf
    return values, ids
