"""Codes, and the way that they rank rows under cosine and inner product.

An inner product magnifies a code's error along the row. Anisotropic codes keep that error steady,
and ranking by L2 distance doesn't magnify it.
"""

from collections.abc import Callable
from dataclasses import dataclass

from vqkit.codebook.codes.product import ProductCodes
from vqkit.codebook.factory import Factory

_L2_GAIN = 0.003  # in recall. With L2, plain faiss no longer returns similarities


@dataclass(frozen=True)
class Coding:
    """A transform and codes, without lists or re-ranking."""

    factory: Factory
    ranked_by_l2: bool = False
    anisotropic: bool = False


def good_codings(
    factory: Factory, may_use_l2: bool, recall: Callable[[Coding], float]
) -> list[Coding]:
    """The best way by inner product and before it, if that is clearly better, the way by L2."""
    best, by_l2 = Coding(factory), Coding(factory, ranked_by_l2=True)
    if isinstance(factory.codes, ProductCodes):
        best = max(best, Coding(factory, anisotropic=True), key=recall)
    return [by_l2, best] if may_use_l2 and recall(by_l2) > recall(best) + _L2_GAIN else [best]
