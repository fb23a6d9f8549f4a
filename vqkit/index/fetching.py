"""Finding where rows are stored, and decoding them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from vqkit.codebook.layers import Layers, vector_view
from vqkit.errors import InputError
from vqkit.index.store.id_filter import IdFilter
from vqkit.index.store.lists import list_ids
from vqkit.runtime.arrays import Array
from vqkit.runtime.faiss_loader import load_faiss, serial_faiss, times_transposed
from vqkit.runtime.index_file import faiss_cause


@dataclass(frozen=True)
class Entries:
    """Where some rows lie in the lists. A row with a copy is there twice."""

    ids: Array
    lists: Array
    offsets: Array

    @classmethod
    def of(cls, core: Any, wanted: IdFilter) -> "Entries":
        held = list_ids(core)
        starts, ids = np.cumsum([0, *map(len, held)]), np.concatenate(held)
        found = np.flatnonzero(wanted.among(ids))
        lists = np.repeat(np.arange(len(held)), np.diff(np.searchsorted(found, starts)))
        return cls(ids[found], lists, found - starts[lists])


def stored_points(layers: Layers, ids: Array, entries: Entries | None = None) -> Array:
    """The rows that the core knows by these ids, from their most exact codes.

    They are in the form that `layers.outer` gives.
    """
    try:
        with serial_faiss():
            if layers.exact is not None or not layers.has_lists:
                return np.asarray((layers.exact or layers.core).reconstruct_batch(ids))
            return _from_lists(layers.core, ids, entries or Entries.of(layers.core, IdFilter(ids)))
    except RuntimeError as error:
        raise InputError(f"faiss can't decode this index's rows: {faiss_cause(error)}") from error


def _from_lists(core: Any, ids: Array, entries: Entries) -> Array:
    order = np.argsort(entries.ids, kind="stable")
    one = order[np.searchsorted(entries.ids, ids, sorter=order)]
    other = order[np.searchsorted(entries.ids, ids, "right", sorter=order) - 1]
    points, copied = _decoded(core, entries, one), np.flatnonzero(one != other)
    if len(copied) and core.by_residual:  # the code in the nearer list has the smaller error
        seconds = _decoded(core, entries, other[copied])
        middles = (points[copied] + seconds) / 2
        gaps = [
            np.square(middles - core.quantizer.reconstruct_batch(entries.lists[at[copied]])).sum(1)
            for at in (one, other)
        ]
        points[copied[gaps[1] < gaps[0]]] = seconds[gaps[1] < gaps[0]]
    return points


def _decoded(core: Any, entries: Entries, chosen: Array) -> Array:
    if getattr(core, "fine_quantizer", True) is None:  # faiss would crash
        raise RuntimeError("it doesn't know their quantizer")
    points, pointer = np.empty((len(chosen), core.d), np.float32), load_faiss().swig_ptr
    lists, offsets = entries.lists[chosen].tolist(), entries.offsets[chosen].tolist()
    for point, number, offset in zip(points, lists, offsets, strict=True):
        core.reconstruct_from_offset(number, offset, pointer(point))
    return points


def raw_rows(layers: Layers, points: Array) -> Array:
    """Points in the data's own units. What a transform dropped, such as length, stays lost."""
    faiss = load_faiss()
    for step in reversed(layers.transforms):
        if isinstance(step, faiss.LinearTransform):
            matrix = vector_view(step.A).reshape(step.d_out, step.d_in)
            points = points - vector_view(step.b) if step.have_bias else points
            points = times_transposed(
                points, matrix.T if step.is_orthonormal else np.linalg.pinv(matrix)
            )
        else:
            with serial_faiss():
                points = step.reverse_transform(points)
    return points
