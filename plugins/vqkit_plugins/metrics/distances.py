"""The distances that have nothing to fit."""

from __future__ import annotations

from dataclasses import dataclass

import vqkit
from vqkit import Array


@dataclass(frozen=True)
class L2:
    """Euclidean distance."""

    def fit(self, vectors: vqkit.Vectors, weights: Array | None, run: vqkit.Run) -> vqkit.Space:
        return vqkit.Space()


@dataclass(frozen=True)
class Cosine:
    """The angle between rows. Rows and centers get length 1, and a zero row stays zero."""

    def fit(self, vectors: vqkit.Vectors, weights: Array | None, run: vqkit.Run) -> vqkit.Space:
        return vqkit.Space(normalize=True, unit_centers=True, inner_product=True)


@dataclass(frozen=True)
class InnerProduct:
    """The largest inner product. Rows keep their length, and centers get length 1."""

    def fit(self, vectors: vqkit.Vectors, weights: Array | None, run: vqkit.Run) -> vqkit.Space:
        return vqkit.Space(unit_centers=True, inner_product=True)
