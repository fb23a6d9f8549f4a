from __future__ import annotations

from dataclasses import dataclass

import numpy as np

import vqkit
from vqkit import Partition, option


@dataclass(frozen=True)
class Lloyd:
    """Classic k-means: give each row its exactly nearest center, then average, until
    nothing moves."""

    passes: int = option(300, "the most passes", least=1)

    takes_sparse = True

    def refine(self, rows: vqkit.Rows, k: int, seeder: vqkit.Seeder, run: vqkit.Run) -> Partition:
        start = seeder.seed(rows, k, run)
        if not rows.is_sparse:
            rows.array()  # every pass reads all rows twice
        centers, labels, history = start.centers_for(rows, k), np.full(len(rows), -1), []
        with run.progress("Training", self.passes) as advance:
            for _ in range(self.passes):
                previous, nearest = labels, rows.nearest(centers)[0]
                labels = rows.fill_empty(nearest, k)
                sums = rows.sums(labels, k)
                centers = sums.centers(rows.unit_centers, idle=centers)
                history.append(sums.distortion(centers))
                # Rounding can swap near ties forever, so no gain also counts as converged.
                if len(history) > 1 and (
                    np.array_equal(labels, previous) or history[-1] >= history[-2]
                ):
                    break
                advance()
        return Partition(centers, labels, start.details, history)
