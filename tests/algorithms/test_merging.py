from unittest.mock import Mock

import numpy as np
import pytest

from birchdisk.algorithms import merging
from birchdisk.algorithms.kmeans import pooled_all
from birchdisk.algorithms.merging import merge_cheapest
from birchdisk.data.cf_table import CFTable
from birchdisk.system.threads import ONE_THREAD


def test_merging_rejoins_the_pieces_of_groups_under_the_heaviest():
    random = np.random.default_rng(0)
    group = np.repeat(np.arange(20), [1, 1, 2, 4] * 5)
    means = 30 * random.normal(size=(20, 6))[group] + random.normal(size=(40, 6))
    pieces = CFTable.of(means, random.uniform(50, 100, 40), 1.0)
    pieces.weight[np.searchsorted(group, np.arange(20))] = 1000
    merged, survivors = merge_cheapest(pieces, 20, 2, ONE_THREAD)
    assert np.array_equal(survivors, np.searchsorted(group, np.arange(20)))
    assert merged.weight == pytest.approx(np.bincount(group, pieces.weight))
    assert pooled_all(merged).table == pytest.approx(pooled_all(pieces).table)


def test_merging_by_several_halvings_finds_groups_of_any_size():
    random = np.random.default_rng(0)
    group = np.repeat(np.arange(12), [1, 2, 9, 40] * 3)
    means = 30 * random.normal(size=(12, 6))[group] + random.normal(size=(len(group), 6))
    merged, survivors = merge_cheapest(CFTable.of(means), 12, 1, ONE_THREAD)
    assert np.array_equal(group[survivors], np.arange(12))
    assert np.array_equal(merged.weight, np.bincount(group))


def test_a_star_of_light_clusters_merges_in_few_rounds(monkeypatch):
    rounds = Mock(wraps=merging.pooled)
    monkeypatch.setattr(merging, "pooled", rounds)
    star = CFTable.of(np.vstack([np.zeros(200), np.eye(200)]), [100] + [1] * 200)
    merged, _ = merge_cheapest(star, 50, 1, ONE_THREAD)
    assert (len(merged), merged.weight.sum()) == (50, 300) and rounds.call_count < 20


def test_identical_clusters_merge_down_to_k():
    assert len(merge_cheapest(CFTable.of(np.ones((60, 3))), 30, 1, ONE_THREAD)[0]) == 30


@pytest.mark.parametrize(("most_bias", "largest"), [(1, 200), (2, 100)])
def test_a_bias_favors_small_merges_but_spares_rare_far_clusters(most_bias, largest):
    means = np.array([[0.0], [1], [100], [102.5], [1000], [1050]])
    clusters = CFTable.of(means, [100, 100, 20, 20, 1, 1])
    merged, _ = merge_cheapest(clusters, 5, most_bias, ONE_THREAD)
    assert merged.weight.max() == largest and list(merged.weight[-2:]) == [1, 1]
