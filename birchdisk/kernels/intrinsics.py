"""Vector operations that one kernel each needs. The general ones are in `lanes`."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from birchdisk.kernels.lanes import broadcast


@intrinsic(prefer_literal=True)
def transpose_square(
    _: Any, source: Any, source_at: Any, target: Any, target_at: Any, constant_side: Any
) -> Any:
    """Copy the square at the flat position `source_at`, mirrored, to `target_at`."""
    side = constant_side.literal_value

    def build(context: Any, b: Any, signature: Any, args: Any) -> None:
        def lines(which: int) -> list[Any]:
            array = context.make_array(signature.args[which])(context, b, args[which])
            first, width = b.gep(array.data, [args[which + 1]]), b.extract_value(array.shape, 1)
            vector = ir.VectorType(context.get_value_type(source.dtype), side).as_pointer()
            starts = (b.gep(first, [b.mul(width, width.type(line))]) for line in range(side))
            return [b.bitcast(start, vector) for start in starts]

        half, mask = side // 2, ir.VectorType(ir.IntType(32), side)
        zips = [mask([at + i // 2 + i % 2 * side for i in range(side)]) for at in (0, half)]
        tile = [b.load(line, align=4) for line in lines(0)]
        # Zipping the upper lines with the lower ones, log2(side) times over, is a transposition.
        for _ in range(side.bit_length() - 1):
            tile = [b.shuffle_vector(tile[i], tile[i + half], z) for i in range(half) for z in zips]
        for values, line in zip(tile, lines(2), strict=True):
            b.store(values, line, align=4)

    return types.void(source, types.int64, target, types.int64, constant_side), build


@intrinsic
def tagged_lesser(_: Any, least: Any, x: Any, first: Any, n_places: Any) -> Any:
    """In each lane the lesser of `least` and `x`, whose lowest bits become the place `first`.

    `lanes.tagged_minimum` then adds the lane. `n_places` is a power of two, and `x` not negative.
    """

    def build(context: Any, b: Any, signature: Any, args: Any) -> Any:
        ints = ir.VectorType(ir.IntType(32), x.count)
        mask, place = (
            broadcast(b, b.trunc(value, ints.element), x.count)
            for value in (b.neg(args[3]), args[2])
        )
        held, bits = b.bitcast(args[0], ints), b.bitcast(args[1], ints)
        tagged = b.or_(b.and_(bits, mask), place)
        return b.bitcast(b.select(b.icmp_unsigned("<", tagged, held), tagged, held), args[0].type)

    return x(x, x, types.int64, types.int64), build
