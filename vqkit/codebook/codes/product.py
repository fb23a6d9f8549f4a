"""Product quantization: a row is cut into sub-vectors, and each is coded as its nearest center."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

from vqkit.codebook.codes.base import Codes, Sample, Tables, Trained
from vqkit.errors import InputError
from vqkit.runtime.faiss_loader import load_faiss, times_transposed
from vqkit.runtime.run import Run

if TYPE_CHECKING:
    from vqkit.codebook.codes.trainer import Trainer

PQ_CENTERS = "pq/centers"
_ROWS_PER_CENTER = 400


@dataclass(frozen=True)
class ProductCodes(Codes):
    subvectors: int
    bits: int = 8
    blocked: bool = False
    """Whether the codes are laid out for fast scan."""
    by_residual: bool = True
    """Only fast-scan codes can do without residuals. Under L2 they are far quicker so."""

    pattern = (
        r"PQ(?P<count>[1-9]\d*)"
        r"(?:(?:x8|(?P<four>x4))?(?:np)?|(?P<fast>x4fs(?P<residual>r)?(?:_32)?))"
    )
    forms = "PQm, PQmx4, PQmx4fs, PQmx4fsr"

    @classmethod
    def _from_match(cls, match: re.Match[str]) -> Self:
        bits = 4 if match["four"] or match["fast"] else 8
        fast = bool(match["fast"])
        return cls(int(match["count"]), bits, fast, not fast or bool(match["residual"]))

    def __str__(self) -> str:
        layout = ("fsr" if self.by_residual else "fs") * self.blocked
        return f"PQ{self.subvectors}" + "x4" * (self.bits == 4) + layout

    def code_bytes(self, dim: int) -> int:
        return -(-self.subvectors * self.bits // 8)

    def table_bytes(self, dim: int) -> int:
        return 4 * dim << self.bits

    def check(self, dim: int, inner_product: bool) -> None:
        if dim % self.subvectors:
            fitting = ", ".join(str(m) for m in range(1, dim + 1) if dim % m == 0)
            wider = dim + -dim % self.subvectors
            raise InputError(
                f"{self}: {self.subvectors} sub-vectors don't divide {dim} columns."
                f" These do: {fitting}. Or widen the rows first, with Pad{wider} or"
                f" OPQ{self.subvectors}_{wider} at the start of the factory string."
            )

    @property
    def usual_rows(self) -> int:
        return max(_ROWS_PER_CENTER << self.bits, 1 << 14)

    @property
    def fewest_rows(self) -> int:
        return 1 << self.bits

    def train(self, sample: Sample, trainer: Trainer, run: Run) -> Trained:
        from vqkit.codebook.codes import product_training as training

        k, count = 1 << self.bits, self.subvectors
        trained, judged = sample.split(k)
        points, weights = sample.points[trained], sample.weights_of(trained)
        if self.blocked or trainer.quick_passes:
            points, weights = training.without_far_rows(points, weights, k)
        rotation, others = None, sample.points[judged]
        if sample.rotated:
            rotation, tables = training.train_rotated_product(
                points, others, count, k, weights, trainer, run
            )
            others = times_transposed(others, rotation)
        else:
            tables = training.train_product(points, count, k, weights, trainer, run)
        return Trained({PQ_CENTERS: tables}, training.product_error(others, tables, run), rotation)

    def table_shapes(self, dim: int, has_lists: bool) -> dict[str, tuple[int, ...]]:
        return {PQ_CENTERS: (self.subvectors, 1 << self.bits, dim // self.subvectors)}

    @property
    def fast_scan(self) -> bool:
        return self.blocked

    @property
    def residual(self) -> bool:
        return self.by_residual

    @property
    def faiss_text(self) -> str:
        # "np" turns off polysemous training. A fast-scan index is converted once it is filled.
        return f"PQ{self.subvectors}x{self.bits}np"

    def fill_faiss(self, core: Any, tables: Tables) -> None:
        load_faiss().copy_array_to_vector(tables[PQ_CENTERS].ravel(), core.pq.centroids)
        if not self.by_residual and hasattr(core, "by_residual"):
            core.by_residual = False
