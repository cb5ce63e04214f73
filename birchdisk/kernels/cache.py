"""The cache of compiled kernels: one checksummed file for each module. It imports no Numba.

A file is read whole and checked before any of it is used. One that is missing or damaged is
compiled again, so the folder may be changed or deleted at any time.
"""

import functools
import hashlib
import importlib.machinery
import importlib.util
import os
import pickle
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from birchdisk.kernels.compilers import compile_in_children
from birchdisk.kernels.target import numba_settings
from birchdisk.system.memory import resident_bytes

# Slowest first, so that two children finish together.
MODULES = (
    "quantized",
    "route",
    "kd_tree",
    "insert",
    "nearest",
    "hartigan",
    "absorb",
    "matching",
    "kmeans",
    "rebuild",
    "density",
    "linkage",
    "profile",
    "ledger",
    "transpose",
    "sparse",
    "sparse_kmeans",
    "score",
    "coverage",
    "moments",
    "graph",
    "mixture",
)
# Their versions are read as files, since importing them would take the compilers' memory.
_VERSION_FILES = {"numba": "_version.py", "llvmlite": "_version.py", "numpy": "version.py"}
_CHECKSUM_BYTES = hashlib.sha256().digest_size

_machine_code: dict[str, bytes] = {}
_compiling = threading.Lock()


@functools.cache
def fingerprint() -> str:
    """A name for all that compiled code depends on. No path and no time is part of it."""
    files = sorted(Path(__file__).parent.glob("*.py"))
    for package, name in _VERSION_FILES.items():
        spec = importlib.util.find_spec(package)
        assert spec and spec.origin
        files.append(Path(spec.origin).with_name(name))
    python_abi = importlib.machinery.EXTENSION_SUFFIXES[0]
    facts = [python_abi, numba_settings(), [(file.name, file.read_bytes()) for file in files]]
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:20]


def folder() -> Path:
    """Where this version of the kernels is cached. Raises OSError if there can be no such place."""
    root = os.environ.get("NUMBA_CACHE_DIR") or os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    try:
        return Path(root).expanduser() / "birchdisk" / fingerprint()
    except RuntimeError as error:  # a container may run as a user who has no home
        raise OSError("this user has no home folder") from error


def machine_code(module: str) -> bytes:
    ensure_compiled(modules=[module])
    return _machine_code[module]


def object_file(module: str, symbol: str) -> bytes:
    return pickle.loads(machine_code(module))["objects"][symbol]


def numba_version() -> str:
    """The version that compiled the kernels."""
    return pickle.loads(machine_code(MODULES[-1]))["numba"]


def compiler_bytes(module: str) -> int:
    """The most that a child held while it compiled the module."""
    return pickle.loads(machine_code(module))["peak_bytes"]


def ensure_compiled(
    at_once: int = 1, announce: Callable[[], None] = lambda: None, modules: Sequence[str] = MODULES
) -> int:
    """Compile what the cache lacks. Returns the peak bytes of this process plus its children."""
    peaks = []

    def keep(module: str, code: bytes, peak_bytes: int) -> None:
        _machine_code[module] = code
        peaks.append(peak_bytes)
        with suppress(OSError):  # with a read-only or full cache, the code serves this process only
            write(module, code)

    with _compiling:
        for module in modules:
            if module not in _machine_code and (code := read(module)):
                _machine_code[module] = code
        if not (missing := [module for module in modules if module not in _machine_code]):
            return 0
        announce()
        n_compilers = compile_in_children(missing, at_once, keep)
    return resident_bytes() + sum(sorted(peaks)[-n_compilers:])


def read(module: str) -> bytes | None:
    """The module's machine code, if the cache has it undamaged."""
    try:
        content = (folder() / f"{module}.bin").read_bytes()
    except OSError:
        return None
    checksum, code = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
    return code if checksum == _checksum(module, code) else None


def write(module: str, code: bytes) -> None:
    """Put a whole file in place, so that concurrent runs need no lock."""
    folder().mkdir(parents=True, exist_ok=True)
    draft = folder() / f"{module}.{os.urandom(8).hex()}.draft"
    try:
        draft.write_bytes(_checksum(module, code) + code)
        draft.replace(folder() / f"{module}.bin")
    finally:
        draft.unlink(missing_ok=True)


def _checksum(module: str, code: bytes) -> bytes:
    """The checksum covers the name too, so that a file in the wrong place is not loaded."""
    return hashlib.sha256(f"{fingerprint()}/{module}".encode() + code).digest()
