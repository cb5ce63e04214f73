"""What `update` makes of each thing that can happen to a folder."""

import json
import os
import shutil
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import duckdb
import h5py
import numpy as np
import polars
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake

import birchdisk
from birchdisk import InputError
from birchdisk.engine.updating import earlier
from birchdisk.engine.updating.order import newest
from birchdisk.model.seen import SeenFile
from tests.storage.inputs.test_delta import WITH_VECTORS, delete_rows
from tests.support import publishing
from tests.support.nights import (
    cluster,
    compact,
    contents,
    labeled,
    put,
    scramble,
    update,
    values,
    weight,
)
from tests.support.tables import blobs, write

EARLIER = Path(__file__).parents[1] / "end_to_end" / "version_0_1"


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def ids(*days):
    return [100 * day + row for day in days for row in range(30)]


def hive(*days):
    for day in days:
        put(f"day={day}/a.parquet", ids(day))


def flat(*days):
    for day in days:
        put(f"{day}.parquet", ids(day))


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


def test_snapshots_count_though_they_differ_only_in_a_column_that_is_not_read():
    for day in (1, 2, 3):
        put(f"{day}.parquet", ids(1), as_of=[f"day {day}"] * 30)
        if day > 1:
            cluster() if day == 2 else update()
    assert weight() == 90 == len(labeled())


@pytest.mark.parametrize(
    ("options", "is_correction", "stays"),
    [
        ({"key": "row_id"}, True, False),
        ({"key": "row_id"}, False, True),
        ({"deleted": "keep"}, False, True),
        ({"deleted": "drop"}, True, False),
    ],
)
def test_where_it_could_be_retention_or_a_correction_the_user_says(options, is_correction, stays):
    hive(1, 2)
    put("day=1/b.parquet", ids(9))
    cluster()
    Path("in/day=1/a.parquet").unlink()
    before, rows = contents(), (ids(1) if is_correction else ids(3))[:20]
    put("day=1/c.parquet", rows, seed=1)
    with pytest.raises(InputError, match=r"day=1/a\.parquet have expired.*--key.*--deleted"):
        update()
    assert contents() == before
    assert update(**options).model.settings.keys() >= options.keys()
    assert labeled() == sorted(ids(1) * stays + ids(2) + ids(9) + rows)
    assert weight() == len(labeled())


@pytest.mark.parametrize(("n_rows", "name"), [(3, "late"), (30, "late"), (30, "a")])
def test_any_number_of_late_rows_join_an_expired_day_unless_identifiers_recur(n_rows, name):
    hive(1, 2), cluster(), shutil.rmtree("in/day=1"), update()
    put("day=1/late.parquet", ids(1)[:n_rows], seed=1)
    with pytest.raises(InputError, match="--key"):
        update()
    shutil.rmtree("in/day=1")
    put(f"day=1/{name}.parquet", ids(3)[:n_rows])
    update()
    assert weight() == 60 + n_rows and labeled() == ids(1, 2) + ids(3)[:n_rows]


def test_snapshots_of_the_same_customers_outlast_retention():
    rows = values(ids(1))
    for day in range(1, 6):
        rows[day] += 0.1
        write(Path(f"in/{day}.parquet"), rows, row_id=ids(1))
        Path(f"in/{day - 2}.parquet").unlink(missing_ok=True)
        cluster() if day == 1 else update()
    assert weight() == 150 == len(labeled())


def test_a_lone_first_file_gets_its_hashes_from_the_first_update():
    first = birchdisk.cluster(put("1.parquet", ids(1)), "out", n_clusters=3)
    assert "row_hash" not in first.labels.column_names
    put("2.parquet", ids(2), note=["a"] * 30)
    assert "has no column 'note'" in update(keep=["row_id", "note"]).report["notes"][0]
    flat(3), update(keep=["row_id"])
    compact(["1.parquet", "3.parquet"], "both.parquet"), flat(4)
    update()
    assert weight() == 120 and labeled() == ids(1, 2, 3, 4)


def test_a_key_is_kept_inherited_and_the_same_as_a_number_or_as_text():
    write(Path("in/1.parquet"), values(ids(1)), account=ids(1))
    assert cluster(key="account").model.features == ("x0", "x1")
    for name, accounts in (("2", list(map(str, ids(1)))), ("3", ids(1)[:20])):
        shutil.rmtree("in")
        write(
            Path(f"in/{name}.parquet"), values(ids(1), int(name))[: len(accounts)], account=accounts
        )
        update()
        assert weight() == len(accounts) == len(pq.read_table("out/labels")["account"])


def test_deleted_drop_makes_the_model_mirror_the_folder():
    flat(1, 2)
    cluster(deleted="drop")
    Path("in/1.parquet").unlink()
    update()
    assert weight() == 30 and labeled() == ids(2)


def test_a_vanished_file_of_which_some_rows_return_alone_is_replaced():
    flat(1, 2)
    cluster()
    Path("in/1.parquet").unlink()
    put("erased.parquet", ids(1)[3:] + ids(3))
    with pytest.raises(InputError, match="only 27 of its 30 rows are back"):
        update()
    put("erased.parquet", ids(1)[3:]), flat(3)
    update()
    assert weight() == 87 and labeled() == ids(1, 2, 3)[3:]


def test_keep_counts_rows_that_return_once_though_some_of_them_repeat():
    rows = values([*ids(1), 100])
    write(Path("in/1.parquet"), rows), cluster(deleted="keep"), shutil.rmtree("in")
    write(Path("in/erased.parquet"), np.delete(rows, 5, axis=0))
    assert update().model.summary.n_rows == 31 == len(pq.read_table("out/labels"))


@pytest.mark.parametrize(("n_equal", "n_rows"), [(1, 61), (2, 64)])
def test_without_identifiers_a_row_that_is_equal_by_chance_costs_no_other_label(n_equal, n_rows):
    def put_day(day):
        write(Path(f"in/{day}.parquet"), np.vstack([values(ids(day)), np.zeros((n_equal, 2))]))

    put_day(1), cluster(), shutil.rmtree("in"), put_day(2)
    if n_equal == 1:
        with pytest.raises(InputError, match="1 of its 31 rows equal new ones, but nothing shows"):
            update()
    update(**{"deleted": "keep"} if n_equal == 1 else {})
    assert weight() == n_rows == len(pq.read_table("out/labels"))


@pytest.mark.parametrize(("deleted", "days"), [(None, (1, 2)), ("drop", (2,))])
def test_a_partial_copy_counts_only_once_the_rows_that_it_repeats_leave(deleted, days):
    flat(1, 2), put("sample.parquet", ids(1)[:5]), cluster(deleted=deleted)
    Path("in/1.parquet").unlink()
    update()
    assert labeled() == sorted({*ids(*days), *ids(1)[:5]}) and weight() == len(labeled())


@pytest.mark.parametrize("folder", ["day=", "day-"])  # partitions, and one flat folder
def test_a_key_that_recurs_among_new_rows_takes_only_its_own_label(folder):
    put(f"{folder}1/a.parquet", ids(1)), put(f"{folder}2/a.parquet", ids(2)), cluster(key="row_id")
    shutil.rmtree(f"in/{folder}1")
    put(f"{folder}3/a.parquet", [100, 117, *ids(3)], seed=1)
    model = update().model
    assert labeled() == ids(1, 2, 3) and weight() == 90
    assert clusters_by_id()[117] == model.predict(values([117], 1))[0]
    shutil.rmtree(f"in/{folder}3"), put(f"{folder}1/late.parquet", [101, 129], seed=1)
    birchdisk.cluster("in", "out", n_clusters=3, overwrite=True)
    assert labeled() == ids(1, 2, 3)


def test_a_redelivered_row_does_not_take_the_rest_of_an_expired_file():
    flat(1, 2), cluster(), Path("in/1.parquet").unlink(), update()
    put("3.parquet", [107, *ids(3)])
    with pytest.raises(InputError, match="only 1 of its 30 rows are back"):
        update()
    update(deleted="keep")
    assert labeled() == ids(1, 2, 3) and weight() == 90


def test_a_key_finds_a_correction_that_came_before_its_original_went():
    flat(1, 2), put("fixed.parquet", ids(1)[:20], seed=1), cluster(key="row_id")
    Path("in/1.parquet").unlink()
    update()
    assert labeled() == ids(1, 2) and weight() == 60


def test_a_flat_file_whose_identifiers_all_return_with_other_values_needs_a_key():
    flat(1, 2), cluster(), Path("in/1.parquet").unlink(), put("fixed.parquet", ids(1), seed=1)
    with pytest.raises(InputError, match=r"identifiers recur with other values.*--key"):
        update()


@pytest.mark.parametrize("has_expired", [False, True])
def test_keep_does_not_double_rows_whose_values_cannot_be_compared(has_expired):
    flat(1, 2), cluster(deleted="keep"), update(), Path("in/1.parquet").unlink()
    if has_expired:
        update()
    put("back.parquet", ids(1))
    with pytest.raises(InputError, match=r"identifiers recur.*--key\. Or give --deleted drop"):
        cluster(columns="x1")
    cluster(columns="x1", key="row_id")
    assert labeled() == ids(1, 2)


def test_an_equal_snapshot_is_no_rename_if_the_key_or_another_file_shows_a_date():
    hive(1, 2), cluster(key=["day", "row_id"]), shutil.rmtree("in/day=1")
    put("day=3/a.parquet", ids(1))
    assert update().model.summary.n_rows == 90
    shutil.rmtree("in"), shutil.rmtree("out")
    put("1.parquet", ids(1), as_of=["1st"] * 30), put("2.parquet", ids(1), as_of=["2nd"] * 30)
    cluster(), Path("in/1.parquet").unlink(), put("3.parquet", ids(1), as_of=["third"] * 30)
    with pytest.raises(InputError, match="a file that counts separately"):
        update()


def test_a_renamed_partition_is_noted_and_its_kept_column_follows():
    hive(1), cluster(keep=["row_id", "day"]), hive(2), update()
    Path("in/day=2").rename("in/day=9")
    assert any("Taken as renamed" in note for note in update().report["notes"])
    assert sorted(pq.read_table("out/labels")["day"].to_pylist()) == [1] * 30 + [9] * 30


def test_a_mere_compaction_goes_through_though_other_rows_are_gone():
    hive(1, 2)
    put("day=2/b.parquet", ids(9))
    cluster()
    shutil.rmtree("in/day=1")
    compact(["day=2/a.parquet", "day=2/b.parquet"], "day=2/c.parquet")
    for day in (3, 4):
        hive(day)
        update()
    assert weight() == 150 and labeled() == ids(1, 2, 3, 4, 9)


def test_naming_only_a_late_file_adds_it():
    hive(1)
    cluster()
    birchdisk.update("out", put("day=1/b.parquet", ids(2)), "out", overwrite=True)
    assert weight() == 60


@pytest.mark.parametrize("keep", [False, True])
def test_a_flat_compaction_is_told_from_new_rows(keep):
    flat(1, 2, 3)
    cluster()
    compact(["1.parquet", "2.parquet"], "both.parquet", keep)
    put("as-many.parquet", ids(4, 5))
    update()
    assert weight() == 150 and labeled() == ids(1, 2, 3, 4, 5)
    Path("in/1.parquet").unlink(missing_ok=True)
    update()
    assert weight() == 150 and labeled() == ids(1, 2, 3, 4, 5)


@pytest.mark.parametrize(("into", "days"), [("all", (1, 3)), ("all", (2, 3, 4)), ("1", (1, 2))])
def test_merged_files_that_stay_count_once_though_no_row_counts_match(into, days):
    sizes = {1: 30, 2: 23, 3: 28, 4: 17}
    for day, size in sizes.items():
        if day == 4:
            cluster()
        put(f"{day}.parquet", ids(day)[:size])
    compact([f"{day}.parquet" for day in days], f"{into}.parquet", keep=True)
    if 4 in days:
        Path("in/4.parquet").unlink()
    update()
    assert weight() == 98 == len(set(labeled())) == len(labeled())


def test_rows_of_few_distinct_values_are_not_taken_for_a_compaction():
    def ratings(seed):
        return np.random.default_rng(seed).integers(3, size=(500, 2))

    for seed in (1, 2):
        write(Path(f"in/{seed}.parquet"), ratings(seed))
    cluster()
    compact(["1.parquet", "2.parquet"], "both.parquet")
    update()
    assert weight() == 1000
    for seed in (3, 4):
        shutil.rmtree("in")
        write(Path(f"in/{seed}.parquet"), ratings(seed))
        update()
    write(Path("in/few.parquet"), ratings(5)[:100])
    update()
    assert weight() == 2100


def test_a_copy_counts_once_unless_it_is_in_another_partition():
    hive(1)
    cluster()
    shutil.copy("in/day=1/a.parquet", "in/day=1/a (copy).parquet")
    assert update().reused and labeled() == ids(1)
    shutil.copytree("in/day=1", "in/day=2", ignore=shutil.ignore_patterns("*copy*"))
    update()
    assert weight() == 60


def test_a_copy_that_arrives_with_its_original_counts_once():
    flat(1)
    cluster()
    flat(2, 3)
    shutil.copy("in/2.parquet", "in/2-retry.parquet")
    update()
    assert weight() == 90 and labeled() == ids(1, 2, 3) and update().reused


@pytest.mark.parametrize("options", [{}, {"refine": 0}])
def test_cluster_counts_a_copy_once_as_update_does(options):
    flat(1, 2)
    compact(["1.parquet"], "1 (sorted).parquet", keep=True)
    (note,) = cluster(**options).report["notes"]
    assert "1 (sorted).parquet" in note and weight() == 60
    assert cluster(resume=True, **options).reused
    Path("in/1.parquet").unlink()
    update(**{"deleted": "drop"} if options else {})
    assert weight() == 60 and labeled() == ids(1, 2)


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


def test_a_window_is_inherited_reads_no_old_file_and_can_widen():
    hive(8, 9)
    cluster()
    assert update(window=2).model.summary.n_rows == 60
    shutil.rmtree("in/day=9")
    hive(10, 1)
    update()
    assert weight() == 60 and labeled() == ids(1, 8, 9, 10)
    update(window=0)
    assert weight() == 120 and labeled() == ids(1, 8, 9, 10)


def test_a_flat_window_still_counts_the_files_that_were_compacted():
    flat(1)
    cluster()
    flat(2, 3)
    update(window=2)
    compact(["1.parquet", "2.parquet", "3.parquet"], "all.parquet")
    put("4.parquet", ids(4)[:10])
    update()
    assert weight() == 40 and labeled() == ids(1, 2, 3) + ids(4)[:10]


@pytest.mark.parametrize(
    "names",
    [
        ["day=9", "day=10"],
        ["shard=7/dt=2025-12-31", "shard=1/dt=2026-01-01"],
        ["year=2025/month=12", "year=2026/month=1"],
        ["day=__HIVE_DEFAULT_PARTITION__", "day=1"],
        ["date=12-31-2026", "date=01-01-2027"],
        ["date=31.12.2026", "date=01.01.2027"],
        ["dt=12312026", "dt=01012027"],
        ["day=31/month=12/year=2026", "day=1/month=1/year=2027"],
        ["month=12-2026", "month=1-2027"],
        ["dt=2026-12-31 23:00:00", "dt=2027-01-01 00:00:00"],
        ["export_12-31-2026.csv", "export_01-01-2027.csv"],
        ["2026-01-01-3ef.parquet", "2026-01-02-ab1.parquet"],
        ["2026-01-01/a.parquet", "2026-01-02/a.parquet"],
        ["month=202612", "month=202701"],
    ],
)
def test_the_newest_partition_is_told_by_its_name_before_its_arrival(names):
    files = seen_as(names[::-1])
    assert newest(files, 1) == {files[0].unit}


@pytest.mark.parametrize(
    "names",
    [
        ["date=01-02-2027", "date=02-01-2027"],
        ["date=26-12-31", "date=27-01-01"],
        ["date=12-31", "date=01-01"],
        ["month=12/day=31", "month=1/day=1"],
        ["date=31-Dec-2026", "date=01-Jan-2027"],
        ["dt=2026-Jan-10", "dt=2026-Feb-01"],
        ["dt=123126", "dt=010127"],
    ],
)
def test_names_that_allow_two_orders_stop_a_window(names):
    with pytest.raises(InputError, match="more than one order"):
        newest(seen_as(names), 1)
    assert len(newest(seen_as(names), 0)) == 2


@pytest.mark.parametrize(
    "names",
    [["month=Jan", "month=Feb"], ["year=2026/month=Jan", "year=2026/month=Feb"], ["b", "a"]],
)
def test_names_that_tell_no_order_go_by_their_updates_or_a_log_but_not_by_their_times(names):
    files = seen_as(names)
    assert newest(files, 1) == {files[1].unit}
    together = [file._replace(arrival=(0, file.number)) for file in files]
    with pytest.raises(InputError, match="more than one order"):
        newest(together, 1)
    if not files[0].partition:
        assert newest([file._replace(table="/") for file in together], 1) == {files[1].unit}


def seen_as(names):
    """Partitions or flat files that have arrived in this order."""
    return [
        SeenFile(f"/{name}", 0, 0, partition=name * ("=" in name), number=at, arrival=(at, 0))
        for at, name in enumerate(names)
    ]


def test_a_rewrite_keeps_its_decay_and_decays_nothing():
    hive(1)
    cluster()
    hive(2)
    update(decay=0.5)
    put("day=1/a.parquet", ids(1), seed=1)
    update(decay=0.5)
    assert weight() == 45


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


def test_the_history_is_bounded():
    hive(0)
    cluster()
    for day in range(1, 10):
        hive(day)
        update()
    for _ in range(7):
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


def clusters_by_id():
    table = pq.read_table("out/labels").to_pydict()
    return dict(zip(table["row_id"], table["cluster"], strict=True))


@pytest.mark.parametrize("step", ["refit", "recluster", "update"])
def test_rows_that_have_gone_take_their_clusters_successor(step):
    hive(1), cluster(top=2), hive(2), update()
    shutil.rmtree("in/day=1")
    before = contents()
    if step == "refit":  # whose ids mean other things
        birchdisk.cluster("in", "out", n_clusters=2, columns="x1", overwrite=True)
    elif step == "recluster":
        birchdisk.recluster("out", "out", n_clusters=2, overwrite=True)
    else:
        hive(3), update(n_clusters=2)
    model, found = birchdisk.load("out"), clusters_by_id()
    rows = values(ids(1, 2))[:, -len(model.features) :]
    assert [found[one] for one in ids(1, 2)] == model.predict(rows).tolist()
    nearest = pq.read_table("out/labels")["nearest"].combine_chunks().flatten()
    assert set(nearest.to_pylist()) == set(model.ids)
    birchdisk.rollback("out")
    assert contents() == before


def test_what_a_refit_left_out_keeps_its_labels_and_returns_only_if_named():
    hive(1), cluster(), hive(2), update()
    birchdisk.cluster("in/day=2", "out", n_clusters=3, overwrite=True)
    birchdisk.update("out", "in/day=2", "out", overwrite=True)
    assert weight() == 30 and labeled() == ids(1, 2)
    update()
    assert weight() == 60 and labeled() == ids(1, 2)


def test_the_update_after_a_recluster_labels_afresh_though_nothing_is_new():
    hive(1), birchdisk.cluster("in", "out", n_clusters=2), hive(2), update()
    birchdisk.recluster("out", "out", n_clusters=3, overwrite=True)
    model = update().model
    assert [clusters_by_id()[one] for one in ids(1, 2)] == model.predict(values(ids(1, 2))).tolist()


def test_another_model_may_not_replace_labels_that_cannot_be_made_again():
    hive(1), cluster(), hive(2), update()
    shutil.rmtree("in/day=1")
    other, before = birchdisk.cluster("in", "other", n_clusters=2).model, contents()
    for command, model in ((birchdisk.predict, other), (birchdisk.update, "other")):
        with pytest.raises(InputError, match="labels/ of another model"):
            command(model, "in", "out", overwrite=True)
    pq.write_table(pa.table({"height": [1.0, 2.5, 3.5]}), "heights.parquet")
    for rows, why in (("heights.parquet", "other features"), (values(ids(2)), "Python object")):
        with pytest.raises(InputError, match=why):
            birchdisk.cluster(rows, "out", n_clusters=2, overwrite=True)
    assert contents() == before
    Path("out/report.json").unlink()
    with pytest.raises(InputError, match=r"report\.json in out is missing"):
        update()


def test_two_outs_may_take_turns():
    hive(1), cluster(), update()
    for seed, (model, output) in enumerate([("out", "other"), ("other", "out")], 1):
        put("day=1/a.parquet", ids(1), seed)
        birchdisk.update(model, "in", output, overwrite=True)
    assert labeled() == ids(1)


@pytest.mark.parametrize("step", ["refit", "recluster"])
def test_the_first_runs_labels_of_an_expired_day_outlast_a_step_in_place(step):
    hive(1, 2), cluster(), shutil.rmtree("in/day=1")
    if step == "refit":
        hive(3)
        assert "30 earlier rows" in cluster(match="out", labels_format="hdf5").report["notes"][-1]
    else:
        birchdisk.recluster("out", "out", n_clusters=2, overwrite=True)
    assert labeled() == (ids(1, 2, 3) if step == "refit" else ids(1, 2))


def test_resume_tells_apart_models_that_differ_only_in_their_preparation():
    rows = values(ids(1))
    path = write(Path("rows.parquet"), rows)
    for factor in (1, 4):
        model = birchdisk.cluster(rows * factor, n_clusters=3, scale="standard").model
        result = birchdisk.predict(model, path, "out", resume=True, overwrite=True)
        assert result.labels["cluster"].to_pylist() == model.predict(rows).tolist()


def test_fewer_rows_than_clusters_move_only_their_own_clusters():
    rows = blobs(4000, 2, 3)[0]
    write(Path("in/1.parquet"), rows)
    first = birchdisk.cluster("in", "out", n_clusters=100, outliers="off").model
    write(Path("in/2.parquet"), new := rows[:20] + 0.01)
    model = update().model
    moved = np.flatnonzero((model.centers != first.centers).any(axis=1))
    assert model.ids.tolist() == first.ids.tolist() and set(moved) == set(first.predict(new))
    np.testing.assert_allclose(model.sizes @ model.centers, rows.sum(axis=0) + new.sum(axis=0))
    write(Path("in/3.parquet"), rows[:90] / 100 + 500)
    assert update(max_drift=1).model.centers.max() > 400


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


def test_csv_partitions_are_replaced_too():
    def put_csv(day, seed):
        Path(f"in/day={day}").mkdir(parents=True, exist_ok=True)
        rows = blobs(60, 2, 3)[0] + seed / 100
        np.savetxt(f"in/day={day}/a.csv", rows, delimiter=",", header="x,y", comments="")

    put_csv(1, 1), put_csv(2, 2)
    cluster()
    put_csv(2, 3)
    assert update().report["rows"]["total"] == 60 and weight() == 120


def test_a_compacted_file_that_is_corrected_replaces_the_rows_that_it_held():
    flat(1)
    cluster()
    flat(2, 3)
    update(window=3)
    compact(["2.parquet", "3.parquet"], "both.parquet")
    update()
    put("both.parquet", ids(2, 3)[:50], seed=1)
    update()
    assert weight() == 80 and labeled() == ids(1, 2, 3)[:80]


def test_correcting_one_of_several_compacted_files_replaces_its_rows():
    flat(1, 2, 3)
    cluster()
    update(window=3)
    shutil.rmtree("in")
    put("a.parquet", ids(1, 2, 3)[:45]), put("b.parquet", ids(1, 2, 3)[45:])
    update()
    put("a.parquet", ids(1), seed=1)
    update()
    assert weight() == 75 and labeled() == ids(1) + ids(1, 2, 3)[45:]


def append_to_delta(day):
    write_deltalake("table", pq.read_table(put(f"{day}.parquet", ids(day))), mode="append")


def update_from_delta(**options):
    return birchdisk.update("out", "table", "out", overwrite=True, **options)


def test_a_delta_table_gets_restored_rows_back_and_goes_on_decaying():
    append_to_delta(1), append_to_delta(2)
    birchdisk.cluster("table", "out", n_clusters=3)
    DeltaTable("table").delete("row_id >= 210")
    update_from_delta()
    assert weight() == 40
    DeltaTable("table").restore(1)
    update_from_delta()
    assert weight() == 60 and labeled() == ids(1, 2)
    append_to_delta(3)
    assert not update_from_delta(decay=0.5).report["notes"] and weight() == 60


def test_a_delta_table_that_is_optimized_under_a_window_loses_no_row():
    append_to_delta(1), append_to_delta(2)
    birchdisk.cluster("table", "out", n_clusters=3)
    update_from_delta(window=3)
    for day in (3, 4):
        DeltaTable("table").optimize.compact()
        update_from_delta()
        append_to_delta(day)
        update_from_delta()
        assert weight() == 90 and labeled() == ids(*range(1, day + 1))


def test_a_deletion_vector_rewrites_its_file():
    write_deltalake("table", pq.read_table(put("1.parquet", ids(1))), configuration=WITH_VECTORS)
    birchdisk.cluster("table", "out", n_clusters=3)
    delete_rows(Path("table").absolute(), [0, 1, 2])
    update_from_delta()
    assert weight() == 27 and labeled() == ids(1)[3:] and update_from_delta().reused


def test_rows_removed_from_a_shallow_clone_leave_the_model():
    append_to_delta(1), append_to_delta(2)
    shutil.copytree("table/_delta_log", "clone/_delta_log")
    for log in Path("clone/_delta_log").glob("*.json"):
        log.write_text(
            log.read_text().replace('"path":"', f'"path":"{Path("table").resolve().as_uri()}/')
        )
    birchdisk.cluster("clone", "out", n_clusters=3)
    lines = Path("clone/_delta_log", f"{1:020}.json").read_text().splitlines()
    (path,) = (json.loads(line)["add"]["path"] for line in lines if '"add"' in line)
    removal = {"remove": {"path": path, "dataChange": True, "deletionTimestamp": 1}}
    Path("clone/_delta_log", f"{2:020}.json").write_text(json.dumps(removal))
    birchdisk.update("out", "clone", "out", overwrite=True)
    assert weight() == 30 and labeled() == ids(1)


def test_predict_and_recluster_in_place_keep_the_labels_of_deleted_files():
    flat(1)
    cluster()
    update()
    shutil.rmtree("in")
    flat(2)
    birchdisk.predict("out", "in", "out", overwrite=True)
    update()
    shutil.rmtree("in")
    flat(3)
    birchdisk.recluster("out", "out", n_clusters=4, overwrite=True)
    assert update().model.n_clusters == 4 and labeled() == ids(1, 2, 3)
    birchdisk.rollback("out")
    assert birchdisk.rollback("out").model.n_clusters == 3 and labeled() == ids(1, 2)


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


def test_a_name_that_is_used_again_replaces_only_the_rows_that_return():
    flat(1, 2), cluster(), Path("in/2.parquet").unlink(), update()
    put("2.parquet", ids(2)[:20], seed=1)
    with pytest.raises(InputError, match="its name is back"):
        update()
    put("2.parquet", ids(3))
    update()
    assert weight() == 90 and labeled() == ids(1, 2, 3)
