"""What semantic ids make of a codebook: their collisions, and each level's use."""

import math
from dataclasses import dataclass

import numpy as np

from vqkit.codebook.codes.residual import ResidualCodes
from vqkit.codebook.contents import Contents
from vqkit.errors import InputError
from vqkit.runtime.arrays import Array


@dataclass(frozen=True, eq=False)
class LevelUse:
    """How a set of ids uses a codebook.

    Attributes:
        collisions: The number of rows less the number of distinct ids.
        most_shared: The most rows that have one id.
        sizes: For each level, the number of rows at each of its centers.
    """

    collisions: int
    most_shared: int
    sizes: list[Array]

    @classmethod
    def of(cls, book: Contents, ids: Array) -> "LevelUse":
        """The use that these ids make of this codebook."""
        sizes = level_sizes(book)
        fits = ids.dtype.kind in "iu" and ids.shape[1:] == (len(sizes),)
        if not fits or ((ids < 0) | (ids >= sizes)).any():
            raise InputError(f"ids must be rows of whole numbers, from 0 to below {sizes}")
        ordered = ids[np.lexsort(ids.T)]
        changes = np.flatnonzero((ordered[1:] != ordered[:-1]).any(axis=1))
        sharing = np.diff(changes, prepend=-1, append=len(ids) - 1)
        counts = [
            np.bincount(column.astype(np.intp), minlength=k)
            for column, k in zip(ids.T, sizes, strict=True)
        ]
        return cls(int(np.maximum(sharing - 1, 0).sum()), int(sharing.max()), counts)

    @property
    def used(self) -> list[float]:
        """For each level, the share of its centers that have a row."""
        return [float(np.mean(sizes > 0)) for sizes in self.sizes]

    @property
    def perplexity(self) -> list[float]:
        """For each level, how many evenly used centers would have the entropy that it has."""
        shares = (sizes[sizes > 0] / sizes.sum() for sizes in self.sizes)
        return [math.exp(-float(share @ np.log(share))) for share in shares]

    def __repr__(self) -> str:
        used = ", ".join(f"{share:.1%}" for share in self.used)
        return f"<LevelUse: {self.collisions:,} collisions; centers in use: {used}>"


def residual_codes(book: Contents) -> ResidualCodes:
    if not isinstance(codes := book.parsed_factory.codes, ResidualCodes):
        raise InputError(
            f"this codebook, {book.factory}, has no levels. Train a residual one, such as RQ3x8."
        )
    return codes


def level_sizes(book: Contents) -> list[int]:
    """The number of centers at each level. The lists, if there are any, are the first level."""
    lists = book.parsed_factory.lists
    return [lists] * bool(lists) + residual_codes(book).sizes
