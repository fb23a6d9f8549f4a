"""Searching a faiss index on our threads, without returning an id twice."""

from typing import Any

import numpy as np

from vqkit.codebook.layers import Layers
from vqkit.runtime.arrays import Array
from vqkit.runtime.faiss_loader import load_faiss, query_blocks, serial_faiss
from vqkit.runtime.run import Run
from vqkit.vectors.base import Vectors


def _parameters(layers: Layers, nprobe: int | None, k_factor: float | None) -> Any:
    faiss, base = load_faiss(), None
    if layers.has_lists and nprobe is not None:
        base = faiss.SearchParametersIVF(nprobe=min(nprobe, layers.core.nlist))
    if layers.exact is None or (base is None and k_factor is None):
        return base
    parameters = faiss.IndexRefineSearchParameters(k_factor=k_factor or layers.k_factor)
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
    layers: Layers,
    queries: Vectors,
    count: int,
    has_copies: bool,
    run: Run,
    nprobe: int | None = None,
    k_factor: float | None = None,
) -> tuple[Array, Array]:
    """The values and faiss ids of each query's best `count` rows."""
    parameters = _parameters(layers, nprobe, k_factor)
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
    values[ids < 0] = -np.inf if layers.inner_product else np.inf
    return values, ids
