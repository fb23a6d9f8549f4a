"""Numbering centers so that Hamming distances follow their own."""

import numpy as np

from vqkit.kernels.jit import kernel
from vqkit.runtime.arrays import Array


@kernel
def swap_numbers(weights: Array, pulls: Array, hamming: Array, numbers: Array, sweeps: int) -> None:
    """Swap two centers' numbers wherever that lowers the sum of weights·h² - pulls·h over pairs.

    h is `hamming`, the distance between two centers' numbers, which is kept in step.
    """
    for _ in range(sweeps):
        swaps = 0
        for a in range(len(numbers)):
            for b in range(a):
                # The loop counts the pair itself twice as if its distance vanished, but it stays.
                change = 2 * hamming[a, b] * (weights[a, b] * hamming[a, b] - pulls[a, b])
                change = np.float32(change)
                for j in range(len(numbers)):
                    weight, pull = weights[a, j] - weights[b, j], pulls[a, j] - pulls[b, j]
                    old, new = hamming[a, j], hamming[b, j]
                    change += (new - old) * (weight * (new + old) - pull)
                if change < 0:
                    swaps += 1
                    numbers[a], numbers[b] = numbers[b], numbers[a]
                    for j in range(len(numbers)):
                        hamming[a, j], hamming[b, j] = hamming[b, j], hamming[a, j]
                    for j in range(len(numbers)):
                        hamming[j, a], hamming[j, b] = hamming[j, b], hamming[j, a]
        if swaps == 0:
            return
