"""All Numba code, behind one handle.

Write `from birchdisk import kernels` anywhere: that loads nothing. The first use of a module, as
in `kernels.route.refresh_keys(...)`, compiles what the cache lacks. From then on the module is
an ordinary attribute.
"""

import importlib
from collections.abc import Callable
from typing import TYPE_CHECKING

from birchdisk.kernels import cache

if TYPE_CHECKING:
    from birchdisk.kernels import (  # noqa: F401
        absorb,
        coverage,
        density,
        features,
        graph,
        hartigan,
        insert,
        kd_tree,
        kmeans,
        ledger,
        linkage,
        matching,
        mixture,
        moments,
        nearest,
        nodes,
        profile,
        quantized,
        rebuild,
        route,
        score,
        sparse,
        sparse_kmeans,
        tiles,
        transpose,
    )
else:

    def __getattr__(name):
        if name not in (*cache.MODULES, "features", "nodes", "tiles"):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        load()
        return globals()[name]


def load(n_compilers: int = 1, announce: Callable[[], None] = lambda: None) -> int:
    """Load the kernels now, while there is room to compile. Returns the peak bytes of compiling."""
    peak_bytes = cache.ensure_compiled(n_compilers, announce)
    for name in cache.MODULES:
        importlib.import_module(f"{__name__}.{name}")
    importlib.import_module("llvmlite.binding")  # which links them in, and is most of their memory
    return peak_bytes
