"""A damaged report, and a work folder that changes under a run."""

import errno
import os
from pathlib import Path

import pytest

from birchdisk.errors import InputError
from birchdisk.write.local import LocalPublisher
from birchdisk.write.work_folder import WorkFolder
from birchdisk.write.workspace import Workspace


@pytest.mark.parametrize("content", ["", '{"versions": {"bir'])
def test_a_damaged_report_is_named_with_a_remedy_that_works(tmp_path, content):
    names = ["labels.parquet", "model.h5", "report.json"]
    for name in names:
        (tmp_path / name).write_text(content)
    publisher = LocalPublisher("out", tmp_path)
    with pytest.raises(InputError, match=f"json in out is damaged.*Move away {', '.join(names)},"):
        publisher.check_replaceable(names, overwrite=True)
    for name in names:
        (tmp_path / name).unlink()
    assert publisher.check_replaceable(names, overwrite=True) == []


def test_a_folder_that_can_never_be_made_is_an_error(tmp_path, monkeypatch):
    (tmp_path / "gone").mkdir()
    monkeypatch.chdir(tmp_path / "gone")
    (tmp_path / "gone").rmdir()
    with pytest.raises(FileNotFoundError):
        WorkFolder(Path("work")).lock()


def test_clearing_goes_on_when_a_task_deletes_its_draft(tmp_path, monkeypatch):
    work, unlink = WorkFolder(tmp_path), os.unlink
    work.staging.mkdir()
    for path in (work.staging / "a", work.staging / "b", tmp_path / "c"):
        path.touch()

    def unlink_too_late(*arguments, **options):
        unlink(*arguments, **options)
        raise FileNotFoundError

    monkeypatch.setattr(os, "unlink", unlink_too_late)
    work.clear()
    assert not any(tmp_path.iterdir())


def test_a_failed_sync_of_the_labels_is_not_lost(tmp_path, monkeypatch):
    """Linux reports a write error to one fsync alone, so publishing would not see it again."""

    def fail(descriptor):
        raise OSError(errno.EIO, "Input/output error")

    with Workspace(str(tmp_path / "out")) as workspace:
        (workspace.staging / "labels.parquet").touch()
        with monkeypatch.context() as patch, pytest.raises(OSError, match="Input/output"):
            patch.setattr(os, "fsync", fail)
            with workspace.syncing_staged():
                pass


def test_a_result_that_version_0_1_left_in_its_work_folder_is_not_cleared(tmp_path):
    (old := tmp_path / ".out.birchdisk" / "old").mkdir(parents=True)
    (old / "model.h5").write_text("the only copy")
    old.with_name("current").symlink_to(old)
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "model.h5").symlink_to(old.with_name("current") / "model.h5")
    with pytest.raises(InputError, match="Finish that run"), Workspace(str(tmp_path / "out")):
        pass
    assert (tmp_path / "out" / "model.h5").read_text() == "the only copy"
