"""What hosts do to a process: quotas, sandboxes, and standard streams that fail."""

import io
import os
import subprocess
import sys
from itertools import product

import numpy as np
import pytest

import birchdisk
from birchdisk.system import container, memory
from birchdisk.system.container import container_cores, container_limit_bytes
from birchdisk.text import MIB
from tests.support.tables import blobs, labels, write


def host_with(root, membership, limits):
    files = {f"sys/fs/cgroup/{name}": text for name, text in limits.items()}
    for name, text in (files | {"proc/self/cgroup": membership}).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text + "\n")
    return root


@pytest.mark.parametrize(
    ("membership", "limits", "expected"),
    [
        ("0::/a/b", {"a/b/memory.max": "max", "a/memory.max": "500", "memory.max": "900"}, 500),
        ("3:cpu:/\n4:memory:/docker/x", {"memory/memory.limit_in_bytes": "700"}, 700),
        ("0::/", {"memory.max": "max"}, None),
    ],
)
def test_a_memory_limit_is_found(tmp_path, membership, limits, expected):
    assert container_limit_bytes(host_with(tmp_path, membership, limits)) == expected


def version_1(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": quota, f"{folder}/cpu.cfs_period_us": "100000"}


@pytest.mark.parametrize(
    ("membership", "limits", "expected"),
    [
        ("0::/pod/app", {"pod/app/cpu.max": "max 100000", "pod/cpu.max": "125000 50000"}, 3),
        ("0::/", {"cpu.max": "10000 100000"}, 1),
        ("0::/", {"cpu.max": "max 100000"}, None),
        ("2:cpu,cpuacct:/pod\n0::/", version_1("cpu,cpuacct/pod", "400000"), 4),
        ("2:cpuacct,cpu:/docker/x", version_1("cpu", "200000"), 2),
        ("2:cpu:/\n3:cpuset:/", version_1("cpu", "-1"), None),
        ("1:name=systemd:/", {}, None),
    ],
)
def test_a_cpu_quota_is_found(tmp_path, membership, limits, expected):
    assert container_cores(host_with(tmp_path, membership, limits)) == expected


@pytest.mark.parametrize(("quota", "expected"), [(None, 64), (3, 3), (100, 64)])
def test_a_quota_bounds_the_cores(monkeypatch, quota, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(container, "container_cores", lambda: quota)
    assert container.usable_cores() == expected


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return write(tmp_path_factory.mktemp("hosts") / "in.parquet", blobs(300, 2, 3)[0])


@pytest.mark.parametrize("status", ["Name:\tpython\nVmRSS:\t1024 kB\n", "Name:\tpython\n"])
def test_a_run_needs_no_high_water_mark(status, source, tmp_path, monkeypatch):
    (tmp_path / "status").write_text(status)
    monkeypatch.setattr(memory, "_STATUS", tmp_path / "status")
    assert birchdisk.cluster(source, tmp_path / "out", k=3).n_clusters == 3


@pytest.mark.parametrize(("peak", "expected"), [(900 * MIB, MIB), (901 * MIB, 901 * MIB)])
def test_a_parents_peak_is_not_taken_for_ours(peak, expected, tmp_path, monkeypatch):
    (tmp_path / "status").write_text("Name:\tpython\nVmRSS:\t1024 kB\n")
    monkeypatch.setattr(memory, "_STATUS", tmp_path / "status")
    monkeypatch.setattr(memory, "_INHERITED_PEAK_BYTES", 900 * MIB)
    monkeypatch.setattr(memory, "_rusage_peak_bytes", lambda: peak)
    assert memory.peak_resident_bytes() == expected


def python_with(fault, descriptors, *arguments):
    """Run Python with some of its standard streams closed, full, or piped to nobody."""
    if fault == "full" and not os.access("/dev/full", os.W_OK):
        pytest.skip("needs /dev/full")
    reading, writing = os.pipe()
    os.close(reading)
    target = {"closed": "&-", "full": "/dev/full", "broken": "&0"}[fault]
    script = 'exec "$@" ' + " ".join(f"{descriptor}>{target}" for descriptor in descriptors)
    with os.fdopen(writing, "w") as broken:
        command = ["sh", "-c", script, "sh", sys.executable, *map(str, arguments)]
        return subprocess.run(command, stdin=broken, capture_output=True, text=True)


FAULTS = ["closed", "full", "broken"]


@pytest.mark.parametrize("fault", FAULTS)
def test_a_run_succeeds_whatever_becomes_of_its_messages(fault, source, tmp_path):
    arguments = ["-m", "birchdisk", "cluster", source, "-k3", "-o", tmp_path / "out"]
    assert python_with(fault, [1, 2], *arguments).returncode == 0
    assert len(labels(tmp_path / "out")) == 300


@pytest.mark.parametrize("fault", FAULTS)
def test_a_refusal_keeps_its_exit_code_and_stays_off_stdout(fault):
    done = python_with(fault, [2], "-m", "birchdisk", "cluster", "--nonsense")
    assert (done.returncode, done.stdout) == (2, "")


@pytest.mark.parametrize(("fault", "asked"), [*product(FAULTS, ["--help"]), ("full", "inspect")])
def test_text_that_was_asked_for_fails_only_on_a_full_device(fault, asked, source):
    done = python_with(fault, [1], "-m", "birchdisk", asked, source)
    if fault == "full":
        assert done.returncode == 1 and done.stderr.count("\n") == 1
        assert "standard output: No space left" in done.stderr
    else:
        assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("fault", FAULTS)
def test_a_programs_files_never_take_the_place_of_its_streams(fault):
    code = """
import os, sys
from birchdisk.system.progress import Progress
progress = Progress(shown=True)
with progress.phase("scan", 10):
    progress.say("a line")
sys.exit(os.open(sys.executable, os.O_RDONLY) <= 2)
"""
    assert python_with(fault, [1, 2], "-c", code).returncode == 0


def test_a_call_shows_progress_to_a_closed_stream_in_vain(source, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "stderr", io.StringIO())
    sys.stderr.close()
    birchdisk.cluster(source, tmp_path / "out", k=3, progress=True)
    assert len(np.unique(labels(tmp_path / "out"))) == 3
