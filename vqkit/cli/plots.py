"""Drawing clusters and inspections, with matplotlib from the `plot` extra."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from vqkit.errors import InputError, optional_module
from vqkit.runtime.arrays import Array
from vqkit.runtime.output import PathLike, check_output, replacing

if TYPE_CHECKING:
    from vqkit.codebook.book import Codebook
    from vqkit.index.store.tuning import Tuning
    from vqkit.training.drift import Inspection
    from vqkit.training.result import Clustering
    from vqkit.vectors.base import Vectors

_SUFFIXES = (".png", ".svg", ".pdf", ".jpg", ".jpeg")
_DRAWN_ROWS = 5000
_DRAWN_VALUES = 1 << 25  # sparse rows are made dense to be drawn
_STYLE = {
    "text.parse_math": False,  # users' names stay text
    "axes.formatter.use_mathtext": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


def check_plot(path: PathLike | None, *others: PathLike) -> None:
    """Refuse, before any long work, a plot that can't be drawn or would replace other files."""
    if path is not None:
        optional_module("matplotlib", "plot")
        if Path(path).suffix.lower() not in _SUFFIXES:
            raise InputError(f"can't draw {path}: its name must end in {', '.join(_SUFFIXES)}")
        check_output(path, others)


@contextmanager
def panels(
    path: PathLike, columns: int = 1, lines: int = 1, width: float = 5
) -> Iterator[list[Any]]:
    """Axes to draw on, which are then saved."""
    with optional_module("matplotlib", "plot").rc_context(_STYLE):
        figure = optional_module("matplotlib.figure", "plot").Figure(
            (width * columns, 4.2 * lines), layout="constrained"
        )
        yield list(figure.subplots(lines, columns, squeeze=False).ravel())
        with replacing(path) as temporary:
            figure.savefig(temporary, dpi=110)


def log_scale(axis: Any) -> None:
    """Give an axis a logarithmic scale with plain numbers."""
    ticker = optional_module("matplotlib.ticker", "plot")
    axis.axes.set(**{f"{axis.axis_name}scale": "log"})
    low, high = sorted(axis.get_view_interval())
    axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,)))
    axis.set_major_formatter(ticker.FormatStrFormatter("%g"))
    axis.set_minor_formatter(ticker.NullFormatter())


def _flatten(points: Array, centers: Array) -> tuple[Array, Array, list[str]]:
    """Rows and centers in two dimensions, with the names of the axes."""
    if points.shape[1] <= 2:
        pad = ((0, 0), (0, 2 - points.shape[1]))
        return (
            np.pad(points, pad),
            np.pad(centers, pad),
            ["column 1", "column 2" * (points.shape[1] == 2)],
        )
    mean = points.mean(axis=0, dtype=np.float64)
    centered = points - mean
    directions = np.random.default_rng(0).normal(size=(points.shape[1], 2))
    for _ in range(20):  # power iteration, since only two components are needed
        directions = np.linalg.qr(centered.T @ (centered @ directions))[0]
    return (
        centered @ directions,
        (centers - mean) @ directions,
        ["first principal component", "second principal component"],
    )


def draw_clusters(axes: Any, result: Clustering, vectors: Vectors) -> None:
    count = min(len(vectors), _DRAWN_ROWS, _DRAWN_VALUES // vectors.dim)
    ids = np.sort(np.random.default_rng(0).choice(len(vectors), count, replace=False))
    book, k = result.codebook, len(result.centers)
    points, centers, names = _flatten(book.space.apply(vectors.read(ids)), book.require_centers())
    colors = optional_module("matplotlib", "plot").colormaps["tab10" if k <= 10 else "tab20"]
    axes.scatter(
        *points.T,
        s=16 if len(ids) < 1000 else 4,
        c=colors(result.labels[ids] % colors.N),
        linewidths=0,
    )
    axes.scatter(*centers.T, s=60 if k <= 50 else 8, c="black", marker="x", label="centers")
    shown = f" ({len(ids):,} drawn)" * (len(ids) < len(vectors))
    axes.set(
        title=f"{k:,} clusters of {len(vectors):,} rows{shown}", xlabel=names[0], ylabel=names[1]
    )
    axes.legend()


def draw_decision_graph(graph_axes: Any, gamma_axes: Any, details: Any) -> None:
    density, delta, gamma, peaks = (
        details[name] for name in ("density", "delta", "gamma", "seed_rows")
    )
    if "sampled_rows" in details:
        peaks = np.searchsorted(details["sampled_rows"], peaks)
    graph_axes.scatter(density, delta, s=10, c="gray", linewidths=0)
    graph_axes.scatter(density[peaks], delta[peaks], s=45, c="tab:red", label="seeds")
    graph_axes.set(title="Decision graph", xlabel="density", ylabel="distance to a denser row")
    graph_axes.legend()
    falling = np.sort(gamma)[::-1][: max(30, 3 * len(peaks))]
    colors = ["tab:red" if rank < len(peaks) else "gray" for rank in range(len(falling))]
    gamma_axes.scatter(np.arange(1, len(falling) + 1), falling, s=20, c=colors)
    gamma_axes.set(title="Gamma, in falling order", xlabel="rank", ylabel="density × distance")


def plot_clusters(result: Clustering, vectors: Vectors, path: PathLike) -> None:
    """The clusters and, where the seeder gives them, the decision graph and the gamma plot."""
    has_graph = {"density", "delta", "gamma", "seed_rows"} <= result.details.keys()
    with panels(path, 3 if has_graph else 1) as axes:
        draw_clusters(axes[0], result, vectors)
        if has_graph:
            draw_decision_graph(axes[1], axes[2], result.details)


def _draw_curve(axes: Any, tuning: Tuning) -> None:
    axes.plot(
        [p.nprobe for p in tuning.curve], [p.recall for p in tuning.curve], "o-", label="measured"
    )
    axes.plot(
        tuning.nprobe or 1, tuning.recall, "o", markersize=11, fillstyle="none", label="stored"
    )
    if tuning.target is not None:
        axes.axhline(tuning.target, color="gray", linestyle=":", label="target")
    title = f"Recall on {tuning.measured_on} ({tuning.queries:,})"
    axes.set(title=title, xlabel="lists read (nprobe)", ylabel=f"recall@{tuning.recall_at}")
    axes.legend()


def plot_tuning(tuning: Tuning, path: PathLike) -> None:
    with panels(path) as axes:
        _draw_curve(axes[0], tuning)


def plot_inspection(
    book: Codebook, found: Inspection | None, path: PathLike, tuning: Tuning | None = None
) -> None:
    """List sizes and errors, of the training rows and of new ones, and an index's recall."""
    old = book.statistics
    sizes = {"training rows": old.sizes, "these rows": None if found is None else found.sizes}
    errors = {
        "training": old.distortion,
        "expected": old.expected_distortion,
        "these rows": found and found.distortion,
    }
    if old.distortion is None:
        errors = {"training": old.code_error, "these rows": found and found.code_error}
    bars = {name: error for name, error in errors.items() if error is not None}
    with panels(path, 1 + (old.sizes is not None) + (tuning is not None)) as axes:
        if tuning is not None:
            _draw_curve(axes.pop(), tuning)
        for name, counts in sizes.items():
            if counts is not None:
                axes[0].plot(
                    np.arange(1, len(counts) + 1), np.sort(counts)[::-1] / counts.mean(), label=name
                )
                axes[0].set(
                    title=f"List sizes of {book.factory}",
                    xlabel="lists, largest first",
                    ylabel="rows, relative to an even list",
                )
                axes[0].legend()
        colors = ["tab:orange" if name == "these rows" else "tab:blue" for name in bars]
        axes[-1].bar_label(
            axes[-1].bar(list(bars), list(bars.values()), color=colors), fmt="{:.5g}"
        )
        verdict = ": drifted" if found and found.drifted else ": no drift"
        axes[-1].set(title="Mean squared error" + (verdict if found else ""))
