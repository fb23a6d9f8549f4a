"""Lance datasets, at the version that was the newest when they were opened."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from vqkit.errors import optional_module, reading
from vqkit.vectors.base import Selection, selection_parts
from vqkit.vectors.request import Request
from vqkit.vectors.tables.cells import Batch
from vqkit.vectors.tables.table import CountedTable, Table

_TAKEN_ROWS = 8192  # at a time, since Lance returns them all in one table


def open_lance(path: Path, request: Request) -> Table:
    with reading(path, "a Lance dataset", ValueError):
        table = LanceTable(optional_module("lance", "lance").dataset(path.absolute()), str(path))
    table.path = path.absolute()
    return table


class LanceTable(CountedTable):
    """It also serves pyarrow's datasets, which have the same methods."""

    is_encoded = True
    format_name, faults = "a Lance dataset", (ValueError,)

    def __init__(self, dataset: Any, name: str) -> None:
        super().__init__(name, dataset.schema.names, [dataset.count_rows()])
        self._dataset = dataset
        self._take_schema(dataset.schema)

    def _group_rows(self, names: Sequence[str], group: int, rows: Selection) -> Iterator[Batch]:
        for part in selection_parts(rows, _TAKEN_ROWS):
            if isinstance(part, slice) and hasattr(self._dataset, "versions"):
                count = int(part.stop - part.start)
                found = self._dataset.to_table(list(names), offset=int(part.start), limit=count)
            else:
                found = self._dataset.take(np.r_[part], columns=list(names))
            for batch in filter(len, found.to_batches()):
                yield batch.columns
