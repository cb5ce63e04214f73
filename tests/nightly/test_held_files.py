"""What an update does with files that do not fit, and what it learns from accepted ones."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import birchdisk
from birchdisk import DriftError
from tests.support.nights import cluster, contents, hive, ids, labeled, put, update, values, weight
from tests.support.shop import in_cents, shop
from tests.support.tables import write

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def held_back(**options):
    with pytest.raises(DriftError) as raised:
        update(**options)
    return raised.value


def test_a_column_may_vary_as_much_as_it_did_between_earlier_files():
    def day(number, factor=1):
        rows = np.column_stack([shop(400, number) * [factor, 1, 1], np.full(400, number % 7)])
        write(Path(f"in/day={number}/a.parquet"), rows)

    for number in range(7):
        day(number)
    birchdisk.cluster("in", "out", k=4)
    day(7)
    update()
    day(8, factor=100)
    assert held_back().partitions["day=8"][0] == "x0"


def test_the_sample_follows_the_window():
    hive(1, 2)
    cluster()
    hive(3)
    sample = update(window=2).model.sample
    assert sorted(map(tuple, sample.rows)) == sorted(map(tuple, values(ids(2, 3))))


def broken(name, days):
    write(Path("in", name), values(ids(*days)) * [100, 1], row_id=ids(*days))


def test_skip_takes_in_the_other_files_and_fails_until_the_broken_one_is_mended(command):
    hive(1, 2, 3)
    cluster()
    hive(4)
    broken("day=4/b.parquet", [5])
    before, error = contents(), held_back()
    assert before == contents() and error.partitions == {"day=4": ["x0"]}
    assert [Path(path).name for path in error.files] == ["b.parquet"]
    for is_retry in (False, True):
        done = command("update", "out", "in", "-o", "out", "--overwrite", "--on-drift=skip", code=3)
        assert "b.parquet" in done.stderr and labeled() == ids(1, 2, 3, 4) and weight() == 120
        assert ("kept their ids" in done.stderr) != is_retry
    put("day=4/b.parquet", ids(5))
    update(on_drift="skip")
    assert labeled() == ids(1, 2, 3, 4, 5) and weight() == 150


@pytest.mark.parametrize("name", ["a", "renamed"])
def test_skip_keeps_the_rows_that_a_broken_rewrite_would_replace(name):
    hive(1, 2, 3)
    cluster()
    Path("in/day=2/a.parquet").unlink()
    broken(f"day=2/{name}.parquet", [2])
    hive(4)
    assert "took in only the others" in str(held_back(on_drift="skip"))
    assert labeled() == ids(1, 2, 3, 4) and weight() == 120
    put(f"day=2/{name}.parquet", ids(2, 9), seed=1)
    update()
    assert labeled() == ids(1, 2, 3, 4, 9) and weight() == 150


@pytest.mark.parametrize("factor", [1, 100])
def test_a_night_that_is_compacted_with_many_others_is_judged_by_its_own_rows(factor):
    deltalake = pytest.importorskip("deltalake")

    def append(rows):
        table = pa.table({f"x{axis}": column for axis, column in enumerate(rows.T)})
        deltalake.write_deltalake("in", table, mode="append")

    append(shop(9000, 0))
    birchdisk.cluster("in", "out", k=4)
    append(shop(500, 1) * [factor, 1, 1])
    deltalake.DeltaTable("in").optimize.compact()
    if factor == 1:
        update()
    else:
        assert list(held_back(on_drift="skip").files.values()) == [["x0"]]
    assert weight() == (9500 if factor == 1 else 9000)


@pytest.fixture
def nightly(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(Path("in/day=0/a.parquet"), shop(3000, 0), weight=np.ones(3000))

    def night(day, rows, weights=1.0, **options):
        write(Path(f"in/day={day}/a.parquet"), rows, weight=np.zeros(len(rows)) + weights)
        return update(**options)

    return birchdisk.cluster("in", "out", k=4, weight="weight").model, night


def test_a_partly_broken_night_does_not_let_a_wholly_broken_one_through(nightly):
    first, night = nightly
    result = night(1, in_cents(shop(1000, 1), 0.4), k=4, max_drift=1)
    assert result.report["rows"]["outliers"] >= 395
    assert result.model.outlier_rule.reach < 2 * first.outlier_rule.reach
    with pytest.raises(DriftError, match="x0 is mostly"):
        night(2, in_cents(shop(1000, 2)))


def test_a_few_sentinels_excuse_no_more_and_an_accepted_share_is_not_held_again(nightly):
    def night(day, n_missing, **options):
        rows = shop(1000, day)
        rows[:n_missing, 0] = -999
        return nightly[1](day, rows, **options)

    assert night(1, 10).labels["outlier"].to_numpy()[:10].all()
    with pytest.raises(DriftError, match=r"x0 in (9.*|10)% of the rows is mostly -999"):
        night(2, 100)
    night(2, 100, max_drift=1)
    night(3, 105)


def test_an_emerging_group_excuses_no_more_outliers_than_earlier_files_had(nightly):
    def night(day, share, **options):
        rows = shop(1000, day)
        rows[: round(1000 * share), 0] += 500
        return nightly[1](day, rows, k=4, **options)

    assert night(1, 0.2).report["drift"]["emerging"]
    with pytest.raises(DriftError, match="100% are outliers"):
        night(2, 1)
    night(2, 1, max_drift=1)
    night(3, 1)


def test_accepted_rows_widen_no_limit_though_they_outnumber_the_sound_ones(nightly):
    first, night = nightly
    for day in (1, 2, 3):
        model = night(day, shop(3000, day) + np.array([9000, 0, 0]), k=4, max_drift=1).model
    assert model.outlier_rule.reach < 1.2 * first.outlier_rule.reach


def test_broken_rows_that_are_accepted_or_heavy_move_no_center(nightly):
    first, night = nightly
    heavy = np.where(np.arange(1000) < 300, 1000, 1)
    moved = night(1, in_cents(shop(1000, 1), 0.3), heavy, k=4, max_drift=1).model
    assert np.allclose(moved.centers, first.centers, atol=2)
    mended = night(1, shop(1000, 1), max_drift=1).model
    assert np.allclose(mended.centers, first.centers, atol=3)


def test_a_file_passes_if_it_is_like_its_namesake_or_like_what_was_just_accepted():
    def day(number, odd):
        for at, name in enumerate("abcdef"):
            rows = shop(400, 9 * number + at) * [1, 1, 0.4 if name in odd else 1]
            write(Path(f"in/day={number}/{name}.parquet"), rows)

    day(1, "c")
    birchdisk.cluster("in", "out", k=4, scale="standard", method="kmeans")
    day(2, "cf")
    assert [Path(path).name for path in held_back().files] == ["f.parquet"]
    Path("in/day=2/c.parquet").unlink()
    update(max_drift=1)
    day(3, "abcdef")
    update()


def test_rows_count_by_their_weight_too_and_the_weight_is_a_column(nightly):
    _, night = nightly
    with pytest.raises(DriftError, match=r"by weight, 99\.1% are outliers"):
        night(1, in_cents(shop(1000, 1), 0.015), np.where(np.arange(1000) < 15, 7500, 1))
    with pytest.raises(DriftError, match="the weight is mostly 100, where the model has 1"):
        night(1, shop(1000, 1), 100)
