"""RaBitQ (Gao and Long, 2024): a bit for each value, around a center."""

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
class RaBitQCodes(Codes):
    """With lists, each list's center serves. Without them the rows' mean does."""

    pattern = forms = "RaBitQ"

    def code_bytes(self, dim: int) -> int:
        return -(-dim // 8) + 8

    def train(self, sample: Sample, trainer: Trainer, run: Run) -> Trained:
        mean = sample.points.mean(axis=0, dtype=np.float64).astype(np.float32)
        return Trained({} if sample.has_lists else {CALIBRATION: mean})

    def table_shapes(self, dim: int, has_lists: bool) -> dict[str, tuple[int, ...]]:
        return {} if has_lists else {CALIBRATION: (dim,)}

    def fill_faiss(self, core: Any, tables: Tables) -> None:
        if tables:
            load_faiss().copy_array_to_vector(tables[CALIBRATION], core.center)
