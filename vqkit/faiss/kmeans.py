"""A stand-in for `faiss.Kmeans`."""

from __future__ import annotations

import secrets
import time

import numpy as np
from numpy.typing import ArrayLike

from vqkit.errors import InputError, whole_number
from vqkit.faiss.clustering import USUAL_ITERATIONS, USUAL_ROWS, Problem, best_centers
from vqkit.runtime.arrays import Array
from vqkit.runtime.faiss_loader import load_faiss
from vqkit.runtime.keywords import public
from vqkit.runtime.run import Run
from vqkit.vectors.opening import Data, open_vectors
from vqkit.vectors.values import RowValues, side_columns


class Kmeans:
    """k-means by vqkit's engine, with the options, methods and attributes of `faiss.Kmeans`.

    Attributes:
        centroids: float32 of shape (k, d), after `train`.
        index: A flat faiss index of the centroids, by inner product if `spherical`.
        obj: The objective after each pass that improved it, with at most `niter` entries. As in
            faiss, it is the unweighted sum of squared distances, or of inner products if
            `spherical`, over at most `k * max_points_per_centroid` rows. The last entry is exact
            for the final centroids, and the earlier ones are scaled from the engine's own figures.
        iteration_stats: A dict for each entry of `obj`. Its other fields are of the whole run.
        cp: The options, as faiss's `ClusteringParameters`. They may be changed before `train`.
    """

    @public
    def __init__(
        self,
        d: int,
        k: int,
        *,
        niter: int = USUAL_ITERATIONS,
        nredo: int = 1,
        spherical: bool = False,
        int_centroids: bool = False,
        frozen_centroids: bool = False,
        max_points_per_centroid: int = USUAL_ROWS,
        seed: int = 1234,
        verbose: bool = False,
        gpu: bool | int = False,
        min_points_per_centroid: int = 39,
        early_stop_threshold: float = 0.0,
        init_method: int = 0,
        afkmc2_chain_length: int = 50,
        progressive_dim_steps: int = 10,
        apply_pca: bool = True,
        update_index: bool = False,
        use_faster_subsampling: bool = False,
        use_super_kmeans: bool = False,
        decode_block_size: int = 32768,
        check_input_data_for_NaNs: bool = True,
    ) -> None:
        """The options after `gpu` steer faiss's own algorithm, and have no effect on the result.

        Args:
            d: The number of columns.
            k: The number of centroids.
            niter: The iterations of faiss whose result must be matched. Up to 25 make no
                difference, more ask for more passes, and 0 keeps the starting centroids.
            nredo: The number of runs, of which the best is kept.
            spherical: Whether centroids have length 1, and rows are compared by inner product.
            int_centroids: Whether centroids are whole numbers.
            frozen_centroids: Whether `init_centroids` stay as they are.
            max_points_per_centroid: The rows to train on, for each centroid.
            seed: Seeds every random choice. A negative one gives another result each time.
            verbose: Whether to show progress, and print the result.
            gpu: It must be false, since vqkit has no GPU back end.
        """
        given = locals().copy()
        if gpu:
            raise InputError(
                f"gpu={gpu!r} is refused, since vqkit has no GPU back end. Pass gpu=False to train"
                " on the processor, or use faiss.Kmeans."
            )
        self.d, self.gpu = whole_number("d", d), False
        self.cp = load_faiss().ProgressiveDimClusteringParameters()  # it has every field
        for name in given.keys() - {"self", "d", "k", "gpu"}:
            try:
                setattr(self.cp, name, type(getattr(self.cp, name))(given[name]))
            except (TypeError, ValueError, OverflowError):
                raise InputError(f"{name} can't be {given[name]!r}") from None
        self.reset(k)
        self.set_index()

    def set_index(self) -> None:
        """Make `index` anew, empty."""
        faiss = load_faiss()
        self.index = (faiss.IndexFlatIP if self.cp.spherical else faiss.IndexFlatL2)(self.d)

    def reset(self, k: int | None = None) -> None:
        """Forget the result, and perhaps take another `k`."""
        if k is not None:
            self.k = int(k)
        self.centroids: Array | None = None
        self.obj: Array | None = None
        self.iteration_stats: list[dict[str, float]] | None = None

    def train(
        self, x: Data, weights: RowValues | None = None, init_centroids: ArrayLike | None = None
    ) -> float:
        """Find the centroids, and put them in `index`.

        Args:
            x: The rows, of shape (rows, d), in any form that `vqkit.train` takes.
            weights: How much each row counts, of shape (rows,).
            init_centroids: Up to k centroids to start from. They keep their numbers.

        Returns:
            The last entry of `obj`.
        """
        started, cp, k = time.perf_counter(), self.cp, whole_number("k", self.k)
        vectors = open_vectors(x, side_columns=side_columns(weights))
        vectors.require_dim(self.d, "this Kmeans")
        if len(vectors) < k:
            raise InputError(f"{vectors.name} has {len(vectors):,} rows, too few for k = {k:,}")
        seed = cp.seed if cp.seed >= 0 else secrets.randbits(31)
        with Run(seed, load_faiss().omp_get_max_threads(), progress=cp.verbose) as run:
            best = Problem.of(vectors, k, cp, weights, init_centroids, run).solve()
        self.centroids, self.obj = best.centers, best.objectives
        self.index.reset()
        if not self.index.is_trained:  # the caller may have put in an index of their own
            self.index.train(best.centers)
        self.index.add(best.centers)
        seconds = time.perf_counter() - started
        whole = {"time": seconds, "time_search": seconds, "imbalance_factor": best.imbalance}
        self.iteration_stats = [{"obj": obj, **whole, "nsplit": 0} for obj in self.obj.tolist()]
        objective = float(self.obj[-1]) if len(self.obj) else 0.0
        if cp.verbose:
            print(
                f"vqkit clustered {len(vectors):,} points in {self.d}D to {k:,} clusters in"
                f" {seconds:.2f} s: objective={objective:g} imbalance={best.imbalance:.3f}"
            )
        return objective

    def assign(self, x: Data) -> tuple[Array, Array]:
        """Find each row's nearest centroid.

        Args:
            x: The rows, of shape (rows, d), in any form that `vqkit.train` takes.

        Returns:
            The squared distances, or the inner products if `spherical`, as float32, and the
            centroids' numbers as int64. Each has the shape (rows,).
        """
        if self.centroids is None:
            raise InputError("call train before assign")
        vectors, centers = open_vectors(x), np.ascontiguousarray(self.centroids, np.float32)
        vectors.require_dim(self.d, "this Kmeans")
        self.index.reset()
        self.index.add(centers)
        with Run(threads=load_faiss().omp_get_max_threads()) as run:
            labels, values = best_centers(vectors, centers, self.cp.spherical, run)
        return values.astype(np.float32), labels.astype(np.int64)
