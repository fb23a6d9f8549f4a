"""Liang and colleagues' experiment: error and time for k = 3 to 10 on three UCI sets."""

from typing import Any

import numpy as np

from vqkit.bench.labelled import load_table
from vqkit.bench.report import Report, Row
from vqkit.bench.settings import Settings
from vqkit.bench.trials import UNTIL_CONVERGED, mean, trials
from vqkit.cli.plots import log_scale

_SETS = ("segmentation", "mfeat_pixel", "pendigits")
_SEEDERS = ("global", "fast-global", "density-first", "kmeans++")


def run(settings: Settings, report: Report) -> None:
    table: list[Row] = []
    names = [name for name in _SETS if settings.wants(name)]
    for name in names:
        rows = load_table(settings, name)[0][: 200 if settings.quick else None]
        for k in (3, 4) if settings.quick else range(3, 11):
            report.working(f"{name}, k = {k}")
            # Only k-means++ draws random numbers, so more runs of the others would be the same run.
            runs = {
                seeder: trials(
                    rows,
                    k,
                    seeder,
                    UNTIL_CONVERGED,
                    settings.runs(10) if seeder == "kmeans++" else [0],
                    threads=settings.threads,
                )
                for seeder in _SEEDERS
            }
            least = min(record["distortion"] for records in runs.values() for record in records)
            for seeder, records in runs.items():
                error = np.mean([record["distortion"] for record in records])
                figures = {
                    "squared error": float(error * len(rows)),
                    "% above the least": float(100 * (error / least - 1)),
                }
                table.append(
                    {
                        "data": name,
                        "k": k,
                        "seeder": seeder,
                        **figures,
                        "seconds": mean(records, "seconds", 3),
                    }
                )

    def lines_of(name: str, seeder: str) -> list[Row]:
        return [line for line in table if (line["data"], line["seeder"]) == (name, seeder)]

    report.keep("runs", table)
    means = [
        {
            "data": name,
            "seeder": seeder,
            "% above the least error": round(mean(lines, "% above the least") or 0, 2),
            "seconds": mean(lines, "seconds", 3),
        }
        for name in names
        for seeder in _SEEDERS
        for lines in [lines_of(name, seeder)]
    ]
    report.table("Means over k, each seeder followed by Lloyd", means)

    def draw(panels: list[Any]) -> None:
        for column, name in enumerate(names):
            for axes, figure in (
                (panels[column], "squared error"),
                (panels[len(names) + column], "seconds"),
            ):
                for seeder in _SEEDERS:
                    lines = lines_of(name, seeder)
                    axes.plot(
                        [line["k"] for line in lines],
                        [line[figure] for line in lines],
                        "o-",
                        label=seeder,
                        markersize=4,
                    )
                axes.set(title=name, xlabel="k", ylabel=figure)
            log_scale(panels[len(names) + column].yaxis)
        panels[0].legend()

    report.plot("", draw, len(names), 2)
