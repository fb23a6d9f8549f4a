"""The k-means problems inside a quantizer."""

from dataclasses import dataclass, is_dataclass, replace
from typing import Any

import numpy as np

from vqkit.contracts import Refiner, Seeder
from vqkit.engine.rows import Rows
from vqkit.registry import guard
from vqkit.runtime.arrays import Array
from vqkit.runtime.run import Run
from vqkit.vectors.base import ArrayVectors


def _with(plugin: Any, option: str, value: int) -> Any:
    is_open = is_dataclass(plugin) and getattr(plugin, option, 0) is None
    return replace(plugin, **{option: value}) if is_open else plugin


@dataclass(frozen=True)
class Trainer:
    """The caller's plugins, for sub-problems. These are always plain L2."""

    seeder: Seeder
    refiner: Refiner
    quick_passes: int = 0
    """If not 0, PQ tables get this many plain Lloyd passes in place of the plugins."""

    def with_passes(self, passes: int) -> "Trainer":
        """With this many passes and no search by swaps, where the plugins leave that open."""
        return Trainer(_with(self.seeder, "swaps", 0), _with(self.refiner, "passes", passes))

    def centers(self, points: Array, k: int, weights: Array | None, run: Run) -> Array:
        rows = Rows(ArrayVectors(np.ascontiguousarray(points)), run, weights)
        partition = guard.refine(self.refiner, rows, k, self.seeder, run)
        if partition.labels is None:
            return partition.centers_for(rows, k)
        labels = rows.fill_empty(partition.labels, k)
        return (
            partition.centers_for(rows, k) if labels is partition.labels else rows.means(labels, k)
        )
