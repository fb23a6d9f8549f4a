"""What can go wrong, and the checks that say so."""

import difflib
import importlib
import numbers
import os
import struct
import tokenize
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

SYNONYMS = {"euclidean": "l2", "angular": "cosine", "ip": "inner-product", "dot": "inner-product"}
"""What other tools call our distances."""
NUMPY_FAULTS = (
    *(ValueError, TypeError, EOFError, SyntaxError, tokenize.TokenError, struct.error),
    *(zipfile.BadZipFile, zlib.error, NotImplementedError, RuntimeError),
)
"""What NumPy raises for a damaged .npy or .npz file."""


class InputError(ValueError):
    """Something that the caller can put right: bad data, a bad option or a bad file."""


class PluginError(InputError):
    """A plugin failed, or returned something that its contract doesn't allow."""


class PluginWarning(UserWarning):
    """A plugin could not be loaded."""


class EmptyClusterWarning(UserWarning):
    """Some clusters have no row."""


class ColumnWarning(UserWarning):
    """Some columns of a table were not taken as features."""


class RecallWarning(UserWarning):
    """An index doesn't reach the recall that was asked for."""


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    """An error for a name that doesn't exist, with the near names and all the others."""
    names = sorted(known)
    near = difflib.get_close_matches(SYNONYMS.get(name.lower(), name.lower()), names)
    hint = f" Did you mean {' or '.join(map(repr, near))}?" if near else ""
    choices = f"Choose from: {', '.join(names)}." if names else "There are none."
    return InputError(f"unknown {kind}: {name!r}.{hint} {choices}")


def whole_number(name: str, value: Any, least: int = 1) -> int:
    """`value` as an int, if it is a whole number of at least `least`."""
    is_whole = isinstance(value, int | numbers.Integral) and not isinstance(value, bool)
    if not is_whole or int(value) < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}")
    return int(value)


def optional_module(module: str, extra: str) -> Any:
    """Import a module that comes with an extra, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(
            f"this needs {error.name}, which comes with the {extra!r} extra."
            f' In a clone of vqkit, run: pip install ".[{extra}]"'
        ) from error


@contextmanager
def reading(path: Path, what: str, *faults: type[Exception]) -> Iterator[None]:
    """Turn the faults that a format's library raises for a bad file into InputError."""
    caught: tuple[type[Exception], ...] = (OSError, *faults)
    try:
        yield
    except InputError:
        raise
    except caught as error:
        if isinstance(error, FileNotFoundError | PermissionError | IsADirectoryError):
            raise InputError(f"can't read {path}: {os.strerror(error.errno or 2)}") from error
        raise InputError(f"{path} is truncated, damaged or not {what}: {error}") from error
