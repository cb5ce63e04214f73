"""Kills, signals, failures and rival runs: OUT is always whole, and a run can go on."""

import json
import os
import re
import resource
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import duckdb
import h5py
import numpy as np
import pytest

import birchdisk
from birchdisk import InputError
from birchdisk.collectors.tally import TallyCollector
from birchdisk.write.workspace import Workspace
from tests.support.interrupting import interrupted
from tests.support.publishing import RESULT, refuse
from tests.support.tables import blobs, labels, labels_digest, write

OPTIONS = {"n_clusters": 4, "scale": "standard", "refine": 2, "tree_memory": "60KiB"}
FLAGS = [f"--{name.replace('_', '-')}={value}" for name, value in OPTIONS.items()]
N_ROWS = 140_000  # three blocks


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """An input, an older result, and the result of a run that nothing interrupts."""
    folder = tmp_path_factory.mktemp("runs")
    rows, _ = blobs(N_ROWS, 3, 20, spread=3)
    rows[::997] *= 40
    rows[::1001, 0] = np.nan
    write(folder / "in.parquet", rows, 50_000, id=np.arange(N_ROWS))
    birchdisk.cluster(folder / "in.parquet", folder / "old", n_clusters=3)
    assert birchdisk.cluster(folder / "in.parquet", folder / "new", **OPTIONS).report["spill"][
        "written"
    ]
    return folder


def state(out):
    """What a reader sees, apart from timings."""
    seen = {name: (out / name).read_bytes() for name in RESULT if (out / name).exists()}
    if "report.json" in seen:
        report = json.loads(seen["report.json"])
        seen["report.json"] = [report[key] for key in ("sse", "rows", "tree", "spill", "scans")]
        seen["labels.parquet"] = labels_digest(out)
        seen["model.h5"] = birchdisk.load(out).clusters.centers.tobytes()
    return seen


def killed_before(operation, runs, out):
    arguments = ["cluster", runs / "in.parquet", "-o", out, *FLAGS, "--checkpoint-seconds=0"]
    script = Path(__file__).parents[1] / "support/killable.py"
    command = [sys.executable, "-P", script, str(operation), *arguments, "--overwrite", "--quiet"]
    return subprocess.run(command, capture_output=True, text=True, timeout=200)


@pytest.mark.parametrize(("had_result", "n_early", "n_late"), [(True, 4, 3), (False, 1, 2)])
def test_a_kill_at_any_point_leaves_a_whole_result_and_resume_finishes_it(
    runs, tmp_path, had_result, n_early, n_late
):
    def fresh_out(name):
        out = tmp_path / name / "out"
        if had_result:
            shutil.copytree(runs / "old", out)
            (out / "notes.txt").write_text("mine")
        return out

    operations = killed_before(-1, runs, fresh_out("listing")).stderr.splitlines()
    first_saved = next(i for i, line in enumerate(operations) if re.match(r"os.rename.*zip", line))
    renames = [i for i, line in enumerate(operations) if "os.rename" in line and ".zip" not in line]
    renames = [i for i in renames if i > first_saved]
    random = np.random.default_rng(0)
    stretches = np.array_split(np.arange(first_saved + 1, renames[0]), n_early)
    late = renames[::5] if had_result else [renames[-1], renames[-1] + 1]
    points = [*(random.choice(stretch) for stretch in stretches), *late]
    assert len(late) >= n_late

    before, after = state(runs / "old") if had_result else {}, state(runs / "new")
    outcomes, stages = set(), set()
    for point in points:
        out = fresh_out(str(point))
        assert killed_before(point, runs, out).returncode == -signal.SIGKILL
        assert state(out) in (before, after), operations[point]
        outcomes.add(state(out) == after)

        result = birchdisk.cluster(runs / "in.parquet", out, resume=True, overwrite=True, **OPTIONS)
        assert state(out) == after, operations[point]
        assert result.reused or result.report["checkpoints"]["resumed"], "it started over"
        stages |= result.report["checkpoints"]["resumed"].keys()
        assert sorted(os.listdir(out)) == sorted(RESULT + ["notes.txt"] * had_result)  # noqa: PTH208
        assert os.listdir(out.parent) == ["out"]  # noqa: PTH208
        assert not any(path.is_symlink() for path in out.iterdir())
    assert outcomes == {False, True}
    assert not had_result or stages == {"measure", "summarize", "fit", "refine-0", "label"}


def test_a_checkpoint_of_other_settings_or_a_damaged_one_is_never_used(runs, tmp_path):
    out = tmp_path / "out"
    killed_before(60, runs, out)
    left = shutil.copytree(tmp_path / ".out.birchdisk", tmp_path / "left", symlinks=True)
    other = birchdisk.cluster(runs / "in.parquet", out, resume=True, n_clusters=3)
    assert not other.report["checkpoints"]["resumed"] and state(out) == state(runs / "old")

    left.rename(tmp_path / ".out.birchdisk")
    saved = list(tmp_path.glob(".out.birchdisk/checkpoints/*/*.zip"))
    for path in saved:
        content = bytearray(path.read_bytes())
        content[100] ^= 1
        path.write_bytes(content)
    again = birchdisk.cluster(runs / "in.parquet", out, resume=True, overwrite=True, **OPTIONS)
    assert (
        saved and not again.report["checkpoints"]["resumed"] and state(out) == state(runs / "new")
    )


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_stops_the_run_and_keeps_its_checkpoint(runs, tmp_path, number):
    arguments = [runs / "in.parquet", "-o", tmp_path / "out", "-k3", "--refine=100000", "-q"]
    command = [sys.executable, "-m", "birchdisk", "cluster", *arguments, "--checkpoint-seconds=0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as child:
        try:
            while child.poll() is None and not list(tmp_path.glob(".out.*/checkpoints/*/fit.zip")):
                time.sleep(0.02)
            child.send_signal(number)
            message = child.communicate(timeout=60)[1]
        finally:
            child.kill()
    assert child.returncode == 128 + number and message.count("\n") == 1 and "--resume" in message
    assert f"{tmp_path / 'out'} is as it was." in message
    assert not (tmp_path / "out").exists() and list(tmp_path.glob(".out.*/checkpoints/*/fit.zip"))


def test_whatever_a_library_makes_of_an_interrupt_says_what_out_holds(runs, tmp_path, monkeypatch):
    def close_with_a_member_open(*_):
        raise ValueError("Can't close the ZIP file while there is an open writing handle on it")

    monkeypatch.setattr(TallyCollector, "add", close_with_a_member_open)
    with pytest.raises(ValueError) as caught:
        birchdisk.cluster(runs / "in.parquet", tmp_path / "out", k=3)
    assert caught.value.__notes__ == [f"{tmp_path / 'out'} is as it was."]


def test_a_second_run_on_one_out_is_refused(runs, tmp_path, command):
    with Workspace(str(tmp_path / "out")):
        done = command("cluster", runs / "in.parquet", "-o", tmp_path / "out", code=2)
    assert "Another run is writing" in done.stderr and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("most_bytes", "flags"), [(1000, []), (200_000, []), (200_000, ["--labels-format=hdf5"])]
)
def test_a_full_disk_is_a_clear_failure_that_leaves_the_old_result(
    runs, tmp_path, command, most_bytes, flags
):
    shutil.copytree(runs / "old", tmp_path / "out")
    done = command(
        *(
            "cluster",
            runs / "in.parquet",
            "-o",
            tmp_path / "out",
            *FLAGS,
            *flags,
            "--overwrite",
            "-q",
        ),
        code=1,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (most_bytes, most_bytes)),
    )
    assert done.stderr.count("\n") == 1 and "File too large" in done.stderr
    assert state(tmp_path / "out") == state(runs / "old")
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == RESULT


def test_an_input_that_changes_between_the_scans_is_an_error(tmp_path, monkeypatch):
    source = write(tmp_path / "in.parquet", blobs(500, 2, 2)[0])
    birchdisk.cluster(source, tmp_path / "out", n_clusters=2)
    before, label = state(tmp_path / "out"), TallyCollector.start

    def change_then_label(*arguments):
        write(source, blobs(500, 2, 2, seed=1)[0])
        return label(*arguments)

    monkeypatch.setattr(TallyCollector, "start", change_then_label)
    with pytest.raises(InputError, match="changed during the run"):
        birchdisk.cluster(source, tmp_path / "out", n_clusters=3, overwrite=True)
    assert state(tmp_path / "out") == before


@pytest.mark.parametrize("has_links", [True, False])
def test_overwrite_replaces_the_old_result_and_nothing_else(runs, tmp_path, monkeypatch, has_links):
    if not has_links:
        monkeypatch.setattr(os, "link", refuse)
    out = shutil.copytree(runs / "old", tmp_path / "out")
    (out / "report.html").write_text("my own page")
    with pytest.raises(InputError, match="--overwrite"):
        birchdisk.cluster(runs / "in.parquet", out, n_clusters=2)
    birchdisk.cluster(runs / "in.parquet", out, n_clusters=2, overwrite=True, labels_format="hdf5")
    expected = {*RESULT, "labels.h5", "report.html"} - {"labels.parquet"}
    assert {path.name for path in out.iterdir()} == expected
    assert (out / "report.html").read_text() == "my own page" and birchdisk.load(
        out
    ).n_clusters == 2


def test_a_file_that_only_shares_a_name_with_ours_is_never_replaced(runs, tmp_path):
    mine = write(tmp_path / "out" / "labels.parquet", np.eye(2), cluster=[7, 8])
    with pytest.raises(InputError, match="not part of a birchdisk result"):
        birchdisk.cluster(runs / "in.parquet", mine.parent, n_clusters=2, overwrite=True)
    assert labels(mine.parent).tolist() == [7, 8]


@pytest.mark.parametrize("labels_format", ["parquet", "hdf5"])
def test_labels_resumed_midway_are_whole_to_any_reader(runs, tmp_path, labels_format):
    out = tmp_path / "out"
    options = {"n_clusters": 3, "labels_format": labels_format, "checkpoint_seconds": 0}
    with interrupted(TallyCollector, after_row=70_000):
        birchdisk.cluster(runs / "in.parquet", out, **options)
    result = birchdisk.cluster(runs / "in.parquet", out, resume=True, **options)
    assert result.report["checkpoints"]["resumed"]["label"] == 2 * 65_536
    if labels_format == "hdf5":
        with h5py.File(out / "labels.h5") as file:
            found = {name: file[name][:] for name in file}
    else:
        found = duckdb.read_parquet(str(out / "labels.parquet")).fetchnumpy()
    for name in ("id", "cluster", "distance", "outlier", "score"):
        np.testing.assert_array_equal(found[name], labels(runs / "old", name))


@pytest.mark.parametrize("reaction", ["pass", "raise ValueError"])
def test_a_signal_ends_the_run_even_if_a_library_mishandles_it(reaction):
    script = f"""
import signal, time, birchdisk, birchdisk.cli
def inspect(**options):
    try:
        signal.raise_signal(signal.SIGTERM)
    except KeyboardInterrupt:
        {reaction}
    time.sleep(100)
birchdisk.inspect = inspect
birchdisk.cli.main()
"""
    done = subprocess.run([sys.executable, "-c", script, "inspect"], capture_output=True, text=True)
    assert done.returncode == 143 and done.stderr.count("\n") == 1
