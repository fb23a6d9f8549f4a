"""Turning rows into an index's codes, and back."""

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import numpy as np

from vqkit.codebook.codes.scalar import holds_halves, require_halves
from vqkit.codebook.contents import Contents
from vqkit.codebook.layers import Layers, vector_view
from vqkit.codebook.to_faiss import make_layers
from vqkit.engine.exact import nearest
from vqkit.errors import InputError
from vqkit.runtime.arrays import Array, row_blocks
from vqkit.runtime.faiss_loader import load_faiss, serial_faiss, times_transposed
from vqkit.runtime.run import Run
from vqkit.vectors.base import Vectors
from vqkit.vectors.space import unit_rows
from vqkit.vectors.views import Transformed

if TYPE_CHECKING:
    from vqkit.codebook.codes.product_coder import ProductCoder
    from vqkit.codebook.codes.residual_coder import ResidualCoder


class Codec:
    """Codes raw rows as these layers' core stores them. A pickle of it holds the whole core."""

    def __init__(self, layers: Layers, parallel_error: float | None = None) -> None:
        self.layers, self._core, self._parallel_error = layers, layers.core, parallel_error

    def __reduce__(self) -> Any:
        return _restore, (
            load_faiss().serialize_index(self.layers.assemble()),
            self._parallel_error,
        )

    @cached_property
    def centers(self) -> Array:
        return np.asarray(self._core.quantizer.reconstruct_n(0, self._core.nlist))

    @cached_property
    def _product(self) -> "ProductCoder | None":
        from vqkit.codebook.codes.product_coder import ProductCoder  # it loads the compiler

        pq = getattr(self._core, "pq", None)
        if pq is None or pq.nbits not in (4, 8):
            return None
        return ProductCoder(vector_view(pq.centroids).reshape(pq.M, pq.ksub, pq.dsub))

    @cached_property
    def _residual(self) -> "ResidualCoder | None":
        from vqkit.codebook.codes.residual_coder import ResidualCoder

        return ResidualCoder.of_faiss(self._core.rq) if hasattr(self._core, "rq") else None

    def _transform(self, rows: Array) -> Array:
        return self.layers.transform(rows)  # a method of the codec can be pickled

    def view(self, vectors: Vectors) -> Vectors:
        """Raw rows as the core sees them."""
        return (
            Transformed(vectors, self._transform, self._core.d)
            if self.layers.transforms or self.layers.projection
            else vectors
        )

    def label_view(self, vectors: Vectors) -> Vectors:
        """Raw rows such that the nearest of `label_centers` is their list."""
        view = self.view(vectors)
        return Transformed(view, unit_rows, view.dim) if self.layers.inner_product else view

    @property
    def label_centers(self) -> Array:
        return unit_rows(self.centers) if self.layers.inner_product else self.centers

    def nearest_lists(self, vectors: Vectors, run: Run) -> Array:
        """Each raw row's exactly nearest list."""
        return nearest(self.label_view(vectors), self.label_centers, run)[0]

    def residuals(self, points: Array, lists: Array) -> Array:
        """Points of `view`, less the centers of their lists."""
        centers = self.centers.take(lists, axis=0)
        return np.subtract(points, centers, out=centers)

    def codes(
        self, vectors: Vectors, run: Run, lists: Array | None = None, closest: bool = False
    ) -> Array:
        """The rows' codes, for storing in these lists. `closest` ones are never anisotropic."""
        faiss, view, core = load_faiss(), self.view(vectors), self._core
        if isinstance(core, faiss.IndexFlat | faiss.IndexIVFFlat):
            return view.load(run).view(np.uint8)
        product, residual = self._product, self._residual
        codes = np.zeros((len(view), core.code_size), np.uint8)

        def code_block(rows: slice) -> None:
            block, out = view.read(rows), codes[rows]

            def coded() -> Array:
                if lists is None or not core.by_residual:
                    return block
                return self.residuals(block, lists[rows])

            if product is not None:
                out[:] = product.packed(
                    product.labels(coded())
                    if closest or self._parallel_error is None
                    else product.anisotropic_labels(coded(), unit_rows(block), self._parallel_error)
                )
                return
            if holds_halves(core):
                require_halves(coded())
            with serial_faiss():
                if residual is not None:
                    labels = residual.labels(coded())
                    core.rq.pack_codes(len(block), faiss.swig_ptr(labels), faiss.swig_ptr(out))
                elif lists is None:
                    core.sa_encode(block, out)
                else:
                    numbers = lists[rows].astype(np.int64)
                    core.encode_vectors(len(block), *map(faiss.swig_ptr, (block, numbers, out)))

        if residual is None:
            run.map(code_block, row_blocks(*view.shape))
        else:
            residual.map_blocks(code_block, len(view), run)
        return codes

    @property
    def standalone_size(self) -> int:
        return int(self._core.sa_code_size())

    def standalone_codes(self, vectors: Vectors, run: Run) -> Array:
        """Codes that start with the number of their list, in as few little-endian bytes as do."""
        lists = self.nearest_lists(vectors, run) if self.layers.has_lists else None
        return self.with_lists(self.codes(vectors, run, lists, closest=True), lists)

    def with_lists(self, codes: Array, lists: Array | None) -> Array:
        """Codes made standalone."""
        if lists is None:
            return codes
        numbers = lists.astype("<u4").view(np.uint8).reshape(-1, 4)
        return np.hstack([numbers[:, : self._core.coarse_code_size()], codes])

    def decode(self, codes: Array, book: Contents) -> Array:
        """The points of the space that standalone codes stand for."""
        if codes.ndim != 2 or codes.shape[1] != self.standalone_size or codes.dtype != np.uint8:
            raise InputError(
                f"codes must be uint8 with {self.standalone_size} columns, not"
                f" {codes.dtype} of shape {codes.shape}"
            )
        if self.layers.has_lists and len(codes):
            numbers = np.zeros(len(codes), np.uint32)
            for place in range(self._core.coarse_code_size()):
                numbers |= codes[:, place].astype(np.uint32) << 8 * place
            if (last := numbers.max()) >= self._core.nlist:
                raise InputError(
                    f"a code names the list {last}, but the codebook has {self._core.nlist}"
                )
        points = np.empty((len(codes), book.space.output_dim(book.dim)), np.float32)

        def decode_block(rows: slice) -> None:
            with serial_faiss():
                block = np.ascontiguousarray(codes[rows])
                if book.rotation is None:
                    self._core.sa_decode(block, points[rows])
                else:
                    points[rows] = times_transposed(self._core.sa_decode(block), book.rotation.T)
            for shift in (book.offset, book.dropped_mean):
                if shift is not None:
                    points[rows] += shift

        with Run() as run:
            run.map(decode_block, row_blocks(*points.shape))
        return points


_CODECS: WeakKeyDictionary[Contents, Codec] = WeakKeyDictionary()


def codec_of(book: Contents) -> Codec:
    """What turns raw rows into a codebook's codes. It is kept for as long as the codebook is."""
    if book not in _CODECS:
        plain = replace(book.parsed_factory, links=0, router=0, refine=None)
        _CODECS[book] = Codec(make_layers(replace(book, parsed_factory=plain)), book.parallel_error)
    return _CODECS[book]


def _restore(serialized: Array, parallel_error: float | None) -> Codec:
    faiss = load_faiss()
    index = faiss.deserialize_index(np.array(serialized), faiss.IO_FLAG_SKIP_PRECOMPUTE_TABLE)
    return Codec(Layers.of(index), parallel_error)
