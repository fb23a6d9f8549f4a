from __future__ import annotations

import math
from dataclasses import dataclass

import vqkit
from vqkit import Partition, option


@dataclass(frozen=True)
class KMeansPlusPlus:
    """Draw each center by its squared distance from the others, keeping the best of a few draws."""

    trials: int | None = option(
        None, "draws for each center: 2 + ln k by default, 1 as first published", least=1, most=1024
    )

    takes_sparse = True

    def seed(self, rows: vqkit.Rows, k: int, run: vqkit.Run) -> Partition:
        trials = self.trials or 2 + int(math.log(k))
        coverage, chosen = vqkit.Coverage(rows.scorer(k), trials), []
        with run.progress("Seeding", k) as advance:
            for number in range(k):
                drawn = coverage.draw(run.rng.random(trials if number else 1))
                chosen.append(coverage.add_best(drawn))
                advance()
        return Partition(rows.at(chosen))
