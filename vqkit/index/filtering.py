"""Searching among some of an index's rows, at the recall that the whole index has.

A filter empties the lists that a query would read. So either all rows that pass are compared with
each query, or a query reads on until it has seen more passing rows than it would see unfiltered.
"""

import numpy as np

from vqkit.codebook.layers import Layers, vector_view
from vqkit.index.fetching import Entries, stored_points
from vqkit.index.searching import parameters, search_block
from vqkit.index.store.id_filter import IdFilter, core_ids
from vqkit.runtime.arrays import Array, spans
from vqkit.runtime.faiss_loader import load_faiss, query_blocks, serial_faiss
from vqkit.runtime.run import Run
from vqkit.vectors.base import Vectors

# A filter may leave only rows far from the query, whose order the centers tell less well.
_MARGIN = 2
# Rough costs in nanoseconds, to choose between two ways that both keep the recall.
_DECODING_A_ROW, _COPYING_A_VALUE, _COMPARING_A_VALUE, _SKIPPING_AN_ENTRY = 2000, 1, 0.04, 2
_DECODED_VALUES = 1 << 22  # at a time


def search_among(
    layers: Layers,
    numbers: Array,
    queries: Vectors,
    count: int,
    has_copies: bool,
    run: Run,
    nprobe: int | None,
) -> tuple[Array, Array]:
    """The values and numbers of each query's best `count` among the rows with these numbers."""
    held = None if layers.id_map is None else vector_view(layers.id_map)
    ids = core_ids(layers, numbers)
    values = np.full((len(queries), count), -np.inf if layers.inner_product else np.inf, np.float32)
    found = np.full((len(queries), count), -1)
    if len(ids) == 0:
        return values, found
    if _is_quicker_to_compare_all(layers, len(ids), len(queries), nprobe):
        _compare_all(layers, ids, queries, values, found, run)
    else:
        _read_on(layers, IdFilter(ids), queries, has_copies, nprobe, values, found, run)
    return values, found if held is None else np.where(found < 0, -1, held[found])


def _is_quicker_to_compare_all(layers: Layers, rows: int, queries: int, nprobe: int | None) -> bool:
    faiss, core = load_faiss(), layers.core
    if not layers.has_lists:  # few of these take a selector
        is_estimate = isinstance(core, faiss.IndexRaBitQ) and layers.exact is None
        can_scan = layers.fast_scan and not faiss.__version__.startswith("1.15.")
        return not is_estimate and not (can_scan and 32 * rows > core.ntotal)
    if isinstance(core, faiss.IndexIVFAdditiveQuantizer):  # nor does this
        return True
    if isinstance(core, faiss.IndexIVFRaBitQ) and layers.exact is None:
        return False  # its search corrects for what decoding loses
    dim = (layers.exact or core).d
    decoding = _COPYING_A_VALUE * dim + _DECODING_A_ROW * (layers.exact is None)
    seen = min(rows, _MARGIN * (nprobe or core.nprobe) * core.ntotal / core.nlist)
    reading = seen * (core.ntotal / rows * _SKIPPING_AN_ENTRY + core.code_size / 8)
    return bool(rows * (decoding + queries * dim * _COMPARING_A_VALUE) <= queries * reading)


def _compare_all(
    layers: Layers, ids: Array, queries: Vectors, values: Array, found: Array, run: Run
) -> None:
    in_lists = layers.has_lists and layers.exact is None
    entries = Entries.of(layers.core, IdFilter(ids)) if in_lists else None
    sign, count = -1 if layers.inner_product else 1, found.shape[1]
    for part in spans(len(ids), max(1, _DECODED_VALUES // (layers.exact or layers.core).d)):
        points = stored_points(layers, ids[part], entries)

        def compare(rows: slice, points: Array = points, ids: Array = ids[part]) -> None:
            block, most = layers.outer(queries.read(rows)), min(count, len(ids))
            with serial_faiss() as faiss:
                new_values, near = faiss.knn(block, points, most, layers.core.metric_type)
            both = np.hstack([values[rows], np.where(near < 0, sign * np.inf, new_values)])
            best = np.argsort(sign * both, axis=1, kind="stable")[:, :count]
            found[rows] = np.take_along_axis(np.hstack([found[rows], ids[near]]), best, 1)
            values[rows] = np.take_along_axis(both, best, 1)

        run.map(compare, query_blocks(*queries.shape, least=64), "Searching")


def _read_on(
    layers: Layers,
    wanted: IdFilter,
    queries: Vectors,
    has_copies: bool,
    nprobe: int | None,
    values: Array,
    found: Array,
    run: Run,
) -> None:
    core, selector, count = layers.core, wanted.selector(), found.shape[1]
    # The selector is for the core's ids, so the search starts inside the id map.
    index = [*layers.wrappers, core][layers.id_map is not None]
    if layers.has_lists:
        passing = np.bincount(Entries.of(core, wanted).lists, minlength=core.nlist)

    def search_rows(rows: slice) -> None:
        block, depths = queries.read(rows), np.zeros(rows.stop - rows.start, int)
        if layers.has_lists:
            depths = _depths(layers, block, passing, nprobe or core.nprobe, count)
        for depth in np.unique(depths).tolist():
            group, overrides = depths == depth, parameters(layers, depth or None, None, selector)
            values[rows][group], found[rows][group] = search_block(
                index, layers, block[group], count, has_copies, overrides
            )

    run.map(search_rows, query_blocks(*queries.shape, least=64), "Searching")


def _depths(layers: Layers, block: Array, passing: Array, nprobe: int, count: int) -> Array:
    """How many lists each query must read, from a few sizes so that queries share a call."""
    core, points = layers.core, layers.transform(block)
    usual = max(nprobe * core.ntotal / core.nlist, 2 * count)
    wanted = min(_MARGIN * usual, passing.sum())
    depths, left = np.full(len(block), core.nlist), np.arange(len(block))
    depth = max(nprobe, int(np.ceil(core.nlist * wanted / passing.sum())))
    while len(left) and depth < core.nlist:
        has_enough = np.empty(len(left), bool)
        for part in spans(len(left), max(1, (1 << 20) // depth)):
            with serial_faiss():
                near = core.quantizer.search(points[left[part]], depth)[1]
            has_enough[part] = np.where(near < 0, 0, passing[near]).sum(axis=1) >= 0.75 * wanted
        depths[left[has_enough]], left, depth = depth, left[~has_enough], 2 * depth
    return depths
