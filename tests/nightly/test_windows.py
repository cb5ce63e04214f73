"""Forgetting: windows, the order of partitions, and decay."""

import shutil

import pytest

from birchdisk import InputError
from birchdisk.model.seen import SeenFile
from birchdisk.nightly.order import newest
from tests.support.nights import (
    cluster,
    compact,
    flat,
    hive,
    ids,
    labeled,
    put,
    update,
    weight,
)


def test_a_window_is_inherited_reads_no_old_file_and_can_widen():
    hive(8, 9)
    cluster()
    assert update(window=2).model.summary.n_rows == 60
    shutil.rmtree("in/day=9")
    hive(10, 1)
    with pytest.raises(InputError, match=r"--order arrival.*--order names"):
        update()
    notes = update(order="names").report["notes"]
    assert "day=1/a.parquet are older than the --window" in " ".join(notes)
    assert weight() == 60 and labeled() == ids(1, 8, 9, 10)
    assert update(window=0).model.settings["order"] == "names"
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
        ["shard=7/dt=2025-12-31", "shard=1/dt=2026-01-01"],
        ["year=2025/month=12", "year=2026/month=1"],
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
        ["logdate=2026-01-01/hour=23", "logdate=2026-01-02/hour=1"],
        ["yearmonth=202612/day=31", "yearmonth=202701/day=1"],
        ["3-2026-12-31.csv", "2-2027-01-13.csv"],
    ],
)
def test_names_with_a_year_tell_the_newest_partition_before_its_arrival(names):
    files = seen_as(names[::-1])
    assert newest(files, 1) == {files[0].unit}


@pytest.mark.parametrize(
    "names",
    [
        ["day=9", "day=10"],
        ["day=__HIVE_DEFAULT_PARTITION__", "day=1"],
        ["day=9/hour=23", "day=10/hour=1"],
        ["candidate=7/day=9", "candidate=1/day=10"],
        ["update_type=7/holiday=1/timezone=9/hour=1", "update_type=1/holiday=0/timezone=2/hour=2"],
        ["shard=7/eventDay=9", "shard=1/eventDay=10"],
        ["batch-10499.csv", "batch-10500.csv"],
    ],
)
def test_a_counter_tells_the_order_unless_the_updates_contradict_it(names):
    files, late = seen_as(names), seen_as(names[::-1])
    together = [file._replace(arrival=(0, 0)) for file in late]
    assert newest(files, 1) == {files[1].unit}
    assert newest(together, 1) == newest(late, 1, "names") == {late[0].unit}
    with pytest.raises(InputError, match="more than one order"):
        newest(late, 1)


@pytest.mark.parametrize(
    "names",
    [
        ["date=01-02-2027", "date=02-01-2027"],
        ["date=31-12-26", "date=01-01-27"],
        ["date=12-31", "date=01-01"],
        ["month=12/day=31", "month=1/day=1"],
        ["date=31-Dec-2026", "date=01-Jan-2027"],
        ["dt=2026-Jan-10", "dt=2026-Feb-01"],
        ["dt=123126", "dt=010127"],
        ["1231.csv", "0101.csv"],
        ["m=12", "m=1"],
        ["sales_12.csv", "sales_01.csv"],
        ["day=31", "day=1"],
        ["day=30", "day=2"],
        ["dow=7", "dow=1"],
        ["hour=22", "hour=0"],
        ["dayofyear=364", "dayofyear=1"],
        ["w51.csv", "w1.csv"],
    ],
)
def test_names_that_allow_two_orders_stop_a_window(names):
    with pytest.raises(InputError, match="more than one order"):
        newest(seen_as(names), 1)
    assert len(newest(seen_as(names), 0)) == 2
    assert newest(seen_as(names), 1, "arrival") == {seen_as(names)[1].unit}


@pytest.mark.parametrize(
    "names",
    [
        ["month=Jan", "month=Feb"],
        ["year=2026/month=Jan", "year=2026/month=Feb"],
        ["b", "a"],
        ["month=3", "month=4"],
    ],
)
def test_names_that_tell_no_order_go_by_their_updates_or_a_log_but_not_by_their_times(names):
    files = seen_as(names)
    assert newest(files, 1) == {files[1].unit}
    together = [file._replace(arrival=(0, file.number)) for file in files]
    with pytest.raises(InputError, match="more than one order"):
        newest(together, 1)
    if not files[0].partition:
        assert newest([file._replace(table="/") for file in together], 1) == {files[1].unit}


@pytest.mark.parametrize(
    ("form", "numbers"),
    [
        ("month={}", [11, 12, 1]),
        ("month={}", [*range(7, 13), *range(1, 7)]),
        ("sales_{:02}.csv", [11, 12, 1]),
        ("dt={}", [291226, 301226, 311226, 200127]),
    ],
)
def test_dates_without_a_year_stop_a_window_though_they_came_together(form, numbers):
    files = [file._replace(arrival=(0, 0)) for file in seen_as(map(form.format, numbers))]
    with pytest.raises(InputError, match="more than one order"):
        newest(files, 2)


def test_a_counter_may_have_gaps():
    files = [file._replace(arrival=(0, 0)) for file in seen_as(["day=1", "day=5", "day=8"])]
    assert newest(files, 1) == {"day=8"}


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
