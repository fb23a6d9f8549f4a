"""Turning rows into an index's codes, and back."""

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import numpy as np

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

    def __init__(self, layers: Layers) -> None:
        self.layers, self._core = layers, layers.core

    def __reduce__(self) -> Any:
        return _restore, (load_faiss().serialize_index(self.layers.assemble()),)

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
            if self.layers.transforms
            else vectors
        )

    def label_view(self, vectors: Vectors) -> Vectors:
        """Raw rows such that the nearest of `label_centers` is their list."""
        view = self.view(vectors)
        return Transformed(view, unit_rows, view.dim) if self.layers.inner_product else view

    @property
    def label_centers(self) -> Array:
        return unit_rows(self.centers) if self.layers.inner_product else self.centers

    def codes(self, vectors: Vectors, run: Run, lists: Array | None = None) -> Array:
        """The rows' codes, for storing in these lists."""
        view, core, product = self.view(vectors), self._core, self._product
        if isinstance(core, load_faiss().IndexFlat | load_faiss().IndexIVFFlat):
            return view.load(run).view(np.uint8)
        codes = np.empty((len(view), core.code_size), np.uint8)
        centers = self.centers if lists is not None and core.by_residual else None
        if self._residual is not None:
            return self._residual.codes(core.rq, view, centers, lists, run)

        def code_block(rows: slice) -> None:
            block = view.read(rows)
            if product is not None:
                residuals = (
                    block if centers is None or lists is None else block - centers[lists[rows]]
                )
                codes[rows] = product.codes(residuals)
                return
            with serial_faiss() as faiss:
                if lists is None:
                    codes[rows] = core.sa_encode(block)
                else:
                    numbers, out = lists[rows].astype(np.int64), codes[rows]
                    core.encode_vectors(len(block), *map(faiss.swig_ptr, (block, numbers, out)))

        run.map(code_block, row_blocks(*view.shape))
        return codes

    @property
    def standalone_size(self) -> int:
        return int(self._core.sa_code_size())

    def standalone_codes(self, vectors: Vectors, run: Run) -> Array:
        """Codes that start with the number of their list, in as few little-endian bytes as do."""
        if not self.layers.has_lists:
            return self.codes(vectors, run)
        lists = nearest(self.label_view(vectors), self.label_centers, run)[0]
        numbers = (
            lists.astype("<u4").view(np.uint8).reshape(-1, 4)[:, : self._core.coarse_code_size()]
        )
        return np.hstack([numbers, self.codes(vectors, run, lists)])

    def decode(self, codes: Array, rotation: Array | None, offset: Array | None) -> Array:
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
        points = np.empty((len(codes), self._core.d), np.float32)

        def decode_block(rows: slice) -> None:
            with serial_faiss():
                self._core.sa_decode(np.ascontiguousarray(codes[rows]), points[rows])
            if rotation is not None:
                points[rows] = times_transposed(points[rows], rotation.T)
            if offset is not None:
                points[rows] += offset

        with Run() as run:
            run.map(decode_block, row_blocks(*points.shape))
        return points


_CODECS: WeakKeyDictionary[Contents, Codec] = WeakKeyDictionary()


def codec_of(book: Contents) -> Codec:
    """What turns raw rows into a codebook's codes. It is kept for as long as the codebook is."""
    if book not in _CODECS:
        plain = replace(book.parsed_factory, links=0, refined=False)
        _CODECS[book] = Codec(make_layers(replace(book, parsed_factory=plain)))
    return _CODECS[book]


def _restore(serialized: Array) -> Codec:
    return Codec(Layers.of(load_faiss().deserialize_index(np.array(serialized))))
