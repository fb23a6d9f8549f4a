"""The queries that a build measures with, and their true neighbors."""

from dataclasses import dataclass, replace

import numpy as np

from vqkit.errors import InputError
from vqkit.index.exact import Neighbors, cost_kind, true_neighbors
from vqkit.index.filling import require_searchable
from vqkit.index.recall import TIE, Truth
from vqkit.kernels.exhaustive import COSINE, INNER_PRODUCT
from vqkit.runtime.arrays import Array
from vqkit.training.job import Job
from vqkit.vectors.opening import Data, open_vectors
from vqkit.vectors.space import lengths

# A query's recall varies by about 0.14, so this many know the mean to 0.004. Where rows have
# twins, a query finds all of its neighbors or none, and twice as many are needed.
_OWN_QUERIES = 1500
_MOST_QUERIES, _MOST_NEIGHBORS = 10_000, 200_000  # beyond these, queries are thinned out
_FEWEST_QUERIES = 20
_DEPTH = 54  # neighbors beyond the wanted ones: twins, ties, and rivals for coarse codes
_SPARE = 4  # neighbors beyond the wanted ones that must be known, to see ties
_MOST_TWINS = 1000
_RIVALS = 15  # queries, whose median distance is that of a row drawn at random


@dataclass(frozen=True)
class Survey:
    queries: Array
    """As the caller would give them."""
    points: Array
    """The same in the space."""
    at: int
    costs: Array
    near: Array
    """Each query's nearest rows in order, without its twins. -1 pads these lines."""
    far: Array
    """The nearest among a random share of the rows beyond those. Each stands for `thinning`."""
    twins: Array
    """If a query is a row, that row and its duplicates. A search finds them, but they are no
    evidence of what it finds for a new query."""
    thinning: float
    magnitude: float
    """The largest value that any row has in the space."""
    distinct_rows: float
    """An estimate of how many rows there are if twins count as one."""
    tie: float
    """Costs that differ by this share of their size count as equal."""
    may_rank_by_l2: bool
    """Whether the distance is cosine, and L2 gives the same neighbors. A zero row lies too near."""
    source: str = "the given queries"

    @property
    def truth(self) -> Truth:
        return Truth.of(self.near, self.costs, self.at, self.tie)

    def first(self, count: int) -> "Survey":
        """With only so many queries. They are in random order."""
        lines = ("queries", "points", "costs", "near", "far", "twins")
        return replace(self, **{name: getattr(self, name)[:count] for name in lines})


def survey_rows(job: Job, queries: Data | None, at: int, lists: int) -> Survey:
    """Find true neighbors. If the queries are rows, they are held out of the job's training.

    `lists` is the most centers that the other rows must be enough for, or 0 if none are trained.
    """
    count, most = len(job.vectors), min(_MOST_QUERIES, _MOST_NEIGHBORS // at)
    if queries is not None:
        return _survey(job, _given_queries(job, queries, most), None, min(at, count))
    size = min(_OWN_QUERIES, max(count // 8, min(count, 100)), most)
    survey = _survey_own_rows(job, size, at)
    if survey.distinct_rows < 0.7 * count and size < min(count, most):
        survey = _survey_own_rows(job, min(2 * size, most, count), at)
    # A center leans toward the rows that it was trained on, which would flatter the recall.
    if not lists or job.weights is not None or count < 800 or survey.distinct_rows < 3 * lists:
        return survey
    owners, _ = np.nonzero(survey.twins >= 0)
    rows, firsts = np.unique(survey.twins[survey.twins >= 0], return_index=True)
    held = np.cumsum(np.bincount(owners[firsts], minlength=len(survey.twins)))
    affordable = int(np.searchsorted(held, count // 3, "right"))
    if affordable < _FEWEST_QUERIES:
        return survey
    job.held_out = rows[owners[firsts] < affordable]
    return replace(survey.first(affordable), source="held-out rows")


def _given_queries(job: Job, queries: Data, most: int) -> Array:
    try:
        given = open_vectors(queries, role="query", like=job)
    except InputError:  # the key is the data's, but may choose among the queries' columns too
        given = open_vectors(queries, job.options.key, role="query", like=job)
    given.require_dim(job.vectors.dim, job.vectors.name)
    if len(given) == 0:
        raise InputError(f"{given.name} has no queries")
    step = -(-len(given) // most)
    rows = job.workers.take(given, np.arange(0, len(given), step)).load(job.run)
    require_searchable(rows, given.name)
    return np.asarray(rows[job.run.child("queries").rng.permutation(len(rows))])


def take_rows(job: Job, rows: Array) -> Array:
    """These rows of the job's input as float32, in any order and with any repeats."""
    distinct, places = np.unique(rows, return_inverse=True)
    return np.asarray(job.workers.take(job.vectors, distinct).load(job.run)[places])


def _survey_own_rows(job: Job, size: int, at: int) -> Survey:
    count = len(job.vectors)
    own = job.run.child("queries").rng.choice(count, size, replace=False)
    queries = take_rows(job, own)
    require_searchable(queries, job.vectors.name)
    survey = _survey(job, queries, own if count > 1 else None, max(1, min(at, count - 1)))
    return replace(survey, source="rows of the index")


def _survey(job: Job, queries: Array, own: Array | None, at: int) -> Survey:
    count, points, depth = len(job.vectors), job.space.apply(queries), at + _DEPTH
    size = -(-count // max(16, 3 * at // 2))
    thin_rows = np.sort(job.run.child("thin").rng.choice(count, size, replace=False, shuffle=False))
    sample = job.workers.take(job.vectors, thin_rows)
    thin = true_neighbors(job.space, sample, points, depth, job.workers)
    limits = None
    if size > at + _SPARE:  # these rows are among all, so no neighbor costs more
        limits = thin.costs[:, at + _SPARE] + 2 * TIE * np.abs(thin.costs[:, at + _SPARE]) + 1e-300
    near = true_neighbors(job.space, job.vectors, points, depth, job.workers, limits)
    is_twin, kept, distinct = np.zeros(near.rows.shape, bool), np.ones(len(points), bool), 1.0
    if own is not None:
        near, is_twin = _find_twins(job, points, near, thin, count / size, at)
        kept = np.count_nonzero((near.rows >= 0) & ~is_twin, axis=1) >= at
        distinct = float(np.mean(1 / is_twin.sum(axis=1).clip(1)))
        if np.count_nonzero(kept) < min(_FEWEST_QUERIES, len(kept)):  # twins are all there is
            is_twin, kept[:] = near.rows == own[:, None], True
    others = np.argsort(is_twin, axis=1, kind="stable")[:, :depth]
    costs = np.take_along_axis(np.where(is_twin, np.inf, near.costs), others, 1)
    rows = np.take_along_axis(np.where(is_twin, -1, near.rows), others, 1)
    twins = np.sort(np.where(is_twin, near.rows, -1), axis=1)[:, ::-1]
    twins = twins[:, : is_twin[kept].sum(axis=1).max()]
    if own is not None:  # a short row may be no neighbor of itself, but is held out all the same
        absent = ~(twins == own[:, None]).any(axis=1)
        twins = np.column_stack([twins, np.where(absent, own, -1)])
    far = np.where(_is_beyond(thin, rows, costs), thin_rows[thin.rows], -1)
    costs, rows, far, twins = (values[kept] for values in (costs, rows, far, twins))
    # An inner product has no natural zero, so a share of it could span many neighbors.
    tie = 1e-12 if cost_kind(job.space) == INNER_PRODUCT else TIE
    is_cosine, is_close = (
        cost_kind(job.space) == COSINE,
        bool(np.quantile(costs[:, at - 1], 0.95) < 0.8),
    )
    return Survey(
        queries[kept],
        points[kept],
        at,
        costs,
        rows,
        far,
        twins,
        count / size,
        near.magnitude,
        distinct * count,
        tie,
        is_cosine and (is_close or not near.has_zero_rows),
    )


def _is_beyond(thin: Neighbors, rows: Array, costs: Array) -> Array:
    """Which of the sample's rows cost more than all of these neighbors."""
    last = np.where(rows < 0, -np.inf, costs).max(axis=1, keepdims=True)
    return np.asarray((thin.costs > last) & (thin.rows >= 0))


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


def _find_twins(
    job: Job, points: Array, near: Neighbors, thin: Neighbors, thinning: float, at: int
) -> tuple[Neighbors, Array]:
    """The neighbors, looked for again where twins crowd them out, and which are twins."""
    count, most = len(job.vectors), min(_MOST_TWINS, max(2, len(job.vectors) / 50))
    thin_gaps, widest = _gaps(job, points, thin), _widest_gaps(job, points)

    def measure(near: Neighbors) -> tuple[Array, Array, Array]:
        """The gaps to these neighbors, the twins' radii, and their numbers."""
        gaps = _gaps(job, points, near)
        beyond = np.where(_is_beyond(thin, near.rows, near.costs), thin_gaps, np.inf)
        counts = np.hstack([np.ones(gaps.shape), np.full(beyond.shape, thinning)])
        known = np.hstack([gaps, beyond])
        known = np.where(np.isfinite(known), np.minimum(known, widest), np.inf)
        return gaps, *_twin_radii(known, counts, most)

    gaps, radii, twins = measure(near)
    others = np.count_nonzero((near.rows >= 0) & (gaps > radii[:, None]), axis=1)
    crowded = np.flatnonzero((others < at + _SPARE) & (radii + (gaps == 0).any(axis=1) > 0))
    if len(crowded) and near.rows.shape[1] < count:
        exact = thinning * np.count_nonzero(thin_gaps[crowded] == 0, axis=1)
        wanted = 2 * max(twins[crowded].max(), exact.max(), _DEPTH)
        depth = int(min(wanted, _MOST_TWINS)) + at + _DEPTH
        deep = true_neighbors(job.space, job.vectors, points[crowded], depth, job.workers)
        wider = (0, 0), (0, deep.rows.shape[1] - near.rows.shape[1])
        pads = zip(near[:3], (np.inf, -1, 0), strict=True)
        costs, rows, sizes = (np.pad(values, wider, constant_values=pad) for values, pad in pads)
        costs[crowded], rows[crowded], sizes[crowded] = deep[:3]
        near = near._replace(costs=costs, rows=rows, lengths=sizes)
        gaps, radii, _ = measure(near)
    return near, gaps <= radii[:, None]
