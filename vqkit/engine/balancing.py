"""Labelling rows so that no cluster gets more than it has room for, at the least added error."""

import numpy as np

from vqkit.engine.exact import nearest_few
from vqkit.kernels.auction import MOST_COST, Bids, Choices, Problem, bid_for_places, measure_choices
from vqkit.runtime.arrays import NOTHING, Array, read_only, row_blocks, spans, squarable_scale
from vqkit.runtime.run import Run
from vqkit.vectors.base import Vectors
from vqkit.vectors.views import Subset, Transformed

_CHOICES = 4  # eight give the same error, and take longer to find
_STEP = 0.002  # of the mean error: about the most by which a row's place is worse than its best
_KEPT_PRICE = 0.8  # bids only raise prices, so each auction must start below where the last ended
_FEWEST_RESCANNED = 256
_MOST_RESCANS = 12  # for each row; a flood of copies would take hundreds, and gain nothing by them
_LONE_SCANS_WORK = 2e7  # multiply-adds, row by row, in about the time that a batch takes to set up
BYTES_PER_ROW = 12 * _CHOICES + 48
"""The memory that an auction takes."""


class Auction:
    """Prices that turn rows away from crowded clusters. kernels/auction.py has the rules.

    It keeps the prices and each row's choices, so that it is quick to repeat as centers move.
    """

    def __init__(
        self,
        vectors: Vectors,
        weights: Array | None,
        room: Array,
        run: Run,
        prices: Array | None = None,
    ) -> None:
        """`room` has the most rows for each cluster. Each is positive, and their sum is enough."""
        count, width = len(vectors), min(_CHOICES, len(room))
        self._vectors, self._room, self._run = vectors, room.astype(np.int64), run
        self._weights = NOTHING if weights is None else weights / np.float32(weights.mean() or 1)
        self._choices = Choices(
            np.empty((count, width), np.int32),
            np.empty((count, width), np.float32),
            np.empty(count),
        )
        self._unit, self._measured = 0.0, NOTHING
        self.prices = np.zeros(len(room)) if prices is None else prices
        """Each cluster's price, as a squared distance that is added to a row's own."""
        self.waste = 0.0
        """About the most that prices which were too high added to the last error, as a share."""

    def choose(self, centers: Array) -> Array:
        """Find each row's few best clusters at the opening prices. Returns the best of each."""
        self._unit = self._unit or squarable_scale(float(np.abs(centers).max()))
        prices = self._opening_prices()
        for rows in spans(len(self._vectors), 1 << 18):
            self._scan(rows, centers, prices)
        self._measured = centers
        return self._choices.clusters[:, 0].copy()

    def _opening_prices(self) -> Array:
        return np.asarray((self.prices - self.prices.min()) * _KEPT_PRICE * self._unit**2)

    def labels(self, centers: Array, keep_choices: bool = False) -> Array:
        """Each row's cluster. Its last choices can be kept if the centers have moved little."""
        if not keep_choices:
            self.choose(centers)
        elif centers is not self._measured:
            self._measure(centers)
        count, k, prices = len(self._vectors), len(centers), self._opening_prices()
        costs = self._choices.costs
        typical = costs[:, 0].mean(dtype=np.float64) or costs.mean(dtype=np.float64) or 1e-30
        bids = Bids(
            amounts=np.empty(count),
            steps=np.full(count, _STEP * typical),
            children=np.empty(count, np.int32),
            siblings=np.empty(count, np.int32),
            roots=np.full(k, -1, np.int32),
            room=self._room.copy(),
            prices=prices,
        )
        labels, waiting = np.empty(count, np.int32), np.arange(count, dtype=np.int32)
        held = self._vectors.in_memory()
        problem = self._problem(centers[:0] if held is None else held, slice(None), centers)
        # The last few rows turn one another out in long chains, with a scan for each link.
        alone = 0 if held is None else int(_LONE_SCANS_WORK / (k * (self._vectors.dim + 32)))
        waiting = waiting[: bid_for_places(problem, self._choices, bids, waiting, labels, 0)]
        size, scans_left = len(waiting), _MOST_RESCANS * max(count, 1 << 12)
        while len(waiting):
            if scans_left < 0:  # full clusters close, and the rest go where there is room
                bids, alone = bids._replace(prices=np.where(bids.room, bids.prices, np.inf)), 0
            # Like rows all choose the same few clusters. So no more rows look again at a time
            # than are likely to be placed before those are full.
            bidders, waiting = np.sort(waiting[-size:]), waiting[:-size]
            if len(bidders) >= alone:
                self._scan(bidders, centers, bids.prices)
            unplaced = bid_for_places(problem, self._choices, bids, bidders, labels, alone)
            size = max(_FEWEST_RESCANNED, 2 * (len(bidders) - unplaced))
            waiting = np.concatenate([waiting, bidders[:unplaced]])
            scans_left -= max(len(bidders), alone)
        # A price that left its cluster with room to spare was too high.
        has_room = bids.room > 0
        self.waste = float(prices[has_room] @ bids.room[has_room] / (count * typical))
        self.prices = np.where(has_room, prices / 2, prices) / self._unit**2
        return labels

    def _scan(self, rows: slice | Array, centers: Array, prices: Array) -> None:
        """Find these rows' choices, which have the least sum of cost and price."""
        if len(self._weights) and prices.any():
            # A price counts for less with a heavy row, so rows of about one weight go together.
            ids = np.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows
            octaves = np.rint(np.log2(self._weights[ids].clip(2.0**-10)))
            for octave in np.unique(octaves):
                self._scan_alike(ids[octaves == octave], 2.0 ** float(octave), centers, prices)
        else:
            self._scan_alike(rows, 1.0, centers, prices)

    def _scan_alike(
        self, rows: slice | Array, weight: float, centers: Array, prices: Array
    ) -> None:
        view: Vectors = Subset(self._vectors, rows)
        offered, width = np.flatnonzero(prices < np.inf), self._choices.costs.shape[1]
        heights = (np.sqrt(prices[offered] / weight) / self._unit).astype(np.float32)
        lifted = centers[offered]
        if heights.any():  # a center that is lifted out of the rows' space is that much farther
            view = Transformed(view, lambda part: np.pad(part, ((0, 0), (0, 1))), view.dim + 1)
            lifted = np.c_[lifted, heights]
        found, sums = nearest_few(view, lifted, min(width, len(offered)), self._run)
        costs = (sums - np.square(heights, dtype=np.float64)[found]).clip(0) * self._unit**2
        costs *= self._weights[rows, None] if len(self._weights) else 1
        repeated = np.arange(width) % found.shape[1]
        clusters = offered[found[:, repeated]]
        costs = costs[:, repeated].clip(max=MOST_COST).astype(np.float32)
        self._choices.clusters[rows], self._choices.costs[rows] = clusters, costs
        has_all = width == len(centers)
        self._choices.bounds[rows] = np.inf if has_all else (costs + prices[clusters]).max(axis=1)

    def _measure(self, centers: Array) -> None:
        def measure_block(rows: slice) -> None:
            problem = self._problem(self._vectors.read(rows, check=False), rows, centers)
            measure_choices(problem, self._choices, rows.start)

        self._run.map(measure_block, row_blocks(*self._vectors.shape))
        self._measured = centers

    def _problem(self, block: Array, rows: slice, centers: Array) -> Problem:
        unit = np.float32(self._unit)
        return Problem(read_only(block), self._weights[rows], read_only(centers), unit)


def labels_within(vectors: Vectors, centers: Array, room: Array, run: Run) -> Array:
    """Each row's cluster, among those that have room left."""
    vacant = np.flatnonzero(room > 0)
    return np.asarray(vacant[Auction(vectors, None, room[vacant], run).labels(centers[vacant])])
