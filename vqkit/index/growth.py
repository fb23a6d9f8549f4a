"""Whether an index's rows have outgrown the layout that it was built with."""

import math

from vqkit.index.store.settings import Settings
from vqkit.runtime.arrays import Array

_GROWTH = 4  # the best number of lists goes with √rows, so by now it has doubled
_FEW_ROWS = 4096  # any layout reads these quickly
_CROWDING = 3  # a query reads this many times the rows that even lists would hold
_NEARLY_FULL = 0.9


def outgrown(settings: Settings, rows: int, sizes: Array | None) -> str | None:
    """A sentence that says how it has, if it has. `sizes` are those of its lists."""
    reason = _reason(settings, rows, sizes)
    return reason and f"Its {rows:,} rows {reason}. Build it again."


def _reason(settings: Settings, rows: int, sizes: Array | None) -> str | None:
    built, cap = settings.built_rows, settings.max_list_size
    if sizes is not None and cap is not None and rows > (built or 0):
        share = rows / (cap * len(sizes))
        if share >= _NEARLY_FULL:
            return f"fill {share:.0%} of the room that max_list_size leaves"
    if rows < _FEW_ROWS:
        return None
    if built is None:  # faiss's guide asks for at least √rows lists
        is_short = sizes is not None and len(sizes) < math.sqrt(rows / _GROWTH)
        return "are too many for its number of lists" if is_short else None
    if rows >= _GROWTH * built:
        return f"are {rows / built:.1f} times the {built:,} that it was built for"
    if sizes is not None and (crowding := imbalance(sizes) / settings.built_imbalance) >= _CROWDING:
        return f"crowd into few lists, so that a query reads {crowding:.1f} times as many"
    return None


def imbalance(sizes: Array) -> float:
    """The size of a row's list on average, over that of even lists."""
    return float(len(sizes) * ((sizes / sizes.sum()) ** 2).sum())
