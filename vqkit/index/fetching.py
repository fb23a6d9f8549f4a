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
        with serial_faiss() as faiss:
            if layers.exact is not None or not layers.has_lists:
                return np.asarray((layers.exact or layers.core).reconstruct_batch(keys))
            entries = entries or Entries.of(layers.core, Chosen(keys))
            order = np.argsort(entries.keys, kind="stable")
            found = order[np.searchsorted(entries.keys[order], keys)]
            points = np.empty((len(keys), layers.core.d), np.float32)
            decode, pointer = layers.core.reconstruct_from_offset, faiss.swig_ptr
            places = zip(
                entries.lists[found].tolist(), entries.offsets[found].tolist(), strict=True
            )
            for point, (number, offset) in zip(points, places, strict=True):
                decode(number, offset, pointer(point))
            return points
    except RuntimeError as error:
        raise InputError(f"faiss can't decode this index's rows: {faiss_cause(error)}") from error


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
