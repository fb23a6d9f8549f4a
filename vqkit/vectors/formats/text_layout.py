"""Working out how a CSV file is laid out, from its first lines."""

import csv
import itertools
import operator
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from vqkit.errors import InputError
from vqkit.vectors.tables import SIDE_NAME

_HEAD_LINES, _HEAD_CHARACTERS = 200, 1 << 17
_NUMBER = re.compile(
    r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?|[+-]?(nan|inf|infinity)", re.IGNORECASE
)
_NUMBER_LIKE = re.compile(r"[-+−(']?[$€£]?\s?\d[\d.,'\s]*\s?[%$€£)-]?")
_MISSING = re.compile(r"|NA|n/a|#?N/A|#[A-Z/0]+[!?]|null|NULL|None|[-?.]")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
_LIST = re.compile(r"\[[-+\d.,eE\s]*\d[-+\d.,eE\s]*\]")


@dataclass(frozen=True)
class Layout:
    delimiter: str
    decimal_point: str
    skipped_lines: int
    """The lines above the first row of data: titles, empty ones and the header."""
    names: list[str]
    """Without a header, the columns' numbers from 1."""
    has_header: bool
    cells: dict[str, list[str]]
    """The first filled cells of each column."""

    def _holding(self, *patterns: re.Pattern[str]) -> list[str]:
        """The columns in which at least half of the filled cells match a pattern."""
        match = re.compile("|".join(p.pattern for p in patterns), re.IGNORECASE).fullmatch
        return [
            name
            for name, cells in self.cells.items()
            if cells and 2 * sum(map(bool, map(match, cells))) >= len(cells)
        ]

    def numeric(self) -> list[str]:
        return self._holding(_NUMBER, _NUMBER_LIKE)

    def lists(self) -> list[str]:
        return self._holding(_LIST)


def _records(lines: list[str], delimiter: str) -> list[tuple[int, int, list[str]]]:
    """The records that aren't empty, each with its first line and the one after its last."""
    reader, records, line = csv.reader(lines, delimiter=delimiter), [], 0
    try:
        for cells in reader:
            if any(cells := [cell.strip() for cell in cells]) and not cells[0].startswith("sep="):
                records.append((line, reader.line_num, cells))
            line = reader.line_num
    except csv.Error:
        return []
    return records


def _values(cells: list[str]) -> int:
    return sum(bool(_NUMBER.fullmatch(cell) or _LIST.fullmatch(cell)) for cell in cells)


def _fitness(lines: list[str], delimiter: str) -> tuple[bool, float]:
    """Whether this delimiter splits the lines, and the share of their text that is then numbers."""
    rows = [cells for *_, cells in _records(lines, delimiter)][-20:]
    text = sum(len(cell) + 1 for cells in rows for cell in cells)
    numbers = sum(len(cell) + 1 for cells in rows for cell in cells if _values([cell]))
    splits = bool(rows) and Counter(map(len, rows)).most_common(1)[0][0] > 1 and numbers > 0
    return splits, numbers / max(text, 1)


def read_layout(path: Path) -> Layout:
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            lines = [*itertools.islice(file, 10), *file.readlines(_HEAD_CHARACTERS)][:_HEAD_LINES]
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as CSV UTF-8. ({error})") from error
    delimiter = max("\t;|, ", key=lambda delimiter: _fitness(lines, delimiter))
    records = _records(lines, delimiter)
    with_values = [cells for *_, cells in records if _values(cells)]
    if not with_values:
        raise InputError(f"{path} has no rows of numbers")
    width = Counter(map(len, with_values)).most_common(1)[0][0]
    header, first = _find_header([cells for *_, cells in records], with_values, width)
    if len(header) == width - 1 and width > 2 and all(header):  # R leaves the row names unnamed
        header = ["", *header]
    has_header = bool(header)
    names = (header + [""] * width)[:width] if has_header else [str(i + 1) for i in range(width)]
    names = [
        name if names.index(name) == i else f"{name} ({i + 1})" for i, name in enumerate(names)
    ]

    rows = [cells for *_, cells in records[first:] if len(cells) == width]
    cells = {name: [row[i] for row in rows if row[i]] for i, name in enumerate(names)}
    point = _decimal_point(
        path, [cell for row in rows for cell in row if "," in cell or "." in cell]
    )
    return Layout(delimiter, point, records[first][0], names, has_header, cells)


def _find_header(
    records: list[list[str]], with_values: list[list[str]], width: int
) -> tuple[list[str], int]:
    """The header, if there is one, and the number of the first record of data."""
    full = [cells for cells in with_values if len(cells) == width]
    numeric = [i for i in range(width) if 2 * _values([cells[i] for cells in full]) > len(full)]

    def values_and_words(cells: list[str]) -> tuple[int, int]:
        mine = [cells[i] for i in numeric if i < len(cells) and not _MISSING.fullmatch(cells[i])]
        return _values(mine), len(mine) - _values(mine)

    complete = next(
        (
            i
            for i, cells in enumerate(records)
            if len(cells) == width and values_and_words(cells)[0] == len(numeric)
        ),
        len(records) - 1,
    )
    headings = [
        i
        for i, cells in enumerate(records[:complete])
        if operator.lt(*values_and_words(cells))
        and (2 * sum(map(bool, cells)) > width or cells[0] == "")
    ]
    if not headings and _names_are_numbers(records[complete], records[complete + 1 :]):
        return records[complete], complete + 1
    if not headings:
        return [], next(
            i for i, cells in enumerate(records) if _values(cells) and len(cells) >= width
        )
    # A line of units may follow the names.
    names = max(reversed(headings), key=lambda i: len(set(records[i]) - {""}))
    return records[names], headings[-1] + 1


def _names_are_numbers(cells: list[str], following: list[list[str]]) -> bool:
    """Whether a row of whole numbers is a header: a run such as 0, 1, 2 above decimals, or
    any after "id" or "label"."""
    numbers = [cell for cell in cells if _values([cell])]
    if not following or not all(map(str.isdecimal, numbers)):
        return False
    below = {cell for line in following for cell in line}
    if any(len(cell) > 1 and SIDE_NAME.fullmatch(cell) and cell not in below for cell in cells):
        return True
    first = int(numbers[0]) if numbers else 0
    is_run = len(numbers) > 1 + bool(first) and numbers == [
        str(first + i) for i in range(len(numbers))
    ]
    return is_run and (
        cells[0] == "" or not any(cell.lstrip("-").isdecimal() for cell in following[0])
    )


def _decimal_point(path: Path, cells: list[str]) -> str:
    with_comma = [cell for cell in cells if "," in cell and _NUMBER.fullmatch(cell)]
    if with_comma and all(_THOUSANDS.fullmatch(cell) for cell in with_comma):
        raise InputError(
            f"{path}: the comma in {with_comma[0]!r} could mark decimals or thousands."
            " Save the numbers with a decimal point and without separators."
        )
    return "," if with_comma else "."
