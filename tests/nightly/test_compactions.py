"""Rows that return in new files have moved, and count once."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import birchdisk
from birchdisk import InputError
from tests.support.nights import cluster, compact, flat, hive, ids, labeled, put, update, weight
from tests.support.tables import write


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


def test_a_lone_first_file_gets_its_hashes_from_the_first_update():
    first = birchdisk.cluster(put("1.parquet", ids(1)), "out", n_clusters=3)
    assert "row_hash" not in first.labels.column_names
    put("2.parquet", ids(2), note=["a"] * 30)
    assert "has no column 'note'" in update(keep=["row_id", "note"]).report["notes"][0]
    flat(3), update(keep=["row_id"])
    compact(["1.parquet", "3.parquet"], "both.parquet"), flat(4)
    update()
    assert weight() == 120 and labeled() == ids(1, 2, 3, 4)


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


def test_a_compaction_with_an_erasure_counts_once_though_its_originals_go_a_night_later():
    flat(1, 2, 3), cluster(), put("week.parquet", ids(1, 2, 3)[1:]), update()
    for day in (1, 2, 3):
        Path(f"in/{day}.parquet").unlink()
    with pytest.raises(InputError, match="only 29 of its 30 rows are back"):
        update()
    update(deleted="drop")
    assert labeled() == ids(1, 2, 3)[1:] and weight() == 89
