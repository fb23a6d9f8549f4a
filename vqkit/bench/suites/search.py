"""Queries a second at recall@10 = 0.95, beside ScaNN, HNSW and faiss tuned by hand."""

import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

import vqkit
from vqkit.bench import searchers
from vqkit.bench.datasets import Dataset, load_dataset, synthetic
from vqkit.bench.measure import brief
from vqkit.bench.report import Report, Row
from vqkit.bench.searchers import HITS, Search, Searcher
from vqkit.bench.settings import Settings
from vqkit.cli.plots import log_scale
from vqkit.index.measuring.tuner import least_passing
from vqkit.index.recall import Truth
from vqkit.runtime.arrays import Array
from vqkit.runtime.faiss_loader import serial_faiss

_RECALL = 0.95
_BATCH, _SINGLES, _SWEPT = 2000, 400, 600  # queries
_SIZES = (0.42, 0.21)  # of the rows' own bytes; on wordnet-minilm, 100 MB and 50 MB
_DEFAULT, _AUTO, _FLAT = "vqkit", 'vqkit, spill="auto"', "vqkit, Flat lists"


@dataclass(frozen=True)
class Result:
    """A searcher at the recall, or at its best if it can't reach that."""

    searcher: Searcher
    effort: int
    variant: int
    recall: float
    batch: float
    alone: float
    """Both are queries a second."""


def _rate(work: Callable[[], object], queries: int, runs: int) -> float:
    seconds = []
    for _ in range(runs):
        start = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - start)
    return queries / min(seconds)


def _rates(search: Search, queries: Array, runs: int) -> tuple[float, float]:
    """In a batch, and one query a call. A slow index gets fewer queries."""
    probe = _rate(lambda: search(queries[:20]), len(queries[:20]), 1)
    batch, singles = (
        queries[: max(100, int(probe / 2))],
        queries[: _SINGLES * len(queries) // _BATCH + 20],
    )
    return (
        _rate(lambda: search(batch), len(batch), runs),
        _rate(lambda: [search(query) for query in singles], len(singles), runs),
    )


def _recall(search: Search, data: Dataset) -> float:
    found = np.asarray(search(data.queries), np.int64)
    return Truth(data.truth.ids[: len(found)], data.truth.at).recall(found)


def _at_recall(searcher: Searcher, variant: int, data: Dataset, guess: int, runs: int) -> Result:
    """Rates are interpolated between the two efforts that lie around the recall."""
    recall = cache(lambda effort: _recall(searcher.search(effort, variant), data))
    most = min(searcher.most_effort, 8 * guess)  # a setting that needs more won't win
    effort = least_passing(lambda effort: recall(effort) >= _RECALL, min(guess, most), most)
    rates = np.array(_rates(searcher.search(effort, variant), data.queries, runs))
    lower = effort - max(1, effort // 16)
    if runs > 1 and lower and recall(lower) < _RECALL <= recall(effort):
        share = (recall(effort) - _RECALL) / (recall(effort) - recall(lower))
        rates **= 1 - share
        rates *= np.array(_rates(searcher.search(lower, variant), data.queries, runs)) ** share
    return Result(searcher, effort, variant, min(recall(effort), _RECALL), *rates.tolist())


def _best(entrants: Iterator[Searcher], data: Dataset, guess: int) -> list[Result]:
    """Each one's best setting for batches, with its best rate for single queries at any setting."""
    results, few = [], replace(data, queries=data.queries[:_SWEPT], given_truth=data.truth)
    for searcher in entrants:
        settings = [(searcher.variants[0], searcher.usual_effort or guess)]
        if len(searcher.variants) > 1:
            swept: list[Result] = []
            for variant in sorted(searcher.variants, reverse=True):
                swept.append(
                    _at_recall(searcher, variant, few, swept[-1].effort if swept else guess, 1)
                )
                if swept[-1].recall < _RECALL:  # fewer hits would do worse still
                    break
            picks = (
                max(swept, key=lambda r: (r.recall, getattr(r, way))) for way in ("batch", "alone")
            )
            settings = list(dict.fromkeys((pick.variant, pick.effort) for pick in picks))
        finals = [_at_recall(searcher, variant, data, effort, 3) for variant, effort in settings]
        best = max(finals, key=lambda result: (result.recall, result.batch))
        results.append(replace(best, alone=max(r.alone for r in finals if r.recall == best.recall)))
    return results


def run(settings: Settings, report: Report) -> None:
    sets = () if settings.quick else ("wordnet-minilm", "photo-sift", "fashion-mnist")
    if len(settings.data) == 1:
        report.name = f"search-{Path(settings.data[0]).name}"
    for name in settings.data or sets or [None]:
        data = (
            synthetic(6000, 16, 200)
            if name is None
            else load_dataset(name, settings.key, settings.distance)
        )
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", vqkit.RecallWarning)  # the table shows the recall
            _race(
                replace(data, queries=data.queries[:_BATCH], given_truth=data.truth),
                settings,
                report,
            )


def _race(data: Dataset, settings: Settings, report: Report) -> None:
    builds: dict[str, dict[str, Any]] = {_DEFAULT: {}, _AUTO: {"spill": "auto"}}
    if settings.wants("sizes"):
        for size in (int(float(f"{share * data.base.nbytes:.2g}")) for share in _SIZES):
            builds[f"vqkit, within {size / 1e6:g} MB"] = {"max_size": size}
        builds[_FLAT] = {"factory": f"IVF{searchers.list_counts(data, [4])[0]},Flat"}
    if not settings.quick:  # a warm-up, large enough for every kernel
        vqkit.build(data.base[:30_000], distance=data.distance, spill="auto", recall=_RECALL)
    results, checks, curves = [], [], {}
    for name, options in builds.items():
        report.working(name)
        searcher, index = searchers.ours(
            data, name, recall=_RECALL, threads=settings.threads, **options
        )
        checks.append({"index": name, **_check(index, data)})
        with serial_faiss():
            results += _best(iter([searcher]), data, 1)
            if name in (_DEFAULT, _AUTO):
                curves[name] = _curve(results[-1], data)
        results[-1] = replace(results[-1], searcher=searcher.measured(results[-1].effort, 0))
        del searcher, index
    for part, entrants in searchers.PEERS.items():
        if settings.wants(part):
            report.working(part)
            with serial_faiss():
                found = _best(entrants(data), data, max(8, results[0].effort))
                if found:
                    best = max(found, key=lambda result: (result.recall, result.batch))
                    curves[best.searcher.name] = _curve(best, data)
            results += [
                replace(r, searcher=r.searcher.measured(r.effort, r.variant)) for r in found
            ]
    title = f"{data}, {data.distance}"
    report.table(f"{title}: queries a second on one core", [_row(result) for result in results])
    report.table(f"{title}: vqkit's indexes as they were built", checks)
    report.table(f"{title}: vqkit's speed as a multiple of each peer's best", _ratios(results))
    report.keep(f"{data.name} curves", curves)

    def draw(panels: list[Any]) -> None:
        for axes, way in zip(panels, ("in a batch", "one at a time"), strict=True):
            for name, curve in curves.items():
                style = "o-" if name.startswith("vqkit") else "o--"
                axes.plot([p["recall"] for p in curve], [p[way] for p in curve], style, label=name)
            axes.set(title=f"{data.name}, {way}", xlabel="recall@10", ylabel="queries a second")
            log_scale(axes.yaxis)
        panels[0].legend()

    report.plot("" if len(settings.data) == 1 else data.name, draw, 2)


def _row(result: Result) -> Row:
    searcher = result.searcher
    row: Row = {"index": searcher.name, "setup": searcher.setup, "effort": result.effort}
    row |= {"hits": result.variant or None, "recall": round(result.recall, 3)}
    row |= {"batch": brief(result.batch), "alone": brief(result.alone)}
    if searcher.model is not None:
        batch, alone = searcher.model(result.effort, result.variant)
        row |= {"modelled batch": brief(1e6 / batch), "modelled alone": brief(1e6 / alone)}
    return row | {"build, processor s": searcher.build_seconds and brief(searcher.build_seconds)}


def _check(index: vqkit.Index, data: Dataset) -> Row:
    """The reported recall against the real one, and `index.search` against plain faiss."""
    assert index.tuning is not None
    with tempfile.TemporaryDirectory() as folder:
        index.save(path := Path(folder, "index.faiss"))
        size = path.stat().st_size
    sizes = index.list_sizes
    hits = HITS * (1 + (sizes is not None and int(sizes.sum()) > len(index)))

    def ours(queries: Array) -> Array:
        return index.search(queries, HITS, threads=1)[1]

    with serial_faiss():
        batch, alone = _rates(ours, data.queries, 3)
        their_batch, their_alone = _rates(searchers.plain(index.faiss, hits), data.queries, 3)
    return {
        "MB": brief(size / 1e6),
        "reported recall": round(index.tuning.recall, 4),
        "real recall": round(_recall(ours, data), 4),
        "batch, × plain faiss": brief(batch / their_batch),
        "µs a call over plain faiss": round(1e6 / alone - 1e6 / their_alone, 1),
    }


def _curve(result: Result, data: Dataset) -> list[Row]:
    searcher, curve = result.searcher, []
    efforts = {
        min(searcher.most_effort, max(1, round(result.effort * s))) for s in (0.3, 0.6, 1, 2)
    }
    for effort in sorted(efforts):
        search = searcher.search(effort, result.variant)
        batch, alone = _rates(search, data.queries, 1)
        curve.append({"recall": _recall(search, data), "in a batch": batch, "one at a time": alone})
    return curve


def _ratios(results: list[Result]) -> list[Row]:
    reaching: dict[str, list[Result]] = {}
    for result in results:
        if result.recall >= _RECALL:
            reaching.setdefault(result.searcher.name, []).append(result)
    peers = [name for name in reaching if not name.startswith("vqkit")]
    pairs = [(name, peer) for name in (_DEFAULT, _AUTO) for peer in peers]
    pairs += [(name, _FLAT) for name in reaching if "within" in name]
    table = []
    for name, peer in (pair for pair in pairs if set(pair) <= set(reaching)):
        (ours,), best = reaching[name], max(reaching[peer], key=lambda result: result.batch)
        seconds = best.searcher.build_seconds, ours.searcher.build_seconds
        table.append(
            {
                "index": name,
                "peer": peer,
                "batch": brief(ours.batch / best.batch),
                "alone": brief(ours.alone / max(result.alone for result in reaching[peer])),
                "build": brief(seconds[0] / seconds[1]) if seconds[0] and seconds[1] else None,
            }
        )
    return table
