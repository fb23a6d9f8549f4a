"""A codebook as the trained, empty layers of a faiss index."""

from typing import Any

import numpy as np

from vqkit.codebook.codes.base import CALIBRATION
from vqkit.codebook.contents import Contents
from vqkit.codebook.factory import REFINE_RANGES, ROUTER_CENTERS
from vqkit.codebook.layers import Layers
from vqkit.runtime.arrays import Array
from vqkit.runtime.faiss_loader import linear_transform, load_faiss, serial_faiss, times_transposed
from vqkit.vectors.space import Space, unit_rows

_ROUTER_SPARE = 1.5  # lists that a router re-ranks for each that is probed; more gain no recall


def core_centers(book: Contents) -> Array:
    """The centers as the index's core sees them: scaled, shifted and rotated."""
    centers = book.require_centers()
    if book.space.unit_centers and book.parsed_factory.width:
        # With one length, the largest inner product is also the nearest direction.
        centers = unit_rows(core_points(book, centers))
        return centers * np.float32(book.center_length)
    return core_points(book, centers * np.float32(book.center_length))


def core_points(book: Contents, points: Array) -> Array:
    """Points of the space, shifted and rotated."""
    points = points if book.offset is None else points - book.offset
    if book.rotation is None:
        return points
    if book.parsed_factory.projection == "Pad":
        return np.pad(points, ((0, 0), (0, len(book.rotation) - points.shape[1])))
    return times_transposed(points, book.rotation)


def make_layers(book: Contents) -> Layers:
    factory, dim = book.parsed_factory, book.space.output_dim(book.dim)
    width, exact = factory.core_dim(dim), None
    with serial_faiss() as faiss:
        by_product = book.space.inner_product and not book.ranked_by_l2
        metric = faiss.METRIC_INNER_PRODUCT if by_product else faiss.METRIC_L2
        text = ",".join(filter(None, [factory.lists_text, factory.codes.faiss_text]))
        core = faiss.index_factory(width, text, metric)
        if factory.lists:
            _fill_quantizer(faiss.downcast_index(core.quantizer), book)
            core.nprobe = min(factory.lists, max(2, round(factory.lists**0.5 / 2)))
        core.is_trained = True
        factory.codes.fill_faiss(core, book.tables)
        if factory.refine is not None:
            exact = faiss.index_factory(dim, factory.refine.faiss_text, metric)
            exact.is_trained = True
            if REFINE_RANGES in book.tables:
                factory.refine.fill_faiss(exact, {CALIBRATION: book.tables[REFINE_RANGES]})
    outer, inner = tuple(_transforms(book, dim)), tuple(_projection(book, dim))
    if exact is None:
        outer, inner = outer + inner, ()
    return Layers(core, outer, exact, fast_scan=factory.codes.fast_scan, projection=inner)


def _fill_quantizer(quantizer: Any, book: Contents) -> None:
    faiss, factory = load_faiss(), book.parsed_factory
    if factory.links:
        quantizer.hnsw.efSearch = 64  # faiss's 16 misses a row's nearest center too often
    if factory.router:
        scan = faiss.downcast_index(quantizer.base_index)
        faiss.copy_array_to_vector(book.tables[ROUTER_CENTERS].ravel(), scan.pq.centroids)
        quantizer.is_trained = scan.is_trained = True
        quantizer.k_factor = _ROUTER_SPARE
    add_centers(quantizer, core_centers(book))


def add_centers(quantizer: Any, centers: Array) -> None:
    """Fill an empty coarse quantizer."""
    if hasattr(quantizer, "keep_max_size_level0"):
        # Else a center that lies near all others takes most links, and many can't be reached.
        quantizer.keep_max_size_level0 = True
    quantizer.add(centers)


def transform_bytes(space: Space, dim: int, has_offset: bool) -> int:
    """What the space and the offset add to an index's file."""
    width, scales = space.output_dim(dim), space.matrix is not None or space.scale is not None
    return 4 * ((space.shift is not None) * dim * dim + (scales * dim + has_offset * width) * width)


def _subtracting(point: Array) -> Any:
    """faiss has a transform just for this, but can't clone it or move it to a GPU."""
    transform = linear_transform(np.eye(len(point), dtype=np.float32))
    load_faiss().copy_array_to_vector(-point, transform.b)
    transform.have_bias = transform.is_orthonormal = True
    return transform


def _projection(book: Contents, dim: int) -> list[Any]:
    if book.rotation is None:
        return []
    if book.parsed_factory.projection == "Pad":
        return [load_faiss().RemapDimensionsTransform(dim, len(book.rotation), False)]
    transform = linear_transform(book.rotation)
    transform.is_orthonormal = True  # so faiss undoes it by its transpose
    return [transform]


def _transforms(book: Contents, dim: int) -> list[Any]:
    """The space and the offset, so that plain faiss takes raw rows."""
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
    return transforms
