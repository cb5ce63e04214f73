"""Compiling kernels in short-lived children, at most one module in each.

Compiling leaves a process about 100 MiB larger for good, so the process that does the work only
ever loads finished machine code.
"""

import os
import pickle
import subprocess
import sys
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from pathlib import Path

from birchdisk.errors import BirchdiskError
from birchdisk.kernels.target import numba_settings
from birchdisk.system.container import container_limit_bytes, usable_cores
from birchdisk.system.memory import COMPILER_BYTES, WAITING_BYTES

_POLL_SECONDS = 0.02
# A compiler keeps all that it has made, so the largest module is shared among several.
_N_SHARES = {"quantized": 3}
_CHILD = """
import sys
sys.path.insert(0, sys.argv[1])
# Numba loads SciPy's BLAS if it can. No kernel uses it, and it costs memory.
sys.modules["scipy"] = None
from birchdisk import kernels
del kernels.__getattr__  # a compiler must not start compilers
from birchdisk.kernels.codegen import compile_module
from birchdisk.system.memory import peak_resident_bytes
code = compile_module(sys.argv[2], *map(int, sys.argv[3:])).hex()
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
    waiting = deque((module, at) for module in modules for at in range(_N_SHARES.get(module, 1)))
    running: dict[tuple[str, int], subprocess.Popen[bytes]] = {}
    finished = defaultdict[str, list[tuple[bytes, int]]](list)
    try:
        while waiting or running:
            while waiting and len(running) < at_once:
                module, share = waiting.popleft()
                running[module, share] = _start(module, share)
            for (module, share), child in list(running.items()):
                try:
                    output, errors = child.communicate(timeout=_POLL_SECONDS)
                except subprocess.TimeoutExpired:
                    continue
                del running[module, share]
                if child.returncode:
                    cause = errors[-2000:].decode(errors="replace")
                    cause = cause or f"exit code {child.returncode}. Check the free memory."
                    raise BirchdiskError(f"Compiling the {module} kernels failed: {cause}")
                code, peak_bytes = output.split()[-2:]
                finished[module].append((bytes.fromhex(code.decode()), int(peak_bytes)))
                if len(finished[module]) == _N_SHARES.get(module, 1):
                    codes, peaks = zip(*finished.pop(module), strict=True)
                    keep(module, _joined(codes, max(peaks)), max(peaks))
    finally:
        for child in running.values():
            child.kill()
            child.communicate()
    return at_once


def _joined(codes: Sequence[bytes], peak_bytes: int) -> bytes:
    shares = [pickle.loads(code) for code in codes]
    objects = {symbol: one for share in shares for symbol, one in share["objects"].items()}
    return pickle.dumps(shares[0] | {"objects": objects, "peak_bytes": peak_bytes})


def _start(module: str, share: int) -> subprocess.Popen[bytes]:
    # Numba's other variables would change the code without changing its place in the cache.
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
    arguments = Path(__file__).parents[2], module, share, _N_SHARES.get(module, 1)
    return subprocess.Popen(
        [sys.executable, "-P", "-c", _CHILD, *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=inherited | numba_settings() | {"OPENBLAS_NUM_THREADS": "1"},
    )
