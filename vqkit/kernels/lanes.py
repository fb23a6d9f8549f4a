"""A vector of 16 float32 values for kernels: one lane for each row of a tile.

LLVM maps it to whatever registers the processor has, so a kernel written with it is always
vectorized and needs no version for each processor.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import models, register_model

from vqkit.kernels.jit import helper, intrinsic, kernel
from vqkit.runtime.arrays import Array

LANES = 16
I32 = ir.IntType(32)
FLOATS = ir.VectorType(ir.FloatType(), LANES)
INTS = ir.VectorType(I32, LANES)

_lanes = type("Lanes", (types.Type,), {})("Lanes")
register_model(type(_lanes))(lambda manager, kind: models.PrimitiveModel(manager, kind, FLOATS))


def shuffle(builder: Any, left: Any, right: Any, picks: list[int]) -> Any:
    return builder.shuffle_vector(left, right, ir.VectorType(I32, len(picks))(picks))


def broadcast(builder: Any, scalar: Any) -> Any:
    vector = builder.insert_element(ir.VectorType(scalar.type, LANES)(None), scalar, I32(0))
    return shuffle(builder, vector, vector, [0] * LANES)


def row_pointer(context: Any, builder: Any, kind: Any, array: Any, row: Any, pointee: Any) -> Any:
    """The address of `array[row]`, for a C-ordered array."""
    fields = context.make_array(kind)(context, builder, array)
    row = builder.sext(row, cgutils.intp_t)
    stride = builder.extract_value(fields.strides, 0)
    offset = builder.mul(
        row, cgutils.intp_t(kind.dtype.bitwidth // 8) if kind.ndim == 1 else stride
    )
    start = builder.bitcast(fields.data, ir.IntType(8).as_pointer())
    return builder.bitcast(builder.gep(start, [offset]), pointee.as_pointer())


@intrinsic
def load(_: Any, array: Any, row: Any) -> Any:
    """The 16 words that start at `array[row]`."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.load(row_pointer(context, builder, array, args[0], args[1], FLOATS), align=4)

    return _lanes(array, types.intp), generate


@intrinsic
def store(_: Any, array: Any, row: Any, value: Any) -> Any:
    """Write 16 words, starting at `array[row]`."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> None:
        target = row_pointer(context, builder, array, args[0], args[1], FLOATS)
        builder.store(args[2], target, align=4)

    return types.void(array, types.intp, _lanes), generate


@intrinsic
def splat(_: Any, value: Any) -> Any:
    """A float in every lane, or the bits of an int32 for `where_less` and `store` to carry."""

    def generate(_context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.bitcast(broadcast(builder, args[0]), FLOATS)

    return _lanes(types.float32 if isinstance(value, types.Float) else types.int32), generate


@intrinsic
def multiply_add(_: Any, left: Any, right: Any, addend: Any) -> Any:
    """left * right + addend."""

    def generate(_context: Any, builder: Any, _: Any, args: Any) -> Any:
        product = builder.fmul(args[0], args[1], flags=["contract"])
        return builder.fadd(product, args[2], flags=["contract"])

    return _lanes(_lanes, _lanes, _lanes), generate


@intrinsic
def where_less(_: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    """In each lane, `then if left < right else otherwise`."""

    def generate(_context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", args[0], args[1]), args[2], args[3])

    return _lanes(_lanes, _lanes, _lanes, _lanes), generate


@intrinsic
def lanes_less(_: Any, left: Any, right: Any) -> Any:
    """A number whose bit i says whether `left < right` in lane i."""

    def generate(_context: Any, builder: Any, _: Any, args: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered("<", *args), ir.IntType(LANES))
        return builder.zext(bits, cgutils.intp_t)

    return types.intp(_lanes, _lanes), generate


@helper
def any_less(left: Any, right: Any) -> bool:
    """Whether `left < right` in any lane."""
    return bool(lanes_less(left, right))


@intrinsic
def lowest_bit(_: Any, bits: Any) -> Any:
    """The place of the lowest bit that is set."""

    def generate(_context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.cttz(args[0], cgutils.true_bit)

    return types.intp(types.intp), generate


@intrinsic
def prefetch(_: Any, array: Any, row: Any) -> Any:
    """Start loading `array[row]` into the cache."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> None:
        start = row_pointer(context, builder, array, args[0], args[1], ir.IntType(8))
        kind = ir.FunctionType(ir.VoidType(), [start.type, I32, I32, I32])
        fetch = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        strides = context.make_array(array)(context, builder, args[0]).strides
        size, word = builder.extract_value(strides, 0), cgutils.intp_t
        with cgutils.for_range_slice(builder, word(0), size, word(64)) as (offset, _count):
            builder.call(fetch, [builder.gep(start, [offset]), I32(0), I32(2), I32(1)])

    return types.void(array, types.intp), generate


@kernel
def empty_lanes(count: int) -> Array:
    """Room for `count` vectors, each in one cache line. AVX-512 reads others half as fast."""
    room = np.empty((count + 1) * LANES, np.float32)
    start = -np.int64(room.ctypes.data // 4) % LANES
    return room[start : start + count * LANES].reshape(count, LANES)
