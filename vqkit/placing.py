"""Giving every row of a large input a center: narrowed by the engine, audited against faiss."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from vqkit.arrays import Array, even_spans
from vqkit.nearest import nearest
from vqkit.run import Run
from vqkit.scoring import precision
from vqkit.scoring.neighbors import fit_neighborhood, neighbor_lists
from vqkit.scoring.route import Hop, flat_route, follow, rough_route
from vqkit.scoring.scorer import NOTHING, Frame, Scorer
from vqkit.scoring.tiles import Candidates
from vqkit.space import lengths
from vqkit.vectors.base import ArrayVectors, Vectors
from vqkit.vectors.views import Subset
from vqkit.workers import BLOCK_BYTES, Workers

_AUDITED_ROWS = 4096
_EXACT_UP_TO = 1 << 26  # multiply-adds; planning a route takes longer than that
_TIE = 0.012  # a center that is only this much farther, squared, serves a row as well
# A misplaced row costs at most a hit, and mostly a third of one, so this many of those audited cost
# under 0.002 of recall. Routes aim at half as many.
_MOST_MISSES = 8
_PIVOT_BREADTHS = (1, 4, 10)
_MOST_LISTED = 1 << 25


@dataclass(frozen=True)
class Placer:
    """Labels rows. It is plain data, and a row's label doesn't depend on the other rows."""

    centers: Array
    frame: Frame | None = None
    """None means exact search."""
    route: tuple[Hop, ...] = ()
    coding_limit: float | None = None
    """Rows with more eight-bit error than this are searched exactly. None means float32."""

    def blocks(self, count: int) -> list[slice]:
        """Blocks with enough rows for each center to fill its tiles, and to outweigh its sums."""
        k, dim = self.centers.shape
        value_bytes = 4 if self.coding_limit is None else 1
        usual = min(max(128 * k, 1 << 17), BLOCK_BYTES // (48 + dim * value_bytes))
        return even_spans(count, max(64, 32 // value_bytes * k, usual))

    def labels(self, vectors: Vectors, run: Run) -> Array:
        """The labels of one block of rows."""
        return (
            self.scored(vectors, run)[0] if self.frame else nearest(vectors, self.centers, run)[0]
        )

    def scored(self, vectors: Vectors, run: Run) -> tuple[Array, Scorer]:
        """The labels of one block of rows, and the block as it was scored."""
        frame = self.frame or precision.float_frame(self.centers, unit_centers=False)
        if self.coding_limit is None:
            scorer = precision.float_scorer(vectors.load(run), NOTHING, frame, run)
            unfit = np.flatnonzero(lengths(scorer.values) > 1e18)  # their squares would overflow
        else:
            scorer = precision.coded_scorer(vectors, NOTHING, frame, run)
            unfit = np.flatnonzero(scorer.errors > self.coding_limit)
        if not self.route:
            return nearest(vectors, self.centers, run)[0], scorer
        labels = follow(scorer, self.route)[0]
        if len(unfit):
            labels[unfit] = nearest(Subset(vectors, unfit), self.centers, run)[0]
        return labels, scorer


def plan_placing(vectors: Vectors, centers: Array, workers: Workers) -> Placer:
    """The quickest way to label these rows that passes an audit against faiss."""
    (count, dim), run = vectors.shape, workers.run
    if count <= 3 * _AUDITED_ROWS or count * len(centers) * (dim + 8) <= _EXACT_UP_TO:
        return Placer(centers)
    ids = np.sort(run.child("audit").rng.choice(count, _AUDITED_ROWS, replace=False))
    sample = workers.take(vectors, ids).load(run)
    audited = ArrayVectors(sample)
    truth, distances = nearest(audited, centers, run)

    def misses(labels: Array) -> Array:
        """The audited rows for which faiss found a clearly nearer center."""
        wrong = np.flatnonzero(labels != truth)
        gaps = np.subtract(sample[wrong], centers[labels[wrong]], dtype=np.float64)
        return np.asarray(wrong[np.vecdot(gaps, gaps) > (1 + _TIE) * distances[wrong]])

    for coded in (True, False) if precision.is_worth_coding(count, dim) else (False,):
        limit = None
        if coded:
            frame = precision.eight_bit_frame(sample, unit_centers=False)
            scorer = precision.coded_scorer(audited, NOTHING, frame, run)
            limit = float(
                2 * np.median(scorer.errors) + _TIE / 4 * np.median(distances) * frame.scale**2
            )
        else:
            frame = precision.float_frame(centers, unit_centers=False)
            scorer = precision.float_scorer(sample, NOTHING, frame, run)
        for route in _routes(scorer, scorer.means_at(centers), truth, misses):
            if len(misses(follow(scorer, route)[0])) <= _MOST_MISSES:
                return Placer(centers, frame, tuple(route), limit)
    return Placer(centers)


def _routes(
    scorer: Scorer, means: Array, truth: Array, misses: Callable[[Array], Array]
) -> Iterator[list[Hop]]:
    """The cheapest route that misses few enough of the audited rows, and then a full scan.

    A row whose center wasn't listed ends up far from the one it got. So a route looks among
    neighbors, and then scans all centers for the farthest rows alone.
    """
    k, full = len(means), flat_route(scorer, means)
    least, best, lists = scorer.cost(k), None, None
    for breadth in _PIVOT_BREADTHS:  # many separate clumps need many pivots
        if scorer.cost((breadth + 3) * math.isqrt(k)) > 0.6 * least:
            break
        rough = rough_route(scorer, means, breadth)
        if len(rough) == 1:
            break
        start = follow(scorer, rough)[0]
        if lists is None:
            around = fit_neighborhood(
                scorer, means, start, truth, 1 - _MOST_MISSES / 2 / len(truth)
            )
            widest = max(1, min(around.width, k // 4, _MOST_LISTED // k, 8 * math.isqrt(k)))
            lists = neighbor_lists(scorer, means, around._replace(width=widest)).lists
        for width in sorted({max(1, lists.shape[1] // share) for share in (1, 3, 8)}):
            route = [*rough, Hop(rough[-1].table, Candidates.of(lists[:, :width]))]
            cost = sum(scorer.cost(hop.candidates.lists.shape[1]) for hop in route)
            if cost >= least:
                break
            labels, distances = follow(scorer, route[-1:], start)
            # A row farther out than any audited one is always scanned in full.
            missed = np.append(
                np.sort(distances[misses(labels)])[_MOST_MISSES // 2 :], distances.max()
            )
            beyond = float(missed[0]) * (1 - 1e-6)
            route.append(full[0]._replace(beyond=beyond))
            cost += float(np.mean(distances > beyond)) * scorer.cost(k)
            if cost < least:
                least, best = cost, route
    if best is not None:
        yield best
    yield full
