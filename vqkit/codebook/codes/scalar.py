"""Scalar quantization: each value as one of a few steps in its column's range, or as float16."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from vqkit.codebook.codes.base import CALIBRATION, JUDGED_ROWS, Codes, Sample, Tables, Trained
from vqkit.errors import InputError
from vqkit.runtime.arrays import Array
from vqkit.runtime.faiss_loader import load_faiss
from vqkit.runtime.run import Run
from vqkit.vectors.space import lengths

if TYPE_CHECKING:
    from vqkit.codebook.codes.trainer import Trainer

LARGEST_HALF = float(np.finfo(np.float16).max)
_CLIPPED_SHARES = (0, 1e-4, 3e-4, 1e-3, 3e-3, 1e-2, 3e-2)  # of a column's values, at each end


@dataclass(frozen=True)
class ScalarCodes(Codes):
    bits: int = 8
    """16 means float16, which needs no ranges."""

    pattern = r"SQ(?:(?P<bits>[468])|fp16)"
    forms = "SQ4, SQ6, SQ8, SQfp16"

    @classmethod
    def _from_match(cls, match: re.Match[str]) -> Self:
        return cls(int(match["bits"] or 16))

    def __str__(self) -> str:
        return "SQfp16" if self.bits == 16 else f"SQ{self.bits}"

    def code_bytes(self, dim: int) -> int:
        return -(-dim * self.bits // 8)

    @property
    def usual_rows(self) -> int:
        return JUDGED_ROWS if self.bits == 16 else 1 << 15

    def train(self, sample: Sample, trainer: Trainer, run: Run) -> Trained:
        if self.bits == 16:
            require_halves(sample.points)
            return Trained()
        return Trained({CALIBRATION: self._best_ranges(sample, run)})

    def _best_ranges(self, sample: Sample, run: Run) -> Array:
        """Each column's least value and range, less the share of extremes that it pays to clip."""
        points, steps = sample.points, (1 << self.bits) - 1
        if sample.long_rows_win:
            # The longest rows are every query's neighbors, so only stray ones may be clipped.
            radii = lengths(points)
            points = points[radii <= (10 * np.quantile(radii, 0.999, method="lower") or np.inf)]
        columns, judged = np.ascontiguousarray(points.T), points[:JUDGED_ROWS]
        columns.sort(axis=1)

        def try_share(share: float) -> tuple[float, Array]:
            clipped = int(share * len(points))
            low, high = columns[:, clipped], columns[:, -1 - clipped]
            rounding = np.square((high - low) / steps, dtype=np.float64).sum() / 12
            errors = rounding + lengths(judged - judged.clip(low, high)) ** 2
            # By the logarithm, a far row counts as one row however far it is.
            loss = errors.mean() if sample.long_rows_win else np.log(errors + 1e-300).mean()
            if clipped and not rounding:  # most rows are one point, and the rest would be lost
                loss = np.inf
            return float(loss), np.concatenate([low, high - low])

        shares = _CLIPPED_SHARES[: 1 if sample.long_rows_win and self.bits == 8 else None]
        return min(run.map(try_share, shares), key=lambda tried: tried[0])[1]

    def table_shapes(self, dim: int, has_lists: bool) -> dict[str, tuple[int, ...]]:
        return {} if self.bits == 16 else {CALIBRATION: (2 * dim,)}

    def fill_faiss(self, core: Any, tables: Tables) -> None:
        if self.bits < 16:
            load_faiss().copy_array_to_vector(tables[CALIBRATION], core.sq.trained)


def holds_halves(index: Any) -> bool:
    """Whether a faiss index stores its rows as float16."""
    return hasattr(index, "sq") and index.sq.qtype == load_faiss().ScalarQuantizer.QT_fp16


def require_halves(points: Array) -> None:
    """faiss would store a larger value as infinity, and never find its row."""
    if (most := float(np.abs(points).max(initial=0))) > LARGEST_HALF:
        raise InputError(
            f"SQfp16 holds values up to {LARGEST_HALF:,.0f}, but the rows have {most:.3g}."
            " Scale them, or use SQ8 or Flat."
        )
