from __future__ import annotations

from dataclasses import dataclass

import vqkit
from vqkit import Partition


@dataclass(frozen=True)
class RandomLabel:
    """Deal the rows to the clusters at random. No center is searched for."""

    takes_sparse = True

    def seed(self, rows: vqkit.Rows, k: int, run: vqkit.Run) -> Partition:
        return Partition(labels=run.rng.permutation(len(rows)) % k)
