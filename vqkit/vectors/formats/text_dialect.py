"""Working out a text file's separator, decimal mark and header from its first lines.

No library does this for files as people save them: DuckDB's, Polars's and pyarrow's readers each
misread titles, rows of units, decimal commas or rows of bare separators without a word.
"""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from vqkit.errors import InputError
from vqkit.vectors.formats.lines import CHUNK_BYTES, read_chunks, read_head
from vqkit.vectors.tables.choosing import ID_NAME, SIDE_NAME
from vqkit.vectors.tables.kinds import NO_VALUE, NUMBER, vector_words
from vqkit.vectors.tables.table import HEAD_ROWS, distinct_names

_DELIMITERS = "\t;|, "  # of those that fit equally well, the first is the least likely in a value
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
_NAME_OF_IDS = re.compile(rf"{ID_NAME}|(?i:neighbou?rs?([ _]?[01])?)")
_SHORTEST_SCALE = 6  # fewer small numbers are evenly spaced by chance
_SHORTEST_UNEVEN_SCALE = 10  # ten random numbers are in order once in 1.8 million times
_TELLING_ROWS = 8  # fewer don't show what is usual for a row
_JUDGED_ROWS, _JUDGED_COLUMNS = 12, 64  # enough to tell numbers from names, and quick


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    decimal_point: str
    start: int
    """The byte at which the rows begin, after any titles and the header."""
    names: list[str]
    """Without a header, the columns' numbers from 1."""
    has_header: bool
    cells: dict[str, list[str]]
    """The first filled cells of each column."""
    claimed_rows: int | None = None
    """From a first line that gives the numbers of rows and columns, as word2vec's does."""
    starts_with_words: bool = False
    """Whether that line leaves out the first column, whose words may all be numbers."""


class _Record(NamedTuple):
    line: int
    cells: list[str]


def read_dialect(path: Path, holds_ids: bool = False) -> Dialect:
    """A file that `holds_ids` needs no numbers. Only a name such as "id" then shows a header."""
    lines = read_head(path)
    later = "".join(lines[len(lines) // 3 :])
    # An id may have spaces, as in "Apollo 13".
    delimiters = _DELIMITERS.strip(" ") if holds_ids and path.suffix != ".txt" else _DELIMITERS
    options = {d: _records(lines, d) for d in delimiters if d == "\t" or d in later}
    delimiter = max(options, key=lambda delimiter: _fitness(options[delimiter], delimiter))
    records = options[delimiter]
    with_values = [cells for _, cells in records if any(map(_is_value, cells))]
    if not records or not (with_values or holds_ids):
        raise InputError(f"{path} has no rows of numbers")
    width = _usual_width(with_values or [cells for _, cells in records])
    claimed = None if holds_ids else _claimed_shape(path, records, width)
    header: list[str]
    if claimed:
        header, first = [], 1
    elif not with_values:
        is_header = any(_NAME_OF_IDS.fullmatch(cell) for cell in records[0].cells)
        header, first = records[0].cells * is_header, int(is_header)
    else:
        header, first = _find_header([cells for _, cells in records], width, delimiter)
    if len(header) == width - 1 and width > 2 and all(header):  # R leaves the row names unnamed
        header = ["", *header]
    numbers = [str(number + 1) for number in range(width)]
    names = distinct_names((header + [""] * width)[:width]) if header else numbers

    rows = [cells for _, cells in records[first:] if len(cells) == width][:HEAD_ROWS]
    is_named_once = first == 1 and not (header or claimed) and len(records[0].cells) == 1
    if is_named_once and delimiter == "," and all(NUMBER.fullmatch(",".join(r)) for r in rows):
        raise InputError(
            f"{path}: the comma in {','.join(records[-1].cells)!r} could mark decimals or part two"
            " columns. Save the numbers with a decimal point, or name both columns."
        )
    if not (header or holds_ids) and _could_be_names(rows[:_JUDGED_ROWS]):
        raise InputError(
            f"{path}: line {records[first].line + 1} is unlike the rows below it, so its numbers"
            " could name the columns, as years or wavelengths do. If they do, delete that line."
            " If it is a row, put a line of names above it."
        )
    columns = zip(*rows, strict=True) if rows else [()] * width
    cells = {n: list(filter(None, column)) for n, column in zip(names, columns, strict=True)}
    above = lines[: records[first].line] if first < len(records) else lines
    return Dialect(
        delimiter,
        _decimal_point(path, rows),
        len("".join(above).encode()),
        names,
        bool(header),
        cells,
        claimed and claimed[0],
        bool(claimed and claimed[1] < width),
    )


def _records(lines: list[str], delimiter: str) -> list[_Record]:
    """The records that aren't empty. Quotes count, unless that would swallow whole rows."""
    if delimiter == " ":
        lines = [re.sub("  +", " ", line) for line in lines]
    texts = [line.strip(" \r\n") for line in lines]
    whole = "".join(texts)
    has_blanks = any(blank != delimiter and blank in whole for blank in " \t")
    plain = _filled([(n, text.split(delimiter)) for n, text in enumerate(texts)], has_blanks)
    if '"' not in whole:
        return plain
    reader = csv.reader((f"{text}\n" for text in texts), delimiter=delimiter, skipinitialspace=True)
    found, line = [], 0
    longest = csv.field_size_limit(1 << 30)
    try:
        for cells in reader:
            found.append((line, cells))
            line = reader.line_num
    finally:
        csv.field_size_limit(longest)
    return max(_filled(found, needs_trim=True), plain, key=_evenness)


def _filled(found: list[tuple[int, list[str]]], needs_trim: bool) -> list[_Record]:
    if needs_trim:
        found = [(line, [cell.strip(" \t") for cell in cells]) for line, cells in found]
    return [_Record(n, cells) for n, cells in found if any(cells) and cells[0][:4] != "sep="]


def _usual_width(rows: list[list[str]]) -> int:
    """Of widths that are as common, the last, since titles come first."""
    return Counter(map(len, reversed(rows))).most_common(1)[0][0] if rows else 0


def _evenness(records: list[_Record]) -> tuple[int, int]:
    """Minus the number of records that have another width than most, and the number of all."""
    widths = [len(cells) for _, cells in records]
    return widths.count(_usual_width([cells for _, cells in records])) - len(widths), len(widths)


def _is_value(cell: str) -> bool:
    if NUMBER.fullmatch(cell):
        return True
    # The two ends of a long vector say enough.
    return bool(vector_words(cell if len(cell) < 400 else _without_middle(cell)))


def _without_middle(cell: str) -> str:
    ends = re.fullmatch(r"(.{100}[^ ,;|]*[ ,;|]+).*[ ,;|]([^ ,;|].{99,})", cell[:200] + cell[-200:])
    return ends[1] + ends[2] if ends else cell


def _fitness(records: list[_Record], delimiter: str) -> tuple[bool, int, float, int]:
    """In order of weight: whether a delimiter finds values, how few lines it gives another width,
    the share of the text that is then values, and the length of the longest vector."""
    rows = [cells for _, cells in records[-_JUDGED_ROWS:]]
    half = _JUDGED_COLUMNS // 2
    cells = [cell for row in rows for cell in row[:half] + row[half:][-half:]]
    values = list(filter(_is_value, cells))
    if _usual_width(rows) < 2:  # a single column of numbers is what is left when nothing fits
        values = [value for value in values if value.startswith(("[", "(", "{"))]
    if delimiter == " ":  # as in "a,1 May 2024,0.5,1.5", whose end would pass for a vector
        text = "".join(set(cells) - set(values))
        marks = [mark for mark in "\t;|," if mark in text]
        values = [v for v in values if NUMBER.fullmatch(v) or not any(m in v for m in marks)]
    if not values:
        return False, _evenness(records)[0] if _usual_width(rows) > 1 else -HEAD_ROWS, 0, 0
    share = (len(values) + sum(map(len, values))) / (len(cells) + sum(map(len, cells)))
    return True, _evenness(records)[0], share, max(value.count(".") for value in values)


def _claimed_shape(path: Path, records: list[_Record], width: int) -> tuple[int, int] | None:
    """The numbers of rows and columns, if the first line gives them."""
    first = " ".join(records[0].cells).split()
    if len(first) != 2 or not all(map(str.isdecimal, first)) or len(records) < 2:
        return None
    count, dim = map(int, first)
    if dim not in (width, width - 1):
        return None
    if len(records[0].cells) != width:
        return count, dim
    # It is as wide as a row, so only the number of lines can tell.
    lines = (line for chunk in read_chunks(path, CHUNK_BYTES) for line in chunk.splitlines())
    if count + 1 != sum(map(bool, map(bytes.strip, lines))):
        return None
    if all(cell.lstrip("-").isdecimal() for _, cells in records for cell in cells):
        raise InputError(
            f"{path}: line {records[0].line + 1} could be a row, or the numbers of rows and"
            " columns. Delete it, or put a line of names above it."
        )
    return count, dim


def _find_header(records: list[list[str]], width: int, delimiter: str) -> tuple[list[str], int]:
    """The header, if there is one, and the number of the first record of data."""
    full = [cells for cells in records if len(cells) == width and any(map(_is_value, cells))]
    judged = full[-_JUDGED_ROWS:]
    numeric = [
        i
        for i in range(min(width, _JUDGED_COLUMNS))
        if 2 * sum(_is_value(cells[i]) for cells in judged) > len(judged)
    ]
    headings: list[list[str]] = []
    for number, cells in enumerate(records):
        mine = [cells[i] for i in numeric if i < len(cells) and not NO_VALUE.fullmatch(cells[i])]
        values = sum(map(_is_value, mine))
        names = _without_comment_mark(cells, width)
        is_wide = len(names) >= width - 1 if delimiter == " " else 2 * sum(map(bool, names)) > width
        is_title = not mine and not headings and not all(map(NO_VALUE.fullmatch, cells))
        # pandas writes a line for each level of names, and leaves the corner empty in all.
        may_be_names = not headings or cells[0] == headings[0][0] == ""
        if 2 * values < len(mine) or is_title:
            is_remark = delimiter == " " and len(names) > width
            if (is_wide or cells[0] == "") and not is_remark:
                headings.append(names)
        elif may_be_names and _names_are_numbers(names, records[number + 1 :], values < len(mine)):
            headings.append(names)
        elif headings or len(cells) >= width or values == len(cells) > 1:
            # A line of units may follow the names.
            return max(reversed(headings), key=lambda n: len(set(n) - {""}), default=[]), number
    return [], 0


def _without_comment_mark(cells: list[str], width: int) -> list[str]:
    """`np.savetxt` writes its header after "# "."""
    if cells[0] == "#" and len(cells) != width:
        return cells[1:] or [""]
    return [cells[0].removeprefix("# "), *cells[1:]]


def _names_are_numbers(cells: list[str], following: list[list[str]], has_words: bool) -> bool:
    """Whether a row with numbers is a header: a run such as 0, 1, 2 that the next row doesn't
    resemble, a scale such as wavelengths beside a name, or whole numbers beside "id"."""
    numbers = list(filter(NUMBER.fullmatch, cells))
    if not following or not numbers:
        return False
    below = list(filter(NUMBER.fullmatch, following[0]))
    if len(numbers) < len(cells) and _are_evenly_spaced(numbers) and not _are_evenly_spaced(below):
        return True
    if not all(map(str.isdecimal, numbers)):
        return False
    side_names = [cell for cell in cells if len(cell) > 1 and SIDE_NAME.fullmatch(cell)]
    if any(all(name not in row for row in following) for name in side_names):
        return True
    if not _is_run(numbers) or len(numbers) < (2 if numbers[0] == "0" else 3):
        return False
    are_decimals = not all(cell.lstrip("-").isdecimal() for cell in below[-len(numbers) :])
    is_long = len(numbers) >= 8 and numbers[0] in "01" and not _is_run(below)
    return has_words or cells[0] == "" or are_decimals or is_long


def _could_be_names(rows: list[list[str]]) -> bool:
    """Whether the first row is a scale or a list of codes, and none of the rows below it is."""
    columns = [c for c in zip(*rows, strict=True) if all(map(NUMBER.fullmatch, c))]
    if len(rows) < 2 or len(columns) < 3:
        return False
    texts = list(zip(*columns, strict=True))
    values = np.array([[float(cell.replace(",", ".")) for cell in row] for row in texts])
    if not np.isfinite(values).all() or len(set(values[0])) < len(columns):
        return False
    even = [len(row) >= _SHORTEST_SCALE and _are_evenly_spaced(row) for row in texts]
    if even[0] and not any(even[1:]):
        return True
    if len(rows) <= _TELLING_ROWS:
        return False
    whole = [sum(map(str.isdecimal, row)) for row in texts]
    if whole[0] == len(columns) and 2 * max(whole[1:]) <= len(columns):
        return True
    in_order = abs(np.sign(np.diff(values)).sum(axis=1)) == len(columns) - 1
    is_only_scale = len(columns) >= _SHORTEST_UNEVEN_SCALE and not in_order[1:].any()
    is_far = (abs(values[0] - values[1]) > 2 * np.ptp(values[1:], axis=0)).all()
    return bool(in_order[0] and (is_only_scale or is_far))


def _are_evenly_spaced(cells: Sequence[str]) -> bool:
    values = [float(cell.replace(",", ".")) for cell in cells]
    steps = {round(after - before, 6) for before, after in itertools.pairwise(values)}
    return len(values) > 3 and len(steps) == 1 and steps != {0}


def _is_run(cells: list[str]) -> bool:
    first = int(cells[0]) if cells and cells[0].isdecimal() else 0
    return cells == [str(first + i) for i in range(len(cells))]


def _decimal_point(path: Path, rows: list[list[str]]) -> str:
    with_commas = (cell for row in rows if "," in "".join(row) for cell in row if "," in cell)
    numbers = list(filter(NUMBER.fullmatch, with_commas))
    if numbers and all(map(_THOUSANDS.fullmatch, numbers)):
        raise InputError(
            f"{path}: the comma in {numbers[0]!r} could mark decimals or thousands."
            " Save the numbers with a decimal point and without separators."
        )
    return "," if numbers else "."
