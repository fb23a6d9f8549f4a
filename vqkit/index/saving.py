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
from vqkit.index.disk import ListsFile
from vqkit.index.file import released_names_path
from vqkit.index.stored import Stored
from vqkit.runtime.index_file import IndexFile, faiss_cause, write_index_file
from vqkit.runtime.output import PathLike, check_output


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
        _commit(target, stored)
    except (OSError, RuntimeError) as error:
        raise InputError(f"can't write {path}: {_cause(error, target)}") from error


def _commit(target: Path, stored: Stored) -> None:
    old_version, old = _describe(target)
    if old_version is not None and stored.versions.get(target, old_version) != old_version:
        raise FileExistsError(
            "another writer has changed it since this index was loaded or"
            " saved, and that change would be lost. Load it again and repeat yours, save under"
            " another name, or delete the file first."
        )
    temporary, new_lists = target.with_name(f".{target.name}.partial"), None
    fields: dict[str, Any] = {"settings": dataclasses.asdict(stored.settings)}
    fields["unshared_bytes"] = stored.layers.unshared_bytes
    try:
        temporary.unlink(missing_ok=True)  # from a save that was killed
        if (lists_file := stored.lists_file) is not None:
            lists_path, is_new = _place_lists(lists_file, target, old)
            new_lists = lists_path if is_new else None
            _sync(lists_path)
            _sync(target.parent)
            disk_lists(stored.layers.core).filename = str(lists_path)
            fields["lists"] = [lists_path.name, lists_file.fingerprint()]
            fields["lists_checksum"] = lists_file.checksum()
        with temporary.open("x+b") as file:
            if old_version is not None:
                shutil.copymode(target, temporary)
            names = {} if stored.names is None else stored.names.parts()
            write_index_file(file, stored.index, {**names, **stored.parts}, fields)
            os.fsync(file.fileno())
        version = _describe(temporary)[0]
        try:
            temporary.replace(target)
        finally:  # Ctrl-C may come just after the rename
            if version is not None and not temporary.exists():
                stored.versions[target] = version
        _sync(target.parent)
    except BaseException:
        with suppress(OSError):
            temporary.unlink(missing_ok=True)
            if new_lists is not None and _lists_name(_describe(target)[1]) != new_lists.name:
                new_lists.unlink()
        raise
    with suppress(OSError):  # the index is saved, whatever happens to these
        _remove_side_files(target, old, _lists_name(fields))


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


def _describe(path: Path) -> tuple[tuple[int, ...] | None, dict[str, Any]]:
    """A file's version and its record, as far as it has them."""
    version = None
    with suppress(FileNotFoundError, ValueError, KeyError), IndexFile(path) as file:
        version = file.version
        return version, file.record()
    return version, {}


def _lists_name(record: dict[str, Any]) -> str | None:
    return record["lists"][0] if "lists" in record else None


def _place_lists(lists_file: ListsFile, target: Path, old: dict[str, Any]) -> tuple[Path, bool]:
    """Where the lists lie beside the index, and whether this has made that file."""
    if (name := _lists_name(old)) and lists_file.is_at(target.with_name(name)):
        return target.with_name(name), False
    if (own := lists_file.claim(target.parent)) and own != target:
        return own, False
    wanted, path = lists_file.wanted, target.with_name(f"{target.name}.ivfdata")
    if wanted and wanted.parent == target.parent and wanted != target and not wanted.exists():
        path = wanted
    while not lists_file.publish(path):
        path = target.with_name(f"{target.name}.{secrets.token_hex(3)}.ivfdata")
    return path, True


def _remove_side_files(target: Path, old: dict[str, Any], lists_name: str | None) -> None:
    """Delete what the old index kept beside it, and what a killed save left."""
    if "ids_checksum" in old:
        released_names_path(target).unlink(missing_ok=True)
    if "lists" not in old and lists_name is None:
        return
    neighbors = [path for path in target.parent.iterdir() if path.is_file()]
    ours = re.compile(re.escape(target.name) + r"\.[0-9a-f]{6}\.ivfdata")
    unused = {p.name for p in neighbors if ours.fullmatch(p.name) or p.name == _lists_name(old)}
    unused.discard(lists_name or "")
    if unused:  # a copy of the old index's file, such as a backup, still needs its lists
        readable = (path for path in neighbors if os.access(path, os.R_OK))
        unused.difference_update(_lists_name(_describe(path)[1]) for path in readable)
    for name in unused:
        target.with_name(name).unlink(missing_ok=True)
