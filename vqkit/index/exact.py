"""Queries' true neighbors among all rows, by exhaustive search."""

from functools import partial

import numpy as np

from vqkit.arrays import Array, even_spans, spans
from vqkit.codebook.codec import Codec
from vqkit.faiss_runtime import linear_transform, serial_faiss
from vqkit.kernels.least import keep_least
from vqkit.run import Run
from vqkit.vectors.base import Vectors
from vqkit.workers import BLOCK_BYTES, Workers


def _best(costs: list[Array], rows: list[Array], depth: int) -> tuple[Array, Array]:
    all_costs = np.hstack(costs)
    order = np.argsort(all_costs, axis=1, kind="stable")[:, :depth]
    return np.take_along_axis(all_costs, order, 1), np.take_along_axis(np.hstack(rows), order, 1)


def _neighbors_in_block(
    codec: Codec, queries: Array, depth: int, block: Vectors, run: Run
) -> tuple[Array, Array]:
    view, inner_product = codec.view(block), codec.parts.inner_product
    slopes = linear_transform(queries * (-1 if inner_product else -2))

    def search_stripe(stripe: slice) -> tuple[Array, Array]:
        costs = np.full((len(queries), depth), np.inf, np.float32)
        found = np.full(costs.shape, -1, np.int64)
        for rows in spans(stripe.stop - stripe.start, max(64, (1 << 18) // len(queries))):
            run.checkpoint()
            first = stripe.start + rows.start
            points = view.read(slice(first, stripe.start + rows.stop))
            # faiss's own search skips BLAS for a few hundred queries, so only its product is used.
            with serial_faiss():
                products = slopes.apply(points)
            norms = (
                np.zeros(len(points), np.float32) if inner_product else np.vecdot(points, points)
            )
            keep_least(products, norms, first, costs, found)
        return costs, found

    costs, rows = zip(
        *run.map(search_stripe, even_spans(len(view), max(4096, len(view) // 8 + 1))), strict=True
    )
    least, found = _best(list(costs), list(rows), depth)
    return least if inner_product else least + np.vecdot(queries, queries)[:, None], found


def true_neighbors(
    codec: Codec, vectors: Vectors, queries: Array, depth: int, workers: Workers
) -> tuple[Array, Array]:
    """By exact search in the index's space: each raw query's least costs, and those rows."""
    depth = min(depth, len(vectors))
    task = partial(_neighbors_in_block, codec, codec.parts.transform(queries), depth)
    blocks = even_spans(len(vectors), max(1024, BLOCK_BYTES // (4 * vectors.dim)))
    costs, rows = np.empty((len(queries), 0), np.float32), np.empty((len(queries), 0), np.int64)
    for block, (more_costs, more) in zip(
        blocks, workers.map_blocks(task, vectors, blocks, "Measuring"), strict=True
    ):
        costs, rows = _best([costs, more_costs], [rows, more + block.start], depth)
    return costs, rows
