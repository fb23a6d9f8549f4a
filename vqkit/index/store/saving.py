"""Saving an index as one atomic commit.

All but on-disk lists is in one file, whose rename is the commit. New lists get a name that no file
has, and reach the disk before that rename. Old lists are deleted once the rename is there too.
"""

import dataclasses
import errno
import os
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from vqkit.codebook.layers import disk_lists
from vqkit.errors import InputError
from vqkit.index.store.disk import ListsFile
from vqkit.index.store.reading import released_names_path
from vqkit.index.store.stored import Stored
from vqkit.runtime.index_file import IndexFile, faiss_cause, write_index_file
from vqkit.runtime.output import PathLike, check_output

Record = dict[str, Any]


@contextmanager
def sole_writer(path: PathLike) -> Iterator[Path]:
    """Wait until no other thread or process is writing the index at `path`. Blocks may nest."""
    from filelock import FileLock  # searching shouldn't wait for this import

    target = check_output(path)
    lock = FileLock(target.with_name(f".{target.name}.lock"), is_singleton=True)
    with ExitStack() as stack:
        try:
            stack.enter_context(lock)
        except OSError as error:
            raise InputError(f"can't lock {path}: {error.strerror or error}") from error
        try:
            yield target
        finally:
            if lock.lock_counter == 1:
                with suppress(OSError):  # filelock's waiters see that it has gone, and make another
                    Path(lock.lock_file).unlink()


def write_index(path: PathLike, stored: Stored) -> None:
    """Save an index, as the `sole_writer` of the path."""
    target = check_output(path)
    stored.check()
    stored.recount()
    try:
        version, old = _describe(target)
        if version is not None and stored.versions.get(target, version) != version:
            raise FileExistsError(
                "another writer has changed it since this index was loaded or saved, and that"
                " change would be lost. Load it again and repeat yours, save under another name, or"
                " delete the file first."
            )
        if stored.lists_file is None:
            _commit(target, stored, old, None)
        else:
            with stored.lists_file.turn:
                _commit_with_lists(target, stored, stored.lists_file, old)
    except (OSError, RuntimeError) as error:
        raise InputError(f"can't write {path}: {_cause(error, target)}") from error


def _commit_with_lists(target: Path, stored: Stored, lists: ListsFile, old: Record) -> None:
    name = _lists_name(old)
    path = target.with_name(name) if name and lists.is_at(target.with_name(name)) else None
    if (path := path or lists.claim(target.parent)) and path != target:
        _commit(target, stored, old, path)
        return
    path = _usual_name(lists, target)
    if target.exists() or not lists.publish(path):
        while not lists.publish(path := _spare_name(target)):
            continue
    with _deleted_unless_saved(path, target):
        _commit(target, stored, old, path)
    # With the old lists gone, a second commit gives the new ones the name that users' scripts know.
    if _is_spare_name(path.name, target):
        with suppress(OSError):  # it is taken, or the file system has no links
            (usual := _usual_name(lists, target)).hardlink_to(path)
            with _deleted_unless_saved(usual, target):
                _commit(target, stored, _describe(target)[1], usual)


def _usual_name(lists: ListsFile, target: Path) -> Path:
    wanted = lists.wanted
    if wanted and wanted.parent == target.parent and wanted != target and not wanted.exists():
        return wanted
    return target.with_name(f"{target.name}.ivfdata")


def _spare_name(target: Path) -> Path:
    return target.with_name(f"{target.name}.{secrets.token_hex(3)}.ivfdata")


def _is_spare_name(name: str, target: Path) -> bool:
    return bool(re.fullmatch(re.escape(target.name) + r"\.[0-9a-f]{6}\.ivfdata", name))


@contextmanager
def _deleted_unless_saved(lists_path: Path, target: Path) -> Iterator[None]:
    try:
        yield
    except BaseException:
        with suppress(OSError):
            if _lists_name(_describe(target)[1]) != lists_path.name:
                lists_path.unlink()
        raise


def _commit(target: Path, stored: Stored, old: Record, lists_path: Path | None) -> None:
    record: Record = {"settings": dataclasses.asdict(stored.settings)}
    record["unshared_bytes"] = stored.layers.unshared_bytes
    if lists_path is not None and stored.lists_file is not None:
        _sync(lists_path)
        _sync(target.parent)
        disk_lists(stored.layers.core).filename = str(lists_path)
        record["lists"] = [lists_path.name, stored.lists_file.fingerprint()]
        record["lists_checksum"] = stored.lists_file.checksum()
    temporary = target.with_name(f".{target.name}.partial")
    try:
        temporary.unlink(missing_ok=True)  # from a save that was killed
        with temporary.open("x+b") as file:
            if target.exists():
                shutil.copymode(target, temporary)
            write_index_file(file, stored.index, stored.all_parts(), record)
            os.fsync(file.fileno())
        with IndexFile(temporary) as written:
            version = written.version
        try:
            temporary.replace(target)
        finally:  # Ctrl-C may come just after the rename
            if not temporary.exists():
                stored.versions[target] = version
    except BaseException:
        with suppress(OSError):
            temporary.unlink(missing_ok=True)
        raise
    _sync(target.parent)
    with suppress(OSError):  # the index is saved, whatever happens to these
        _remove_side_files(target, old, _lists_name(record))


def _cause(error: OSError | RuntimeError, target: Path) -> str:
    if isinstance(error, RuntimeError):
        return faiss_cause(error)
    if isinstance(error, PermissionError) and error.filename2 is not None and target.exists():
        return (
            "permission denied. Windows can't replace a file that a process has open, as with"
            " mmap=True. Close it there, or save under another name."
        )
    return error.strerror or str(error)


def _sync(path: Path) -> None:
    """Wait for a file, or a folder's names, to reach the disk."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except PermissionError:  # Windows can't open a folder, and logs its renames anyway
        return
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno != errno.EINVAL:  # some network file systems don't sync folders
            raise
    finally:
        os.close(descriptor)


def _describe(path: Path) -> tuple[tuple[int, ...] | None, Record]:
    """A file's version and its record, as far as it has them."""
    version = None
    with suppress(FileNotFoundError, ValueError, KeyError), IndexFile(path) as file:
        version = file.version
        return version, file.record()
    return version, {}


def _lists_name(record: Record) -> str | None:
    return record["lists"][0] if "lists" in record else None


def _remove_side_files(target: Path, old: Record, lists_name: str | None) -> None:
    """Delete what the old index kept beside it, and what a killed save left."""
    if "ids_checksum" in old:
        released_names_path(target).unlink(missing_ok=True)
    if "lists" not in old and lists_name is None:
        return
    neighbors = [path for path in target.parent.iterdir() if path.is_file()]
    known = [p for p in neighbors if _is_spare_name(p.name, target) or p.name == _lists_name(old)]
    unused = {path.name for path in known}
    usual = target.with_name(f"{target.name}.ivfdata")
    if usual in neighbors and any(map(usual.samefile, known)):  # linked, but never committed
        unused.add(usual.name)
    unused.discard(lists_name or "")
    if unused:  # a copy of the old index's file, such as a backup, still needs its lists
        readable = (path for path in neighbors if os.access(path, os.R_OK))
        unused.difference_update(_lists_name(_describe(path)[1]) for path in readable)
    for name in unused:
        target.with_name(name).unlink(missing_ok=True)
