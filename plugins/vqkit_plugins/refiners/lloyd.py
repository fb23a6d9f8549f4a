from __future__ import annotations

from dataclasses import dataclass

import vqkit
from vqkit import Partition, option


@dataclass(frozen=True)
class Lloyd:
    """Classic k-means: give each row its exactly nearest center, average, and repeat."""

    passes: int = option(300, "the most passes", least=1)

    takes_sparse = True

    def refine(self, rows: vqkit.Rows, k: int, seeder: vqkit.Seeder, run: vqkit.Run) -> Partition:
        start = seeder.seed(rows, k, run)
        if not rows.is_sparse:
            rows.array()  # every pass reads all rows twice
        centers, history = start.centers_for(rows, k), []
        with run.progress("Training", self.passes) as advance:
            for _ in range(self.passes):
                labels = rows.fill_empty(rows.nearest(centers)[0], k)
                sums = rows.sums(labels, k)
                centers = sums.centers(rows.unit_centers, idle=centers)
                history.append(sums.distortion(centers))
                # Labels may never come to rest, since rounding can swap near ties forever.
                if len(history) > 1 and history[-1] >= history[-2]:
                    break
                advance()
        return Partition(centers, labels, start.details, history)
