"""faiss factory strings: the ones that are supported, and what they cost."""

import re
from dataclasses import dataclass
from typing import Literal

from vqkit.errors import InputError

NORM_BITS = {
    **{"": 0, "_Nnone": 0, "_Nfloat": 32, "_Nqint8": 8, "_Nqint4": 4},
    **{"_Ncqint8": 8, "_Ncqint4": 4, "_Nlsq2x4": 8, "_Nrq2x4": 8},
}
SUPPORTED = (
    "[OPQm,][IVFk[_HNSWm],]CODES[,RFlat], where CODES is Flat, SQ8, RaBitQ, PQm, PQmx4, PQmx4fs"
    f" or RQmx8, the last with one of {', '.join(filter(None, NORM_BITS))} if you like."
    " OPQm goes with the same m in PQm"
)
_PATTERN = re.compile(
    r"(?:OPQ(?P<opq>[1-9]\d*),)?(?:IVF(?P<lists>[1-9]\d*)(?P<hnsw>_HNSW(?P<links>[2-9]|[1-9]\d{1,2})?)?,)?"
    r"(?:(?P<plain>Flat|SQ8|RaBitQ)"
    r"|PQ(?P<pq>[1-9]\d*)(?:(?:x8|(?P<four>x4))?(?:np)?|(?P<fast>x4fsr?))"
    rf"|RQ(?P<rq>[1-9]\d*)x8(?P<norm>{'|'.join(NORM_BITS)}))(?P<refine>,RFlat|,Refine\(Flat\))?",
    re.IGNORECASE,
)

CodeKind = Literal["Flat", "SQ8", "RaBitQ", "PQ", "RQ"]
_PLAIN: dict[str, CodeKind] = {"flat": "Flat", "sq8": "SQ8", "rabitq": "RaBitQ"}


@dataclass(frozen=True)
class Factory:
    """A parsed factory string."""

    lists: int = 0
    """The number of inverted lists, or 0 for none."""
    links: int = 0
    """The links of each center in an HNSW graph, or 0 for no graph."""
    codec: CodeKind = "Flat"
    parts: int = 0
    """PQ's sub-vectors, or RQ's stages."""
    bits: int = 8
    fast_scan: bool = False
    norm: str = ""
    rotated: bool = False
    refined: bool = False

    @classmethod
    def parse(cls, text: str) -> "Factory":
        match = _PATTERN.fullmatch(text.replace(" ", ""))
        if match is None or match["opq"] not in (None, match["pq"]):
            raise InputError(
                f"the factory string {text!r} isn't supported. These are: {SUPPORTED}."
            )
        quantizer: CodeKind = "PQ" if match["pq"] else "RQ"
        codec = _PLAIN[match["plain"].lower()] if match["plain"] else quantizer
        return cls(
            lists=int(match["lists"] or 0),
            links=int(match["links"] or 32) if match["hnsw"] else 0,
            codec=codec,
            parts=int(match["pq"] or match["rq"] or 0),
            bits=4 if match["four"] or match["fast"] else 8,
            fast_scan=bool(match["fast"]),
            norm=f"_N{match['norm'][2:].lower()}" if match["norm"] else "",
            rotated=bool(match["opq"]),
            refined=bool(match["refine"]),
        )

    def __str__(self) -> str:
        parts = [
            f"OPQ{self.parts}" if self.rotated else "",
            self.lists_text,
            self.codec_text,
            "RFlat" if self.refined else "",
        ]
        return ",".join(filter(None, parts))

    @property
    def lists_text(self) -> str:
        return (
            f"IVF{self.lists}" + (f"_HNSW{self.links}" if self.links else "") if self.lists else ""
        )

    @property
    def codec_text(self) -> str:
        if self.codec == "PQ":
            return f"PQ{self.parts}{'x4' if self.bits == 4 else ''}{'fs' if self.fast_scan else ''}"
        return f"RQ{self.parts}x8{self.norm}" if self.codec == "RQ" else self.codec

    def code_bytes(self, dim: int) -> int:
        bits = self.parts * self.bits + NORM_BITS[self.norm]
        return {"Flat": 4 * dim, "SQ8": dim, "RaBitQ": -(-dim // 8) + 8}.get(
            self.codec, -(-bits // 8)
        )

    def index_bytes(self, count: int, dim: int, spill: float = 0.0) -> int:
        """The size of the index's file, a little rounded up."""
        entries = int(count * (1 + spill)) + 32 * max(1, self.lists) * self.fast_scan
        rows = (
            entries * (self.code_bytes(dim) + 8 + self.fast_scan)
            + count * (4 * dim + 8) * self.refined
        )
        table_rows = {"PQ": 1 << self.bits, "RQ": 256 * self.parts}.get(
            self.codec, 2
        ) + dim * self.rotated
        return (
            rows + 4 * dim * (table_rows + 2) + self.lists * (4 * dim + 32 + 10 * self.links) + 8192
        )
