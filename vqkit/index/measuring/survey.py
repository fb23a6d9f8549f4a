"""The queries that a build measures with, and their true neighbors."""

from dataclasses import dataclass, replace

import numpy as np

from vqkit.errors import InputError
from vqkit.index.filling import require_searchable
from vqkit.index.measuring.neighbors import cost_kind, true_neighbors
from vqkit.index.measuring.twins import DEPTH, SPARE, find_twins
from vqkit.index.recall import TIE, Truth
from vqkit.kernels.exhaustive import COSINE, INNER_PRODUCT
from vqkit.runtime.arrays import Array
from vqkit.training.job import Job
from vqkit.vectors.opening import Data, open_vectors

# A query's recall varies by about 0.14, so this many know the mean to 0.004. Where rows have
# twins, a query finds all of its neighbors or none, and twice as many are needed.
_OWN_QUERIES = 1500
_MOST_QUERIES, _MOST_NEIGHBORS = 10_000, 200_000  # beyond these, queries are thinned out
_FEWEST_QUERIES = 20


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
    count, points, depth = len(job.vectors), job.space.apply(queries), at + DEPTH
    size = -(-count // max(16, 3 * at // 2))
    thin_rows = np.sort(job.run.child("thin").rng.choice(count, size, replace=False, shuffle=False))
    sample = job.workers.take(job.vectors, thin_rows)
    thin = true_neighbors(job.space, sample, points, depth, job.workers)
    limits = None
    if size > at + SPARE:  # these rows are among all, so no neighbor costs more
        limits = thin.costs[:, at + SPARE] + 2 * TIE * np.abs(thin.costs[:, at + SPARE]) + 1e-300
    near = true_neighbors(job.space, job.vectors, points, depth, job.workers, limits)
    is_twin, kept, distinct = np.zeros(near.rows.shape, bool), np.ones(len(points), bool), 1.0
    if own is not None:
        near, is_twin = find_twins(job, points, near, thin, count / size, at)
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
    far = np.where(thin.beyond(rows, costs), thin_rows[thin.rows], -1)
    costs, rows, far, twins = (values[kept] for values in (costs, rows, far, twins))
    # An inner product has no natural zero, so a share of it could span many neighbors.
    tie = 1e-12 if cost_kind(job.space) == INNER_PRODUCT else TIE
    is_cosine = cost_kind(job.space) == COSINE
    is_close = bool(np.quantile(costs[:, at - 1], 0.95) < 0.8)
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
