"""A step of beam search for residual quantizers."""

import numpy as np

from vqkit.kernels.jit import kernel
from vqkit.kernels.least import insert_sorted
from vqkit.runtime.arrays import Array


@kernel
def extend_beams(beams: Array, centers: Array, distances: Array, extended: Array) -> None:
    """Fill `extended[i]` with the least differences of a residual in `beams[i]` and a center.

    `distances[i]` holds their squared lengths, residual by residual.
    """
    width = extended.shape[1]
    least, picks = np.empty(width, np.float32), np.empty(width, np.int64)
    for i in range(len(beams)):
        for place in range(width):
            least[place], picks[place] = np.inf, 0
        worst = np.float32(np.inf)
        for pair in range(distances.shape[1]):
            if distances[i, pair] < worst:
                insert_sorted(least, picks, distances[i, pair], pair)
                worst = least[width - 1]
        for place in range(width):
            residual = beams[i, picks[place] // len(centers)]
            center = centers[picks[place] % len(centers)]
            for column in range(len(center)):
                extended[i, place, column] = residual[column] - center[column]
