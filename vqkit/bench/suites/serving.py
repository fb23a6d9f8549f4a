"""A service's daily work: adding, removing, loading and filtering, beside plain faiss."""

import cProfile
import itertools
import math
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import vqkit
from vqkit.bench.datasets import Dataset, load_dataset, synthetic
from vqkit.bench.measure import brief, run_python, timed
from vqkit.bench.report import Report, Row
from vqkit.bench.settings import Settings
from vqkit.runtime.arrays import Array
from vqkit.runtime.faiss_loader import load_faiss

Naming = Callable[[Array], Any]
"""From the numbers of rows to their ids."""

_LOADS, _ROUNDS, _SINGLE_ADDS, _QUERIES = 5, 11, 200, 500
_PLAIN_UPDATE = (
    "import sys, faiss, numpy; i = faiss.read_index(sys.argv[1]); x = numpy.load(sys.argv[2]);"
    " i.add_with_ids(x, numpy.arange(len(x)) + 2**40); faiss.write_index(i, sys.argv[3])"
)


def _milliseconds(change: Callable[[Array, Any], object], rows: list[Array], ids: Any) -> float:
    """The median over calls that each can be made only once."""
    times = []
    for arguments in zip(rows, ids, strict=True):
        start = time.perf_counter()
        change(*arguments)
        times.append(time.perf_counter() - start)
    return 1000 * float(np.median(times))


def _row(work: str, ours: float, theirs: float | None = None) -> Row:
    return {
        "work": work,
        "ms": brief(ours),
        "faiss ms": theirs and brief(theirs),
        "ratio": theirs and brief(ours / theirs, 2),
    }


def _hashing_seconds(work: Callable[[], object]) -> float:
    with cProfile.Profile() as profile:
        work()
    return sum(entry.totaltime for entry in profile.getstats() if "xxh3" in str(entry.code))


def _loading(path: Path, rest: float) -> list[Row]:
    faiss = load_faiss()

    def milliseconds(work: Callable[[], object]) -> float:
        return 1000 * timed(lambda: work() is None, _LOADS, rest=rest)[0]

    def load() -> object:
        return vqkit.load_index(path)

    return [
        _row("load", milliseconds(load), milliseconds(lambda: faiss.read_index(str(path)))),
        _row("checksums, within a load", 1000 * _hashing_seconds(load)),
        _row(
            "load, mapped",
            milliseconds(lambda: vqkit.load_index(path, mmap=True)),
            milliseconds(lambda: faiss.read_index(str(path), faiss.IO_FLAG_MMAP_IFC)),
        ),
    ]


def _changing(path: Path, spare: Array, named: Naming, threads: int | None) -> list[Row]:
    """With re-ranking, faiss can neither add by id nor remove. It never has string ids."""
    index, twin = vqkit.load_index(path), load_faiss().read_index(str(path))
    count, batch, has_twin = len(index), len(spare), "RFlat" not in str(index.factory)
    old = np.random.default_rng(0).permutation(count)
    stale = (old[start : start + batch] for start in itertools.count(0, batch))
    new = (start + np.arange(batch) for start in itertools.count(count, batch))
    ours: dict[str, Callable[[Array, Any], object]] = {
        "add": partial(index.add, threads=threads),
        "remove": lambda _, ids: index.remove(ids, threads=threads),
        "upsert": partial(index.upsert, threads=threads),
        "get": lambda _, ids: index.get(ids),
    }
    theirs: dict[str, Callable[[Array, Any], object]] = {
        "add": twin.add_with_ids,
        "remove": lambda _, ids: twin.remove_ids(ids),
        "upsert": lambda rows, ids: (twin.remove_ids(ids), twin.add_with_ids(rows, ids)),
    }

    def race(work: str, rounds: int, size: int, numbers: Iterator[Array]) -> Row:
        ids = [next(numbers)[:size] for _ in range(rounds)]
        rows = [spare.take(np.arange(size) + turn, 0, mode="wrap") for turn in range(rounds)]
        time.sleep(count * 1e-7)  # faiss's threads keep spinning for a while
        return _row(
            f"{work} {size:,}",
            _milliseconds(ours[work], rows, list(map(named, ids))),
            _milliseconds(theirs[work], rows, ids) if has_twin and work in theirs else None,
        )

    vqkit.load_index(path).upsert(spare, named(old[:batch]))  # loads the kernels
    table = [{**race("add", 1, 1, new), "work": "add 1, the first after loading"}]
    table += [race("add", _SINGLE_ADDS, 1, new), race("add", _ROUNDS, batch, new)]
    works = itertools.product(("remove", "upsert", "get"), (1, batch))
    return table + [race(work, _ROUNDS, size, stale) for work, size in works]


def _filtering(index: vqkit.Index, data: Dataset, named: Naming) -> list[Row]:
    queries, count = data.queries[:_QUERIES], len(index)
    order, leaning = np.random.default_rng(0).permutation(count), data.base[:count] @ data.base[0]
    filters = {"no filter": order}
    for share in (2, 30, 1000):
        filters[f"1 in {share:,}, at random"] = order[: max(10, count // share)]
        filters[f"1 in {share:,}, on one side"] = np.argsort(leaning)[: max(10, count // share)]
    table = []
    for name, rows in filters.items():
        truth = Dataset("", data.base[rows], queries).truth
        only = None if name == "no filter" else named(rows)
        seconds, (_, found) = timed(partial(index.search, queries, only=only), 3, 1, rest=0)
        single = timed(partial(index.search, queries[0], only=only), 3, 1, rest=0)[0]
        places = dict(zip(np.asarray(named(rows)).tolist(), itertools.count()))
        found = np.array([[places.get(hit, -1) for hit in line] for line in found.tolist()])
        table.append(
            {
                "filter": name,
                "recall@10": round(truth.recall(found), 3),
                "queries a second": brief(len(queries) / seconds),
                "one query, ms": brief(1000 * single),
            }
        )
    return table


def _command(path: Path, spare: Array) -> Row:
    rows, output = path.with_name("spare.npy"), path.with_name("new.faiss")
    np.save(rows, spare)
    ours = run_python(["-m", "vqkit", "update", path, "--add", rows, "-o", output])[0]
    theirs = run_python(["-c", _PLAIN_UPDATE, path, rows, output])[0]
    return _row(f"vqkit update --add {len(spare):,}", 1000 * ours, 1000 * theirs)


def _names(numbers: Array) -> list[str]:
    return [f"doc-{number}" for number in numbers.tolist()]


def run(settings: Settings, report: Report) -> None:
    sizes = [2000] if settings.quick else [100_000, 1_000_000]
    if settings.data:
        data = load_dataset(settings.data[0], settings.key, settings.distance)
    else:
        data = synthetic(sizes[-1], 16 if settings.quick else 128)
    dim = data.base.shape[1]
    kinds: dict[str, Naming] = {
        "Flat": np.asarray,
        f"PQ{dim // 2}x4fs": _names,
        f"PQ{dim // 2}x4fs,RFlat": _names,
    }
    for count, (codes, named) in itertools.product(sizes, kinds.items()):
        count = min(count, len(data.base))
        factory = f"IVF{settings.k or 1 << round(math.log2(2 * count**0.5))},{codes}"
        kind = "string" if named is _names else "integer"
        title = f"{data.name}, {count:,} × {dim}, {factory}, {kind} ids"
        if not settings.wants(title):
            continue
        report.working(title)
        index = vqkit.build(
            data.base[:count],
            factory,
            ids=named(np.arange(count)),
            distance=data.distance,
            threads=settings.threads,
        )
        spare = np.resize(data.queries, (count // 100, dim))
        with tempfile.TemporaryDirectory() as folder:
            index.save(path := Path(folder) / "index.faiss")
            table = _loading(path, 0 if settings.quick else 0.15) + _changing(
                path, spare, named, settings.threads
            )
            if named is not _names and not settings.quick:
                table.append(_command(path, spare))
        report.table(title, table)
        if count == min(sizes[-1], len(data.base)) and "Flat" in codes:
            report.table(f"Filters: {title}", _filtering(index, data, named))
