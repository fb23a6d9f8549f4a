"""Scalar quantization: each value as one of 256 steps in its column's range."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from vqkit.codebook.codes.base import CALIBRATION, Codes, Sample, Tables, Trained
from vqkit.runtime.faiss_loader import load_faiss
from vqkit.runtime.run import Run

if TYPE_CHECKING:
    from vqkit.codebook.codes.trainer import Trainer


@dataclass(frozen=True)
class ScalarCodes(Codes):
    pattern = forms = "SQ8"

    def code_bytes(self, dim: int) -> int:
        return dim

    def train(self, sample: Sample, trainer: Trainer, run: Run) -> Trained:
        low = sample.points.min(axis=0)
        return Trained({CALIBRATION: np.concatenate([low, sample.points.max(axis=0) - low])})

    def table_shapes(self, dim: int, has_lists: bool) -> dict[str, tuple[int, ...]]:
        return {CALIBRATION: (2 * dim,)}

    def fill_faiss(self, core: Any, tables: Tables) -> None:
        load_faiss().copy_array_to_vector(tables[CALIBRATION], core.sq.trained)
