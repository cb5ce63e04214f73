"""Outliers, rare far groups and the automatic k, on data as untidy as real tables are."""

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

import birchdisk
from tests.support.tables import labels


@pytest.fixture
def run(tmp_path):
    def cluster(rows, **options):
        np.save(tmp_path / "in.npy", rows)
        return birchdisk.cluster(tmp_path / "in.npy", tmp_path / "out", overwrite=True, **options)

    return cluster


@pytest.fixture
def random():
    return np.random.default_rng(0)


def groups(random, n_rows, gap=12):
    truth = np.arange(n_rows) % 3
    return gap * np.eye(3)[truth] + random.normal(size=(n_rows, 3)), truth


@pytest.mark.parametrize("n_rows", [90, 1500, 9000])
def test_strays_take_no_cluster_at_any_size_of_file(run, random, n_rows):
    rows, truth = groups(random, n_rows)
    out = run(np.vstack([rows, random.uniform(-900, 900, (5, 3))]), k=3).output
    assert adjusted_rand_score(truth, labels(out)[:n_rows]) == 1
    assert labels(out, "outlier")[n_rows:].all()


@pytest.mark.parametrize("method", ["kmeans", "ward"])
@pytest.mark.parametrize(("k", "n_own"), [(3, 0), (4, 1), (5, 2), ("auto", 2)])
def test_far_groups_get_only_the_clusters_that_real_groups_can_spare(run, random, k, n_own, method):
    rows, truth = groups(random, 1800)
    rows[:25, 0], rows[25:40, 2] = 87_654, -7654  # not written as sentinels are
    out = run(rows, k=k, method=method).output
    found, flagged = labels(out), labels(out, "outlier")
    assert adjusted_rand_score(truth[40:], found[40:]) == 1
    assert len(set(found[:40]) - set(found[40:])) == n_own
    assert flagged[:25].all() == (n_own < 1) and flagged[25:40].all() == (n_own < 2)


def test_scattered_far_rows_are_flagged_though_they_get_a_cluster(run, random):
    rows = np.vstack([groups(random, 3000)[0], random.uniform(-300, 300, (30, 3))])
    assert labels(run(rows, k=6, outliers="include").output, "outlier")[3000:].mean() > 0.8


def test_included_outliers_take_clusters_as_in_k_means(run, random):
    rows, _ = groups(random, 900)
    rows[:12] = -999
    found = labels(run(rows, k=3, outliers="include").output)
    assert found[0] not in found[12:]


@pytest.mark.parametrize(("share", "k"), [(0.01, 3), (0.01, "auto"), (0.06, 3)])
def test_wide_groups_beside_a_tight_majority_are_not_flagged(run, random, share, k):
    truth = random.choice(3, 12_000, p=[1 - 2 * share, share, share])
    rows = (
        90 * np.eye(3)[truth] + random.normal(size=(12_000, 3)) * np.where(truth, 9, 0.01)[:, None]
    )
    rows[0], truth[0] = [90, -60, -60], 0
    out = run(rows, k=k).output
    flagged = labels(out, "outlier")
    assert adjusted_rand_score(truth, labels(out)) > 0.99
    assert flagged[truth > 0].mean() < 0.02 and flagged[0]


@pytest.mark.parametrize(("shape", "share"), [((20_000, 1), 0.08), ((5000, 3), 0.1)])
def test_mostly_zeros_give_readable_segments_and_few_outliers(run, random, shape, share):
    result = run(random.exponential(size=(shape[0], 3)) * (random.random(shape) < share))
    assert result.n_clusters == 8 and not result.report["k_choice"]["structure"]
    assert result.report["rows"]["outliers"] < 100


def test_a_long_tail_is_not_set_aside_piece_by_piece(run, random):
    rows = random.lognormal(0, 1.5, (12_000, 1))
    result = run(rows, k=30, effort="fast")
    assert result.model.sizes.sum() > 0.98 * len(rows)
