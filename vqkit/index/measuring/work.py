"""A model of the time that a query takes, from counts of the work that it does.

Indexes are ranked by it and not by a clock, so that one seed always gives the same index. The
benchmark suite `search` holds it against real timings.
"""

from typing import Any

import numpy as np

from vqkit.codebook.codes.flat import FlatCodes
from vqkit.codebook.codes.product import ProductCodes
from vqkit.codebook.codes.scalar import ScalarCodes
from vqkit.codebook.factory import Factory

# Nanoseconds for each unit of work: in a large batch, and in a call of its own, where nothing is
# shared and codes come from main memory. They are a least-squares fit to faiss 1.16 on AMD Zen 5.
PRICES = {
    "query": (770, 5200),
    "matrix value": (0.013, 0.063),
    "center": (3.1, 1.5),
    "center value": (0.0081, 0.058),
    "router code": (0.025, 0.084),
    "router value": (0.058, 0.078),
    "list": (63, 110),
    "fast table": (32, 22),
    "fast table for a list": (1.3, 0.27),
    "residual fast table for a list": (33, 15),
    "fast row": (0.41, 1.0),
    "fast code": (0.003, 0.0025),
    "row": (1.3, 1.9),
    "Flat value": (0.1, 0.054),
    "SQfp16 value": (0.14, 0.11),
    "SQ8 value": (0.07, 0.034),
    "SQ6 value": (0.29, 0.28),
    "SQ4 value": (0.08, 0.062),
    "PQ table value": (0.07, 0.044),
    "PQ code": (0.31, 0.29),
    "fast code from memory": (0.0021, 0.03),
    "row byte from memory": (0.011, 0.019),
    "hit": (10, 15),
    "candidate": (22, 25),
    "hit from memory": (20, 59),
    "re-ranked byte from memory": (0.037, 0.031),
    "re-ranked byte": (0.01, 0.021),
    "re-ranked SQ6 value": (0.27, 0.34),
    "re-ranked SQ value": (0.12, 0.11),
}
_CACHE_BYTES = 8e6  # about the share of the last cache that one core's searches keep warm


def _from_memory(size: float) -> float:
    """The share of random reads within so many bytes that miss the cache."""
    return size / (size + _CACHE_BYTES)


def count_work(
    factory: Factory, shape: tuple[int, int], by_l2: bool, nprobe: Any, rows: Any, hits: Any
) -> dict[str, Any]:
    """The work of a query that reads `rows` in `nprobe` lists, and keeps `hits` of them.

    Those three may be arrays that broadcast together. `shape` is that of all rows.
    """
    (count, dim), codes, lists = shape, factory.codes, factory.lists
    width = factory.core_dim(dim)
    size = codes.code_bytes(width)
    # The i-th row that is read is among the best so far with a chance of hits / i.
    work = {"query": 1, "list": nprobe, "hit": hits, "candidate": hits * np.log1p(rows / hits)}
    work["matrix value"] = dim * width * (factory.projection not in ("", "Pad"))
    if factory.router:
        work |= {"router code": lists * factory.router, "router value": nprobe * width}
    else:
        work |= {"center": lists, "center value": lists * width}
    tables_by_list = by_l2 and codes.residual and lists > 0
    if isinstance(codes, ProductCodes) and codes.fast_scan:
        parts, padded = codes.subvectors, rows + 16 * nprobe  # lists are scanned in blocks of 32
        work["fast table"] = parts + factory.router
        work["residual " * tables_by_list + "fast table for a list"] = nprobe * parts
        work |= {"fast row": padded, "fast code": padded * parts}
        work["fast code from memory"] = padded * parts * _from_memory(count * size)
    else:
        work |= {"row": rows, "fast table": factory.router}
        work["row byte from memory"] = rows * size * _from_memory(count * size)
        if isinstance(codes, FlatCodes | ScalarCodes):
            work[f"{codes} value"] = rows * width
        else:  # RQ and RaBitQ are never chosen, so PQ's prices are near enough to tune them
            work["PQ table value"] = 256 * (width + nprobe * size * tables_by_list)
            work["PQ code"] = rows * size
    if factory.refine is not None:
        size = factory.refine.code_bytes(dim)
        missed = hits * _from_memory(count * size)
        work |= {"re-ranked byte": hits * size, "hit from memory": missed}
        work["re-ranked byte from memory"] = missed * size
        if isinstance(factory.refine, ScalarCodes):
            work[f"re-ranked SQ{'6' * (factory.refine.bits == 6)} value"] = hits * dim
    return work


def microseconds(work: dict[str, Any]) -> tuple[Any, Any]:
    """What that work takes for a query in a batch, and for one alone."""
    batch, alone = (
        sum(PRICES[unit][way] * count for unit, count in work.items()) for way in (0, 1)
    )
    return batch / 1000, alone / 1000


def query_time(
    factory: Factory, shape: tuple[int, int], by_l2: bool, nprobe: Any, rows: Any, hits: Any
) -> Any:
    """What indexes are ranked by. A query alone takes about twice as long, so both count alike."""
    batch, alone = microseconds(count_work(factory, shape, by_l2, nprobe, rows, hits))
    return batch + alone / 2
