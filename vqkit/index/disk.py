"""faiss's on-disk lists. A saved index's file of lists is never changed in place."""

import os
import secrets
import shutil
import weakref
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from vqkit.arrays import Array
from vqkit.errors import InputError
from vqkit.faiss_runtime import load_faiss
from vqkit.output import check_output, replacing


def disk_lists(core: Any) -> Any:
    """The core's lists if they are on disk, or else None."""
    faiss = load_faiss()
    lists = (
        faiss.downcast_InvertedLists(core.invlists) if isinstance(core, faiss.IndexIVF) else None
    )
    return lists if isinstance(lists, faiss.OnDiskInvertedLists) else None


def fingerprint(path: Path) -> str:
    """Tells a file of lists from another of its name, without reading all of it."""
    size, crc = path.stat().st_size, 0
    with path.open("rb") as file:
        for start in range(0, size, max(4096, size // 256)):
            file.seek(start)
            crc = zlib.crc32(file.read(4096), crc)
    return f"{size}-{crc:08x}"


class ListsFile:
    """The file behind an index's lists: a private one while they change, then a named one."""

    def __init__(self, path: Path) -> None:
        self.path, self._private = path, False
        self.chosen = False
        """Whether the user named it."""

    @contextmanager
    def rewriting(self, core: Any, sizes: Array) -> Iterator[Any]:
        """New lists of these sizes in a private file, to be filled. They then replace the core's.

        faiss can resize lists on disk, but wastes up to half of the file and may garble their ids.
        """
        faiss, size = load_faiss(), max(1, int(sizes.sum()) * (core.code_size + 8))
        path = check_output(
            self.path.with_name(f".partial-{secrets.token_hex(4)}.ivfdata"), size=size
        )
        discard = weakref.finalize(self, path.unlink, missing_ok=True)
        try:
            with path.open("wb") as file:
                file.truncate(size)
                if hasattr(os, "posix_fallocate"):  # a full disk under a mapped file is a crash
                    os.posix_fallocate(file.fileno(), 0, size)
            lists, counts = (
                faiss.OnDiskInvertedLists(core.nlist, core.code_size, str(path)),
                sizes.astype(np.uint64),
            )
            lists.set_all_lists_sizes(faiss.swig_ptr(counts))
            lists.totsize = size
            lists.do_mmap()
            yield lists
        except BaseException as error:
            discard()
            if isinstance(error, OSError):
                raise InputError(f"can't write lists in {path.parent}: {error.strerror}") from error
            raise
        core.replace_invlists(lists, True)
        lists.this.disown()
        if self._private:
            self.path.unlink()
        self.path, self._private, self.chosen = path, True, False

    def publish(self, core: Any, path: Path) -> None:
        """Give the lists this name. A private file is moved, and any other copied."""
        if path != self.path:
            with replacing(path) as temporary:
                (shutil.move if self._private else shutil.copyfile)(self.path, temporary)
        disk_lists(core).filename = str(path)
        self.path, self._private = path, False


def lists_path(on_disk: Any) -> Path | None:
    """Where `on_disk` wants the lists: in that file, or in one inside that folder."""
    if on_disk is None or on_disk is False:
        return None
    if on_disk is True:
        raise InputError('on_disk must name a file for the lists, such as "index.ivfdata"')
    path = Path(on_disk).expanduser()
    return check_output(path / "lists.ivfdata" if path.is_dir() else path)
