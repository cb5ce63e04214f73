"""The estimators on sparse and very wide rows."""

import pickle
import re
import tracemalloc
import warnings
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn import cluster
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score

import birchdisk
from tests.support.counts import topic_counts
from tests.support.reference import pair_distances_sq


def test_kmeans_keeps_its_meaning_on_more_columns_than_could_be_made_dense():
    rows, truth = topic_counts(width=100_000)
    weights = np.random.default_rng(0).uniform(0, 2, len(truth))
    ours = birchdisk.KMeans(3).fit(rows, sample_weight=weights)
    assert adjusted_rand_score(truth, ours.labels_) == 1
    plain = cluster.KMeans(3, init=ours.cluster_centers_).fit(rows, sample_weight=weights)
    np.testing.assert_allclose(ours.cluster_centers_, plain.cluster_centers_, atol=1e-5)
    assert ours.inertia_ == pytest.approx(plain.inertia_, rel=1e-4)
    np.testing.assert_array_equal(ours.predict(rows[:5].toarray()), plain.labels_[:5])
    started = birchdisk.KMeans(3, init=ours.cluster_centers_[::-1]).fit(rows)
    np.testing.assert_array_equal(started.labels_, 2 - ours.labels_)
    far = np.r_[ours.cluster_centers_[:2], np.full((1, 100_000), 9)]
    assert len(set(birchdisk.KMeans(3, init=far).fit(rows).labels_)) == 3
    rows.data[7] = np.nan
    with pytest.raises(ValueError, match="contains NaN"):
        birchdisk.KMeans(3).fit(rows)


@settings(max_examples=30)
@given(st.integers(0, 999), st.integers(1, 12), st.sampled_from([np.float32, np.int64, np.bool_]))
def test_a_sparse_fit_gives_the_means_of_its_nearest_rows(seed, k, dtype):
    random = np.random.default_rng(seed)
    starts = np.r_[0, random.integers(9, size=60).cumsum()]  # some rows are empty
    columns = random.integers(1 + seed % 40, size=starts[-1]) * 7  # and some repeat a column
    values = (1 + random.poisson(seed % 3, starts[-1])).astype(dtype)
    rows = sparse.csr_array((values, columns, starts), (60, 300))
    dense = sparse.csr_array((values.astype(float), columns, starts), (60, 300)).toarray()
    weights = random.choice([0, 1, 3.5], 60) * 10.0 ** random.choice([-90, 0, 20])
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        ours = birchdisk.KMeans(k, random_state=seed).fit(rows, sample_weight=weights)
    distances_sq, labels = pair_distances_sq(dense, ours.cluster_centers_), ours.labels_
    assert distances_sq[range(60), labels] == pytest.approx(distances_sq.min(axis=1), abs=1e-9)
    assert len(set(labels[weights > 0])) == min(k, len(np.unique(dense[weights > 0], axis=0)))
    means = {c: np.average(dense, 0, weights * (labels == c)) for c in labels[weights > 0]}
    cells = zip(dense, weights, labels, strict=True)
    error = sum(w * ((row - means[c]) ** 2).sum() for row, w, c in cells if w)
    assert ours.inertia_ / weights.max() == pytest.approx(error / weights.max(), 1e-3, 1e-9)


def test_a_sparse_fit_ends_below_scikit_learns_and_finds_rare_far_rows():
    rows = sparse.random_array((1500, 400), density=0.02, format="lil", random_state=0)
    rows[:3, 0], rows[3, 1] = 50, 1e6
    ours = birchdisk.KMeans(8).fit(rows)
    assert np.bincount(ours.labels_)[ours.labels_[:4]].tolist() == [3, 3, 3, 1]
    assert ours.inertia_ < cluster.KMeans(8, n_init=3, random_state=0).fit(rows).inertia_
    assert birchdisk.KMeans(8, n_init=4).fit(rows).inertia_ < ours.inertia_


def hashed(seed=0):
    """Counts of three topics, in few of many columns."""
    rows, truth = topic_counts(seed=seed)
    return sparse.csr_array(
        (rows.data, rows.indices * 400, rows.indptr), (len(truth), 2**18)
    ), truth


def test_sparse_batches_stay_sparse_and_a_far_one_takes_a_center():
    (first, truth), (second, later) = hashed(), hashed(seed=1)
    ours = birchdisk.KMeans(3).partial_fit(first)
    labels = ours.labels_
    with mock.patch("birchdisk.estimator.kmeans.with_rows", None):
        labels = np.r_[labels, ours.partial_fit(second).labels_]
    assert adjusted_rand_score(np.r_[truth, later], labels) == 1
    rows = sparse.vstack([first, second])
    means = [rows[labels == cluster].mean(axis=0) for cluster in range(3)]
    np.testing.assert_allclose(ours.cluster_centers_, means, atol=1e-5)
    assert np.array_equal(ours.predict(rows[::50].toarray()), labels[::50])
    far = sparse.csr_array((np.full(5, 1e4), np.full(5, 7), np.arange(6)), (5, 2**18))
    assert ours.partial_fit(far).inertia_ == 0


def test_a_sparse_fit_stays_within_the_memory_that_it_asks_for():
    rows = sparse.random_array((2000, 40_000), density=2e-4, format="csr", rng=0)
    with pytest.raises(birchdisk.BudgetError, match=r"memory='\d+MiB'") as refusal:
        birchdisk.KMeans(40, memory="10MiB").fit(rows)
    mebibytes = int(re.search(r"(\d+)MiB", str(refusal.value))[1])
    tracemalloc.start()
    birchdisk.KMeans(40, memory=f"{mebibytes}MiB").fit(rows)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes <= mebibytes * 2**20 < 40 * 2**20


def test_a_column_of_unix_times_changes_nothing_among_sparse_counts():
    rows = topic_counts()[0].astype(np.float64)
    timed = sparse.hstack([rows, np.full((rows.shape[0], 1), 1.7e9)], "csr")
    plain, ours = (birchdisk.KMeans(3).fit(one) for one in (rows, timed))
    assert adjusted_rand_score(plain.labels_, ours.labels_) == 1
    assert (
        ours.inertia_ == pytest.approx(plain.inertia_)
        and ours.predict(timed[:1]) == ours.labels_[0]
    )


def test_birch_projects_as_the_command_does():
    rows, more = topic_counts()[0], topic_counts(seed=1)[0]
    options = {"n_clusters": 3, "project": 6, "counts": "lognorm"}
    ours, result = birchdisk.Birch(**options).fit(rows), birchdisk.cluster(rows, **options)
    np.testing.assert_allclose(ours.cluster_centers_, result.model.input_centers, atol=1e-4)
    assert ours.subcluster_centers_.shape[1] == 6 and ours.n_features_in_ == 600
    later = pickle.loads(pickle.dumps(ours)).partial_fit(more.toarray().tolist())
    np.testing.assert_array_equal(later.labels_, result.model.predict(more))
    with pytest.raises(ValueError, match="599 features"):
        later.predict(more[:, 1:])
    with pytest.raises(ValueError, match="Row 1 of X has no counts"):
        later.predict(more[:2].toarray() * [[1], [0]])
