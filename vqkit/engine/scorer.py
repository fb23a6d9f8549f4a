"""Rows in the form that the kernels score, with everything that the engine does to them."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from vqkit.engine.tiles import Candidates, Found, Tiles
from vqkit.kernels.lanes import LANES
from vqkit.kernels.means import absorb_rows, tally_scan
from vqkit.kernels.moves import move_to_best, move_to_rivals
from vqkit.kernels.quantize import copy_centers, quantize_centers, quantize_rows
from vqkit.kernels.scan import distance_table, scan_tiles
from vqkit.runtime.arrays import NOTHING, Array, read_only, spans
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
    """Centers in the form that the kernels score."""

    values: Array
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


@dataclass(frozen=True)
class Scorer:
    """Rows as eight-bit codes or as float32, in the units of `frame`. Row numbers are int32."""

    values: Array
    norms: Array
    weights: Array
    frame: Frame
    run: Run
    errors: Array = field(default_factory=NOTHING.view)
    """Each eight-bit row's squared coding error."""

    def __len__(self) -> int:
        return len(self.values)

    @property
    def dim(self) -> int:
        """The number of columns."""
        return len(self.frame.low)

    @property
    def coded(self) -> bool:
        """Whether the rows are held in eight bits."""
        return self.values.itemsize == 1

    def cost(self, width: float) -> float:
        """Roughly the processor cycles that it takes to score a row against `width` centers."""
        return 60 + self.dim / 2 + width * (0.4 + self.dim / (36 if self.coded else 8))

    @property
    def _mean_type(self) -> Any:
        # Codes are small numbers. Floats may lie so far from 0 that float32 would lose a step.
        return np.float32 if self.coded else np.float64

    @cached_property
    def sphere(self) -> tuple[Array, float]:
        """The middle and radius of the sphere that centers lie on. A radius of 0 means none."""
        pole = (self.frame.low * -self.frame.scale).astype(self._mean_type)
        return pole, self.frame.scale if self.frame.unit_centers else 0.0

    def labels_among(self, table: CenterTable, groups: Array, candidates: Candidates) -> Array:
        """Each row's nearest center among those listed for its group."""
        tiles = Tiles.grouped(np.arange(len(self), dtype=np.int32), groups, len(candidates.widths))
        return tiles.by_row(self.nearest(table, tiles, candidates).labels)

    def take(self, ids: Array) -> "Scorer":
        """A scorer of some of the rows, without coding them again."""
        parts = {name: getattr(self, name) for name in ("norms", "weights", "errors")}
        taken = {name: part[ids] for name, part in parts.items() if len(part)}
        return replace(self, values=read_only(self.values[ids]), **taken)

    def with_points(self, points: Array) -> "Scorer":
        """A scorer of other points in the same working units, such as centers."""
        values, norms = read_only(np.ascontiguousarray(points, np.float32)), NOTHING
        if self.coded:
            codes = np.empty((len(points), self.values.shape[1]), np.uint8)
            norms, low = np.empty(len(points), np.float32), np.zeros(self.dim, np.float32)
            errors = np.empty_like(norms)
            quantize_rows(values, low, np.float32(1), self.frame.origin, codes, norms, errors)
            values = read_only(codes)
        return replace(self, values=values, norms=norms, weights=NOTHING, errors=NOTHING)

    def points(self, ids: Array) -> Array:
        """Some rows, ready to be means."""
        return self.values[ids, : self.dim].astype(self._mean_type)

    def off_sphere(self) -> "Scorer":
        """This scorer with centers that are the means themselves, whatever their length."""
        return replace(self, frame=replace(self.frame, unit_centers=False))

    def with_fine_centers(self) -> "Scorer":
        """This scorer with finer eight-bit centers."""
        return replace(self, frame=replace(self.frame, fine=True))

    def means_at(self, centers: Array) -> Array:
        """Centers in the space, as means in working units."""
        return np.ascontiguousarray(self.frame.to_working(centers), self._mean_type)

    def centers_at(self, means: Array) -> Array:
        """Means in working units, as float32 centers in the space."""
        centers = self.frame.to_space(means)
        return unit_rows(centers) if self.frame.unit_centers else centers

    def weights_of(self, ids: Array) -> Array | float:
        """These rows' weights, or 1 if the rows have none."""
        return self.weights[ids] if len(self.weights) else 1.0

    def table(self, means: Array) -> CenterTable:
        """The centers for these means, ready to be scored."""
        code_type: Any = np.uint8 if self.frame.fine else np.int8
        values = np.zeros(
            (len(means), self.values.shape[1]), code_type if self.coded else np.float32
        )
        table = CenterTable(values, np.zeros((len(means), 3), np.float32))
        parts = self.run.split(len(means), means.size)
        self.run.map(lambda part: self._write_table(means, table, part), parts)
        return table

    def _write_table(self, means: Array, table: CenterTable, part: slice) -> None:
        if self.coded:
            (pole, radius), frame = self.sphere, self.frame
            quantized, terms = table.values[part].view(np.int8), table.terms[part]
            quantize_centers(means[part], pole, radius, frame.origin, frame.fine, quantized, terms)
        else:
            copy_centers(means[part], *self.sphere, table.values[part])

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
        k = len(table.values)
        lists = candidates or Candidates.of(np.arange(k)[None])
        scaling = np.ones(k, np.float32) if factors is None else factors
        found = out or Found.empty(len(tiles.ids))
        span = tiles.batch(batch)
        starts, groups = tiles.starts[span.start :], tiles.groups[span]
        widths = lists.widths[groups] if tiles.widths is None else tiles.widths[span]

        def scan(part: slice) -> None:
            scan_tiles(
                values=self.values,
                norms=self.norms,
                ids=tiles.ids,
                tile_starts=starts[part.start : part.stop + 1],
                tile_groups=groups[part],
                centers=table.values,
                terms=table.terms,
                factors=scaling,
                candidates=lists.lists,
                widths=widths[part],
                labels=found.labels,
                rivals=found.rivals,
                first_distances=found.first_distances,
                rival_distances=found.rival_distances,
            )

        work = LANES * len(groups) * self.cost(lists.lists.shape[1])
        self.run.map(scan, self.run.split(len(groups), work, 4 if work > 2e7 else 1))
        return found

    def distances(
        self, table: CenterTable, ids: Array, centers: Array | None = None, out: Array | None = None
    ) -> Array:
        """The squared distance from each of some rows to each of some centers, or to all."""
        listed = np.arange(len(table.values), dtype=np.int32) if centers is None else centers
        table_out = np.empty((len(ids), len(listed)), np.float32) if out is None else out

        def fill(part: slice) -> None:
            distance_table(self.values, self.norms, ids[part], *table, listed, table_out[part])

        parts = len(self.run.split(len(ids), len(ids) * self.cost(len(listed))))
        self.run.map(fill, spans(len(ids), LANES * max(1, -(-len(ids) // (LANES * parts)))))
        return table_out

    def absorb(
        self, clusters: Clusters, ids: Array, labels: Array, table: CenterTable | None = None
    ) -> None:
        """Add row `ids[i]` to cluster `labels[i]`, and bring the table up to date."""

        def absorb_part(part: slice) -> None:
            absorb_rows(self.values, self.weights, ids, labels, part.start, part.stop, *clusters)
            if table is not None:
                self._write_table(clusters.means, table, part)

        work = len(ids) * (10 + self.dim / 2) + (0 if table is None else clusters.means.size)
        # So few means lie in the same cache lines, and threads would keep taking those away.
        shared = clusters.means.nbytes > 2048
        self.run.map(absorb_part, self.run.split(len(clusters.means), work * shared))

    def clusters(self, ids: Array, labels: Array, k: int, idle: Array | None = None) -> Clusters:
        """The clusters that these labels make. One without rows gets its mean from `idle`."""
        clusters = Clusters(np.zeros((k, self.dim), self._mean_type), *np.zeros((2, k)))
        self.absorb(clusters, ids, labels)
        if idle is not None and not clusters.masses.all():
            empty = clusters.masses == 0
            clusters.means[empty] = idle[empty]
        return clusters

    def error(self, clusters: Clusters) -> float:
        """The squared error of all rows about their centers."""
        error, (pole, radius) = clusters.errors.sum(), self.sphere
        if radius:
            error += clusters.masses @ (radius - np.linalg.norm(clusters.means - pole, axis=1)) ** 2
        return float(error)

    def tally(self, tiles: Tiles, found: Found, k: int) -> Tally:
        """Sum up a scan by cluster."""
        tally = Tally(*np.zeros((3, k)))
        tally_scan(
            self.weights,
            tiles.ids,
            found.labels,
            found.first_distances,
            found.rival_distances,
            tally.sizes,
            tally.errors,
            tally.removal_costs,
        )
        return tally

    def move(
        self, ids: Array, found: Found, labels: Array, clusters: Clusters, sizes: Array
    ) -> float:
        """Move rows to their rivals, one at a time, where that lowers the squared error.

        Updates the labels (one for every row), means, masses and sizes, but not the errors.
        Returns the fall in error.
        """
        pole, radius = self.sphere
        return move_to_rivals(
            self.values,
            self.weights,
            ids,
            found.rivals,
            found.first_distances,
            found.rival_distances,
            pole,
            radius,
            labels,
            clusters.means,
            clusters.masses,
            sizes,
        )

    def sweep(self, labels: Array, clusters: Clusters, sizes: Array) -> float:
        """Like `move`, but tries every cluster for every row, with no scan: for tiny problems."""
        pole, radius = self.sphere
        return move_to_best(
            self.values, self.weights, pole, radius, labels, clusters.means, clusters.masses, sizes
        )
