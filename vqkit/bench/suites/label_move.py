"""The patent's experiments: label moves beside Lloyd and k-means++."""

from functools import partial
from typing import Any

import numpy as np

from vqkit.bench.labelled import load_documents
from vqkit.bench.measure import brief
from vqkit.bench.report import Report, Row
from vqkit.bench.settings import Settings
from vqkit.bench.suites.methods import large_rows
from vqkit.bench.trials import mean, trials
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
    return {
        name: trials(
            rows,
            k,
            seeder,
            f"{refiner}:passes={passes}",
            seeds,
            threads=settings.threads,
            **options,
        )
        for name, (seeder, refiner) in _METHODS.items()
    }


def _lines(
    curves: dict[str, tuple[Any, Any]], logarithmic: bool, labels: dict[str, str], panels: list[Any]
) -> None:
    for name, (across, up) in curves.items():
        panels[0].plot(across, up, "o-", label=name, markersize=3)
    if logarithmic:
        log_scale(panels[0].yaxis)
    panels[0].set(**labels)
    panels[0].locator_params(axis="x", integer=True)
    panels[0].legend()


def _per_pass(settings: Settings, report: Report, name: str, rows: Array) -> None:
    k, curves = settings.k or (16 if settings.quick else 1024), {}
    for method, records in _runs(settings, rows, k, 20, settings.runs(10)).items():
        padded = [
            np.pad(record["history"], (0, 20 - record["passes"]), "edge") for record in records
        ]
        curves[method] = np.arange(1, 21), np.mean(padded, axis=0)
    title = f"{name}, {len(rows):,} rows, k = {k:,}"
    table = [
        {"method": method, **{f"pass {p}": brief(curve[p - 1], 6) for p in (1, 2, 5, 10, 20)}}
        for method, (_, curve) in curves.items()
    ]
    report.table(
        f"Distortion after each pass: {title}, means of {len(settings.runs(10))} runs", table
    )
    later = {method: (passes[1:], curve[1:]) for method, (passes, curve) in curves.items()}
    report.plot(
        "passes",
        partial(_lines, later, False, {"title": title, "xlabel": "pass", "ylabel": "distortion"}),
        width=6,
    )


def _spread(settings: Settings, report: Report, name: str, rows: Array) -> None:
    k, rows = settings.k or (16 if settings.quick else 256), rows[:100_000]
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
        panels[0].boxplot(list(finals.values()), tick_labels=list(finals), whis=(0, 100))
        panels[0].set(title=title, ylabel="distortion after 20 passes")

    report.plot("spread", draw, width=6)


def _time_by_k(settings: Settings, report: Report, name: str, rows: Array) -> None:
    ks, rows, table = (16, 32) if settings.quick else (1024, 2048, 4096, 8192), rows[:100_000], []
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
    report.plot(
        "time",
        partial(_lines, curves, True, {"title": title, "xlabel": "k", "ylabel": "seconds"}),
        width=6,
    )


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
    report.plot(
        "entropy",
        partial(_lines, curves, False, {"title": title, "xlabel": "k", "ylabel": "entropy"}),
        width=6,
    )


def run(settings: Settings, report: Report) -> None:
    parts = {"passes": _per_pass, "spread": _spread, "time": _time_by_k}
    if wanted := list(filter(settings.wants, parts)):
        name, rows = large_rows(settings)
        for part in wanted:
            report.working(part)
            parts[part](settings, report, name, rows)
    if settings.wants("entropy"):
        _entropy(settings, report)
