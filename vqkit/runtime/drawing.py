"""Drawing rows at random, in proportion to a weight such as their error."""

import numpy as np

from vqkit.runtime.arrays import Array


def draw_distinct(weights: Array, count: int, rng: np.random.Generator) -> Array:
    """`count` different row numbers, in the order drawn, each in proportion to its weight.

    Rows of weight 0 come last. The method is Efraimidis and Spirakis's (2006).
    """
    with np.errstate(divide="ignore", over="ignore"):
        arrivals = rng.exponential(size=len(weights)) / weights
    first = np.argpartition(arrivals, count - 1)[:count]
    return first[np.argsort(arrivals[first], kind="stable")]
