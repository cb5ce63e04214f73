"""Which new files the gate holds back, which features it blames, and what `skip` takes in."""

from dataclasses import replace
from functools import reduce
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import birchdisk
from birchdisk import DriftError
from birchdisk.algorithms.ranks import Column, gap
from birchdisk.data.row_sample import RowSample, sample_size
from birchdisk.nightly.gate import Gate
from birchdisk.nightly.sampling import thinned
from birchdisk.system.threads import ONE_THREAD
from tests.support.nights import cluster, contents, hive, ids, labeled, put, update, values, weight
from tests.support.tables import write

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
SEGMENTS = np.array([[25, 4, 2], [60, 12, 5], [120, 4, 12], [40, 25, 3]])


def shop(n_rows, seed, mix=(0.4, 0.3, 0.2, 0.1)):
    random = np.random.default_rng(seed)
    noise = random.normal(size=(n_rows, 3)) * [12, 3, 1.5]
    return SEGMENTS[random.choice(4, n_rows, p=mix)] + noise


def as_sample(rows, files=0, counts=1.0):
    n_rows = len(rows)
    return RowSample(rows, np.ones(n_rows), np.full(n_rows, counts), np.full(n_rows, files))


def blamed(model, rows):
    """The features that the gate blames, or None if the rows pass."""
    gate = Gate(model, 0.5, {}, ONE_THREAD)
    gate.add("day=1", as_sample(rows), {0: "a"})
    return found[0].features if (found := gate.misfits()) else None


def held_back(**options):
    with pytest.raises(DriftError) as raised:
        update(**options)
    return raised.value


@pytest.fixture(scope="module")
def model():
    return birchdisk.cluster(shop(4000, 0), k=4, scale="standard").model


@given(st.integers(0, 999), st.sampled_from([0, 0.2, 0.6, 1]), st.sampled_from([0, 8]))
def test_a_gap_is_the_share_of_rows_that_moved_whatever_the_mix(seed, share, decimals):
    random = np.random.default_rng(seed)

    def column(mix, moved):
        clusters = random.choice(3, 2000, p=mix).astype(np.int32)
        cells = (clusters + random.normal(size=2000)).round(decimals)
        return Column(cells + 99 * (np.arange(2000) < 2000 * moved), clusters, np.ones(2000))

    found = gap(column(random.dirichlet([1, 1, 1]), share), column([0.5, 0.3, 0.2], 0))
    assert abs(found.share - share) < found.noise < 0.15


@pytest.mark.parametrize(
    ("fault", "features"),
    [
        (lambda rows: rows * [100, 1, 1], ["x0"]),
        (lambda rows: rows * [2.2, 1, 1], ["x0"]),
        (lambda rows: rows * [1, 1, 0.01], ["x2"]),
        (lambda rows: rows * [1, 0, 1] + [0, 8, 0], ["x1"]),
        (lambda rows: rows[:, [0, 2, 1]].copy(), ["x1", "x2"]),
    ],
    ids=["cents", "pounds", "too small", "constant", "swapped"],
)
def test_a_broken_column_is_held_back_and_named(model, fault, features):
    assert sorted(blamed(model, fault(shop(1000, 1)))) == features


def test_any_mix_of_segments_passes_at_any_size(model):
    mixes = [*np.eye(4), *np.random.default_rng(0).dirichlet([1] * 4, 20)]
    for seed, (mix, n_rows) in enumerate(zip(mixes, (5000, 1, 7, 30, 200, 1000) * 4, strict=True)):
        assert blamed(model, shop(n_rows, seed + 1, mix)) is None


def test_heavy_tails_and_many_gaps_pass_and_a_logged_column_in_cents_does_not():
    def rows(n_rows, seed):
        random = np.random.default_rng(seed)
        cells = random.lognormal(3, 1.5, (n_rows, 3))
        cells[random.random(n_rows) < 0.6, 1] = np.nan
        return cells

    model = birchdisk.cluster(rows(3000, 0), k=4, missing="skip", log=["x0"]).model
    for seed, n_rows in enumerate((2, 5, 40, 2000, 300) * 3, 1):
        assert blamed(model, rows(n_rows, seed)) is None
    assert blamed(model, rows(500, 99) * (100, 1, 1)) == ["x0"]


@pytest.mark.parametrize("fault", ["shuffled", "negated"])
def test_a_column_that_no_longer_goes_with_the_others_is_held_and_a_free_one_passes(fault):
    def rows(seed, broken=None):
        random = np.random.default_rng(seed)
        cells = random.normal(size=(1500, 5))
        cells[:, :4] += 1.5 * random.normal(size=(1500, 1))
        if broken is not None:
            column = cells[:, broken]
            cells[:, broken] = random.permutation(column) if fault == "shuffled" else -column
        return cells

    model = birchdisk.cluster(rows(0), k=4).model
    assert blamed(model, rows(1)) is blamed(model, rows(1, 4)) is None
    assert blamed(model, rows(1, 2)) == ["x2"]


@pytest.mark.parametrize(("value", "share"), [(9999, 0.09), (-999, 0.4), (-50, 0.2)])
def test_a_new_sentinel_is_held_and_a_group_around_that_value_is_not(model, value, share):
    rows, n_rows = shop(600, 1), round(600 * share)
    rows[:n_rows, 1] += value
    assert blamed(model, rows) is None
    rows[:n_rows, 1] = value
    assert blamed(model, rows) == ["x1"]


def test_a_known_spike_may_grow_and_a_new_group_may_have_one_price():
    def rows(seed, n_free):
        return np.c_[shop(1000, seed), (np.arange(1000) >= n_free) * (50 + shop(1000, 9)[:, 2])]

    model, product = birchdisk.cluster(rows(0, 300), k=8).model, rows(1, 300)
    product[-100:, 0], product[-100:, 3] = product[-100:, 0] + 200, 400
    assert blamed(model, rows(1, 400)) is blamed(model, product) is None


def test_usual_values_in_a_new_combination_blame_both_columns():
    noise = np.random.default_rng(0).normal(size=(1200, 2))
    model = birchdisk.cluster(noise + np.tile([[0, 0], [100, 100]], (600, 1)), k=2).model
    assert blamed(model, noise + np.tile([[0, 100], [100, 0]], (600, 1))) == ["x0", "x1"]


def test_a_new_code_next_to_the_known_ones_is_no_sentinel():
    def with_plans(seed, *plans):
        return np.c_[shop(1000, seed), np.random.default_rng(seed).choice(plans, 1000)]

    model = birchdisk.cluster(with_plans(0, 10, 20, 50), k=4).model
    assert blamed(model, with_plans(1, *[10, 20, 50] * 2, 100)) is None
    assert blamed(model, with_plans(1, *[10, 20, 50] * 2, 9999)) == ["x3"]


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


def test_thinning_keeps_the_rows_shares_and_enough_of_the_newest_file():
    size = sample_size(1)
    sample = as_sample(np.zeros((size, 1)), 0, 1000.0).joined(as_sample(np.ones((size, 1)), 1))
    kept = thinned(sample)
    assert len(kept) == size and np.count_nonzero(kept.files) > 100
    assert np.bincount(kept.files, kept.counts) == pytest.approx([1000 * size, size], rel=0.02)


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


def in_cents(rows, share=1.0):
    rows[: int(share * len(rows)), 0] *= 100
    return rows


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
    result = night(1, in_cents(shop(1000, 1), 0.4), k=4)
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
    with pytest.raises(DriftError, match=r"x0 is -999 in 10% of the rows"):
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


def test_a_column_gone_constant_is_held_though_a_cluster_has_that_value():
    def with_tips(seed):
        random, rows = np.random.default_rng(seed), shop(2000, seed)
        return np.c_[rows, (random.random(2000) < 0.7) * random.normal(50, 2, 2000)]

    model = birchdisk.cluster(with_tips(0), k=8).model
    assert blamed(model, with_tips(1)) is None
    assert blamed(model, with_tips(1) * [1, 1, 1, 0]) == ["x3"]


def with_files(model, *files):
    """The model, as if it had been fitted to these files."""
    samples = (as_sample(rows, number) for number, rows in enumerate(files))
    return replace(model, sample=reduce(RowSample.joined, samples))


@pytest.mark.parametrize(("n_files", "odd"), [(3, 1), (8, 1), (8, 7)])
def test_one_odd_earlier_file_excuses_no_other(model, n_files, odd):
    files = [shop(500, seed) for seed in range(n_files)]
    files[odd][:, 2] = 3
    model = with_files(model, *files)
    assert blamed(model, shop(1000, 20)) is None
    assert blamed(model, shop(1000, 20) * [1, 1, 0.4]) == ["x2"]
    assert blamed(model, shop(1000, 20) * [1, 1, 0] + [0, 0, 3]) == ["x2"]


@pytest.mark.parametrize(("n_each", "n_rows"), [(1, 500), (24, 13)], ids=["daily", "hourly"])
def test_a_file_passes_if_it_is_like_those_of_earlier_weekends(model, n_each, n_rows):
    factors = np.repeat([[1, 1, 0.4 if day in (2, 9) else 1] for day in range(14)], n_each, axis=0)
    model = with_files(model, *(shop(n_rows, seed) * own for seed, own in enumerate(factors)))
    assert blamed(model, shop(1000, 999) * [1, 1, 0.4]) is None
    assert blamed(model, shop(1000, 999) * [1, 1, 0.01]) == ["x2"]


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


@pytest.mark.parametrize("partitions", ["aaaaaaaaa", "abcdefghi"])
@pytest.mark.parametrize(("factor", "n_held"), [(1, 0), (100, 7)])
def test_tiny_files_are_judged_together_and_apart_from_a_large_one(
    model, partitions, factor, n_held
):
    files = [shop(2000, 0), *(shop(2, seed) * [factor, 1, 1] for seed in range(8))]
    files[8] = shop(2, 0)
    gate = Gate(model, 0.5, {}, ONE_THREAD)
    for name in sorted(set(partitions)):
        paths = {at: str(at) for at, own in enumerate(partitions) if own == name}
        gate.add(name, reduce(RowSample.joined, (as_sample(files[at], at) for at in paths)), paths)
    held = [path for misfit in gate.misfits() for path in misfit.paths]
    assert held == list("12345678")[:n_held]


def test_a_broken_column_is_held_in_a_small_file(model):
    assert blamed(model, shop(5, 1) * [100, 1, 1]) == ["x0"]
    assert all(blamed(model, shop(150, seed)[:, [0, 2, 1]].copy()) for seed in range(10))


def test_rows_count_by_their_weight_too_and_the_weight_is_a_column(nightly):
    _, night = nightly
    with pytest.raises(DriftError, match=r"by weight, 99\.1% are outliers"):
        night(1, in_cents(shop(1000, 1), 0.1), np.where(np.arange(1000) < 100, 1000, 1))
    with pytest.raises(DriftError, match="the weight is mostly 100, where the model has 1"):
        night(1, shop(1000, 1), 100)


def test_each_of_many_numbered_columns_is_judged():
    centers = np.random.default_rng(0).uniform(10, 14, (4, 200))

    def rows(seed, segments=(0, 1, 2, 3)):
        random = np.random.default_rng(seed)
        return centers[random.choice(segments, 600)] + random.normal(size=(600, 200))

    model = birchdisk.cluster(rows(0), k=4).model
    assert blamed(model, rows(1)) is blamed(model, rows(1, [0, 0, 0, 1])) is None
    stuck, scaled = rows(1), rows(1)
    stuck[:, 150], scaled[:, 7] = stuck[:, 150].mean(), 0.7 * scaled[:, 7]
    assert (blamed(model, stuck), blamed(model, scaled)) == (["x150"], ["x7"])


def test_vectors_that_are_zero_shrunk_or_all_one_are_held():
    topics = np.random.default_rng(0).normal(size=(4, 96))
    rows = topics[np.arange(1200) % 4] + np.random.default_rng(1).normal(size=(1200, 96))
    model, new = birchdisk.cluster(rows[:900], k=4, method="kmeans").model, rows[900:]
    assert blamed(model, new) is None
    assert None not in [blamed(model, one) for one in (0 * new, new / 10, new[[0] * 300])]
