"""The real command: what it prints, and how it refuses."""

import os
import pty
import shlex
import subprocess
import sys
import termios
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import birchdisk
from birchdisk import InputError
from birchdisk.cli.arguments import parse_arguments
from birchdisk.options.declaration import OPTIONS, flag
from tests.support.tables import blobs, labels, write

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    good = write(folder / "good.parquet", blobs(3000, 2, 3, spread=50)[0], id=np.arange(3000))
    (folder / "empty.parquet").touch()
    (folder / "cut.parquet").write_bytes(good.read_bytes()[:-100])
    (folder / "rows.json").write_text('{"a": 1}')
    pq.write_table(pq.read_table(good), folder / "corrupt.parquet", write_page_checksum=True)
    with (folder / "corrupt.parquet").open("r+b") as file:
        file.seek(2000)
        file.write(b"\xff" * 8)
    return folder


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("absent.parquet", "absent.parquet"),
        ("empty.parquet", "is empty"),
        ("cut.parquet", "cut.parquet"),
        ("corrupt.parquet -k 3", "corrupt.parquet"),
        ("rows.json", "is JSON"),
        ("good.parquet --columns x0,x11", "Did you mean 'x1'?"),
        ("good.parquet --memory 100MiB", "--memory 100MiB is too small"),
        ("good.parquet --tree-memory 1KiB", "--tree-memory 1KiB is too small"),
        ("good.parquet --memory lots", "--memory 'lots' is not a size"),
        ("good.parquet -k 0", "-k '0' will not do"),
        ("good.parquet --metod ward", "Did you mean '--method'?"),
        ("good.parquet -k 3 --max-diameter 2", "only one of them"),
        ("good.parquet --spill-dir nowhere", "--spill-dir nowhere"),
    ],
)
def test_bad_input_gives_one_message_and_no_output(inputs, tmp_path, monkeypatch, arguments, cause):
    monkeypatch.chdir(inputs)
    with pytest.raises(InputError) as refusal:
        _, options = parse_arguments(["cluster", *arguments.split(), "-o", f"{tmp_path}/deep/out"])
        del options["quiet"]
        birchdisk.cluster(**options)
    assert cause in str(refusal.value) and "\n" not in str(refusal.value)
    assert not list(tmp_path.iterdir())


def test_a_refusal_is_exit_code_2_and_one_line_on_stderr(command, inputs, tmp_path):
    done = command("cluster", inputs / "corrupt.parquet", "-k3", "-o", tmp_path / "out", code=2)
    assert "corrupt.parquet" in done.stderr and done.stderr.count("\n") == 1 and not done.stdout


def test_the_first_command_of_the_readme_rebuilds_and_spills(command, tmp_path):
    line = next(
        line for line in (ROOT / "README.md").read_text().splitlines() if "noisy_grid" in line
    )
    arguments = shlex.split(line.partition("bin/birchdisk")[2])
    done = command(*arguments, "-o", tmp_path / "out", cwd=ROOT)
    assert done.stdout.startswith("100 clusters") and len(labels(tmp_path / "out")) == 103_000
    assert "rebuilds" in done.stderr and "spilled" in done.stderr and "\r" not in done.stderr
    assert " 0 rebuilds" not in done.stdout and " 0 entries written" not in done.stdout


def test_a_terminal_gets_progress_bars(inputs, tmp_path):
    reading, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 160))
    arguments = ["cluster", inputs / "good.parquet", "-k3", "-o", tmp_path / "out"]
    subprocess.run([sys.executable, "-m", "birchdisk", *arguments], stderr=terminal, check=True)
    shown = os.read(reading, 2**16).decode()
    os.close(reading)
    os.close(terminal)
    assert all(part in shown for part in ("100%", "entries=", "threshold=", "rebuilds="))


def test_help_loads_no_library_and_a_quiet_run_no_heavy_one(command, inputs, tmp_path):
    def imported(*arguments):
        done = command(*arguments, env={"PYTHONPROFILEIMPORTTIME": "1"})
        lines = done.stderr.splitlines()
        assert all(line.startswith("import time:") for line in lines)
        return {line.rpartition("|")[2].strip() for line in lines}, done.stdout

    assert not imported("cluster", "--help")[0] & {"numpy", "numba", "pyarrow"}
    in_a_run, printed = imported("cluster", inputs / "good.parquet", "-o", tmp_path / "out", "-q")
    assert "pyarrow" in in_a_run and not printed
    assert not in_a_run & {"numba.core", "pandas", "sklearn", "dask", "scipy.linalg"}


def test_inspect_shows_an_input_a_model_and_an_out(command, tmp_path):
    table = pa.table(
        {"id": [1, 2, 3, 4], "price\x1b[2J": [1.0, 1.0, 9.0, 9.0], "city": list("abcd")}
    )
    pq.write_table(table, tmp_path / "in.parquet")
    shown = command("inspect", tmp_path / "in.parquet", "--memory", "400MiB").stdout
    assert all(
        part in shown for part in ("rows      4", "id (identifier)", "city (text)", "of 400MiB")
    )
    birchdisk.cluster(tmp_path / "in.parquet", tmp_path / "out", k=2)
    for target in ("out", "out/model.h5"):
        shown, _, drawn = birchdisk.inspect(tmp_path / target).partition("\nBelow")
        assert ("price\\x1b[2J" in drawn) == (target == "out")
        assert shown.splitlines()[-3].split() == ["cluster", "size", "radius", "price\\x1b[2J"]
        assert sorted(line.split()[-1] for line in shown.splitlines()[-2:]) == ["1", "9"]


def test_every_option_is_documented():
    page = (ROOT / "docs/options.md").read_text()
    assert [name for name in OPTIONS if f"`{flag(name)}" not in page] == []


@pytest.mark.parametrize("name", ["columns", "exclude", "keep", "describe", "log", "sentinels"])
def test_a_list_that_is_given_twice_keeps_both_parts(name):
    _, options = parse_arguments(["cluster", f"--{name}", "1", "in.csv", f"--{name}", "2,3"])
    assert options[name] == "1,2,3"
