"""How kernels are declared and called: fixed signatures, no GIL, no allocation, and no Numba.

A compiler process turns the declarations into object code (see `codegen`). Any other process only
links that code in, which spares it the time and memory of importing Numba.
"""

import ctypes
import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from birchdisk.kernels import cache, types

INT, FLOAT, BOOL = types.int64, types.float64, types.boolean
FLOATS, IDS, INDICES, FLAGS = FLOAT[::1], types.int32[::1], INT[::1], BOOL[::1]
TABLE = FLOAT[:, ::1]
# Writable arrays pass for read-only ones, so these spare a second compilation.
READ_FLOATS = types.Array(FLOAT, 1, readonly=True)
READ_TABLE = types.Array(FLOAT, 2, readonly=True)
ROW_TYPES = (types.Array(types.float32, 2, readonly=True), READ_TABLE)

# True in a compiler process. Modules import intrinsics, and with them Numba, only then.
COMPILING = False

# What `entry_point` builds: it takes the arguments, their dtypes and the class of arrays.
_ENTRY_POINT = ctypes.PYFUNCTYPE(*[ctypes.py_object] * 4)
_linking = threading.Lock()


class Kernel:
    """A function with a compiled version for each signature, linked in on its first call."""

    def __init__(self, function: Callable[..., Any], signatures: Sequence[types.Signature]) -> None:
        self.function, self.signatures = function, signatures
        self._dtypes = [types.dtypes_of(signature) for signature in signatures]
        self._versions: list[Any] = [None] * len(signatures)
        differences = (
            i for i, dtypes in enumerate(zip(*self._dtypes, strict=True)) if len({*dtypes}) > 1
        )
        self._rows_at = next(differences, None)

    def __call__(self, *arguments: Any) -> Any:
        which = int(self._rows_at is not None and arguments[self._rows_at].itemsize == 8)
        version = self._versions[which] or self._link(which)
        return version(arguments, self._dtypes[which], np.ndarray)

    def symbol(self, which: int) -> str:
        return f"{self.function.__module__}.{self.function.__name__}.{which}"

    def _link(self, which: int) -> Any:
        code = cache.object_file(self.function.__module__.rpartition(".")[2], self.symbol(which))
        from llvmlite.binding import ObjectFileRef  # only now, when any compilers have ended

        with _linking:
            if self._versions[which] is None:
                _linker().add_object_file(ObjectFileRef.from_data(code))
                _linker().finalize_object()
                address = _linker().get_function_address(self.symbol(which))
                self._versions[which] = _ENTRY_POINT(address)
        return self._versions[which]


@functools.cache
def _linker() -> Any:
    """LLVM's engine for running code, with no code of its own. It owns all that is linked in."""
    from llvmlite import binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(jit=True)
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)


def kernel(*signatures: types.Signature) -> Callable[[Callable[..., Any]], Kernel]:
    """A function that Python calls. It has one signature, or one for each of ROW_TYPES.

    It returns nothing, an int, a float, or a tuple of those numbers.
    """
    return lambda function: Kernel(function, signatures)


def inlined(function: Callable[..., Any]) -> Any:
    """A hot helper of kernels."""
    return _helper(function, forceinline=True)


def subroutine(function: Callable[..., Any]) -> Any:
    """A helper of kernels that is too large or too rare to inline."""
    return _helper(function)


def _helper(function: Callable[..., Any], **options: bool) -> Any:
    if not COMPILING:
        return function
    from birchdisk.kernels.codegen import njit

    return njit(**options)(function)
