"""Flat: the rows themselves, as float32."""

from dataclasses import dataclass

from vqkit.codebook.codes.base import Codes


@dataclass(frozen=True)
class FlatCodes(Codes):
    pattern = forms = "Flat"

    def code_bytes(self, dim: int) -> int:
        return 4 * dim

    @property
    def usual_rows(self) -> int:
        return 0
