"""Holding plugins to their contracts, and naming the one that breaks its own."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from vqkit.contracts import ChoosesK, Partition, Refiner, Seeder
from vqkit.engine.rows import Rows
from vqkit.errors import InputError, PluginError
from vqkit.registry.plugins import installed
from vqkit.runtime.run import Run
from vqkit.vectors.space import Space, unit_rows


def _broken(kind: str, plugin: object, fault: str) -> PluginError:
    return PluginError(f"the {kind} {installed().name_of(plugin)} broke its contract: it {fault}")


def checked_partition(kind: str, plugin: object, result: Any, rows: Rows, k: int) -> Partition:
    """A plugin's result, with float32 centers and int32 labels that the kernels can trust."""
    if not isinstance(result, Partition):
        raise _broken(kind, plugin, f"returned {type(result).__name__}, not a Partition")
    try:
        centers, labels = (
            None if a is None else np.asarray(a) for a in (result.centers, result.labels)
        )
        details, history = dict(result.details), [float(value) for value in result.history]
    except (TypeError, ValueError) as error:
        raise _broken(
            kind, plugin, f"returned a Partition with a field of the wrong type: {error}"
        ) from error
    if centers is None and labels is None:
        raise _broken(kind, plugin, "returned neither centers nor labels")
    if centers is not None:
        if centers.shape != (k, rows.dim) or centers.dtype.kind not in "fiu":
            found = f"{centers.dtype} centers of shape {centers.shape}"
            raise _broken(kind, plugin, f"returned {found}, not numbers of shape {(k, rows.dim)}")
        if not (np.abs(centers) <= np.finfo(np.float32).max).all():
            raise _broken(kind, plugin, "returned a center with NaN or infinity")
        centers = np.array(centers, np.float32, order="C")
        centers = unit_rows(centers) if rows.unit_centers else centers
    if labels is not None:
        if labels.shape != (len(rows),) or labels.dtype.kind not in "iu":
            found = f"{labels.dtype} labels of shape {labels.shape}"
            raise _broken(kind, plugin, f"returned {found}, not {len(rows)} whole numbers")
        if labels.min() < 0 or labels.max() >= k:
            found = f"labels from {labels.min()} to {labels.max()}"
            raise _broken(kind, plugin, f"returned {found}, not from 0 to {k - 1}")
        labels = np.array(labels, np.int32)
    if result.tree is not None and not result.tree.is_sound(k, rows.dim):
        raise _broken(kind, plugin, f"returned a tree that doesn't lead every row to {k} clusters")
    return replace(result, centers=centers, labels=labels, details=details, history=history)


def takes_sparse(plugin: object) -> bool:
    return bool(getattr(plugin, "takes_sparse", False))


def _rows_for(plugin: object, rows: Rows) -> Rows:
    """The rows in a form that the plugin takes."""
    if takes_sparse(plugin) or not rows.is_sparse:
        return rows
    return rows.dense(installed().name_of(plugin))


@dataclass(frozen=True)
class _GuardedSeeder:
    seeder: Seeder

    def __getattr__(self, name: str) -> Any:
        return getattr(self.seeder, name)  # whatever else it offers

    def seed(self, rows: Rows, k: int, run: Run) -> Partition:
        rows = _rows_for(self.seeder, rows)
        return checked_partition("seeder", self.seeder, self.seeder.seed(rows, k, run), rows, k)


def refine(refiner: Refiner, rows: Rows, k: int, seeder: Seeder, run: Run) -> Partition:
    """Run a refiner with a seeder, and check what each returns."""
    guarded = seeder if isinstance(seeder, _GuardedSeeder) else _GuardedSeeder(seeder)
    rows = _rows_for(refiner, rows)
    return checked_partition("refiner", refiner, refiner.refine(rows, k, guarded, run), rows, k)


def choose_k(seeder: Seeder, rows: Rows, run: Run) -> int:
    assert isinstance(seeder, ChoosesK)
    k: Any = seeder.choose_k(_rows_for(seeder, rows), run)
    if not (isinstance(k, int | np.integer) and 1 <= k <= len(rows)):
        raise _broken("seeder", seeder, f"chose k = {k!r}, not a number from 1 to {len(rows)}")
    return int(k)


def checked_space(distance: object, space: Any, dim: int) -> Space:
    if not isinstance(space, Space):
        raise _broken("distance", distance, f"returned {type(space).__name__}, not a Space")
    try:
        space.check(dim)
    except InputError as error:
        raise _broken("distance", distance, f"returned a space in which {error}") from None
    return space


def checked_score(score: object, value: Any) -> float:
    if not isinstance(value, int | float | np.integer | np.floating) or np.isnan(value):
        raise _broken("score", score, f"returned {value!r}, not a number")
    return float(value)
