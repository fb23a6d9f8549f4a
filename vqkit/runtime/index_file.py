"""An index's file: faiss's bytes, then named parts, then a record that checks them.

docs/file-format.md describes it. faiss stops reading where its own bytes end.
"""

import json
import mmap
import os
import struct
import weakref
import zlib
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import IO, Any, Self

import numpy as np
import xxhash

from vqkit.errors import InputError, reading
from vqkit.runtime.arrays import Array, spans
from vqkit.runtime.faiss_loader import load_faiss, serial_faiss

FORMAT_VERSION = 2

_END_MARK, _TRAILER = b"vqkit-index", struct.Struct("<II")  # the record's length and CRC-32
_TAIL_BYTES = 4096  # every record fits in this
# faiss's header has two fields that it writes as 2^20 and never reads. A mark in them tells a file
# that lost its record from one that plain faiss wrote.
_UNUSED, _UNUSED_VALUE = slice(16, 32), struct.pack("<qq", 1 << 20, 1 << 20)
_HEAD_MARK = b"vqkit-index-head"
# faiss's part is checked piece by piece, as faiss asks for it. Small pieces stay in the cache, but
# each one waits for the GIL, so a large file has longer ones.
_LEAST_PIECE, _MOST_PIECES = 1 << 17, 256
_PIECE_CHECKSUMS = "faiss_checksums"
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


def checksum(file: IO[bytes], start: int, stop: int) -> str:
    """XXH3, which keeps up with memory. CRC-32 would add a third to the time of loading."""
    digest = xxhash.xxh3_64()
    for window in windows(file, start, stop):
        digest.update(window)
    return digest.hexdigest()


def _read_at(file: IO[bytes], start: int, stop: int) -> bytes:
    """A stretch of a file. This doesn't move the position either."""
    if hasattr(os, "pread") and stop - start < 1 << 30:  # quicker than mapping; Windows lacks it
        return os.pread(file.fileno(), stop - start, start)
    return b"".join(map(bytes, windows(file, start, stop)))


def _pieces(file: IO[bytes], size: int, length: int) -> Iterator[bytes]:
    return (_read_at(file, span.start, span.stop) for span in spans(size, length))


def piece_checksum_bytes(size: int) -> int:
    """The most that the checksums of a faiss part of this size take."""
    return 8 * min(_MOST_PIECES, size // _LEAST_PIECE + 1)


def _require_equal(found: object, expected: object) -> None:
    if found != expected:
        raise ValueError("it fails its checksum")


def faiss_cause(error: RuntimeError) -> str:
    """faiss's message, without the C++ signature before it."""
    return str(error).rpartition("failed: ")[2].rpartition(".cpp:")[2].lstrip("0123456789: ")


def write_index_file(
    file: IO[bytes], index: Any, parts: Mapping[str, Any], fields: Mapping[str, Any]
) -> None:
    """Fill a new file, which is open for reading too. The record gets the `fields`."""
    faiss = load_faiss()
    # faiss's own writer would only print an error that comes as it closes the file.
    faiss.write_index(index, faiss.PyCallbackIOWriter(file.write))
    size = file.tell()
    file.seek(_UNUSED.start)
    if file.read(len(_UNUSED_VALUE)) == _UNUSED_VALUE:
        file.seek(_UNUSED.start)
        file.write(_HEAD_MARK)
    file.seek(size)
    file.flush()
    length = max(_LEAST_PIECE, -(-size // _MOST_PIECES))
    digests = b"".join(map(xxhash.xxh3_64_digest, _pieces(file, size, length)))
    places, checksums = {"faiss": [0, size]}, {}
    for name, data in {_PIECE_CHECKSUMS: digests, **parts}.items():
        start = file.tell()
        places[name] = [start, start + file.write(data)]
        checksums[name] = xxhash.xxh3_64_hexdigest(data)
    record = {
        "format_version": FORMAT_VERSION,
        "parts": places,
        "piece_bytes": length,
        "checksums": checksums,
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
        trailer = _TRAILER.size + len(_END_MARK)
        if not self._tail.endswith(_END_MARK) or self.size < trailer:
            if self.is_ours or b'{"format_version' in self._tail:
                raise ValueError("its last bytes are missing or changed")
            return {}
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
        return record

    def check(self) -> None:
        """Read every byte, if the record has a checksum for them. Format 1 has none."""
        record = self.record()
        for name, expected in record.get("checksums", {}).items():
            _require_equal(checksum(self._file, *record["parts"][name]), expected)
        if "checksums" in record:
            for _ in self._checked_pieces(record):
                continue

    def _checked_pieces(self, record: dict[str, Any]) -> Iterator[bytes]:
        digests = self._checked_part(record, _PIECE_CHECKSUMS).reshape(-1, 8)
        pieces = _pieces(self._file, record["parts"]["faiss"][1], record["piece_bytes"])
        for piece, digest in zip(pieces, digests, strict=True):
            _require_equal(xxhash.xxh3_64_digest(piece), digest.tobytes())
            yield piece

    def _checked_part(self, record: dict[str, Any], name: str) -> Array:
        part = _read_at(self._file, *record["parts"][name])
        _require_equal(xxhash.xxh3_64_hexdigest(part), record["checksums"][name])
        return np.frombuffer(part, np.uint8)

    def mapped(self) -> Array:
        """All of its bytes. The file is mapped for as long as any view of them lives."""
        return np.frombuffer(mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ), np.uint8)

    def parts(self, mapped: bool) -> dict[str, Array]:
        """Its named parts, as unchecked views of the mapped file or as checked copies."""
        record = self.record()
        names = record.get("parts", {}).keys() - {"faiss", _PIECE_CHECKSUMS}
        if not mapped:
            return {name: self._checked_part(record, name) for name in names}
        data = self.mapped()
        return {name: data[slice(*record["parts"][name])] for name in names}

    def read_faiss(self, mapped: bool = False) -> Any:
        """The faiss index, without its precomputed table, and not yet tied to lists on disk.

        Unless it is mapped, faiss sees no byte before that has been checked.
        """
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
                if "checksums" in record:
                    return _read_pieces(self._checked_pieces(record), record["piece_bytes"], flags)
                if self.is_current:
                    index = faiss.read_index(str(self.path), flags)
                    if self.is_current:
                        return index
                # By now the name is another file's.
                return _read_pieces(_pieces(self._file, self.size, _WINDOW), _WINDOW, flags)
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


def _read_pieces(pieces: Iterator[bytes], length: int, flags: int) -> Any:
    """A faiss index from its bytes. A buffer of the pieces' length asks for one at a time."""
    faiss, waiting = load_faiss(), b""

    def read(most: int) -> bytes:
        nonlocal waiting
        waiting = waiting or next(pieces, b"")
        given, waiting = waiting[:most], waiting[most:]
        return given

    source = faiss.PyCallbackIOReader(read, length)
    return faiss.read_index(faiss.BufferedIOReader(source, length), flags)
