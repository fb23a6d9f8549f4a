"""Seeders and refiners side by side, over many seeds and on all rows."""

import itertools
from typing import Any

import numpy as np

from vqkit.bench.datasets import locate, synthetic
from vqkit.bench.report import Report
from vqkit.bench.settings import Settings
from vqkit.bench.trials import UNTIL_CONVERGED, summary, trials
from vqkit.registry.plugins import installed
from vqkit.runtime.run import Run
from vqkit.vectors.opening import open_vectors


def _names(settings: Settings, kind: str) -> list[str]:
    """What the plugin files offer."""
    files = {path.stem for path in settings.plugins}
    return [
        f"{e.package}/{e.name}"
        for e in installed().entries
        if e.kind == kind and e.package in files
    ]


def run(settings: Settings, report: Report) -> None:
    distance, name = settings.distance, "synthetic"
    if settings.data:
        vectors = open_vectors(locate(settings.data[0]), settings.key)
        with Run() as loading:
            rows = vectors.load(loading)
            name = vectors.files()[0].name
            distance = distance or vectors.distance
    else:
        rows = synthetic(2000 if settings.quick else 10_000, 32).base
    k = settings.k or min(50, max(2, len(rows) // 50))
    seeders, refiners = list(settings.seeders), list(settings.refiners)
    if not seeders and not refiners:
        seeders, refiners = _names(settings, "seeder"), _names(settings, "refiner")
        seeders += ["kmeans++", "random"] * (bool(seeders) or not refiners)
        refiners += [UNTIL_CONVERGED] * bool(refiners)
    # The default engine would hide the differences between seeders.
    methods = list(itertools.product(seeders or ["kmeans++"], refiners or [UNTIL_CONVERGED]))
    for seeder, refiner in methods:
        installed().resolve("seeder", seeder), installed().resolve("refiner", refiner)
    runs = {}
    for seeder, refiner in methods:
        report.working(f"{seeder} with {refiner}")
        runs[seeder, refiner] = trials(
            rows, k, seeder, refiner, settings.runs(10), distance=distance, threads=settings.threads
        )
    report.keep("runs", [record for records in runs.values() for record in records])
    title = (
        f"{name}, {len(rows):,} × {rows.shape[1]}, k = {k}, {distance or 'l2'}: means"
        f" of {len(settings.runs(10))} seeds"
    )
    report.table(
        title, [{"seeder": s, "refiner": r, **summary(records)} for (s, r), records in runs.items()]
    )

    def draw(panels: list[Any]) -> None:
        for (seeder, refiner), records in runs.items():
            points = np.array([(record["seconds"], record["distortion"]) for record in records])
            panels[0].scatter(*points.T, label=f"{seeder}, {refiner}", s=22)
        panels[0].set(
            title=f"{name}, k = {k}: each seed's run",
            xlabel="seconds",
            ylabel="distortion",
            xlim=(0, None),
        )
        panels[0].legend(fontsize=8)

    report.plot("", draw, width=7)
