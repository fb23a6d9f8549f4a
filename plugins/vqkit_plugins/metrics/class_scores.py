"""The scores that compare clusters with known classes, from their contingency table."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

import vqkit
from vqkit import Array
from vqkit_plugins.metrics.matching import best_matching

_LARGEST_MATCHING = 1 << 26  # cells


class _Table:
    """The cells that aren't empty: `counts[i]` rows are in `clusters[i]` and `classes[i]`."""

    def __init__(self, labels: Array, truth: Array) -> None:
        width = int(truth.max()) + 1
        cells, counts = np.unique(labels.astype(np.int64) * width + truth, return_counts=True)
        self.clusters, self.classes = np.divmod(cells, width)
        self.counts, self.n = counts.astype(np.float64), len(labels)
        self.cluster_sizes = np.bincount(self.clusters, self.counts)
        self.class_sizes = np.bincount(self.classes, self.counts)

    def pairs(self) -> tuple[float, float, float, float]:
        """The pairs of rows that are together in both, in a cluster, in a class, and in all."""
        sizes = self.counts, self.cluster_sizes, self.class_sizes, np.array([float(self.n)])
        both, clusters, classes, total = (float((size * (size - 1)).sum() / 2) for size in sizes)
        return both, clusters, classes, total

    def entropy(self, sizes: Array) -> float:
        shares = sizes[sizes > 0] / self.n
        return float(-(shares * np.log(shares)).sum())


def _ratio(part: float, whole: float) -> float:
    """Where there is nothing to get wrong, the score is perfect."""
    return part / whole if whole else 1.0


class _ClassScore:
    needs_truth = True

    def score(self, result: vqkit.ClusteringView, truth: Array | None) -> float:
        if truth is None:
            raise vqkit.InputError(
                "this score needs each row's class: give truth, or --label-column"
            )
        return self._of(_Table(result.labels, truth))

    def _of(self, table: _Table) -> float:
        raise NotImplementedError


@dataclass(frozen=True)
class Entropy(_ClassScore):
    """How mixed the classes are within clusters, from 0 to 1. Lower is better."""

    def _of(self, table: _Table) -> float:
        mixed = max(0.0, table.entropy(table.counts) - table.entropy(table.cluster_sizes))
        return mixed / float(np.log(max(2, len(table.class_sizes))))


@dataclass(frozen=True)
class FMeasure(_ClassScore):
    """Each class's best F1 with any cluster, averaged by class size."""

    def _of(self, table: _Table) -> float:
        best = np.zeros(len(table.class_sizes))
        together = table.class_sizes[table.classes] + table.cluster_sizes[table.clusters]
        np.maximum.at(best, table.classes, 2 * table.counts / together)
        return float((best * table.class_sizes).sum() / table.n)


@dataclass(frozen=True)
class Rand(_ClassScore):
    """The share of pairs of rows on which clusters and classes agree."""

    def _of(self, table: _Table) -> float:
        both, clusters, classes, total = table.pairs()
        return _ratio(total + 2 * both - clusters - classes, total)


@dataclass(frozen=True)
class AdjustedRand(_ClassScore):
    """The Rand index, scaled so that chance gives 0."""

    def _of(self, table: _Table) -> float:
        both, clusters, classes, total = table.pairs()
        chance = clusters * (classes / (total or 1))
        return _ratio(both - chance, (clusters + classes) / 2 - chance)


@dataclass(frozen=True)
class Jaccard(_ClassScore):
    """Of the pairs of rows that share a cluster or a class, the share that share both."""

    def _of(self, table: _Table) -> float:
        both, clusters, classes, _ = table.pairs()
        return _ratio(both, clusters + classes - both)


@dataclass(frozen=True)
class Nmi(_ClassScore):
    """Mutual information, over the mean of the two entropies."""

    def _of(self, table: _Table) -> float:
        apart = table.entropy(table.cluster_sizes) + table.entropy(table.class_sizes)
        return _ratio(max(0.0, apart - table.entropy(table.counts)), apart / 2)


@dataclass(frozen=True)
class Accuracy(_ClassScore):
    """The share of rows that are right when clusters and classes are best matched one to one."""

    def _of(self, table: _Table) -> float:
        shape = len(table.cluster_sizes), len(table.class_sizes)
        if shape[0] * shape[1] > _LARGEST_MATCHING:
            raise vqkit.InputError(
                f"accuracy takes {_LARGEST_MATCHING:,} pairs of a cluster and a class at"
                f" most, not {shape[0]:,} × {shape[1]:,}"
            )
        counts = np.zeros(shape)
        counts[table.clusters, table.classes] = table.counts
        return best_matching(counts) / table.n
