"""Arrays that aren't plainly rows by columns."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from vqkit.errors import InputError
from vqkit.vectors.request import Request, key_advice

_WITH_WIDTH = re.compile(r"(.*):(\d+)")


def split_width(key: str | None) -> tuple[str | None, int | None]:
    """A key such as "hidden:768" or ":768" as the rest of it, and the width that it gives a row."""
    match = _WITH_WIDTH.fullmatch(key or "")
    return (match[1] or None, int(match[2])) if match else (key, None)


def rows_by_columns(
    source: object, shape: Sequence[int], width: int | None = None, array: str = ""
) -> tuple[int, int]:
    """The shape of the rows in an array. Axes of length 1 don't count, and a flat one is a row."""
    shape, longer = tuple(shape), [length for length in shape if length != 1]
    if not shape or min(shape) < 0:
        raise InputError(f"{source} must hold rows by columns, but its shape is {shape}")
    if width is not None:
        if not width or width not in [math.prod(shape[axis:]) for axis in range(len(shape))]:
            raise InputError(f"{source} has the shape {shape}, whose last axes don't hold {width}")
        return math.prod(shape) // width, width
    if len(shape) == 2:
        return shape[0], shape[1]
    if len(longer) <= 2:
        count, dim = [1, 1, *longer][-2:]
        return count, dim
    # It might be sequences of rows, or images.
    raise InputError(
        f"{source} has the shape {shape}, and so isn't two-dimensional. Say how wide a row is, with"
        f" {key_advice(f'{array}:{shape[-1]}')} or {key_advice(f'{array}:{math.prod(shape[1:])}')}."
    )


def choose_array(
    source: object, kind: str, shapes: Mapping[str, Sequence[int]], request: Request
) -> tuple[str, tuple[int, int]]:
    """One of a file's arrays of numbers, and the shape of its rows."""
    key, width = (request.key, None) if request.key in shapes else split_width(request.key)
    names = [name for name in shapes if name not in request.side_columns]
    if key is None:  # tables go before arrays with more axes, and those before flat ones
        tables = [name for name in names if len(shapes[name]) == 2]
        deeper = [name for name in names if len(shapes[name]) > 2]
        names = tables or deeper or [name for name in names if shapes[name]]
    name = replace(request, key=key).choose(source, kind, names)
    return name, rows_by_columns(f"{name} in {source}", shapes[name], width, name)
