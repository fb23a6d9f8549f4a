"""Writing results as a .csv, .tsv or .parquet table."""

import csv
from collections.abc import Iterable
from pathlib import Path
from typing import IO, Any

import numpy as np

from vqkit.errors import InputError, optional_module
from vqkit.runtime.arrays import Array, spans
from vqkit.runtime.output import replacing, spreadsheet_text

Blocks = Iterable[dict[str, Array]]
"""A table in one or more blocks of lines, each of which has its columns by name."""

TABLE_SUFFIXES = (".csv", ".tsv", ".parquet")
BLOCK_LINES = 1 << 16


def checked_suffix(path: str, allowed: tuple[str, ...]) -> str:
    """Refuse, before any long work, an output of a kind that can't be written."""
    suffix = Path(path).suffix.lower()
    if suffix not in allowed:
        endings = ", ".join(filter(None, allowed))
        raise InputError(f"can't write {path}: its name must end in {endings}")
    if suffix == ".parquet":
        optional_module("pyarrow", "tables")
    return suffix


def line_blocks(results: Array) -> list[slice]:
    """Blocks of an array in which each value becomes a line. An empty table has one too."""
    return spans(len(results), max(1, BLOCK_LINES // results.shape[1])) or [slice(0, 0)]


def _cells(column: Array) -> Iterable[Any]:
    if column.dtype == np.float32:  # as Python's floats they would get digits that mean nothing
        return column
    return column.tolist() if column.dtype.kind in "iuf" else map(spreadsheet_text, column.tolist())


def write_text(file: IO[str], blocks: Blocks, delimiter: str) -> None:
    writer = csv.writer(file, delimiter=delimiter, lineterminator="\n")
    for number, columns in enumerate(blocks):
        if number == 0:
            writer.writerow(columns)
        writer.writerows(zip(*map(_cells, columns.values()), strict=True))


def write_table(path: str, blocks: Blocks) -> None:
    suffix = Path(path).suffix.lower()
    with replacing(path) as temporary:
        if suffix != ".parquet":
            with temporary.open("w", encoding="utf-8", newline="") as text:
                write_text(text, blocks, "," if suffix == ".csv" else "\t")
            return
        tables = map(optional_module("pyarrow", "tables").table, blocks)
        first, parquet = next(tables), optional_module("pyarrow.parquet", "tables")
        with temporary.open("wb") as file, parquet.ParquetWriter(file, first.schema) as writer:
            writer.write_table(first)
            for table in tables:
                writer.write_table(table)
