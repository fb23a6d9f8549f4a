"""Quantizers and whole indexes, beside faiss's."""

from functools import partial
from typing import Any

import numpy as np

import vqkit
from vqkit.bench.datasets import Dataset, default_lists, load_dataset, synthetic
from vqkit.bench.measure import brief, rows_read, timed
from vqkit.bench.report import Report, Row
from vqkit.bench.settings import Settings
from vqkit.cli.plots import log_scale
from vqkit.codebook.layers import Layers
from vqkit.index.recall import Truth
from vqkit.index.store.lists import list_ids
from vqkit.runtime.arrays import Array
from vqkit.runtime.faiss_loader import load_faiss

_SEARCHED = 2000  # queries


def run(settings: Settings, report: Report) -> None:
    names = settings.data or (() if settings.quick else ("photo-sift", "wordnet-minilm"))
    for name in names or [None]:
        data = (
            synthetic(6000, 16, 300)
            if name is None
            else load_dataset(name, settings.key, settings.distance)
        )
        dim = data.base.shape[1]
        parts = max(m for m in range(1, max(1, dim // 8) + 1) if dim % m == 0)
        if settings.wants("quantizers"):
            report.table(
                f"{data}: quantizers, under l2", _quantizers(data, parts, settings, report)
            )
        if settings.wants("lists"):
            usual = 1 << (default_lists(len(data.base)).bit_length() - 1)
            k = settings.k or (usual // 2 if len(data.base) < 500_000 else usual)
            _indexes(data, k, parts, settings, report)
    report.name = "-".join(["index", *settings.data[:1]]) if len(settings.data) == 1 else "index"


def _times(ours: float, theirs: float) -> Row:
    return {"seconds": brief(ours), "faiss's": brief(theirs), "× faster": brief(theirs / ours)}


def _quantizers(data: Dataset, parts: int, settings: Settings, report: Report) -> list[Row]:
    faiss, queries, table = load_faiss(), data.queries[:_SEARCHED], []

    def error(decoded: Array) -> float:
        return brief(float(np.square(decoded - queries).sum(axis=1).mean(dtype=np.float64)), 6)

    def train_faiss(factory: str) -> Any:
        index = faiss.index_factory(data.base.shape[1], factory)
        # faiss would use all rows for RQ.
        index.train(data.base[: 100_000 if "RQ" in factory else None])
        return index

    for factory in (f"PQ{parts}", f"OPQ{parts},PQ{parts}", "RQ2x8" if settings.quick else "RQ8x8"):
        report.working(factory)
        train = partial(vqkit.train, k=factory, distance="l2", threads=settings.threads)
        train(data.base[:600]).encode(data.queries[:10])  # a warm-up
        ours, book = timed(partial(train, data.base), 3)
        theirs, index = timed(partial(train_faiss, factory + "np" * ("PQ" in factory)), 3)
        errors = {
            "held-out error": error(book.decode(book.encode(queries))),
            "faiss's error": error(index.sa_decode(index.sa_encode(queries))),
        }
        table.append({"work": f"train {factory}", **_times(ours, theirs), **errors})
        if factory.startswith("PQ"):
            ours = timed(partial(book.encode, data.base, threads=settings.threads), 3)[0]
            theirs = timed(partial(index.sa_encode, data.base), 3)[0]
            table.append({"work": f"encode {factory}", **_times(ours, theirs)})
    return table


def _read(index: Any, data: Dataset, recall: float) -> int:
    """Rows read when the probed lists hold this share of the true neighbors."""
    parts = Layers.of(index)
    lists = np.full((len(data.base), 2), -1, np.int32)
    for number, ids in enumerate(list_ids(parts.core)):
        lists[ids, (lists[ids, 0] >= 0).astype(int)] = number
    centers = parts.core.quantizer.reconstruct_n(0, parts.core.nlist)
    return round(
        rows_read(
            centers, lists, parts.transform(data.queries), data.truth, recall, parts.inner_product
        )
    )


def _curve(index: Any, search: Any, data: Dataset) -> list[Row]:
    """Recall, rows read and speed as more lists are probed."""
    faiss, core, curve = load_faiss(), Layers.of(index).core, []
    queries, truth = data.queries[:_SEARCHED], Truth(data.truth.ids[:_SEARCHED], data.truth.at)
    sizes = np.array(list(map(len, list_ids(core))))
    quantizer, points = faiss.downcast_index(core.quantizer), Layers.of(index).transform(queries)
    for core.nprobe in (nprobe for nprobe in (2, 4, 8, 16, 32, 64) if nprobe <= core.nlist):
        seconds, (_, ids) = timed(partial(search, queries, 10), 1)
        read = sizes[quantizer.assign(points, core.nprobe)].sum(axis=1).mean()
        curve.append(
            {
                "nprobe": core.nprobe,
                "recall": truth.recall(ids),
                "rows read": float(read),
                "queries a second": len(queries) / seconds,
            }
        )
    return curve


def _indexes(data: Dataset, k: int, parts: int, settings: Settings, report: Report) -> None:
    faiss, dim, coded = load_faiss(), data.base.shape[1], f"IVF{k},PQ{parts}"
    build = partial(vqkit.build, data.base, distance=data.distance, threads=settings.threads)
    metrics = {
        "l2": faiss.METRIC_L2,
        **({"inner product": faiss.METRIC_INNER_PRODUCT} if data.distance == "cosine" else {}),
    }

    def build_faiss(metric: int) -> Any:
        index = faiss.index_factory(dim, f"{coded}np", metric)
        index.cp.min_points_per_centroid = 1
        index.train(data.base)
        index.add(data.base)
        return index

    def exact_twin(index: Any) -> Any:
        twin = faiss.IndexIVFFlat(index.quantizer, dim, k, index.metric_type)
        twin.add(data.base)
        return twin

    report.working(f"building {coded}")
    build(coded, sample=4 * max(k, 256))  # a warm-up
    ours, compressed = timed(partial(build, coded), 3)
    theirs = {name: timed(partial(build_faiss, metric), 1) for name, metric in metrics.items()}
    their_seconds, their_compressed = list(theirs.values())[-1]
    curves = {
        f"vqkit {coded}": _curve(compressed.faiss, compressed.search, data),
        f"faiss {coded}": _curve(their_compressed, their_compressed.search, data),
    }
    our_curve, their_curve = curves.values()
    point = their_curve[min(3, len(their_curve) - 1)]
    recall = np.interp(
        np.log(point["rows read"]),
        np.log([p["rows read"] for p in our_curve]),
        [p["recall"] for p in our_curve],
    )
    times = _times(ours, their_seconds)
    recalls = {
        "rows read": round(point["rows read"]),
        "recall@10": round(float(recall), 4),
        "faiss's recall": round(point["recall"], 4),
    }
    report.table(f"{data}: building {coded}, {data.distance}", [{**times, **recalls}])

    report.working("spilled lists")
    flat = f"IVF{k},Flat"
    plain, spilled, tuned = build(flat), build(flat, spill=0.5), build(flat, recall=0.95)
    reads = {
        "vqkit": _read(plain.faiss, data, 0.95),
        "vqkit, spill=0.5": _read(spilled.faiss, data, 0.95),
    }
    reads |= {f"faiss, {name}": _read(index, data, 0.95) for name, (_, index) in theirs.items()}
    table = [
        {
            "lists": name,
            "rows read": read,
            "× those with spill": brief(read / reads["vqkit, spill=0.5"]),
        }
        for name, read in reads.items()
    ]
    report.table(f"{data}: rows read at recall@10 = 0.95, k = {k:,}", table)
    assert tuned.tuning is not None
    real = data.truth.recall(tuned.search(data.queries, 10)[1])
    report.table(
        f"{data}: recall=0.95",
        [
            {
                "nprobe": tuned.nprobe,
                "on held-out rows": round(tuned.tuning.recall, 4),
                "on the real queries": round(real, 4),
            }
        ],
    )
    del tuned
    twin = exact_twin(their_compressed)
    curves |= {
        "vqkit Flat": _curve(plain.faiss, plain.search, data),
        "vqkit Flat, spill=0.5": _curve(spilled.faiss, spilled.search, data),
        "faiss Flat": _curve(twin, twin.search, data),
    }
    report.keep(f"{data.name} curves", curves)

    def draw(panels: list[Any]) -> None:
        for name, curve in curves.items():
            axes = panels["PQ" in name]
            axes.plot(
                [p["recall"] for p in curve],
                [p["queries a second"] for p in curve],
                "o--" if "faiss" in name else "o-",
                label=name,
            )
            axes.set(title=str(data), xlabel="recall@10", ylabel="queries a second")
        for axes in panels:
            log_scale(axes.yaxis)
            axes.legend()

    report.plot(data.name, draw, 2)
