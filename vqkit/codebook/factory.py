"""faiss factory strings: the ones that are supported, and what they cost."""

import re
from dataclasses import dataclass, field, replace

from vqkit.codebook.codes.base import Codes
from vqkit.codebook.codes.flat import FlatCodes
from vqkit.codebook.codes.product import ProductCodes
from vqkit.codebook.codes.rabitq import RaBitQCodes
from vqkit.codebook.codes.residual import ResidualCodes
from vqkit.codebook.codes.scalar import ScalarCodes
from vqkit.errors import InputError

KINDS: tuple[type[Codes], ...] = FlatCodes, ScalarCodes, RaBitQCodes, ProductCodes, ResidualCodes
SUPPORTED = (
    "[TRANSFORM,][IVFk[_HNSWm|(PQmx4fs,RFlat)],]CODES[,RFlat|,Refine(SQ...)], where TRANSFORM is"
    " one of OPQm, OPQm_d, PCAd, PCARd, RRd, Padd, and CODES is one of"
    f" {', '.join(kind.forms for kind in KINDS)}. OPQm goes with the same m in PQm"
)
ROUTER_CENTERS, REFINE_RANGES = "coarse/router", "index/refine_calibration"

_PROJECTIONS = {name.lower(): name for name in ("", "OPQ", "PCAR", "PCA", "RR", "Pad")}
_PATTERN = re.compile(
    r"(?:(?:OPQ(?P<opq>N)(?:_(?P<opq_width>N))?|(?P<projection>pcar|pca|rr|pad)(?P<width>N)),)?"
    r"(?:IVF(?P<lists>N)(?:(?P<hnsw>_hnsw(?P<links>[2-9]|[1-9]\d{1,2})?)"
    r"|\(PQ(?P<router>N)x4fs,(?:RFlat|Refine\(Flat\))\))?,)?"
    r"(?P<codes>[^,]+)(?:,R(?P<flat>Flat)|,Refine\((?P<refine>[^,]+)\))?".replace("N", r"[1-9]\d*"),
    re.IGNORECASE,
)
_MOST_GROWTH = 4  # of the width by a transform, which keeps a typo from filling the memory


def _parse_codes(text: str, kinds: tuple[type[Codes], ...]) -> Codes | None:
    return next(filter(None, (kind.parse(text) for kind in kinds)), None)


@dataclass(frozen=True)
class Factory:
    """A parsed factory string."""

    lists: int = 0
    """The number of inverted lists (faiss's nlist), or 0 for none."""
    links: int = 0
    """The links of each center in an HNSW graph, or 0 for no graph."""
    codes: Codes = field(default_factory=FlatCodes)
    projection: str = ""
    """The transform before the lists and codes: "OPQ", "PCA", "PCAR", "RR" or "Pad"."""
    width: int = 0
    """The columns after that transform, or 0 if the string doesn't say."""
    refine: Codes | None = None
    """How the rows that re-rank the hits are stored, at their full width."""
    router: int = 0
    """The sub-vectors of the fast-scan codes by which a query finds its lists, or 0 for none."""

    @classmethod
    def parse(cls, text: str) -> "Factory":
        unsupported = InputError(
            f"the factory string {text!r} isn't supported. These are: {SUPPORTED}."
        )
        match = _PATTERN.fullmatch(text.replace(" ", ""))
        if match is None or (codes := _parse_codes(match["codes"], KINDS)) is None:
            raise unsupported
        refine_text = match["flat"] or match["refine"] or ""
        refine = _parse_codes(refine_text, (FlatCodes, ScalarCodes))
        subvectors = str(codes.subvectors) if isinstance(codes, ProductCodes) else None
        if match["opq"] not in (None, subvectors) or (refine_text and refine is None):
            raise unsupported
        if isinstance(codes, ProductCodes) and codes.blocked and not match["lists"]:
            codes = replace(codes, by_residual=False)  # there are no residuals without lists
        return cls(
            lists=int(match["lists"] or 0),
            links=int(match["links"] or 32) if match["hnsw"] else 0,
            codes=codes,
            projection=_PROJECTIONS["opq" if match["opq"] else (match["projection"] or "").lower()],
            width=int(match["opq_width"] or match["width"] or 0),
            refine=refine,
            router=int(match["router"] or 0),
        )

    @classmethod
    def parse_stored(cls, text: str) -> "Factory":
        """From a file of format version 1, in which a bare `x4fs` codes residuals."""
        return cls.parse(re.sub(r"x4fs(?=,(?!RFlat\))|$)", "x4fsr", text))

    @property
    def stored_text(self) -> str:
        """For `parse_stored`. `_32` is faiss's default block size, spelled out."""
        is_ambiguous = self.lists and not self.codes.residual
        return self._text(f"{self.codes}_32" if is_ambiguous else str(self.codes))

    def __str__(self) -> str:
        return self._text(str(self.codes))

    def _text(self, codes: str) -> str:
        transform = self.projection and f"{self.projection}{self.width}"
        if self.rotated and isinstance(self.codes, ProductCodes):
            transform = f"OPQ{self.codes.subvectors}" + f"_{self.width}" * bool(self.width)
        refine = "RFlat" if self.refine == FlatCodes() else f"Refine({self.refine})"
        return ",".join(filter(None, [transform, self.lists_text, codes, refine * self.refined]))

    @property
    def lists_text(self) -> str:
        graph = f"_HNSW{self.links}" if self.links else ""
        router = f"(PQ{self.router}x4fs,RFlat)" if self.router else ""
        return f"IVF{self.lists}{graph}{router}" if self.lists else ""

    @property
    def rotated(self) -> bool:
        """Whether OPQ trains a rotation with the tables."""
        return self.projection == "OPQ"

    @property
    def refined(self) -> bool:
        return self.refine is not None

    def core_dim(self, dim: int) -> int:
        """The width of the rows that the lists and codes see."""
        return self.width or dim

    def check(self, dim: int, inner_product: bool) -> None:
        """Refuse a string that doesn't fit rows of this width, or this kind of search."""
        width = self.core_dim(dim)
        least = dim if self.projection == "Pad" else 1
        most = dim if self.projection.startswith("PCA") else max(_MOST_GROWTH * dim, dim + 64)
        if not least <= width <= most:
            raise InputError(
                f"{self.projection} can turn {dim:,} columns into {least:,} to {most:,},"
                f" not {width:,}"
            )
        self.codes.check(width, inner_product)
        if self.router:
            ProductCodes(self.router, 4, True, False).check(width, inner_product)

    def table_shapes(self, dim: int) -> dict[str, tuple[int, ...]]:
        """The tables of the codes, the router and the re-ranking, by their names in the file."""
        width = self.core_dim(dim)
        shapes = self.codes.table_shapes(width, bool(self.lists))
        if self.router:
            shapes[ROUTER_CENTERS] = (self.router, 16, width // self.router)
        if self.refine is not None and self.refine.table_shapes(dim, False):
            shapes[REFINE_RANGES] = (2 * dim,)
        return shapes

    def index_bytes(self, count: int, dim: int, spill: float = 0.0) -> int:
        """The size of what faiss writes, a little rounded up."""
        width, fast_scan = self.core_dim(dim), self.codes.fast_scan
        code = self.codes.code_bytes(width)
        rows = int(count * (1 + spill)) * (code + 8) + 32 * max(1, self.lists) * fast_scan * code
        if self.refine is not None:
            rows += count * (self.refine.code_bytes(dim) + 8) + self.refine.table_bytes(dim)
        matrix = 4 * dim * width * (self.projection not in ("", "Pad"))
        router = 64 * width + (self.lists + 32) * (self.router + 1) // 2 if self.router else 0
        lists = self.lists * (4 * width + 32 + 10 * self.links) + router
        return rows + self.codes.table_bytes(width) + matrix + lists + 8 * dim + 2048
