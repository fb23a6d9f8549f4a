"""A model of the time that a query takes, from counts of the work that it does.

Indexes are ranked by it and not by a clock, so that one seed always gives the same index. The
benchmark suite `search` holds it against real timings.
"""

from typing import Any

from vqkit.codebook.codes.flat import FlatCodes
from vqkit.codebook.codes.product import ProductCodes
from vqkit.codebook.codes.scalar import ScalarCodes
from vqkit.codebook.factory import Factory

# Nanoseconds for each unit of work: in a large batch, and in a call of its own, where nothing is
# shared and codes come from main memory. They are a least-squares fit to faiss 1.16 on AMD Zen 5.
PRICES = {
    "query": (1400, 4800),
    "matrix value": (0.0062, 0.02),
    "center": (0.77, 1.7),
    "center value": (0.013, 0.057),
    "router code": (0.019, 0.076),
    "router value": (0.11, 0.1),
    "list": (73, 65),
    "fast table": (25, 9.2),
    "fast table for a list": (0.9, 0.49),
    "residual fast table for a list": (29, 15),
    "fast row": (0.45, 1.2),
    "fast code": (0.0056, 0.024),
    "row": (2.5, 2.2),
    "Flat value": (0.14, 0.13),
    "SQfp16 value": (0.15, 0.14),
    "SQ8 value": (0.073, 0.05),
    "SQ6 value": (0.29, 0.29),
    "SQ4 value": (0.08, 0.069),
    "PQ table value": (0.096, 0.077),
    "PQ code": (0.28, 0.28),
    "hit": (140, 210),
    "re-ranked byte": (0.025, 0.028),
    "re-ranked SQ6 value": (0.24, 0.23),
    "re-ranked SQ value": (0.066, 0.034),
}


def count_work(
    factory: Factory, dim: int, by_l2: bool, nprobe: Any, rows: Any, hits: Any
) -> dict[str, Any]:
    """The work of a query that reads `rows` in `nprobe` lists, and keeps `hits` of them.

    Those three may be arrays that broadcast together.
    """
    width, codes, lists = factory.core_dim(dim), factory.codes, factory.lists
    work = {"query": 1, "list": nprobe, "hit": hits}
    work["matrix value"] = dim * width * (factory.projection not in ("", "Pad"))
    if factory.router:
        work |= {"router code": lists * factory.router, "router value": nprobe * width}
    else:
        work |= {"center": lists, "center value": lists * width}
    tables_by_list = by_l2 and codes.residual and lists > 0
    if isinstance(codes, ProductCodes) and codes.fast_scan:
        parts = codes.subvectors
        work["fast table"] = parts + factory.router
        work["residual " * tables_by_list + "fast table for a list"] = nprobe * parts
        padded = rows + 16 * nprobe  # lists are scanned in blocks of 32
        work |= {"fast row": padded, "fast code": padded * parts}
    else:
        work |= {"row": rows, "fast table": factory.router}
        if isinstance(codes, FlatCodes | ScalarCodes):
            work[f"{codes} value"] = rows * width
        else:  # RQ and RaBitQ are never chosen, so PQ's prices are near enough to tune them
            size = codes.code_bytes(width)
            work["PQ table value"] = 256 * (width + nprobe * size * tables_by_list)
            work["PQ code"] = rows * size
    if factory.refine is not None:
        work["re-ranked byte"] = hits * factory.refine.code_bytes(dim)
        if isinstance(factory.refine, ScalarCodes):
            work[f"re-ranked SQ{'6' * (factory.refine.bits == 6)} value"] = hits * dim
    return work


def microseconds(work: dict[str, Any]) -> tuple[Any, Any]:
    """What that work takes for a query in a batch, and for one alone."""
    batch, alone = (
        sum(PRICES[unit][way] * count for unit, count in work.items()) for way in (0, 1)
    )
    return batch / 1000, alone / 1000


def query_cost(factory: Factory, dim: int, by_l2: bool, nprobe: Any, rows: Any, hits: Any) -> Any:
    """What indexes are ranked by. A query alone takes about twice as long, so both count alike."""
    batch, alone = microseconds(count_work(factory, dim, by_l2, nprobe, rows, hits))
    return batch + alone / 2
