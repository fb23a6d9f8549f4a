from __future__ import annotations

from dataclasses import dataclass

import vqkit
from vqkit import Partition


@dataclass(frozen=True)
class NoRefiner:
    """Keep what the seeder gives."""

    takes_sparse = True

    def refine(self, rows: vqkit.Rows, k: int, seeder: vqkit.Seeder, run: vqkit.Run) -> Partition:
        return seeder.seed(rows, k, run)
