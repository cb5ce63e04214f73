"""Which samples the gate finds unlike a model, and which features it blames."""

from dataclasses import replace
from functools import reduce

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import birchdisk
from birchdisk.algorithms.ranks import Column, Ranking
from birchdisk.data.row_sample import RowSample, sample_size
from birchdisk.nightly.gate import Gate
from birchdisk.nightly.sampling import thinned
from birchdisk.system.threads import ONE_THREAD
from tests.support.embeddings import near, topics
from tests.support.shop import in_cents, shop

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def as_sample(rows, files=0, counts=1.0):
    n_rows = len(rows)
    return RowSample(rows, np.ones(n_rows), np.full(n_rows, counts), np.full(n_rows, files))


def blamed(model, rows):
    """The features that the gate blames, or None if the rows pass."""
    gate = Gate(model, 0.5, {}, ONE_THREAD)
    gate.add("day=1", as_sample(rows), {0: "a"})
    return found[0].features if (found := gate.misfits()) else None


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

    found = Ranking(column([0.5, 0.3, 0.2], 0)).gap(column(random.dirichlet([1, 1, 1]), share))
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


@pytest.mark.parametrize(("value", "share"), [(9999, 0.05), (-999, 0.4), (-50, 0.2)])
def test_a_new_sentinel_is_held_and_a_group_around_that_value_is_not(model, value, share):
    rows, n_rows = shop(600, 1), round(600 * share)
    rows[:n_rows, 1] += value
    assert blamed(model, rows) is None
    rows[:n_rows, 1] = value
    assert blamed(model, rows) == ["x1"]


@pytest.mark.parametrize("spread", [1, 10])
def test_a_group_that_differs_in_one_column_passes(model, spread):
    rows = shop(2000, 1)
    rows[:200, 1] = np.random.default_rng(0).normal(80, spread, 200)
    assert blamed(model, rows) is None


def test_a_sentinel_is_held_though_the_model_has_taken_in_a_few():
    old, new = shop(3000, 0), shop(1000, 1)
    old[:5, 0] = new[:200, 0] = old[:, 0].min() - 10
    assert blamed(birchdisk.cluster(old, k=4, scale="standard").model, new) == ["x0"]


def test_gaps_do_not_shorten_a_long_vector():
    rows = 100 + topics(1500, width=100)[0]
    model = birchdisk.cluster(rows[:1000], k=4, method="kmeans", missing="mean").model
    rows[1000:1100, :5] = np.nan
    assert blamed(model, rows[1000:]) is None


def test_a_rare_flag_may_become_commoner():
    def rows(seed, share):
        return np.c_[shop(2000, seed), np.arange(2000) < 2000 * share]

    model = birchdisk.cluster(rows(0, 0.004), k=4).model
    assert blamed(model, rows(1, 0.04)) is blamed(model, rows(1, 0.1)) is None


@pytest.mark.parametrize("has_complete_rows", [True, False])
def test_a_sentinel_is_held_in_rows_that_lack_another_cell(has_complete_rows):
    def rows(seed):
        cells = np.c_[shop(2000, seed), shop(2000, seed + 9)[:, 0]]
        cells[:600, 2] = np.nan
        cells[2000 if has_complete_rows else 600 :, 3] = np.nan
        return cells

    model, night = birchdisk.cluster(rows(0), k=4).model, rows(1)
    assert blamed(model, night) is None
    night[:600, 0] = -999
    assert blamed(model, night) == ["x0"]


@pytest.mark.parametrize("share", [0.05, 0.3])
def test_a_unit_that_changed_in_part_of_a_file_is_held(model, share):
    assert blamed(model, in_cents(shop(1000, 1), share)) == ["x0"]


@pytest.mark.parametrize("fault", [lambda cells: -999, lambda cells: 100 * cells])
def test_two_columns_that_are_broken_in_the_same_rows_are_no_new_group(model, fault):
    rows = shop(1000, 1)
    rows[:150, :2] = fault(rows[:150, :2])
    assert sorted(blamed(model, rows)) == ["x0", "x1"]


@pytest.mark.parametrize("center", [(100, 22, 9), (170, 30, 3), (-50, -20, 30)])
def test_a_new_group_of_two_fifths_passes(model, center):
    rows = shop(1000, 1)
    rows[:400] = center + np.random.default_rng(0).normal(size=(400, 3)) * [12, 3, 1.5]
    assert blamed(model, rows) is None


def test_a_shuffle_is_held_and_a_bad_day_is_not_among_columns_with_one_long_tail():
    def delays(seed, mean=10):
        random = np.random.default_rng(seed)
        departure = random.exponential(5 * mean, 900) * (random.random(900) < 0.2)
        return np.c_[shop(900, seed), departure, departure + random.normal(0, mean, 900)]

    model, rows = birchdisk.cluster(delays(0), k=6, scale="standard").model, delays(1)
    assert blamed(model, rows) is blamed(model, delays(2, mean=14)) is None
    marked = delays(3)
    marked[:90, 4] = -45
    assert blamed(model, marked) == ["x4"]
    rows[:, 4] = np.roll(rows[:, 4], 1)
    assert "x4" in blamed(model, rows)


def test_places_at_zero_latitude_and_longitude_are_held_and_a_new_city_is_not():
    def places(seed):
        random = np.random.default_rng(seed)
        return random.choice([(48.8, 2.3), (52.5, 13.4)], 900) + random.normal(0, 0.1, (900, 2))

    model, rows = birchdisk.cluster(places(0), k=2, metric="haversine").model, places(1)
    rows[:200] += (-7, -6)
    assert blamed(model, rows) is None
    rows[:200] = 0
    assert blamed(model, rows)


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


def test_thinning_keeps_the_rows_shares_and_enough_of_the_newest_file():
    size = sample_size(1)
    sample = as_sample(np.zeros((size, 1)), 0, 1000.0).joined(as_sample(np.ones((size, 1)), 1))
    kept = thinned(sample)
    assert len(kept) == size and np.count_nonzero(kept.files) > 100
    assert np.bincount(kept.files, kept.counts) == pytest.approx([1000 * size, size], rel=0.02)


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
    centers = np.random.default_rng(0).normal(size=(4, 96))
    rows = centers[np.arange(1200) % 4] + np.random.default_rng(1).normal(size=(1200, 96))
    model, new = birchdisk.cluster(rows[:900], k=4, method="kmeans").model, rows[900:]
    assert blamed(model, new) is None
    assert blamed(model, new * (np.arange(300) >= 30)[:, None]) == ["the vectors' length"]
    assert None not in [blamed(model, one) for one in (0 * new, new / 10, new[[0] * 300])]


@pytest.mark.parametrize("n_days", [14, 365])
def test_a_date_may_go_on_growing_but_not_jump(n_days):
    days = np.random.default_rng(0).uniform(20_365 - n_days, 20_365, 4000)
    frame = pd.DataFrame(shop(4000, 0), columns=[*"abc"]).assign(t=pd.to_datetime(days, unit="D"))
    model, new = birchdisk.cluster(frame, k=4, include="t").model, shop(500, 1)
    assert blamed(model, np.c_[new, np.linspace(20_365, 20_366, 500)]) is None
    assert blamed(model, np.c_[new, np.linspace(0, 1, 500)]) == ["t"]


def test_a_date_does_not_hide_vectors_of_another_model():
    def frame(vectors, days):
        return pd.DataFrame(vectors).add_prefix("x").assign(t=pd.to_datetime(days, unit="D"))

    rows, days = topics(1500, width=96)[0], np.linspace(20_000, 20_000.3, 1500)
    model = birchdisk.cluster(frame(rows[:1000], days[:1000]), k=4, include="t", scale="none").model
    foreign = near(rows[1000:], 0.9)
    assert blamed(model, np.c_[rows[1000:], days[1000:]]) is None
    assert blamed(model, np.c_[foreign, days[1000:]]) == []


@pytest.mark.parametrize("width", [32, 96])
def test_normalized_vectors_are_held_if_some_have_another_length(width):
    rows = topics(1500, width=width)[0]
    rows[:5] = 0
    model, new = birchdisk.cluster(pd.DataFrame({"e": [*rows[:1000]]}), k=4).model, rows[1000:]
    is_broken = np.arange(500)[:, None] < 50
    halved = new * (np.arange(width) < width // 2)
    assert blamed(model, new.round(2)) is None
    assert None not in [blamed(model, np.where(is_broken, one, new)) for one in (0 * new, halved)]
    assert blamed(model, np.where(is_broken, 3 * new, new)) == ["the vectors' length"]
