"""Residual quantization: each level codes what the levels before it left of a row."""

from __future__ import annotations

import itertools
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
_RUN = r"[1-9]\d*x[1-9]\d*"  # so many levels of so many bits
_NORM_QUANTILES = 4096
_MOST_LEVELS, _MOST_BITS = 256, 16  # faiss's search tables take no more bits
_ROWS_PER_CENTER = 128
_MOST_FAISS_CROSSES = 1 << 26  # floats


@dataclass(frozen=True)
class ResidualCodes(Codes):
    bits: tuple[int, ...]
    """For each level, which has 2**bits centers."""
    norm: str = ""
    """faiss's suffix for how a decoded row's length is stored."""

    pattern = rf"RQ(?P<runs>{_RUN}(?:_{_RUN})*)(?P<norm>{'|'.join(NORM_BITS)})"
    forms = f"RQmxb, RQmxb_mxb (with one of {', '.join(filter(None, NORM_BITS))} if you like)"

    @classmethod
    def _from_match(cls, match: re.Match[str]) -> Self:
        runs = [tuple(map(int, run.split("x"))) for run in match["runs"].lower().split("_")]
        if (levels := sum(count for count, _ in runs)) > _MOST_LEVELS:
            raise InputError(f"RQ takes {_MOST_LEVELS} levels at most, not {levels}")
        if (most := max(bits for _, bits in runs)) > _MOST_BITS:
            raise InputError(f"RQ takes {_MOST_BITS} bits a level at most, not {most}")
        each = tuple(bits for count, bits in runs for _ in range(count))
        return cls(each, match["norm"] and f"_N{match['norm'][2:].lower()}")

    def __str__(self) -> str:
        runs = (f"{len(list(run))}x{bits}" for bits, run in itertools.groupby(self.bits))
        return f"RQ{'_'.join(runs)}{self.norm}"

    @property
    def sizes(self) -> list[int]:
        """The number of centers at each level."""
        return [1 << bits for bits in self.bits]

    def code_bytes(self, dim: int) -> int:
        return -(-(sum(self.bits) + NORM_BITS[self.norm]) // 8)

    def table_bytes(self, dim: int) -> int:
        return 4 * dim * sum(self.sizes)

    def check(self, dim: int, inner_product: bool) -> None:
        if self.norm == "_Nnone" and not inner_product:
            raise InputError(
                f"{self} stores no lengths, so it can't search by L2 distance. Use _Nqint8."
            )

    @property
    def usual_rows(self) -> int:
        return max(100_000, _ROWS_PER_CENTER * max(self.sizes))

    @property
    def fewest_rows(self) -> int:
        return max(self.sizes)

    def training_bytes(self, dim: int) -> int:
        return 36 * dim + 60 * len(self.bits) + 512

    def train(self, sample: Sample, trainer: Trainer, run: Run) -> Trained:
        from vqkit.codebook.codes.residual_training import train_residual

        trained, judged = sample.split(self.fewest_rows)
        centers, left = train_residual(sample, trained, self.bits, trainer, run)
        squares = lengths(sample.points[: len(left)] - left) ** 2
        quantiles = np.quantile(squares, np.linspace(0, 1, _NORM_QUANTILES)).astype(np.float32)
        error = float(np.mean(lengths(left[judged]) ** 2))
        centers = centers.reshape(self._shape(centers.shape[1]))
        return Trained({RQ_CENTERS: centers, CALIBRATION: quantiles}, error)

    def _shape(self, dim: int) -> tuple[int, ...]:
        is_even = len(set(self.bits)) == 1
        return (len(self.bits), self.sizes[0], dim) if is_even else (sum(self.sizes), dim)

    def table_shapes(self, dim: int, has_lists: bool) -> dict[str, tuple[int, ...]]:
        return {RQ_CENTERS: self._shape(dim), CALIBRATION: (_NORM_QUANTILES,)}

    def fill_faiss(self, core: Any, tables: Tables) -> None:
        faiss, rq, squares = load_faiss(), core.rq, tables[CALIBRATION]
        faiss.copy_array_to_vector(tables[RQ_CENTERS].ravel(), rq.codebooks)
        rq.is_trained = True
        # Only options that are off by default read faiss's products of all pairs of centers.
        are_read = rq.use_beam_LUT or rq.search_type == rq.ST_norm_from_LUT
        if sum(self.sizes) ** 2 // 2 > _MOST_FAISS_CROSSES and not are_read:
            rq.train_type |= rq.Skip_codebook_tables
        else:
            rq.compute_codebook_tables()
        rq.train_norm(len(squares), faiss.swig_ptr(squares))
