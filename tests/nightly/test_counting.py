"""Every row counts once, whatever happens to the files of a folder."""

import os
import shutil
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import birchdisk
from birchdisk import InputError
from birchdisk.nightly import labels
from tests.support.nights import (
    cluster,
    clusters_by_id,
    compact,
    contents,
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


def test_a_file_that_is_corrected_in_part_under_a_new_name_is_replaced():
    flat(1, 2), cluster(), Path("in/1.parquet").unlink()
    rows = np.vstack([values(ids(1)[:5], seed=1), values(ids(1)[5:28])])
    write(Path("in/fixed.parquet"), rows, row_id=ids(1)[:28])
    model = update().model
    assert labeled() == ids(1)[:28] + ids(2) and weight() == 58
    assert clusters_by_id()[100] == model.predict(rows)[0]


@pytest.mark.parametrize(("n_corrected", "why"), [(5, "only 25 of"), (30, "older files stay")])
def test_without_identifiers_a_correction_under_a_new_name_does_not_count_twice(n_corrected, why):
    for day in (1, 2):
        write(Path(f"in/{day}.parquet"), rows := values(ids(day)))
    cluster(), Path("in/2.parquet").unlink()
    rows[:n_corrected] *= 1.01
    write(Path("in/fixed.parquet"), rows)
    with pytest.raises(InputError, match=why):
        update()
    assert update(deleted="drop").model.summary.n_rows == 60


def test_an_expired_file_that_is_restored_after_a_refit_on_other_columns_counts_once():
    for day in (1, 2):
        write(Path(f"in/{day}.parquet"), values(ids(day)))
    cluster(), Path("in/1.parquet").rename("backup"), update(), cluster(columns="x1")
    shutil.copy("backup", "in/restored.parquet")
    with pytest.raises(InputError, match=r"restored\.parquet may hold its rows"):
        update()
    Path("in/restored.parquet").unlink(), Path("backup").rename("in/1.parquet")
    update()
    assert weight() == 60 == len(pq.read_table("out/labels"))


def test_rows_whose_key_is_null_move_by_their_values():
    for day, n_null in ((1, 30), (2, 3), (3, 0)):
        keys = pa.array(ids(day), pa.int64(), mask=np.arange(30) < n_null)
        write(Path(f"in/{day}.parquet"), values(ids(day)), account=keys)
        if day == 2:
            cluster(key="account")
    compact(["1.parquet", "2.parquet", "3.parquet"], "all.parquet")
    assert update().model.summary.n_rows == 90 == len(pq.read_table("out/labels"))


def test_a_key_in_two_files_is_named():
    flat(1), put("2.parquet", [107, *ids(2)], seed=1)
    (note,) = cluster(key="row_id").report["notes"]
    assert "--key" in note and "1.parquet" in note and "2.parquet" in note
    flat(3), put("4.parquet", [229, *ids(4)], seed=2)
    (note,) = update().report["notes"]
    assert [f"{day}.parquet" in note for day in (1, 2, 3, 4)] == [False, True, False, True]


def test_snapshots_that_only_grow_outlast_retention():
    for day in (1, 2, 3):
        put(f"day={day}/a.parquet", ids(*range(1, day + 1)))
        if day == 2:
            cluster(), shutil.rmtree("in/day=1")
    assert update().model.summary.n_rows == 180


def test_identifiers_that_grow_spare_a_night_the_earlier_hashes(monkeypatch):
    monkeypatch.setattr(labels, "read_spans", lambda *_: pytest.fail("hashes were read"))
    flat(1, 2), cluster(), Path("in/1.parquet").unlink(), flat(3)
    assert update().report["scans"] == 2 and labeled() == ids(1, 2, 3)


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
        with pytest.raises(InputError, match="only 1 of its 31 rows are back"):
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
    with pytest.raises(InputError, match="perhaps by chance"):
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


def test_a_name_that_is_used_again_replaces_only_the_rows_that_return():
    flat(1, 2), cluster(), Path("in/2.parquet").unlink(), update()
    put("2.parquet", ids(2)[:20], seed=1)
    with pytest.raises(InputError, match="identifiers recur"):
        update()
    put("2.parquet", ids(2)[:20] * 2, seed=1)
    with pytest.raises(InputError, match="its name is back"):
        update()
    put("2.parquet", ids(3))
    update()
    assert weight() == 90 and labeled() == ids(1, 2, 3)


def test_a_compaction_with_an_erasure_counts_once_though_its_originals_go_a_night_later():
    flat(1, 2, 3), cluster(), put("week.parquet", ids(1, 2, 3)[1:]), update()
    for day in (1, 2, 3):
        Path(f"in/{day}.parquet").unlink()
    update()
    assert labeled() == ids(1, 2, 3)[1:] and weight() == 89


def put_run(name, rows, run):
    put(name, rows, run=[f"run {run}"] * len(rows), region=["north", "south"] * (len(rows) // 2))


@pytest.mark.parametrize("days", [(1,), (2,), (1, 2, 3)])
def test_a_file_that_returns_with_one_kept_column_changed_does_not_count_twice(days):
    for day in (1, 2, 3):
        put_run(f"{day}.parquet", ids(day), day)
    cluster(keep=["row_id", "run"]), put_run("again.parquet", ids(*days), 9)
    for day in days:
        Path(f"in/{day}.parquet").unlink()
    with pytest.raises(InputError, match=r"identifiers recur.*again\.parquet.*--key"):
        update()
    update(key="row_id")
    assert labeled() == ids(1, 2, 3) and weight() == 90


@pytest.mark.parametrize(
    ("n_staying", "n_parts", "goes_later"),
    [(1, 1, False), (1, 2, False), (1, 2, True), (2, 1, False)],
)
def test_snapshots_with_a_kept_date_outlast_retention(n_staying, n_parts, goes_later):
    for day in range(1, 5):
        for part in range(n_parts):
            put_run(f"{day}-{part}.parquet", ids(part), day)
        if goes_later and day > 1:
            update()
        for path in Path("in").glob(f"{day - n_staying}-*"):
            path.unlink()
        cluster(keep=["row_id", "run"]) if day == 1 else update()
    assert weight() == 120 * n_parts == len(labeled())


def test_a_kept_category_does_not_make_a_night_read_the_earlier_hashes(monkeypatch):
    monkeypatch.setattr(labels, "read_spans", lambda *_: pytest.fail("hashes were read"))
    put_run("1.parquet", ids(1), 1), put_run("2.parquet", ids(2), 2)
    cluster(keep=["row_id", "run", "region"]), Path("in/1.parquet").unlink()
    put_run("3.parquet", ids(3), 3), update()
    assert labeled() == ids(1, 2, 3)


@pytest.mark.parametrize(
    ("folder", "n_corrected", "has_ids"), [("", 1, True), ("", 30, True), ("day=1/", 1, False)]
)
def test_a_correction_that_came_before_its_original_went_does_not_count_twice(
    folder, n_corrected, has_ids
):
    def put_day(name, day, n_changed=0):
        rows = values(ids(day))
        rows[:n_changed] += 0.1
        write(Path("in", folder, name), rows, **{"row_id": ids(day)} if has_ids else {})

    put_day("1.parquet", 1), put_day("2.parquet", 2), cluster()
    put_day("fixed.parquet", 1, n_corrected), update(), Path("in", folder, "1.parquet").unlink()
    with pytest.raises(InputError, match=r"fixed\.parquet.*--key.*--deleted"):
        update()
    update(deleted="drop")
    assert weight() == 60 == len(pq.read_table("out/labels"))


def test_exports_that_always_overlap_outlast_retention():
    for day in (1, 2, 3, 4):
        put(f"{day}.parquet", ids(day - 1)[-2:] + ids(day))
        Path(f"in/{day - 2}.parquet").unlink(missing_ok=True)
        cluster() if day == 1 else update()
    assert weight() == 128 == len(labeled())


def test_row_numbers_that_start_over_in_each_file_do_not_stop_retention():
    for day, size in enumerate([28, 20, 24, 30]):
        if day == 3:
            cluster(keep=["row_id"]), Path("in/0.parquet").unlink()
        write(Path(f"in/{day}.parquet"), values(ids(day)[:size]), row_id=np.arange(size))
    assert update().model.summary.n_rows == 102 == len(labeled())


@pytest.mark.parametrize("n_back", [30, 5])  # with rows that have keys, and without
def test_rows_whose_key_is_null_leave_a_file_that_loses_only_some(n_back):
    def put_accounts(name, rows):
        keys = pa.array(rows, pa.int64(), mask=np.isin(rows, ids(1)[:5]))
        write(Path("in", name), values(rows), account=keys)

    put_accounts("1.parquet", ids(1) + ids(4)), put_accounts("2.parquet", ids(2))
    cluster(key="account"), Path("in/1.parquet").unlink()
    put_accounts("merged.parquet", ids(1)[:n_back] + ids(3)), update()
    assert weight() == 120 == len(pq.read_table("out/labels"))


@pytest.mark.parametrize(("deleted", "stays"), [(None, [105]), ("keep", ids(1))])
def test_a_row_that_returns_alone_as_its_file_goes_is_an_erasure_unless_told(deleted, stays):
    flat(1, 2), cluster(key="row_id", deleted=deleted), Path("in/1.parquet").unlink()
    put("retry.parquet", [105]), flat(3), update()
    assert labeled() == stays + ids(2, 3)


@pytest.mark.parametrize(
    ("usual", "odd"),
    [
        (pa.int64(), pa.float64()),
        (pa.timestamp("us"), pa.string()),
        (pa.timestamp("ms", "Asia/Kolkata"), pa.string()),
    ],
)
def test_a_key_still_identifies_rows_after_it_has_changed_its_type(usual, odd):
    def put_keyed(name, rows, kind, seed=0):
        keys = pa.array([10**11 + row for row in rows]).cast(usual).cast(kind, safe=False)
        write(Path("in", name), values(rows, seed), account=keys)

    put_keyed("1.parquet", ids(1), usual), put_keyed("2.parquet", ids(2), usual)
    cluster(key="account"), put_keyed("3.parquet", ids(3), odd), update()
    shutil.rmtree("in"), put_keyed("fixed.parquet", ids(1, 2, 3)[:-1], usual, seed=1)
    update(deleted="keep")
    accounts = pq.read_table("out/labels")["account"].cast(usual).cast(pa.int64())
    assert sorted(accounts.to_pylist()) == [10**11 + row for row in ids(1, 2, 3)]
