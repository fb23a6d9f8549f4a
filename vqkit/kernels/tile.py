"""The dot-product primitive: 16 rows against a few centers. Only this file knows the processor.

A *panel* holds a tile's rows transposed, as `panel[word, row]`, where a word is four eight-bit
codes or one float32. Centers are broadcast a word at a time from wherever they lie, so any list
of candidates is scored without being packed, and a row's minimum never crosses lanes.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from vqkit.kernels.jit import FEATURES, intrinsic
from vqkit.kernels.lanes import FLOATS, I32, INTS, LANES, broadcast, row_pointer, shuffle

BUNDLE = 4
"""Eight-bit words are scored this many at a time, one from each quarter of the row."""
MOST_CODE_SUM = 128
"""AVX2 keeps the sum for the same two bytes of a bundle's words in an int16. So the positive
center codes among those eight may add up to this much, and so may the negative ones."""
FINE_LEVELS = 63
"""Where that is too coarse, codes go up to this, and AVX2 widens after every word. Such centers
are passed as the same bytes with the type uint8, so that kernels are compiled apart for them."""

Accumulate = Callable[[Any, Any, Any, Any], Any]
_INDEX = cgutils.intp_t


def _vector(bits: int, count: int) -> Any:
    return ir.VectorType(ir.IntType(bits), count)


def _call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)


def _dot_portable(builder: Any, total: Any, rows: Any, center: Any) -> Any:
    """In each lane, add the products of four unsigned row bytes and four signed center bytes."""
    for byte in range(4):
        up, down = INTS([24 - 8 * byte] * LANES), INTS([24] * LANES)
        unsigned = builder.lshr(builder.shl(rows, up), down)
        signed = builder.ashr(builder.shl(center, up), down)
        total = builder.add(total, builder.mul(unsigned, signed))
    return total


def _halves(builder: Any, words: Any, kind: Any) -> list[Any]:
    """16 words as two AVX2 registers."""
    return [
        builder.bitcast(shuffle(builder, words, words, list(range(first, first + 8))), kind)
        for first in (0, 8)
    ]


def _join(builder: Any, halves: list[Any]) -> Any:
    low, high = (builder.bitcast(half, _vector(32, 8)) for half in halves)
    return shuffle(builder, low, high, list(range(LANES)))


def _dot_avx2(builder: Any, total: Any, rows: Any, center: Any) -> Any:
    """Leaves two int16 sums in each lane, for `_widen_avx2`."""
    shorts, octets = _vector(16, 16), _vector(8, 32)
    operands = zip(*(_halves(builder, words, octets) for words in (rows, center)), strict=True)
    products = [_call(builder, "llvm.x86.avx2.pmadd.ub.sw", shorts, *pair) for pair in operands]
    return _join(builder, list(map(builder.add, _halves(builder, total, shorts), products)))


def _widen_avx2(builder: Any, sums: Any) -> Any:
    shorts, words = _vector(16, 16), _vector(32, 8)
    return _join(
        builder,
        [
            _call(builder, "llvm.x86.avx2.pmadd.wd", words, half, shorts([1] * 16))
            for half in _halves(builder, sums, shorts)
        ],
    )


def _dot_avx2_widened(builder: Any, total: Any, rows: Any, center: Any) -> Any:
    return builder.add(total, _widen_avx2(builder, _dot_avx2(builder, INTS(None), rows, center)))


def _dot_vnni(builder: Any, total: Any, rows: Any, center: Any) -> Any:
    # LLVM 22 takes byte vectors here, and upgrades this older signature when it parses it.
    return _call(builder, "llvm.x86.avx512.vpdpbusd.512", INTS, total, rows, center)


def _dot_arm(builder: Any, total: Any, rows: Any, center: Any) -> Any:
    # sdot is signed on both sides, so u · c is taken as (u - 128) · c - (-128) · c.
    words, octets = _vector(32, 4), _vector(8, 16)
    lowest = octets([-128] * 16)

    def quarter(vector: Any, first: int) -> Any:
        return shuffle(builder, vector, vector, list(range(first, first + 4)))

    def sdot(start: Any, left: Any) -> Any:
        right = builder.bitcast(quarter(center, 0), octets)
        return _call(builder, "llvm.aarch64.neon.sdot.v4i32.v16i8", words, start, left, right)

    excess, sums = sdot(words(None), lowest), []
    for first in range(0, LANES, 4):
        signed = builder.xor(builder.bitcast(quarter(rows, first), octets), lowest)
        sums.append(builder.sub(sdot(quarter(total, first), signed), excess))
    return _join(builder, [shuffle(builder, sums[i], sums[i + 1], list(range(8))) for i in (0, 2)])


def _add_squared_difference(builder: Any, total: Any, rows: Any, center: Any) -> Any:
    # Differences, unlike dot products, stay exact far from the origin.
    difference = builder.fsub(builder.bitcast(rows, FLOATS), builder.bitcast(center, FLOATS))
    square = builder.fmul(difference, difference, flags=["contract"])
    return builder.fadd(total, square, flags=["contract"])


def choose_version(features: set[str]) -> tuple[str, Accumulate, int]:
    """The best version for these features, with as many centers a tile as its registers hold."""
    if "+avx512vnni" in features:
        return "avx512-vnni", _dot_vnni, 8
    if "+avx2" in features:
        return "avx2", _dot_avx2, 4
    if "+dotprod" in features:
        return "arm-dotprod", _dot_arm, 4
    return "portable", _dot_portable, 2


VERSION, _dot, TILE_CENTERS = choose_version(FEATURES)


@intrinsic
def is_coded(_: Any, array: Any) -> Any:
    """Whether an array holds eight-bit codes. The compiler knows, and drops the other branch."""
    return types.boolean(array), lambda *_: ir.IntType(1)(array.dtype.bitwidth == 8)


@intrinsic
def multiply(
    _: Any, panel: Any, centers: Any, candidates: Any, first: Any, last: Any, out: Any, at: Any
) -> Any:
    """Score the panel against `TILE_CENTERS` candidates from `first`, repeating `last` to fill up.

    `out[at + i]` receives the i-th one's integer dot products if the centers are codes, or its
    squared distances if they are float32.
    """
    coded = centers.dtype.bitwidth == 8
    accumulate, sum_kind = (_dot, INTS) if coded else (_add_squared_difference, FLOATS)
    if accumulate is _dot_avx2 and centers.dtype == types.uint8:
        accumulate = _dot_avx2_widened

    def generate(context: Any, builder: Any, _: Any, args: Any) -> None:
        starts = []
        for i in range(TILE_CENTERS):
            slot = builder.add(args[3], _INDEX(i))
            slot = builder.select(builder.icmp_signed("<", slot, args[4]), slot, args[4])
            center = builder.load(row_pointer(context, builder, candidates, args[2], slot, I32))
            starts.append(row_pointer(context, builder, centers, args[1], center, I32))
        totals = [cgutils.alloca_once_value(builder, sum_kind(None)) for _ in starts]
        words = row_pointer(context, builder, panel, args[0], _INDEX(0), INTS)
        shape = context.make_array(panel)(context, builder, args[0]).shape
        count = builder.extract_value(shape, 0)

        def add_words(first: Any, stride: Any, sums: list[Any]) -> None:
            with cgutils.for_range_slice(builder, first, count, stride) as (word, _count):
                rows = builder.load(builder.gep(words, [word]), align=4)
                for start, total in zip(starts, sums, strict=True):
                    center = broadcast(builder, builder.load(builder.gep(start, [word]), align=1))
                    builder.store(accumulate(builder, builder.load(total), rows, center), total)

        if accumulate is _dot_avx2:
            # A loop over the bundle, since LLVM runs out of registers when that is unrolled.
            bundles = builder.udiv(builder.add(count, _INDEX(BUNDLE - 1)), _INDEX(BUNDLE))
            with cgutils.for_range(builder, bundles) as loop:
                shorts = [cgutils.alloca_once_value(builder, INTS(None)) for _ in starts]
                add_words(loop.index, bundles, shorts)
                for short, total in zip(shorts, totals, strict=True):
                    wide = _widen_avx2(builder, builder.load(short))
                    builder.store(builder.add(builder.load(total), wide), total)
        else:
            add_words(_INDEX(0), _INDEX(1), totals)
        target = row_pointer(context, builder, out, args[5], args[6], FLOATS)
        for i, total in enumerate(totals):
            value = builder.sitofp(builder.load(total), FLOATS) if coded else builder.load(total)
            builder.store(value, builder.gep(target, [_INDEX(i)]), align=4)

    index = types.intp
    return types.void(panel, centers, candidates, index, index, out, index), generate


def _transpose_eight(builder: Any, rows: list[Any]) -> list[Any]:
    """Transpose eight vectors of eight words, by swapping ever larger blocks."""
    for block in (1, 2, 4):
        low = [8 + i - block if i & block else i for i in range(8)]
        high = [8 + i if i & block else i + block for i in range(8)]
        rows = [
            shuffle(builder, rows[i & ~block], rows[i | block], high if i & block else low)
            for i in range(8)
        ]
    return rows


@intrinsic
def pack(_: Any, values: Any, ids: Any, first: Any, last: Any, panel: Any) -> Any:
    """Fill the panel with the rows `ids[first : last + 1]`, repeating the last up to 16."""
    eight = _vector(32, 8)

    def generate(context: Any, builder: Any, _: Any, args: Any) -> None:
        shape = context.make_array(panel)(context, builder, args[4]).shape
        words = builder.extract_value(shape, 0)
        whole = builder.and_(words, _INDEX(-8))
        target = row_pointer(context, builder, panel, args[4], _INDEX(0), I32)

        def cell(word: Any, lane: Any) -> Any:
            return builder.gep(target, [builder.add(builder.mul(word, _INDEX(LANES)), lane)])

        with cgutils.for_range_slice(builder, _INDEX(0), _INDEX(LANES), _INDEX(8)) as (lane, _half):
            starts = []
            for i in range(8):
                slot = builder.add(builder.add(args[2], lane), _INDEX(i))
                slot = builder.select(builder.icmp_signed("<", slot, args[3]), slot, args[3])
                row = builder.load(row_pointer(context, builder, ids, args[1], slot, I32))
                starts.append(row_pointer(context, builder, values, args[0], row, I32))
            with cgutils.for_range_slice(builder, _INDEX(0), whole, _INDEX(8)) as (word, _count):
                sources = [builder.gep(start, [word]) for start in starts]
                rows = [
                    builder.load(builder.bitcast(s, eight.as_pointer()), align=1) for s in sources
                ]
                for i, column in enumerate(_transpose_eight(builder, rows)):
                    place = cell(builder.add(word, _INDEX(i)), lane)
                    builder.store(column, builder.bitcast(place, eight.as_pointer()), align=4)
            with cgutils.for_range_slice(builder, whole, words, _INDEX(1)) as (word, _count):
                for i, start in enumerate(starts):
                    value = builder.load(builder.gep(start, [word]), align=1)
                    builder.store(value, cell(word, builder.add(lane, _INDEX(i))))

    return types.void(values, ids, types.intp, types.intp, panel), generate
