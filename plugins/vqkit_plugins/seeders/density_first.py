from __future__ import annotations

from dataclasses import dataclass

import numpy as np

import vqkit
from vqkit import Array, Partition
from vqkit.kernels import kernel
from vqkit_plugins.common.pairs import Pairs, max_rows_option


@dataclass(frozen=True)
class DensityFirst:
    """Start at the densest row, then add dense rows that lie far from those chosen (Liang)."""

    max_rows: int = max_rows_option()

    def seed(self, rows: vqkit.Rows, k: int, run: vqkit.Run) -> Partition:
        pairs = Pairs(rows, max(self.max_rows, 2 * k), run)
        totals = _distance_sums(pairs, pairs.weights.astype(np.float64))
        shares = np.divide(pairs.weights, totals, out=np.zeros(len(pairs)), where=totals > 0)
        chosen = [int(_distance_sums(pairs, shares).argmin())]

        nearest = pairs.between(np.array(chosen, np.int32))[0]
        to_chosen = np.sqrt(nearest, dtype=np.float64)
        claims = _claims(pairs, pairs.ids, np.zeros_like(nearest), nearest)
        with run.progress("Seeding", k - 1) as advance:
            for _ in range(k - 1):
                mass, spread, others = claims.T
                with np.errstate(divide="ignore", invalid="ignore"):
                    looseness = np.where(others > 0, spread / (mass * to_chosen), np.inf)
                chosen.append(int(looseness.argmin() if others.any() else nearest.argmax()))
                distances = pairs.between(np.array(chosen[-1:], np.int32))[0]
                to_chosen += np.sqrt(distances, dtype=np.float64)
                # Only the rows that the new center takes can be lost to a candidate.
                taken = pairs.ids[distances < nearest]
                claims -= _claims(pairs, taken, distances[taken], nearest[taken])
                nearest[taken] = distances[taken]
                advance()
        details = {**pairs.details, "seed_rows": pairs.source_rows(chosen)}
        return Partition(pairs.rows.at(chosen), details=details)


@kernel
def _add_distances(distances: Array, weights: Array, sums: Array) -> None:
    for i in range(len(distances)):
        total = 0.0
        for j in range(distances.shape[1]):
            total += weights[j] * np.sqrt(distances[i, j])
        sums[i] = total


def _distance_sums(pairs: Pairs, weights: Array) -> Array:
    sums = np.empty(len(pairs))

    def add(part: slice) -> None:
        _add_distances(pairs.between(pairs.ids[part]), weights, sums[part])

    pairs.map(add, len(pairs), len(pairs), "Densities")
    return sums


@kernel
def _add_claims(distances: Array, low: Array, high: Array, weights: Array, claims: Array) -> None:
    for i in range(len(distances)):
        mass = spread = others = 0.0
        for j in range(distances.shape[1]):
            within = np.float32((distances[i, j] >= low[j]) & (distances[i, j] < high[j]))
            mass += within * weights[j]
            spread += within * weights[j] * np.sqrt(distances[i, j])
            others += np.float64(within * np.float32(distances[i, j] > 0))
        claims[i, 0], claims[i, 1], claims[i, 2] = mass, spread, others


def _claims(pairs: Pairs, rows: Array, low: Array, high: Array) -> Array:
    """For each candidate, over the rows whose squared distance from it is from `low` up to `high`:
    their weight, the sum of their distances, and how many aren't copies of it."""
    claims, weights = np.zeros((len(pairs), 3)), pairs.weights[rows]

    def add(part: slice) -> None:
        _add_claims(pairs.between(pairs.ids[part], rows), low, high, weights, claims[part])

    pairs.map(add, len(pairs), len(rows))
    return claims
