"""Giving every row of a large input a center: narrowed by the engine, audited against faiss."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from vqkit.engine import precision
from vqkit.engine.exact import nearest
from vqkit.engine.labelling.route import Route, follow
from vqkit.engine.labelling.route_fitting import RouteFitter
from vqkit.engine.scorer import Frame, Scorer
from vqkit.runtime.arrays import NOTHING, Array, even_spans
from vqkit.runtime.run import Run
from vqkit.vectors.base import ArrayVectors, Vectors
from vqkit.vectors.space import lengths
from vqkit.vectors.views import Subset
from vqkit.workers.local import BLOCK_BYTES, Workers

_AUDITED_ROWS = 4096
_EXACT_UP_TO = 1 << 29  # multiply-adds; planning a route takes longer than that
_TIE = 0.012  # a center that is only this much farther, squared, serves a row as well
# A misplaced row costs at most a hit, and mostly a third of one, so this many of those audited cost
# under 0.002 of recall. Routes aim at fewer.
_MOST_MISSES, _AIMED_MISSES = 8, 6


@dataclass(frozen=True)
class Placer:
    """Labels rows. It is plain data, so a block gets the same labels wherever it is placed."""

    centers: Array
    frame: Frame | None = None
    """None means exact search."""
    route: Route = ()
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
        labels = follow(scorer, self.route).labels
        if len(unfit):
            labels[unfit] = nearest(Subset(vectors, unfit), self.centers, run)[0]
        return labels, scorer


def plan_placing(vectors: Vectors, centers: Array, workers: Workers) -> Placer:
    """The quickest way to label these rows that passes an audit against faiss."""
    (count, dim), run = vectors.shape, workers.run
    if count <= 3 * _AUDITED_ROWS or count * len(centers) * (dim + 1) <= _EXACT_UP_TO:
        return Placer(centers)
    ids = np.sort(run.child("audit").rng.choice(count, _AUDITED_ROWS, replace=False))
    sample = workers.take(vectors, ids).load(run)
    truth, distances = nearest(ArrayVectors(sample), centers, run)

    def misses(labels: Array) -> Array:
        """The audited rows for which faiss found a clearly nearer center."""
        wrong = np.flatnonzero(labels != truth)
        gaps = np.subtract(sample[wrong], centers[labels[wrong]], dtype=np.float64)
        return np.asarray(wrong[np.vecdot(gaps, gaps) > (1 + _TIE) * distances[wrong]])

    for scorer, limit in _scorers(sample, centers, float(np.median(distances)), count, run):
        placer = Placer(centers, scorer.frame, (), limit)
        block_rows = placer.blocks(count)[0].stop
        means = scorer.means_at(centers)
        for route in RouteFitter(scorer, means, truth, misses, _AIMED_MISSES, block_rows).routes():
            if len(misses(follow(scorer, route).labels)) <= _MOST_MISSES:
                return replace(placer, route=route)
    return Placer(centers)


def _scorers(
    sample: Array, centers: Array, typical: float, count: int, run: Run
) -> Iterator[tuple[Scorer, float | None]]:
    """The sample from its quickest form to its most exact, each with a `Placer.coding_limit`."""
    if precision.is_worth_coding(count, sample.shape[1]):
        frame = precision.eight_bit_frame(sample, unit_centers=False)
        scorer = precision.coded_scorer(ArrayVectors(sample), NOTHING, frame, run)
        limit = float(2 * np.median(scorer.errors) + _TIE / 4 * typical * frame.scale**2)
        yield scorer, limit
        yield scorer.with_fine_centers(), limit
    frame = precision.float_frame(centers, unit_centers=False)
    yield precision.float_scorer(sample, NOTHING, frame, run), None
