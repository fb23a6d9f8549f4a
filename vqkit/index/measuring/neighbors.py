"""Queries' true neighbors among all rows, by exhaustive search."""

from functools import partial
from typing import NamedTuple

import numpy as np

from vqkit.kernels import exhaustive
from vqkit.kernels.exhaustive import CodedQueries, CodedRows
from vqkit.kernels.lanes import LANES
from vqkit.kernels.tile import FINE_LEVELS
from vqkit.runtime.arrays import Array, even_spans, read_only, row_blocks, spans
from vqkit.runtime.run import Run
from vqkit.vectors.base import Vectors
from vqkit.vectors.space import Space, lengths
from vqkit.workers.local import BLOCK_BYTES, Workers

_FRAME_ROWS = 512
_PAIRS_AT_A_TIME = 1 << 24  # so that Ctrl-C is seen soon


class Neighbors(NamedTuple):
    """For each query, from the best. A line that is short is padded with the row -1."""

    costs: Array
    """Squared distances in the space, or negated inner products, as float64."""
    rows: Array
    lengths: Array
    """Each of those rows' length in the space."""
    magnitude: float
    """The largest value that any row has in the space."""
    has_zero_rows: bool
    """Under cosine, whether some row has no direction."""

    def beyond(self, rows: Array, costs: Array) -> Array:
        """Which of them cost more than all of these other neighbors."""
        last = np.where(rows < 0, -np.inf, costs).max(axis=1, keepdims=True)
        return np.asarray((self.costs > last) & (self.rows >= 0))


def cost_kind(space: Space) -> int:
    if not space.inner_product:
        return exhaustive.L2
    return exhaustive.COSINE if space.normalize else exhaustive.INNER_PRODUCT


def costs_of(space: Space, queries: Array, points: Array) -> Array:
    """The cost of each point for the query in its line, as `true_neighbors` gives them."""
    costs = np.empty(len(points))
    exhaustive.pair_costs(cost_kind(space), read_only(queries), read_only(points), costs)
    return costs


def _coded(
    kind: int, queries: Array, points: Array, magnitude: float, run: Run
) -> tuple[CodedRows, CodedQueries, float]:
    """Both in eight bits, and the step. Any frame is right; a snug one rules out more pairs."""
    (count, dim), by_distance = points.shape, kind != exhaustive.INNER_PRODUCT
    ordered = np.sort(points[:: -(-count // _FRAME_ROWS)], axis=0)
    origin, trimmed = ordered[len(ordered) // 2], len(ordered) // 256
    low, high = ordered[trimmed] - origin, ordered[-1 - trimmed] - origin
    # Every value, in steps, must have a square that float32 holds.
    most = max(magnitude, float(np.abs(queries).max()))
    step = max(float((high - low).max()) / 230, most * 1e-14, 1e-36)
    low = ((low + high) / (2 * step) - 127.5).astype(np.float32)
    codes = np.zeros((count, dim + -dim % 4), np.uint8)
    rows = CodedRows(read_only(points), codes, *np.zeros((3, count + LANES), np.float32))
    code_part = partial(exhaustive.code_rows, origin, low, step, by_distance)
    run.map(lambda part: code_part(part, rows), row_blocks(count, dim))

    scaled, center = queries.astype(np.float64) / step, origin.astype(np.float64) / step
    weights = -2 * (scaled - center) if by_distance else -scaled
    slopes = (np.abs(weights).max(axis=1) / FINE_LEVELS).clip(1e-30).astype(np.float32)
    levels = np.rint(weights / slopes[:, None])
    rounded = levels * slopes[:, None]
    bases = np.vecdot(weights, weights) / 4 if by_distance else np.vecdot(weights, center)
    coded = CodedQueries(
        read_only(queries),
        np.pad(levels.astype(np.int8), ((0, 0), (0, -dim % 4))).view(np.uint8),
        slopes,
        bases - 1e-6 * (np.abs(bases) + 1) + np.vecdot(rounded, low),
        lengths(rounded).astype(np.float32),
        lengths(weights - rounded).astype(np.float32),
    )
    return rows, coded, step


def _search_block(
    space: Space, queries: Array, depth: int, limits: Array, block: Vectors, run: Run
) -> Neighbors:
    kind, points = cost_kind(space), space.view(block).load(run)
    magnitude = max(float(points.max()), -float(points.min()))
    rows, coded, step = _coded(kind, queries, points, magnitude, run)
    costs, found = np.repeat(limits[:, None], depth, axis=1), np.full((len(queries), depth), -1)
    ids = np.arange(len(points), dtype=np.int32)

    def search(part: slice) -> None:
        some = CodedQueries(*(values[part] for values in coded))
        for stretch in spans(len(ids), max(1024, _PAIRS_AT_A_TIME // (part.stop - part.start))):
            run.checkpoint()
            exhaustive.keep_nearest(kind, rows, ids[stretch], some, step, costs[part], found[part])

    # A part's codes stay in the second-level cache, and repay the packing of each tile.
    size = min(max(128, (1 << 18) // points.shape[1]), -(-len(queries) // run.threads))
    run.map(search, even_spans(len(queries), max(16, size)))
    costs[found < 0] = np.inf
    sizes = lengths(points)[found] if kind == exhaustive.INNER_PRODUCT else np.zeros(found.shape)
    has_zero_rows = kind == exhaustive.COSINE and bool(np.vecdot(points, points).min() == 0)
    return Neighbors(costs, found, sizes, magnitude, has_zero_rows)


def true_neighbors(
    space: Space,
    vectors: Vectors,
    queries: Array,
    depth: int,
    workers: Workers,
    limits: Array | None = None,
) -> Neighbors:
    """The `depth` best rows for each point of the space, among those that cost under its limit."""
    limits = np.full(len(queries), np.inf) if limits is None else limits
    task = partial(_search_block, space, queries, min(depth, len(vectors)), limits)
    blocks = even_spans(len(vectors), max(1024, BLOCK_BYTES // (5 * vectors.dim + 16)))
    best = None
    for block, more in zip(
        blocks, workers.map_blocks(task, vectors, blocks, "Measuring"), strict=True
    ):
        more = more._replace(rows=np.where(more.rows < 0, -1, more.rows + block.start))
        if best is not None:
            joined = [np.hstack(pair) for pair in zip(best[:3], more[:3], strict=True)]
            order = np.argsort(joined[0], axis=1, kind="stable")[:, : more.rows.shape[1]]
            costs, rows, sizes = (np.take_along_axis(values, order, 1) for values in joined)
            magnitude = max(best.magnitude, more.magnitude)
            more = Neighbors(costs, rows, sizes, magnitude, best.has_zero_rows | more.has_zero_rows)
        best = more
    assert best is not None
    return best
