"""The back end for sparse rows. Centers are dense, and the work on a row follows its non-zeros."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from vqkit.engine.backend import Backend, CenterTable, Clusters, Frame
from vqkit.engine.bounds import check_numbers
from vqkit.engine.sums import sum_sparse
from vqkit.engine.tiles import Candidates, Found, Tiles
from vqkit.kernels.lanes import LANES, empty_lanes
from vqkit.kernels.means import merge_clusters
from vqkit.kernels.sparse import (
    draw_row_starts,
    fill_row_distances,
    measure_labelled,
    scan_rows,
    search_rows,
    write_table,
)
from vqkit.kernels.sparse_moves import read_means, visit_rows
from vqkit.runtime.arrays import NOTHING, Array, middle_of, read_only, spans, squarable_scale
from vqkit.runtime.run import Run
from vqkit.vectors.csr import Csr
from vqkit.vectors.space import lengths, unit_rows

_FAR = 2  # times the rows' spread. Nearer to the origin, products lose under a digit.
_CHEAP_COLUMNS = 512  # as after one-hot coding, where pieces and searches save 2% of the error
_VISIT_COST = 2e8  # processor cycles between looks for Ctrl-C


def _by_column(means: Array, scales: Array) -> tuple[Array, Array]:
    """The kernels' table of the means times their scales, and those squared lengths."""
    room, norms = empty_lanes(means.size // LANES + 2).reshape(-1), np.empty(len(means))
    room[means.size :] = 0
    write_table(read_only(np.ascontiguousarray(means, np.float32)), scales, room, norms)
    return room[: means.size], norms


def _row_cost(rows: Csr, width: float) -> float:
    """Roughly the processor cycles that it takes to score a row against `width` centers."""
    return 40 + 3 * width + len(rows.values) / max(1, len(rows)) * (3 + width / 4)


def _nonzeros(centers: Array) -> Array:
    return np.array([np.count_nonzero(center != 0) for center in centers])


def labelled_distances(rows: Csr, centers: Array, labels: Array) -> Array:
    """Each row's exact squared distance from the center that it is labelled with."""
    centers, found = read_only(np.ascontiguousarray(centers, np.float32)), np.empty(len(rows))
    norms, labels = np.einsum("jd,jd->j", centers, centers, dtype="f8"), np.array(labels, np.int32)
    measure_labelled(rows.arrays, centers, norms, _nonzeros(centers), labels, found)
    return found


def search_sparse(rows: Csr, centers: Array, labels: Array, distances: Array, run: Run) -> None:
    """Fill in the rows' exactly nearest centers and squared distances, of shape (rows, top)."""
    centers = read_only(np.ascontiguousarray(centers, np.float32))
    table, norms = _by_column(centers, np.ones(len(centers)))
    nonzeros, arrays = _nonzeros(centers), rows.arrays

    def search(part: slice) -> None:
        search_rows(
            arrays, part.start, centers, table, norms, nonzeros, labels[part], distances[part]
        )

    run.map(search, run.split(len(rows), len(rows) * _row_cost(rows, len(centers)), 2))


def _shared_means(rows: Csr) -> Array:
    """For rows far from the origin, the mean of each column that all have. The others get 0."""
    some = rows.take(np.arange(0, len(rows), -(-len(rows) // 8))).narrowed()[0].dense()
    middle, means = middle_of(some), np.zeros(rows.dim, np.float32)
    if lengths(middle[None])[0] > _FAR * np.sort(lengths(some - middle))[len(some) // 2]:
        totals, counts = np.zeros((2, rows.dim))
        for part in spans(len(rows.values), 1 << 22):
            totals += np.bincount(rows.columns[part], rows.values[part], rows.dim)
            counts += np.bincount(rows.columns[part], minlength=rows.dim)
        means[:] = np.where(counts == len(rows), totals / len(rows), 0)
    return means


@dataclass(frozen=True)
class SparseScorer(Backend):
    """Sparse float32 rows, in the units of `frame`."""

    rows: Csr
    weights: Array
    frame: Frame
    run: Run

    @classmethod
    def of(cls, rows: Csr, weights: Array, unit_centers: bool, run: Run) -> Self:
        """Products lose digits far from the origin, so columns without zeros are centered."""
        low = np.zeros(rows.dim, np.float32) if unit_centers else _shared_means(rows)
        if low.any():
            rows = replace(rows, values=rows.values - low[rows.columns])
        scale = squarable_scale(float(np.sqrt(rows.norms.max())))
        if scale != 1:
            rows = replace(rows, values=rows.values * np.float32(scale))
        return cls(rows, weights, Frame(low, scale, np.zeros_like(low), unit_centers), run)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def name(self) -> str:
        return "sparse"

    @property
    def has_costly_centers(self) -> bool:
        return self.dim > _CHEAP_COLUMNS

    @property
    def mean_type(self) -> Any:
        return np.float32

    def cost(self, width: float) -> float:
        # A row also bears its share of writing the table.
        return _row_cost(self.rows, width) + 4 * width * self.dim / len(self)

    def sweep_cost(self, k: int) -> float:
        return 0.9 * self.cost(k)

    def points(self, ids: Array) -> Array:
        return self.rows.take(ids).dense()

    def take(self, ids: Array, weights: Array | None = None) -> Self:
        if weights is None:
            weights = self.weights[ids] if len(self.weights) else NOTHING
        return replace(self, rows=self.rows.take(ids), weights=weights)

    def with_points(self, points: Array) -> Self:
        return replace(self, rows=Csr.of_dense(points), weights=NOTHING)

    def narrowed(self, ids: Array) -> tuple[Backend, Array] | None:
        some = self.take(ids)
        rows, columns = some.rows.narrowed()
        if 2 * len(columns) > self.dim:
            return None
        frame = replace(self.frame, low=self.frame.low[columns], origin=self.frame.origin[columns])
        return replace(some, rows=rows, frame=frame), columns

    def centers_at(self, means: Array) -> Array:
        centers = means / np.float32(self.frame.scale)
        centers += self.frame.low
        return unit_rows(centers) if self.frame.unit_centers else centers

    def means_at(self, centers: Array) -> Array:
        means = np.subtract(centers, self.frame.low, dtype=np.float32, order="C")
        return np.multiply(means, np.float32(self.frame.scale), out=means)

    def table(self, means: Array) -> CenterTable:
        self._check_means(means)
        scales, terms = np.ones(len(means)), np.zeros((3, len(means)))
        if self.frame.unit_centers:
            found = lengths(means)
            np.divide(self.frame.scale, found, out=scales, where=found > 0)
        table, terms[0] = _by_column(means, scales)
        return CenterTable(table.reshape(self.dim, -1).T, terms.T)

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
        found, rows = out or Found.empty(len(tiles.ids)), self.rows.arrays

        def scan(part: slice) -> None:
            scan_rows(
                rows=rows,
                ids=tiles.ids,
                tile_starts=starts[part.start : part.stop + 1],
                tile_groups=groups[part],
                table=table.values.T.reshape(-1),
                norms=table.terms.T[0],
                factors=scaling,
                candidates=lists,
                widths=widths[part],
                found=tuple(found),
            )

        work = LANES * len(groups) * _row_cost(self.rows, lists.shape[1])
        self.run.map(scan, self.run.split(len(groups), work, 2))
        return found

    def distances(self, table: CenterTable, ids: Array, centers: Array | None = None) -> Array:
        listed = np.arange(len(table.values), dtype=np.int32) if centers is None else centers
        self._check_ids(ids)
        check_numbers("centers", listed, len(table.values))
        found, rows = np.empty((len(ids), len(listed)), np.float32), self.rows.arrays
        flat, norms = table.values.T.reshape(-1), table.terms.T[0]
        self.run.map(
            lambda part: fill_row_distances(rows, ids[part], flat, norms, listed, found[part]),
            self.run.split(len(ids), len(ids) * _row_cost(self.rows, len(listed))),
        )
        return found

    def absorb(
        self, clusters: Clusters, ids: Array, labels: Array, table: CenterTable | None = None
    ) -> None:
        merge_clusters(*clusters, *self.clusters(ids, labels, len(clusters.means)))
        if table is not None:
            table.values[:], table.terms[:] = self.table(clusters.means)

    def clusters(self, ids: Array, labels: Array, k: int, idle: Array | None = None) -> Clusters:
        self._check_labelled(ids, labels, k)
        sums = sum_sparse(self.rows, ids, labels, k, self.weights, self.run, np.float32)
        if idle is not None:
            sums.means[sums.masses == 0] = idle[sums.masses == 0]
        return Clusters(*sums)

    def draw_starts(self, tiles: Tiles, most: Array, draws: Array) -> Array:
        self._check_starts(tiles, most, draws)
        bounds = tiles.starts[np.searchsorted(tiles.groups, np.arange(len(most) + 1))]
        return draw_row_starts(
            self.rows.arrays, self.dim, self.weights, tiles.ids, bounds, most, draws
        )

    def move(
        self, ids: Array, found: Found, labels: Array, clusters: Clusters, sizes: Array
    ) -> float:
        return self.visit(ids, found.rivals, labels, clusters, sizes, width=1)

    def sweep(self, labels: Array, clusters: Clusters, sizes: Array) -> float:
        return self.visit(self.all_ids(), np.zeros_like(labels), labels, clusters, sizes)

    def visit(
        self,
        ids: Array,
        begins: Array,
        labels: Array,
        clusters: Clusters,
        sizes: Array,
        width: int | None = None,
        takes_first: bool = False,
    ) -> float:
        """Like `move`, but row `ids[i]` tries `width` clusters, or all, from `begins[i]` on.

        It takes the best of them or, with `takes_first`, the first that lowers the error.
        """
        (means, masses, _), gain = clusters, 0.0
        self._check_moves(ids, begins, labels, len(means))
        table, norms = _by_column(means, masses)
        for part in spans(len(ids), 1 + int(_VISIT_COST / _row_cost(self.rows, len(means)))):
            self.run.checkpoint()
            gain += visit_rows(
                rows=self.rows.arrays,
                weights=self.weights,
                ids=ids[part],
                begins=begins[part],
                width=width or len(means),
                takes_first=takes_first,
                radius=self.frame.scale if self.frame.unit_centers else 0.0,
                table=table,
                sum_norms=norms,
                labels=labels,
                masses=masses,
                sizes=sizes,
            )
        if gain:
            read_means(table, masses, means)
        return gain
