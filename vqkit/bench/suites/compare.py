"""Seeders and refiners side by side, over many seeds and on all rows."""

from typing import Any

import numpy as np

from vqkit.bench.curves import by_pass, draw_passes, excess_scale, percent_above
from vqkit.bench.datasets import synthetic
from vqkit.bench.labelled import Labelled, load_own
from vqkit.bench.report import Report
from vqkit.bench.settings import Settings
from vqkit.bench.trials import UNTIL_CONVERGED, mean, summary, trials
from vqkit.cli.plots import log_scale

_SCORES = ("nmi", "accuracy")


def _methods(settings: Settings) -> dict[str, tuple[str, str]]:
    # The default engine would hide the differences between seeders.
    methods = settings.asked_methods("kmeans++", UNTIL_CONVERGED)
    if not settings.seeders and not settings.refiners:
        methods |= {name: (name, UNTIL_CONVERGED) for name in ("kmeans++", "random")}
    return methods


def run(settings: Settings, report: Report) -> None:
    methods, seeds = _methods(settings), settings.runs(10)
    if settings.data:
        name, rows, classes, distance = load_own(settings, settings.data[0])
    else:
        count = 2000 if settings.quick else 10_000
        name, rows, classes, distance = Labelled("synthetic", synthetic(count, 32).base)
    usual_k = min(50, max(2, len(rows) // 50)) if classes is None else int(classes.max()) + 1
    k, distance = settings.k or usual_k, settings.distance or distance or "l2"
    scores, runs = _SCORES * (classes is not None), {}
    for method, (seeder, refiner) in methods.items():
        report.working(f"{seeder} with {refiner}")
        runs[method] = trials(
            rows,
            k,
            seeder,
            refiner,
            seeds,
            classes,
            scores,
            distance=distance,
            threads=settings.threads,
        )
    report.keep("runs", [record for records in runs.values() for record in records])
    table = [
        {
            **dict(zip(("seeder", "refiner"), methods[method], strict=True)),
            **summary(records),
            **{score: mean(records, score, 3) for score in scores},
        }
        for method, records in runs.items()
    ]
    shape = f"{name}, {len(rows):,} × {rows.shape[1]}, k = {k}"
    report.table(f"{shape}, {distance}: means of {len(seeds)} seeds", table)

    def draw(panels: list[Any]) -> None:
        least = min(record["distortion"] for records in runs.values() for record in records)
        for method, records in runs.items():
            seconds, errors = np.array([(r["seconds"], r["distortion"]) for r in records]).T
            panels[0].scatter(seconds, percent_above(errors, least), label=method, s=22)
        panels[0].set(title=f"{name}, k = {k}: each seed's run", xlabel="seconds")
        log_scale(panels[0].xaxis)
        excess_scale(panels[0])
        panels[0].legend(fontsize=8)
        curves = {method: by_pass(records) for method, records in runs.items()}
        draw_passes(panels[1], curves, "Means after each pass")

    report.plot("", draw, 2, width=6)
