"""A file that only repeats rows of its own folder counts once."""

import shutil
from pathlib import Path

import pytest

from tests.support.nights import cluster, compact, flat, hive, ids, labeled, put, update, weight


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


@pytest.mark.parametrize(("deleted", "days"), [(None, (1, 2)), ("drop", (2,))])
def test_a_partial_copy_counts_only_once_the_rows_that_it_repeats_leave(deleted, days):
    flat(1, 2), put("sample.parquet", ids(1)[:5]), cluster(deleted=deleted)
    Path("in/1.parquet").unlink()
    update()
    assert labeled() == sorted({*ids(*days), *ids(1)[:5]}) and weight() == len(labeled())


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


def test_snapshots_count_though_they_differ_only_in_a_column_that_is_not_read():
    for day in (1, 2, 3):
        put(f"{day}.parquet", ids(1), as_of=[f"day {day}"] * 30)
        if day > 1:
            cluster() if day == 2 else update()
    assert weight() == 90 == len(labeled())
