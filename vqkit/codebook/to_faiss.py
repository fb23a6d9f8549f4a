"""A codebook as the trained, empty parts of a faiss index."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from vqkit.arrays import Array
from vqkit.codebook.parts import Parts
from vqkit.faiss_runtime import linear_transform, load_faiss, serial_faiss, times_transposed

if TYPE_CHECKING:
    from vqkit.codebook.book import Codebook


def core_centers(book: Codebook) -> Array:
    """The centers as the index's core sees them: scaled, shifted and rotated."""
    centers = book.require_centers() * np.float32(book.center_length)
    centers = centers if book.offset is None else centers - book.offset
    return centers if book.rotation is None else times_transposed(centers, book.rotation)


def make_parts(book: Codebook) -> Parts:
    layout, dim = book.layout, book.space.output_dim(book.dim)
    with serial_faiss() as faiss:
        metric = faiss.METRIC_INNER_PRODUCT if book.space.inner_product else faiss.METRIC_L2
        codec = replace(layout, fast_scan=False).codec_text + "np" * (layout.codec == "PQ")
        core = faiss.index_factory(dim, ",".join(filter(None, [layout.lists_text, codec])), metric)
        if layout.lists:
            quantizer = faiss.downcast_index(core.quantizer)
            if layout.links:
                quantizer.hnsw.efSearch = 64  # faiss's 16 misses a row's nearest center too often
            quantizer.add(core_centers(book))
            core.nprobe = min(layout.lists, max(2, round(layout.lists**0.5 / 2)))
        _fill_tables(faiss, core, book)
        core.is_trained = True
        if layout.lists and layout.codec == "PQ" and not layout.fast_scan:
            core.precompute_table()
        exact = faiss.IndexFlat(dim, metric) if layout.refined else None
    return Parts(core, tuple(_transforms(book, dim)), exact, fast_scan=layout.fast_scan)


def _fill_tables(faiss: Any, core: Any, book: Codebook) -> None:
    calibration = book.calibration
    if book.pq is not None:
        faiss.copy_array_to_vector(book.pq.ravel(), core.pq.centroids)
    elif book.rq is not None and calibration is not None:
        faiss.copy_array_to_vector(book.rq.ravel(), core.rq.codebooks)
        core.rq.is_trained = True
        core.rq.compute_codebook_tables()
        core.rq.train_norm(len(calibration), faiss.swig_ptr(calibration))
    elif calibration is not None:
        faiss.copy_array_to_vector(
            calibration, core.sq.trained if book.layout.codec == "SQ8" else core.center
        )


def _subtracting(point: Array) -> Any:
    faiss = load_faiss()
    transform = faiss.CenteringTransform(len(point))
    faiss.copy_array_to_vector(point, transform.mean)
    transform.is_trained = True
    return transform


def _transforms(book: Codebook, dim: int) -> list[Any]:
    """The space, the offset and the rotation, so that plain faiss takes raw rows."""
    space, transforms = book.space, []
    if space.shift is not None:
        transforms.append(_subtracting(space.shift))
    if space.matrix is not None:
        transforms.append(
            linear_transform(space.matrix * (1 if space.scale is None else space.scale))
        )
    elif space.scale is not None:
        transforms.append(linear_transform(np.diag(space.scale)))
    if space.normalize:
        transforms.append(load_faiss().NormalizationTransform(dim))
    if book.offset is not None:
        transforms.append(_subtracting(book.offset))
    if book.rotation is not None:
        transforms.append(linear_transform(book.rotation))
        transforms[-1].is_orthonormal = True
    return transforms
