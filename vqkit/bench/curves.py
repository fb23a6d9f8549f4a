"""Plots that stay readable when one method is far off."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from vqkit.bench.report import Row
from vqkit.errors import optional_module
from vqkit.runtime.arrays import Array

_LINEAR_UP_TO = 0.1  # percent


def percent_above(values: Any, least: Any) -> Array:
    return np.asarray(
        100 * (np.asarray(values) / np.where(np.asarray(least) > 0, least, 1) - 1)
    ).clip(0)


def excess_scale(axes: Any, what: str = "distortion") -> None:
    """Make the vertical axis one for percentages above the least: linear near 0, then in ratios."""
    axes.set_yscale("symlog", linthresh=_LINEAR_UP_TO, linscale=0.5)
    axes.yaxis.set_major_formatter(
        optional_module("matplotlib.ticker", "plot").FormatStrFormatter("%g")
    )
    highest = max(axes.dataLim.ymax, _LINEAR_UP_TO)
    axes.set(ylabel=f"{what}, % above the least", ylim=(-_LINEAR_UP_TO / 10, 1.5 * highest))


def draw_lines(axes: Any, curves: Mapping[str, tuple[Any, Any]], **labels: str) -> None:
    """A line for each method, across whole numbers such as k."""
    for name, (across, up) in curves.items():
        axes.plot(across, up, "o-", label=name, markersize=3)
    places = sorted({int(place) for across, _ in curves.values() for place in across})
    if len(places) <= 10:
        axes.set_xticks(places)
    else:
        axes.locator_params(axis="x", integer=True)
    axes.set(**labels)
    axes.legend(fontsize=8)


def by_pass(records: Sequence[Row], passes: int | None = None) -> Array:
    """The mean distortion after each pass. A run that has stopped keeps its last value."""
    histories = [record["history"] or [record["distortion"]] for record in records]
    passes = passes or max(map(len, histories))
    padded = [np.pad(h[:passes], (0, max(0, passes - len(h))), "edge") for h in histories]
    return np.asarray(np.mean(padded, axis=0))


def draw_passes(axes: Any, curves: Mapping[str, Array], title: str) -> None:
    """Each method's distortion after each pass."""
    least = min(curve.min() for curve in curves.values())
    lines = {
        name: (np.arange(1, len(curve) + 1), percent_above(curve, least))
        for name, curve in curves.items()
    }
    draw_lines(axes, lines, title=title, xlabel="pass")
    excess_scale(axes)
