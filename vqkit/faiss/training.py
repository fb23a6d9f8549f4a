"""Training a user's own faiss index, in place."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from vqkit.codebook.codes.base import Codes, Sample, length_weights
from vqkit.codebook.codes.product import ProductCodes
from vqkit.codebook.codes.product_training import train_product, without_far_rows
from vqkit.codebook.codes.residual import ResidualCodes
from vqkit.codebook.codes.trainer import Trainer
from vqkit.codebook.layers import transforms_of
from vqkit.codebook.to_faiss import add_centers
from vqkit.errors import InputError
from vqkit.faiss import parts
from vqkit.faiss.clustering import USUAL_ROWS
from vqkit.faiss.polysemous import in_hamming_order
from vqkit.registry.plugins import installed
from vqkit.runtime.arrays import Array, row_blocks
from vqkit.runtime.faiss_loader import load_faiss, serial_faiss, times_transposed
from vqkit.runtime.keywords import public
from vqkit.runtime.run import Run
from vqkit.training import entry
from vqkit.training.options import DEFAULT_REFINER, DEFAULT_SEEDER
from vqkit.training.projection import Projections
from vqkit.training.quantizer import SMALL_TABLE_PASSES
from vqkit.vectors.base import ArrayVectors, Vectors
from vqkit.vectors.opening import Data
from vqkit.vectors.views import Subset

_ROWS_FOR_FAISS = 100_000  # as many as its scalar quantizer takes by itself
_MEASURED_ROWS = 1 << 13  # for the range of the lengths that faiss stores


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


def _too_few(vectors: Vectors, part: str) -> InputError:
    return InputError(f"{vectors.name} has {len(vectors):,} rows, too few for {part}")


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
                for transform in transforms_of(index):
                    self._transform(transform, vectors, parts.layers_of(inner)[-1])
                    vectors = parts.through((transform,), vectors)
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
            return
        if len(vectors) < transform.d_out and isinstance(transform, load_faiss().PCAMatrix):
            raise _too_few(vectors, f"PCA to {transform.d_out:,} columns")
        rows = self._draw(vectors, _ROWS_FOR_FAISS)
        with serial_faiss():  # its threads would change the matrix
            transform.train(rows)

    def _trainer_for(self, bits: int) -> Trainer:
        return replace(self.trainer, quick_passes=SMALL_TABLE_PASSES if bits == 4 else 0)

    def _draw(self, vectors: Vectors, size: int, centers: int = 0) -> Array:
        """Up to `size` rows to train so many centers on, as a new array in random order."""
        run, count = self.run, len(vectors)
        if count < centers:
            raise _too_few(vectors, f"a quantizer with {centers:,} centers")
        size = min(size, count)
        ids = np.sort(run.rng.choice(count, size, replace=False, shuffle=False))
        run.memory.require(12 * size * vectors.dim, f"training on {size:,} rows")
        if not vectors.grain:
            return Subset(vectors, run.rng.permutation(ids)).load(run)
        return Subset(vectors, ids).load(run)[run.rng.permutation(size)]

    def _rotation(self, opq: Any, vectors: Vectors, core: Any) -> None:
        """OPQ, for the bits of the PQ that follows it. To narrow rows, PCA comes first."""
        codes = ProductCodes(opq.M, 4 if hasattr(core, "pq") and core.pq.nbits == 4 else 8)
        codes.check(opq.d_out, inner_product=False)
        points = self._draw(vectors, codes.usual_rows, codes.fewest_rows)
        run = self.run.child("rotation")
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
                add_centers(quantizer, centers)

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
            size = _ROWS_FOR_FAISS if is_ready else max(_ROWS_FOR_FAISS, USUAL_ROWS * index.nlist)
            rows = self._draw(vectors, size)
            with parts.faiss_threads(self.run):
                index.train(rows)

    def _sample(self, index: Any, vectors: Vectors, codes: Codes) -> tuple[Sample, Array | None]:
        """A sample of what the index's codes stand for and, for residuals, their lists."""
        points = self._draw(vectors, codes.usual_rows, codes.fewest_rows)
        if hasattr(index, "estimate_norm_scale"):  # RQ for fast scan
            points = without_far_rows(points, None, codes.fewest_rows)[0]
        by_product = index.metric_type == load_faiss().METRIC_INNER_PRODUCT
        weights = length_weights(points) if by_product else None
        sample = Sample(points, weights, has_lists=False, rotated=False)
        if not getattr(index, "by_residual", False):
            return sample, None
        if (codec := parts.codec_for(index)) is None:
            with parts.faiss_threads(self.run):
                lists = index.quantizer.assign(points, 1)[:, 0]
                points -= index.quantizer.reconstruct_batch(lists)
            return sample, lists
        lists = codec.nearest_lists(ArrayVectors(points), self.run)

        def subtract(rows: slice) -> None:
            points[rows] = codec.residuals(points[rows], lists[rows])

        self.run.map(subtract, row_blocks(*points.shape))
        return sample, lists

    def _product(self, index: Any, vectors: Vectors) -> None:
        faiss, pq, run = load_faiss(), index.pq, self.run.child("tables")
        sample = self._sample(index, vectors, ProductCodes(pq.M, pq.nbits))[0]
        is_coarse = isinstance(index, faiss.MultiIndexQuantizer)
        trainer = self.trainer if is_coarse else self._trainer_for(pq.nbits)
        points, weights = sample.points, sample.weights
        if trainer.quick_passes:
            points, weights = without_far_rows(points, weights, pq.ksub)
        tables = train_product(points, pq.M, pq.ksub, weights, trainer, run)
        is_polysemous = getattr(index, "do_polysemous_training", False)
        if is_polysemous and pq.nbits <= 8:
            tables = np.stack(run.map(in_hamming_order, list(tables)))
        faiss.copy_array_to_vector(tables.ravel(), pq.centroids)
        with parts.faiss_threads(run):
            if is_polysemous and pq.nbits > 8:
                faiss.PolysemousTraining().optimize_pq_for_hamming(pq, 0, None)
            elif is_polysemous:
                pq.compute_sdc_table()
            if is_coarse:
                index.ntotal = pq.ksub**pq.M
            elif getattr(index, "by_residual", False):
                index.precompute_table()

    def _residual(self, index: Any, vectors: Vectors) -> None:
        faiss = load_faiss()
        codes = ResidualCodes(tuple(faiss.vector_to_array(index.rq.nbits).tolist()))
        sample, lists = self._sample(index, vectors, codes)
        points = sample.points
        tables = codes.train(sample, self.trainer, self.run.child("tables")).tables
        with parts.faiss_threads(self.run):
            codes.fill_faiss(index, tables)
            if isinstance(index, faiss.ResidualCoarseQuantizer):
                index.ntotal = 1 << sum(codes.bits)
                index.set_beam_factor(index.beam_factor)  # it makes the tables that it needs
            elif hasattr(index, "estimate_norm_scale") and index.metric_type == faiss.METRIC_L2:
                if lists is not None:  # fast scan stores the length of the whole decoded row
                    decoded = index.rq.decode(index.rq.compute_codes(points[:_MEASURED_ROWS]))
                    decoded += index.quantizer.reconstruct_batch(lists[:_MEASURED_ROWS])
                    squares = np.vecdot(decoded, decoded)
                    index.rq.train_norm(len(squares), faiss.swig_ptr(squares))
                index.estimate_norm_scale(len(points), faiss.swig_ptr(points))
