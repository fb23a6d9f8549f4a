"""What `train` and `add` share: a faiss index's parts, and rows for them."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from vqkit.codebook.codec import Codec
from vqkit.codebook.layers import Layers, vector_view
from vqkit.engine.exact import nearest
from vqkit.errors import InputError
from vqkit.runtime.arrays import Array, spans
from vqkit.runtime.faiss_loader import load_faiss, serial_faiss
from vqkit.runtime.run import Run
from vqkit.vectors.base import Vectors
from vqkit.vectors.opening import Data, open_vectors
from vqkit.vectors.space import lengths
from vqkit.vectors.views import Transformed

_TRIED_CENTERS, _MOST_MISSED = 1024, 0.003  # a miss costs up to as much recall


def open_for(index: Any, data: Data, key: str | None, *side: str) -> Vectors:
    """The rows for a user's index."""
    if not isinstance(index, load_faiss().Index):
        raise InputError(f"the index must be a faiss.Index, not {type(index).__name__}")
    vectors = open_vectors(data, key, side_columns=side)
    vectors.require_dim(index.d, "the index")
    return vectors


def held_if_small(vectors: Vectors, run: Run) -> Vectors:
    """The rows, decoded now if they are compressed and take little of the memory there is."""
    is_worth_it = vectors.grain and run.memory.has_room(16 * len(vectors) * vectors.dim)
    return vectors.held(run) if is_worth_it else vectors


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


def through(transforms: tuple[Any, ...], vectors: Vectors) -> Vectors:
    """The rows as they leave some trained transforms."""
    width = transforms[-1].d_out if transforms else vectors.dim
    return Transformed(vectors, Layers(None, transforms).transform, width)


class _MultiIndexCodec(Codec):
    """For an IMI, whose centers are too many to list: each joins one of every part's table."""

    def __init__(self, layers: Layers, pq: Any) -> None:
        super().__init__(layers)
        self._tables = vector_view(pq.centroids).reshape(pq.M, pq.ksub, pq.dsub)
        self._places = pq.ksub ** np.arange(pq.M)

    def nearest_lists(self, vectors: Vectors, run: Run) -> Array:
        def part_of(columns: slice, rows: Array) -> Array:
            return np.ascontiguousarray(rows[:, columns])

        width, lists = self._tables.shape[2], np.zeros(len(vectors), np.int64)
        for number, columns in enumerate(spans(vectors.dim, width)):
            part = Transformed(vectors, partial(part_of, columns), width)
            lists += nearest(part, self._tables[number], run)[0] * self._places[number]
        return lists

    def residuals(self, points: Array, lists: Array) -> Array:
        labels = lists[:, None] // self._places % self._tables.shape[1]
        centers = self._tables[np.arange(len(self._tables)), labels]
        return np.asarray(points - centers.reshape(points.shape))


def codec_for(index: Any) -> Codec | None:
    """What places and codes a bare index's rows, or None if only faiss knows their lists."""
    faiss, codec = load_faiss(), Codec(Layers(index))
    if not codec.layers.has_lists:
        return codec
    quantizer, metric = faiss.downcast_index(index.quantizer), index.metric_type
    if quantizer.metric_type != metric or metric not in (
        faiss.METRIC_L2,
        faiss.METRIC_INNER_PRODUCT,
    ):
        return None
    if type(quantizer) is faiss.MultiIndexQuantizer:
        return _MultiIndexCodec(codec.layers, quantizer.pq)
    if not isinstance(quantizer, faiss.IndexFlat | faiss.IndexHNSWFlat):
        return None
    if codec.layers.inner_product and not np.allclose(sizes := lengths(codec.centers), sizes[0]):
        return None
    if isinstance(quantizer, faiss.IndexHNSW):  # queries would miss the lists that it can't reach
        tried = np.arange(0, index.nlist, -(-index.nlist // _TRIED_CENTERS))
        with serial_faiss():
            if np.mean(quantizer.assign(codec.centers[tried], 1)[:, 0] != tried) > _MOST_MISSED:
                return None
    return codec


@contextmanager
def faiss_threads(run: Run) -> Iterator[Any]:
    """faiss on as many threads of its own as the run has, for work that we leave to it."""
    with serial_faiss() as faiss:
        faiss.omp_set_num_threads(run.threads)
        yield faiss
