"""Time to faiss quality, and then a whole index beside faiss's."""

import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import vqkit
from vqkit.bench.datasets import Dataset, default_lists, load_dataset, synthetic
from vqkit.bench.measure import brief, exact_labels, held_out_distortion, rows_read, timed
from vqkit.bench.peers import Attempt, climb, faiss_kmeans, ladders
from vqkit.bench.report import Report, Row
from vqkit.bench.settings import Settings
from vqkit.cli.plots import log_scale
from vqkit.runtime.faiss_loader import load_faiss

_MORE_PASSES = (6, 12)


def run(settings: Settings, report: Report) -> None:
    if settings.data:
        data = load_dataset(settings.data[0], settings.key, settings.distance)
    else:
        data = synthetic(*((20_000, 64, 1000) if settings.quick else (100_000, 96)))
    k, threads = settings.k or default_lists(len(data.base)) // 2 or 1, settings.thread_count
    spherical, judge = data.distance == "cosine", partial(held_out_distortion, data.queries)
    report.name = f"race-{data.name}-{k}"

    def ours(refiner: str) -> Attempt:
        seconds, book = timed(
            partial(train, refiner=refiner), 5 if refiner == "neighbor-move" else 3
        )
        setting, centers = refiner.partition(":")[2] or "defaults", book.require_centers()
        return Attempt("vqkit", setting, seconds, judge(centers), centers)

    report.working("vqkit")
    train = partial(vqkit.train, data.base, k, distance=data.distance, threads=threads)
    cluster = partial(vqkit.cluster, data.base, k, distance=data.distance, threads=threads)
    first_seconds, book = timed(train, runs=1)
    cluster()  # a warm-up
    cluster_seconds = timed(cluster, 3)[0]
    attempts = [
        ours("neighbor-move"),
        *(ours(f"neighbor-move:passes={passes}") for passes in _MORE_PASSES),
    ]
    report.working("faiss")
    faiss_kmeans(data.base[:4096], min(k, 16), 2)
    seconds, centers = timed(lambda: faiss_kmeans(data.base, k, spherical=spherical), 3)
    bar = Attempt("faiss", "25 passes", seconds, judge(centers), centers)
    attempts.append(bar)
    peers = {
        name: ladder
        for name, ladder in ladders(data.base.shape[1], k, threads, spherical).items()
        if settings.wants(name)
    }
    for attempt in climb(data.base, k, peers, judge, bar, spherical):
        report.working(f"{attempt.method}, {attempt.setting}")
        attempts.append(attempt)

    if settings.data and "e-means" in peers:  # its default, which `passes` is there to match
        seconds, centers = timed(partial(dict(peers["e-means"])["5 epochs"], data.base, k), 1)
        attempts.append(Attempt("e-means", "5 epochs", seconds, judge(centers), centers))

    matching = [
        attempt
        for attempt in attempts
        if attempt.method != "vqkit" and attempt.distortion <= bar.distortion
    ]
    default, best = attempts[0], min(matching, key=lambda attempt: attempt.seconds)
    lists = {
        id(attempt): exact_labels(data.base, attempt.centers)[0] for attempt in (default, bar, best)
    }
    read = {
        id(a): rows_read(a.centers, lists[id(a)][:, None], data.queries, data.truth, 0.9)
        for a in (default, bar, best)
    }
    rows = [
        {
            "method": attempt.method,
            "setting": attempt.setting,
            "seconds": brief(attempt.seconds),
            "held-out distortion": brief(attempt.distortion, 6),
            "% above faiss": round(100 * (attempt.distortion / (bar.distortion or 1) - 1), 2),
            "rows read": round(read[id(attempt)]) if id(attempt) in read else None,
            "× faiss's speed": brief(bar.seconds / attempt.seconds),
        }
        for attempt in attempts
    ]
    indexes = _indexes(data, book, bar, threads)
    report.table(f"{data}, k = {k:,}, {data.distance}. Rows read are at recall@10 = 0.9.", rows)
    report.table("IVF,Flat indexes, saved, loaded and searched", indexes)
    counts = default.distortion <= bar.distortion and read[id(default)] <= 1.02 * read[id(bar)]
    verdict = {
        "reaches faiss quality": counts,
        "× faster than faiss": brief(bar.seconds / default.seconds),
        "× faster than the best peer": brief(best.seconds / default.seconds),
        "best peer": f"{best.method}, {best.setting}",
        "train, seconds": brief(default.seconds),
        "cluster, seconds": brief(cluster_seconds),
        "first call, seconds": brief(first_seconds),
    }
    report.table("Result, with defaults. The first call includes any compiling.", [verdict])
    report.plot("", partial(_draw, attempts, bar, f"{data}, k = {k:,}"), width=7.5)


def _indexes(data: Dataset, book: vqkit.Codebook, bar: Attempt, threads: int) -> list[Row]:
    faiss, at = load_faiss(), data.truth.at
    with tempfile.TemporaryDirectory() as folder:
        book.save(Path(folder, "book.h5"))
        vqkit.build(data.base[:30_000], book.factory, book, threads=threads)  # a warm-up
        fill_seconds, index = timed(
            lambda: vqkit.build(data.base, book.factory, Path(folder, "book.h5"), threads=threads),
            3,
        )
        index.save(Path(folder, "index.faiss"))
        index = vqkit.load_index(Path(folder, "index.faiss"))

    def fill_faiss() -> Any:
        metric = faiss.METRIC_INNER_PRODUCT if data.distance == "cosine" else faiss.METRIC_L2
        theirs = faiss.index_factory(data.base.shape[1], f"IVF{len(bar.centers)},Flat", metric)
        theirs.quantizer.add(bar.centers)
        theirs.is_trained, theirs.nprobe = True, index.nprobe
        theirs.add(data.base)
        return theirs

    their_seconds, theirs = timed(fill_faiss, 3)
    queries, rows = data.queries[:2000], []
    truth = type(data.truth)(data.truth.ids[:2000], at)
    for name, fill, search in (
        ("vqkit, with tuning", fill_seconds, partial(index.search, threads=threads)),
        ("faiss", their_seconds, theirs.search),
    ):
        seconds, (_, ids) = timed(partial(search, queries, at), 3)
        rows.append(
            {
                "method": name,
                "seconds to fill": brief(fill),
                "nprobe": index.nprobe,
                "recall@10": round(truth.recall(ids), 4),
                "queries a second": round(len(queries) / seconds),
            }
        )
    return rows


def _draw(attempts: list[Attempt], bar: Attempt, title: str, panels: list[Any]) -> None:
    axes = panels[0]
    for method in dict.fromkeys(attempt.method for attempt in attempts):
        points = [
            (a.seconds, 100 * (a.distortion / (bar.distortion or 1) - 1))
            for a in attempts
            if a.method == method
        ]
        axes.plot(
            *np.transpose(sorted(points)),
            "o-",
            label=method,
            linewidth=3 if method == "vqkit" else 1.2,
        )
    axes.axhline(0, color="gray", linestyle=":", linewidth=1)
    log_scale(axes.xaxis)
    lowest = min(100 * (attempt.distortion / (bar.distortion or 1) - 1) for attempt in attempts)
    axes.set(
        title=title,
        xlabel="seconds",
        ylabel="held-out distortion, % above faiss's",
        ylim=(lowest - 0.3, min(axes.get_ylim()[1], 6)),
    )
    axes.legend(loc="upper left")
