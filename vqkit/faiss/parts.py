"""What `Kmeans`, `train` and `add` share: a faiss index's parts, and rows for them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from vqkit.codebook.layers import Layers
from vqkit.errors import InputError
from vqkit.runtime.arrays import Array
from vqkit.runtime.faiss_loader import load_faiss, serial_faiss
from vqkit.runtime.run import Run
from vqkit.vectors.base import Vectors
from vqkit.vectors.opening import Data, open_vectors
from vqkit.vectors.views import Subset, Transformed


def open_for(index: Any, data: Data, key: str | None, *side: str) -> Vectors:
    """The rows for a user's index."""
    if not isinstance(index, load_faiss().Index):
        raise InputError(f"the index must be a faiss.Index, not {type(index).__name__}")
    vectors = open_vectors(data, key, side_columns=side)
    vectors.require_dim(index.d, "the index")
    return vectors


def held_if_small(vectors: Vectors, run: Run) -> Vectors:
    """The rows, decoded now if they are compressed and take little of the memory there is."""
    return vectors.held(run) if run.memory.has_room(16 * len(vectors) * vectors.dim) else vectors


def wrapped(index: Any) -> Any:
    """The index inside an id map, a pre-transform or a refine wrapper, or None for any other."""
    faiss = load_faiss()
    if isinstance(index, faiss.IndexIDMap | faiss.IndexPreTransform):
        return faiss.downcast_index(index.index)
    return faiss.downcast_index(index.base_index) if isinstance(index, faiss.IndexRefine) else None


def layers_of(index: Any) -> list[Any]:
    """The index and all that it wraps, from the outside in."""
    inner = wrapped(index)
    return [index] if inner is None else [index, *layers_of(inner)]


def transforms_of(index: Any) -> list[Any]:
    """A pre-transform's steps, in order."""
    downcast = load_faiss().downcast_VectorTransform
    return [downcast(index.chain.at(step)) for step in range(index.chain.size())]


def through(transform: Any, vectors: Vectors) -> Vectors:
    """The rows as they leave a trained transform."""
    return Transformed(vectors, Layers(None, (transform,)).transform, transform.d_out)


def has_plain_centers(index: Any) -> bool:
    """Whether the nearest of an IVF index's stored centers, by L2, is the list that it wants."""
    faiss = load_faiss()
    quantizer = faiss.downcast_index(index.quantizer)
    if not isinstance(quantizer, faiss.IndexFlat | faiss.IndexHNSWFlat):
        return False
    if quantizer.metric_type != index.metric_type:
        return False
    if index.metric_type != faiss.METRIC_INNER_PRODUCT:
        return bool(index.metric_type == faiss.METRIC_L2)
    lengths = np.linalg.norm(quantizer.reconstruct_n(0, index.nlist), axis=1)
    return bool(np.allclose(lengths, lengths[0]))


def draw(vectors: Vectors, size: int, run: Run) -> Array:
    """Up to so many rows, as a new array in random order."""
    size = min(size, len(vectors))
    ids = np.sort(run.rng.choice(len(vectors), size, replace=False, shuffle=False))
    run.memory.require(12 * size * vectors.dim, f"training on {size:,} rows")
    if not vectors.grain:
        return Subset(vectors, run.rng.permutation(ids)).load(run)
    return Subset(vectors, ids).load(run)[run.rng.permutation(size)]


@contextmanager
def faiss_threads(run: Run) -> Iterator[Any]:
    """faiss on as many threads of its own as the run has, for work that we leave to it."""
    with serial_faiss() as faiss:
        faiss.omp_set_num_threads(run.threads)
        yield faiss
