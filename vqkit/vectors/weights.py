"""Rows' weights: reading and checking them."""

from typing import Any

import numpy as np

from vqkit.errors import InputError
from vqkit.runtime.arrays import Array
from vqkit.runtime.run import Run
from vqkit.vectors.base import Vectors
from vqkit.vectors.values import row_values


def normalized_weights(weights: Array) -> Array:
    """Float32 weights scaled by a power of two, so that the largest is near 1."""
    largest = float(weights.max())
    if not largest:
        return np.ones(len(weights), np.float32)
    return np.asarray(np.ldexp(weights, -np.frexp(largest)[1]), np.float32)


def checked_weights(given: Any, vectors: Vectors, run: Run) -> Array | None:
    if given is None:
        return None
    weights = row_values(vectors, given, "weights", run.memory)
    run.memory.reserve(4 * len(weights), f"keeping {len(weights):,} weights")
    if weights.dtype.kind not in "fiub":
        try:
            weights = weights.astype(np.float64)
        except (ValueError, TypeError) as error:
            raise InputError(f"weights must be numbers: {error}") from error
    bad = ~(np.isfinite(weights) & (weights >= 0))
    if bad.any():
        row = int(bad.argmax())
        raise InputError(
            f"the weight of row {row} is {weights[row]}, but weights are finite and not negative"
        )
    if not weights.any():
        raise InputError("all weights are 0")
    return normalized_weights(weights.astype(np.float64))
