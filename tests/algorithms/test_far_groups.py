import numpy as np
import pytest

from birchdisk.algorithms import far_groups
from birchdisk.algorithms.kmeans_solvers import solve_kmeans
from birchdisk.data.cf_table import CFTable
from birchdisk.system.threads import ONE_THREAD


def three_groups(n_rows, gap=12):
    noise = np.random.default_rng(0).normal(size=(n_rows, 3))
    return gap * np.eye(3)[np.arange(n_rows) % 3] + noise


def divided(rows, k, weights=1.0):
    return far_groups.set_aside_far_groups(CFTable.of(rows, weights), k, ONE_THREAD)


def with_room(division, k):
    clusters = solve_kmeans(division.rest, k, 0, ONE_THREAD, None, 2e9)
    return far_groups.make_room(division, clusters, k, ONE_THREAD)


def test_ordinary_groups_all_stay():
    division = divided(three_groups(600), 3)
    assert len(division.rest) == 600 and not len(division.far_groups)


def test_sentinels_in_some_percent_of_each_column_take_no_cluster():
    rows = three_groups(1800)
    rows[:60, 0] = rows[60:111, 1] = -9999
    division = divided(rows, 3)
    assert np.array_equal(division.rest.mean, rows[111:])
    assert division.far_groups.weight.tolist() == [60, 51]


def test_a_far_group_that_is_not_rare_keeps_its_cluster():
    rows = three_groups(900)
    rows[:90, 0] = -9999
    division = divided(rows, 4)
    assert len(division.rest) == 900 and not len(division.far_groups)


@pytest.mark.parametrize(("gap", "k"), [(3, 3), (12, 3), (12, 4)])
def test_room_is_made_by_joining_the_parts_of_one_group_and_never_two_groups(gap, k):
    rows = three_groups(3000, gap)
    rows[:30] = -999
    clusters = with_room(divided(rows, k), k)
    assert len(clusters) == 3 and clusters.weight == pytest.approx(990, rel=0.05)


def test_many_far_groups_leave_most_clusters_to_a_cloud():
    rows = np.random.default_rng(0).normal(size=(3000, 6))
    rows[np.arange(90), np.arange(90) % 6] = -999
    division = divided(rows, 6)
    assert len(division.far_groups) == 6
    assert len(with_room(division, 6)) == 4


def test_strays_that_would_gain_less_than_a_merge_costs_get_no_cluster():
    rows = np.random.default_rng(0).normal(size=(3000, 2))
    rows[0] = 12
    division = divided(rows, 4)
    assert division.far_groups.weight.tolist() == [1] and len(with_room(division, 4)) == 4


@pytest.mark.parametrize(("k", "n_kept"), [(5, 102), (2, 2)])
def test_heavy_rows_make_the_others_rare_only_if_they_could_fill_the_clusters(k, n_kept):
    rows = three_groups(102) + 99 * (np.arange(102) > 1)[:, None]
    assert len(divided(rows, k, np.r_[1e5, 1e5, np.ones(100)]).rest) == n_kept
