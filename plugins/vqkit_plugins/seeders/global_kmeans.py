from __future__ import annotations

from dataclasses import dataclass

import numpy as np

import vqkit
from vqkit import Array, Partition
from vqkit_plugins.common.growth import (
    Growth,
    Solution,
    affordable_candidates,
    candidates_option,
    grow,
)
from vqkit_plugins.common.pairs import Pairs, max_rows_option

_EXACT_WORK = 5e10
_FEW_CANDIDATES = 32  # their solutions are kept, since running the best again would be felt


@dataclass(frozen=True)
class GlobalKMeans:
    """Try every row as the next center, run Lloyd, and keep the least error (Likas, 2003)."""

    max_rows: int = max_rows_option()
    candidates: int | None = candidates_option()

    def seed(self, rows: vqkit.Rows, k: int, run: vqkit.Run) -> Partition:
        pairs = Pairs(rows, max(self.max_rows, 2 * k), run)

        def choose(growth: Growth, errors: Array, tried: Array) -> tuple[int, Solution | None]:
            kept: dict[int, Solution] = {}

            def try_row(row: int) -> float:
                change, solution = growth.with_row(row)
                if len(tried) <= _FEW_CANDIDATES:
                    kept[row] = solution
                return change

            parts = vqkit.spans(len(tried), 1 + len(tried) // 256)
            blocks = [tried[part].tolist() for part in parts]
            changes = np.concatenate(run.map(lambda rows: run.map(try_row, rows), blocks))
            # Many rows lead to the same solution, by sums that differ in their last digits.
            row = int(tried[np.argmax(changes <= changes.min() + 1e-10 * abs(changes.min()))])
            return row, kept.get(row)

        candidates = self.candidates or affordable_candidates(pairs, k, _EXACT_WORK)
        return grow(pairs, k, candidates, choose, run)
