from __future__ import annotations

from dataclasses import dataclass

import numpy as np

import vqkit
from vqkit import Partition


@dataclass(frozen=True)
class RandomRows:
    """Take k random rows as centers, drawn by weight."""

    def seed(self, rows: vqkit.Rows, k: int, run: vqkit.Run) -> Partition:
        if rows.weights is None:
            return Partition(rows.at(run.rng.choice(len(rows), k, replace=False)))
        arrivals = run.rng.exponential(size=len(rows)) / rows.weights
        return Partition(rows.at(np.argsort(arrivals, kind="stable")[:k]))
