"""Training a user's own faiss index, in place."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from vqkit.codebook.codec import Codec
from vqkit.codebook.codes.base import Sample
from vqkit.codebook.codes.product import ProductCodes
from vqkit.codebook.codes.product_training import train_product
from vqkit.codebook.codes.residual import ResidualCodes
from vqkit.codebook.codes.trainer import Trainer
from vqkit.codebook.layers import Layers
from vqkit.engine.exact import nearest
from vqkit.errors import InputError
from vqkit.faiss import parts
from vqkit.faiss.clustering import USUAL_ROWS
from vqkit.faiss.polysemous import in_hamming_order
from vqkit.registry.plugins import installed
from vqkit.runtime.arrays import Array
from vqkit.runtime.faiss_loader import load_faiss, times_transposed
from vqkit.runtime.keywords import public
from vqkit.runtime.run import Run
from vqkit.training import entry
from vqkit.training.options import DEFAULT_REFINER, DEFAULT_SEEDER
from vqkit.training.projection import Projections
from vqkit.training.quantizer import SMALL_TABLE_PASSES
from vqkit.vectors.base import ArrayVectors, Vectors
from vqkit.vectors.opening import Data

_ROWS_FOR_FAISS = 100_000  # as many as its scalar quantizer takes by itself


@public
def train(
    index: object,
    data: Data,
    *,
    seed: int = 0,
    key: str | None = None,
    threads: int | None = None,
    memory: int | str | None = None,
    progress: bool = False,
) -> None:
    """Train a faiss index in place of `index.train`.

    vqkit trains its coarse quantizer, PQ, OPQ and RQ, and faiss trains any other part on a sample.
    Parts that are already trained stay as they are.

    Args:
        index: Any `faiss.Index`, such as one from `faiss.index_factory`.

    Returns:
        Nothing. The index is trained, and ready for `add`.

    Example:
        >>> rows = np.random.default_rng(0).normal(size=(2000, 8))
        >>> index = vqkit.faiss.index_factory(8, "IVF16,PQ4x4fs,RFlat")
        >>> vqkit.faiss.train(index, rows)
        >>> index.is_trained
        True
    """
    vectors, registry = parts.open_for(index, data, key), installed()
    trainer = Trainer(
        registry.resolve("seeder", DEFAULT_SEEDER), registry.resolve("refiner", DEFAULT_REFINER)
    )
    with Run(seed, threads, memory, progress) as run:
        _Training(trainer, run, progress).index(index, parts.held_if_small(vectors, run))


@dataclass(frozen=True)
class _Training:
    """A method for each kind of part. Each is given the rows as that part sees them."""

    trainer: Trainer
    run: Run
    progress: bool

    def index(self, index: Any, vectors: Vectors) -> None:
        faiss = load_faiss()
        index = faiss.downcast_index(index)
        if index.is_trained:
            return
        if len(vectors) == 0:
            raise InputError(f"{vectors.name} has no rows")
        if (inner := parts.wrapped(index)) is not None:
            if isinstance(index, faiss.IndexRefine):
                self.index(index.refine_index, vectors)
            if isinstance(index, faiss.IndexPreTransform):
                for transform in parts.transforms_of(index):
                    self._transform(transform, vectors, parts.layers_of(inner)[-1])
                    vectors = parts.through(transform, vectors)
            self.index(inner, vectors)
        elif isinstance(index, faiss.IndexHNSWPQ | faiss.IndexNSGPQ):
            self.index(index.storage, vectors)
            faiss.downcast_index(index.storage).pq.compute_sdc_table()  # the graph compares codes
        else:
            if isinstance(index, faiss.IndexIVF):
                self._coarse(index, vectors)
            self._codes(index, vectors)
        index.is_trained = True

    def _transform(self, transform: Any, vectors: Vectors, core: Any) -> None:
        if transform.is_trained:
            return
        if isinstance(transform, load_faiss().OPQMatrix):
            self._rotation(transform, vectors, core)
        else:
            self._leave_to_faiss(transform, vectors)

    def _leave_to_faiss(self, part: Any, vectors: Vectors, size: int = 0) -> None:
        rows = parts.draw(vectors, max(size, _ROWS_FOR_FAISS), self.run)
        with parts.faiss_threads(self.run):
            part.train(rows)

    def _trainer_for(self, bits: int) -> Trainer:
        return replace(self.trainer, quick_passes=SMALL_TABLE_PASSES if bits == 4 else 0)

    def _draw(self, vectors: Vectors, codes: ProductCodes | ResidualCodes) -> Array:
        if len(vectors) < codes.fewest_rows:
            raise InputError(
                f"{vectors.name} has {len(vectors):,} rows, too few for a quantizer with"
                f" {codes.fewest_rows:,} centers"
            )
        return parts.draw(vectors, codes.usual_rows, self.run)

    def _rotation(self, opq: Any, vectors: Vectors, core: Any) -> None:
        """OPQ, for the bits of the PQ that follows it. To narrow rows, PCA comes first."""
        codes = ProductCodes(opq.M, 4 if hasattr(core, "pq") and core.pq.nbits == 4 else 8)
        codes.check(opq.d_out, inner_product=False)
        points, run = self._draw(vectors, codes), self.run.child("rotation")
        axes = Projections(points, False, run, use_all=True).matrix("OPQ", opq.d_out)
        points = points if opq.d_out == opq.d_in else times_transposed(points, axes)
        sample = Sample(points, weights=None, has_lists=False, rotated=True)
        rotation = np.asarray(codes.train(sample, self._trainer_for(codes.bits), run).rotation)
        matrix = times_transposed(rotation, axes.T)
        load_faiss().copy_array_to_vector(matrix.ravel(), opq.A)
        opq.is_trained = opq.is_orthonormal = True

    def _coarse(self, index: Any, vectors: Vectors) -> None:
        faiss, k = load_faiss(), index.nlist
        quantizer = faiss.downcast_index(index.quantizer)
        if quantizer.is_trained and quantizer.ntotal == k:
            return
        if index.quantizer_trains_alone == "\x01":  # its centers are sums, as in IMI
            self._codes(quantizer, vectors)
            quantizer.is_trained = True
        elif index.metric_type in (faiss.METRIC_L2, faiss.METRIC_INNER_PRODUCT):
            per_center, run = index.cp.max_points_per_centroid, self.run
            centers = entry.train(
                vectors,
                k,
                distance="inner-product" if index.cp.spherical else "l2",
                sample=None if per_center == USUAL_ROWS else k * per_center,
                seed=run.seed,
                threads=run.threads,
                memory=run.memory.limit,
                progress=self.progress,
            ).require_centers()
            self.index(quantizer, ArrayVectors(centers, "the table of centers"))
            with parts.faiss_threads(run):
                quantizer.reset()
                quantizer.add(centers)

    def _codes(self, index: Any, vectors: Vectors) -> None:
        faiss = load_faiss()
        is_ivf = isinstance(index, faiss.IndexIVF)
        is_ready = not is_ivf or index.quantizer.ntotal == index.nlist
        if is_ready and type(index) is faiss.IndexIVFFlat:
            return
        if is_ready and isinstance(getattr(index, "rq", None), faiss.ResidualQuantizer):
            self._residual(index, vectors)
        elif is_ready and type(index) in (
            *(faiss.IndexPQ, faiss.IndexPQFastScan, faiss.MultiIndexQuantizer),
            *(faiss.IndexIVFPQ, faiss.IndexIVFPQFastScan),
        ):
            self._product(index, vectors)
        else:
            self._leave_to_faiss(index, vectors, 0 if is_ready else USUAL_ROWS * index.nlist)

    def _points(self, index: Any, vectors: Vectors, codes: ProductCodes | ResidualCodes) -> Array:
        """A sample of what the index's codes stand for."""
        points = self._draw(vectors, codes)
        if not getattr(index, "by_residual", False):
            return points
        if parts.has_plain_centers(index):
            codec = Codec(Layers(index))
            lists = nearest(codec.label_view(ArrayVectors(points)), codec.label_centers, self.run)[
                0
            ]
            points -= codec.centers[lists]
        else:
            with parts.faiss_threads(self.run):
                points -= index.quantizer.reconstruct_batch(index.quantizer.assign(points, 1)[:, 0])
        return points

    def _product(self, index: Any, vectors: Vectors) -> None:
        faiss, pq, run = load_faiss(), index.pq, self.run.child("tables")
        points = self._points(index, vectors, ProductCodes(pq.M, pq.nbits))
        tables = train_product(points, pq.M, pq.ksub, None, self._trainer_for(pq.nbits), run)
        is_polysemous = getattr(index, "do_polysemous_training", False)
        if is_polysemous and pq.nbits <= 8:
            tables = np.stack(run.map(in_hamming_order, list(tables)))
        faiss.copy_array_to_vector(tables.ravel(), pq.centroids)
        with parts.faiss_threads(run):
            if is_polysemous and pq.nbits > 8:
                faiss.PolysemousTraining().optimize_pq_for_hamming(pq, 0, None)
            elif is_polysemous:
                pq.compute_sdc_table()
            if isinstance(index, faiss.MultiIndexQuantizer):
                index.ntotal = pq.ksub**pq.M
            elif getattr(index, "by_residual", False):
                index.precompute_table()

    def _residual(self, index: Any, vectors: Vectors) -> None:
        faiss = load_faiss()
        codes = ResidualCodes(tuple(faiss.vector_to_array(index.rq.nbits).tolist()))
        points = self._points(index, vectors, codes)
        sample = Sample(points, weights=None, has_lists=False, rotated=False)
        tables = codes.train(sample, self.trainer, self.run.child("tables")).tables
        with parts.faiss_threads(self.run):
            codes.fill_faiss(index, tables)
            if isinstance(index, faiss.ResidualCoarseQuantizer):
                index.ntotal = 1 << sum(codes.bits)
                index.set_beam_factor(index.beam_factor)  # it makes the tables that it needs
            elif hasattr(index, "estimate_norm_scale") and index.metric_type == faiss.METRIC_L2:
                index.estimate_norm_scale(len(points), faiss.swig_ptr(points))
