from __future__ import annotations

import heapq
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np

import vqkit
from vqkit import Array, Partition, Refiner, option

_ROWS_PER_SPLIT = 256  # to place its two centers by. Twice as many gain 0.2%.
# While that takes only milliseconds, splits get more rows, and passes up to convergence.
_ROWS_PER_ROUND, _ROUND_COST = 1 << 14, 3e7  # rows, processor cycles


class _Leaf(NamedTuple):
    rank: float
    """Its priority, negated."""
    number: int
    """It settles ties, and seeds the leaf's split."""
    ids: Array


class _Split(NamedTuple):
    halves: list[tuple[Array, float]]
    """A leaf's rows in two parts, each with its priority. Empty if they can't be parted."""
    centers: Array | None = None


@dataclass(frozen=True)
class _Start:
    partition: Partition

    takes_sparse = True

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
    passes: int | None = option(
        None, "Lloyd's passes for each split, without an inner refiner: 4 to 40, by size", least=1
    )
    then: Refiner | None = option(None, "a refiner to run over all clusters afterwards")

    seeds_parts = True
    takes_sparse = True

    def refine(self, rows: vqkit.Rows, k: int, seeder: vqkit.Seeder, run: vqkit.Run) -> Partition:
        if getattr(self.then, "seeds_parts", False):
            raise vqkit.InputError("bisecting's then must refine all clusters together")
        labels = np.empty(len(rows), np.int32)
        leaves, made = self._grow(rows, k, seeder, run)
        leaves.sort(key=lambda leaf: leaf.number)
        for label, leaf in enumerate(leaves):
            labels[leaf.ids] = label
        if self.then is None:
            return Partition(labels=labels, tree=_tree_of(leaves, made) if made else None)
        return vqkit.refine(self.then, rows, k, _Start(Partition(labels=labels)), run.child("all"))

    def _grow(
        self, rows: vqkit.Rows, k: int, seeder: vqkit.Seeder, run: vqkit.Run
    ) -> tuple[list[_Leaf], dict[int, Array]]:
        """The leaves and, in order, the two centers of each node that was split, by its number."""
        made: dict[int, Array] = {}
        # Rows stay in random order, so that a cluster's first few are a fair sample of it.
        heap = [_Leaf(-np.inf, 0, run.rng.permutation(len(rows)).astype(np.int32))]
        untried = heap.copy()
        whole: list[_Leaf] = []  # those that can't be split
        splits: dict[int, _Split] = {}
        numbers, scorer = iter(range(1, 2 * k)), rows.scorer(k)  # coded once, for all splits
        with run.progress("Splitting", k - 1) as advance:
            while heap and len(heap) + len(whole) < k:
                if heap[0].number not in splits:
                    # A split doesn't depend on the others, so those that are soon due run together.
                    due, room = list[_Leaf](), k - len(heap) - len(whole)
                    while untried and untried[0].rank <= heap[0].rank / 2 and len(due) < room:
                        due.append(heapq.heappop(untried))
                    if self.inner is None:
                        splits |= self._split_together(rows, scorer, due, seeder, run)
                    due = [leaf for leaf in due if leaf.number not in splits]
                    found = run.map(partial(self._split_alone, rows, seeder, run), due)
                    splits.update(zip((leaf.number for leaf in due), found, strict=True))
                leaf = heapq.heappop(heap)
                halves, centers = splits.pop(leaf.number)
                if not halves or centers is None:
                    whole.append(leaf)
                    continue
                made[leaf.number] = centers
                for ids, priority in halves:
                    heapq.heappush(heap, half := _Leaf(-priority, next(numbers), ids))
                    if len(ids) == 1:
                        splits[half.number] = _Split([])
                    else:
                        heapq.heappush(untried, half)
                advance()
        return heap + whole, made

    def _split_alone(
        self, rows: vqkit.Rows, seeder: vqkit.Seeder, run: vqkit.Run, leaf: _Leaf
    ) -> _Split:
        part, sides = rows.take(leaf.ids), np.zeros(len(leaf.ids), np.int32)
        if self.inner is not None:
            made = vqkit.refine(self.inner, part, 2, seeder, run.child(leaf.number))
            sides = made.labels_for(part)
        sides = part.fill_empty(sides, 2)
        sums = part.sums(sides, 2)
        priorities = (sums.masses if self.split == "largest" else sums.errors).tolist()
        halves = [(leaf.ids[sides == side], priorities[side]) for side in (0, 1) if np.ptp(sides)]
        return _Split(halves, sums.centers(rows.unit_centers))

    def _split_together(
        self,
        rows: vqkit.Rows,
        scorer: vqkit.Backend,
        leaves: list[_Leaf],
        seeder: vqkit.Seeder,
        run: vqkit.Run,
    ) -> dict[int, _Split]:
        """Splits by leaf number. Those that come out with an empty half are left out."""
        members, shares = [leaf.ids for leaf in leaves], np.full(len(leaves), 2)

        def seed(leaf: _Leaf) -> Array:
            part = rows.take(leaf.ids)
            return seeder.seed(part, 2, run.child(leaf.number)).centers_for(part, 2)

        takes_rows = getattr(seeder, "takes_sparse", False) or not rows.is_sparse
        if hasattr(seeder, "seed_pairs") and takes_rows:
            means = seeder.seed_pairs(scorer, members)
            if means.shape != (2 * len(leaves), rows.dim):
                raise vqkit.PluginError(f"seed_pairs gave means of the shape {means.shape}")
        else:
            means = scorer.means_at(np.concatenate(run.map(seed, leaves)))
        head = max(_ROWS_PER_SPLIT, _ROWS_PER_ROUND // len(leaves))
        sample = vqkit.Tiles.of_groups([ids[:head] for ids in members])
        affordable = int(_ROUND_COST / len(sample.ids) / scorer.cost(2))
        passes = self.passes or min(40, max(4, affordable))
        means = vqkit.lloyd_in_groups(scorer, sample, means, shares, passes)[0].means
        tiles = vqkit.Tiles.of_groups(members)
        labels = scorer.nearest(scorer.table(means), tiles, vqkit.Candidates.ranges(shares)).labels
        priorities = sizes = vqkit.cluster_sizes(labels, len(means))
        if self.split == "error":
            errors = scorer.clusters(tiles.ids, labels, len(means)).errors
            priorities = errors / scorer.frame.scale**2
        elif rows.weights is not None:
            priorities = np.bincount(labels, rows.weights[tiles.ids], len(means))
        ids = vqkit.Tiles.grouped(tiles.ids, labels, len(means)).ids
        ends = np.cumsum(sizes).tolist()
        parts = [ids[start:stop] for start, stop in pairwise([0, *ends])]
        halves = list(zip(parts, priorities.tolist(), strict=True))
        centers = scorer.centers_at(means)
        return {
            leaf.number: _Split(halves[2 * i : 2 * i + 2], centers[2 * i : 2 * i + 2])
            for i, leaf in enumerate(leaves)
            if 0 < len(parts[2 * i]) < len(leaf.ids)
        }


def _tree_of(leaves: list[_Leaf], made: dict[int, Array]) -> vqkit.Tree:
    """The halves of the j-th split have the numbers 2j + 1 and 2j + 2."""
    places = np.empty(2 * len(made) + 1, np.int32)
    places[list(made)] = np.arange(len(made))
    places[[leaf.number for leaf in leaves]] = -1 - np.arange(len(leaves))
    return vqkit.Tree(np.stack(list(made.values())), places[1:].reshape(-1, 2))
