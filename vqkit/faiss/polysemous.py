"""Polysemous codes (Douze, Jégou and Perronnin, 2016).

faiss's factory asks for them unless a PQ ends in "np". A table's centers are numbered so that the
Hamming distance of two numbers follows the distance of their centers, and a search with
`polysemous_ht` can then skip far codes. Without this numbering it would skip near ones too.
"""

import numpy as np

from vqkit.kernels.hamming import swap_numbers
from vqkit.runtime.arrays import Array

_MOST_SWEEPS = 12  # later ones gain under 0.1%


def in_hamming_order(table: Array) -> Array:
    """The table's rows, which are a power of two, in an order that serves as their numbering."""
    count, points = len(table), table.astype(np.float64)
    squared = np.square(points[:, None] - points).sum(axis=2)
    bits = count.bit_length() - 1
    # The distances are given the mean and the spread of Hamming distances between random numbers.
    wanted = (squared - squared.mean()) / (squared.std() or 1) * np.sqrt(bits / 4) + bits / 2
    weights = 0.5**wanted  # near pairs matter most
    np.fill_diagonal(weights, 0)
    numbers = np.arange(count)
    hamming = np.bitwise_count(numbers[:, None] ^ numbers).astype(np.float32)
    pulls = (2 * weights * wanted).astype(np.float32)
    swap_numbers(weights.astype(np.float32), pulls, hamming, numbers, _MOST_SWEEPS)
    return table[np.argsort(numbers)]
