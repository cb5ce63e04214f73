"""The density hierarchy, against SciPy's spanning tree, scikit-learn's HDBSCAN and brute force."""

from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial.distance import cdist
from sklearn.cluster import HDBSCAN

from birchdisk.algorithms.hierarchy import Hierarchy
from birchdisk.algorithms.reachability import neighborhoods, spanning_tree
from birchdisk.data.cf_table import CFTable
from birchdisk.system.threads import ONE_THREAD
from tests.support.tables import same_partition

seeds = st.integers(0, 2**32 - 1)


def clumps(seed, n=120, width=2):
    random = np.random.default_rng(seed)
    return random.uniform(0, 25, (6, width))[random.integers(6, size=n)] + random.normal(
        size=(n, width)
    )


def single_linkage(rows, weights, least_size):
    features = CFTable.of(rows, weights)
    tree = spanning_tree(features, np.full(len(rows), 1e-9), dimension=2)
    return Hierarchy.of(tree, features.weight, least_size, contrast=0.0)


def labels_of(hierarchy, chosen):
    return hierarchy.owners(chosen)[hierarchy.homes]


@given(seeds, st.integers(1, 5))
def test_the_spanning_tree_is_the_shortest(seed, width):
    random, rows = np.random.default_rng(seed), clumps(seed, 60, width)
    features, cores = CFTable.of(rows, 2, random.random(60)), random.uniform(0.1, 2, 60)
    radii, dimension = features.radius, max(width, 2)
    along = (cdist(rows, rows) - np.add.outer(radii, radii) / dimension**0.5).clip(0)
    gaps = np.sqrt(along**2 + np.add.outer(radii**2, radii**2) * (1 - 2 / dimension))
    reachability = np.maximum(gaps, np.maximum.outer(cores, cores))
    tree = spanning_tree(features, cores, width)
    assert tree.lengths == pytest.approx(np.sort(minimum_spanning_tree(reachability).data))
    assert tree.lengths == pytest.approx(reachability[tuple(tree.ends.T)])


@given(seeds, st.integers(3, 20))
def test_single_rows_get_the_clusters_and_the_noise_of_hdbscan(seed, least_size):
    rows = clumps(seed)
    expected = HDBSCAN(least_size, min_samples=1, copy=True).fit_predict(rows)
    hierarchy = single_linkage(rows, 1, least_size)
    found = labels_of(hierarchy, hierarchy.most_persistent())
    if (expected < 0).all():
        assert hierarchy.n_leaves == 1
    else:
        assert same_partition(found, expected) and ((found < 0) == (expected < 0)).all()


@given(seeds)
def test_a_weight_counts_as_that_many_rows(seed):
    rows, weights = clumps(seed), np.random.default_rng(seed).integers(1, 5, 120)
    weighted, repeated = (
        single_linkage(rows, weights, 20),
        single_linkage(rows.repeat(weights, 0), 1, 20),
    )
    assert np.sort(weighted.persistence) == pytest.approx(np.sort(repeated.persistence))


@given(seeds, st.integers(2, 5))
def test_k_clusters_have_the_most_persistence_of_any_k(seed, k):
    hierarchy = single_linkage(clumps(seed), 1, 10)
    n_nodes, k = len(hierarchy.parents), min(k, hierarchy.n_leaves)

    def are_apart(nodes):
        owners = hierarchy.owners(np.isin(np.arange(n_nodes), nodes))
        return (owners[list(nodes)] == nodes).all()

    choices = filter(are_apart, combinations(range(n_nodes), k))
    best = max(hierarchy.persistence[list(nodes)].sum() for nodes in choices)
    chosen = np.flatnonzero(hierarchy.most_persistent_k(k))
    assert len(chosen) == k and are_apart(chosen)
    assert hierarchy.persistence[chosen].sum() == pytest.approx(best)


@pytest.mark.parametrize("dimension", [1, 2, 3])
def test_a_core_distance_is_about_that_of_the_row_of_that_rank(dimension):
    rows = np.zeros((1500, 4))
    rows[:, :dimension] = np.random.default_rng(0).random((1500, dimension))
    near = neighborhoods(CFTable.of(rows), 15, ONE_THREAD)
    ranked = np.sort(cdist(rows, rows))
    assert ((ranked[:, 14] <= near.cores * 1.0001) & (near.cores <= ranked[:, 15])).all()
    assert near.spacings == pytest.approx(ranked[:, 1])
    assert near.dimension == pytest.approx(dimension, rel=0.15)
