"""vqkit as a scikit-learn estimator. It needs the `sklearn` extra."""

import dataclasses
import itertools
import numbers
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np

import vqkit
from vqkit.engine.exact import nearest
from vqkit.engine.sparse import labelled_distances
from vqkit.engine.sums import Sums, sum_rows
from vqkit.errors import optional_module, unknown, whole_number
from vqkit.registry.plugins import installed
from vqkit.runtime.arrays import Array
from vqkit.runtime.keywords import public
from vqkit.training.options import DEFAULT_REFINER, DEFAULT_SEEDER
from vqkit.vectors.sparse import is_sparse

_base, _metrics, _validation = (
    optional_module(f"sklearn.{name}", "sklearn")
    for name in ("base", "metrics", "utils.validation")
)
_sparse = optional_module("scipy.sparse", "sklearn")
_MERGED_UP_TO = 1000  # rows
_USUAL_TOL = 1e-4  # scikit-learn's default, which the refiner's stopping rule is measured against
_INITS = ("k-means++", "random")
_STARTS_A_RUN = 10  # the suite `robustness` holds one run to the error of n_init=10
_MOST_MEASURED_PASSES = 20  # the default refiner seldom makes more, and a number would force them
# partial_fit runs the refiner again once the rows, or a batch's error, have grown by these factors.
_MOST_GROWTH, _MOST_DRIFT = 1.5, 1.2
_BASES = ("ClassNamePrefixFeaturesOutMixin", "TransformerMixin", "ClusterMixin", "BaseEstimator")


class KMeans(*(getattr(_base, name) for name in _BASES)):  # type: ignore[misc]
    """k-means by `vqkit.cluster`, with the arguments, attributes and methods of scikit-learn's.

    `labels_` are exactly the nearest centers, as `predict` gives them. `codebook_` is the Codebook.
    """

    codebook_: vqkit.Codebook
    labels_: Array
    n_iter_: int

    @public
    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means++",
        n_init: int | Literal["auto"] = "auto",
        max_iter: int = 300,
        tol: float = _USUAL_TOL,
        verbose: int = 0,
        random_state: int | np.random.RandomState | None = None,
        copy_x: bool = True,
        algorithm: Literal["lloyd", "elkan"] = "lloyd",
        seeder: str | vqkit.Seeder = DEFAULT_SEEDER,
        refiner: str | vqkit.Refiner = DEFAULT_REFINER,
        distance: str | vqkit.Distance = "l2",
        sample: int | Literal["all"] | None = None,
        n_jobs: int | None = None,
    ) -> None:
        """`copy_x` and `algorithm` have no effect on the result.

        Args:
            n_clusters: The number of clusters, k.
            init: "k-means++" for the start that `seeder` makes, "random" for random rows, centers
                or a codebook to continue from, or a function as scikit-learn calls it.
            n_init: The number of starts, of which the best is kept. One run of the default
                refiner stands for ten, since it moves centers out of poor optima by itself.
            max_iter: The most passes of a run.
            tol: Below the default, Lloyd's passes over all rows follow, until the centers move
                by no more than this, as scikit-learn measures it. 0 runs them until no row moves.
            verbose: Whether to show progress.
            random_state: Seeds every random choice.
            n_jobs: The number of threads. By default all cores are used.
        """
        self.n_clusters, self.init, self.n_init, self.max_iter = n_clusters, init, n_init, max_iter
        self.tol, self.verbose, self.random_state = tol, verbose, random_state
        self.copy_x, self.algorithm, self.seeder, self.refiner = copy_x, algorithm, seeder, refiner
        self.distance, self.sample, self.n_jobs = distance, sample, n_jobs

    def _rows(self, X: Any, reset: bool = False) -> Any:
        """An array, or a CSR matrix."""
        if not reset:
            _validation.check_is_fitted(self)
        least = self.n_clusters if reset and isinstance(self.n_clusters, int) else 1
        rules = {"accept_sparse": "csr", "dtype": [np.float64, np.float32]}
        rows = _validation.validate_data(self, X, reset=reset, ensure_min_samples=least, **rules)
        return rows if is_sparse(rows) else np.asarray(rows)

    @property
    def _threads(self) -> int | None:
        return self.n_jobs if self.n_jobs and self.n_jobs > 0 else None

    def _checked_runs(self) -> int:
        """How many runs `n_init` asks for, once the arguments that only we read are checked."""
        if self.algorithm not in ("lloyd", "elkan"):
            raise unknown("algorithm", str(self.algorithm), ("lloyd", "elkan"))
        if not isinstance(self.tol, numbers.Real) or self.tol < 0:
            raise vqkit.InputError(f"tol must be a number of at least 0, not {self.tol!r}")
        if isinstance(self.init, str) and self.init not in _INITS and not Path(self.init).exists():
            raise unknown("init", self.init, _INITS)
        whole_number("max_iter", self.max_iter)
        is_drawn = callable(self.init) or self._init_name == "random"
        usual = 10 if is_drawn else 1
        asked = usual if self.n_init == "auto" else whole_number("n_init", self.n_init)
        if not is_drawn and self._init_name != "k-means++":
            return 1  # every run would have the same start
        return -(-asked // _STARTS_A_RUN) if self.refiner == DEFAULT_REFINER else asked

    @property
    def _init_name(self) -> str | None:
        name = "k-means++" if self.init is None else self.init
        return name if isinstance(name, str) and name in _INITS else None

    def _cluster(self, rows: Array, weights: Array | None, init: Any, rng: Any) -> vqkit.Clustering:
        is_random = self._init_name == "random" and self.seeder == DEFAULT_SEEDER
        seeder = "random" if is_random else self.seeder
        return vqkit.cluster(
            rows,
            self.n_clusters,
            _FunctionSeeder(self.init) if callable(self.init) else seeder,
            _within(self.max_iter, self.refiner),
            self.distance,
            weights=weights,
            init=init,
            sample=self.sample,
            seed=int(rng.randint(2**31)),
            threads=self._threads,
            progress=bool(self.verbose),
        )

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of X."""
        runs, rows = self._checked_runs(), self._rows(X, reset=True)
        weights = _weights(sample_weight, rows)
        if weights is not None and not weights.any():
            raise ValueError("Sample weights must contain at least one non-zero number.")
        is_small = rows.shape[0] <= _MERGED_UP_TO
        distinct, counts = _merged(rows, weights) if is_small else (rows, weights)
        if not isinstance(self.n_clusters, int | np.integer) or distinct.shape[0] < self.n_clusters:
            distinct, counts = rows, weights

        init = None if self._init_name or callable(self.init) else self.init
        rng = _validation.check_random_state(self.random_state)
        attempts = (self._cluster(distinct, counts, init, rng) for _ in range(runs))
        result = min(attempts, key=lambda attempt: attempt.distortion)
        self._keep(result, rows, weights)
        if self.tol < _USUAL_TOL:
            self._converge(rows, weights)
        self._masses, self.n_steps_ = self._pull(rows, self.labels_, weights), 1
        self._when_refined = self._masses.sum(), result.distortion
        return self

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Continue with one more batch of rows. The first must have at least `n_clusters`.

        Each center keeps its number, and stands for the earlier rows with their total weight.
        `labels_` and `inertia_` are those of this batch.
        """
        if not hasattr(self, "codebook_"):
            return self.fit(X, sample_weight=sample_weight)
        rows = self._rows(X)
        weights = _weights(sample_weight, rows)
        if self._absorb(rows, weights):
            return self
        masses = np.maximum(self._masses, 1e-6 * self._masses.mean())  # an idle center must count
        if is_sparse(rows):
            points = _sparse.vstack([_sparse.csr_array(self.cluster_centers_), rows], "csr")
        else:
            points = np.concatenate([self.cluster_centers_, rows])
        shares = np.concatenate([masses, np.ones(rows.shape[0]) if weights is None else weights])
        rng = _validation.check_random_state(self.random_state)
        result = self._cluster(points, shares, self.codebook_, rng)
        self._keep(result, rows, weights)
        self._masses, self.n_steps_ = self._pull(points, result.labels, shares), self.n_steps_ + 1
        error = self.inertia_ / (shares[len(masses) :].sum() or 1)
        self._when_refined = self._masses.sum(), error
        return self

    def _converge(self, rows: Array, weights: Array | None) -> None:
        """Lloyd's passes, until the centers' squared shifts are `tol` of a column's variance."""
        space, centers = self.codebook_.space, self.codebook_.require_centers()
        sums = self._sums(rows, self.labels_, weights)
        mean = np.average(sums.means, axis=0, weights=sums.masses)
        enough = self.tol * sums.distortion(np.broadcast_to(mean, centers.shape)) / len(mean)
        while self.n_iter_ < self.max_iter:
            before, centers = centers, sums.centers(space.unit_centers, idle=centers)
            self.codebook_ = dataclasses.replace(self.codebook_, centers=centers)
            self.labels_ = self.codebook_.assign(rows, threads=self._threads)
            self.n_iter_ += 1
            sums = self._sums(rows, self.labels_, weights)
            if np.square(centers - before, dtype=np.float64).sum() <= enough:
                break
        self.cluster_centers_ = space.restore(centers).astype(rows.dtype)
        self.inertia_ = self._error(rows, self.labels_, weights)

    def _absorb(self, rows: Array, weights: Array | None) -> bool:
        """Move each center to the mean of its old and new rows, if little has changed since the
        refiner last ran. That is several times quicker than running it."""
        book, (refined_mass, refined_error) = self.codebook_, self._when_refined
        mass = float(rows.shape[0] if weights is None else weights.sum())
        is_plain = book.distance == "l2" and isinstance(rows, np.ndarray)
        if not is_plain or not 0 < mass <= _MOST_GROWTH * refined_mass - self._masses.sum():
            return False
        vectors, centers = vqkit.open_vectors(rows), book.require_centers()
        with vqkit.Run(threads=1) as run:
            labels, errors = nearest(vectors, centers, run)
            if np.average(errors, weights=weights) > _MOST_DRIFT * refined_error:
                return False
            shares = None if weights is None else weights.astype(np.float32)
            sums = sum_rows(vectors, labels, len(centers), shares, run)
            self._masses += sums.masses
            steps = (sums.masses / self._masses.clip(1e-300))[:, None] * (sums.means - centers)
            centers = (centers + steps).astype(np.float32)
            self.labels_, errors = nearest(vectors, centers, run)
        self.codebook_ = dataclasses.replace(book, centers=centers)
        self.cluster_centers_, self.n_steps_ = centers.astype(rows.dtype), self.n_steps_ + 1
        self.inertia_ = float(errors.sum() if weights is None else errors @ weights)
        return True

    def _keep(self, result: vqkit.Clustering, rows: Array, weights: Array | None) -> None:
        self.codebook_, self.cluster_centers_ = result.codebook, result.centers.astype(rows.dtype)
        self.n_iter_ = min(max(1, len(result.history)), self.max_iter)
        self._n_features_out = len(result.centers)
        self.labels_ = self.codebook_.assign(rows, threads=self._threads)
        self.inertia_ = self._error(rows, self.labels_, weights)

    def _pull(self, rows: Array, labels: Array, weights: Array | None) -> Array:
        """The weight with which each center, as a row, would pull as hard as its rows do."""
        space = self.codebook_.space
        if space.unit_centers:
            view, centers = space.view(vqkit.open_vectors(rows)), self.codebook_.require_centers()
            if view.sparse is None:
                along = np.vecdot(view.read(slice(0, len(view))), self.cluster_centers_[labels])
            else:
                along = (
                    view.sparse.norms + 1 - labelled_distances(view.sparse, centers, labels)
                ) / 2
            weights = np.maximum(along, 0) * (1 if weights is None else weights)
        return np.bincount(labels, weights, len(self.cluster_centers_)).astype(np.float64)

    def _sums(self, rows: Array, labels: Array, weights: Array | None) -> Sums:
        view = self.codebook_.space.view(vqkit.open_vectors(rows))
        shares = None if weights is None else weights.astype(np.float32)
        with vqkit.Run(threads=self._threads) as run:
            return sum_rows(view, labels, len(self.cluster_centers_), shares, run)

    def _error(self, rows: Array, labels: Array, weights: Array | None) -> float:
        sums = self._sums(rows, labels, weights)
        mass = float(sums.masses.sum())
        return mass and mass * sums.distortion(self.codebook_.require_centers())

    def predict(self, X: Any) -> Array:
        """Each row's nearest center."""
        rows = self._rows(X)
        return self.codebook_.assign(rows, threads=self._threads)

    def transform(self, X: Any) -> Array:
        """Each row's distance from each center, in the distance's space."""
        rows = self._rows(X)
        view = self.codebook_.space.view(vqkit.open_vectors(rows))
        if (held := view.sparse) is None:
            points = view.read(slice(0, len(view)))
        else:
            points = _sparse.csr_array((held.values, held.columns, held.starts), view.shape)
        centers = self.codebook_.require_centers()
        distances = _metrics.euclidean_distances(points.astype(float), centers.astype(float))
        return np.asarray(distances, rows.dtype)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The squared error, negated."""
        rows = self._rows(X)
        weights = _weights(sample_weight, rows)
        return -self._error(rows, self.codebook_.assign(rows, threads=self._threads), weights)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        tags.input_tags.sparse = True
        return tags


@dataclasses.dataclass(frozen=True)
class _FunctionSeeder:
    """The seeder behind an `init` that is a function."""

    function: Any

    def seed(self, rows: vqkit.Rows, k: int, run: vqkit.Run) -> vqkit.Partition:
        state = _validation.check_random_state(int(run.rng.integers(2**31)))
        return vqkit.Partition(self.function(rows.array(), k, random_state=state))


def _weights(given: Any, rows: Array) -> Array | None:
    return None if given is None else np.asarray(_validation._check_sample_weight(given, rows))


def _within(passes: int, refiner: Any) -> Any:
    """The refiner, held to so many passes if it has that option and was given by name alone."""
    if not isinstance(refiner, str) or ":" in refiner:
        return refiner
    plugin = installed().resolve("refiner", refiner)
    own = getattr(plugin, "passes", 0)
    is_held = passes < (_MOST_MEASURED_PASSES if own is None else own)
    return dataclasses.replace(plugin, passes=passes) if is_held else plugin


def _merged(rows: Any, weights: Array | None) -> tuple[Any, Array]:
    """Distinct rows in sorted order, with their total weights.

    scikit-learn wants a weight of 2 to give just what a repeated row does, in any row order.
    """
    if is_sparse(rows):
        rows = rows.sorted_indices()
        parts = (slice(*ends) for ends in itertools.pairwise(rows.indptr))
        keys = [rows.indices[part].tobytes() + rows.data[part].tobytes() for part in parts]
        _, firsts, places = np.unique(np.array(keys, object), True, True)
        distinct = rows[firsts]
    else:
        distinct, places = np.unique(rows, axis=0, return_inverse=True)
    totals = np.bincount(places.ravel(), weights)
    return distinct[totals > 0], totals[totals > 0]
