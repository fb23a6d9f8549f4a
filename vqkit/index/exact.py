"""Queries' true neighbors among all rows, by exhaustive search."""

from functools import partial

import numpy as np

from vqkit.codebook.codec import Codec
from vqkit.kernels.least import keep_least, merge_least
from vqkit.runtime.arrays import Array, even_spans, spans
from vqkit.runtime.faiss_loader import linear_transform, serial_faiss
from vqkit.runtime.run import Run
from vqkit.vectors.base import Vectors
from vqkit.workers.local import BLOCK_BYTES, Workers


def _nothing_found(queries: int, depth: int) -> tuple[Array, Array]:
    return np.full((queries, depth), np.inf, np.float32), np.full((queries, depth), -1, np.int64)


def _neighbors_in_block(
    codec: Codec, queries: Array, depth: int, block: Vectors, run: Run
) -> tuple[Array, Array]:
    view, inner_product = codec.view(block), codec.layers.inner_product
    slopes = linear_transform(queries * (-1 if inner_product else -2))

    def search_stripe(stripe: slice) -> tuple[Array, Array]:
        costs, found = _nothing_found(len(queries), depth)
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

    (least, found), *others = run.map(
        search_stripe, even_spans(len(view), max(4096, len(view) // 8 + 1))
    )
    for more_costs, more in others:
        merge_least(least, found, more_costs, more)
    return least if inner_product else least + np.vecdot(queries, queries)[:, None], found


def true_neighbors(
    codec: Codec, vectors: Vectors, queries: Array, depth: int, workers: Workers
) -> tuple[Array, Array]:
    """By exact search in the index's space: each raw query's least costs, and those rows."""
    depth = min(depth, len(vectors))
    task = partial(_neighbors_in_block, codec, codec.layers.transform(queries), depth)
    blocks = even_spans(len(vectors), max(1024, BLOCK_BYTES // (4 * vectors.dim)))
    costs, rows = _nothing_found(len(queries), depth)
    for block, (more_costs, more) in zip(
        blocks, workers.map_blocks(task, vectors, blocks, "Measuring"), strict=True
    ):
        merge_least(costs, rows, more_costs, more + block.start)
    return costs, rows
