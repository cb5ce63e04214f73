"""Loops that threads share give what one thread gives, on tables large enough to be divided."""

import numpy as np
import pytest

from birchdisk.algorithms.merging import merge_cheapest
from birchdisk.algorithms.outliers import flag_outliers, flag_sparse
from birchdisk.algorithms.tree import CFTree
from birchdisk.algorithms.tree_shape import TreeShape
from birchdisk.data.cf_table import CFTable
from birchdisk.system.threads import ONE_THREAD, ThreadPool

N_ROWS, WIDTH, N_NOISY, N_GROUPED = 3000, 64, 100, 20


@pytest.fixture(scope="module")
def features():
    """A cloud, whose first rows are far noise, and the next few a small far group."""
    rows = np.random.default_rng(0).normal(size=(N_ROWS, WIDTH))
    rows[:N_NOISY] *= 300
    rows[N_NOISY : N_NOISY + N_GROUPED] = 8 * rows[N_NOISY : N_NOISY + N_GROUPED] + 3000
    return CFTable.of(rows)


def on_any_threads(compute):
    with ThreadPool(4) as threads:
        found = compute(threads)
    assert np.array_equal(found, compute(ONE_THREAD))
    return found


def test_noise_is_sparse_and_outlying_and_a_small_group_only_sparse(features):
    order, heavy = np.arange(N_ROWS, dtype=np.int32), CFTable(features.table.copy())
    heavy.weight[N_NOISY + N_GROUPED :: 10] = 20  # so that a row cannot fill its own neighborhood
    sparse = on_any_threads(lambda threads: flag_sparse(heavy, order, 1.0, threads))
    assert np.flatnonzero(sparse).tolist() == list(range(N_NOISY + N_GROUPED))
    outlying = on_any_threads(lambda threads: flag_outliers(features, N_ROWS, 1.0, threads))
    assert np.flatnonzero(outlying).tolist() == list(range(N_NOISY))


def test_a_rebuild_merges_the_same_entries(features):
    def rebuilt(threads):
        tree = CFTree(TreeShape(WIDTH, 2 * N_ROWS))
        tree.insert(CFTable(features.table.copy()))
        tree.rebuild(threads=threads)
        return tree.entries().table

    assert len(on_any_threads(rebuilt)) < 0.8 * N_ROWS


def test_wards_method_merges_the_same_clusters(features):
    merged = on_any_threads(lambda threads: merge_cheapest(features, 1000, 2, threads)[0].table)
    assert len(merged) == 1000
