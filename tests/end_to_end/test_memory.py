"""The ceiling, measured from outside. benchmarks/ceiling.py has these layouts at full size.

tests/read/test_reading_memory.py holds each reader to its own estimate, which is far tighter.
"""

import functools
import io
import itertools
import json
import re
import shutil
import subprocess
import sys
import time
from contextlib import suppress

import h5py
import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import birchdisk
from birchdisk.cli.arguments import parse_arguments
from birchdisk.commands.cluster import plan_cluster
from birchdisk.engine.held_rows import HELD_ROWS
from birchdisk.kernels import cache
from birchdisk.options.settings import Settings, parse_options
from birchdisk.read import find_files
from birchdisk.system import container
from birchdisk.system.memory import COMPILER_BYTES, WAITING_BYTES
from birchdisk.text import GIB, MIB
from tests.support.corpus import corpus
from tests.support.shapes import rings
from tests.support.tables import write


def measured_peak(arguments):
    """The most that the command and its children were seen to hold at once."""
    command, peak = [sys.executable, "-m", "birchdisk", *map(str, arguments)], 0
    with psutil.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        for sample in itertools.takewhile(lambda _: process.poll() is None, itertools.count()):
            with suppress(psutil.Error):
                if sample % 20 == 0:  # finding the children reads all of /proc
                    family = [process]
                    # Between vfork and exec a child shows its parent's memory and command line.
                    family += [one for one in process.children(True) if one.cmdline() != command]
                peak = max(peak, sum(one.memory_info().rss for one in family))
            time.sleep(0.01)
        errors = process.stderr.read()
    assert process.returncode == 0, errors
    return peak, errors


def least_budget(arguments):
    name, options = parse_arguments([*map(str, arguments), "--memory=1MiB"])
    del options["quiet"]
    with pytest.raises(birchdisk.BudgetError) as refusal:
        getattr(birchdisk, name)(**options)
    return int(re.search(r"needs --memory (\d+)MiB", str(refusal.value))[1])


def rows(n_rows, width):
    """Overlapping groups. They lie column by column, which is quick to write."""
    random = np.random.default_rng(0)
    centers = random.standard_normal((width, 50), np.float32)
    columns = centers.take(random.integers(50, size=n_rows), axis=1)
    columns += random.standard_normal(columns.shape, np.float32)
    return columns.T


def many_columns(path):
    write(path, rows(20_000, 768))


def column_chunks(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("x", data=rows(300_000, 48), chunks=(300_000, 1), compression="lzf")


def small_files(path):
    for number, part in enumerate(np.split(rows(9000, 4), 300)):
        write(path / f"part-{number}.parquet", part)


def in_noise(path):
    write(path, rings(200_000, noise=0.1)[0])


def narrow(path, n_rows=400_000):
    values = rows(n_rows, 16).astype(np.float64)
    values[::100, 3] = np.nan
    write(path, values, id=np.arange(len(values)))


@functools.cache
def _corpus_file():
    table = corpus(30_000)[0]
    texts = [" ".join(f"w{row}x{word}" for word in range(20)) for row in range(len(table))]
    pq.write_table(table.set_column(0, "text", pa.array(texts)), file := io.BytesIO(), 5000)
    return file.getvalue()


def texts_and_vectors(path):
    path.write_bytes(_corpus_file())


def short_and_narrow(path):
    narrow(path, 140_000)


@pytest.mark.parametrize(
    ("layout", "flags"),
    [
        (many_columns, "-k 20 --metric cosine"),
        (column_chunks, "-k 20"),
        (in_noise, "--method density --top 2"),
        (texts_and_vectors, "--method graph -k 6 --levels 2"),
        (texts_and_vectors, "--method mixture -k 6"),
        (small_files, "-k auto"),
        (narrow, "-k 20 --scale standard --missing mean"),
        (short_and_narrow, "-k 2000 --labels-format hdf5"),
    ],
)
def test_the_least_budget_that_is_accepted_holds(tmp_path, layout, flags):
    layout(tmp_path / "in")
    arguments = ["cluster", tmp_path / "in", "-o", tmp_path / "out", *flags.split()]
    mebibytes = least_budget(arguments)
    assert mebibytes <= 384
    peak, _ = measured_peak([*arguments, f"--memory={mebibytes}MiB"])
    reported = json.loads((tmp_path / "out/report.json").read_text())["memory"]["peak_bytes"]
    assert peak - 4 * MIB <= reported <= mebibytes * MIB and peak <= mebibytes * MIB


def test_the_least_budget_that_keeps_the_rows_holds(tmp_path):
    values = rows(250_000, 128).round()
    cells = pa.FixedSizeListArray.from_arrays(values.ravel(), 128)
    pq.write_table(pa.table({"vector": cells}), tmp_path / "in", compression="zstd")
    arguments = ["cluster", tmp_path / "in", "-o", tmp_path / "out", "-k", 20, "--effort", "fast"]
    planned = plan_cluster(
        find_files([str(tmp_path / "in")]),
        Settings(parse_options({"k": 20, "effort": "fast"})),
        tmp_path,
    ).plan
    budget = sum(planned.parts.values())
    peak, _ = measured_peak([*arguments, f"--memory={budget}"])
    plan = json.loads((tmp_path / "out/report.json").read_text())["memory"]["plan"]
    assert values.nbytes < plan[HELD_ROWS] < peak <= budget


@pytest.mark.parametrize(
    "words", ["dedup --similarity 0.7 --keep text --copy-rows", "sample -n 0.5 --copy-rows"]
)
def test_curating_holds_the_least_budget_too(tmp_path, words):
    texts_and_vectors(tmp_path / "in")
    arguments = [*words.split(), tmp_path / "in", "-o", tmp_path / "out"]
    mebibytes = least_budget(arguments)
    assert (
        measured_peak([*arguments, f"--memory={mebibytes}MiB"])[0] <= mebibytes * MIB <= 384 * MIB
    )


def test_a_first_run_compiles_within_the_least_budget(command, tmp_path, monkeypatch):
    arguments = ["cluster", write(tmp_path / "in", rows(1000, 2)), "-o", tmp_path / "out", "-k5"]
    mebibytes = least_budget(arguments)
    # Two quick modules show that compilers take turns. The cache knows what every other one took.
    quick = "transpose", "moments"
    missing = shutil.ignore_patterns(*(f"{name}.bin" for name in quick))
    shutil.copytree(cache.folder(), tmp_path / "birchdisk" / cache.fingerprint(), ignore=missing)
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    peak, log = measured_peak([*arguments, f"--memory={mebibytes}MiB"])
    assert "compiling, first run only" in log and peak <= mebibytes * MIB <= 320 * MIB
    reported = json.loads((tmp_path / "out/report.json").read_text())["memory"]["peak_bytes"]
    assert (
        peak - 4 * MIB
        <= reported
        <= WAITING_BYTES + max(map(cache.compiler_bytes, quick)) + 4 * MIB
    )
    assert [name for name in cache.MODULES if cache.compiler_bytes(name) > COMPILER_BYTES] == []
    assert "compiling" not in command(*arguments, "--overwrite").stderr


@pytest.mark.parametrize(
    ("limit", "expected"), [(None, GIB), (8 * GIB, GIB), (400 * MIB, 340 * MIB)]
)
def test_the_default_budget_respects_a_container(monkeypatch, limit, expected):
    monkeypatch.setattr(container, "container_limit_bytes", lambda: limit)
    assert Settings({}).run.memory == expected
