"""faiss's on-disk lists. A saved index's file of lists is never changed in place."""

import os
import secrets
import shutil
import tempfile
import weakref
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

from vqkit.errors import InputError
from vqkit.runtime.arrays import Array
from vqkit.runtime.faiss_loader import load_faiss
from vqkit.runtime.output import check_output, replacing


def disk_lists(core: Any) -> Any:
    """The core's lists if they are on disk, or else None."""
    faiss = load_faiss()
    lists = (
        faiss.downcast_InvertedLists(core.invlists) if isinstance(core, faiss.IndexIVF) else None
    )
    return lists if isinstance(lists, faiss.OnDiskInvertedLists) else None


class ListsFile:
    """The file behind an index's lists: a private one after they change, until they are saved.

    It is held open, so it stays this index's even if another file takes its name.
    """

    def __init__(self, folder: Path, wanted: Path | None = None) -> None:
        self._folder, self._wanted = folder, wanted
        self._file: IO[bytes]
        self._private: Path | None = None

    @classmethod
    def of(cls, path: Path) -> "ListsFile":
        """An existing file."""
        lists_file = cls(path.parent)
        lists_file._hold(path)
        return lists_file

    def _hold(self, path: Path) -> None:
        self._close()
        self._file = path.open("rb")

    def _close(self) -> None:
        if hasattr(self, "_file"):
            self._file.close()

    __del__ = _close

    def fingerprint(self) -> str:
        """Tells these lists from others, without reading all of them."""
        size, crc = self._file.seek(0, os.SEEK_END), 0
        for start in range(0, size, max(4096, size // 256)):
            self._file.seek(start)
            crc = zlib.crc32(self._file.read(4096), crc)
        return f"{size}-{crc:08x}"

    def path_beside(self, index_path: Path) -> Path:
        """Where the lists of an index that is saved there belong."""
        if self._wanted and self._wanted.parent == index_path.parent and self._wanted != index_path:
            return self._wanted
        return index_path.with_name(f"{index_path.name}.ivfdata")

    @contextmanager
    def rewriting(self, core: Any, sizes: Array) -> Iterator[Any]:
        """New lists of these sizes in a private file, to be filled. They then replace the core's.

        faiss can resize lists on disk, but wastes up to half of the file and may garble their ids.
        """
        faiss, size = load_faiss(), max(1, int(sizes.sum()) * (core.code_size + 8))
        path = check_output(self._folder / f".partial-{secrets.token_hex(4)}.ivfdata", size=size)
        discard = weakref.finalize(self, path.unlink, missing_ok=True)
        try:
            with path.open("wb") as file:
                file.truncate(size)
                if hasattr(os, "posix_fallocate"):  # a full disk under a mapped file is a crash
                    os.posix_fallocate(file.fileno(), 0, size)
            lists = faiss.OnDiskInvertedLists(core.nlist, core.code_size, str(path))
            counts = sizes.astype(np.uint64)
            lists.set_all_lists_sizes(faiss.swig_ptr(counts))
            lists.totsize = size
            lists.do_mmap()
            yield lists
            lists.read_only = True
        except BaseException as error:
            discard()
            if isinstance(error, OSError):
                raise InputError(f"can't write lists in {path.parent}: {error.strerror}") from error
            raise
        core.replace_invlists(lists, True)
        lists.this.disown()
        if self._private is not None:
            self._private.unlink()
        if hasattr(self, "_file"):  # a changed index must not replace the lists of the saved one
            self._wanted = None
        self._private = path
        self._hold(path)

    def publish(self, core: Any, path: Path) -> None:
        """Give the lists this name. A private file is moved, and any other copied."""
        if not (path.exists() and os.path.samestat(path.stat(), os.fstat(self._file.fileno()))):
            with replacing(path) as temporary:
                if (
                    self._private is not None
                    and self._private.stat().st_dev == temporary.stat().st_dev
                ):
                    self._private.replace(temporary)
                    self._private = None
                else:
                    self._file.seek(0)
                    with temporary.open("wb") as copy:
                        shutil.copyfileobj(self._file, copy, 1 << 22)
        disk_lists(core).filename = str(path)

    def publish_if_new(self, core: Any) -> None:
        """Take the wanted name now, unless an earlier index may still need the file that has it."""
        if self._wanted is not None and not self._wanted.exists():
            self.publish(core, self._wanted)


def new_lists_file(on_disk: Any, size: int) -> ListsFile:
    """For `on_disk`: True, a folder to work in, or the lists' own name."""
    path = Path(tempfile.gettempdir() if on_disk is True else on_disk).expanduser()
    if path.is_dir():
        return ListsFile(check_output(path / ".ivfdata", size=size).parent)
    if path.exists() and path.suffix != ".ivfdata":
        raise InputError(
            f"on_disk would replace {path}. Name a folder, a new file or a .ivfdata file."
        )
    path = check_output(path, size=size)
    return ListsFile(path.parent, path)
