"""What a codebook remembers of its training data, to compare new data with."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from vqkit.runtime.arrays import Array

if TYPE_CHECKING:
    from vqkit.engine.sums import Sums


@dataclass(frozen=True, eq=False)
class Statistics:
    sizes: Array | None = None
    """The training rows in each list."""
    distortion: float | None = None
    """Their mean squared distance from their center."""
    expected_distortion: float | None = None
    """The same for new rows of their kind, estimated by leaving each row out of its center."""
    code_error: float | None = None
    """The mean squared error of encoding and decoding, for codebooks with PQ or RQ tables."""

    @classmethod
    def of_clusters(cls, sums: Sums, sizes: Array, centers: Array) -> Statistics:
        distortion, shared = sums.distortion(centers), sizes > 1
        left_out = sums.errors[shared] * ((sizes[shared] / (sizes[shared] - 1)) ** 2 - 1)
        expected = (distortion * sums.masses.sum() + left_out.sum()) / (
            sums.masses[shared].sum() or np.inf
        )
        return cls(sizes, distortion, max(distortion, float(expected)))
