"""Compiling a module's kernels to object code that runs without Numba. For compiler processes."""

import ctypes
import functools
import gc
import importlib
import pickle
from typing import Any

import numba
from llvmlite import binding as llvm
from numba.core import event

from birchdisk.kernels import jit, types
from birchdisk.kernels.entry_point import entry_point
from birchdisk.system.memory import release_compiler_pages

njit = functools.partial(
    numba.njit,
    fastmath={"reassoc", "contract"},  # full fastmath would assume away NaN and infinity
    error_model="numpy",
    no_cpython_wrapper=True,
    no_cfunc_wrapper=True,
    _nrt=False,  # no reference counts, so a view of a row is free
)


class _Collecting(event.Listener):
    """Frees what compiling a function has left behind, which would otherwise add to the peak."""

    def on_start(self, _: event.Event) -> None:
        pass

    def on_end(self, _: event.Event) -> None:
        gc.collect()
        release_compiler_pages()


def compile_module(module: str, share: int, n_shares: int) -> bytes:
    """An object file for each version of this share of the kernels, as the cache holds them."""
    jit.COMPILING = True
    members = vars(importlib.import_module(f"{__package__}.{module}")).values()
    kernels = [one for one in members if isinstance(one, jit.Kernel)]
    versions = [(kernel, which) for kernel in kernels for which in range(len(kernel.precisions))]
    gc.freeze()  # so that collecting skips the libraries
    with event.install_listener("numba:compile", _Collecting()):
        objects = {
            kernel.symbol(which): _object_code(kernel, which)
            for kernel, which in versions[share::n_shares]
        }
    return pickle.dumps({"numba": numba.__version__, "objects": objects})


def _object_code(kernel: jit.Kernel, which: int) -> bytes:
    signature, symbol = kernel.signature, kernel.symbol(which)
    arguments = tuple(_in_numba(kind, kernel.precisions[which]) for kind in signature.values())
    compiled = njit([arguments])(kernel.function)
    module = llvm.parse_assembly(compiled.inspect_llvm(arguments))
    body = module.get_function(compiled.overloads[arguments].fndesc.llvm_func_name)
    results = _result_codes(compiled.nopython_signatures[0].return_type)
    module.link_in(entry_point(symbol, signature, kernel.precisions[which], body, results))
    for part in (*module.functions, *module.global_variables):
        if not part.is_declaration:
            part.linkage = "external" if part.name == symbol else "internal"
        elif not part.name.startswith("llvm.") and not hasattr(ctypes.pythonapi, part.name):
            raise TypeError(f"{symbol} needs {part.name}, which is part of Numba's runtime")
    machine = llvm.Target.from_triple(module.triple).create_target_machine(
        numba.config.CPU_NAME, numba.config.CPU_FEATURES, opt=3, jit=True
    )
    return machine.emit_object(module)


def _in_numba(kind: Any, precision: str) -> Any:
    if types.is_tuple(kind):
        members = [_in_numba(member, precision) for member in types.signature_of(kind).values()]
        return numba.types.BaseTuple.from_types(members, kind)
    item = numba.from_dtype(types.dtype_of(kind, precision))
    if isinstance(kind, types.Array):
        return numba.types.Array(item, kind.ndim, "C", readonly=kind.readonly)
    return item


def _result_codes(returned: Any) -> str:
    """What a kernel returns, as a format of `Py_BuildValue`."""
    if isinstance(returned, numba.types.BaseTuple):
        return "".join(map(_result_codes, returned))
    return {numba.types.none: "", numba.int64: "L", numba.float64: "d"}[returned]
