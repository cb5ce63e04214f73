"""Integer arithmetic on the bits of float32 lanes, and on masks of lanes."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from birchdisk.kernels.lanes import bits_of, broadcast, shuffled
from birchdisk.kernels.target import has_vnni

_I16, _I32, _I64 = ir.IntType(16), ir.IntType(32), ir.IntType(64)


def _evens_and_odds(b: Any, values: Any) -> list[Any]:
    return [shuffled(b, values, values, range(first, values.type.count, 2)) for first in (0, 1)]


@intrinsic
def add_short_products(_: Any, x: Any, y: Any, z: Any) -> Any:
    """Each lane is two int16 in `x` and `y`, and an int32 in `z`. LLVM makes this a pmaddwd."""

    def build(context: Any, b: Any, signature: Any, args: Any) -> Any:
        shorts, wide = ir.VectorType(_I16, 2 * x.count), ir.VectorType(_I32, 2 * x.count)
        products = b.mul(*(b.sext(b.bitcast(one, shorts), wide) for one in args[:2]))
        products = b.add(*_evens_and_odds(b, products))
        return b.bitcast(b.add(products, bits_of(b, args[2])), args[2].type)

    return x(x, y, z), build


@intrinsic
def add_byte_products(_: Any, x: Any, y: Any, z: Any) -> Any:
    """Each lane is four uint8 in `x` and four int8 in `y`. In `z` it is two int16, or one int32.

    It is an int32 on a processor with VNNI.
    """

    def with_vnni(context: Any, b: Any, signature: Any, args: Any) -> Any:
        register = ir.VectorType(_I32, 16)
        kind, name = ir.FunctionType(register, [register] * 3), "llvm.x86.avx512.vpdpbusd.512"
        vpdpbusd = cgutils.get_or_insert_function(b.module, kind, name)
        operands = [bits_of(b, args[at]) for at in (2, 0, 1)]
        low, high = (
            b.call(vpdpbusd, [shuffled(b, one, one, range(first, first + 16)) for one in operands])
            for first in (0, 16)
        )
        return b.bitcast(shuffled(b, low, high, range(32)), args[2].type)

    def in_16_bits(context: Any, b: Any, signature: Any, args: Any) -> Any:
        wide, shorts = ir.VectorType(_I32, 2 * x.count), ir.VectorType(_I16, 2 * x.count)
        all_bytes = ir.VectorType(ir.IntType(8), 4 * x.count)
        unsigned, signed = (_evens_and_odds(b, b.bitcast(one, all_bytes)) for one in args[:2])
        pairs = zip(unsigned, signed, strict=True)
        sums = b.add(*(b.mul(b.zext(one, wide), b.sext(other, wide)) for one, other in pairs))
        # The sums fit anyway. With this saturation, LLVM makes it all a pmaddubsw.
        for operator, limit in ((">", -(2**15)), ("<", 2**15 - 1)):
            limits = broadcast(b, _I32(limit), shorts.count)
            sums = b.select(b.icmp_signed(operator, sums, limits), sums, limits)
        return b.bitcast(b.add(b.trunc(sums, shorts), b.bitcast(args[2], shorts)), args[2].type)

    return x(x, y, z), with_vnni if has_vnni() else in_16_bits


@intrinsic
def integers_times(_: Any, x: Any, y: Any) -> Any:
    """Each lane of `x` is an int32."""

    def build(context: Any, b: Any, signature: Any, args: Any) -> Any:
        return b.fmul(b.sitofp(bits_of(b, args[0]), args[1].type), args[1])

    return x(x, y), build


@intrinsic
def less_bits(_: Any, x: Any, y: Any) -> Any:
    """A bit for each lane in which `x` is less than `y`."""

    def build(context: Any, b: Any, signature: Any, args: Any) -> Any:
        return b.zext(b.bitcast(b.fcmp_ordered("<", *args), ir.IntType(x.count)), _I64)

    return types.int64(x, y), build


@intrinsic
def lowest_bit(_: Any, bits: Any) -> Any:
    """Its position, or 64 if there is none."""
    return types.int64(types.int64), lambda context, b, _, args: b.cttz(args[0], cgutils.false_bit)


@intrinsic
def count_bits(_: Any, bits: Any) -> Any:
    return types.int64(types.int64), lambda context, b, _, args: b.ctpop(args[0])
