"""What a plugin is, and the values that it takes and gives."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

from vqkit.runtime.arrays import Array

if TYPE_CHECKING:  # listing plugins shouldn't load the compiler
    from vqkit.engine.labelling.tree import Tree
    from vqkit.engine.rows import Rows
    from vqkit.runtime.run import Run
    from vqkit.vectors.base import Vectors
    from vqkit.vectors.space import Space


@dataclass(frozen=True, eq=False)
class Partition:
    """Centers, labels or both. The missing one is worked out when it is asked for."""

    centers: Array | None = None
    """(k, dim), in the space of the rows."""
    labels: Array | None = None
    """A number from 0 to k - 1 for each row."""
    details: Mapping[str, Any] = field(default_factory=dict)
    """Named arrays and notes, which reach `result.details`."""
    history: Sequence[float] = ()
    """The distortion in each pass."""
    established: bool = False
    """Whether the centers are already in use, so that each should stay near where it is."""
    tree: Tree | None = None
    """The splits that made the clusters. Rows outside the sample are then labelled by them."""

    def centers_for(self, rows: Rows, k: int) -> Array:
        """The centers, or else the means of the k clusters that the labels make."""
        if self.centers is not None:
            return self.centers
        return rows.means(self.labels_for(rows), k)

    def labels_for(self, rows: Rows) -> Array:
        """The labels, or else each row's nearest center."""
        if self.labels is not None:
            return self.labels
        assert self.centers is not None, "a partition has centers, labels or both"
        return rows.nearest(self.centers)[0]


@runtime_checkable
class Seeder(Protocol):
    """Makes a first partition."""

    def seed(self, rows: Rows, k: int, run: Run) -> Partition:
        """Return k centers of shape (k, rows.dim), a label for each row, or both."""


@runtime_checkable
class ChoosesK(Protocol):
    """A seeder that can also pick the number of clusters. It is asked when `k=None`."""

    def choose_k(self, rows: Rows, run: Run) -> int:
        """Return the number of clusters that suits these rows."""


@runtime_checkable
class Refiner(Protocol):
    """Calls the seeder, once or many times, and improves on what it gives."""

    def refine(self, rows: Rows, k: int, seeder: Seeder, run: Run) -> Partition:
        """Return the final k centers, labels or both. `seeder.seed` gives a start."""


@runtime_checkable
class Distance(Protocol):
    """Fits the space in which this distance is squared L2."""

    def fit(self, vectors: Vectors, weights: Array | None, run: Run) -> Space:
        """Return the map into that space. `weights` has one for each row, or is None."""


class ClusteringView(Protocol):
    """What a score reads of a result. `Clustering` explains each member."""

    @property
    def labels(self) -> Array: ...
    @property
    def centers(self) -> Array: ...
    @property
    def sizes(self) -> Array: ...
    @property
    def distortion(self) -> float: ...
    @property
    def history(self) -> Sequence[float]: ...
    @property
    def details(self) -> Mapping[str, Any]: ...


@runtime_checkable
class Score(Protocol):
    """Judges a result. `truth`, if given, numbers each row's class from 0."""

    def score(self, result: ClusteringView, truth: Array | None) -> float:
        """Return the score of this result."""


Metric = Distance | Score
