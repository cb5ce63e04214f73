import inspect
import pickle
import tracemalloc
from contextlib import suppress

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn import cluster
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score
from sklearn.utils.estimator_checks import check_estimator

from birchdisk import KMeans, MiniBatchKMeans
from birchdisk.errors import BudgetError
from tests.support.tables import blobs

WITH_A_TREE = "60MiB"  # too little for the other way


@pytest.mark.filterwarnings("ignore")
def test_it_passes_every_check_of_scikit_learn():
    results = check_estimator(KMeans())
    passed = {result["check_name"] for result in results if result["status"] == "passed"}
    assert {"check_clustering", "check_sample_weight_equivalence_on_dense_data"} <= passed


@pytest.mark.parametrize("theirs", [cluster.KMeans, cluster.MiniBatchKMeans])
def test_it_takes_all_the_parameters_of_scikit_learn(theirs):
    assert inspect.signature(theirs).parameters.keys() <= KMeans().get_params().keys()
    assert KMeans(**theirs(3).get_params()).fit(blobs(50, 2, 3)[0]).cluster_centers_.shape[0] == 3


@pytest.mark.parametrize(("n_rows", "memory"), [(5, None), (9000, None), (9000, WITH_A_TREE)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_its_results_agree_with_its_centers(n_rows, memory, dtype):
    random = np.random.default_rng(0)
    rows, weights = random.normal(size=(n_rows, 12)).astype(dtype), random.uniform(size=n_rows)
    model = KMeans(4, memory=memory).fit(rows, sample_weight=weights)
    distances = cdist(rows, model.cluster_centers_)
    assert model.cluster_centers_.dtype == dtype
    assert np.array_equal(model.labels_, distances.argmin(axis=1))
    assert [model.predict(row[None])[0] for row in rows[:5]] == model.labels_[:5].tolist()
    assert model.inertia_ == pytest.approx(weights @ distances.min(axis=1) ** 2)
    assert model.score(rows) == pytest.approx(-(distances.min(axis=1) ** 2).sum())
    np.testing.assert_allclose(model.transform(rows), distances, atol=1e-5)
    assert len(pickle.dumps(model)) < 4 * n_rows + 3000


def test_few_rows_give_one_result_in_any_order_and_repeats_count_as_weights():
    random = np.random.default_rng(0)
    rows = random.integers(4, size=(900, 4)).astype(float)
    distinct, counts = np.unique(rows, axis=0, return_counts=True)
    expected = KMeans(9).fit(rows).cluster_centers_
    assert np.array_equal(KMeans(9).fit(random.permutation(rows)).cluster_centers_, expected)
    weighted = KMeans(9).fit([*distinct, [50] * 4], sample_weight=[*counts, 0])
    assert weighted.inertia_ == pytest.approx(KMeans(9).fit(rows).inertia_, rel=0.02)


@pytest.mark.parametrize(("n_repeats", "memory"), [(100, None), (3000, None), (3000, WITH_A_TREE)])
def test_a_huge_constant_column_hides_no_other(n_repeats, memory):
    rows = np.c_[np.full(4 * n_repeats, 1.7e18), np.tile([0, 1.0, 2, 3], n_repeats)]
    assert KMeans(4, memory=memory).fit(rows).inertia_ == 0
    rows[:, 1] += np.random.default_rng(0).normal(scale=0.01, size=len(rows))
    assert KMeans(4, memory=memory).fit(rows).inertia_ < 2e-4 * len(rows)


def test_its_error_is_below_that_of_scikit_learn():
    rows = blobs(1500, 6, 80, spread=2)[0]
    theirs = [cluster.KMeans(30, random_state=seed).fit(rows).inertia_ for seed in range(3)]
    assert KMeans(30).fit(rows).inertia_ < np.mean(theirs)


@pytest.mark.parametrize("as_callable", [False, True])
def test_each_cluster_grows_from_its_row_of_init(as_callable):
    # Three centers share the small group, and one must hold two large ones. No search mends that.
    means = np.array([[0.0], [100], [120]])
    rows = means.repeat([30, 200, 200], axis=0) + np.random.default_rng(0).normal(size=(430, 1))
    start = np.array([[1.0], [90], [-1], [0]])
    init = (lambda X, k, random_state: start) if as_callable else start
    centers = KMeans(4, init=init).fit(rows).cluster_centers_
    assert centers.ravel() == pytest.approx([1, 110, -1, 0], abs=0.6)
    with pytest.raises(ValueError, match=r"initial centers \(4, 1\) does not match"):
        KMeans(3, init=init).fit(rows)


def test_centers_that_move_far_keep_the_numbers_that_lloyd_gives_them():
    rows, n_alike = blobs(600, 4, 8)[0], 0
    for seed in range(25):
        start = np.random.default_rng(seed).choice(rows, 5, replace=False)
        ours, theirs = (kind(5, init=start).fit(rows).labels_ for kind in (KMeans, cluster.KMeans))
        if adjusted_rand_score(ours, theirs) == 1:  # Hartigan's rule may go on to a better one
            n_alike += 1
            assert np.array_equal(ours, theirs)
    assert n_alike >= 6


def test_a_refit_without_labels_keeps_none_of_the_last():
    model = KMeans(2).fit([[0.0], [1], [5]]).set_params(compute_labels=False).fit([[0.0], [5]])
    assert not hasattr(model, "labels_") and not hasattr(model, "inertia_")


def test_too_few_distinct_rows_give_repeated_centers_until_more_arrive():
    with pytest.warns(ConvergenceWarning, match=r"distinct clusters \(2\)"):
        model = KMeans(3).fit([[0.0], [0], [0], [9]])
    assert model.cluster_centers_.ravel().tolist() == [0, 9, 0]
    assert model.partial_fit([[50.0]]).cluster_centers_.ravel().tolist() == [0, 9, 50]


def test_batches_add_up_to_the_means_of_all_their_rows_under_the_same_ids():
    rows, truth = blobs(4000, 5, 6)
    model, labels = KMeans(6), []
    for batch in np.array_split(rows, 10):
        labels.append(pickle.loads(pickle.dumps(model := model.partial_fit(batch))).labels_)
    labels = np.concatenate(labels)
    assert adjusted_rand_score(truth, labels) == 1
    means = [rows[labels == label].mean(axis=0) for label in range(6)]
    np.testing.assert_allclose(model.cluster_centers_, means, atol=1e-9)
    assert model.n_steps_ == 10


def test_groups_that_come_one_after_another_each_get_a_center():
    rows, truth = blobs(3000, 5, 6)
    model = KMeans(6)
    for group in range(6):
        model.partial_fit(rows[truth == group])
    assert adjusted_rand_score(truth, model.predict(rows)) == 1


def test_centers_that_a_user_sets_are_the_ones_that_label():
    model = KMeans(2).fit([[0.0], [10.0]])
    model.cluster_centers_ = np.array([[7.0], [8.0]])
    assert model.predict([[0.0], [7.6]]).tolist() == [0, 1]


@pytest.mark.parametrize("memory", [None, WITH_A_TREE])
def test_a_converged_start_keeps_its_rows_and_gets_no_worse(memory):
    rows = np.random.default_rng(0).normal(size=(12_000, 16)) / np.arange(1, 17) ** 0.5
    start = (
        MiniBatchKMeans(20, memory=memory) if memory else cluster.KMeans(20, random_state=0)
    ).fit(rows)
    again = KMeans(20, init=start.cluster_centers_, memory=memory).fit(rows)
    assert (again.labels_ == start.labels_).mean() > 0.95 and again.inertia_ <= start.inertia_


@pytest.mark.parametrize("seed", range(8))
def test_a_sample_of_the_rows_misses_no_rare_far_group_at_any_scale(seed):
    random = np.random.default_rng(seed)
    sizes = [8000, 8000, *random.integers(1, 5, size=4)]
    means = random.normal(size=(6, 3)) * 10 ** random.uniform(3, 9, size=(6, 1))
    truth = np.repeat(np.arange(6), sizes)
    truth = random.permutation(truth) if seed % 2 else truth
    rows, weights = random.normal(means[truth]), random.lognormal(size=len(truth))
    weights[truth.argmin()] = 1e8 if seed % 4 < 2 else 1
    assert adjusted_rand_score(truth, KMeans(6).fit_predict(rows, sample_weight=weights)) == 1


def test_a_fit_of_few_wide_rows_stays_within_its_memory_or_refuses():
    rows = np.random.default_rng(0).normal(size=(48, 2**15))
    tracemalloc.start()
    with suppress(BudgetError):
        KMeans(40, memory="80MiB").fit(rows)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 80 * 2**20


def test_a_starting_center_that_draws_no_row_moves_to_the_costliest():
    model = KMeans(3, init=[[0.0], [1e6], [10]]).fit([[0.0], [1], [10], [11], [30]])
    assert model.cluster_centers_.ravel().tolist() == [0.5, 30, 10.5]
    rows = blobs(2000, 4, 5)[0]
    assert KMeans(100, init=np.zeros((100, 4)), compute_labels=False).fit(rows).n_iter_ < 60
    with pytest.warns(ConvergenceWarning):
        model = KMeans(3, init=[[5.0], [10], [0]]).fit([[0.0], [0], [10]])
    assert model.labels_.tolist() == [2, 2, 1]
