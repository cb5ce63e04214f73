import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from birchdisk import BirchdiskError
from birchdisk.commands.compile import compile_kernels
from birchdisk.kernels import cache, compilers, target
from birchdisk.system.progress import Progress
from birchdisk.text import GIB, MIB

ROOT = Path(__file__).parents[2]


def python(code, **keywords):
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, **keywords)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


# A call into the module that compiles fastest. It prints 9.0.
SQUARE = """
import numpy as np
from birchdisk.kernels.moments import add_offsets
add_offsets(np.full((1, 1), 3.0), np.zeros(1), np.zeros(1), squares := np.zeros(1))
print(squares[0])
"""


@pytest.fixture
def cached(tmp_path, monkeypatch):
    """A private copy of the full cache, for this process and its children."""
    full = {module: cache.machine_code(module) for module in cache.MODULES}
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    for module, code in full.items():
        cache.write(module, code)
    monkeypatch.setattr(cache, "_machine_code", {})
    return full


@pytest.fixture
def compiled(cached, monkeypatch):
    """The modules that this process has asked to compile. It gets the known code, at no cost."""
    asked = []

    def compile_in_children(modules, at_once, keep):
        asked.extend(modules)
        for module in modules:
            keep(module, cached[module], 0)
        return at_once

    monkeypatch.setattr(cache, "compile_in_children", compile_in_children)
    return asked


def files_in(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


def test_the_cache_follows_the_content_and_not_the_path_or_time(cached, tmp_path):
    shutil.copytree(ROOT / "birchdisk", tmp_path / "birchdisk", copy_function=shutil.copyfile)
    before = files_in(tmp_path / "cache")
    assert python(SQUARE, cwd=tmp_path) == "9.0"
    assert files_in(tmp_path / "cache") == before
    with (tmp_path / "birchdisk/kernels/features.py").open("a") as helpers:  # it has no kernel
        helpers.write("\n")
    code = "from birchdisk.kernels import cache; print({*map(cache.read, cache.MODULES)})"
    assert python(code, cwd=tmp_path) == "{None}"


def flip_a_bit(file):
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 1
    file.write_bytes(content)


@pytest.mark.parametrize(
    "damage",
    [
        Path.unlink,
        flip_a_bit,
        lambda file: os.truncate(file, 0),
        lambda file: os.truncate(file, file.stat().st_size - 1),
        lambda file: shutil.copy(file.with_name("route.bin"), file),
    ],
)
def test_a_damaged_file_is_replaced_and_never_used(damage, cached, compiled):
    damage(cache.folder() / "linkage.bin")
    cache.ensure_compiled()
    assert compiled == ["linkage"]
    assert cache.machine_code("linkage") == cache.read("linkage") == cached["linkage"]


def test_concurrent_runs_repair_a_file_without_compiling_in_their_own_process(cached):
    flip_a_bit(cache.folder() / "moments.bin")
    code = SQUARE + "import sys; print('numba' in sys.modules)"
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(python, [code] * 2)) == ["9.0\nFalse"] * 2
    assert cache.read("moments") and len(list(cache.folder().iterdir())) == len(cache.MODULES)


def test_a_run_outlives_the_deletion_of_its_cache(cached, compiled):
    cache.ensure_compiled()
    shutil.rmtree(cache.folder())
    assert cache.machine_code("route") == cached["route"] and not compiled


def test_compile_fills_the_cache_for_every_user(cached, compiled):
    shutil.rmtree(cache.folder())
    umask = os.umask(0o022)
    try:
        assert str(cache.folder()) in compile_kernels(Progress())
    finally:
        os.umask(umask)
    assert {module: cache.read(module) for module in cache.MODULES} == cached
    assert all(file.stat().st_mode & 0o004 for file in cache.folder().iterdir())


def test_compile_fails_where_it_cannot_keep_the_kernels(compiled):
    (cache.folder() / "route.bin").unlink()
    (cache.folder() / "route.bin").mkdir()
    with pytest.raises(BirchdiskError, match="Set NUMBA_CACHE_DIR"):
        compile_kernels(Progress())


def test_the_compile_command_leaves_a_full_cache_as_it_is(cached, command, tmp_path):
    before = files_in(tmp_path)
    done = command("compile")
    assert str(cache.folder()) in done.stdout and not done.stderr and files_in(tmp_path) == before


@pytest.mark.parametrize(
    ("lacking", "level"),
    [
        ("SSE42 AVX AVX2 AVX512F", "x86-64"),
        ("AVX2 AVX512F", "x86-64-v2"),
        ("AVX512F XOP", "x86-64-v3"),
        ("AVX512BW", "x86-64-v3"),
        ("AVX512ER AVX512VNNI", "x86-64-v4"),
    ],
)
def test_processors_are_told_apart_by_instruction_set_only(lacking, level, monkeypatch):
    features = {"SSE2": True} | dict.fromkeys(lacking.split(), False)
    monkeypatch.setattr("numpy._core._multiarray_umath.__cpu_features__", features)
    monkeypatch.setattr(target.platform, "machine", lambda: "x86_64")
    detected = target.numba_settings.__wrapped__()
    monkeypatch.setenv("NUMBA_CPU_NAME", level)
    assert detected == target.numba_settings.__wrapped__()


def test_vnni_is_the_one_extension_beyond_a_level(monkeypatch):
    monkeypatch.setattr("numpy._core._multiarray_umath.__cpu_features__", {"AVX512VNNI": True})
    monkeypatch.setattr(target.platform, "machine", lambda: "x86_64")
    assert target.numba_settings.__wrapped__()["NUMBA_CPU_FEATURES"] == "+avx512vnni"


@pytest.mark.parametrize(
    ("cores", "limit", "expected"), [(2, None, 2), (64, 512 * MIB, 2), (64, 8 * GIB, 9)]
)
def test_compilers_keep_to_the_containers_limits(cores, limit, expected, monkeypatch):
    monkeypatch.setattr(compilers, "usable_cores", lambda: cores)
    monkeypatch.setattr(compilers, "container_limit_bytes", lambda: limit)
    assert compilers.compile_in_children([], 9, print) == expected


def test_compiling_for_a_library_call_evicts_no_file():
    code = """
import os
del os.posix_fadvise
from birchdisk.system import memory
memory._maps_in_large_pieces = lambda library: True
from birchdisk.kernels import cache
cache.read = lambda module: None
cache.compile_in_children = lambda modules, at_once, keep: print(len(modules)) or 1
cache.ensure_compiled()
"""
    assert python(code) == str(len(cache.MODULES))


def test_kernels_run_where_no_cache_folder_is_writable(tmp_path):
    (tmp_path / "file").touch()
    (tmp_path / "temporary").mkdir()
    places = {"NUMBA_CACHE_DIR": tmp_path / "file/cache", "TMPDIR": tmp_path / "temporary"}
    assert python(SQUARE, env=os.environ | {name: str(p) for name, p in places.items()}) == "9.0"
    assert not list((tmp_path / "temporary").iterdir())


def test_llvm_loads_with_the_first_kernel_and_no_sooner():
    code = """
import sys, numpy, birchdisk.commands.cluster, birchdisk.commands.update
print("llvmlite" in sys.modules)
birchdisk.kernels.linkage.join(numpy.ones((2, 3)), 0, 1)
print("llvmlite" in sys.modules)
"""
    assert python(code).split() == ["False", "True"]


def test_every_module_of_kernels_is_compiled_ahead():
    sources = (ROOT / "birchdisk/kernels").glob("*.py")
    assert {path.stem for path in sources if "\n@kernel" in path.read_text()} == set(cache.MODULES)
