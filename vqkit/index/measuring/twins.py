"""A query's twins: the row that it is, and that row's duplicates."""

import numpy as np

from vqkit.index.measuring.neighbors import Neighbors, cost_kind, true_neighbors
from vqkit.kernels.exhaustive import INNER_PRODUCT
from vqkit.runtime.arrays import Array
from vqkit.training.job import Job
from vqkit.vectors.space import lengths

DEPTH = 54  # neighbors beyond the wanted ones: twins, ties, and rivals for coarse codes
SPARE = 4  # neighbors beyond the wanted ones that must be known, to see ties
_MOST_TWINS = 1000
_RIVALS = 15  # queries, whose median distance is that of a row drawn at random


def _widest_gaps(job: Job, points: Array) -> Array:
    """Under inner product, a far row is among the neighbors, and would make twins of all the
    others. So no gap counts for more than a query's usual one to another query."""
    if cost_kind(job.space) != INNER_PRODUCT:
        return np.full((len(points), 1), np.inf)
    gaps = [lengths(points - other) ** 2 for other in points[:_RIVALS]]
    return np.asarray(np.median(gaps, axis=0)[:, None])


def _gaps(job: Job, points: Array, found: Neighbors) -> Array:
    """The squared distances to the neighbors."""
    if cost_kind(job.space) != INNER_PRODUCT:
        return found.costs
    squares = lengths(points)[:, None] ** 2
    gaps = squares + found.lengths**2 + 2 * found.costs
    return np.where(gaps < 1e-6 * squares, 0, gaps)


def _twin_radii(gaps: Array, counts: Array, most: float) -> tuple[Array, Array]:
    """The squared distance within which rows are a query's twins, and about how many those are.

    Twins lie within half the distance of the next row. The more they are, the nearer they must
    be, since a large group that is only somewhat apart is a cluster, where new queries fall too.
    """
    order = np.argsort(gaps, axis=1, kind="stable")
    gaps = np.pad(np.take_along_axis(gaps, order, 1), ((0, 0), (1, 0)))
    within = np.pad(np.take_along_axis(counts, order, 1).cumsum(axis=1), ((0, 0), (1, 0)))
    ratios = 0.25 * np.sqrt(16 / within[:, :-1].clip(16))
    jumps = (gaps[:, :-1] < ratios * gaps[:, 1:]) & np.isfinite(gaps[:, 1:])
    jumps &= within[:, :-1] <= most
    last = np.arange(len(gaps)), (jumps * np.arange(jumps.shape[1])).max(axis=1)
    return gaps[last], within[last]


def find_twins(
    job: Job, points: Array, near: Neighbors, thin: Neighbors, thinning: float, at: int
) -> tuple[Neighbors, Array]:
    """The neighbors, looked for again where twins crowd them out, and which are twins.

    `thin` are those among a sample of the rows, each of which stands for `thinning` rows.
    """
    count, most = len(job.vectors), min(_MOST_TWINS, max(2, len(job.vectors) / 50))
    thin_gaps, widest = _gaps(job, points, thin), _widest_gaps(job, points)

    def measure(near: Neighbors) -> tuple[Array, Array, Array]:
        """The gaps to these neighbors, the twins' radii, and their numbers."""
        gaps = _gaps(job, points, near)
        beyond = np.where(thin.beyond(near.rows, near.costs), thin_gaps, np.inf)
        counts = np.hstack([np.ones(gaps.shape), np.full(beyond.shape, thinning)])
        known = np.hstack([gaps, beyond])
        known = np.where(np.isfinite(known), np.minimum(known, widest), np.inf)
        return gaps, *_twin_radii(known, counts, most)

    gaps, radii, twins = measure(near)
    others = np.count_nonzero((near.rows >= 0) & (gaps > radii[:, None]), axis=1)
    crowded = np.flatnonzero((others < at + SPARE) & (radii + (gaps == 0).any(axis=1) > 0))
    if len(crowded) and near.rows.shape[1] < count:
        exact = thinning * np.count_nonzero(thin_gaps[crowded] == 0, axis=1)
        wanted = 2 * max(twins[crowded].max(), exact.max(), DEPTH)
        depth = int(min(wanted, _MOST_TWINS)) + at + DEPTH
        deep = true_neighbors(job.space, job.vectors, points[crowded], depth, job.workers)
        wider = (0, 0), (0, deep.rows.shape[1] - near.rows.shape[1])
        pads = zip(near[:3], (np.inf, -1, 0), strict=True)
        costs, rows, sizes = (np.pad(values, wider, constant_values=pad) for values, pad in pads)
        costs[crowded], rows[crowded], sizes[crowded] = deep[:3]
        near = near._replace(costs=costs, rows=rows, lengths=sizes)
        gaps, radii, _ = measure(near)
    return near, gaps <= radii[:, None]
