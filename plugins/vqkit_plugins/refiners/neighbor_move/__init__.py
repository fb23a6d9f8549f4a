"""The default refiner. docs/architecture.md explains its stages."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

import vqkit
from vqkit import Partition, option
from vqkit_plugins.refiners.neighbor_move.schedule import Schedule


@dataclass(frozen=True)
class NeighborMove:
    """Move rows among neighboring clusters, and centers away from where they aren't needed."""

    passes: int | None = option(
        None, "passes over the rows; by default, until one gains little", least=1
    )

    fits_all_rows = True
    takes_sparse = True

    def refine(self, rows: vqkit.Rows, k: int, seeder: vqkit.Seeder, run: vqkit.Run) -> Partition:
        start = seeder.seed(rows, k, run)
        if k == 1:
            return Partition(labels=np.zeros(len(rows), np.int32), details=start.details)
        scorer = rows.scorer(k)
        means = scorer.means_at(start.centers_for(rows, k))
        labels = vqkit.rough_labels(scorer, means) if start.labels is None else start.labels.copy()
        if not vqkit.cluster_sizes(labels, k).all():
            labels = rows.fill_empty(labels, k)
            means = scorer.means_at(rows.means(labels, k, idle=scorer.centers_at(means)))
        schedule = Schedule(scorer, means, labels, start.established, run)
        schedule.run(self.passes)
        mass = scorer.weights.sum(dtype=np.float64) or len(rows)
        return Partition(
            labels=schedule.labels,
            details={**start.details, "scoring": scorer.name, "neighbors": schedule.around.width},
            history=[max(error, 0.0) / mass / scorer.frame.scale**2 for error in schedule.errors],
        )
