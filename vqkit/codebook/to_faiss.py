"""A codebook as the trained, empty layers of a faiss index."""

from typing import Any

import numpy as np

from vqkit.codebook.contents import Contents
from vqkit.codebook.layers import Layers
from vqkit.runtime.arrays import Array
from vqkit.runtime.faiss_loader import linear_transform, load_faiss, serial_faiss, times_transposed


def core_centers(book: Contents) -> Array:
    """The centers as the index's core sees them: scaled, shifted and rotated."""
    centers = book.require_centers() * np.float32(book.center_length)
    centers = centers if book.offset is None else centers - book.offset
    return centers if book.rotation is None else times_transposed(centers, book.rotation)


def make_layers(book: Contents) -> Layers:
    factory, dim = book.parsed_factory, book.space.output_dim(book.dim)
    with serial_faiss() as faiss:
        metric = faiss.METRIC_INNER_PRODUCT if book.space.inner_product else faiss.METRIC_L2
        text = ",".join(filter(None, [factory.lists_text, factory.codes.faiss_text]))
        core = faiss.index_factory(dim, text, metric)
        if factory.lists:
            quantizer = faiss.downcast_index(core.quantizer)
            if factory.links:
                quantizer.hnsw.efSearch = 64  # faiss's 16 misses a row's nearest center too often
            quantizer.add(core_centers(book))
            core.nprobe = min(factory.lists, max(2, round(factory.lists**0.5 / 2)))
        core.is_trained = True
        factory.codes.fill_faiss(core, book.tables)
        exact = faiss.IndexFlat(dim, metric) if factory.refined else None
    return Layers(core, tuple(_transforms(book, dim)), exact, fast_scan=factory.codes.fast_scan)


def _subtracting(point: Array) -> Any:
    faiss = load_faiss()
    transform = faiss.CenteringTransform(len(point))
    faiss.copy_array_to_vector(point, transform.mean)
    transform.is_trained = True
    return transform


def _transforms(book: Contents, dim: int) -> list[Any]:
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
