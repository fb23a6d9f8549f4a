"""Contract checks for plugin authors. Call one from a test: it raises if the plugin is at fault."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

import vqkit
from vqkit.registry.plugins import installed
from vqkit.runtime.arrays import Array


def _blobs(count: int = 240, dim: int = 5) -> tuple[Array, Array]:
    rng = np.random.default_rng(0)
    classes = rng.integers(4, size=count)
    rows = 1 + 10 * np.eye(dim)[classes] + rng.normal(size=(count, dim))
    return rows.astype(np.float32), classes


@contextmanager
def _case(description: str) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore", category=vqkit.EmptyClusterWarning):
            yield
    except Exception as error:
        error.add_note(f"The contract check that failed: {description}.")
        raise


def _require(holds: Any, fault: str) -> None:
    if not holds:
        raise AssertionError(fault)


def _check_clustering(**plugins: Any) -> None:
    """The core checks every result's shape and range. These are the inputs that break plugins."""
    rows, _ = _blobs()
    awkward = {
        "k = 1": (rows, 1),
        "as many clusters as rows": (rows[:6], 6),
        "one column": (rows[:, :1], 3),
        "fewer distinct rows than k": (np.repeat(rows[:2], 20, axis=0), 4),
        "all rows the same": (np.ones((30, 3), np.float32), 2),
        "rows far from the origin": (rows + np.float32(1e4), 4),
    }
    for description, (data, k) in awkward.items():
        with _case(description):
            result = vqkit.cluster(data, k, **plugins)
            _require(np.isfinite(result.distortion), "the distortion isn't finite")
    weights = np.random.default_rng(1).uniform(0.1, 3, len(rows))
    own = plugins.get("distance")
    for distance in [own] if own else ["l2", "cosine", "inner-product"]:
        with _case(f"weighted rows under {distance}"):
            given = rows.copy()
            options: dict[str, Any] = plugins | {"distance": distance, "weights": weights}
            one, other = (vqkit.cluster(given, 4, seed=7, threads=n, **options) for n in (1, 3))
            _require(np.array_equal(given, rows), "the caller's array was changed")
            same = (one.labels == other.labels).all() and (one.centers == other.centers).all()
            _require(same, "one seed gave two results: use run.rng, and run.child in run.map")


def check_seeder(seeder: Any) -> None:
    """Check a seeder, given by name or as an object."""
    for refiner in ("none", "lloyd", "neighbor-move"):
        _check_clustering(seeder=seeder, refiner=refiner)


def check_refiner(refiner: Any) -> None:
    """Check a refiner, with seeders that give centers, labels and both, and with weights."""
    rows, _ = _blobs()
    for seeder in ("random", "random-label", "hierarchical"):
        _check_clustering(seeder=seeder, refiner=refiner)
    with _case("refining a random start"):
        before, after = (
            vqkit.cluster(rows, 4, "random-label", plugin).distortion
            for plugin in ("none", refiner)
        )
        _require(
            after <= before * (1 + 1e-6), f"the distortion rose from {before:.4g} to {after:.4g}"
        )
    with _case("rows of uneven weight"):
        _check_weights_count(refiner)


@dataclass(frozen=True)
class _EvenSlices:
    """A start that takes no account of weights: equal slices along the first column."""

    def seed(self, rows: vqkit.Rows, k: int, run: vqkit.Run) -> vqkit.Partition:
        points = rows.array()
        labels = np.argsort(np.argsort(points[:, 0])) * k // len(rows)
        return vqkit.Partition(np.array([points[labels == j].mean(axis=0) for j in range(k)]))


def _check_weights_count(refiner: Any) -> None:
    """Weights that rise steeply along a line must draw the centers to its heavy end."""
    line = np.linspace(0, 1, 400, dtype=np.float32) ** np.float32(1.2)
    vectors, weights = vqkit.open_vectors(np.c_[line, line]), np.exp(10 * line)
    plugin = installed().resolve("refiner", refiner)
    with vqkit.Run() as run:
        weighted, plain = vqkit.Rows(vectors, run, weights), vqkit.Rows(vectors, run)
        start = _EvenSlices().seed(plain, 4, run)
        told, untold = (
            vqkit.refine(plugin, rows, 4, _EvenSlices(), run.child(0)) for rows in (weighted, plain)
        )
        at_start, with_weights, without = (
            np.average(weighted.nearest(found.centers_for(weighted, 4))[1], weights=weights)
            for found in (start, told, untold)
        )
    _require(
        with_weights < 0.9 * without or with_weights == at_start,  # one may leave the start alone
        f"the weighted distortion is {with_weights:.4g}, and {without:.4g} if the refiner is given"
        " no weights. Use rows.weights, or rows.means and rows.sums, which do",
    )


def check_distance(distance: Any) -> None:
    """Check a distance, also inside a faiss index."""
    _check_clustering(distance=distance)
    rows, _ = _blobs()
    with _case("searching an index"):
        index = vqkit.build(rows, "IVF4,Flat", distance=distance)
        assert index.codebook is not None
        space, values = index.codebook.space, index.search(rows[:20], 1, nprobe=4)[0][:, 0]
        points = space.apply(rows).astype(np.float64)
        best = (points[:20] @ points.T).max(axis=1) if space.inner_product else np.zeros(20)
        _require(
            np.allclose(values, best, atol=1e-4 * np.square(points).max()),
            "faiss ranks otherwise than the space",
        )


def check_score(score: Any) -> None:
    """Check a score, with classes that are numbers and that are text."""
    rows, classes = _blobs()
    for k in (1, 4, 9):
        with _case(f"scoring {k} clusters"):
            result = vqkit.cluster(rows, k)
            renamed = np.array(["d", "c", "b", "a"])[classes]
            _require(
                np.isclose(result.score(score, classes), result.score(score, renamed)),
                "the score depends on the classes' names",
            )
