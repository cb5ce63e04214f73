"""Where retention cannot be told from a correction, an update stops, and an option settles it."""

import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from birchdisk import InputError
from tests.support.nights import (
    cluster,
    contents,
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
    before, rows = contents(), ids(1) if is_correction else ids(3)[:20]
    put("day=1/c.parquet", rows, seed=1)
    with pytest.raises(InputError, match=r"day=1/a\.parquet have expired.*--key.*--deleted"):
        update()
    assert contents() == before
    assert update(**options).model.settings.keys() >= options.keys()
    assert labeled() == sorted(ids(1) * stays + ids(2) + ids(9) + rows)
    assert weight() == len(labeled())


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
