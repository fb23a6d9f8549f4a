"""Searching a faiss index on our threads, without returning an id twice."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from vqkit.codebook.layers import Layers
from vqkit.index.recall import repeats
from vqkit.runtime.arrays import Array, even_spans
from vqkit.runtime.faiss_loader import BLAS_VALUES, load_faiss, query_blocks, serial_faiss
from vqkit.runtime.run import Run
from vqkit.vectors.base import Vectors

_BLOCK_HITS = 25_000  # beyond this, the queries' tables and hits outgrow the cache


def as_one_index(layers: Layers) -> Layers:
    """Loose layers with an index around them, which can then be searched."""
    return replace(layers, owner=layers.assemble())


def parameters(
    layers: Layers, nprobe: int | None, k_factor: float | None = None, selector: Any = None
) -> Any:
    """What overrides the index's own settings for one call, or None if nothing does."""
    faiss, base = load_faiss(), None
    if layers.has_lists and (nprobe is not None or selector is not None):
        base = faiss.SearchParametersIVF()
        base.nprobe = min(nprobe or layers.core.nprobe, layers.core.nlist)
    if selector is not None:
        base = base or faiss.SearchParameters()
        base.sel = selector
    if layers.exact is None or (base is None and k_factor is None):
        return base
    refine = next((w for w in layers.wrappers if hasattr(w, "k_factor")), layers)
    outer = faiss.IndexRefineSearchParameters()
    outer.k_factor, outer.base_index_params = k_factor or refine.k_factor, base
    outer.referenced_objects = [base]
    return outer


def _first_of_each(values: Array, ids: Array, count: int) -> tuple[Array, Array]:
    """The first `count` hits of each line that don't repeat an id."""
    if len(ids) == 1:  # NumPy's calls would take as long as the search
        places: dict[int, int] = {}
        for place, hit in enumerate(ids[0].tolist()):
            places.setdefault(hit if hit >= 0 else ~place, place)
        if len(places) >= count:
            kept = np.array(list(places.values())[:count])
            return values.take(kept, 1), ids.take(kept, 1)
    repeated = repeats(ids)
    kept = np.argsort(repeated, axis=1, kind="stable")[:, :count]
    ids = np.where(repeated, -1, ids)
    return np.take_along_axis(values, kept, 1), np.take_along_axis(ids, kept, 1)


def search_block(
    index: Any, layers: Layers, block: Array, count: int, has_copies: bool, overrides: Any
) -> tuple[Array, Array]:
    """The values and faiss ids of the best `count` rows for float32 queries, on this thread."""
    with serial_faiss():
        values, ids = index.search(block, 2 * count if has_copies else count, params=overrides)
    if has_copies:
        values, ids = _first_of_each(values, ids, count)
    if len(ids) != 1 or ids[0, -1] < 0:
        values[ids < 0] = -np.inf if layers.inner_product else np.inf
    return values, ids


def search(
    layers: Layers,
    queries: Vectors,
    count: int,
    has_copies: bool,
    run: Run,
    nprobe: int | None = None,
    k_factor: float | None = None,
    steady: bool = True,
) -> tuple[Array, Array]:
    """The same for any number of queries, in the index that owns the layers.

    Fast scan shares each list among a block's queries, so it is quickest with one block for each
    thread. `steady` blocks don't depend on the threads, and so neither does any rounding.
    """
    overrides = parameters(layers, nprobe, k_factor)
    values = np.empty((len(queries), count), np.float32)
    ids = np.empty((len(queries), count), np.int64)

    def search_rows(rows: slice, least: int = 0) -> None:
        block, size = queries.read(rows), rows.stop - rows.start
        if size < least:  # a query of NaN is near no list, so faiss reads none for it
            blank = np.nan if layers.has_lists else 0
            block = np.pad(block, ((0, least - size), (0, 0)), constant_values=blank)
        found = search_block(layers.owner, layers, block, count, has_copies, overrides)
        values[rows], ids[rows] = (part[:size] for part in found)

    blocks = query_blocks(*queries.shape, least=64)
    if layers.fast_scan and not steady and len(blocks) > run.threads:
        rounds = -(-len(queries) * count // (_BLOCK_HITS * run.threads))
        blocks = min(
            blocks, even_spans(len(queries), -(-len(queries) // (rounds * run.threads))), key=len
        )
    least = -(-BLAS_VALUES // queries.dim)
    if len(blocks) == 1 and least < len(queries) and run.threads > 1 and not steady:
        # Halves would be too small for BLAS, so they are padded.
        run.map(partial(search_rows, least=least), even_spans(len(queries), -(-len(queries) // 2)))
    else:
        run.map(search_rows, blocks, "Searching")
    return values, ids
