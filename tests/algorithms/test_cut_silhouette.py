import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from birchdisk.algorithms.cut_silhouette import CutSilhouette, _above_best_cut
from birchdisk.data.cf_table import CFTable
from birchdisk.system.threads import ONE_THREAD

SEEDS = st.integers(0, 2**32 - 1)


def criterion_for(rows):
    return CutSilhouette(CFTable.of(rows), 0, ONE_THREAD)


def groups_in_a_row(seed):
    truth = np.arange(300, dtype=np.int32) % 3
    return np.random.default_rng(seed).normal(size=(300, 3)) + np.outer(truth, [15, 0, 0]), truth


@given(SEEDS)
def test_the_groups_score_more_than_any_merged_or_split(seed):
    rows, truth = groups_in_a_row(seed)
    criterion = criterion_for(rows)
    merged, split = np.minimum(truth, 1), np.where((truth == 0) & (rows[:, 1] > 0), 3, truth)
    assert criterion.score(truth) > max(criterion.score(merged), criterion.score(split))
    assert criterion.beats_chance(truth)
    assert criterion.score(0 * truth) == 0 and not criterion.beats_chance(0 * truth)


@pytest.mark.parametrize("unit", [1e-100, 1e100])
def test_the_units_and_the_clusters_numbers_change_nothing(unit):
    rows, truth = groups_in_a_row(0)
    moved = criterion_for((rows + 1000) * unit).score(7 - 3 * truth)
    assert moved == pytest.approx(criterion_for(rows).score(truth), abs=1e-3)


def test_rings_score_more_than_halves_of_them():
    random = np.random.default_rng(0)
    truth, angles = np.arange(1000, dtype=np.int32) % 2, random.uniform(0, 2 * np.pi, 1000)
    rows = (
        np.c_[np.cos(angles), np.sin(angles)] * (1 + truth + random.normal(0, 0.05, 1000))[:, None]
    )
    criterion = criterion_for(rows)
    assert criterion.score(truth) > 0.4 > criterion.score((rows[:, 0] > 0).astype(np.int32))


@given(SEEDS)
def test_each_threshold_leaves_the_least_squared_error(seed):
    random = np.random.default_rng(seed)
    heights, weights = random.normal(size=30), random.uniform(1, 9, 30)
    labels = np.arange(30, dtype=np.int32) % 3

    def error(own, is_above):
        halves = own & is_above, own & ~is_above
        return sum(
            weights[one].sum() * np.cov(heights[one], aweights=weights[one], ddof=0)
            for one in halves
        )

    found = _above_best_cut(heights, weights, labels)
    for own in labels == np.arange(3)[:, None]:
        least = min(error(own, heights > cut) for cut in np.sort(heights[own])[:-1])
        assert error(own, found) == pytest.approx(least)
