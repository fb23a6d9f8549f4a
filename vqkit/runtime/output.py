"""Writing files so that a failure leaves nothing partial, and any earlier file untouched."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from vqkit.errors import InputError
from vqkit.runtime.arrays import Array

PathLike = str | os.PathLike[str]


def check_output(path: PathLike, inputs: Iterable[PathLike] = (), size: int = 0) -> Path:
    """Refuse, before any long work, a path that can't be written or that holds an input."""
    target = Path(path).expanduser().resolve()
    if len(os.fsencode(target.name)) > 240:
        raise InputError(f"can't write {path}: its name is too long")
    if not target.parent.is_dir():
        raise InputError(f"can't write {path}: the folder {Path(path).parent} doesn't exist")
    if target.exists() and not target.is_file():
        raise InputError(f"can't write {path}: it is a folder or a device, not a file")
    if not all(os.access(place, os.W_OK) for place in (target.parent, target) if place.exists()):
        raise InputError(f"can't write {path}: permission denied")
    if target.exists() and any(os.path.exists(read) and target.samefile(read) for read in inputs):  # noqa: PTH110
        raise InputError(f"can't write {path}: it is also an input, which would be lost")
    if size and size > (free := shutil.disk_usage(target.parent).free):
        raise InputError(f"can't write {path}: it needs {size:,} bytes, and the disk has {free:,}")
    return target


def check_npy_output(path: PathLike, inputs: Iterable[PathLike], size: int = 0) -> None:
    if Path(path).suffix.lower() not in (".npy", ""):
        raise InputError(
            f"can't write {path}: the result is a NumPy array, so its name must end in .npy"
        )
    check_output(path, inputs, size)


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """A temporary path to write to, which is renamed to `path` if the block succeeds."""
    target = check_output(path)
    temporary = target.with_name(f".partial-{os.urandom(4).hex()}-{target.name[-100:]}")
    try:
        temporary.touch()
        if target.exists():
            shutil.copymode(target, temporary)
        yield temporary
        _rename(temporary, target)
    except OSError as error:
        raise InputError(f"can't write {path}: {error.strerror or error}") from error
    finally:
        temporary.unlink(missing_ok=True)


def _rename(temporary: Path, target: Path) -> None:
    try:
        temporary.replace(target)
    except PermissionError as error:
        if not target.exists():
            raise
        # Windows can't rename over a file that is open or mapped.
        raise InputError(
            f"can't replace {target}: {error.strerror}. It may be in use, as by an array that an"
            " earlier call returned. Delete that array, or choose another name."
        ) from error


def collect(
    blocks: Iterable[Array], shape: tuple[int, ...], dtype: Any, out: PathLike | None
) -> Array:
    """Join blocks of rows in memory, or stream them to the .npy file `out` and map that."""
    if out is None:
        array, start = np.empty(shape, dtype), 0
        for block in blocks:
            array[start : start + len(block)] = block
            start += len(block)
        return array
    check_output(out, size=int(np.prod(shape)) * np.dtype(dtype).itemsize)
    with replacing(out) as temporary, temporary.open("wb") as file:
        header = {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        for block in blocks:
            file.write(np.ascontiguousarray(block, dtype).data)
    mapped: Array = np.load(Path(out).expanduser(), mmap_mode="r")
    return mapped


def spreadsheet_text(value: Any) -> Any:
    """Text that a spreadsheet would run as a formula gets the quote that marks it as text."""
    is_formula = isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{value}" if is_formula else value
