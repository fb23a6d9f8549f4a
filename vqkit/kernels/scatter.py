"""Writing rows straight into the memory of faiss's inverted lists."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from vqkit.kernels.jit import intrinsic, kernel, unsigned
from vqkit.kernels.lanes import row_pointer
from vqkit.runtime.arrays import Array


def _pointer_to(kind: Any) -> Any:
    """An intrinsic that turns an address into a pointer to values of this kind."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], context.get_value_type(signature.return_type))

    return intrinsic(lambda _, address: (types.CPointer(kind)(types.intp), generate))


bytes_at, integers_at = _pointer_to(types.uint8), _pointer_to(types.int64)


@intrinsic
def move_bytes(_: Any, source: Any, target: Any, size: Any) -> Any:
    """Copy bytes from one address to another, which may be the same."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        old, new = (builder.inttoptr(address, cgutils.voidptr_t) for address in args[:2])
        cgutils.raw_memmove(builder, new, old, args[2], 1)
        return context.get_dummy_value()

    return types.void(types.intp, types.intp, types.intp), generate


@intrinsic
def _copy_row(_: Any, address: Any, array: Any, row: Any) -> Any:
    """Copy `array[row]` to an address, and return the address after it."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        source = row_pointer(context, builder, array, args[1], args[2], ir.IntType(8))
        size = builder.extract_value(
            context.make_array(array)(context, builder, args[1]).strides, 0
        )
        cgutils.raw_memcpy(builder, builder.inttoptr(args[0], source.type), source, size, 1)
        return builder.add(args[0], size)

    return types.intp(types.intp, array, types.intp), generate


@kernel
def scatter_rows(rows: Array, lists: Array, low: int, high: int, ends: Array) -> None:
    """Append each row to its list, if that is from `low` up to `high`, at the address in `ends`."""
    for i in range(len(rows)):
        if low <= lists[i] < high:
            ends[unsigned(lists[i])] = _copy_row(ends[unsigned(lists[i])], rows, i)
