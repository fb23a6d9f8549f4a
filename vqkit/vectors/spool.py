"""Temporary files, for rows that can only be had from their start."""

import atexit
import os
import tempfile
import weakref
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from vqkit.errors import InputError


class Spool:
    """A file that is written once, and goes with its owner."""

    closed = False  # with `write`, it is a file to pyarrow

    def __init__(self, chunks: Iterable[Any], source: object) -> None:
        self._source = source
        try:
            descriptor, name = tempfile.mkstemp(prefix="vqkit-")
        except OSError as error:
            raise self._no_room(error) from error
        os.close(descriptor)
        self.path = Path(name)
        remove = weakref.finalize(self, _remove, self.path, os.getpid())
        try:
            for chunk in chunks:
                self.write(chunk)
        except BaseException:
            remove()  # at once, since a notebook keeps the traceback, and with it this object
            raise

    def write(self, chunk: Any) -> None:
        try:
            with self.path.open("ab") as file:
                file.write(chunk)
        except OSError as error:
            raise self._no_room(error) from error

    def _no_room(self, error: OSError) -> InputError:
        return InputError(
            f"can't unpack {self._source} into {tempfile.gettempdir()}: {error.strerror}."
            " Set TMPDIR to a folder with more room."
        )


def _remove(path: Path, owner: int) -> None:
    if os.getpid() != owner:  # a forked child
        return
    try:
        path.unlink(missing_ok=True)
    except PermissionError:  # Windows keeps a file while a slice of its rows is mapped
        atexit.register(_remove_at_exit, path)


def _remove_at_exit(path: Path) -> None:
    with suppress(OSError):
        path.unlink()
