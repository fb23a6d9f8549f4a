"""Answering a user's searches and look-ups, with the user's ids."""

import math
from typing import Any

import numpy as np

from vqkit.codebook.layers import vector_view
from vqkit.errors import InputError
from vqkit.index.fetching import raw_rows, stored_points
from vqkit.index.filtering import search_among
from vqkit.index.searching import parameters, search, search_block
from vqkit.index.store.id_filter import core_ids
from vqkit.index.store.id_tables import distinct
from vqkit.index.store.stored import Stored
from vqkit.runtime.arrays import Array
from vqkit.runtime.run import Run
from vqkit.vectors.base import Vectors

_FEW_QUERIES, _FEW_HITS = 16, 10_000  # below these, a search needs no threads and no memory check
_FLOAT32 = np.dtype(np.float32)


def few_rows(queries: Any, dim: int, k: int) -> Array | None:
    """The queries, if they are few and ready for faiss. A service sends them so."""
    if k >= _FEW_HITS or type(queries) is not np.ndarray or queries.dtype != _FLOAT32:
        return None
    block = queries[None] if queries.ndim == 1 else queries
    fits = block.ndim == 2 and block.shape[1] == dim and 0 < len(block) < _FEW_QUERIES
    return block if fits and math.isfinite(np.vdot(block, block)) else None


def _hits_to_ask(stored: Stored, k: int) -> int:
    """faiss re-ranks `k_factor` times the hits that it is asked for. That was tuned for
    `recall_at` of them, and with fewer the codes alone would pick the best."""
    return k if stored.layers.exact is None else max(k, stored.settings.recall_at)


def _answer(stored: Stored, values: Array, numbers: Array, k: int) -> tuple[Array, Array]:
    """The first k of what faiss found, as similarities under cosine and with the users' ids."""
    if values.shape[1] > k:
        values, numbers = values[:, :k].copy(), numbers[:, :k].copy()
    if stored.settings.ranked_by_l2:
        values = 1 - values / 2
    return values, numbers if stored.names is None else stored.names.at(numbers)


def search_few(stored: Stored, block: Array, k: int, nprobe: int | None) -> tuple[Array, Array]:
    layers, count = stored.layers, _hits_to_ask(stored, k)
    overrides = None if nprobe is None else parameters(layers, nprobe)
    found = search_block(stored.index, layers, block, count, stored.has_copies(), overrides)
    return _answer(stored, *found, k)


def search_many(
    stored: Stored, queries: Vectors, k: int, nprobe: int | None, only: Array | None, run: Run
) -> tuple[Array, Array]:
    layers, count = stored.layers, _hits_to_ask(stored, k)
    stored.count_against(run.memory, looks_up=only is not None)
    run.memory.require(
        (24 * count + 136 * k * (stored.names is not None)) * len(queries),
        f"keeping {k:,} hits for {len(queries):,} queries",
        "Search fewer at a time",
    )
    queries, has_copies = queries.held(run), stored.has_copies()
    if only is None:
        found = search(layers, queries, count, has_copies, run, nprobe, steady=False)
    else:
        numbers = stored.numbers(only)
        numbers = distinct(numbers[numbers >= 0])
        found = search_among(layers, numbers, queries, count, has_copies, run, nprobe)
    return _answer(stored, *found, k)


def stored_rows(stored: Stored, ids: Array) -> Array:
    layers, numbers = stored.layers, stored.numbers(ids)
    if (numbers < 0).any():
        raise InputError(f"the id {ids[numbers < 0].tolist()[0]!r} isn't in the index")
    if len(ids) == 0:
        return np.empty((0, stored.index.d), np.float32)
    if layers.id_map is not None:  # the rows' places, in the order in which they were asked for
        places = core_ids(layers, numbers)
        held = vector_view(layers.id_map)[places]
        order = np.argsort(held)
        numbers = places[order[np.searchsorted(held[order], numbers)]]
    return raw_rows(layers, stored_points(layers, numbers))
