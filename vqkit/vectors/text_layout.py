"""Working out how a CSV file is laid out, from its first lines."""

import csv
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from vqkit.errors import InputError

_HEAD_LINES, _HEAD_CHARACTERS = 200, 1 << 21
_NUMBER = re.compile(
    r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?|[+-]?(nan|inf|infinity)", re.IGNORECASE
)
_NUMBER_LIKE = re.compile(r"[-+−(']?[$€£]?\s?\d[\d.,'\s]*\s?[%$€£)-]?")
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

    def named(self, *patterns: re.Pattern[str]) -> list[str]:
        """The columns in which at least half of the filled cells match a pattern."""
        return [
            name
            for name, cells in self.cells.items()
            if cells and 2 * sum(any(p.fullmatch(c) for p in patterns) for c in cells) >= len(cells)
        ]

    def numeric(self) -> list[str]:
        return self.named(_NUMBER, _NUMBER_LIKE)

    def lists(self) -> list[str]:
        return self.named(_LIST)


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
    numbers = sum(len(cell) + 1 for cells in rows for cell in cells[:] if _values([cell]))
    splits = bool(rows) and Counter(map(len, rows)).most_common(1)[0][0] > 1 and numbers > 0
    return splits, numbers / max(text, 1)


def read_layout(path: Path) -> Layout:
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            lines = file.readlines(_HEAD_CHARACTERS)[:_HEAD_LINES]
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as CSV UTF-8. ({error})") from error
    delimiter = max("\t;|, ", key=lambda delimiter: _fitness(lines, delimiter))
    records = _records(lines, delimiter)
    with_values = [cells for *_, cells in records if _values(cells)]
    if not with_values:
        raise InputError(f"{path} has no rows of numbers")
    width = Counter(map(len, with_values)).most_common(1)[0][0]
    usual = Counter(map(_values, with_values)).most_common(1)[0][0]

    # Data starts at the first full row, or above it where rows with a bad cell come first.
    first = next(i for i, (*_, cells) in enumerate(records) if _values(cells) >= usual)
    while (
        first
        and 2 * _values(records[first - 1][2]) >= usual
        and _values(records[first - 1][2][:1] or [""]) + (usual < width)
    ):
        first -= 1
    header = records[first - 1][2] if first else []
    if _is_count(records[first][2]) and len(records) > first + 1:  # pandas's names for an array
        header, first = records[first][2], first + 1
    if len(header) == width - 1 and width > 2 and all(header):  # R leaves the row names unnamed
        header = ["", *header]
    has_header = sum(map(bool, header)) > width / 2 or (
        width == 2 and len(header) == 2 and header[0] == ""
    )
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


def _is_count(cells: list[str]) -> bool:
    numbers = [cell for cell in cells if _NUMBER.fullmatch(cell)]
    return len(numbers) > 2 and numbers == [str(i) for i in range(len(numbers))]


def _decimal_point(path: Path, cells: list[str]) -> str:
    with_comma = [cell for cell in cells if "," in cell and _NUMBER.fullmatch(cell)]
    if with_comma and all(_THOUSANDS.fullmatch(cell) for cell in with_comma):
        raise InputError(
            f"{path}: the comma in {with_comma[0]!r} could mark decimals or thousands."
            " Save the numbers with a decimal point and without separators."
        )
    return "," if with_comma else "."
