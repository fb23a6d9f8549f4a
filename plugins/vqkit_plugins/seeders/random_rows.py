from __future__ import annotations

from dataclasses import dataclass

import vqkit
from vqkit import Partition


@dataclass(frozen=True)
class RandomRows:
    """Take k random rows as centers, drawn by weight."""

    takes_sparse = True

    def seed(self, rows: vqkit.Rows, k: int, run: vqkit.Run) -> Partition:
        if rows.weights is None:
            return Partition(rows.at(run.rng.choice(len(rows), k, replace=False)))
        return Partition(rows.at(vqkit.draw_distinct(rows.weights, k, run.rng)))
