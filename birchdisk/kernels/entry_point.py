"""The function through which Python calls a kernel, written in LLVM's IR. For compiler processes.

It does what a C extension would: check and unpack the arguments, release the GIL, call the kernel,
and pack its results. Doing that in Python would take 30 microseconds a call in place of one.
"""

import functools
from typing import Any

from llvmlite import binding as llvm
from llvmlite import ir

from birchdisk.kernels import types

_BYTE, _INT, _LONG, _DOUBLE = ir.IntType(8), ir.IntType(32), ir.IntType(64), ir.DoubleType()
_POINTER = _BYTE.as_pointer()
_NULL = _POINTER(None)
# NumPy's PyArrayObject: Python's header, then data, ndim, shape, strides, base, dtype and flags.
_ARRAY = ir.LiteralStructType(
    [ir.ArrayType(_BYTE, object.__basicsize__), _POINTER, _INT, *[_POINTER] * 4, _INT]
)
_C_CONTIGUOUS, _WRITEABLE = 0x1, 0x400
_EQUAL = _INT(2)  # Py_EQ


def entry_point(
    symbol: str, signature: types.Signature, precision: str, body: Any, results: str
) -> Any:
    """A module that defines `symbol(arguments, dtypes, ndarray)`, to be linked with `body`.

    `body` is the kernel, as Numba compiled it. By Numba's calling convention, it takes a place
    for its results, one for an exception, and then each argument, flattened. It returns a status.
    """
    b = _Builder(symbol, precision)
    arguments, dtypes, _ = b.function.args
    flat = b.unpack_tuple(arguments, dtypes, signature, "its arguments")
    kinds = [_DOUBLE if code == "d" else _LONG for code in results]
    places = b.alloca(_LONG, len(results) + 1)
    flat = [places, b.alloca(_POINTER), *flat]
    ours = ["ptr" if isinstance(one.type, ir.PointerType) else str(one.type) for one in flat]
    if ours != [str(parameter.type) for parameter in body.arguments]:
        raise TypeError(f"Numba's calling convention has changed, as {symbol} shows")

    thread = b.call_c("PyEval_SaveThread", _POINTER)
    status = b.call_c(body.name, _INT, *flat)
    b.call_c("PyEval_RestoreThread", ir.VoidType(), thread)
    # Kernels raise nothing of their own, and check their bounds only under NUMBA_BOUNDSCHECK=1.
    b.require(b.equals(status, 0), "an index is out of bounds", "IndexError")
    values = [b.item(places, kind, at) for at, kind in enumerate(kinds)]
    build_type = ir.FunctionType(_POINTER, [_POINTER], var_arg=True)
    b.ret(b.call(ir.Function(b.module, build_type, "Py_BuildValue"), [b.text(results), *values]))
    return llvm.parse_assembly(str(b.module))


class _Builder(ir.IRBuilder):
    def __init__(self, symbol: str, precision: str) -> None:
        self._precision = precision
        function = ir.Function(ir.Module(), ir.FunctionType(_POINTER, [_POINTER] * 3), symbol)
        function.module.triple = llvm.get_process_triple()
        super().__init__(function.append_basic_block())

    def unpack_tuple(self, value: Any, dtypes: Any, kinds: types.Signature, name: str) -> list[Any]:
        size = self.call_c("PyTuple_Size", _LONG, value)
        self.require(self.equals(size, len(kinds)), f"{name} must be ({', '.join(kinds)})")
        flat = []
        for at, (member, kind) in enumerate(kinds.items()):
            item = self.call_c("PyTuple_GetItem", _POINTER, value, _LONG(at))
            dtype = self.call_c("PyTuple_GetItem", _POINTER, dtypes, _LONG(at))
            if types.is_tuple(kind):
                flat += self.unpack_tuple(item, dtype, types.signature_of(kind), member)
            elif isinstance(kind, types.Array):
                flat += self.unpack_array(item, dtype, kind, member)
            else:
                flat.append(self.unpack_number(item, kind, member))
        return flat

    def unpack_array(self, value: Any, dtype: Any, kind: types.Array, name: str) -> list[Any]:
        element = types.dtype_of(kind, self._precision)
        wanted = f"{name} must be a {'' if kind.readonly else 'writable '}C-ordered"
        wanted += f" {kind.ndim}-dimensional array of {element}"
        its_class = self.call_c("PyObject_Type", _POINTER, value)
        is_array = self.call_c("PyType_IsSubtype", _INT, its_class, self.function.args[2])
        self.call_c("Py_DecRef", ir.VoidType(), its_class)
        self.require(self.equals(is_array, 1), wanted)
        fields = self.item(value, _ARRAY, 0)
        data, ndim, shape, strides, _, its_dtype, flags = (
            self.extract_value(fields, at) for at in range(1, 8)
        )
        needed = _C_CONTIGUOUS if kind.readonly else _C_CONTIGUOUS | _WRITEABLE
        same_dtype = self.call_c("PyObject_RichCompareBool", _INT, its_dtype, dtype, _EQUAL)
        suits = self.and_(self.equals(same_dtype, 1), self.equals(ndim, kind.ndim))
        self.require(self.and_(suits, self.equals(self.and_(flags, _INT(needed)), needed)), wanted)
        lengths = [self.item(shape, _LONG, axis) for axis in range(kind.ndim)]
        steps = [self.item(strides, _LONG, axis) for axis in range(kind.ndim)]
        size = functools.reduce(self.mul, lengths)
        # Numba's array starts with two owners, which code without reference counts ignores.
        return [_NULL, _NULL, size, _LONG(element.itemsize), data, *lengths, *steps]

    def unpack_number(self, value: Any, kind: type, name: str) -> Any:
        if kind is bool:
            number = self.trunc(self.call_c("PyObject_IsTrue", _INT, value), _BYTE)
        elif kind is float:
            number = self.call_c("PyFloat_AsDouble", _DOUBLE, value)
        else:
            number = self.call_c("PyLong_AsLongLong", _LONG, value)
        error = self.call_c("PyErr_Occurred", _POINTER)
        self.require(
            self.equals(error, None),
            f"{name} must be a value of {types.dtype_of(kind, self._precision)}",
        )
        return number

    def require(self, condition: Any, message: str, error: str = "TypeError") -> None:
        """Raise in Python unless the condition holds."""
        with self.if_then(self.not_(condition), likely=False):
            name = f"PyExc_{error}"
            held = self.module.globals.get(name) or ir.GlobalVariable(self.module, _POINTER, name)
            text = self.text(f"{self.function.name.rpartition('.')[0]}: {message}")
            self.call_c("PyErr_SetString", ir.VoidType(), self.load(held), text)
            self.ret(_NULL)

    def call_c(self, name: str, returned: Any, *arguments: Any) -> Any:
        kind = ir.FunctionType(returned, [argument.type for argument in arguments])
        function = self.module.globals.get(name) or ir.Function(self.module, kind, name)
        return self.call(function, arguments)

    def equals(self, value: Any, constant: int | None) -> Any:
        return self.icmp_unsigned("==", value, value.type(constant))

    def item(self, address: Any, kind: Any, at: int) -> Any:
        return self.load(self.gep(self.bitcast(address, kind.as_pointer()), [_LONG(at)]))

    def text(self, content: str) -> Any:
        encoded = bytearray(content.encode() + b"\0")
        kind = ir.ArrayType(_BYTE, len(encoded))
        held = ir.GlobalVariable(self.module, kind, self.module.get_unique_name("text"))
        held.global_constant, held.initializer = True, kind(encoded)
        return self.bitcast(held, _POINTER)
