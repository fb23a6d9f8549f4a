"""The frame of an index's file: faiss's bytes, then named parts, then a record that checks them.

docs/file-format.md describes it. faiss stops reading where its own bytes end.
"""

import json
import mmap
import os
import struct
import weakref
import zlib
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from pathlib import Path
from typing import IO, Any, Self

import numpy as np
import xxhash

from vqkit.errors import InputError, reading
from vqkit.runtime.arrays import Array
from vqkit.runtime.faiss_loader import load_faiss, serial_faiss

FORMAT_VERSION = 2

_END_MARK, _TRAILER = b"vqkit-index", struct.Struct("<II")  # the record's length and CRC-32
_TAIL_BYTES = 4096  # every record fits in this
# faiss's header has two fields that it writes as 2^20 and never reads. A mark in them tells a file
# that lost its record from one that plain faiss wrote.
_UNUSED, _UNUSED_VALUE = slice(16, 32), struct.pack("<qq", 1 << 20, 1 << 20)
_HEAD_MARK = b"vqkit-index-head"
_LISTS_HEADER = struct.Struct("<4sQQ4sQ")
_PIECE = 1 << 20  # faiss hands over a long array in pieces of this size
_WINDOW = 1 << 24  # mapped pages count as resident memory, so only this much is mapped at once


def windows(file: IO[bytes], start: int, stop: int) -> Iterator[memoryview]:
    """A stretch of a file, in pieces. It never moves the position, which forks share."""
    for first in range(start - start % _WINDOW, stop if start < stop else 0, _WINDOW):
        length = min(_WINDOW, stop - first)
        with (
            mmap.mmap(file.fileno(), length, offset=first, access=mmap.ACCESS_READ) as window,
            memoryview(window)[max(0, start - first) :] as piece,
        ):
            yield piece


def checksum(file: IO[bytes], *stretches: tuple[int, int]) -> str:
    """XXH3, which keeps up with memory. CRC-32 would add a third to the time of loading."""
    digest = xxhash.xxh3_64()
    for start, stop in stretches:
        for window in windows(file, start, stop):
            digest.update(window)
    return digest.hexdigest()


def faiss_cause(error: RuntimeError) -> str:
    """faiss's message, without the C++ signature before it."""
    return str(error).rpartition("failed: ")[2].rpartition(".cpp:")[2].lstrip("0123456789: ")


def _write_faiss(file: IO[bytes], index: Any) -> tuple[int, int]:
    """Write faiss's part, and return its bulk: the longest stretch of values without a count."""
    faiss, bulk, run_start, size, lists_at = load_faiss(), (0, 0), 0, 0, None

    def write(piece: bytes) -> int:
        nonlocal bulk, run_start, size, lists_at
        lists_at = size if piece == b"ilar" else lists_at
        size += file.write(piece)
        if len(piece) < _PIECE:
            run_start = size
        elif size - run_start > bulk[1] - bulk[0]:
            bulk = run_start, size
        return len(piece)

    # faiss's own writer would only print an error that comes as it closes the file.
    faiss.write_index(index, faiss.PyCallbackIOWriter(write, _PIECE))
    if lists_at is not None:
        bulk = max(bulk, _list_entries(file, lists_at), key=lambda span: span[1] - span[0])
        file.seek(size)
    return bulk


def _list_entries(file: IO[bytes], start: int) -> tuple[int, int]:
    """Where the entries of plain lists lie: after all their sizes, with nothing between them."""
    file.seek(start)
    _, _, code_size, form, count = _LISTS_HEADER.unpack(file.read(_LISTS_HEADER.size))
    sizes = np.frombuffer(file.read(8 * count), "<u8")
    entries = int((sizes if form == b"full" else sizes[1::2]).sum())
    return file.tell(), file.tell() + entries * (code_size + 8)


def write_index_file(
    file: IO[bytes], index: Any, parts: Mapping[str, Any], fields: Mapping[str, Any]
) -> None:
    """Fill a new file, which is open for reading too. The record gets the `fields`."""
    bulk = _write_faiss(file, index)
    places = {"faiss": [0, file.tell()]}
    for name, data in parts.items():
        start = file.tell()
        places[name] = [start, start + file.write(data)]
    size = file.tell()
    file.seek(_UNUSED.start)
    if file.read(len(_UNUSED_VALUE)) == _UNUSED_VALUE:
        file.seek(_UNUSED.start)
        file.write(_HEAD_MARK)
    file.seek(size)
    file.flush()
    record = {
        "format_version": FORMAT_VERSION,
        "parts": places,
        "bulk": bulk,
        "checksums": [checksum(file, (0, bulk[0]), (bulk[1], size)), checksum(file, bulk)],
    }
    body = json.dumps({**record, **fields}).encode()
    file.write(body + _TRAILER.pack(len(body), zlib.crc32(body)) + _END_MARK)
    file.flush()


def is_index_file(path: Path) -> bool:
    """Whether vqkit wrote this file as an index, or it is named like one."""
    if not path.is_file():
        return False
    with reading(path, "readable"), IndexFile(path) as file:
        return path.suffix.lower() in (".faiss", ".index") or file.is_ours


class IndexFile:
    """An open index file. It stays the same file when a save gives its name to another."""

    def __init__(self, path: Path) -> None:
        self.path, self._file = path, path.open("rb")
        self.close = weakref.finalize(self, self._file.close)
        self._status = os.fstat(self._file.fileno())
        self.size = self._status.st_size
        self._head = self._file.read(_UNUSED.stop)
        self._file.seek(max(0, self.size - _TAIL_BYTES))
        self._tail = self._file.read()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def refusing_damage(self) -> AbstractContextManager[None]:
        return reading(self.path, "a faiss index", ValueError, KeyError, MemoryError, zlib.error)

    @property
    def is_ours(self) -> bool:
        return self._tail.endswith(_END_MARK) or self._head[_UNUSED] == _HEAD_MARK

    @property
    def version(self) -> tuple[int, ...]:
        """Differs between any two indexes that have had this name."""
        changed = 0 if self.is_ours else self._status.st_mtime_ns
        return self.size, changed, xxhash.xxh3_64_intdigest(self._tail)

    @property
    def is_current(self) -> bool:
        """Whether its name is still its own."""
        return self.path.exists() and os.path.samestat(self.path.stat(), self._status)

    def record(self) -> dict[str, Any]:
        """Its record, or nothing if plain faiss wrote it. A damaged one is a ValueError."""
        return self._body_and_record()[1]

    def _body_and_record(self) -> tuple[int, dict[str, Any]]:
        trailer = _TRAILER.size + len(_END_MARK)
        if not self._tail.endswith(_END_MARK) or self.size < trailer:
            if self.is_ours or b'{"format_version' in self._tail:
                raise ValueError("its last bytes are missing or changed")
            return self.size, {}
        length, crc = _TRAILER.unpack_from(self._tail[-trailer:])
        text = self._tail[-trailer - length : -trailer]
        if zlib.crc32(text) != crc:
            raise ValueError("its record fails its checksum")
        record: dict[str, Any] = json.loads(text)
        if record["format_version"] > FORMAT_VERSION:
            raise InputError(f"{self.path} was written by a newer vqkit. Upgrade vqkit.")
        size = self.size - trailer - length
        if size != max((stop for _, stop in record.get("parts", {}).values()), default=size):
            raise ValueError("it isn't as long as its record says")
        return size, record

    def check(self) -> None:
        """Read every byte, if the record has a checksum for them. Format 1 has none."""
        self._check(bulk=False)
        self._check(bulk=True)

    def _check(self, bulk: bool) -> None:
        size, record = self._body_and_record()
        if "checksums" in record:
            start, stop = record["bulk"]
            stretches = [(start, stop)] if bulk else [(0, start), (stop, size)]
            if checksum(self._file, *stretches) != record["checksums"][bulk]:
                raise ValueError("it fails its checksum")

    def read_checked(self) -> Any:
        """`check` and `read_faiss`. Damage in the bulk can't mislead faiss's reader, so that is
        checked meanwhile: faiss can read it nearly as fast as it can be hashed."""
        if self.size < _WINDOW:  # quicker than starting a thread
            self.check()
            return self.read_faiss()
        self._check(bulk=False)
        with ThreadPoolExecutor(1) as pool:
            checked = pool.submit(self._check, bulk=True)
            try:
                return self.read_faiss()
            finally:
                checked.result()

    def mapped(self) -> Array:
        """All of its bytes. The file is mapped for as long as any view of them lives."""
        return np.frombuffer(mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ), np.uint8)

    def parts(self, mapped: bool) -> dict[str, Array]:
        """Its named parts, as views of the mapped file or as copies."""
        places = self.record().get("parts", {})
        data = self.mapped() if places else np.empty(0, np.uint8)
        return {
            name: np.array(data[start:stop], copy=None if mapped else True)
            for name, (start, stop) in places.items()
            if name != "faiss"
        }

    def read_faiss(self, mapped: bool = False) -> Any:
        """The faiss index, without its precomputed table, and not yet tied to lists on disk."""
        record = self.record()
        with serial_faiss() as faiss:
            flags = faiss.IO_FLAG_SKIP_PRECOMPUTE_TABLE
            if "lists" in record:  # faiss can find them itself, but then prints to standard output
                flags |= faiss.IO_FLAG_SKIP_IVF_DATA
            elif not record:
                flags |= faiss.IO_FLAG_ONDISK_SAME_DIR
            try:
                if mapped and not record:
                    return self._read_foreign_mapped(flags)
                if mapped:
                    return self._read_mapped(flags)
                if self.is_current:
                    index = faiss.read_index(str(self.path), flags)
                    if self.is_current:
                        return index
                return self._read_held(flags)
            except RuntimeError as error:
                raise ValueError(faiss_cause(error)) from error

    def _read_mapped(self, flags: int) -> Any:
        faiss, data = load_faiss(), self.mapped()
        index = faiss.read_index(faiss.ZeroCopyIOReader(faiss.swig_ptr(data), len(data)), flags)
        faiss.add_to_referenced_objects(index, data)
        return index

    def _read_foreign_mapped(self, flags: int) -> Any:
        try:
            return self._read_mapped(flags)
        except RuntimeError:  # faiss finds lists on disk only when it opens the file by name
            return load_faiss().read_index(str(self.path), flags)

    def _read_held(self, flags: int) -> Any:
        """A little slower than by name, which by now may be another file's."""
        faiss = load_faiss()
        with mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            return faiss.read_index(faiss.PyCallbackIOReader(data.read), flags)
