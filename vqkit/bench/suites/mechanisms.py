"""What each mechanism of default training is worth: it is switched off, one at a time."""

from collections.abc import Callable, Iterator
from functools import partial
from unittest import mock

import numpy as np

import vqkit
from vqkit.bench.datasets import Dataset, load_dataset
from vqkit.bench.measure import brief, exact_labels, held_out_distortion, rows_read, timed
from vqkit.bench.report import Report, Row
from vqkit.bench.settings import Settings
from vqkit.bench.zoo import KINDS

_SWITCHES: dict[str, dict[str, float]] = {
    "the best of several draws": {"START_TRIES": 1},
    "join factors while seeding": {"FAVOR_SMALL": False},
    "pieces and swaps": {"SEARCHED_UP_TO": 0},
    "neighbor lists": {"COVERAGE": 1, "WIDEST": 1 << 30},
    "streamed passes": {"STREAM_ROWS": np.inf},
    "the spread charge": {"SPREAD_CHARGE": 0},
    "relocation": {"PRICE": 1e30},
    "the discount on a move": {"PRICE": 1},
    "the bonus for crowds": {"CROWDING": 0},
    "the charge on lone rows": {"LONE_CHARGE": 0},
    "care for far rows": {"FAR_OUT": 1e30},
    "the search of small jobs": {"SEARCH_COST": 0},
    "a second sample": {"MOST_BLUR": np.inf},
    "eight bits": {"TOLERATED_ERROR": 0},
}

Figures = dict[str, tuple[float, ...]]


def run(settings: Settings, report: Report) -> None:
    if settings.data:
        data = load_dataset(settings.data[0], settings.key, settings.distance)
        k = settings.k or max(2, len(data.base) // 256)
        report.name = f"mechanisms-{data.name}"
        title = f"{data}, k = {k:,}, with each mechanism off: means of the seeds"
        report.table(title, list(_on_one_set(data, k, settings, report)))
    else:
        title = "The synthetic zoo, with each mechanism off: means of the seeds"
        report.table(title, list(_on_the_zoo(settings, report)))


def _each_off(
    measure: Callable[[], Figures], settings: Settings, report: Report
) -> Iterator[tuple[str, dict[str, vqkit.Array]]]:
    """For each mechanism, the figures without it over those with it."""
    measure()  # a warm-up
    usual = measure()
    for name, values in _SWITCHES.items():
        if settings.wants(name):
            report.working(name)
            with mock.patch.multiple(vqkit.constants, **values):  # type: ignore[call-overload]
                figures = measure()
            yield name, {key: np.divide(figures[key], usual[key]) for key in usual}


def _percent(ratio: float) -> float:
    return round(100 * (float(ratio) - 1), 2)


def _on_the_zoo(settings: Settings, report: Report) -> Iterator[Row]:
    sets = {
        name: (kind.rows(3000), min(kind.k, 64)) if settings.quick else (kind.rows(), kind.k)
        for name, kind in list(KINDS.items())[: 4 if settings.quick else None]
    }
    sets["a small job"] = KINDS["a square"].rows(1000), 50

    def once(rows: vqkit.Array, k: int, seed: int) -> tuple[float, float]:
        fit = partial(vqkit.cluster, rows, k, seed=seed, threads=settings.threads)
        seconds, result = timed(fit, 1, rest=0)
        return result.distortion, seconds

    def measure() -> Figures:
        return {
            name: tuple(np.mean([once(*job, seed) for seed in settings.runs(2)], axis=0))
            for name, job in sets.items()
        }

    for name, ratios in _each_off(measure, settings, report):
        worst = max(ratios, key=lambda kind: ratios[kind][0])
        errors, times = np.exp(np.log(list(ratios.values())).mean(axis=0))
        yield {
            "without": name,
            "mean % more error": _percent(errors),
            "most % more error": _percent(ratios[worst][0]),
            "on": worst,
            "× the time": brief(times, 2),
        }


def _on_one_set(data: Dataset, k: int, settings: Settings, report: Report) -> Iterator[Row]:
    def once(seed: int) -> tuple[float, float, float]:
        fit = partial(vqkit.train, data.base, k, distance=data.distance, threads=settings.threads)
        seconds, book = timed(partial(fit, seed=seed), 1, rest=0)
        centers = book.require_centers()
        lists = exact_labels(data.base, centers)[0][:, None]
        read = rows_read(centers, lists, data.queries, data.truth, 0.9)
        return held_out_distortion(data.queries, centers), read, seconds

    def measure() -> Figures:
        return {data.name: tuple(np.mean([once(seed) for seed in settings.runs(4)], axis=0))}

    for name, ratios in _each_off(measure, settings, report):
        error, read, seconds = ratios[data.name]
        yield {
            "without": name,
            "% more held-out distortion": _percent(error),
            "% more rows read": _percent(read),
            "× the time": brief(seconds, 2),
        }
