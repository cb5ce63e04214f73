"""The rows of other files that have gone stay, though new ones resemble them."""

import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

from birchdisk import InputError
from birchdisk.nightly import labels
from tests.support.nights import (
    cluster,
    flat,
    hive,
    ids,
    labeled,
    put,
    put_run,
    update,
    values,
    weight,
)
from tests.support.tables import write


def test_snapshots_of_the_same_customers_outlast_retention():
    rows = values(ids(1))
    for day in range(1, 6):
        rows[day] += 0.1
        write(Path(f"in/{day}.parquet"), rows, row_id=ids(1))
        Path(f"in/{day - 2}.parquet").unlink(missing_ok=True)
        cluster() if day == 1 else update()
    assert weight() == 150 == len(labeled())


def test_snapshots_that_only_grow_outlast_retention():
    for day in (1, 2, 3):
        put(f"day={day}/a.parquet", ids(*range(1, day + 1)))
        if day == 2:
            cluster(), shutil.rmtree("in/day=1")
    assert update().model.summary.n_rows == 180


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


def test_an_erasure_in_one_file_takes_no_label_from_another_that_has_expired():
    common, repeated = 1000, 1001
    days = {"0": [*range(30), common, repeated, repeated], "1": [*range(100, 130), common]}
    for name, rows in days.items():
        write(Path("in", f"{name}.parquet"), values(rows))
    cluster(deleted="keep")
    write(Path("in/2.parquet"), values(range(200, 230)))
    update(window=1)
    Path("in/0.parquet").unlink()
    update()
    write(Path("in/1.parquet"), values(days["1"][1:]))
    write(Path("in/3.parquet"), values([5, *range(300, 329)]))
    update()
    assert len(pq.read_table("out/labels")) == 33 + 30 + 30 + 30


def test_identifiers_that_grow_spare_a_night_the_earlier_hashes(monkeypatch):
    monkeypatch.setattr(labels, "read_spans", lambda *_: pytest.fail("hashes were read"))
    flat(1, 2), cluster(), Path("in/1.parquet").unlink(), flat(3)
    assert update().report["scans"] == 2 and labeled() == ids(1, 2, 3)


def test_a_kept_category_does_not_make_a_night_read_the_earlier_hashes(monkeypatch):
    monkeypatch.setattr(labels, "read_spans", lambda *_: pytest.fail("hashes were read"))
    put_run("1.parquet", ids(1), 1), put_run("2.parquet", ids(2), 2)
    cluster(keep=["row_id", "run", "region"]), Path("in/1.parquet").unlink()
    put_run("3.parquet", ids(3), 3), update()
    assert labeled() == ids(1, 2, 3)
