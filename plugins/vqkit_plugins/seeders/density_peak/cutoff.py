"""An exact quantile of the distances of all pairs, without holding them."""

from __future__ import annotations

import math

import numpy as np

import vqkit
from vqkit import Array
from vqkit.kernels import kernel
from vqkit_plugins.common.pairs import Pairs

_PILOT_PAIRS = 1 << 16


@kernel
def _sift(
    distances: Array, first: int, low: float, high: float, kept: Array
) -> tuple[int, int, int, int]:
    """Count the pairs j < first + i: up to `low`, at `high`, between the two, and at 0.

    Those between are written to `kept`.
    """
    below = at_high = count = zeros = 0
    for i in range(len(distances)):
        line = distances[i, : first + i]
        for j in range(len(line)):
            below += line[j] <= low
            at_high += line[j] == high
            zeros += line[j] == 0
        for j in range(len(line)):
            if (line[j] > low) & (line[j] < high):
                kept[count] = line[j]
                count += 1
    return below, at_high, count, zeros


def _bracket(pairs: Pairs, share: float, margin: float, rng: np.random.Generator) -> Array:
    """Two squared distances that very likely lie on both sides of the quantile."""
    values, count = pairs.scorer.values, min(_PILOT_PAIRS, (1 << 21) // pairs.rows.dim + 64)
    first, gap = rng.integers(len(pairs), size=(2, count))
    gaps = values[first] - values[(first + 1 + gap % (len(pairs) - 1)) % len(pairs)]
    pilot = np.concatenate([[-1], np.sort(np.vecdot(gaps, gaps)), [np.inf]])
    middle, half_width = share * count, margin * math.sqrt(share * count) + margin
    places = np.clip([middle - half_width, middle + half_width + 1], 0, len(pilot) - 1)
    low, high = pilot[places.astype(int)]
    return np.array([low * (1 - 1e-5) - 1e-38, high * (1 + 1e-5)], np.float32)


def cutoff_distance(pairs: Pairs, share: float, run: vqkit.Run) -> float:
    """The quantile, interpolated as NumPy does. If copies make it 0, that of the other pairs."""
    total, margin, skipped = len(pairs) * (len(pairs) - 1) // 2, 5.0, 0
    while skipped < total:
        place = skipped + share * (total - skipped - 1)
        low, high = _bracket(pairs, place / total, margin, run.rng)

        def sift(part: slice, low: float = low, high: float = high) -> tuple[Array, Array]:
            distances = pairs.between(pairs.ids[part], pairs.ids[: part.stop])
            kept = np.empty(distances.size, np.float32)
            counts = _sift(distances, part.start, low, high, kept)
            return np.array(counts), kept[: counts[2]].copy()

        counts, kept = zip(*pairs.map(sift, len(pairs), len(pairs), "Cut-off"), strict=True)
        below, at_high, inside, zeros = np.sum(counts, axis=0)
        ranks = np.array([math.floor(place), math.ceil(place)]) - below
        if math.ceil(place) < zeros:
            skipped = zeros
        elif ranks[0] < 0 or ranks[1] >= inside + at_high:
            margin *= 4
        else:
            ordered = np.append(np.sort(np.concatenate(kept)), high)
            ends = np.sqrt(ordered[ranks.clip(max=inside)], dtype=np.float64)
            return float(ends[0] + (place - math.floor(place)) * (ends[1] - ends[0]))
    return 1.0  # all rows are the same, so any width will do
