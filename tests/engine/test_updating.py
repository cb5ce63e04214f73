"""What `update` makes of each thing that can happen to a folder."""

import os
import shutil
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
from birchdisk.model.seen import SeenFile
from tests.support import publishing
from tests.support.nights import cluster, compact, contents, labeled, put, update, weight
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


def test_a_recent_backfill_needs_no_other_file_and_an_old_one_names_those_that_are_gone():
    hive(1, 2)
    cluster()
    hive(3, 4)
    update()
    shutil.rmtree("in/day=1"), shutil.rmtree("in/day=3")
    put("day=4/a.parquet", ids(4)[:12], seed=1)
    assert update().report["rows"]["total"] == 12
    assert weight() == 102 and labeled() == ids(1, 2, 3) + ids(4)[:12]

    before = contents()
    put("day=2/a.parquet", ids(2), seed=1)
    with pytest.raises(InputError, match=r"day=2/a.*day=1/a\.parquet, which cannot be.*--match"):
        update()
    assert contents() == before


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


def test_retention_within_a_partition_keeps_the_rows():
    put("region=eu/1.parquet", ids(1))
    cluster()
    put("region=eu/2.parquet", ids(2))
    update()
    Path("in/region=eu/1.parquet").unlink()
    put("region=eu/3.parquet", ids(3))
    update()
    assert weight() == 90 and labeled() == ids(1, 2, 3)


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
    assert update().reused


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
    with pytest.raises(InputError, match="cannot be told whether it holds their rows"):
        update()
    write(Path("in/both.parquet"), np.vstack([ratings(1), ratings(2)]))
    update()
    assert weight() == 1000
    for seed in (3, 4):
        shutil.rmtree("in")
        write(Path(f"in/{seed}.parquet"), ratings(seed))
        update()
    assert weight() == 2000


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
    ],
)
def test_the_newest_partition_is_told_by_its_name_before_its_arrival(names):
    files = [SeenFile("/a", 0, 0, "", partition=n, arrival=(-at, 0)) for at, n in enumerate(names)]
    assert oldest_first(files) == names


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


def test_the_history_is_bounded_and_a_refit_clears_it():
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
    update()
    Path("out/history/000001/model.h5").write_bytes(b"")
    with pytest.raises(InputError, match="damaged"):
        birchdisk.rollback("out")
    cluster()
    assert not any(path.is_dir() for path in Path("out").iterdir())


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


def test_correcting_one_of_several_compacted_files_stops_the_update():
    flat(1, 2, 3)
    cluster()
    update(window=3)
    shutil.rmtree("in")
    put("a.parquet", ids(1, 2, 3)[:45]), put("b.parquet", ids(1, 2, 3)[45:])
    update()
    put("a.parquet", ids(1), seed=1)
    with pytest.raises(InputError, match=r"compacted together with .*b\.parquet"):
        update()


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


def test_a_flat_file_that_comes_back_corrected_after_a_later_update_replaces_its_rows():
    flat(1)
    cluster()
    flat(2)
    update()
    Path("in/2.parquet").unlink()
    flat(3)
    update()
    put("2.parquet", ids(2)[:20], seed=1)
    update()
    assert weight() == 80 and labeled() == ids(1) + ids(2)[:20] + ids(3)
