"""faiss's on-disk lists. A file of lists is written once, and never changed or replaced."""

from __future__ import annotations

import mmap
import os
import secrets
import tempfile
import threading
import weakref
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np

from vqkit.codebook.layers import disk_lists
from vqkit.errors import InputError
from vqkit.runtime.arrays import Array
from vqkit.runtime.faiss_loader import load_faiss
from vqkit.runtime.index_file import checksum, windows
from vqkit.runtime.output import check_output


def require_disk_lists(what: str) -> None:
    if not hasattr(load_faiss(), "OnDiskInvertedLists"):
        raise InputError(f"{what} needs on-disk lists, which faiss lacks here, as on Windows")


def _discard(path: Path, process: int) -> None:
    if os.getpid() == process:  # a forked child must leave its parent's files
        path.unlink(missing_ok=True)


class ListsFile:
    """The file behind an index's lists: a private one after they change, until they are saved.

    It is held open, so it stays this index's even when its name is gone.
    """

    def __init__(self, folder: Path, wanted: Path | None = None) -> None:
        self._folder, self.wanted = folder, wanted
        self._file: IO[bytes]
        self._private: tuple[Path, int] | None = None
        """Its temporary name, and the process that gave it."""
        self._checksum: str | None = None
        self._unchecked: Path | None = None
        self._unclaimed: Path | None = None
        """The name that `build` gave it, for as long as no saved index has it."""
        self._turns: dict[int, threading.Lock] = {}

    @property
    def turn(self) -> threading.Lock:
        """Held to name the lists or to write their name. A forked child gets a lock of its own."""
        return self._turns.setdefault(os.getpid(), threading.Lock())

    @classmethod
    def of(cls, path: Path, expected: str | None = None) -> ListsFile:
        """An existing file, with the checksum that `check` is to find."""
        lists_file = cls(path.parent)
        lists_file._hold(path)
        lists_file._checksum, lists_file._unchecked = expected, path if expected else None
        return lists_file

    @classmethod
    def holding(cls, data: bytes, core: Any) -> ListsFile:
        """A private file with these bytes, as the lists of a core that was read without them."""
        lists_file = new_lists_file(True, len(data))
        with lists_file._new_private(len(data)) as path:
            path.write_bytes(data)
        lists_file.attach(core, path)
        return lists_file

    def _hold(self, path: Path) -> None:
        file = path.open("rb")
        self._close()
        self._file, self._checksum = file, None

    def _close(self) -> None:
        if hasattr(self, "_file"):
            self._file.close()

    __del__ = _close

    @staticmethod
    def attach(core: Any, path: Path) -> None:
        lists = disk_lists(core)
        lists.filename, lists.read_only, lists.prefetch_nthread = str(path), True, 0
        lists.do_mmap()

    @property
    def size(self) -> int:
        return os.fstat(self._file.fileno()).st_size

    def is_at(self, path: Path) -> bool:
        return path.exists() and os.path.samestat(path.stat(), os.fstat(self._file.fileno()))

    def read(self) -> bytes:
        return b"".join(bytes(window) for window in windows(self._file, 0, self.size))

    def fingerprint(self) -> str:
        """Tells these lists from others, without reading all of them."""
        size, crc = self.size, 0
        with mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            for start in range(0, size, max(4096, size // 256)):
                crc = zlib.crc32(data[start : start + 4096], crc)
        return f"{size}-{crc:08x}"

    def checksum(self) -> str:
        self._checksum = self._checksum or checksum(self._file, 0, self.size)
        return self._checksum

    def check(self) -> None:
        """Read every byte, once, if a checksum was given for them."""
        if self._unchecked and checksum(self._file, 0, self.size) != self._checksum:
            raise InputError(f"{self._unchecked} is damaged: it fails its checksum")
        self._unchecked = None

    @contextmanager
    def _new_private(self, size: int) -> Iterator[Path]:
        """A path to fill, which is then held in place of the last."""
        path = check_output(self._folder / f".partial-{secrets.token_hex(4)}.ivfdata", size=size)
        discard = weakref.finalize(self, _discard, path, os.getpid())
        try:
            yield path
            self._hold(path)
        except BaseException as error:
            discard()
            if isinstance(error, OSError):
                raise InputError(f"can't write lists in {path.parent}: {error.strerror}") from error
            raise
        earlier, self._private, self._unclaimed = self._private, (path, os.getpid()), None
        if earlier is not None:
            with suppress(OSError):
                _discard(*earlier)

    @contextmanager
    def rewriting(self, core: Any, sizes: Array) -> Iterator[Any]:
        """New lists of these sizes in a private file, to be filled. They then replace the core's.

        faiss can resize lists on disk, but wastes up to half of the file and may garble their ids.
        """
        faiss, size = load_faiss(), max(1, int(sizes.sum()) * (core.code_size + 8))
        with self._new_private(size) as path:
            with path.open("wb") as file:
                file.truncate(size)
                if hasattr(os, "posix_fallocate"):  # a full disk under a mapped file is a crash
                    os.posix_fallocate(file.fileno(), 0, size)
            lists = faiss.OnDiskInvertedLists(core.nlist, core.code_size, str(path))
            counts = sizes.astype(np.uint64)
            lists.set_all_lists_sizes(faiss.swig_ptr(counts))
            # faiss would start 32 threads for each search, and a forked child would join them.
            lists.totsize, lists.prefetch_nthread = size, 0
            lists.do_mmap()
            yield lists
            lists.read_only = True
        core.replace_invlists(lists, True)
        lists.this.disown()

    def claim(self, folder: Path) -> Path | None:
        """The name that `build` gave it in this folder, for the first index that asks."""
        path = self._unclaimed
        if path is None or path.parent != folder or not self.is_at(path):
            return None
        self._unclaimed = None
        return path

    def publish(self, path: Path) -> bool:
        """Give the lists this name, unless it is taken. A private file is moved, others copied."""
        try:
            copy = path.open("xb")
        except FileExistsError:
            return False
        try:
            with copy:
                private, process = self._private or (path, None)
                is_own = process == os.getpid() and self.is_at(private)
                if is_own and private.stat().st_dev == path.stat().st_dev:
                    private.replace(path)
                    self._private = None
                else:
                    for window in windows(self._file, 0, self.size):
                        copy.write(window)
        except BaseException:
            path.unlink(missing_ok=True)
            raise
        return True

    def publish_if_new(self, core: Any) -> None:
        """Take the wanted name now, unless an earlier index may still need the file that has it."""
        if self.wanted is not None and self.publish(self.wanted):
            self._unclaimed, disk_lists(core).filename = self.wanted, str(self.wanted)


def new_lists_file(on_disk: Any, size: int) -> ListsFile:
    """For `on_disk`: True, a folder to work in, or the lists' own name."""
    require_disk_lists("on_disk")
    path = Path(tempfile.gettempdir() if on_disk is True else on_disk).expanduser()
    if path.is_dir():
        return ListsFile(check_output(path / ".ivfdata", size=size).parent)
    if path.exists() and path.suffix != ".ivfdata":
        raise InputError(
            f"on_disk would replace {path}. Name a folder, a new file or a .ivfdata file."
        )
    path = check_output(path, size=size)
    return ListsFile(path.parent, path)
