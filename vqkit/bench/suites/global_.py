"""Liang and colleagues' experiment: error and time for k = 3 to 10 on three UCI sets."""

from functools import partial
from typing import Any

import numpy as np

from vqkit.bench.curves import draw_lines, excess_scale, percent_above
from vqkit.bench.labelled import load_tables
from vqkit.bench.report import Report, Row
from vqkit.bench.settings import Settings
from vqkit.bench.trials import UNTIL_CONVERGED, mean, trials
from vqkit.cli.plots import log_scale

_SETS = ("segmentation", "mfeat_pixel", "pendigits")
_WITHOUT_CHANCE = ("global", "fast-global", "density-first")  # more runs would be the same run


def run(settings: Settings, report: Report) -> None:
    methods = {name: (name, UNTIL_CONVERGED) for name in (*_WITHOUT_CHANCE, "kmeans++")}
    methods |= settings.asked_methods("kmeans++", UNTIL_CONVERGED)
    sets, table = load_tables(settings, _SETS), list[Row]()
    for data in sets:
        rows = data.rows[: 200 if settings.quick else None]
        distance = settings.distance or data.distance
        measure = partial(trials, rows, distance=distance, threads=settings.threads)
        for k in settings.ks or ((3, 4) if settings.quick else range(3, 11)):
            report.working(f"{data.name}, k = {k}")
            runs = {
                method: measure(
                    k, *plugins, [0] if method in _WITHOUT_CHANCE else settings.runs(10)
                )
                for method, plugins in methods.items()
            }
            least = min(record["distortion"] for records in runs.values() for record in records)
            for method, records in runs.items():
                error = np.mean([record["distortion"] for record in records])
                figures = {
                    "squared error": float(error * len(rows)),
                    "% above the least": float(percent_above(error, least)),
                    "seconds": mean(records, "seconds", 3),
                }
                table.append({"data": data.name, "k": k, "method": method, **figures})

    def lines_of(name: str, method: str) -> list[Row]:
        return [line for line in table if (line["data"], line["method"]) == (name, method)]

    report.keep("runs", table)
    means = [
        {
            "data": data.name,
            "method": method,
            "% above the least error": round(mean(lines, "% above the least") or 0, 2),
            "seconds": mean(lines, "seconds", 3),
        }
        for data in sets
        for method in methods
        for lines in [lines_of(data.name, method)]
    ]
    report.table("Means over k. A seeder alone is followed by Lloyd.", means)

    def draw(panels: list[Any]) -> None:
        for data, errors, times in zip(sets, panels, panels[len(sets) :], strict=False):
            for axes, figure in ((errors, "% above the least"), (times, "seconds")):
                curves = {
                    method: ([line["k"] for line in lines], [line[figure] for line in lines])
                    for method in methods
                    for lines in [lines_of(data.name, method)]
                }
                draw_lines(axes, curves, title=data.name, xlabel="k", ylabel=figure)
            excess_scale(errors, "squared error")
            log_scale(times.yaxis)

    if sets:
        report.plot("", draw, len(sets), 2)
