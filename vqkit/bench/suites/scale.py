"""The patent's YFCC experiment: 10 million rows, as whole processes within a memory limit."""

import json
import pickle
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import vqkit
from vqkit.bench.datasets import locate, stand_in
from vqkit.bench.measure import brief, held_out_distortion, run_python, timed
from vqkit.bench.peaks import command_peaks
from vqkit.bench.peers import faiss_kmeans
from vqkit.bench.report import Report, Row
from vqkit.bench.settings import Settings
from vqkit.engine.labelling.placer import plan_placing
from vqkit.runtime.arrays import spans
from vqkit.runtime.faiss_loader import load_faiss
from vqkit.runtime.output import collect
from vqkit.training.passes import label_block
from vqkit.vectors.views import Subset
from vqkit.workers.local import Workers

_TIGHT_LIMIT = "1GB"


def run(settings: Settings, report: Report) -> None:
    count, dim, ks = (
        (20_000, 16, [16, 32]) if settings.quick else (10_000_000, 512, [1024, 2048, 4096, 8192])
    )
    path = locate(settings.data[0]) if settings.data else stand_in(count, dim)
    vectors = vqkit.open_vectors(path, settings.key)
    ks = [settings.k] if settings.k else ks
    memory = settings.memory or "4GB"
    name = Path(path).name if settings.data else "synthetic float16"
    title = f"{name}, {len(vectors):,} × {vectors.dim}: vqkit cluster --memory {memory}"

    with tempfile.TemporaryDirectory() as folder:

        def cluster(source: str | Path, k: int, refiner: str = "neighbor-move") -> Row:
            report.working(f"{refiner}, k = {k:,}")
            flags = ["--memory", memory, "--threads", settings.thread_count]
            flags += ["--key", settings.key] if settings.key and source == path else []
            return _cluster(source, k, refiner, [*flags, "-o", Path(folder, "labels.npy")])

        tenth, count = Path(folder, "tenth.npy"), len(vectors) // 10
        blocks = (vectors[rows] for rows in spans(count, 50_000))
        collect(blocks, (count, vectors.dim), vectors.dtype, tenth)
        cluster(tenth, ks[0])  # a warm-up
        for rows in spans(len(vectors), 50_000):  # so that the first k isn't slowed by a cold disk
            vectors[rows].view(np.uint8).max()
        refiners = filter(settings.wants, ("neighbor-move", "bisecting"))
        table = [cluster(path, k, refiner) for refiner in refiners for k in ks]
        table += [cluster(tenth, k) for k in dict.fromkeys((ks[0], ks[-1]))]
        report.table(f"{title}, whole process", table)
        if settings.wants("peaks"):
            report.working("peaks")
            peaks = command_peaks(
                vqkit.open_vectors(tenth), ks[0], _TIGHT_LIMIT, settings.thread_count, Path(folder)
            )
            report.table(f"A tenth of the rows at k = {ks[0]:,}, --memory {_TIGHT_LIMIT}", peaks)
    if settings.wants("traffic"):
        traffic = _traffic(vectors, ks[-1])
        report.table("What a pass sends between processes, as Ray pickles it", [traffic])
    if settings.wants("faiss") and settings.wants("neighbor-move"):
        estimate = _faiss_estimate(vectors, ks[-1], table)
        report.table(f"faiss at k = {ks[-1]:,}, estimated from one timed search", [estimate])
        quality = _quality(vectors, min(ks[0], 512), settings)
        report.table("Held-out distortion where faiss can finish", [quality])


def _cluster(source: str | Path, k: int, refiner: str, flags: list[object]) -> Row:
    command = ["-m", "vqkit", "cluster", source, "-k", k, "--refiner", refiner, *flags, "--json"]
    seconds, peak, output = run_python(command)
    facts = json.loads(output)
    return {
        "refiner": refiner,
        "rows": facts["rows"],
        "k": k,
        "sample": facts["sample"],
        "seconds": brief(seconds),
        "peak MB": round(peak / 1e6),
        "distortion": facts["distortion"],
    }


def _sample(vectors: vqkit.Vectors, count: int) -> vqkit.Array:
    return vectors.read(
        np.random.default_rng(0).choice(len(vectors), min(count, len(vectors)), replace=False)
    )


def _traffic(vectors: vqkit.Vectors, k: int) -> Row:
    """The task goes to each node once, and each block's labels and sums come back."""
    with vqkit.Run() as run:
        placer = plan_placing(
            vectors, vqkit.train(_sample(vectors, 16 * k), k).require_centers(), Workers(run)
        )
        blocks = placer.blocks(len(vectors))
        task = partial(label_block, vqkit.Space(), placer, None)
        seconds, result = timed(partial(task, Subset(vectors, blocks[0]), run, None), 3)
    returned = len(pickle.dumps(result)) * len(blocks)
    return {
        "k": k,
        "blocks": len(blocks),
        "task MB": brief(len(pickle.dumps(task)) / 1e6),
        "results MB": brief(returned / 1e6),
        "bytes a row": brief(returned / len(vectors)),
        "rows a second": round(blocks[0].stop / seconds),
    }


def _faiss_estimate(vectors: vqkit.Vectors, k: int, table: list[Row]) -> Row:
    """faiss's passes are nearly all search: 25 over 256 rows a center, then one over all."""
    rows = _sample(vectors, max(k, 100_000))
    per_row = timed(partial(load_faiss().knn, rows, rows[:k], 1), 1)[0] / len(rows)
    total = per_row * (25 * min(len(vectors), 256 * k) + len(vectors))
    ours = next(line["seconds"] for line in table if line["k"] == k)
    return {
        "rows timed": len(rows),
        "estimated seconds": round(total),
        "× vqkit's": brief(total / ours),
    }


def _quality(vectors: vqkit.Vectors, k: int, settings: Settings) -> Row:
    rows = _sample(vectors, 1000 * k + 20_000)
    queries, rows = rows[: len(rows) // 25], rows[len(rows) // 25 :]
    ours = held_out_distortion(queries, vqkit.cluster(rows, k, threads=settings.threads).centers)
    return {
        "rows": len(rows),
        "k": k,
        "vqkit": brief(ours, 6),
        "faiss": brief(held_out_distortion(queries, faiss_kmeans(rows, k)), 6),
    }
