"""vqkit as a scikit-learn estimator. It needs the `sklearn` extra."""

from typing import Any, Self

import numpy as np

import vqkit
from vqkit.errors import optional_module
from vqkit.runtime.arrays import Array
from vqkit.training.options import DEFAULT_REFINER, DEFAULT_SEEDER

_base, _metrics, _validation = (
    optional_module(f"sklearn.{name}", "sklearn")
    for name in ("base", "metrics", "utils.validation")
)
_MERGED_UP_TO = 1000  # rows
_BASES = ("ClassNamePrefixFeaturesOutMixin", "TransformerMixin", "ClusterMixin", "BaseEstimator")


class KMeans(*(getattr(_base, name) for name in _BASES)):  # type: ignore[misc]
    """k-means by `vqkit.cluster`, with the attributes and methods of scikit-learn's.

    `labels_` are exactly the nearest centers, as `predict` gives them. `codebook_` is the Codebook.
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        seeder: Any = DEFAULT_SEEDER,
        refiner: Any = DEFAULT_REFINER,
        distance: Any = "l2",
        init: Any = None,
        sample: int | str | None = None,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.seeder = seeder
        self.refiner = refiner
        self.distance = distance
        self.init, self.sample, self.random_state, self.n_jobs = init, sample, random_state, n_jobs

    def _rows(self, X: Any, reset: bool = False) -> Array:
        if not reset:
            _validation.check_is_fitted(self)
        least = self.n_clusters if reset and isinstance(self.n_clusters, int) else 1
        return np.asarray(
            _validation.validate_data(
                self, X, dtype=[np.float64, np.float32], reset=reset, ensure_min_samples=least
            )
        )

    @property
    def _threads(self) -> int | None:
        return self.n_jobs if self.n_jobs and self.n_jobs > 0 else None

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        rows = self._rows(X, reset=True)
        weights = (
            None if sample_weight is None else _validation._check_sample_weight(sample_weight, rows)
        )
        if weights is not None and not weights.any():
            raise ValueError("Sample weights must contain at least one non-zero number.")
        seed = int(_validation.check_random_state(self.random_state).randint(2**31))
        options = {"init": self.init, "sample": self.sample, "seed": seed, "threads": self._threads}
        distinct, counts = _merged(rows, weights) if len(rows) <= _MERGED_UP_TO else (rows, weights)
        if not isinstance(self.n_clusters, int | np.integer) or len(distinct) < self.n_clusters:
            distinct, counts = rows, weights
        result = vqkit.cluster(
            distinct,
            self.n_clusters,
            self.seeder,
            self.refiner,
            self.distance,
            weights=counts,
            **options,
        )
        self.codebook_, self.cluster_centers_ = result.codebook, result.centers.astype(rows.dtype)
        self.n_iter_, self._n_features_out = max(1, len(result.history)), len(result.centers)
        self.labels_ = self.codebook_.assign(rows, threads=self._threads)
        self.inertia_ = self._error(rows, self.labels_, weights)
        return self

    def _error(self, rows: Array, labels: Array, weights: Array | None) -> float:
        space, centers, total = self.codebook_.space, self.codebook_.require_centers(), 0.0
        for block in vqkit.row_blocks(*rows.shape):
            gaps = space.apply(rows[block].astype(np.float32)) - centers[labels[block]]
            errors = np.einsum("ij,ij->i", gaps, gaps, dtype=np.float64)
            total += float((errors if weights is None else errors * weights[block]).sum())
        return total

    def predict(self, X: Any) -> Array:
        rows = self._rows(X)
        return self.codebook_.assign(rows, threads=self._threads)

    def transform(self, X: Any) -> Array:
        """Each row's distance from each center, in the distance's space."""
        rows = self._rows(X)
        points = self.codebook_.space.apply(rows.astype(np.float32))
        centers = self.codebook_.require_centers()
        return np.asarray(
            _metrics.euclidean_distances(points.astype(np.float64), centers.astype(np.float64)),
            rows.dtype,
        )

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The squared error, negated."""
        rows = self._rows(X)
        weights = (
            None if sample_weight is None else _validation._check_sample_weight(sample_weight, rows)
        )
        return -self._error(rows, self.codebook_.assign(rows, threads=self._threads), weights)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _merged(rows: Array, weights: Array | None) -> tuple[Array, Array]:
    """Distinct rows in sorted order, with their total weights.

    scikit-learn wants a weight of 2 to give just what a repeated row does, in any row order.
    """
    distinct, places = np.unique(rows, axis=0, return_inverse=True)
    totals = np.bincount(places.ravel(), weights)
    return distinct[totals > 0], totals[totals > 0]
