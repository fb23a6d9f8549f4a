"""Density peaks (Rodriguez and Laio, 2014)."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np

import vqkit
from vqkit import Array, Partition, option
from vqkit_plugins.common.pairs import Pairs, max_rows_option
from vqkit_plugins.seeders.density_peak.cutoff import cutoff_distance
from vqkit_plugins.seeders.density_peak.graph import DecisionGraph


@dataclass(frozen=True)
class DensityPeak:
    """Take the rows that are dense and far from any denser row. It can also choose k."""

    kernel: Literal["gaussian", "cutoff"] = option("gaussian", "how near rows add to a density")
    cutoff: float = option(
        0.02, "the quantile of all distances that is the kernel's width", least=1e-6, most=1
    )
    max_rows: int = max_rows_option()

    def _graph(self, rows: vqkit.Rows, k: int, run: vqkit.Run) -> DecisionGraph:
        key = self, min(len(rows), max(self.max_rows, 2 * k))
        if key not in rows.cache:
            pairs = Pairs(rows, key[1], run)
            cutoff = cutoff_distance(pairs, self.cutoff, run)
            rows.cache[key] = DecisionGraph(pairs, cutoff, self.kernel == "gaussian")
        graph: DecisionGraph = rows.cache[key]
        return graph

    def choose_k(self, rows: vqkit.Rows, run: vqkit.Run) -> int:
        """The k from 2 to half the rows after which density times distance falls most steeply."""
        gamma = np.sort(self._graph(rows, 1, run).gamma)[::-1]
        gamma = gamma[: len(gamma) // 2 + 1]
        if np.count_nonzero(gamma) < 3:
            return max(1, int(np.count_nonzero(gamma)))
        gamma = gamma[gamma > 0]  # copies of denser rows would give an infinite fall
        return int((gamma[1:-1] / gamma[2:]).argmax()) + 2

    def seed(self, rows: vqkit.Rows, k: int, run: vqkit.Run) -> Partition:
        graph = self._graph(rows, k, run)
        pairs, peaks = graph.pairs, graph.peaks(k)
        labels, scale = graph.labels(peaks), pairs.scorer.frame.scale
        details: dict[str, Array | float | str] = {
            **pairs.details,
            "seed_rows": pairs.source_rows(peaks),
            "cutoff_distance": graph.cutoff / scale,
            "density": graph.density,
            "delta": graph.delta / scale,
            "gamma": graph.gamma / scale,
            "halo": graph.halo(labels, k),
        }
        if pairs.sample is not None:
            details["sampled_rows"] = pairs.sample
        return Partition(pairs.rows.at(peaks), labels if pairs.sample is None else None, details)
