"""faiss factory strings: the ones that are supported, and what they cost."""

import re
from dataclasses import dataclass, field

from vqkit.codebook.codes.base import Codes
from vqkit.codebook.codes.flat import FlatCodes
from vqkit.codebook.codes.product import ProductCodes
from vqkit.codebook.codes.rabitq import RaBitQCodes
from vqkit.codebook.codes.residual import ResidualCodes
from vqkit.codebook.codes.scalar import ScalarCodes
from vqkit.errors import InputError

KINDS: tuple[type[Codes], ...] = FlatCodes, ScalarCodes, RaBitQCodes, ProductCodes, ResidualCodes
SUPPORTED = (
    "[OPQm,][IVFk[_HNSWm],]CODES[,RFlat], where CODES is one of"
    f" {', '.join(kind.forms for kind in KINDS)}. OPQm goes with the same m in PQm"
)
_PATTERN = re.compile(
    r"(?:OPQ(?P<opq>[1-9]\d*),)?"
    r"(?:IVF(?P<lists>[1-9]\d*)(?P<hnsw>_HNSW(?P<links>[2-9]|[1-9]\d{1,2})?)?,)?"
    r"(?P<codes>[^,]+)(?P<refine>,RFlat|,Refine\(Flat\))?",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Factory:
    """A parsed factory string."""

    lists: int = 0
    """The number of inverted lists (faiss's nlist), or 0 for none."""
    links: int = 0
    """The links of each center in an HNSW graph, or 0 for no graph."""
    codes: Codes = field(default_factory=FlatCodes)
    rotated: bool = False
    refined: bool = False
    """Whether hits are re-ranked by the exact rows."""

    @classmethod
    def parse(cls, text: str) -> "Factory":
        match = _PATTERN.fullmatch(text.replace(" ", ""))
        codes = match and next(filter(None, (kind.parse(match["codes"]) for kind in KINDS)), None)
        subvectors = str(codes.subvectors) if isinstance(codes, ProductCodes) else None
        if match is None or codes is None or match["opq"] not in (None, subvectors):
            raise InputError(
                f"the factory string {text!r} isn't supported. These are: {SUPPORTED}."
            )
        return cls(
            lists=int(match["lists"] or 0),
            links=int(match["links"] or 32) if match["hnsw"] else 0,
            codes=codes,
            rotated=bool(match["opq"]),
            refined=bool(match["refine"]),
        )

    def __str__(self) -> str:
        rotation = (
            isinstance(self.codes, ProductCodes) and self.rotated and f"OPQ{self.codes.subvectors}"
        )
        steps = [rotation or "", self.lists_text, str(self.codes), "RFlat" * self.refined]
        return ",".join(filter(None, steps))

    @property
    def lists_text(self) -> str:
        graph = f"_HNSW{self.links}" if self.links else ""
        return f"IVF{self.lists}{graph}" if self.lists else ""

    def index_bytes(self, count: int, dim: int, spill: float = 0.0) -> int:
        """The size of the index's file, a little rounded up."""
        fast_scan = self.codes.fast_scan
        entries = int(count * (1 + spill)) + 32 * max(1, self.lists) * fast_scan
        rows = entries * (self.codes.code_bytes(dim) + 8 + fast_scan)
        exact = count * (4 * dim + 8) * self.refined
        tables = self.codes.table_bytes(dim) + 4 * dim * (dim * self.rotated + 2)
        return rows + exact + tables + self.lists * (4 * dim + 32 + 10 * self.links) + 8192
