"""CSV and TSV files, as people and spreadsheets save them. They are parsed once, into a spool."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from vqkit.errors import InputError, optional_module
from vqkit.runtime.arrays import Array
from vqkit.vectors.formats.text_layout import read_layout
from vqkit.vectors.mapped import MappedVectors, Spool
from vqkit.vectors.request import Request
from vqkit.vectors.tables import (
    arrow_values,
    choose_features,
    counted_from,
    counts_up,
    find_column,
    lists_as_rows,
    row_numbers,
)
from vqkit.vectors.values import integers_if_plain


class TextVectors(MappedVectors):
    portable = False

    def __init__(self, path: Path, request: Request) -> None:
        self._source, self._layout, self.name = path.absolute(), read_layout(path), str(path)
        layout = self._layout
        lists = layout.lists()
        self._is_list = bool(lists)
        self._blank: list[str] = []  # columns that were taken to be empty
        if self._is_list:
            self._features = [request.choose(path, "column", lists)]
            dim = len(layout.cells[self._features[0]][0].strip("[]").replace(",", " ").split())
        else:
            used, numeric = [name for name in layout.names if layout.cells[name]], layout.numeric()
            whole = {
                name: list(map(float, layout.cells[name]))
                for name in numeric
                if all(map(str.isdecimal, layout.cells[name]))
            }
            numbering = row_numbers(whole, numeric) if layout.has_header else []
            self._features = choose_features(
                path, request, layout.names, numeric, set(layout.names) - set(used), numbering
            )
            if request.key is None:
                self._refuse_unnamed_side_columns(whole)
            dim, self.feature_names = len(self._features), tuple(self._features)
            if request.key is None:
                self._blank = [name for name in layout.names if name not in used]
        self._spool = Spool((block.data for block in self._blocks(dim)), path)
        count = self._spool.path.stat().st_size // (8 * dim)
        super().__init__(self._spool.path, (count, dim), np.float64, name=str(path))

    def _refuse_unnamed_side_columns(self, whole: dict[str, list[float]]) -> None:
        """Without names, a column at the edge may still plainly be row numbers or classes."""
        if self._layout.has_header or len(self._features) < 2:
            return
        features, edges = set(self._features), [self._features[0], self._features[-1]]
        integers = features & whole.keys()
        for name in filter(integers.__contains__, edges):
            if counts_up(whole[name]) or (integers <= set(edges) and integers != features):
                raise InputError(
                    f"{self.name} has no header, and column {name} looks like ids or labels."
                    " List the features in key= (--key), such as 1-4, counting from 1,"
                    " or name that column with --label-column or --ids."
                )

    def _batches(self, extra: str | None = None) -> Iterator[Any]:
        """The features, and perhaps another column as text, without the empty rows."""
        arrow, csv, compute = (
            optional_module(f"pyarrow{m}", "tables") for m in ("", ".csv", ".compute")
        )
        layout = self._layout
        number = arrow.string() if self._is_list else arrow.float64()
        filled = [name for name in layout.names if layout.cells[name]]
        types = dict.fromkeys(filled + self._blank, arrow.string()) | dict.fromkeys(
            self._features, number
        )
        types |= {extra: arrow.string()} if extra else {}
        block_size = max(1 << 20, 256 * len(layout.names))
        try:
            reader = csv.open_csv(
                str(self._source),
                csv.ReadOptions(
                    use_threads=False,
                    block_size=block_size,
                    skip_rows=layout.skipped_lines,
                    column_names=layout.names,
                ),
                csv.ParseOptions(
                    delimiter=layout.delimiter,
                    newlines_in_values=True,
                    invalid_row_handler=lambda row: (
                        "error" if row.text.strip(" \t,;|\x1a") else "skip"
                    ),
                ),
                csv.ConvertOptions(
                    column_types=types,
                    include_columns=list(types),
                    null_values=["", " "],
                    strings_can_be_null=True,
                    decimal_point=layout.decimal_point,
                ),
            )
            for batch in reader:
                if all(column.null_count for column in batch.columns):
                    present = np.any(
                        [np.asarray(compute.is_valid(c)) for c in batch.columns], axis=0
                    )
                    batch = batch.filter(present)
                yield batch
        except arrow.ArrowException as error:
            cause = re.sub(
                r"CSV column #(\d+)",
                lambda m: f"the column {layout.names[int(m[1])]!r}",
                str(error),
            )
            raise InputError(f"{self.name}: {cause.replace('Row #', 'line ')[:300]}") from error

    def _blocks(self, dim: int) -> Iterator[Array]:
        start = 0
        for batch in self._batches():
            locate = counted_from(start, self.locate)
            if self._is_list:
                block = lists_as_rows(
                    self._parse_lists(batch.column(self._features[0])), dim, locate
                )
            else:
                columns = [arrow_values(batch.column(n), n, locate) for n in self._features]
                block = np.stack(columns, axis=1)
            for name in self._blank:
                if batch.column(name).null_count < len(batch):
                    raise InputError(
                        f"{self.name}: the column {name!r} is empty in the first rows"
                        " only. List the features in key= (--key)."
                    )
            yield np.ascontiguousarray(block)
            start += len(block)

    def _parse_lists(self, texts: Any) -> Any:
        arrow = optional_module("pyarrow", "tables")
        compute = optional_module("pyarrow.compute", "tables")
        spaced = compute.utf8_trim(compute.replace_substring(texts, ",", " "), "[] \r\n")
        try:
            return compute.utf8_split_whitespace(spaced).cast(arrow.list_(arrow.float64()))
        except arrow.ArrowException as error:
            raise InputError(
                f"{self.name}: in the column {self._features[0]!r}: {error}"
            ) from error

    def column_parts(self, name: str) -> Iterator[Array]:
        compute, start = optional_module("pyarrow.compute", "tables"), 0
        name = find_column(self._source, name, self._layout.names)
        for batch in self._batches(name):
            texts = compute.utf8_trim_whitespace(batch.column(name))
            yield integers_if_plain(arrow_values(texts, name, counted_from(start, self.locate)))
            start += len(batch)

    def files(self) -> list[Path]:
        return [self._source]
