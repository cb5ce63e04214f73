"""Compiling kernels in short-lived children, one module in each.

Compiling leaves a process about 100 MiB larger for good, so the process that does the work only
ever loads finished machine code.
"""

import os
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Sequence
from pathlib import Path

from birchdisk.errors import BirchdiskError
from birchdisk.kernels.target import numba_settings
from birchdisk.system.container import container_limit_bytes, usable_cores
from birchdisk.system.memory import COMPILER_BYTES, WAITING_BYTES

_POLL_SECONDS = 0.02
_CHILD = """
import sys
sys.path.insert(0, sys.argv[1])
# Numba loads SciPy's BLAS if it can. No kernel uses it, and it costs memory.
sys.modules["scipy"] = None
from birchdisk import kernels
del kernels.__getattr__  # a compiler must not start compilers
from birchdisk.kernels.codegen import compile_module
from birchdisk.system.memory import peak_resident_bytes
code = compile_module(sys.argv[2]).hex()
print("", code, peak_resident_bytes())
"""


def compile_in_children(
    modules: Sequence[str], at_once: int, keep: Callable[[str, bytes, int], None]
) -> int:
    """Give `keep` each module, its machine code and its compiler's peak bytes.

    Returns how many compilers ran at once, which the host may hold below `at_once`.
    """
    if limit := container_limit_bytes():
        at_once = min(at_once, max((limit - WAITING_BYTES) // COMPILER_BYTES, 1))
    at_once = min(at_once, usable_cores())
    waiting = deque(modules)
    running: dict[str, subprocess.Popen[bytes]] = {}
    try:
        while waiting or running:
            while waiting and len(running) < at_once:
                module = waiting.popleft()
                running[module] = _start(module)
            for module, child in list(running.items()):
                try:
                    output, errors = child.communicate(timeout=_POLL_SECONDS)
                except subprocess.TimeoutExpired:
                    continue
                del running[module]
                if child.returncode:
                    cause = errors[-2000:].decode(errors="replace")
                    cause = cause or f"exit code {child.returncode}. Check the free memory."
                    raise BirchdiskError(f"Compiling the {module} kernels failed: {cause}")
                code, peak_bytes = output.split()[-2:]
                keep(module, bytes.fromhex(code.decode()), int(peak_bytes))
    finally:
        for child in running.values():
            child.kill()
            child.communicate()
    return at_once


def _start(module: str) -> subprocess.Popen[bytes]:
    # Numba's other variables would change the code without changing its place in the cache.
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
    return subprocess.Popen(
        [sys.executable, "-P", "-c", _CHILD, str(Path(__file__).parents[2]), module],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=inherited | numba_settings() | {"OPENBLAS_NUM_THREADS": "1"},
    )
