"""Files of lines, plain or compressed, which threads parse a chunk at a time."""

import codecs
from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pyarrow

from vqkit.errors import InputError, reading
from vqkit.runtime.arrays import Array
from vqkit.runtime.processor import unpin_thread
from vqkit.vectors.formats import COMPRESSIONS
from vqkit.vectors.tables.cells import Batch, Features
from vqkit.vectors.tables.kinds import Kind, kind_of_texts, kind_of_values
from vqkit.vectors.tables.table import HEAD_ROWS, Table, first_values

Value = TypeVar("Value")

LONGEST_LINE = 1 << 25
CHUNK_BYTES = 1 << 20
_HEAD_BYTES, _FEWEST_HEAD_LINES = 1 << 15, 24


class BadLine(Exception):
    """A fault in a chunk. `line` counts its lines that aren't empty, from 0."""

    def __init__(self, line: int, fault: str) -> None:
        super().__init__(line, fault)
        self.line, self.fault = line, fault


def read_chunks(path: Path, size: int, start: int = 0, quoted: bool = False) -> Iterator[bytes]:
    """Whole lines from the byte `start`. If `quoted`, no chunk ends inside a quoted value."""
    with (
        reading(path, "readable text", pyarrow.ArrowException),
        pyarrow.input_stream(path, COMPRESSIONS.get(path.suffix.lower())) as file,
    ):
        rest = file.read(start + 3).removeprefix(codecs.BOM_UTF8)[start:]
        while more := file.read(max(size, len(rest))):
            text = rest + more
            end = text.rfind(b"\n") + 1 or text.rfind(b"\r", 0, -1) + 1
            if quoted and b'"' in text:
                end = _end_outside_quotes(text, end)
            if not end and len(text) > LONGEST_LINE:
                raise InputError(f"{path} has a line of over {LONGEST_LINE:,} bytes")
            rest = text[end:]
            if end:
                yield text[:end]
        if rest:
            yield rest


def _end_outside_quotes(text: bytes, end: int) -> int:
    """The last line end with an even number of quotes before it. Failing that, `end`."""
    cut, quotes = end, text.count(b'"', 0, end)
    while quotes % 2:
        earlier = text.rfind(b"\n", 0, text.rfind(b'"', 0, cut)) + 1
        cut, quotes = earlier, quotes - text.count(b'"', earlier, cut)
    return cut or end


def read_head(path: Path) -> list[str]:
    """The first lines, with their ends."""
    lines: list[bytes] = []
    for chunk in read_chunks(path, _HEAD_BYTES, quoted=True):
        lines += chunk.splitlines(keepends=True)
        if len(lines) >= _FEWEST_HEAD_LINES:
            break
    ends_in_quotes = b"".join(lines[:HEAD_ROWS]).count(b'"') % 2
    try:
        return [line.decode() for line in (lines if ends_in_quotes else lines[:HEAD_ROWS])]
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8. ({error})") from error


class LineTable(Table):
    path: Path

    def __init__(self, path: Path, names: Sequence[str], start: int, threads: int) -> None:
        super().__init__(str(path), names)
        self.path, self._start, self._threads = path.absolute(), start, threads

    @abstractmethod
    def _parse(self, chunk: bytes, names: Sequence[str], as_features: bool) -> Batch:
        """These columns of a chunk's rows. A fault is a BadLine."""

    def scan(self, names: Sequence[str], size: int) -> Iterator[Batch]:
        batches = self._each_chunk(lambda chunk: self._parse(chunk, names, False))
        return (batch for batch in batches if len(batch[0]))

    def blocks(self, features: Features, size: int) -> Iterator[Array]:
        return filter(len, self._each_chunk(partial(self._rows, features=features)))

    def first_blocks(self, features: Features) -> Iterator[Array]:
        return filter(len, self._each_chunk(partial(self._rows, features=features), is_peek=True))

    def _rows(self, chunk: bytes, features: Features) -> Array:
        count = len(features.names)
        batch = self._parse(chunk, features.names + features.blank, True)
        for name, column in zip(features.blank, batch[count:], strict=True):
            self._refuse_late_values(name, first_values(column))
        return features.rows(batch[:count]) if len(batch[0]) else np.empty(0)

    def _refuse_late_values(self, name: str, cells: list[Any]) -> None:
        """For a column that was passed over, since the first lines have nothing in it."""
        are_texts = all(isinstance(cell, str) for cell in cells)
        if (kind_of_texts if are_texts else kind_of_values)(cells) not in (Kind.BLANK, Kind.OTHER):
            raise InputError(
                f"{self.name}: the column {name!r} is empty in the first rows only."
                " List the features in key= (--key)."
            )

    def _each_chunk(self, task: Callable[[bytes], Value], is_peek: bool = False) -> Iterator[Value]:
        # Each column has a cost of its own in each chunk, so wide tables get longer chunks.
        size = _HEAD_BYTES if is_peek else min(max(CHUNK_BYTES, 4096 * len(self.names)), 1 << 23)
        threads = 1 if is_peek else max(1, min(self._threads, self._threads * 2**21 // size + 1))
        pending: deque[tuple[int, bytes, Future[Value]]] = deque()
        offset = self._start
        with ThreadPoolExecutor(threads, "vqkit", unpin_thread) as pool:
            for chunk in read_chunks(self.path, size, self._start, self.is_delimited):
                pending.append((offset, chunk, pool.submit(task, chunk)))
                offset += len(chunk)
                if len(pending) > threads - is_peek:
                    yield self._result(*pending.popleft())
            while pending:
                yield self._result(*pending.popleft())

    def _result(self, offset: int, chunk: bytes, future: Future[Value]) -> Value:
        try:
            return future.result()
        except BadLine as bad:
            filled = [number for number, line in enumerate(chunk.splitlines(), 1) if line]
            line = self._lines_before(offset) + filled[min(bad.line, len(filled) - 1)]
            raise InputError(f"{self.name}, line {line}: {bad.fault[:300]}") from None

    def _lines_before(self, offset: int) -> int:
        count = 0
        for chunk in read_chunks(self.path, CHUNK_BYTES):
            count += len(chunk[:offset].splitlines())
            if (offset := offset - len(chunk)) <= 0:
                break
        return count
