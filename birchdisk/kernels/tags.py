"""Finding the least of many distances, and its place, by integer comparisons alone.

Floats that are not negative sort like their bits. So a distance can carry its place, a tag, in its
lowest bits. Integer comparisons also have execution ports that the multiplications leave free.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from birchdisk.kernels.lanes import bits_of, broadcast, shuffled

MAX_TAGS = 128  # 7 bits, which leaves a distance 16 bits of its mantissa
TAGS = np.arange(MAX_TAGS, dtype=np.int32).view(np.float32)
_I32, _I64 = ir.IntType(32), ir.IntType(64)


def _choose(b: Any, operator: str, x: Any, y: Any) -> Any:
    return b.select(b.icmp_signed(operator, x, y), x, y)


def _above_tags(b: Any, n_tags: Any, count: int) -> Any:
    return broadcast(b, b.trunc(b.neg(n_tags), _I32), count)


@intrinsic
def with_tags(_: Any, x: Any, tags: Any, n_tags: Any) -> Any:
    """Put `tags` in the low bits of `x`. They are lanes of TAGS below `n_tags`, a power of two."""

    def build(context: Any, b: Any, signature: Any, args: Any) -> Any:
        kept = b.and_(bits_of(b, args[0]), _above_tags(b, args[2], x.count))
        return b.bitcast(b.or_(kept, bits_of(b, args[1])), args[0].type)

    return x(x, x, types.int64), build


@intrinsic
def split_tags(_: Any, x: Any, n_tags: Any) -> Any:
    """The distances, and their tags as floats."""

    def build(context: Any, b: Any, signature: Any, args: Any) -> Any:
        bits, mask, floats = bits_of(b, args[0]), _above_tags(b, args[1], x.count), args[0].type
        parts = b.bitcast(b.and_(bits, mask), floats), b.sitofp(b.and_(bits, b.not_(mask)), floats)
        return context.make_tuple(b, signature.return_type, parts)

    return types.UniTuple(x, 2)(x, types.int64), build


@intrinsic
def lesser(_: Any, x: Any, y: Any) -> Any:
    """The lesser tagged distance in each lane. A wider `y` is folded onto the lanes of `x`."""

    def build(context: Any, b: Any, signature: Any, args: Any) -> Any:
        least, others = (bits_of(b, lanes) for lanes in args)
        for first in range(0, y.count, x.count):
            piece = shuffled(b, others, others, range(first, first + x.count))
            least = _choose(b, "<", least, piece)
        return b.bitcast(least, args[0].type)

    return x(x, y), build


@intrinsic
def greater(_: Any, x: Any, y: Any) -> Any:
    def build(context: Any, b: Any, signature: Any, args: Any) -> Any:
        return b.bitcast(_choose(b, ">", *(bits_of(b, lanes) for lanes in args)), args[0].type)

    return x(x, x), build


@intrinsic
def tagged_minimum(_: Any, x: Any, n_tags: Any) -> Any:
    """The bits of the least of the lanes, with its lane as the tag."""

    def build(context: Any, b: Any, signature: Any, args: Any) -> Any:
        kept = b.and_(bits_of(b, args[0]), _above_tags(b, args[1], x.count))
        bits = b.or_(kept, kept.type(list(range(x.count))))
        name = f"llvm.vector.reduce.smin.v{x.count}i32"
        reduce = cgutils.get_or_insert_function(b.module, ir.FunctionType(_I32, [bits.type]), name)
        return b.zext(b.call(reduce, [bits]), _I64)

    return types.int64(x, types.int64), build


@intrinsic
def four_minima(_: Any, four: Any) -> Any:
    """The bits of the least lane of each of four tagged vectors, which share every comparison."""
    count = four.dtype.count

    def build(context: Any, b: Any, signature: Any, args: Any) -> Any:
        def merged(x: Any, y: Any, pattern: tuple[int, ...]) -> Any:
            places = [first + place for first in range(0, count, 4) for place in pattern]
            others = [place + 2 for place in places]
            return _choose(b, "<", shuffled(b, x, y, places), shuffled(b, x, y, others))

        w, x, y, z = (bits_of(b, b.extract_value(args[0], which)) for which in range(4))
        alternating, paired = (0, count, 1, count + 1), (0, 1, count, count + 1)
        # Now lane i holds a least value of the vector i % 4.
        least = merged(merged(w, x, alternating), merged(y, z, alternating), paired)
        while (half := least.type.count // 2) >= 4:
            halves = (shuffled(b, least, least, range(at, at + half)) for at in (0, half))
            least = _choose(b, "<", *halves)
        lanes = [b.zext(b.extract_element(least, _I32(which)), _I64) for which in range(4)]
        return context.make_tuple(b, signature.return_type, lanes)

    return types.UniTuple(types.int64, 4)(four), build
