"""Distances between all pairs of rows, a block at a time, so that no n × n matrix is held."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

import vqkit
from vqkit import Array, option
from vqkit.kernels import LANES

Value = TypeVar("Value")


def max_rows_option() -> int:
    return option(20_000, "with more rows than this, a seeded sample of this many is used", least=2)


class Pairs:
    """The rows, or a sample of them if there are more than `most`. Distances are squared."""

    def __init__(self, rows: vqkit.Rows, most: int, run: vqkit.Run) -> None:
        self.sample: Array | None = None
        self.details: dict[str, Any] = {}
        if len(rows) > most:
            self.sample = np.sort(run.rng.choice(len(rows), most, replace=False))
            self.details["sampled"] = f"seeded from {most:,} of {len(rows):,} rows"
            rows = rows.take(self.sample)
        self.rows, self.scorer, self._run = rows, rows.float_scorer, run
        self.ids = np.arange(len(rows), dtype=np.int32)
        weights = np.ones(len(rows)) if rows.weights is None else rows.weights.astype(np.float64)
        self.weights = (weights / weights.mean()).astype(np.float32)
        """With a mean of 1."""
        self._table = self.scorer.off_sphere().table(self.scorer.points(self.ids))

    def __len__(self) -> int:
        return len(self.ids)

    def source_rows(self, ids: Array | list[int]) -> Array:
        """Row numbers of the sample as those of all the rows."""
        return np.asarray(ids) if self.sample is None else self.sample[ids]

    def between(self, lines: Array, columns: Array | None = None) -> Array:
        return self.scorer.distances(self._table, lines, columns)

    def map(
        self, task: Callable[[slice], Value], lines: int, columns: int, title: str | None = None
    ) -> list[Value]:
        """Run a task for each block of lines whose distances to so many columns fit in cache."""
        blocks = vqkit.spans(lines, LANES * max(2, (1 << 13) // max(1, columns)))
        return self._run.map(task, blocks, title)

    def draw(self, errors: Array, count: int) -> Array:
        """Distinct rows, in ascending order, drawn in proportion to their weighted error."""
        drawn = vqkit.draw_distinct(errors * self.weights, count, self._run.rng)
        return np.sort(drawn).astype(np.int32)
