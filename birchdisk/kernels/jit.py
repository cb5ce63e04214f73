"""How kernels are declared and called: fixed signatures, no GIL, no allocation, and no Numba.

A compiler process turns the declarations into object code (see `codegen`). Any other process only
links that code in, which spares it the time and memory of importing Numba.
"""

import ctypes
import functools
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from birchdisk.kernels import cache, types

# True in a compiler process. Modules import intrinsics, and with them Numba, only then.
COMPILING = False

# What `entry_point` builds: it takes the arguments, their dtypes and the class of arrays.
_ENTRY_POINT = ctypes.PYFUNCTYPE(*[ctypes.py_object] * 4)
_linking = threading.Lock()


class Kernel:
    """A compiled function that Python calls. It is linked in on its first call.

    Its annotations are its signature. It returns nothing, an int, a float, or a tuple of those.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function, self.signature = function, types.signature_of(function)
        kinds = list(self.signature.values())
        # The first argument that may be of either precision decides which version is called.
        self._rows_at = next(
            (at for at, kind in enumerate(kinds) if getattr(kind, "dtype", "") is None), None
        )
        self.precisions = ["float32"] if self._rows_at is None else ["float32", "float64"]
        self._versions: list[Any] = [None] * len(self.precisions)

    def __call__(self, *arguments: Any) -> Any:
        which = int(self._rows_at is not None and arguments[self._rows_at].itemsize == 8)
        version, dtypes = self._versions[which] or self._link(which)
        return version(arguments, dtypes, np.ndarray)

    def symbol(self, which: int) -> str:
        return f"{self.function.__module__}.{self.function.__name__}.{which}"

    def _link(self, which: int) -> Any:
        code = cache.object_file(self.function.__module__.rpartition(".")[2], self.symbol(which))
        from llvmlite.binding import ObjectFileRef  # only now, when any compilers have ended

        dtypes = [types.dtype_of(kind, self.precisions[which]) for kind in self.signature.values()]
        with _linking:
            if self._versions[which] is None:
                _linker().add_object_file(ObjectFileRef.from_data(code))
                _linker().finalize_object()
                address = _linker().get_function_address(self.symbol(which))
                self._versions[which] = _ENTRY_POINT(address), tuple(dtypes)
        return self._versions[which]


@functools.cache
def _linker() -> Any:
    """LLVM's engine for running code, with no code of its own. It owns all that is linked in."""
    from llvmlite import binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(jit=True)
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)


def kernel(function: Callable[..., Any]) -> Kernel:
    """Declare a function that Python calls."""
    return Kernel(function)


def inlined(function: Callable[..., Any]) -> Any:
    """Declare a helper that is compiled into each kernel that calls it."""
    return _helper(function, forceinline=True)


def subroutine(function: Callable[..., Any]) -> Any:
    """Declare a helper of kernels that is too large, or called too rarely, to inline."""
    return _helper(function)


def _helper(function: Callable[..., Any], **options: bool) -> Any:
    if not COMPILING:
        return function
    from birchdisk.kernels.codegen import njit

    return njit(**options)(function)
