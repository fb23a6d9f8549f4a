"""Large builds: the time to fill very many lists, beside the time to train their centers."""

from functools import partial

import numpy as np

import vqkit
from vqkit.bench.datasets import locate, stand_in
from vqkit.bench.measure import brief, timed
from vqkit.bench.report import Report, Row
from vqkit.bench.settings import Settings
from vqkit.engine.labelling.placer import plan_placing
from vqkit.runtime.arrays import Array, spans
from vqkit.runtime.faiss_loader import load_faiss
from vqkit.vectors.base import ArrayVectors
from vqkit.workers.local import Workers

_QUERIES, _NPROBES = 1000, (1, 8, 64)


def run(settings: Settings, report: Report) -> None:
    count, dim, ks = (
        (60_000, 32, [3000]) if settings.quick else (10_000_000, 128, [65_536, 262_144])
    )
    path = locate(settings.data[0]) if settings.data else stand_in(count, dim)
    vectors = vqkit.open_vectors(path, settings.key)
    vqkit.build(vectors[:60_000], "IVF3000,PQ32")  # a warm-up
    report.working("true neighbors")
    queries = vectors.read(np.arange(_QUERIES) * (len(vectors) // _QUERIES))
    heap = load_faiss().ResultHeap(len(queries), 11)
    for rows in spans(len(vectors), 1 << 18):
        distances, ids = load_faiss().knn(queries, vectors.read(rows), 11)
        heap.add_result(distances, ids + rows.start)
    heap.finalize()
    neighbors = vectors.read(heap.I[:, 1:].ravel())  # the first is the query itself
    table = [
        _figures(vectors, k, queries, neighbors, settings, report)
        for k in ([settings.k] if settings.k else ks)
    ]
    name = settings.data[0] if settings.data else "Synthetic rows"
    report.table(f"{name}, {len(vectors):,} × {vectors.dim}, in IVFk,PQ32", table)


def _figures(
    vectors: vqkit.Vectors,
    k: int,
    queries: Array,
    neighbors: Array,
    settings: Settings,
    report: Report,
) -> Row:
    report.working(f"k = {k:,}")
    factory, threads = f"IVF{k},PQ32", settings.threads
    training, book = timed(partial(vqkit.train, vectors, factory, threads=threads), 1)
    filling = timed(partial(vqkit.build, vectors, codebook=book, threads=threads), 1)[0]
    with vqkit.Run(threads=threads) as run:
        placer = plan_placing(vectors, book.require_centers(), Workers(run))
        placed = placer.labels(ArrayVectors(neighbors), run)
    probes, exact = book.nearest(queries, max(_NPROBES))[1], book.assign(neighbors)

    def recall(lists: Array, nprobe: int) -> float:
        is_probed = lists.reshape(len(queries), -1, 1) == probes[:, None, :nprobe]
        return float(is_probed.any(axis=2).mean())

    lost = max(recall(exact, nprobe) - recall(placed, nprobe) for nprobe in _NPROBES)
    return {
        "k": k,
        "seconds to train": brief(training),
        "seconds to fill and tune": brief(filling),
        "most recall@10 lost by placing": round(lost, 4),
    }
