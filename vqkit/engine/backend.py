"""What the engine asks of a back end: a few operations on whole batches of rows."""

import copy
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from vqkit.engine.bounds import are_below, check_numbers
from vqkit.engine.tiles import Candidates, Found, Tiles
from vqkit.errors import InputError
from vqkit.kernels.drawing import draw_by_error
from vqkit.kernels.means import tally_scan
from vqkit.runtime.arrays import Array
from vqkit.runtime.run import Run
from vqkit.vectors.space import unit_rows


@dataclass(frozen=True)
class Frame:
    """Working units: a point x of the space is `(x - low) * scale`."""

    low: Array
    scale: float
    origin: Array
    """The middle of the data, in working units. Eight-bit centers are coded relative to it."""
    unit_centers: bool
    fine: bool = False
    """Whether eight-bit centers get finer codes, which AVX2 scores a fifth more slowly."""

    def to_working(self, points: Array) -> Array:
        """Points of the space in working units, as float64."""
        return np.subtract(points, self.low, dtype=np.float64) * self.scale

    def to_space(self, points: Array) -> Array:
        """Points in working units as float32 points of the space."""
        return np.asarray(points / np.float64(self.scale) + self.low, np.float32)


class CenterTable(NamedTuple):
    """Centers in the form that a back end scores."""

    values: Array
    """A line for each center."""
    terms: Array

    @property
    def slack(self) -> Array:
        """How far each center as it is scored lies from the true one."""
        return self.terms[:, 2]


class Clusters(NamedTuple):
    """Each cluster's mean, total weight and squared error, in working units."""

    means: Array
    masses: Array
    errors: Array


class Tally(NamedTuple):
    """What a scan says of each cluster."""

    sizes: Array
    errors: Array
    removal_costs: Array
    """What the error would gain if its rows went to their second choice."""
    masses: Array

    @property
    def is_separated(self) -> bool:
        """Whether no center can be better spent elsewhere, as with one for each of some blobs.

        Merging two clusters costs at least about half a removal, and a split gains under the error.
        """
        return bool(self.removal_costs.min() >= 2 * self.errors.max())

    @property
    def contrast(self) -> float:
        """How much the error would grow, as a share, if every row went to its second choice."""
        error = self.errors.sum()
        return float(self.removal_costs.sum() / error) if error else np.inf


class Batch(NamedTuple):
    """Tiles as kernels take them. Tile t is scored against `lists[groups[t], : widths[t]]`."""

    starts: Array
    groups: Array
    lists: Array
    widths: Array
    factors: Array


class Backend(ABC):
    """Rows, held in some form in which they are quick to score. Row numbers are int32.

    A back end supplies the abstract methods. Means, labels and distances are NumPy arrays.
    """

    weights: Array
    """A float32 weight for each row. It is empty if every row weighs 1."""
    frame: Frame
    run: Run

    @abstractmethod
    def __len__(self) -> int: ...

    @property
    @abstractmethod
    def name(self) -> str:
        """The form of the rows, such as "int8". It becomes `details["scoring"]`."""

    @abstractmethod
    def cost(self, width: float) -> float:
        """Roughly the processor cycles that it takes to score a row against `width` centers."""

    @abstractmethod
    def points(self, ids: Array) -> Array:
        """Some rows as a dense array of `mean_type`, ready to be means."""

    @abstractmethod
    def take(self, ids: Array, weights: Array | None = None) -> Self:
        """Some of the rows, with their own weights or with these."""

    @abstractmethod
    def with_points(self, points: Array) -> "Backend":
        """A back end for other points in the same working units, such as centers."""

    @abstractmethod
    def table(self, means: Array) -> CenterTable:
        """The centers for these means, ready to be scored."""

    @abstractmethod
    def nearest(
        self,
        table: CenterTable,
        tiles: Tiles,
        candidates: Candidates | None = None,
        factors: Array | None = None,
        batch: int = 0,
        out: Found | None = None,
    ) -> Found:
        """Find, for each row of a batch, the candidate of least `factor * squared distance`.

        Without candidates, every center is one. Factors are float32, one for each center.
        """

    @abstractmethod
    def distances(self, table: CenterTable, ids: Array, centers: Array | None = None) -> Array:
        """The float32 squared distance from each of some rows to some centers, or to all."""

    @abstractmethod
    def absorb(
        self, clusters: Clusters, ids: Array, labels: Array, table: CenterTable | None = None
    ) -> None:
        """Add row `ids[i]` to cluster `labels[i]`, and bring the table up to date."""

    @abstractmethod
    def move(
        self, ids: Array, found: Found, labels: Array, clusters: Clusters, sizes: Array
    ) -> float:
        """Move rows to their rivals, one at a time, where that lowers the squared error.

        Updates the labels (one for every row), means, masses and sizes, but not the errors.
        Returns the fall in error.
        """

    @abstractmethod
    def draw_starts(self, tiles: Tiles, most: Array, draws: Array) -> Array:
        """Greedy k-means++ in every group of the tiles at once. Returns places in `tiles.ids`.

        Each line of `draws`, which are uniform in [0, 1), picks one row. It goes to the group with
        the most error for each row picked so far, among those with fewer than `most[g]`. Each
        number of the line draws a row of that group by its error, and the best of those is kept.
        """

    def narrowed(self, ids: Array) -> "tuple[Backend, Array] | None":
        """Some rows with only the columns that they use, and those columns, if that saves work."""
        return None

    def sweep(self, labels: Array, clusters: Clusters, sizes: Array) -> float:
        """Like `move`, but tries every cluster for every row: for tiny problems."""
        tiles = Tiles.grouped(self.all_ids(), labels, len(sizes))
        found = self.nearest(self.table(clusters.means), tiles, Candidates.own_first(len(sizes)))
        return self.move(tiles.ids, found, labels, clusters, sizes)

    def sweep_cost(self, k: int) -> float:
        """Roughly the processor cycles that `sweep` takes for a row, if it can beat a scan."""
        return np.inf

    @property
    def has_costly_centers(self) -> bool:
        """Whether a center takes far more work than a row, as it does for wide sparse rows.

        The engine then leaves out the steps that handle many centers, or the same ones often.
        """
        return False

    @property
    def dim(self) -> int:
        """The number of columns."""
        return len(self.frame.low)

    @property
    def mean_type(self) -> Any:
        """The type of means. Rows may lie so far from 0 that float32 would lose a step."""
        return np.float64

    @property
    def sphere(self) -> tuple[Array, float]:
        """The middle and radius of the sphere that centers lie on. A radius of 0 means none."""
        pole = (self.frame.low * -self.frame.scale).astype(self.mean_type)
        return pole, self.frame.scale if self.frame.unit_centers else 0.0

    def off_sphere(self) -> Self:
        """These rows with centers that are the means themselves, whatever their length."""
        free = copy.copy(self)
        vars(free).update(frame=replace(self.frame, unit_centers=False))
        return free

    def all_ids(self) -> Array:
        """The number of every row."""
        return np.arange(len(self), dtype=np.int32)

    def _check_ids(self, ids: Array) -> None:
        check_numbers("row numbers", ids, len(self))

    def _check_labelled(self, ids: Array, labels: Array, k: int) -> None:
        self._check_ids(ids)
        check_numbers("labels", labels, k, len(ids))

    def _batch(
        self, k: int, tiles: Tiles, candidates: Candidates | None, factors: Array | None, batch: int
    ) -> Batch:
        """The arguments of `nearest`, checked and with their defaults."""
        span, (lists, widths) = tiles.batch(batch), candidates or Candidates.of(np.arange(k)[None])
        groups = tiles.groups[span]
        self._check_ids(tiles.ids[tiles.places(span)])
        check_numbers("the tiles' groups", groups, len(lists))
        check_numbers("widths of lists", widths, lists.shape[1] + 1, len(lists))
        if not are_below(lists, k):  # which does no harm past a list's width
            check_numbers("candidates", lists[np.arange(lists.shape[1]) < widths[:, None]], k)
        widths = widths[groups] if tiles.widths is None else tiles.widths[span]
        factors = np.ones(k, np.float32) if factors is None else factors
        return Batch(tiles.starts[span.start :], groups, lists, widths, factors)

    def _check_moves(self, ids: Array, rivals: Array, labels: Array, k: int) -> None:
        self._check_labelled(ids, rivals, k)
        check_numbers("labels", labels, k, len(self))

    def _check_starts(self, tiles: Tiles, most: Array, draws: Array) -> None:
        self._check_ids(tiles.ids)
        check_numbers("the tiles' groups", tiles.groups, len(most))
        if most.sum() < len(draws) or most[np.bincount(tiles.groups, None, len(most)) == 0].any():
            raise InputError(f"`most` must allow {len(draws):,} centers, in groups that have rows")

    def _check_means(self, means: Array) -> None:
        if means.shape[1:] != (self.dim,):
            raise InputError(f"means must have the shape (k, {self.dim}), not {means.shape}")

    def weights_of(self, ids: Array) -> Array | float:
        """These rows' weights, or 1 if the rows have none."""
        return self.weights[ids] if len(self.weights) else 1.0

    def means_at(self, centers: Array) -> Array:
        """Centers in the space, as means in working units."""
        return np.ascontiguousarray(self.frame.to_working(centers), self.mean_type)

    def centers_at(self, means: Array) -> Array:
        """Means in working units, as float32 centers in the space."""
        centers = self.frame.to_space(means)
        return unit_rows(centers) if self.frame.unit_centers else centers

    def labels_among(
        self,
        table: CenterTable,
        groups: Array,
        candidates: Candidates,
        factors: Array | None = None,
    ) -> Array:
        """Each row's nearest center among those listed for its group. See `nearest` for factors."""
        tiles = Tiles.grouped(self.all_ids(), groups, len(candidates.widths))
        return tiles.by_row(self.nearest(table, tiles, candidates, factors).labels)

    def clusters(self, ids: Array, labels: Array, k: int, idle: Array | None = None) -> Clusters:
        """The clusters that these labels make. One without rows gets its mean from `idle`."""
        clusters = Clusters(np.zeros((k, self.dim), self.mean_type), *np.zeros((2, k)))
        self.absorb(clusters, ids, labels)
        if idle is not None and not clusters.masses.all():
            empty = clusters.masses == 0
            clusters.means[empty] = idle[empty]
        return clusters

    def errors_about_centers(self, clusters: Clusters) -> Array:
        """Each cluster's squared error about its center, which may have to lie on the sphere."""
        pole, radius = self.sphere
        if not radius:
            return clusters.errors
        gaps = radius - np.linalg.norm(clusters.means - pole, axis=1)
        return np.asarray(clusters.errors + clusters.masses * gaps**2)

    def error(self, clusters: Clusters) -> float:
        """The squared error of all rows about their centers."""
        return float(self.errors_about_centers(clusters).sum())

    def tally(self, tiles: Tiles, found: Found, k: int) -> Tally:
        """Sum up a scan by cluster."""
        self._check_labelled(tiles.ids, found.labels, k)
        tally = Tally(*np.zeros((4, k)))
        tally_scan(
            weights=self.weights,
            ids=tiles.ids,
            labels=found.labels,
            first_distances=found.first_distances,
            rival_distances=found.rival_distances,
            sizes=tally.sizes,
            errors=tally.errors,
            costs=tally.removal_costs,
            masses=tally.masses,
        )
        return tally

    def draw(
        self, tiles: Tiles, found: Found, tally: Tally, counts: Array, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """About `counts[j]` rows of each cluster of a scan, half by weight and half by error.

        Returns their places in `tiles.ids`, and the weights with which they stand for all rows:
        a lightweight coreset (Bachem, Lucic and Krause, 2018). No far row is missed.
        """
        self._check_labelled(tiles.ids, found.labels, len(tally.sizes))
        counts = np.where(counts >= tally.sizes, np.inf, counts)
        with np.errstate(divide="ignore", invalid="ignore"):
            per_error = np.where(tally.errors > 0, counts / 2 / tally.errors, 0)
            per_weight = np.where(tally.errors > 0, counts / 2, counts) / tally.masses
        return draw_by_error(
            weights=self.weights,
            ids=tiles.ids,
            labels=found.labels,
            first_distances=found.first_distances,
            rival_distances=found.rival_distances,
            per_weight=per_weight,
            per_error=np.nan_to_num(per_error, posinf=0),
            credits=rng.random(len(counts)),
        )
