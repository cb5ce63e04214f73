"""Transposing a square of values in vector registers, from one C-ordered table to another."""

from functools import reduce
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from birchdisk.kernels.constants import SQUARE_SIDE
from birchdisk.kernels.lanes import broadcast, shuffled

# Shuffles of two vectors. Only the first kind, which is slower, crosses a register's middle.
_HALVES = (0, 1, 2, 3, 8, 9, 10, 11), (4, 5, 6, 7, 12, 13, 14, 15)
_ZIPS = (0, 8, 1, 9, 4, 12, 5, 13), (2, 10, 3, 11, 6, 14, 7, 15)


def _lines(context: Any, b: Any, table_type: Any, table: Any, position: Any) -> list[Any]:
    """The addresses of the lines of the square that starts at a flat position."""
    array = context.make_array(table_type)(context, b, table)
    first, width = b.gep(array.data, [position]), b.extract_value(array.shape, 1)
    vector = ir.VectorType(context.get_value_type(table_type.dtype), SQUARE_SIDE).as_pointer()
    starts = (b.gep(first, [b.mul(width, width.type(line))]) for line in range(SQUARE_SIDE))
    return [b.bitcast(start, vector) for start in starts]


def _store_transposed(b: Any, square: list[Any], addresses: list[Any]) -> None:
    lines = []
    for half in _HALVES:
        four = [shuffled(b, square[i], square[i + 4], half) for i in range(4)]
        for _ in range(2):  # two rounds of interleaving transpose each 4 x 4 half
            four = [shuffled(b, four[i], four[i + 2], places) for i in (0, 1) for places in _ZIPS]
        lines += four
    for line, address in zip(lines, addresses, strict=True):
        b.store(line, address, align=4)


@intrinsic
def is_square_below(_: Any, table: Any, position: Any, limit: Any) -> Any:
    """Whether each value of the square at a flat position is finite, and below `limit` in size."""

    def build(context: Any, b: Any, signature: Any, args: Any) -> Any:
        square = [b.load(line, align=4) for line in _lines(context, b, table, *args[:2])]
        high = broadcast(b, context.cast(b, args[2], types.float64, table.dtype), SQUARE_SIDE)
        low, flags = b.fneg(high), ir.IntType(SQUARE_SIDE)
        tests = (b.fcmp_ordered("<", *pair) for x in square for pair in ((low, x), (x, high)))
        return b.icmp_unsigned("==", b.bitcast(reduce(b.and_, tests), flags), flags(-1))

    return types.boolean(table, types.int64, types.float64), build


@intrinsic
def transpose_square(_: Any, source: Any, source_at: Any, target: Any, target_at: Any) -> Any:
    """Copy the square at the flat position `source_at`, mirrored, to `target_at`."""

    def build(context: Any, b: Any, signature: Any, args: Any) -> None:
        square = [b.load(line, align=4) for line in _lines(context, b, source, *args[:2])]
        _store_transposed(b, square, _lines(context, b, target, *args[2:]))

    return types.void(source, types.int64, target, types.int64), build


@intrinsic
def transpose_scaled_square(
    _: Any, source: Any, source_at: Any, target: Any, target_at: Any, origin: Any, scale: Any
) -> Any:
    """As `transpose_square`, with each line as `(line - origin) * scale`, rounded to float32."""
    doubles, singles = (
        ir.VectorType(ir.DoubleType(), SQUARE_SIDE),
        ir.VectorType(ir.FloatType(), SQUARE_SIDE),
    )

    def build(context: Any, b: Any, signature: Any, args: Any) -> None:
        start = context.make_array(origin)(context, b, args[4]).data
        shift = b.load(b.bitcast(start, doubles.as_pointer()), align=8)
        factor, square = broadcast(b, args[5], SQUARE_SIDE), []
        for line in _lines(context, b, source, *args[:2]):
            offsets = b.fsub(b.fpext(b.load(line, align=4), doubles), shift)
            square.append(b.fptrunc(b.fmul(offsets, factor), singles))
        _store_transposed(b, square, _lines(context, b, target, *args[2:4]))

    return types.void(source, types.int64, target, types.int64, origin, types.float64), build
