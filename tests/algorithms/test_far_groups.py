import numpy as np
import pytest

from birchdisk.algorithms import far_groups
from birchdisk.algorithms.kmeans_solvers import kmeans_solvers
from birchdisk.data.cf_table import CFTable
from birchdisk.system.threads import ONE_THREAD


def three_groups(n_rows, gap=12):
    noise = np.random.default_rng(0).normal(size=(n_rows, 3))
    return gap * np.eye(3)[np.arange(n_rows) % 3] + noise


def divided(rows, k):
    def solve(features):
        return kmeans_solvers(features, 0, ONE_THREAD, None, 2e10)[0](k)

    features = CFTable.of(rows)
    return far_groups.set_aside_far_groups(
        features, solve(features), solve, far_groups.RARE_SHARE, ONE_THREAD
    )


def test_ordinary_groups_all_stay():
    division = divided(three_groups(600), 3)
    assert len(division.rest) == 600 and not len(division.far_groups)


def test_sentinels_in_some_percent_of_each_column_take_no_cluster():
    rows = three_groups(1800)
    rows[:60, 0] = rows[60:111, 1] = -9999
    division = divided(rows, 3)
    assert np.array_equal(division.rest.mean, rows[111:])
    assert division.far_groups.weight.tolist() == [60, 51]
    assert division.clusters.weight.tolist() == [563] * 3


def test_a_far_group_that_is_not_rare_keeps_its_cluster():
    rows = three_groups(900)
    rows[:90, 0] = -9999
    division = divided(rows, 4)
    assert 90 in division.clusters.weight and not len(division.far_groups)


@pytest.mark.parametrize(("gap", "k"), [(3, 3), (12, 3), (12, 4)])
def test_room_is_made_by_joining_the_parts_of_one_group_and_never_two_groups(gap, k):
    rows = three_groups(3000, gap)
    rows[:30] = -999
    clusters = far_groups.make_room(divided(rows, k), k, ONE_THREAD)
    assert len(clusters) == 3 and clusters.weight == pytest.approx(990, rel=0.05)


def test_many_far_groups_leave_most_clusters_to_a_cloud():
    rows = np.random.default_rng(0).normal(size=(3000, 6))
    rows[np.arange(90), np.arange(90) % 6] = -999
    division = divided(rows, 6)
    assert len(division.far_groups) == 6
    assert len(far_groups.make_room(division, 6, ONE_THREAD)) == 5


def test_a_common_sentinel_is_set_aside_and_a_flag_is_not():
    rows = np.c_[three_groups(1000), np.arange(1000) % 10 == 0]
    rows[:120, 1] = -999
    rest, groups = far_groups.set_aside_sentinels(CFTable.of(rows))
    assert np.array_equal(rest.mean, rows[120:]) and groups.weight.tolist() == [120]


@pytest.mark.parametrize(("k", "excess"), [(5, 1900), (2, 0)])
def test_heavy_rows_are_not_counted_unless_they_could_fill_the_clusters(k, excess):
    features = CFTable.of(three_groups(102), np.r_[1000, 1000, np.ones(100)])
    assert far_groups.excess_of_heavy_rows(features, k) == excess
