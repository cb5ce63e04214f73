"""Measuring the memory that this process holds, and keeping unused library pages out of it."""

import importlib.util
import mmap
import os
import resource
import sys
from contextlib import suppress
from pathlib import Path

from birchdisk.text import KIB, MIB

# Measured; see docs/memory.md.
WAITING_BYTES = 110 * MIB  # a run, before it loads the kernels
COMPILER_BYTES = 175 * MIB  # a child that compiles one module of kernels
# For our own processes, before they load NumPy and Arrow. BLAS's threads cost time and memory,
# and the system's allocator is as fast here as Arrow's own, and holds less.
LEAN_ENVIRONMENT = {"OPENBLAS_NUM_THREADS": "1", "ARROW_DEFAULT_MEMORY_POOL": "system"}
_STATUS = Path("/proc/self/status")
_LARGE_LIBRARIES = {"llvmlite": "binding/lib*.so*", "pyarrow": "lib*.so*"}
# A touch of a file cached in small pages maps 64 KiB. One of a freshly written file maps 2 MiB.
_N_TOUCHES, _MAX_BYTES_PER_TOUCH = 4, 128 * KIB


def _status_bytes(field: bytes) -> int | None:
    try:
        return int(_STATUS.read_bytes().partition(b"\n%s:" % field)[2].split()[0]) * KIB
    except (OSError, IndexError):  # macOS has no such file, and gVisor lacks some fields
        return None


def _rusage_peak_bytes() -> int:
    unit = 1 if sys.platform == "darwin" else KIB
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


_INHERITED_PEAK_BYTES = _rusage_peak_bytes()


def resident_bytes() -> int:
    return _status_bytes(b"VmRSS") or _rusage_peak_bytes()


def peak_resident_bytes() -> int:
    """The most that this process has held, or what it holds now if the system cannot tell."""
    if peak := _status_bytes(b"VmHWM"):
        return peak
    # `ru_maxrss` starts at the parent's figure, so it is this process's only once it has risen.
    peak = _rusage_peak_bytes()
    return max(peak if peak > _INHERITED_PEAK_BYTES else 0, resident_bytes())


def keep_freed_memory(n_bytes: int) -> None:
    """Keep glibc from giving a decoder's buffers back to the system after every piece.

    Its trim threshold is twice the largest mapping ever freed, so this frees one of `n_bytes`.
    """
    bytes(n_bytes)


def evict_fresh_libraries() -> None:
    """Drop newly installed libraries from the file cache, where no process has them mapped.

    Linux caches a file that was just written in large pieces, and maps a whole piece at a touch.
    So after an install, a process would count 90 MiB of library that it never uses. The file cache
    is the whole machine's, so this is for the command to call, and never for the library. `madvise`
    on our own mappings is no substitute: the peak comes while a library loads.
    """
    for package, pattern in _LARGE_LIBRARIES.items() if sys.platform == "linux" else ():
        spec = importlib.util.find_spec(package)
        assert spec and spec.origin
        libraries = list(Path(spec.origin).parent.glob(pattern))
        with suppress(OSError):
            if libraries and _maps_in_large_pieces(max(libraries, key=os.path.getsize)):
                for library in libraries:
                    with library.open("rb") as file:
                        os.fdatasync(file)  # only clean pages can be dropped
                        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _maps_in_large_pieces(library: Path) -> bool:
    with library.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as pages:
        before = resident_bytes()
        for touch in range(_N_TOUCHES):
            pages[len(pages) * (2 * touch + 1) // (2 * _N_TOUCHES)]
        return resident_bytes() - before > _N_TOUCHES * _MAX_BYTES_PER_TOUCH


def release_compiler_pages() -> None:
    """Give back freed memory, and unmap the libraries' code, which returns from the file cache.

    Code is never written to, so nothing is lost. It acts only on Linux.
    """
    import ctypes

    with suppress(OSError, AttributeError):
        library = ctypes.CDLL(None)
        for line in Path("/proc/self/maps").read_bytes().splitlines():
            span, rights, *_, name = line.split()
            if rights == b"r-xp" and b".so" in name:
                start, end = (int(address, 16) for address in span.split(b"-"))
                extent = ctypes.c_void_p(start), ctypes.c_size_t(end - start)
                library.madvise(*extent, mmap.MADV_DONTNEED)
        library.malloc_trim(0)
