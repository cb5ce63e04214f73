"""The estimators on sparse and very wide rows."""

import pickle

import numpy as np
import pytest
from sklearn import cluster
from sklearn.metrics import adjusted_rand_score

import birchdisk
from tests.support.counts import topic_counts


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
