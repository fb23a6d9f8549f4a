"""Giving every row of a large input a center, by a route that is audited against exact search."""

from dataclasses import dataclass, replace

import numpy as np

from vqkit import constants
from vqkit.engine import precision
from vqkit.engine.backend import Frame
from vqkit.engine.exact import nearest
from vqkit.engine.labelling.route import Route, rough_route
from vqkit.engine.labelling.route_fitting import fit_route
from vqkit.engine.labelling.tree import Descent
from vqkit.engine.scorer import Scorer
from vqkit.runtime.arrays import NOTHING, Array, even_spans
from vqkit.runtime.run import Run
from vqkit.vectors.base import ArrayVectors, Vectors
from vqkit.vectors.views import Subset
from vqkit.workers.local import BLOCK_BYTES, Workers

_AUDITED_ROWS = 8192  # they tell a loss near the allowed one to within a third
_EXACT_UP_TO = 1 << 32  # multiply-adds; planning a route takes longer than that


@dataclass(frozen=True)
class Placer:
    """Labels rows. It is plain data, so a block gets the same labels wherever it is placed."""

    centers: Array
    route: Route | None = None
    """Without one, or a descent, search is exact."""
    frame: Frame | None = None
    coding_limit: float | None = None
    """Rows with more eight-bit error than this are searched exactly. None means float32."""
    descent: Descent | None = None

    def blocks(self, count: int) -> list[slice]:
        """Blocks with enough rows for each center to fill its tiles, and to outweigh its sums."""
        k, dim = self.centers.shape
        value_bytes = 4 if self.coding_limit is None else 1
        usual = min(max(128 * k, 1 << 17), BLOCK_BYTES // (48 + dim * value_bytes))
        return even_spans(count, max(64, 32 // value_bytes * k, usual))

    def labels(self, vectors: Vectors, run: Run) -> Array:
        """The labels of one block of rows."""
        return self.descent.labels(vectors, run) if self.descent else self.locate(vectors, run)[0]

    def locate(
        self, vectors: Vectors, run: Run, scorer: Scorer | None = None
    ) -> tuple[Array, Array]:
        """The labels of one block of rows, and about their squared distances from those centers."""
        if self.route is None:
            return nearest(vectors, self.centers, run)
        scorer = scorer or self.scorer(vectors, run)
        labels, found = located = self.route.follow(scorer)
        distances = found / np.float64(scorer.frame.scale) ** 2
        limit = self.coding_limit
        is_unfit = ~np.isfinite(found) if limit is None else scorer.errors > limit
        if len(unfit := np.flatnonzero(is_unfit | self.route.are_lost(located))):
            labels[unfit], distances[unfit] = nearest(Subset(vectors, unfit), self.centers, run)
        return labels, distances

    def scorer(self, vectors: Vectors, run: Run) -> Scorer:
        """One block of rows as they are scored."""
        frame = self.frame or precision.float_frame(self.centers, unit_centers=False)
        if self.coding_limit is None:
            return precision.float_scorer(vectors.load(run), NOTHING, frame, run)
        return precision.coded_scorer(vectors, NOTHING, frame, run)

    def scored(self, vectors: Vectors, run: Run) -> tuple[Array, Scorer]:
        """The labels of one block of rows, and the block as it was scored."""
        scorer = self.scorer(vectors, run)
        return self.locate(vectors, run, scorer)[0], scorer


def plan_placing(vectors: Vectors, centers: Array, workers: Workers, rough: bool = False) -> Placer:
    """The quickest way to label these rows that passes an audit or, if `rough`, comes near."""
    (count, dim), run = vectors.shape, workers.run
    is_small = count <= 3 * _AUDITED_ROWS or count * len(centers) * (dim + 1) <= _EXACT_UP_TO
    # In few columns, exact search rules out most centers by itself.
    if is_small or vectors.sparse is not None or not precision.can_code(dim):
        return Placer(centers)
    ids = np.sort(run.child("audit").rng.choice(count, _AUDITED_ROWS, replace=False))
    sample = workers.take(vectors, ids).load(run)
    truth, distances = nearest(ArrayVectors(sample), centers, run)
    placer, scorer = _with_precision(sample, centers, float(np.median(distances)), count, run)
    means = scorer.means_at(centers)
    if rough:
        return replace(placer, route=rough_route(scorer, means))

    def losses(labels: Array) -> Array:
        """How much farther each audited row is from its label than from its center, as a share."""
        wrong, excess = np.flatnonzero(labels != truth), np.zeros(len(labels))
        gaps = np.subtract(sample[wrong], centers[labels[wrong]], dtype=np.float64)
        with np.errstate(divide="ignore", invalid="ignore"):
            excess[wrong] = np.nan_to_num(np.vecdot(gaps, gaps) / distances[wrong] - 1)
        return excess

    return replace(placer, route=fit_route(scorer, means, losses, placer.blocks(count)[0].stop))


def _with_precision(
    sample: Array, centers: Array, typical: float, count: int, run: Run
) -> tuple[Placer, Scorer]:
    """A placer without a route, in the quickest precise form, and the sample in that form."""
    if precision.is_worth_coding(count, sample.shape[1]):
        frame = precision.eight_bit_frame(sample, unit_centers=False)
        coded = precision.coded_scorer(ArrayVectors(sample), NOTHING, frame, run)
        error, typical = float(np.median(coded.errors)), typical * frame.scale**2
        if scorer := precision.precise_enough(coded, error, typical):
            limit = 2 * error + constants.TOLERATED_ERROR / 4 * typical
            return Placer(centers, frame=scorer.frame, coding_limit=limit), scorer
    placer = Placer(centers, frame=precision.float_frame(centers, unit_centers=False))
    return placer, placer.scorer(ArrayVectors(sample), run)
