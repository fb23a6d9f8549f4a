"""The keywords that several public functions share, each explained once."""

import functools
import inspect
import textwrap
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from vqkit.errors import unknown

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_SHARED = {
    "data": "The rows, of shape (rows, columns): an array, a tensor, a table, an iterator of"
    " batches, a file, a folder, a glob, a list of files or `Vectors`. They are never changed.",
    "seeder": 'The method that makes the first centers: "name", "name:option=value" or an object.',
    "refiner": "The method that improves them, given in the same way.",
    "distance": '"l2", "cosine", "inner-product" or another distance plugin. By default it is the'
    ' codebook\'s, else the one that the file names, else "l2".',
    "max_cluster_size": "The most rows that a cluster may have. The centers are trained to suit it,"
    " and a row whose nearest cluster is full gets another, whatever `exact` is.",
    "weights": "How much each row counts, of shape (rows,): an array, a column's name, or a .npy or"
    " .txt file. Rows of weight 0 are only labelled.",
    "init": "Centers of shape (k, columns), a codebook, or a file of either, to continue from in"
    " place of the seeder. Each center keeps its number.",
    "sample": 'The number of rows to train on, or "all". The default is about 256 for each center.',
    "full_passes": "The number of Lloyd passes over all rows, after training on the sample.",
    "seed": "Seeds every random choice. One seed gives the same bytes with any number of threads.",
    "key": "The split, dataset, array or columns to read, where the input has several.",
    "threads": "The number of threads. By default all cores are used.",
    "memory": 'A limit on the process\'s resident memory, in bytes or as text such as "2GB". By'
    " default it is what the machine has available.",
    "ray": 'The address of a Ray cluster, or "auto", to work on all rows there.',
    "progress": "Whether to show progress on standard error.",
    "out": "A .npy file to stream the result to. The array that is returned is mapped from it.",
}


def public(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Explain a function's shared keywords in its docstring, and answer a wrong one with ours.

    Its module imports `annotations` from `__future__`, or help() would spell out all of `Data`.
    """
    names = [name for name in inspect.signature(function).parameters if name != "self"]
    known = frozenset(names)

    @functools.wraps(function)
    def checked(*args: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        if not known.issuperset(keywords):
            raise unknown("option", min(keywords.keys() - known), names)
        return function(*args, **keywords)

    checked.__doc__ = _with_shared(inspect.getdoc(function) or "", names)
    return checked


def _with_shared(text: str, names: list[str]) -> str:
    """The docstring, with the shared keywords that it doesn't explain added under "Args"."""
    before, heading, rest = text.partition("Args:\n")
    own, gap, after = rest.partition("\n\n")
    shared = [
        textwrap.fill(
            f"{name}: {_SHARED[name]}", 92, initial_indent=" " * 4, subsequent_indent=" " * 8
        )
        for name in names
        if name in _SHARED and f"    {name}: " not in own
    ]
    first = shared[: "data" in names and "    data: " not in own]
    lines = "\n".join([*first, own, *shared[len(first) :]])
    return before + heading + lines + gap + after if heading else text
