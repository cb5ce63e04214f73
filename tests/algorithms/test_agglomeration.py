from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from birchdisk import kernels
from birchdisk.algorithms.agglomeration import Dendrogram
from birchdisk.algorithms.kmeans import pooled
from birchdisk.data.cf_table import CFTable
from tests.support import reference
from tests.support.tables import same_partition


def measure_of(method):
    return kernels.features.D4 if method == "ward" else kernels.features.D2


@given(
    st.integers(0, 1000), st.integers(1, 12), st.sampled_from([("ward", "d4"), ("average", "d2")])
)
def test_agglomeration_equals_merging_the_closest_pair_again_and_again(seed, k, method):
    rows = np.random.default_rng(seed).normal(size=(30, 2))
    owner = (np.arange(30) % 12).astype(np.int32)
    found = Dendrogram(pooled(CFTable.of(rows), owner, 12), measure_of(method[0])).cut_to(k)[owner]
    while len(set(owner)) > k:
        a, b = min(
            combinations(set(owner), 2),
            key=lambda pair: reference.measure(method[1], *(rows[owner == one] for one in pair)),
        )
        owner[owner == b] = a
    assert same_partition(found, owner)


@pytest.mark.parametrize("method", ["ward", "average"])
def test_no_cluster_exceeds_the_diameter(method):
    features = CFTable.of(np.random.default_rng(0).normal(size=(500, 3)))
    labels = Dendrogram(features, measure_of(method)).cut_at(1.5)
    clusters = pooled(features, labels, labels.max() + 1)
    assert 1.3 < clusters.diameter.max() <= 1.5


def test_ties_do_not_trap_the_chain():
    grid = CFTable.of([(x, y) for x in range(6) for y in range(6)] * 2)
    assert len(set(Dendrogram(grid).cut_to(4))) == 4
