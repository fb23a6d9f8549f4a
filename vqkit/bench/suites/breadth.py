"""Every public operation beside its fastest peer, over many shapes and kinds of data."""

import importlib.util
import itertools
import shutil
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

import vqkit
from vqkit.bench import operations
from vqkit.bench.commands import commands
from vqkit.bench.datasets import Dataset, load_dataset, synthetic
from vqkit.bench.formats import FORMATS, TEXT_FORMATS, as_rows, as_table
from vqkit.bench.kernel_rate import kernel_rate
from vqkit.bench.measure import brief, held_out_distortion, run_python, timed
from vqkit.bench.peers import Attempt, climb, faiss_kmeans, ladders
from vqkit.bench.report import Report, Row
from vqkit.bench.settings import Settings
from vqkit.runtime.arrays import Array

# Rows, columns, k and threads.
_SHAPES = [
    (1000, 2, 2, 2),
    (1000, 64, 16, 2),
    (20_000, 16, 64, 2),
    (200_000, 2, 1024, 2),
    (100_000, 8, 256, 2),
    (100_000, 128, 256, 1),
    (100_000, 128, 256, 2),
    (30_000, 1536, 128, 2),
    (1_000_000, 64, 2, 2),
    (10_000_000, 16, 512, 2),
    (300_000, 4, 65_536, 2),
]
_MOST_FAISS_WORK = 2e10  # multiply-adds a pass; beyond it, faiss gets fewer passes
_CALL_SHAPES = [(1000, 64, 16), (200_000, 4, 1024), (200_000, 128, 1024), (20_000, 1536, 128)]


def _line(work: str, case: str, ours: float, peer: str, theirs: float) -> Row:
    return {
        "× faster": brief(theirs / ours),
        "operation": work,
        "case": case,
        "seconds": brief(ours),
        "peer": peer,
        "peer's seconds": brief(theirs),
    }


def _race(
    work: str, case: str, ours: Callable[[], object], peer: str, theirs: Callable[[], object]
) -> Row:
    ours()  # a warm-up
    return _line(work, case, timed(ours, 5, 1, 0.05)[0], peer, timed(theirs, 5, 1, 0.05)[0])


def run(settings: Settings, report: Report) -> None:
    parts = {
        "training": _training,
        "operations": _operations,
        "stand-ins": _stand_ins,
        "formats": _formats,
        "commands": _commands,
    }
    if settings.wants("kernel"):
        report.table(
            "The eight-bit scan on one core", [kernel_rate(2000 if settings.quick else 30_000)]
        )
    table = []
    with tempfile.TemporaryDirectory() as folder:
        for name in filter(settings.wants, parts):
            for line in parts[name](settings, Path(folder)):
                report.working(f"{line['operation']}, {line['case']}: {line['× faster']}")
                table.append(line)
    report.table(
        "The worst ratios first. Data is synthetic unless it is named.",
        sorted(table, key=lambda line: line["× faster"]),
    )


def _train_beside_peers(data: Dataset, k: int, threads: int) -> Row:
    """The peer is the quickest to reach faiss's held-out distortion."""
    (count, dim), spherical = data.base.shape, data.distance == "cosine"
    train = partial(vqkit.train, data.base, k, distance=data.distance, threads=threads)
    judge = partial(held_out_distortion, data.queries)
    passes = 25 if min(count, 256 * k) * k * dim <= _MOST_FAISS_WORK else 5
    with threadpool_limits(threads):
        train()  # a warm-up
        ours, book = timed(train, 5, 1)
        seconds, centers = timed(partial(faiss_kmeans, data.base, k, passes, spherical), 3, 1)
        bar = Attempt("faiss", f"{passes} passes", seconds, judge(centers), centers)
        peers = {
            name: ladder
            for name, ladder in ladders(dim, k, threads, spherical).items()
            if k <= 4096 or name == "e-means"
        }
        matching = [
            a
            for a in climb(data.base, k, peers, judge, bar, spherical, 0.5)
            if a.distortion <= bar.distortion
        ]
    best = min([bar, *matching], key=lambda attempt: attempt.seconds)
    case = (
        f"{data.name + ' ' if data.name != 'synthetic' else ''}{count:,} × {dim}, k = {k:,}"
        + ", cosine" * spherical
        + ", 1 thread" * (threads == 1)
    )
    excess = round(100 * (judge(book.require_centers()) / best.distortion - 1), 2)
    return {
        **_line("train", case, ours, f"{best.method}, {best.setting}", best.seconds),
        "% more error": excess,
    }


def _training(settings: Settings, folder: Path) -> Iterator[Row]:
    for count, dim, k, threads in _SHAPES[:2] if settings.quick else _SHAPES:
        yield _train_beside_peers(
            synthetic(count, dim, 20_000), k, min(threads, settings.thread_count)
        )
    for name in settings.data:
        data = load_dataset(name, settings.key)
        for k in settings.ks or [256]:
            yield _train_beside_peers(data, k, settings.thread_count)


def _races(pairs: Callable[..., operations.Pairs], *shapes: tuple[int, int, int]) -> Iterator[Row]:
    for count, dim, k in shapes:
        for work, ours, peer, theirs in pairs(count, dim, k):
            yield _race(work, f"{count:,} × {dim}, k = {k:,}", ours, peer, theirs)


def _operations(settings: Settings, folder: Path) -> Iterator[Row]:
    shapes = [(1000, 16, 8)] if settings.quick else _CALL_SHAPES
    yield from _races(operations.with_codebooks, *shapes)
    yield from _races(partial(operations.with_indexes, folder=folder), *shapes)
    shape = (2000, 16, 16) if settings.quick else (100_000, 96, 256)
    yield from _races(operations.with_kinds_of_rows, shape)


def _stand_ins(settings: Settings, folder: Path) -> Iterator[Row]:
    larger = [] if settings.quick else [(100_000, 128, 256)]
    return _races(operations.with_stand_ins, (1000, 16, 8), *larger)


def _load(data: Any) -> Array:
    with vqkit.Run() as run:
        return vqkit.open_vectors(data).load(run)


def _formats(settings: Settings, folder: Path) -> Iterator[Row]:
    rows = synthetic(500 if settings.quick else 200_000, 128).base
    for name, (write, peer, read) in FORMATS.items():
        if name.endswith(".lance") and not importlib.util.find_spec("lance"):
            continue
        path, part = folder / name, rows[: len(rows) // (4 if name.endswith(TEXT_FORMATS) else 1)]
        write(path, part)
        case = f"{name}, {len(part):,} × 128"
        yield _race("read and check", case, partial(_load, path), peer, partial(read, path))
        (shutil.rmtree if path.is_dir() else Path.unlink)(path)
    table, case = as_table(rows), f"{len(rows):,} × 128"
    table = table.from_batches(table.to_batches(1000))
    ours, theirs = partial(_load, table), partial(as_rows, table)
    yield _race("read and check", f"an Arrow table, {case}", ours, "pyarrow", theirs)
    yield _train_on_stream(*((3000, 8) if settings.quick else (1_000_000, 256)))


def _train_on_stream(count: int, k: int) -> Row:
    """The usual way is to collect the batches first, which takes memory for all their rows."""
    data = synthetic(count, 128, 20_000)
    batches = np.array_split(data.base[np.argsort(data.base[:, 0])], count // 500)

    def on_stream() -> vqkit.Codebook:
        return vqkit.train(iter(batches), k)

    def on_array() -> vqkit.Codebook:
        return vqkit.train(np.concatenate(batches), k)

    ours, theirs = (
        held_out_distortion(data.queries, train().require_centers())
        for train in (on_stream, on_array)
    )
    case = f"{count:,} × 128, sorted, k = {k}"
    line = _race("train on a stream", case, on_stream, "vqkit on the joined batches", on_array)
    return {**line, "% more error": round(100 * (ours / theirs - 1), 2)}


def _commands(settings: Settings, folder: Path) -> Iterator[Row]:
    def seconds(*arguments: object) -> float:
        times = [run_python(arguments)[0]]
        while len(times) < 3 and sum(times) < 5 and not settings.quick:
            times.append(run_python(arguments)[0])
        return float(np.median(times))

    for count in (1000,) if settings.quick else (10_000, 200_000):
        case = f"{count:,} × 128, whole process"
        for command in itertools.islice(commands(count, folder), 1 if settings.quick else None):
            ours = seconds("-m", "vqkit", *command.name.split(), *command.arguments)
            theirs = seconds(*command.peer_arguments(folder))
            yield _line(f"vqkit {command.name}", case, ours, command.peer, theirs)
    ours, theirs = seconds("-m", "vqkit", "--help"), seconds("-c", "import faiss")
    yield _line("vqkit --help", "whole process", ours, "import faiss", theirs)
