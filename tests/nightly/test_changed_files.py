"""A file is judged by all its rows, and a correction reads only its own partition (laws 2, 5)."""

import os
import shutil
from pathlib import Path

import h5py
import numpy as np
import pyarrow.parquet as pq
import pytest

import birchdisk
from birchdisk import InputError
from tests.support.nights import (
    cluster,
    flat,
    hive,
    ids,
    labeled,
    put,
    scramble,
    update,
    values,
    weight,
)
from tests.support.tables import blobs, write


def center_of_rows():
    entries = birchdisk.load("out").summary.entries
    return np.average(entries.mean, axis=0, weights=entries.weight)


@pytest.mark.parametrize("day", [2, 4])  # of the first run, and of an update
def test_a_correction_of_any_age_reads_only_its_own_partition(day):
    hive(1, 2, 5)
    cluster()
    hive(3, 4)
    update()
    shutil.rmtree("in/day=1"), shutil.rmtree("in/day=3")
    for other in {2, 4, 5} - {day}:
        scramble(f"in/day={other}/a.parquet")
    put(f"day={day}/a.parquet", ids(day)[:12], seed=1)
    assert update().report["model"]["rows"] == 132 == weight()
    others = ids(*{1, 2, 3, 4, 5} - {day})
    assert labeled() == sorted(others + ids(day)[:12])
    rows = np.vstack([values(others), values(ids(day)[:12], 1)])
    np.testing.assert_allclose(center_of_rows(), rows.mean(axis=0), atol=1e-6)


def test_a_group_that_only_one_of_the_first_files_had_leaves_with_it():
    flat(1, 2)
    write(Path("in/odd.parquet"), 200 + values(ids(3)) % 20 / 20, row_id=ids(3))
    birchdisk.cluster("in", "out", n_clusters=4)
    Path("in/1.parquet").unlink()
    put("odd.parquet", ids(3))
    assert update().model.summary.entries.mean.max() < 50 and weight() == 90


def test_a_file_corrected_in_its_middle_under_the_same_size_is_labeled_again():
    rows = blobs(9000, 2, 3)[0]
    size = write(Path("in/a.parquet"), rows).stat().st_size
    cluster()
    rows[4000:4002] = rows[4000:4002][::-1].copy()
    assert write(Path("in/a.parquet"), rows).stat().st_size == size
    assert update().report["rows"]["total"] == 9000 == weight()


def test_a_corrected_kept_column_is_a_change():
    put("a.parquet", ids(1), note=["old"] * 30)
    cluster(keep=["row_id", "note"])
    put("a.parquet", ids(1), note=["old"] * 29 + ["new"])
    update()
    assert pq.read_table("out/labels")["note"].to_pylist()[-2:] == ["old", "new"]


def test_arrays_with_equal_ends_are_not_taken_for_one():
    rows = blobs(9000, 2, 3)[0]
    Path("in").mkdir()
    np.save("in/a.npy", rows)
    cluster()
    rows[1100:-1100] += 0.01
    np.save("in/a.npy", rows)
    assert update().report["rows"]["total"] == 9000 == weight()
    os.utime("in/a.npy", (1, 1))
    assert update().reused


def test_a_rewritten_source_of_a_virtual_dataset_replaces_its_rows():
    rows, layout = blobs(60, 2, 3)[0], h5py.VirtualLayout((60, 2), float)
    layout[:] = h5py.VirtualSource(Path("source.h5").absolute(), "X", (60, 2))
    Path("in").mkdir()
    with h5py.File("source.h5", "w") as source, h5py.File("in/view.h5", "w") as view:
        source["X"] = rows
        view.create_virtual_dataset("X", layout)
    centers = cluster().model.centers
    with h5py.File("source.h5", "w") as source:
        source["X"] = rows + 0.25
    np.testing.assert_allclose(update().model.centers, centers + 0.25)
    assert weight() == 60 and update().reused


def test_csv_partitions_are_replaced_too(csv_in_process):
    def put_csv(day, seed):
        Path(f"in/day={day}").mkdir(parents=True, exist_ok=True)
        rows = blobs(60, 2, 3)[0] + seed / 100
        np.savetxt(f"in/day={day}/a.csv", rows, delimiter=",", header="x,y", comments="")

    put_csv(1, 1), put_csv(2, 2)
    cluster()
    put_csv(2, 3)
    assert update().report["rows"]["total"] == 60 and weight() == 120


def test_a_renamed_partition_is_noted_and_its_kept_column_follows():
    hive(1), cluster(keep=["row_id", "day"]), hive(2), update()
    Path("in/day=2").rename("in/day=9")
    assert any("Taken as renamed" in note for note in update().report["notes"])
    assert sorted(pq.read_table("out/labels")["day"].to_pylist()) == [1] * 30 + [9] * 30


def test_naming_only_a_late_file_adds_it():
    hive(1)
    cluster()
    birchdisk.update("out", put("day=1/b.parquet", ids(2)), "out", overwrite=True)
    assert weight() == 60


def test_empty_files_and_an_emptied_inbox_are_quiet_nights():
    flat(1)
    cluster()
    Path("in/1.parquet").unlink()
    assert update().reused and labeled() == ids(1)
    put("2.parquet", []), Path("in/3.parquet").touch()
    assert update().reused and len(birchdisk.update("out", "in", "other").labels) == 0
    flat(3)
    update()
    assert weight() == 60 and labeled() == ids(1, 3)
    with pytest.raises(InputError, match="does not exist"):
        birchdisk.update("out", "inn", "out", overwrite=True)
