""".safetensors: a JSON table of tensors, then their bytes.

The format's library can't give bfloat16 to NumPy, and keeps the whole file mapped.
"""

import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from vqkit.errors import InputError, reading
from vqkit.runtime.arrays import Array
from vqkit.vectors.axes import choose_array
from vqkit.vectors.base import Selection
from vqkit.vectors.mapped import MappedVectors
from vqkit.vectors.request import Request, find_name
from vqkit.vectors.tensors import widen_bfloat16

_TYPES = {
    **{"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": "<u2", "I8": "i1", "U8": "u1"},
    **{"I16": "<i2", "I32": "<i4", "I64": "<i8", "U32": "<u4", "U64": "<u8"},
}
_LONGEST_HEADER = 100_000_000  # the format's own limit


def _read_table(path: Path) -> dict[str, dict[str, Any]]:
    """The tensors, with `start` as their place in the file."""
    size = path.stat().st_size
    faults = (ValueError, TypeError, KeyError, AttributeError, RecursionError)
    with reading(path, "a .safetensors file", *faults), path.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        if length > min(size - 8, _LONGEST_HEADER):
            raise ValueError(f"its header claims {length:,} bytes, and it has {size:,}")
        tensors = json.loads(file.read(length))
        tensors.pop("__metadata__", None)
        end = (
            8 + length + max((tensor["data_offsets"][1] for tensor in tensors.values()), default=0)
        )
        if end != size:
            raise ValueError(f"its header claims {end:,} bytes in all, and it has {size:,}")
        for name, tensor in tensors.items():
            (first, last), shape, kind = tensor["data_offsets"], tensor["shape"], tensor["dtype"]
            whole = all(type(number) is int and number >= 0 for number in (first, *shape))
            if not whole or (
                kind in _TYPES
                and math.prod(shape) * np.dtype(_TYPES[kind]).itemsize != last - first
            ):
                raise ValueError(f"the shape of {name}, {shape}, doesn't fit its size")
            tensor["start"] = 8 + length + first
    return dict(tensors)


def _number_type(path: Path, name: str, tensor: dict[str, Any]) -> str:
    if tensor["dtype"] not in _TYPES:
        raise InputError(
            f"{name} in {path} has the type {tensor['dtype']}. vqkit reads {', '.join(_TYPES)}."
        )
    return _TYPES[tensor["dtype"]]


class SafetensorsVectors(MappedVectors):
    def __init__(self, path: Path, request: Request) -> None:
        tensors = _read_table(path)
        # A type that we can't read is a candidate too, or its scales would be taken in its place.
        shapes = {n: tensor["shape"] for n, tensor in tensors.items() if tensor["dtype"] != "BOOL"}
        name, shape = choose_array(path, "tensor", shapes, request)
        tensor, self.key = tensors[name], request.key
        super().__init__(path, shape, _number_type(path, name, tensor), tensor["start"])
        self._bfloat16 = tensor["dtype"] == "BF16"
        if self._bfloat16:
            self.dtype = np.dtype(np.float32)

    def _select(self, rows: Selection) -> Array:
        values = self._map()[rows]
        return widen_bfloat16(values) if self._bfloat16 else values

    def column_parts(self, name: str) -> Iterator[Array]:
        tensors = {n: t for n, t in _read_table(self._path).items() if t["dtype"] != "BF16"}
        tensor = tensors[find_name(self._path, "tensor", name, tensors)]
        dtype, count = _number_type(self._path, name, tensor), math.prod(tensor["shape"])
        yield np.fromfile(self._path, dtype, count, offset=tensor["start"])
