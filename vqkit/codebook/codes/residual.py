"""Residual quantization: each level codes what the levels before it left of a row."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from vqkit.codebook.codes.base import CALIBRATION, Codes, Sample, Tables, Trained
from vqkit.errors import InputError
from vqkit.runtime.faiss_loader import load_faiss
from vqkit.runtime.run import Run
from vqkit.vectors.space import lengths

if TYPE_CHECKING:
    from vqkit.codebook.codes.trainer import Trainer

RQ_CENTERS = "rq/centers"
NORM_BITS = {
    **{"": 0, "_Nnone": 0, "_Nfloat": 32, "_Nqint8": 8, "_Nqint4": 4},
    **{"_Ncqint8": 8, "_Ncqint4": 4, "_Nlsq2x4": 8, "_Nrq2x4": 8},
}
_CENTERS = 256
_BEAM = 5  # as in faiss, which encodes with these tables
_NORM_QUANTILES = 4096
_MOST_LEVELS = 256


@dataclass(frozen=True)
class ResidualCodes(Codes):
    levels: int
    norm: str = ""
    """faiss's suffix for how a decoded row's length is stored."""

    pattern = rf"RQ(?P<levels>[1-9]\d*)x8(?P<norm>{'|'.join(NORM_BITS)})"
    forms = f"RQmx8 (with one of {', '.join(filter(None, NORM_BITS))} if you like)"

    @classmethod
    def _from_match(cls, match: re.Match[str]) -> Self:
        return cls(int(match["levels"]), match["norm"] and f"_N{match['norm'][2:].lower()}")

    def __str__(self) -> str:
        return f"RQ{self.levels}x8{self.norm}"

    def code_bytes(self, dim: int) -> int:
        return self.levels + -(-NORM_BITS[self.norm] // 8)

    def table_bytes(self, dim: int) -> int:
        return 4 * dim * _CENTERS * self.levels

    def check(self, dim: int, inner_product: bool) -> None:
        if self.levels > _MOST_LEVELS:
            raise InputError(f"RQ takes {_MOST_LEVELS} levels at most, not {self.levels}")
        if self.norm == "_Nnone" and not inner_product:
            raise InputError(
                f"{self} stores no lengths, so it can't search by L2 distance. Use _Nqint8."
            )

    @property
    def fewest_rows(self) -> int:
        return _CENTERS

    def training_bytes(self, dim: int) -> int:
        return 4 * dim * (3 * _BEAM + 3) + 512

    def train(self, sample: Sample, trainer: Trainer, run: Run) -> Trained:
        from vqkit.codebook.codes.residual_training import train_residual

        trained, judged = sample.split(_CENTERS)
        tables, left = train_residual(sample, trained, self.levels, _CENTERS, _BEAM, trainer, run)
        squares = lengths(sample.points - left + sample.bases) ** 2
        quantiles = np.quantile(squares, np.linspace(0, 1, _NORM_QUANTILES)).astype(np.float32)
        error = float(np.mean(lengths(left[judged]) ** 2))
        return Trained({RQ_CENTERS: tables, CALIBRATION: quantiles}, error)

    def table_shapes(self, dim: int, has_lists: bool) -> dict[str, tuple[int, ...]]:
        return {RQ_CENTERS: (self.levels, _CENTERS, dim), CALIBRATION: (_NORM_QUANTILES,)}

    def fill_faiss(self, core: Any, tables: Tables) -> None:
        faiss, squares = load_faiss(), tables[CALIBRATION]
        faiss.copy_array_to_vector(tables[RQ_CENTERS].ravel(), core.rq.codebooks)
        core.rq.is_trained = True
        core.rq.compute_codebook_tables()
        core.rq.train_norm(len(squares), faiss.swig_ptr(squares))
