"""A row is known by its --key, whatever becomes of its values or of the key's type."""

import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import birchdisk
from birchdisk import InputError
from tests.support.nights import (
    cluster,
    clusters_by_id,
    compact,
    flat,
    hive,
    ids,
    labeled,
    put,
    update,
    values,
    weight,
)
from tests.support.tables import write


def test_a_key_is_kept_inherited_and_the_same_as_a_number_or_as_text():
    write(Path("in/1.parquet"), values(ids(1)), account=ids(1))
    assert cluster(key="account").model.features == ("x0", "x1")
    for name, accounts in (("2", list(map(str, ids(1)))), ("3", ids(1))):
        shutil.rmtree("in")
        write(
            Path(f"in/{name}.parquet"), values(ids(1), int(name))[: len(accounts)], account=accounts
        )
        update()
        assert weight() == len(accounts) == len(pq.read_table("out/labels")["account"])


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


def test_a_key_in_two_files_is_named():
    flat(1), put("2.parquet", [107, *ids(2)], seed=1)
    (note,) = cluster(key="row_id").report["notes"]
    assert "--key" in note and "1.parquet" in note and "2.parquet" in note
    flat(3), put("4.parquet", [229, *ids(4)], seed=2)
    (note,) = update().report["notes"]
    assert [f"{day}.parquet" in note for day in (1, 2, 3, 4)] == [False, True, False, True]


def test_rows_whose_key_is_null_move_by_their_values():
    for day, n_null in ((1, 30), (2, 3), (3, 0)):
        keys = pa.array(ids(day), pa.int64(), mask=np.arange(30) < n_null)
        write(Path(f"in/{day}.parquet"), values(ids(day)), account=keys)
        if day == 2:
            cluster(key="account")
    compact(["1.parquet", "2.parquet", "3.parquet"], "all.parquet")
    assert update().model.summary.n_rows == 90 == len(pq.read_table("out/labels"))


@pytest.mark.parametrize("n_back", [30, 5])  # with rows that have keys, and without
def test_rows_whose_key_is_null_leave_a_file_that_loses_only_some(n_back):
    def put_accounts(name, rows):
        keys = pa.array(rows, pa.int64(), mask=np.isin(rows, ids(1)[:5]))
        write(Path("in", name), values(rows), account=keys)

    put_accounts("1.parquet", ids(1) + ids(4)), put_accounts("2.parquet", ids(2))
    cluster(key="account"), Path("in/1.parquet").unlink()
    put_accounts("merged.parquet", ids(1)[:n_back] + ids(3)), update()
    assert weight() == 120 == len(pq.read_table("out/labels"))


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


def test_a_key_finds_a_correction_that_came_before_its_original_went():
    flat(1, 2), put("fixed.parquet", ids(1)[:20], seed=1), cluster(key="row_id")
    Path("in/1.parquet").unlink()
    update()
    assert labeled() == ids(1, 2) and weight() == 60


def test_an_equal_snapshot_is_no_rename_if_the_key_or_another_file_shows_a_date():
    hive(1, 2), cluster(key=["day", "row_id"]), shutil.rmtree("in/day=1")
    put("day=3/a.parquet", ids(1))
    assert update().model.summary.n_rows == 90
    shutil.rmtree("in"), shutil.rmtree("out")
    put("1.parquet", ids(1), as_of=["1st"] * 30), put("2.parquet", ids(1), as_of=["2nd"] * 30)
    cluster(), Path("in/1.parquet").unlink(), put("3.parquet", ids(1), as_of=["third"] * 30)
    with pytest.raises(InputError, match="perhaps by chance"):
        update()
