"""Putting a result in a local OUT: faults at every step, and folders that make it hard."""

import errno
import io
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import nullcontext
from itertools import product
from pathlib import Path

import numpy as np
import pytest

import birchdisk
from birchdisk import BirchdiskError, InputError
from birchdisk.filesystem.result_files import JOURNAL, PENDING
from birchdisk.read import find_files
from birchdisk.write.workspace import Workspace
from tests.commands.test_report import words_of
from tests.support.publishing import RESULT, check_every_step, files_of, inject, refuse, stage

CHANGES = ("rename", "replace", "link", "symlink", "unlink", "mkdir", "rmdir", "fsync")
PLACES = [(io, "open"), *((os, name) for name in CHANGES)]
NOBODY = 65534
# For each way of publishing: the parts of the old labels (None if there is no old result) and of
# the new, the call that the file system lacks, and whether readers always see a whole result.
WAYS = {
    "no OUT yet": (None, 2, None, True),
    "empty OUT": (None, 0, None, True),
    "links": (0, 0, None, True),
    "links, fewer parts": (2, 1, None, True),
    "no hard links": (0, 0, "link", False),
    "no symbolic links, more parts": (1, 2, "symlink", False),
    "file to parts": (0, 1, None, False),
    "parts to file": (1, 0, None, False),
}


def fill(out, files):
    for path, content in files.items():
        (out / path).parent.mkdir(parents=True, exist_ok=True)
        (out / path).write_bytes(content)
    return str(out)


def visible(out):
    files = {str(path.relative_to(out)): path for path in Path(out).rglob("*") if path.is_file()}
    return {name: path.read_bytes() for name, path in files.items() if not name.startswith(".")}


def publish(out, files):
    with Workspace(str(out), overwrite=True) as workspace:
        workspace.check_publishable(["model.h5"])
        stage(workspace, files)
        workspace.publish()


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


@pytest.fixture
def rows(tmp_path):
    np.save(tmp_path / "rows.npy", np.random.default_rng(0).normal(size=(200, 2)))
    return tmp_path / "rows.npy"


# An outage leaves the same files as a kill, and a signal takes the path of an error.
@pytest.mark.parametrize(
    ("way", "fault"),
    [*product(WAYS, ["error", "kill"]), ("links", "signal"), ("no hard links", "outage")],
)
def test_a_fault_at_any_operation_loses_neither_result(way, fault, tmp_path, monkeypatch):
    old_parts, new_parts, lacking, always_whole = WAYS[way]
    monkeypatch.setattr(os, "fsync", lambda _: None)
    if lacking:
        monkeypatch.setattr(os, lacking, refuse)

    def fresh(step):
        if way == "empty OUT":
            (tmp_path / str(step)).mkdir()
        return fill(tmp_path / str(step), {} if old_parts is None else files_of("old", old_parts))

    n_steps = check_every_step(fault, PLACES, fresh, visible, old_parts, new_parts, always_whole)
    assert n_steps > 10
    assert not [p for p in tmp_path.rglob("*") if p.is_symlink() or p.name.startswith(".")]


def test_files_in_further_folders_are_added_in_the_same_step(tmp_path):
    out = fill(tmp_path / "out", files_of("old", 0) | {"more/a": b"kept", "more/b": b"old"})
    publish(out, new := files_of("new", 0) | {"more/b": b"new", "other/c": b"new"})
    assert visible(out) == new | {"more/a": b"kept"}


@pytest.fixture
def cut_short(rows, tmp_path, monkeypatch):
    """An OUT of 2 clusters, which was partly replaced by one of 3."""

    def replace_all_but_the_model(source, target):
        (refuse if str(target).endswith("model.h5") else replace)(source, target)

    birchdisk.cluster(rows, out := tmp_path / "out", k=2)
    replace = os.replace
    with monkeypatch.context() as patch, pytest.raises(BirchdiskError, match="partly replaced"):
        patch.setattr(os, "link", refuse)
        patch.setattr(os, "replace", replace_all_but_the_model)
        birchdisk.cluster(rows, out, k=3, overwrite=True)
    return out


def test_the_next_run_finishes_out_before_it_loads_the_model_there(cut_short, rows):
    assert birchdisk.load(cut_short).n_clusters == 2
    assert birchdisk.inspect(cut_short).startswith("Model of 2 clusters")
    moved = cut_short.rename(cut_short.with_name("moved"))
    assert birchdisk.predict(moved, rows, moved, overwrite=True).n_clusters == 3
    assert names_in(moved) == RESULT


def test_the_same_command_needs_no_option_to_finish_but_another_must_ask(cut_short, rows):
    copy = shutil.copytree(cut_short, cut_short.with_name("copy"))
    assert birchdisk.cluster(rows, cut_short, k=3).reused
    with pytest.raises(InputError, match="--overwrite"):
        birchdisk.cluster(rows, copy, k=4)
    assert birchdisk.load(copy).n_clusters == birchdisk.load(cut_short).n_clusters == 3


def test_an_unfinished_out_is_not_taken_for_input(cut_short, rows):
    assert [file.path for file in find_files([rows.parent])] == [str(rows)]


def test_report_finishes_out_too(cut_short):
    assert words_of(cut_short).texts and birchdisk.load(cut_short).n_clusters == 3


@pytest.mark.parametrize("journal", ["{", '{"put": {}, "remove": ["../rows.npy"]}'])
def test_a_damaged_journal_is_named_and_nothing_is_removed(journal, cut_short, rows):
    (cut_short / JOURNAL).write_text(journal)
    with pytest.raises(BirchdiskError, match=f"{PENDING}, and it is damaged"):
        birchdisk.cluster(rows, cut_short, k=3)
    assert rows.exists() and birchdisk.load(cut_short / PENDING / "new").n_clusters == 3


def test_a_signal_while_files_move_says_that_the_new_result_is_in_place(rows, tmp_path):
    birchdisk.cluster(rows, out := tmp_path / "out", k=2)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt) as caught:
        inject(patch, [(os, "symlink")], "signal", 2)
        birchdisk.cluster(rows, out, k=3, overwrite=True)
    assert caught.value.__notes__ == [f"{out} holds the new result."]
    assert birchdisk.load(out).n_clusters == 3 and names_in(out) == RESULT


def test_a_file_system_that_cannot_rename_is_found_before_the_scan(rows, tmp_path, monkeypatch):
    def unsupported(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(os, "rename", unsupported)
    with pytest.raises(InputError, match=r"Cannot write in .* not implemented"):
        birchdisk.cluster(rows, tmp_path / "out", k=2)


def test_a_bind_mount_of_the_same_file_system_takes_a_result(rows, tmp_path):
    (real := tmp_path / "real").mkdir()
    (out := tmp_path / "out").mkdir()
    mounted = ["unshare", "-rm", "sh", "-c", 'mount --bind "$0" "$1" && shift && "$@"', real, out]
    if not shutil.which("unshare") or subprocess.run([*mounted, "true"]).returncode:
        pytest.skip("needs a private mount namespace")
    birchdisk.cluster(rows, real, k=2)
    run = [sys.executable, "-m", "birchdisk", "cluster", rows, "-o", out, "-k3", "--overwrite"]
    subprocess.run([*mounted, *run], check=True)
    assert birchdisk.load(real).n_clusters == 3 and names_in(real) == RESULT


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as a second user")
@pytest.mark.parametrize(("mode", "allowed"), [(0o777, True), (0o1777, False), (0o755, False)])
def test_a_second_user_replaces_a_result_or_is_refused_at_once(mode, allowed):
    with tempfile.TemporaryDirectory() as folder:  # others may not enter pytest's folders
        out = Path(fill(Path(folder, "out"), old := files_of("old", 0)))
        out.parent.chmod(0o777)
        out.chmod(mode)
        os.seteuid(NOBODY)
        try:
            with nullcontext() if allowed else pytest.raises(InputError, match="Cannot write in"):
                publish(out, files_of("new", 0))
        finally:
            os.seteuid(0)
        assert visible(out) == (files_of("new", 0) if allowed else old)
        assert names_in(out) == sorted(old) and names_in(out.parent) == ["out"]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
@pytest.mark.parametrize("labels_format", ["parquet", "hdf5"])
def test_out_need_not_be_utf_8(labels_format, rows, tmp_path):
    out = tmp_path / os.fsdecode(b"r\xe9sultat")
    birchdisk.cluster(rows, out, k=2, labels_format=labels_format)
    assert birchdisk.update(out, rows, out, overwrite=True).reused
    assert "2 clusters" in birchdisk.inspect(out) and words_of(out).texts


def test_a_file_url_is_a_local_out(rows, tmp_path):
    for k in (2, 3):
        result = birchdisk.cluster(rows, f"file://{tmp_path}/a/out", k=k, overwrite=True)
    assert result.model.n_clusters == 3 and names_in(tmp_path / "a" / "out") == RESULT
