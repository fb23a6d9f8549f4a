from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

import vqkit
from vqkit import Array, Partition, option
from vqkit.kernels import kernel
from vqkit_plugins.common.growth import Growth, affordable_candidates, grow
from vqkit_plugins.common.pairs import Pairs, max_rows_option
from vqkit_plugins.seeders.hierarchical import Hierarchical

_EXACT_WORK = 1.5e12
_ROWS_PER_GROUP = 10
_FIRST_TRIED = 64


@dataclass(frozen=True)
class FastGlobalKMeans:
    """Add centers one at a time, at the row that lowers the error most by itself, then run
    Lloyd."""

    max_rows: int = max_rows_option()
    candidates: int | None = option(
        None, "rows tried for each center: by default all, unless that takes minutes", least=1
    )

    def seed(self, rows: vqkit.Rows, k: int, run: vqkit.Run) -> Partition:
        pairs = Pairs(rows, max(self.max_rows, 2 * k), run)
        candidates = self.candidates or affordable_candidates(pairs, k, _EXACT_WORK)
        return grow(pairs, k, candidates, _Chooser(pairs, run), run)


@kernel
def _add_gains(distances: Array, errors: Array, weights: Array, gains: Array) -> None:
    """gains[i] = Σ_j w_j max(errors[j] - distances[i, j], 0)."""
    for i in range(len(distances)):
        total = 0.0
        for j in range(distances.shape[1]):
            saved = errors[j] - distances[i, j]
            total += weights[j] * (saved if saved > 0 else np.float32(0))
        gains[i] = total


@kernel
def _add_bounds(distances: Array, groups: Array, bounds: Array) -> None:
    """Upper bounds on the gains, from the squared distances to small groups of rows.

    Within a group, what row j saves is linear in j's offset from the group's mean. So its mean
    and a bound on its spread are known, and they bound its positive part (Scarf, 1958).
    Beyond the group's reach, none of its rows saves anything.
    """
    masses, mean_savings, spreads, widths, reaches = (
        groups[0],
        groups[1],
        groups[2],
        groups[3],
        groups[4],
    )
    for i in range(len(distances)):
        total = np.float32(0)
        for g in range(distances.shape[1]):
            mean = mean_savings[g] - distances[i, g]
            spread = spreads[g] + np.float32(2) * widths[g] * np.sqrt(distances[i, g])
            twice = masses[g] * (mean + np.sqrt(mean * mean + spread * spread))
            total += twice if distances[i, g] < reaches[g] else np.float32(0)
        bounds[i] = total / 2


class _Chooser:
    """Finds the row of greatest gain, computing in full only the gains that could be it."""

    def __init__(self, pairs: Pairs, run: vqkit.Run) -> None:
        self._pairs, self._run = pairs, run

    def __call__(self, growth: Growth, errors: Array, tried: Array) -> int:
        pairs = self._pairs
        if len(tried) <= 1024 or not 1e-15 < errors.max() < 1e15:
            return int(tried[self._gains(errors, tried, lambda _: pairs.ids).argmax()])
        (labels, _, means, _), groups = self._groups, self._describe_groups(errors)
        table, bounds = pairs.scorer.off_sphere().table(means), np.empty(len(tried))

        def bound(part: slice) -> None:
            _add_bounds(pairs.scorer.distances(table, tried[part]), groups, bounds[part])

        def within_reach(rows: Array) -> Array:
            return np.asarray(
                pairs.ids[(pairs.scorer.distances(table, rows) < groups[-1]).any(axis=0)[labels]]
            )

        pairs.map(bound, len(tried), len(means))
        # Bounds are loosest for some outliers, so the rows tried first are spread over the top.
        promising = tried[np.argsort(-bounds)[: len(tried) // 4 : len(tried) // 4 // _FIRST_TRIED]]
        tried = tried[bounds * 1.001 >= self._gains(errors, promising, within_reach).max()]
        tried = tried[np.argsort(labels[tried], kind="stable")]  # so that a block's rows are near
        gains = self._gains(errors, tried, within_reach)
        return int(tried[gains >= gains.max() * (1 - 1e-12)].min())

    def _gains(self, errors: Array, tried: Array, served: Callable[[Array], Array]) -> Array:
        """`served(rows)` lists the rows that any of these could be nearer to."""
        pairs, gains = self._pairs, np.empty(len(tried))

        def add(part: slice) -> None:
            near = served(tried[part])
            _add_gains(
                pairs.between(tried[part], near), errors[near], pairs.weights[near], gains[part]
            )

        pairs.map(add, len(tried), len(pairs))
        return gains

    @cached_property
    def _groups(self) -> tuple[Array, Array, Array, Array]:
        """Each row's group and squared distance from its mean, and each group's mean and width."""
        pairs, scorer = self._pairs, self._pairs.scorer
        count = len(pairs) // _ROWS_PER_GROUP
        labels = (
            Hierarchical().seed(pairs.rows, count, self._run.child("groups")).labels_for(pairs.rows)
        )
        means, masses, _ = scorer.clusters(pairs.ids, labels, count)
        offsets = scorer.points(pairs.ids) - means[labels]
        weighted = offsets * np.sqrt(scorer.weights_of(pairs.ids) / masses[labels])[:, None]
        members = np.split(
            weighted[np.argsort(labels)], np.cumsum(np.bincount(labels, minlength=count))[:-1]
        )
        # The variance along any direction is at most the covariance's Frobenius norm.
        products = (
            rows @ rows.T if len(rows) < rows.shape[1] else rows.T @ rows for rows in members
        )
        return (
            labels,
            np.vecdot(offsets, offsets),
            means,
            np.array([np.vdot(p, p) for p in products]) ** 0.25,
        )

    def _describe_groups(self, errors: Array) -> Array:
        """What `_add_bounds` needs to know of each group."""
        pairs, (labels, radii, means, widths) = self._pairs, self._groups
        masses = np.bincount(labels, pairs.weights, len(means))
        savings, shares = errors - radii, pairs.weights / masses[labels]
        mean_savings = np.bincount(labels, shares * savings, len(means))
        spreads = np.sqrt(
            np.bincount(labels, shares * (savings - mean_savings[labels]) ** 2, len(means))
        )
        reaches = np.zeros(len(means))
        np.maximum.at(reaches, labels, np.sqrt(radii) + np.sqrt(errors))
        return np.array([masses, mean_savings, spreads, widths, 1.0001 * reaches**2], np.float32)
