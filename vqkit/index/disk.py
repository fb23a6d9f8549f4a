"""faiss's on-disk lists. A saved index's file of lists is never changed in place."""

import secrets
import shutil
import weakref
import zlib
from pathlib import Path
from typing import Any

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

    def __init__(self, path: Path, private: bool = False, chosen: bool = False) -> None:
        self.path, self.private, self.chosen = path, private, chosen
        if private:
            weakref.finalize(self, path.unlink, missing_ok=True)

    @classmethod
    def fresh(cls, core: Any, folder: Path, size: int) -> "ListsFile":
        """Move a core's lists to a new private file in this folder, with room for `size` bytes."""
        faiss, old = load_faiss(), disk_lists(core)
        file = cls(
            check_output(folder / f".partial-{secrets.token_hex(4)}.ivfdata", size=size),
            private=True,
        )
        lists = faiss.OnDiskInvertedLists(core.nlist, core.code_size, str(file.path))
        file.path.touch()
        if old is not None and core.ntotal:
            sources = faiss.InvertedListsPtrVector()
            sources.push_back(old)
            lists.merge_from_multiple(sources.data(), 1)
        core.replace_invlists(lists, True)
        lists.this.disown()
        return file

    def publish(self, core: Any, path: Path, chosen: bool = False) -> "ListsFile":
        """Give the lists this name. A private file is moved if it can be, and any other copied."""
        if path != self.path:
            with replacing(path) as temporary:
                (shutil.move if self.private else shutil.copyfile)(self.path, temporary)
        disk_lists(core).filename = str(path)
        return ListsFile(path, chosen=chosen)


def lists_path(on_disk: Any) -> Path | None:
    """Where `on_disk` wants the lists: in that file, or in one inside that folder."""
    if on_disk is None or on_disk is False:
        return None
    if on_disk is True:
        raise InputError('on_disk must name a file for the lists, such as "index.ivfdata"')
    path = Path(on_disk).expanduser()
    return check_output(path / "lists.ivfdata" if path.is_dir() else path)
