"""What every kind of code provides."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from vqkit.runtime.arrays import Array
from vqkit.runtime.run import Run
from vqkit.vectors.space import lengths

if TYPE_CHECKING:  # opening a codebook shouldn't load the compiler
    from vqkit.codebook.codes.trainer import Trainer

Tables = Mapping[str, Array]
"""A kind's float32 tables, by their names in the codebook file."""

CALIBRATION = "index/calibration"
JUDGED_ROWS = 2048
"""Enough rows to know a mean squared error to a few percent."""
_MEDIAN_ROWS = 255


@dataclass(frozen=True)
class Sample:
    """What codes are trained on. The points are in random order."""

    points: Array
    """(rows, dim): what is to be coded, such as each row less its center."""
    weights: Array | None
    has_lists: bool
    rotated: bool
    """Whether a rotation is to be trained with the tables."""
    long_rows_win: bool = False
    """Whether search is by the inner product of rows of any length."""

    def split(self, centers: int) -> tuple[slice, slice]:
        """The points to train on, and those to judge by: unseen ones, where some can be spared."""
        count = len(self.points)
        spared = min(JUDGED_ROWS, count // 24) if count >= 2 * centers else 0
        return slice(spared, None), slice(spared or count)

    def weights_of(self, rows: slice) -> Array | None:
        return None if self.weights is None else self.weights[rows]


def ordinary_rows(points: Array) -> Array:
    """Which rows aren't far out: within four times the radius that holds nine in ten."""
    radii = lengths(points - np.median(points[:_MEDIAN_ROWS], axis=0))
    return np.asarray(radii <= (4 * np.quantile(radii, 0.9) or np.inf))


def length_weights(rows: Array) -> Array | None:
    """How much each row counts in a search by inner product, which mostly finds long ones.

    It is the squared length, within limits so that no few rows take all centers. A higher power
    gains more recall on some real sets, and loses on others.
    """
    sizes = lengths(rows)
    if sizes.max() <= 1.01 * sizes.min():
        return None
    usual = np.quantile(sizes, 0.9) or sizes.max()
    return np.asarray((sizes / usual).clip(0.1, 2) ** 2, np.float32)


@dataclass(frozen=True)
class Trained:
    tables: Tables = field(default_factory=dict)
    error: float | None = None
    """The mean squared error of encoding and decoding, for kinds that learn centers."""
    rotation: Array | None = None


@dataclass(frozen=True)
class Codes(ABC):
    """One kind of code with its settings. `str` gives its part of a factory string."""

    pattern: ClassVar[str]
    """The regular expression for its part of a factory string."""
    forms: ClassVar[str]
    """The same, for people."""

    @classmethod
    def parse(cls, text: str) -> Self | None:
        match = re.fullmatch(cls.pattern, text, re.IGNORECASE)
        return None if match is None else cls._from_match(match)

    @classmethod
    def _from_match(cls, match: re.Match[str]) -> Self:
        return cls()

    def __str__(self) -> str:
        return self.forms

    @abstractmethod
    def code_bytes(self, dim: int) -> int:
        """The size of one row's code."""

    def table_bytes(self, dim: int) -> int:
        """The size of the tables in an index's file, a little rounded up."""
        return 8 * dim

    def check(self, dim: int, inner_product: bool) -> None:  # noqa: B027
        """Refuse settings that don't fit rows of this width or this kind of search."""

    @property
    def usual_rows(self) -> int:
        """How many rows to train on by default. 0 means that there is nothing to train."""
        return 100_000

    @property
    def fewest_rows(self) -> int:
        return 1

    def training_bytes(self, dim: int) -> int:
        """The memory that training takes for each row."""
        return 20 * dim + 512

    def train(self, sample: Sample, trainer: Trainer, run: Run) -> Trained:
        return Trained()

    def table_shapes(self, dim: int, has_lists: bool) -> dict[str, tuple[int, ...]]:
        """The tables that a file must hold."""
        return {}

    @property
    def fast_scan(self) -> bool:
        """Whether faiss keeps the codes in blocks, which it scores in registers."""
        return False

    @property
    def residual(self) -> bool:
        """Whether, with lists, a code stands for the row less its list's center."""
        return True

    @property
    def faiss_text(self) -> str:
        """The factory string for a faiss index that we can fill with such codes."""
        return str(self)

    def fill_faiss(self, core: Any, tables: Tables) -> None:  # noqa: B027
        """Put the tables into an untrained index that was made from `faiss_text`."""
