"""Finding where rows are stored, and decoding them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from vqkit.codebook.layers import Layers, vector_view
from vqkit.errors import InputError
from vqkit.index.storage import Chosen, list_ids
from vqkit.runtime.arrays import Array
from vqkit.runtime.faiss_loader import load_faiss, serial_faiss, times_transposed
from vqkit.runtime.index_file import faiss_cause


@dataclass(frozen=True)
class Entries:
    """Where some rows lie in the lists. A row with a copy is there twice."""

    keys: Array
    lists: Array
    offsets: Array

    @classmethod
    def of(cls, core: Any, chosen: Chosen) -> "Entries":
        held = list_ids(core)
        starts, keys = np.cumsum([0, *map(len, held)]), np.concatenate(held)
        found = np.flatnonzero(chosen.among(keys))
        lists = np.repeat(np.arange(len(held)), np.diff(np.searchsorted(found, starts)))
        return cls(keys[found], lists, found - starts[lists])


def keys_of(layers: Layers, numbers: Array) -> Array:
    """What the core calls these rows: their numbers or, under an id map, their places."""
    if layers.id_map is None:
        return numbers
    held = vector_view(layers.id_map)
    places = np.flatnonzero(Chosen(numbers).among(held))
    places = places[np.argsort(held[places])]
    return np.asarray(places[np.searchsorted(held[places], numbers)])


def stored_points(layers: Layers, keys: Array, entries: Entries | None = None) -> Array:
    """Rows from their most exact codes, as `layers.outer` would give them."""
    try:
        with serial_faiss():
            if layers.exact is not None or not layers.has_lists:
                return np.asarray((layers.exact or layers.core).reconstruct_batch(keys))
            return _from_lists(layers.core, keys, entries or Entries.of(layers.core, Chosen(keys)))
    except RuntimeError as error:
        raise InputError(f"faiss can't decode this index's rows: {faiss_cause(error)}") from error


def _from_lists(core: Any, keys: Array, entries: Entries) -> Array:
    order = np.argsort(entries.keys, kind="stable")
    one = order[np.searchsorted(entries.keys, keys, sorter=order)]
    other = order[np.searchsorted(entries.keys, keys, "right", sorter=order) - 1]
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
