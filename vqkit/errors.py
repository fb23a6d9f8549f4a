"""What can go wrong, and the checks that say so."""

import difflib
import importlib
import numbers
import os
import struct
import tokenize
import zipfile
import zlib
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

SYNONYMS = {"euclidean": "l2", "angular": "cosine", "ip": "inner-product", "dot": "inner-product"}
"""What other tools call our distances."""
_SAME_OPTION = (
    ("k", "n_clusters", "num_clusters", "ncentroids", "n_centroids", "nlist", "n_lists", "factory"),
    ("k", "top", "top_k", "topk", "n_neighbors"),
    ("distance", "metric", "metric_type", "spherical", "space"),
    ("seed", "random_state", "random_seed"),
    ("threads", "n_jobs", "n_threads", "num_threads", "workers"),
    ("weights", "sample_weight"),
    ("init", "init_centroids"),
    ("sample", "max_points_per_centroid", "max_samples", "subsample"),
    ("progress", "verbose"),
    ("niter", "max_iter", "n_iter", "iterations", "passes", "refiner"),
    ("nredo", "n_init"),
    ("max_cluster_size", "size_max", "max_list_size"),
    ("data", "x", "vectors", "queries"),
)
"""Options that mean the same, here or in other tools. The first that a function has is meant."""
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


def our_option(name: str, known: Collection[str]) -> str | None:
    """The known option that another tool calls by this name, if there is one."""
    same = (other for group in _SAME_OPTION if name.lower() in group for other in group)
    return next((other for other in same if other in known), None)


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    """An error for a name that doesn't exist, with the near names and all the others."""
    names = sorted(known)
    ours = our_option(name, names) if kind.startswith("option") else None
    near = difflib.get_close_matches(SYNONYMS.get(name.lower(), name.lower()), names)
    near = [ours] if ours else near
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
def reading(path: object, what: str, *faults: type[Exception]) -> Iterator[None]:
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
