"""Delimited text: CSV and TSV as people save them, `np.savetxt`, GloVe, word2vec and fastText."""

import itertools
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow
from pyarrow import csv

from vqkit.errors import InputError
from vqkit.runtime.arrays import Array
from vqkit.vectors.formats.lines import BadLine, LineTable
from vqkit.vectors.formats.text_dialect import read_dialect
from vqkit.vectors.request import Request
from vqkit.vectors.tables.cells import Batch, Features
from vqkit.vectors.tables.kinds import NO_VALUE, NUMBER, Kind, kind_of_texts
from vqkit.vectors.values import integers_if_plain

_EMPTY_ROW = re.compile(rb'\n(?:[ \t,;|\x1a]|"")+(?=[\r\n])')
_SUMMED_COLUMNS = 4  # enough to know a spreadsheet's row of totals
_AFTER_LAST = "\n"  # the name of the empty column that a separator at the end of each line makes


class TextTable(LineTable):
    is_delimited = True

    def __init__(self, path: Path, request: Request) -> None:
        dialect = read_dialect(path, request.holds_ids)
        super().__init__(path, dialect.names, dialect.start, request.threads)
        self._dialect, self._heads = replace(dialect, cells={}), dialect.cells
        self.has_header = dialect.has_header
        self.known_ids = dialect.names[:1] if dialect.starts_with_words else ()
        self._kinds = {name: kind_of_texts(cells) for name, cells in dialect.cells.items()}
        are_numbers = not dialect.has_header and set(self._kinds.values()) == {Kind.NUMBER}
        self._is_aligned = dialect.delimiter == " " or (dialect.delimiter == "\t" and are_numbers)

    def kind(self, name: str) -> Kind:
        return self._kinds[name]

    def head(self, name: str) -> list[Any]:
        cells = self._heads[name]
        if self._kinds[name] is not Kind.NUMBER:
            return list(itertools.filterfalse(NO_VALUE.fullmatch, cells))
        return [
            int(cell) if cell.lstrip("+-").isdecimal() else float(cell.replace(",", "."))
            for cell in filter(NUMBER.fullmatch, cells)
        ]

    def blocks(self, features: Features, size: int) -> Iterator[Array]:
        count, claimed = 0, self._dialect.claimed_rows
        sums = last = np.zeros(1)
        header = self._numbers_in_header(features.names)
        for block in super().blocks(features, size):
            again = np.flatnonzero((block == header).all(axis=1)).tolist() if header else []
            if again and (block % 1).any():  # among whole numbers it may well be a row
                raise InputError(
                    f"{self.name}, row {count + again[0]} repeats the header, as when files are"
                    " joined. Delete that line, or pass the files as a list."
                )
            summed = block[:, :_SUMMED_COLUMNS]
            with np.errstate(all="ignore"):
                count, sums, last = count + len(block), sums + summed.sum(axis=0), summed[-1]
            yield block
        if claimed not in (None, count):
            raise InputError(f"{self.name} has {count:,} rows, but its first line says {claimed:,}")
        has_names = self.has_header or len(features.names) < len(self.names)
        could_be_totals = has_names and count > 8 and np.count_nonzero(last) > 1
        if could_be_totals and np.isfinite(sums).all() and np.allclose(sums / 2, last, 1e-4, 0):
            raise InputError(f"{self.name} ends in a row of totals. Delete that row.")

    def _numbers_in_header(self, names: Sequence[str]) -> list[float]:
        """Names such as pandas's 0, 1, 2, which the parser would take for a row further down."""
        are_numbers = self.has_header and len(names) > 3 and all(map(NUMBER.fullmatch, names))
        return [float(name.replace(",", ".")) for name in names] if are_numbers else []

    def _parse(self, chunk: bytes, names: Sequence[str], as_features: bool) -> Batch:
        numbers = {n for n in names if as_features and self._kinds[n] is Kind.NUMBER}
        wanted = {name: "float64" if name in numbers else "string" for name in names}
        columns = self._parse_either_way(chunk, wanted)
        if as_features or columns[0].null_count:
            return columns
        return [integers_if_plain(column.to_numpy(zero_copy_only=False)) for column in columns]

    def _parse_either_way(self, chunk: bytes, types: dict[str, str]) -> list[Any]:
        """A line that is a whole row without quoting is a row, even if a word in it is a quote."""
        tidy, faults = chunk, []
        for quoted in (False, True):
            if quoted and b'"' not in chunk:
                break
            with suppress(BadLine):
                columns = self._columns(chunk, types, quoted)
                if not columns[0].null_count:  # which might be a row of bare separators
                    return columns
            tidy = tidy if quoted else self._tidied(chunk)
            try:
                return self._columns(tidy, types, quoted)
            except BadLine as bad:
                faults.append(bad)
        fault = max(reversed(faults), key=lambda bad: bad.line)  # the way that got further
        # Rows that were emptied still count as lines.
        lines = zip(chunk.splitlines(), tidy.splitlines(), strict=False)
        kept = [n for n, left in enumerate(left for line, left in lines if line) if left]
        raise BadLine(kept[min(fault.line, len(kept) - 1)], fault.fault)

    def _tidied(self, chunk: bytes) -> bytes:
        """The chunk with as many lines, but without rows of bare separators or runs of spaces."""
        if self._is_aligned:
            gap = self._dialect.delimiter.encode()
            return b"\n".join(gap.join(line.split()) for line in chunk.splitlines()) + b"\n"
        lines = chunk if b"\n" in chunk else chunk.replace(b"\r", b"\n")
        return _EMPTY_ROW.sub(b"\n", b"\n%b\n" % lines)[1:]

    def _columns(self, chunk: bytes, types: dict[str, str], quoted: bool) -> list[Any]:
        dialect, names, extra = self._dialect, self.names, {}
        if dialect.delimiter == " " and re.match(rb"[^\r\n]* [\r\n]", chunk):  # as fastText writes
            names, extra = [*names, _AFTER_LAST], {_AFTER_LAST: "null"}
        try:
            table = csv.read_csv(
                pyarrow.py_buffer(chunk),
                csv.ReadOptions(use_threads=False, block_size=len(chunk) + 1, column_names=names),
                csv.ParseOptions(
                    delimiter=dialect.delimiter,
                    quote_char=quoted and '"',
                    newlines_in_values=quoted,
                ),
                csv.ConvertOptions(
                    column_types=types | extra,
                    include_columns=[*types, *extra],
                    null_values=["", " "],
                    strings_can_be_null=True,
                    decimal_point=dialect.decimal_point,
                ),
            )
        except pyarrow.ArrowInvalid as error:
            raise _bad_line(str(error), names) from error
        columns = [column.combine_chunks() for column in table.columns[: len(types)]]
        has_quotes = not quoted and b'"' in chunk
        return [
            _trimmed(column, has_quotes) if kind == "string" else column
            for column, kind in zip(columns, types.values(), strict=True)
        ]


def _trimmed(texts: Any, has_quotes: bool) -> Any:
    """Texts without the spaces around them, and the quotes that the parser was told to leave."""
    from pyarrow import compute  # slow to import, and plain numbers don't need it

    texts = compute.ascii_trim_whitespace(texts)
    if has_quotes:
        inner = compute.replace_substring(compute.utf8_slice_codeunits(texts, 1, -1), '""', '"')
        texts = compute.if_else(compute.match_like(texts, '"%"'), inner, texts)
    return compute.if_else(compute.equal(texts, ""), None, texts)


def _bad_line(message: str, names: Sequence[str]) -> BadLine:
    """Arrow's message in our terms."""
    row, column = re.search(r"Row #(\d+): ", message), re.search(r"CSV column #(\d+): ", message)
    fault = message[row.end() :] if row else message
    fault = re.sub(r"CSV conversion error.*? value ('.*')", r"\1 isn't a number", fault)
    where = f"in the column {names[int(column[1])]!r}, " if column else ""
    return BadLine(int(row[1]) - 1 if row else 0, where + fault)
