"""Explicit float32 vectors for kernels. LLVM lowers them to whatever the processor has."""

from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

_I32 = ir.IntType(32)


class Lanes(types.Type):
    def __init__(self, count: int) -> None:
        self.count = count
        super().__init__(f"Lanes{count}")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, ir.VectorType(ir.FloatType(), lanes.count))


def _address(context: Any, b: Any, array_type: Any, array: Any, index: Any, count: int) -> Any:
    data = context.make_array(array_type)(context, b, array).data
    return b.bitcast(b.gep(data, [index]), ir.VectorType(ir.FloatType(), count).as_pointer())


def bits_of(b: Any, lanes: Any) -> Any:
    return b.bitcast(lanes, ir.VectorType(_I32, lanes.type.count))


def shuffled(b: Any, x: Any, y: Any, places: Sequence[int]) -> Any:
    """The lanes at these places of `x` followed by `y`."""
    return b.shuffle_vector(x, y, ir.VectorType(_I32, len(places))(list(places)))


def broadcast(b: Any, value: Any, count: int) -> Any:
    one = b.insert_element(ir.VectorType(value.type, count)(None), value, _I32(0))
    return shuffled(b, one, one, [0] * count)


@intrinsic(prefer_literal=True)
def zeros(_: Any, count: Any) -> Any:
    """A vector of `count` zeros, a constant. Others take their width from an example, `like`."""
    lanes = Lanes(count.literal_value)
    return lanes(count), lambda context, *_: context.get_value_type(lanes)(None)


@intrinsic
def load(_: Any, like: Any, array: Any, index: Any) -> Any:
    """Values of a C-ordered float32 array, from the flat position `index`."""

    def build(context: Any, b: Any, signature: Any, args: Any) -> Any:
        return b.load(_address(context, b, array, args[1], args[2], like.count), align=4)

    return like(like, array, types.int64), build


@intrinsic
def store(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    def build(context: Any, b: Any, signature: Any, args: Any) -> None:
        b.store(args[2], _address(context, b, array, args[0], args[1], lanes.count), align=4)

    return types.void(array, types.int64, lanes), build


@intrinsic
def splat(_: Any, like: Any, value: Any) -> Any:
    return like(like, types.float32), lambda context, b, _, args: broadcast(b, args[1], like.count)


@intrinsic
def subtract(_: Any, x: Any, y: Any) -> Any:
    return x(x, y), lambda context, b, signature, args: b.fsub(*args)


@intrinsic
def add(_: Any, x: Any, y: Any) -> Any:
    return x(x, y), lambda context, b, signature, args: b.fadd(*args)


@intrinsic
def multiply_add(_: Any, x: Any, y: Any, z: Any) -> Any:
    def build(context: Any, b: Any, signature: Any, args: Any) -> Any:
        return b.fadd(b.fmul(args[0], args[1], flags=["contract"]), args[2], flags=["contract"])

    return x(x, y, z), build


@intrinsic
def absolute(_: Any, x: Any) -> Any:
    def build(context: Any, b: Any, signature: Any, args: Any) -> Any:
        bits = b.and_(bits_of(b, args[0]), broadcast(b, _I32(2**31 - 1), x.count))
        return b.bitcast(bits, args[0].type)

    return x(x), build


@intrinsic
def where_less(_: Any, x: Any, y: Any, then: Any, otherwise: Any) -> Any:
    def build(context: Any, b: Any, signature: Any, args: Any) -> Any:
        return b.select(b.fcmp_ordered("<", args[0], args[1]), args[2], args[3])

    return x(x, y, then, otherwise), build


@intrinsic
def minimum(_: Any, x: Any, y: Any) -> Any:
    """No lane may be NaN. With `where_less`, LLVM may make a masked store, which is slow on AMD."""

    def build(context: Any, b: Any, signature: Any, args: Any) -> Any:
        kind, name = ir.FunctionType(args[0].type, [args[0].type] * 2), f"llvm.minnum.v{x.count}f32"
        return b.call(cgutils.get_or_insert_function(b.module, kind, name), args, fastmath=["nnan"])

    return x(x, y), build


@intrinsic
def least_lane(_: Any, x: Any) -> Any:
    """The least value. No lane may be NaN."""

    def build(context: Any, b: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(ir.FloatType(), [args[0].type])
        name = f"llvm.vector.reduce.fmin.v{x.count}f32"
        return b.call(cgutils.get_or_insert_function(b.module, kind, name), args, fastmath=["nnan"])

    return types.float32(x), build


@intrinsic
def any_less(_: Any, x: Any, y: Any) -> Any:
    def build(context: Any, b: Any, signature: Any, args: Any) -> Any:
        mask = b.bitcast(b.fcmp_ordered("<", *args), ir.IntType(x.count))
        return b.icmp_unsigned("!=", mask, mask.type(0))

    return types.boolean(x, y), build


@intrinsic
def prefer_wide_vectors(_: Any) -> Any:
    """Let LLVM vectorize the calling kernel's loops with 512 bits, which it avoids by default."""

    def build(context: Any, b: Any, signature: Any, args: Any) -> None:
        # llvmlite's own `add` takes only the attributes that it knows.
        set.add(b.function.attributes, '"prefer-vector-width"="512"')

    return types.void(), build
