"""Asking the processor for memory before a kernel needs it."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_LINE_BYTES, _N_LINES = 64, 3  # from there on, the processor sees the pattern by itself
_I32, _BYTES = ir.IntType(32), ir.IntType(8).as_pointer()
_FOR_READING, _INTO_ALL_CACHES, _AS_DATA = _I32(0), _I32(3), _I32(1)


@intrinsic
def prefetch_row(_: Any, table: Any, row: Any) -> Any:
    """The start of a row. It is only a hint, so the row need not exist."""

    def build(context: Any, b: Any, signature: Any, args: Any) -> None:
        array = context.make_array(table)(context, b, args[0])
        start = b.gep(array.data, [b.mul(args[1], b.extract_value(array.shape, 1))])
        kind = ir.FunctionType(ir.VoidType(), [_BYTES, _I32, _I32, _I32])
        prefetch = cgutils.get_or_insert_function(b.module, kind, "llvm.prefetch.p0")
        for line in range(_N_LINES):
            address = b.gep(b.bitcast(start, _BYTES), [_I32(line * _LINE_BYTES)])
            b.call(prefetch, [address, _FOR_READING, _INTO_ALL_CACHES, _AS_DATA])

    return types.void(table, types.int64), build
