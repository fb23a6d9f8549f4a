"""Choosing a factory string from the row count, the dimension and a size limit."""

import math
from dataclasses import replace

from vqkit.codebook.codes.product import ProductCodes
from vqkit.codebook.codes.scalar import ScalarCodes
from vqkit.codebook.factory import Factory
from vqkit.errors import InputError
from vqkit.runtime.memory import format_size

_FEWEST_ROWS_FOR_LISTS = 4096
_GRAPH_FROM = 1 << 16  # lists; with more, probing them all costs more than reading the rows
_ROTATED_DIMS = range(16, 2049)


def default_lists(count: int) -> int:
    """The power of two nearest to 4√n, with at least 64 rows in a list."""
    return 1 << min(round(math.log2(4 * math.sqrt(count))), max(0, (count // 64).bit_length() - 1))


def choose_factory(
    count: int, dim: int, max_size: int | None, spill: float, lists: int | None
) -> Factory:
    """The most exact codes that fit. `lists` is given if it is fixed or there must be some."""
    if lists is None:
        lists = default_lists(count) if count >= _FEWEST_ROWS_FOR_LISTS else 0
    exact = Factory(lists, links=32 if lists > _GRAPH_FROM else 0)
    factories = [exact, replace(exact, codes=ScalarCodes())]
    for bits in (8, 4):
        factories += [
            replace(exact, codes=ProductCodes(subvectors, bits), rotated=rotated)
            for subvectors in range(dim // 2, 0, -1)
            if dim % subvectors == 0 and count >= 1 << bits
            for rotated in ((True, False) if dim in _ROTATED_DIMS else (False,))
        ]
    factories.sort(key=lambda factory: -factory.codes.code_bytes(dim))
    for factory in factories:
        if max_size is None or factory.index_bytes(count, dim, spill) <= max_size:
            return factory
    smallest = min(factories, key=lambda factory: factory.index_bytes(count, dim, spill))
    raise InputError(
        f"no index of {count:,} rows fits in max_size = {format_size(max_size or 0)}."
        f" The smallest, {smallest}, takes {format_size(smallest.index_bytes(count, dim, spill))}."
    )
