"""What a nightly OUT stores: its labels and history, damage to them, and earlier formats."""

import json
import os
import shutil
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import duckdb
import polars
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import birchdisk
from birchdisk import InputError
from birchdisk.nightly import earlier
from birchdisk.write import history
from tests.support import publishing
from tests.support.nights import (
    cluster,
    clusters_by_id,
    contents,
    hive,
    ids,
    labeled,
    put,
    scramble,
    update,
    weight,
)

EARLIER = Path(__file__).parents[1] / "end_to_end" / "version_0_1"


@pytest.mark.parametrize("first", [{"refine": 0}, {"labels_format": "hdf5"}])
def test_labels_that_were_never_parquet_are_made(first):
    hive(1)
    cluster(**first)
    hive(2)
    update(refine=0)
    hive(3)
    assert len(update().labels) == 30 and labeled() == ids(1, 2, 3)


def test_a_new_out_each_night_has_all_the_labels():
    hive(1)
    cluster()
    for day, model in ((2, "out"), (3, "out-2/model.h5")):
        shutil.rmtree("in")
        hive(day)
        birchdisk.update(model, "in", f"out-{day}")
    assert labeled("out-3") == ids(1, 2, 3) and labeled("out-2") == ids(1, 2)
    with pytest.raises(InputError, match="no update to undo"):
        birchdisk.rollback("out-3")


def test_every_reader_opens_the_labels_after_the_kept_columns_changed():
    put("1.parquet", ids(1), file=["f"] * 30, code=pa.array([1] * 30, pa.int8()))
    cluster(keep=["row_id", "file", "code"], exclude=["code"])
    put("2.parquet", ids(2), file=["g"] * 30, code=["x"] * 30, note=[0.5] * 30)
    update(keep=["note", "row_id", "file", "code"])
    first = Path("out/labels/part-000000.parquet").stat().st_ino
    put("3.parquet", ids(3))
    update(keep=["row_id"])
    assert Path("out/labels/part-000000.parquet").stat().st_ino == first
    tables = (
        pq.read_table("out/labels"),
        polars.read_parquet("out/labels").to_arrow(),
        pa.table(duckdb.sql("from read_parquet('out/labels/*')")),
    )
    for table in tables:
        rows = table.sort_by("row_id").to_pylist()[::30]
        assert [(r["code"], r["input_file"], r["note"], Path(r["file"]).name) for r in rows] == [
            ("1", "f", None, "1.parquet"),
            ("x", "g", 0.5, "2.parquet"),
            (None, None, None, "3.parquet"),
        ]


def test_the_history_is_bounded(monkeypatch):
    monkeypatch.setattr(history, "KEPT_UPDATES", 2)
    hive(0)
    cluster()
    for day in range(1, 5):
        hive(day)
        update()
    for _ in range(2):
        birchdisk.rollback("out")
    assert weight() == 90 and labeled() == ids(0, 1, 2)
    with pytest.raises(InputError, match="no update to undo"):
        birchdisk.rollback("out")


def test_rollback_changes_nothing_if_any_of_the_last_step_is_damaged_or_lost():
    hive(1), cluster(), hive(2), update()
    put("day=2/a.parquet", ids(2), seed=1)
    update()
    step = Path("out/history/000002")
    for path in [path for path in step.rglob("*") if path.is_file()]:
        content = path.read_bytes()
        for harm in (Path.unlink, scramble):
            path.unlink(missing_ok=True), path.write_bytes(content), harm(path)
            if path.suffix == ".bin" and harm is scramble:  # which is found if it is ever needed
                continue
            before = contents()
            with pytest.raises(InputError, match=f"{path.name} in out is lost or damaged"):
                birchdisk.rollback("out")
            assert contents() == before
        path.write_bytes(content)
    shutil.rmtree(step)
    with pytest.raises(InputError, match=r"000002/report\.json in out is lost"):
        birchdisk.rollback("out")


def test_damage_is_mended_from_the_input_or_a_spare_and_otherwise_named():
    hive(1, 2), cluster(), hive(3), update()
    first, second = sorted(Path("out/labels").iterdir())
    shutil.rmtree("in/day=3")
    scramble(first), scramble(second), scramble("out/history/000001/labels.parquet")
    notes = "".join((mended := update()).report["notes"])
    assert len(mended.labels) == 30 and labeled() == ids(1, 2, 3)
    assert "is restored from" in notes and "are labeled again" in notes
    # What was damaged does not bar the way back.
    assert f"lacks labels/{first.name}" in birchdisk.rollback("out").report["notes"][-1]
    assert labeled() == ids(3)
    shutil.copy(second, stray := second.with_name("copy.parquet"))
    assert any(stray.name in note for note in update().report["notes"])
    stray.unlink()

    scramble("out/labels.parquet"), scramble(second)
    with pytest.raises(InputError, match="is damaged"):
        birchdisk.recluster("out", "out", n_clusters=2, overwrite=True)
    with pytest.raises(InputError, match=rf"{second.name} is damaged.*day=3/a\.parquet cannot be"):
        update()
    second.unlink()
    assert any("day=3/a.parquet are lost" in note for note in update().report["notes"])
    assert labeled() == ids(1, 2)


def test_parts_of_any_size_are_checked_in_turn(monkeypatch):
    hive(1), cluster(), hive(2), update()
    parts = sorted(Path("out/labels").iterdir())
    list(map(scramble, parts))
    monkeypatch.setattr(earlier, "_SCRUBBED_BYTES", min(part.stat().st_size for part in parts) - 1)
    model, report = birchdisk.load("out"), json.loads(Path("out/report.json").read_text())
    found = []
    for night in range(2, 6):
        seen = tuple(file._replace(arrival=(night, 0)) for file in model.seen)
        result = earlier.EarlierResult(
            replace(model, seen=seen), str(Path("out").absolute()), report
        )
        found += result.name_losses([])
    assert sorted(note.split()[0] for note in found) == [str(part.absolute()) for part in parts]


@pytest.mark.parametrize("is_gone", [False, True])
def test_a_correction_goes_through_though_the_summaries_are_damaged(is_gone):
    hive(1), cluster(), hive(2, 3), update()
    scramble("out/summaries/part-000001.bin")
    if is_gone:
        shutil.rmtree("in/day=1")
    put("day=2/a.parquet", ids(2)[:12], seed=1)
    notes = update().report["notes"]
    assert weight() == 72 == len(labeled()) and any("damaged" in n for n in notes) == is_gone


def test_an_out_within_the_input_is_not_read_and_a_users_folder_is_not_replaced():
    hive(1)
    birchdisk.cluster("in", "in/out", n_clusters=3)
    for day in (2, 3):
        hive(day)
        birchdisk.update("in/out", "in", "in/out", overwrite=True)
    assert weight("in/out") == 90
    cluster()
    Path("out/history").mkdir()
    Path("out/history/notes.txt").write_text("mine")
    hive(4)
    with pytest.raises(InputError, match="history that is not part of"):
        update()
    cluster()
    assert Path("out/history/notes.txt").read_text() == "mine"


def test_a_result_of_version_0_1_keeps_its_labels_and_rolls_back():
    shutil.copytree(EARLIER / "out", "out")
    before = contents()
    new = {"id": [90, 91, 92], "seconds": [0.0, 1000.0, 2000.0], "depth": [0.0, 1.0, 0.0]}
    Path("in").mkdir()
    pq.write_table(pa.table(new), "in/day-2.parquet")
    update()
    assert sorted(pq.read_table("out/labels")["id"].to_pylist()) == list(range(93))
    birchdisk.rollback("out")
    assert contents() == before


def test_a_nightly_result_of_format_2_updates_and_rolls_back_with_every_label():
    """See version_2/README.md."""
    shutil.copytree(EARLIER.with_name("version_2"), ".", dirs_exist_ok=True)
    before = contents()
    assert labeled() == ids(1, 2, 3, 4)
    shutil.rmtree("in/day=2"), hive(5)
    put("day=3/a.parquet", ids(3)[:12], seed=1)
    model = update().model
    assert weight() == 132 and labeled() == ids(1, 2) + ids(3)[:12] + ids(4, 5)
    assert set(clusters_by_id().values()) == set(model.ids)
    birchdisk.rollback("out")
    assert contents() == before
    for days in ((1, 2, 3, 4), (1, 2, 3)):
        assert birchdisk.rollback("out").model.n_clusters == 3 and labeled() == ids(*days)


@pytest.mark.parametrize("step", [1, 3])  # before the journal is written, and after
def test_the_retry_of_an_interrupted_rollback_undoes_one_update(step, monkeypatch):
    hive(1)
    cluster()
    for day in (2, 3):
        hive(day)
        update()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        publishing.inject(patch, [(os, "rename"), (os, "replace")], "signal", step)
        birchdisk.rollback("out")
    birchdisk.rollback("out")
    assert weight() == 60 and labeled() == ids(1, 2)


def test_the_retry_of_a_rollback_that_was_killed_as_it_ended_undoes_one_update():
    hive(1), cluster(), hive(2), update(), hive(3), update()
    shutil.copytree("out", "trial")
    killable = [sys.executable, Path(publishing.__file__).with_name("killable.py")]
    listed = subprocess.run([*killable, "-1", "rollback", "trial"], capture_output=True, check=True)
    last = len(listed.stderr.splitlines()) - 1
    assert subprocess.run([*killable, str(last), "rollback", "out"]).returncode == -signal.SIGKILL
    for n_rows in (60, 30):
        assert birchdisk.rollback("out").model.summary.n_rows == n_rows
