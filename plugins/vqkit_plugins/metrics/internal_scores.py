"""The scores that need no classes."""

from __future__ import annotations

from dataclasses import dataclass

import vqkit
from vqkit import Array


@dataclass(frozen=True)
class Distortion:
    """The mean squared distance from a row to its center. Lower is better."""

    def score(self, result: vqkit.ClusteringView, truth: Array | None) -> float:
        return result.distortion


@dataclass(frozen=True)
class Imbalance:
    """How many times more rows a query reads than with even lists. 1 is best."""

    def score(self, result: vqkit.ClusteringView, truth: Array | None) -> float:
        return float(len(result.sizes) * ((result.sizes / result.sizes.sum()) ** 2).sum())
