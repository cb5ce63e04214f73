"""The instruction set that kernels are compiled for.

It is a standard level and not a processor model, so that one cache serves many kinds of host.
"""

import functools
import os
import platform

# What each level of the x86-64 psABI adds to the one before, in NumPy's names.
_X86_LEVELS = {
    "x86-64-v2": "CX16 LAHF POPCNT SSE3 SSE41 SSE42 SSSE3",
    "x86-64-v3": "AVX AVX2 BMI BMI2 F16C FMA3 LZCNT MOVBE",
    "x86-64-v4": "AVX512BW AVX512CD AVX512DQ AVX512F AVX512VL",
}
_VNNI = "+avx512vnni"


@functools.cache
def numba_settings() -> dict[str, str]:
    """All of Numba's environment variables that a compiler gets."""
    name, extensions = (name, "") if (name := os.environ.get("NUMBA_CPU_NAME")) else _host()
    return {
        "NUMBA_CPU_NAME": name,
        "NUMBA_CPU_FEATURES": os.environ.get("NUMBA_CPU_FEATURES", extensions),
        "NUMBA_BOUNDSCHECK": os.environ.get("NUMBA_BOUNDSCHECK", "0"),
    }


def instruction_set() -> str:
    return numba_settings()["NUMBA_CPU_NAME"]


def has_vnni() -> bool:
    """Whether kernels may use AVX-512's dot products of bytes."""
    return instruction_set() == "x86-64-v4" and _VNNI in numba_settings()["NUMBA_CPU_FEATURES"]


def _host() -> tuple[str, str]:
    """This processor's level, and any extension beyond it that kernels use."""
    if platform.machine() != "x86_64":
        return "generic", ""
    # NumPy asks the processor itself, so this needs no /proc.
    from numpy._core._multiarray_umath import __cpu_features__

    lacking = {name for name, is_present in __cpu_features__.items() if not is_present}
    if os.environ.get("NUMBA_ENABLE_AVX") == "0":
        lacking.add("AVX")
    best = "x86-64"
    for level, needed in _X86_LEVELS.items():
        if lacking.intersection(needed.split()):
            break
        best = level
    return best, _VNNI if best == "x86-64-v4" and "AVX512VNNI" not in lacking else ""
