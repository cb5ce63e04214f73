import compileall
import gc
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from birchdisk.algorithms.kmeans import KMeans
from birchdisk.kernels.cache import ensure_compiled
from birchdisk.system.memory import evict_fresh_libraries
from birchdisk.text import GIB

ROOT = Path(__file__).parent.parent
RAM_DISK = Path("/dev/shm")
LONGEST_FILES = {
    f"test_{name}.py"
    for name in ("object_storage", "dask", "memory", "interruption", "random_nights", "public_data")
}
# These judge the search, need its optimum, or compare their clusters with another process's.
WITH_FULL_SEARCH = {
    *("public_data", "choose_k", "kmeans", "wide_rows", "nightly", "outliers", "preparation"),
    *("dask", "object_storage", "interruption"),
}

pytest_plugins = ["tests.support.reading"]

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


def pytest_configure():
    files = {path.stem.removeprefix("test_") for path in (ROOT / "tests").rglob("test_*.py")}
    assert files >= WITH_FULL_SEARCH, f"renamed or deleted: {WITH_FULL_SEARCH - files}"
    gc.disable()  # until the tests are collected: importing makes objects that all stay
    # Children run this checkout too, with its kernels, and not an installed copy.
    os.environ["PYTHONPATH"] = str(ROOT)
    # Without bytecode on disk, every child would compile the package, and every worker the tests.
    compileall.compile_dir(ROOT / "birchdisk", quiet=1)
    sys.dont_write_bytecode = False
    # The tests run side by side, so a library's idle threads must not spin.
    os.environ |= {"OPENBLAS_NUM_THREADS": "1", "OMP_WAIT_POLICY": "passive"}
    # A run renames and syncs dozens of files, which takes a disk longer than a small run itself.
    if os.access(RAM_DISK, os.W_OK) and shutil.disk_usage(RAM_DISK).free > 4 * GIB:
        os.environ.setdefault("PYTEST_DEBUG_TEMPROOT", str(RAM_DISK))
    evict_fresh_libraries()  # the command cannot, once this process has them mapped
    ensure_compiled(at_once=2)


def pytest_collection_modifyitems(items):
    """Start the longest files first, so that the workers finish together."""
    items.sort(key=lambda item: item.path.name not in LONGEST_FILES)


def pytest_collection_finish():
    # The imported libraries are millions of objects, which each full collection would visit again.
    gc.freeze()
    gc.set_threshold(20_000)
    gc.enable()


@pytest.fixture(scope="module", autouse=True)
def quick_search(request):
    """k-means' search is half of a tiny run, so in most files it ends at its first failure."""
    search = KMeans.search

    def impatient(self, solution, effort, patience):
        return search(self, solution, effort, patience=1)

    with pytest.MonkeyPatch.context() as patch:
        if request.path.stem.removeprefix("test_") not in WITH_FULL_SEARCH:
            patch.setattr(KMeans, "search", impatient)
        yield


@pytest.fixture(scope="session")
def shared_data():
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public data sets are not beside this checkout")
    return folder


@pytest.fixture(scope="session")
def command():
    """Run the real command in a fresh process, and check its exit code."""

    def run(*arguments, code=0, env=None, **keywords):
        done = subprocess.run(
            [sys.executable, "-m", "birchdisk", *map(str, arguments)],
            capture_output=True,
            text=True,
            timeout=200,
            env=os.environ | (env or {}),
            **keywords,
        )
        assert done.returncode == code, done.stderr
        assert "Traceback" not in done.stderr
        return done

    return run
