"""`birchdisk compile`: fill the cache of kernels ahead of any run, as for a container image."""

from birchdisk.errors import BirchdiskError
from birchdisk.kernels import cache, target
from birchdisk.system.progress import Progress


def compile_kernels(progress: Progress) -> str:
    """Compile into the cache, and say where. Unlike a run, fail if it cannot be written."""
    try:
        cache.folder().mkdir(parents=True, exist_ok=True)
        cache.ensure_compiled(len(cache.MODULES), lambda: progress.say("compiling"))
        for module in cache.MODULES:
            if cache.read(module) is None:
                cache.write(module, cache.machine_code(module))
    except OSError as error:
        raise BirchdiskError(
            f"Cannot write the cache of kernels: {error}. "
            "Set NUMBA_CACHE_DIR to a folder that can be written."
        ) from error
    return f"The kernels for {target.instruction_set()} are in {cache.folder()}"
