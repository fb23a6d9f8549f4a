"""The default refiner. docs/architecture.md explains its stages."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

import vqkit
from vqkit import Partition, option
from vqkit_plugins.refiners.neighbor_move.plan import make_plan
from vqkit_plugins.refiners.neighbor_move.search import search
from vqkit_plugins.refiners.neighbor_move.settle import Settler
from vqkit_plugins.refiners.neighbor_move.stream import stream


@dataclass(frozen=True)
class NeighborMove:
    """Move rows among neighboring clusters, and centers away from where they aren't needed."""

    passes: int | None = option(None, "passes over the rows; by default, measured", least=1)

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
        shuffled = run.rng.permutation(len(rows)).astype(np.int32)
        plan = make_plan(scorer, means, labels, shuffled, self.passes, start.established)

        errors: list[float] = []
        around = plan.around
        if plan.streamed:
            labels, errors, around = stream(scorer, means, labels, shuffled, plan, run)
        settler = Settler(scorer, k, around)
        state = settler.start(labels, means)
        errors += settler.settle(state, plan.settled)
        if plan.searched:
            state = search(settler, state, plan.searched, run.rng)
            errors.append(state.error)

        to_distortion = 1 / (state.clusters.masses.sum() * scorer.frame.scale**2)
        facts = {"scoring": "int8" if scorer.coded else "float32", "neighbors": plan.around.width}
        return Partition(
            labels=state.labels,
            details={**start.details, **facts},
            history=[max(error, 0.0) * to_distortion for error in errors],
        )
