"""The patent's experiments: label moves beside Lloyd and k-means++."""

from typing import Any

import numpy as np

from vqkit.bench.curves import by_pass, draw_lines, draw_passes, excess_scale, percent_above
from vqkit.bench.labelled import load_documents, own_sets, wants_papers_sets
from vqkit.bench.measure import brief
from vqkit.bench.report import Report, Row
from vqkit.bench.settings import Settings
from vqkit.bench.suites.methods import large_sets
from vqkit.bench.trials import mean, trials, with_passes
from vqkit.cli.plots import log_scale
from vqkit.runtime.arrays import Array

_METHODS = {
    "Lloyd": ("random", "lloyd"),
    "k-means++": ("kmeans++:trials=1", "lloyd"),
    "method 1": ("random-label", "best-move"),
    "method 2": ("random", "fast-move"),
}
_DOCUMENTS = ("tr23", "tr12", "tr11", "tr45", "tr31", "re1", "wap", "k1a", "k1b", "fbis", "la2")


def _runs(
    settings: Settings, rows: Array, k: int, passes: int, seeds: range, **options: Any
) -> dict[str, list[Row]]:
    methods = _METHODS | settings.asked_methods("random", "lloyd")
    options["threads"] = settings.threads
    return {
        name: trials(rows, k, seeder, with_passes(refiner, passes), seeds, **options)
        for name, (seeder, refiner) in methods.items()
    }


def _per_pass(settings: Settings, report: Report, name: str, rows: Array, k: int) -> None:
    runs = _runs(settings, rows, k, 20, settings.runs(10))
    curves = {method: by_pass(records, 20) for method, records in runs.items()}
    title = f"{name}, {len(rows):,} rows, k = {k:,}"
    table = [
        {"method": method, **{f"pass {p}": brief(curve[p - 1], 6) for p in (1, 2, 5, 10, 20)}}
        for method, curve in curves.items()
    ]
    report.table(
        f"Distortion after each pass: {title}, means of {len(settings.runs(10))} runs", table
    )
    report.plot("passes", lambda panels: draw_passes(panels[0], curves, title), width=6)


def _spread(settings: Settings, report: Report, name: str, rows: Array, k: int) -> None:
    rows = rows[:100_000]
    finals = {
        method: [r["distortion"] for r in records]
        for method, records in _runs(settings, rows, k, 20, settings.runs(128)).items()
    }
    title = f"{name}, {len(rows):,} rows, k = {k:,}, {len(settings.runs(128))} runs"
    table = [
        {"method": m, "least": min(v), "mean": float(np.mean(v)), "greatest": max(v)}
        for m, v in finals.items()
    ]
    report.table(f"Distortion after 20 passes: {title}", table)

    def draw(panels: list[Any]) -> None:
        least = min(map(min, finals.values()))
        excess = [percent_above(values, least) for values in finals.values()]
        panels[0].boxplot(excess, tick_labels=list(finals), whis=(0, 100))
        panels[0].set(title=title)
        excess_scale(panels[0], "distortion after 20 passes")

    report.plot("spread", draw, width=6)


def _time_by_k(settings: Settings, report: Report, name: str, rows: Array) -> None:
    ks = settings.ks or ((16, 32) if settings.quick else (1024, 2048, 4096, 8192))
    rows, table = rows[:100_000], []
    for k in ks:
        runs = _runs(settings, rows, k, 5, range(1))
        runs["bisecting"] = trials(
            rows, k, "hierarchical", "bisecting", range(1), threads=settings.threads
        )
        table.append(
            {"k": k, **{method: mean(records, "seconds", 3) for method, records in runs.items()}}
        )
    title = f"{name}, {len(rows):,} rows, 5 passes"
    report.table(f"Seconds: {title}", table)
    curves = {method: (ks, [line[method] for line in table]) for method in runs}

    def draw(panels: list[Any]) -> None:
        draw_lines(panels[0], curves, title=title, xlabel="k", ylabel="seconds")
        log_scale(panels[0].yaxis)

    report.plot("time", draw, width=6)


def _entropy(settings: Settings, report: Report) -> None:
    names, ks = _DOCUMENTS[: 1 if settings.quick else None], (5, 10, 15, 20)
    found: dict[tuple[str, int], list[Row]] = {}
    for name in names:
        report.working(name)
        rows, classes = load_documents(settings, name)
        for k in ks:
            for method, records in _runs(
                settings, rows, k, 100, settings.runs(10), truth=classes, scores=["entropy"]
            ).items():
                found.setdefault((method, k), []).extend(records)
    curves = {
        method: (ks, [mean(found[method, k], "entropy", 3) for k in ks]) for method in _METHODS
    }
    title = f"{len(names)} CLUTO document sets, {len(settings.runs(10))} runs"
    report.table(
        f"Entropy: {title}",
        [
            {"method": m, **{f"k = {k}": e for k, e in zip(*curve, strict=True)}}
            for m, curve in curves.items()
        ],
    )
    labels = {"title": title, "xlabel": "k", "ylabel": "entropy"}
    report.plot("entropy", lambda panels: draw_lines(panels[0], curves, **labels), width=6)


def run(settings: Settings, report: Report) -> None:
    wanted = list(filter(settings.wants, ("passes", "spread", "time")))
    several = len(own_sets(settings)) > 1 or len(settings.ks) > 1
    for name, rows in large_sets(settings) if wanted else ():
        for part, measure, usual_k in (("passes", _per_pass, 1024), ("spread", _spread, 256)):
            for k in (settings.ks or [16 if settings.quick else usual_k]) if part in wanted else ():
                report.working(f"{part}, {name}, k = {k:,}")
                with report.case(f"{name}, k = {k}" * several):
                    measure(settings, report, name, rows, k)
        if "time" in wanted:
            with report.case(name * several):
                _time_by_k(settings, report, name, rows)
    if settings.wants("entropy") and wants_papers_sets(settings):
        _entropy(settings, report)
