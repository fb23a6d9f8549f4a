from __future__ import annotations

import heapq
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

import vqkit
from vqkit import Array, Partition, Refiner, option
from vqkit_plugins.common.groups import lloyd_in_groups


@dataclass(order=True)
class _Leaf:
    rank: tuple[float, int]
    """Its priority, negated, and its number, which also seeds its split."""
    ids: Array = field(compare=False)
    halves: list[tuple[Array, float]] | None = field(default=None, compare=False)
    """Its split, with each half's squared error, once that has been worked out."""


@dataclass(frozen=True)
class _Start:
    partition: Partition

    def seed(self, rows: vqkit.Rows, k: int, run: vqkit.Run) -> Partition:
        return self.partition


@dataclass(frozen=True)
class Bisecting:
    """Split one cluster in two until there are k. Its time grows with log k."""

    split: Literal["largest", "error"] = option(
        "largest", "which cluster is next: by weight, or by squared error"
    )
    inner: Refiner | None = option(
        None, "the refiner of each split; by default Lloyd, for many splits at once"
    )
    passes: int = option(
        4, "Lloyd's passes for each split, when there is no inner refiner", least=1
    )
    then: Refiner | None = option(None, "a refiner to run over all clusters afterwards")

    seeds_parts = True

    def refine(self, rows: vqkit.Rows, k: int, seeder: vqkit.Seeder, run: vqkit.Run) -> Partition:
        if getattr(self.then, "seeds_parts", False):
            raise vqkit.InputError("bisecting's then must refine all clusters together")
        # Rows stay in random order, so that a cluster's first few are a fair sample of it.
        heap = [_Leaf((-np.inf, 0), run.rng.permutation(len(rows)).astype(np.int32))]
        whole: list[_Leaf] = []  # those that can't be split
        numbers = iter(range(1, 2 * k))
        rows.scorer(k)  # code the rows once, for all splits
        with run.progress("Splitting", k - 1) as advance:
            while heap and len(heap) + len(whole) < k:
                if heap[0].halves is None:
                    # A split doesn't depend on the others, so those that are soon due run together.
                    due = heapq.nsmallest(k - len(heap) - len(whole), heap)
                    due = [
                        leaf
                        for leaf in due
                        if leaf.halves is None and leaf.rank[0] <= due[0].rank[0] / 2
                    ]
                    self._split(rows, k, due, seeder, run)
                leaf = heapq.heappop(heap)
                if not leaf.halves:
                    whole.append(leaf)
                    continue
                for ids, error in leaf.halves:
                    weight = len(ids) if rows.weights is None else float(rows.weights[ids].sum())
                    rank = -(weight if self.split == "largest" else error), next(numbers)
                    heapq.heappush(heap, _Leaf(rank, ids, [] if len(ids) == 1 else None))
                advance()
        labels = np.empty(len(rows), np.int32)
        for label, leaf in enumerate(sorted(heap + whole, key=lambda leaf: leaf.rank[1])):
            labels[leaf.ids] = label
        if self.then is None:
            return Partition(labels=labels)
        return vqkit.refine(self.then, rows, k, _Start(Partition(labels=labels)), run.child("all"))

    def _split(
        self, rows: vqkit.Rows, k: int, leaves: list[_Leaf], seeder: vqkit.Seeder, run: vqkit.Run
    ) -> None:
        if self.inner is None:
            self._split_together(rows, rows.scorer(k), leaves, seeder, run)

        def split_alone(leaf: _Leaf) -> None:
            part, sides = rows.take(leaf.ids), np.zeros(len(leaf.ids), np.int32)
            if self.inner is not None:
                sides = vqkit.refine(
                    self.inner, part, 2, seeder, run.child(leaf.rank[1])
                ).labels_for(part)
            sides = part.fill_empty(sides, 2)
            errors = part.sums(sides, 2).errors
            leaf.halves = (
                [(leaf.ids[sides == side], errors[side]) for side in (0, 1)]
                if np.ptp(sides)
                else []
            )

        run.map(split_alone, [leaf for leaf in leaves if leaf.halves is None])

    def _split_together(
        self,
        rows: vqkit.Rows,
        scorer: vqkit.Scorer,
        leaves: list[_Leaf],
        seeder: vqkit.Seeder,
        run: vqkit.Run,
    ) -> None:
        """Leaves that come out with an empty half are left unsplit."""
        members = [leaf.ids for leaf in leaves]

        def seed(leaf: _Leaf) -> Array:
            part = rows.take(leaf.ids)
            return seeder.seed(part, 2, run.child(leaf.rank[1])).centers_for(part, 2)

        if hasattr(seeder, "seed_pairs"):
            means = seeder.seed_pairs(scorer, members)
        else:
            means = scorer.means_at(np.concatenate(run.map(seed, leaves)))
        groups = np.repeat(np.arange(len(leaves), dtype=np.int32), list(map(len, members)))
        tiles = vqkit.Tiles.grouped(np.concatenate(members), groups, len(leaves))
        clusters, labels = lloyd_in_groups(
            scorer, tiles, means, np.full(len(leaves), 2), self.passes
        )
        sizes, errors = (
            vqkit.cluster_sizes(labels, len(means)),
            clusters.errors / scorer.frame.scale**2,
        )
        halves = np.split(
            vqkit.Tiles.grouped(tiles.ids, labels, len(means)).ids, np.cumsum(sizes)[:-1]
        )
        for i, leaf in enumerate(leaves):
            if sizes[2 * i] and sizes[2 * i + 1]:
                leaf.halves = [(halves[j], errors[j]) for j in (2 * i, 2 * i + 1)]
