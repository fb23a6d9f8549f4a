"""The back end for dense rows on the processor."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from vqkit.engine.backend import Backend, CenterTable, Clusters, Frame
from vqkit.engine.bounds import check_numbers
from vqkit.engine.tiles import Candidates, Found, Tiles
from vqkit.kernels.drawing import draw_starts
from vqkit.kernels.lanes import LANES
from vqkit.kernels.means import absorb_rows
from vqkit.kernels.moves import move_to_best, move_to_rivals
from vqkit.kernels.quantize import quantize_rows, write_centers
from vqkit.kernels.scan import distance_table, scan_tiles
from vqkit.runtime.arrays import NOTHING, Array, read_only, spans
from vqkit.runtime.run import Run


@dataclass(frozen=True)
class Scorer(Backend):
    """Dense rows as eight-bit codes or as float32, in the units of `frame`."""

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
    def name(self) -> str:
        return "int8" if self.coded else "float32"

    @property
    def coded(self) -> bool:
        """Whether the rows are held in eight bits."""
        return self.values.itemsize == 1

    def cost(self, width: float) -> float:
        # Measured with AVX2: fetching and packing the row, then its products with each center.
        return 60 + self.dim / 2 + width * (0.4 + self.dim / (36 if self.coded else 8))

    def sweep_cost(self, k: int) -> float:
        return np.inf if self.coded else 1.2 * self.cost(k)  # it has only one thread

    @property
    def mean_type(self) -> Any:
        return np.float32 if self.coded else np.float64  # codes are small numbers

    def take(self, ids: Array, weights: Array | None = None) -> Self:
        parts = {name: getattr(self, name) for name in ("norms", "weights", "errors")}
        taken = {name: part[ids] for name, part in parts.items() if len(part)}
        if weights is not None:
            taken["weights"] = weights
        return replace(self, values=read_only(self.values.take(ids, axis=0)), **taken)

    def with_points(self, points: Array) -> "Scorer":
        values, norms = read_only(np.ascontiguousarray(points, np.float32)), NOTHING
        if self.coded:
            codes = np.empty((len(points), self.values.shape[1]), np.uint8)
            norms, low = np.empty(len(points), np.float32), np.zeros(self.dim, np.float32)
            errors = np.empty_like(norms)
            quantize_rows(values, low, np.float32(1), self.frame.origin, codes, norms, errors)
            values = read_only(codes)
        return replace(self, values=values, norms=norms, weights=NOTHING, errors=NOTHING)

    def points(self, ids: Array) -> Array:
        return self.values[ids, : self.dim].astype(self.mean_type)

    def with_fine_centers(self) -> "Scorer":
        """This scorer with finer eight-bit centers."""
        return replace(self, frame=replace(self.frame, fine=True))

    @property
    def _code_origin(self) -> Array | None:
        return self.frame.origin if self.coded else None

    def _blank_table(self, k: int) -> CenterTable:
        code_type: Any = np.uint8 if self.frame.fine else np.int8
        values = np.zeros((k, self.values.shape[1]), code_type if self.coded else np.float32)
        return CenterTable(values, np.zeros((k, 3), np.float32))

    def table(self, means: Array) -> CenterTable:
        self._check_means(means)
        table, parts = self._blank_table(len(means)), self.run.split(len(means), means.size)
        self.run.map(lambda part: self._write_table(means, table, part), parts)
        return table

    def _write_table(self, means: Array, table: CenterTable, part: slice) -> None:
        (pole, radius), origin, fine = self.sphere, self._code_origin, self.frame.fine
        write_centers(
            means[part], pole, radius, origin, fine, table.values[part], table.terms[part]
        )

    def nearest(
        self,
        table: CenterTable,
        tiles: Tiles,
        candidates: Candidates | None = None,
        factors: Array | None = None,
        batch: int = 0,
        out: Found | None = None,
    ) -> Found:
        starts, groups, lists, widths, scaling = self._batch(
            len(table.values), tiles, candidates, factors, batch
        )
        found = out or Found.empty(len(tiles.ids))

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
                candidates=lists,
                widths=widths[part],
                labels=found.labels,
                rivals=found.rivals,
                first_distances=found.first_distances,
                rival_distances=found.rival_distances,
            )

        work = LANES * len(groups) * self.cost(lists.shape[1])
        self.run.map(scan, self.run.split(len(groups), work, 4 if work > 2e7 else 1))
        return found

    def distances(
        self, table: CenterTable, ids: Array, centers: Array | None = None, out: Array | None = None
    ) -> Array:
        listed = np.arange(len(table.values), dtype=np.int32) if centers is None else centers
        self._check_ids(ids)
        check_numbers("centers", listed, len(table.values))
        table_out = np.empty((len(ids), len(listed)), np.float32) if out is None else out

        def fill(part: slice) -> None:
            distance_table(self.values, self.norms, ids[part], *table, listed, table_out[part])

        parts = len(self.run.split(len(ids), len(ids) * self.cost(len(listed))))
        self.run.map(fill, spans(len(ids), LANES * max(1, -(-len(ids) // (LANES * parts)))))
        return table_out

    def absorb(
        self, clusters: Clusters, ids: Array, labels: Array, table: CenterTable | None = None
    ) -> None:
        self._check_labelled(ids, labels, len(clusters.means))

        def absorb_part(part: slice) -> None:
            absorb_rows(self.values, self.weights, ids, labels, part.start, part.stop, *clusters)
            if table is not None:
                self._write_table(clusters.means, table, part)

        work = len(ids) * (10 + self.dim / 2) + (0 if table is None else clusters.means.size)
        # So few means lie in the same cache lines, and threads would keep taking those away.
        shared = clusters.means.nbytes > 2048
        self.run.map(absorb_part, self.run.split(len(clusters.means), work * shared))

    def draw_starts(self, tiles: Tiles, most: Array, draws: Array) -> Array:
        self._check_starts(tiles, most, draws)
        tries = draws.shape[1]
        return draw_starts(
            values=self.values,
            norms=self.norms,
            weights=self.weights,
            ids=tiles.ids,
            tile_starts=tiles.starts,
            group_tiles=np.searchsorted(tiles.groups, np.arange(len(most) + 1)),
            most=most,
            draws=draws,
            points=np.empty((tries, self.dim), self.mean_type),
            origin=self._code_origin,
            fine=self.frame.fine,
            centers=self._blank_table(tries).values,
        )

    def move(
        self, ids: Array, found: Found, labels: Array, clusters: Clusters, sizes: Array
    ) -> float:
        self._check_moves(ids, found.rivals, labels, len(sizes))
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
        check_numbers("labels", labels, len(sizes), len(self))
        pole, radius = self.sphere
        return move_to_best(
            self.values, self.weights, pole, radius, labels, clusters.means, clusters.masses, sizes
        )
