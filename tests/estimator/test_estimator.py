import os
import pickle
import subprocess
import sys
import tracemalloc

import h5py
import numpy as np
import pandas as pd
import pytest
import sklearn.cluster
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.cluster.tests import test_birch
from sklearn.datasets import make_blobs
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.metrics import adjusted_rand_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import birchdisk
from birchdisk import Birch, BudgetError, InputError

PRIVATE_NODE_TESTS = ("test_n_samples_leaves_roots", "test_branching_factor", "test_threshold")


def blobs(n_rows, n_features=2, centers=5, **options):
    return make_blobs(n_rows, n_features, centers=centers, random_state=0, **options)


@pytest.mark.filterwarnings("ignore")
def test_it_passes_every_check_of_scikit_learn():
    results = check_estimator(Birch())
    passed = {result["check_name"] for result in results if result["status"] == "passed"}
    assert {"check_clustering", "check_sample_weight_equivalence_on_sparse_data"} <= passed


def test_it_passes_the_installed_tests_of_scikit_learns_birch(tmp_path):
    # test_n_clusters expects Ward's clusters, which here take a threshold, as in the next test.
    # Older releases also test `copy`, a parameter that they deprecate.
    left_out = *PRIVATE_NODE_TESTS, "test_n_clusters", "test_birch_copy_deprecated"
    selection = " and ".join(f"not {name}" for name in left_out)
    script = (
        "import sys, birchdisk, pytest, sklearn.cluster;"
        "sklearn.cluster.Birch = birchdisk.Birch;"
        "code = pytest.main(sys.argv[1:]);"
        "assert sys.modules['sklearn.cluster.tests.test_birch'].Birch is birchdisk.Birch;"
        "sys.exit(code)"
    )
    arguments = [test_birch.__file__, "-k", selection, "-q", "-p", "no:cacheprovider"]
    arguments += ["-c", os.devnull]  # a virtual environment in the project would find its settings
    done = subprocess.run(
        [sys.executable, "-c", script, *arguments],
        cwd=tmp_path,
        env=os.environ | {"SKLEARN_RUN_FLOAT32_TESTS": "1", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("n_clusters", [None, 1, 4, 11])
def test_one_leaf_of_data_gives_exactly_what_scikit_learn_gives(n_clusters):
    rows, _ = blobs(500)
    ours = Birch(threshold=1.0, n_clusters=n_clusters).fit(rows)
    theirs = sklearn.cluster.Birch(threshold=1.0, n_clusters=n_clusters).fit(rows)
    np.testing.assert_allclose(ours.subcluster_centers_, theirs.subcluster_centers_)
    np.testing.assert_array_equal(ours.labels_, theirs.labels_)
    np.testing.assert_allclose(ours.transform(rows), theirs.transform(rows), atol=1e-6)


def test_a_threshold_gives_about_as_many_subclusters_as_in_scikit_learn():
    rows, _ = blobs(4000)
    ours = Birch(threshold=0.3, n_clusters=None).fit(rows)
    theirs = sklearn.cluster.Birch(threshold=0.3, n_clusters=None).fit(rows)
    assert len(ours.subcluster_labels_) == pytest.approx(len(theirs.subcluster_labels_), rel=0.1)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("ordered", [False, True])
def test_the_tree_grows_to_what_its_threshold_needs_and_keeps_every_row(ordered):
    rows = np.random.default_rng(0).uniform(size=(150_000, 2))
    rows = np.sort(rows, axis=0) * 100 if ordered else rows
    fitted = Birch(threshold=2e-4, n_clusters=None, compute_labels=False).fit(rows)
    assert len(fitted.subcluster_centers_) > 100_000
    assert fitted.threshold_ == pytest.approx(2e-4)
    assert fitted.subcluster_radii_.max() <= 2e-4 * (1 + 1e-6)
    assert fitted.subcluster_weights_.sum() == len(rows)


def test_a_threshold_that_does_not_fit_rises_with_a_warning_and_the_budget_holds():
    rows = np.random.default_rng(0).uniform(size=(200_000, 2))
    Birch().fit(rows[:10])
    tracemalloc.start()
    with pytest.warns(ConvergenceWarning, match="the threshold rose"):
        fitted = Birch(threshold=1e-5, n_clusters=None, memory="32MiB").fit(rows)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 32 * 2**20
    assert 1e-5 < fitted.subcluster_radii_.max() <= fitted.threshold_ * (1 + 1e-6)
    assert fitted.subcluster_weights_.sum() == len(rows)


@pytest.mark.parametrize("scale", [1e-9, 1.0, 1e9])
def test_without_a_threshold_any_scale_gives_the_true_clusters(scale):
    rows, truth = blobs(20_000, 8, centers=12)
    fitted = Birch(n_clusters=12).fit(rows * scale)
    assert adjusted_rand_score(truth, fitted.labels_) > 0.99
    assert 0 < fitted.threshold_ < 4 * scale


@pytest.mark.parametrize("n_features", [1, 2, 3])
def test_many_rows_get_exactly_their_nearest_subcluster(n_features):
    rows = np.random.default_rng(0).standard_t(3, size=(70_000, n_features))
    fitted = Birch(n_clusters=None).fit(rows[:20_000])
    assert len(fitted.subcluster_centers_) > 1024
    expected = cdist(rows[::20], fitted.subcluster_centers_).argmin(axis=1)
    np.testing.assert_array_equal(fitted.predict(rows)[::20], expected)


def test_every_kind_of_input_gives_the_same_result(tmp_path):
    rows = blobs(9000, 200)[0].astype(np.float32)
    expected = Birch(threshold=20, n_clusters=5).fit(rows)
    np.save(tmp_path / "rows.npy", rows)
    with h5py.File(tmp_path / "rows.h5", "w") as file:
        kinds = [
            np.load(tmp_path / "rows.npy", mmap_mode="r"),
            file.create_dataset("rows", data=rows),
            pd.DataFrame(rows, index=np.arange(len(rows))[::-1]),
            sparse.coo_array(rows),
            np.asfortranarray(rows),
        ]
        for kind in kinds:
            fitted = Birch(threshold=20, n_clusters=5).fit(kind)
            assert fitted.subcluster_centers_.dtype == np.float32
            np.testing.assert_array_equal(fitted.subcluster_centers_, expected.subcluster_centers_)
            np.testing.assert_array_equal(fitted.labels_, expected.labels_)


@pytest.mark.parametrize("kind", ["hdf5", "sparse", "frame"])
def test_input_larger_than_the_budget_is_never_converted_whole(kind, tmp_path):
    shape = (100_000, 200)  # 153 MiB as float64
    Birch().fit(np.eye(5))
    with h5py.File(tmp_path / "rows.h5", "w") as file:
        rows = {
            "hdf5": lambda: file.create_dataset("rows", shape, "f8", fillvalue=1),
            "sparse": lambda: sparse.csr_array(shape),
            "frame": lambda: pd.DataFrame(np.ones(shape, np.int8)),
        }[kind]()
        tracemalloc.start()
        fitted = Birch(n_clusters=1, memory="48MiB").fit(rows)
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak_bytes < 48 * 2**20
    assert fitted.subcluster_weights_.tolist() == [shape[0]]


def test_a_few_rows_need_only_a_small_budget():
    rows, truth = blobs(200)
    fitted = Birch(n_clusters=5, memory="6MiB").fit(rows)
    np.testing.assert_array_equal(fitted.labels_, Birch(n_clusters=5).fit(rows).labels_)
    assert adjusted_rand_score(truth, fitted.labels_) > 0.8


def test_weights_count_as_repeats_and_a_weight_of_zero_as_no_row():
    fitted = Birch(threshold=5, n_clusters=None)
    fitted.fit([[0.0], [4.0], [100.0]], sample_weight=[3, 1, 0])
    assert fitted.subcluster_centers_.tolist() == [[1.0]]
    assert fitted.labels_.tolist() == [0, 0, 0]


def test_a_pickled_estimator_goes_on_as_the_original_does():
    rows, truth = blobs(20_000, 8)
    original = Birch(n_clusters=5).partial_fit(rows[:10_000])
    copy = pickle.loads(pickle.dumps(original))
    for estimator in (original, copy):
        for batch in np.split(rows[10_000:], 5):
            estimator.partial_fit(batch)
    np.testing.assert_array_equal(copy.subcluster_centers_, original.subcluster_centers_)
    assert copy.subcluster_weights_.sum() == len(rows)
    assert len(copy.labels_) == 2000
    assert adjusted_rand_score(truth, copy.predict(rows)) > 0.99


@pytest.mark.parametrize("options", [{}, {"metric": "cosine"}, {"seed": 3}])
def test_without_a_threshold_it_gives_the_clusters_of_the_command(tmp_path, options):
    rows, _ = blobs(20_000, 6, centers=30, cluster_std=3)
    rows[::2000] *= 100  # strays, which must take no center
    np.save(tmp_path / "in.npy", rows)
    result = birchdisk.cluster(tmp_path / "in.npy", n_clusters=12, **options)
    metric, seed = options.get("metric", "euclidean"), options.get("seed")
    fitted = Birch(n_clusters=12, metric=metric, random_state=seed).fit(rows)
    np.testing.assert_array_equal(fitted.labels_, result.labels["cluster"])
    np.testing.assert_allclose(fitted.cluster_centers_, result.model.centers)
    assert np.abs(fitted.cluster_centers_).max() < 20
    assert fitted.subcluster_weights_.sum() == len(rows)


@pytest.mark.parametrize("threshold", [None, 1.0])
def test_partial_fit_keeps_cluster_ids_while_the_sizes_change_places(threshold):
    rows, truth = blobs(9000, 5, centers=6, center_box=(-30, 30))
    fitted, labels = Birch(n_clusters=6, threshold=threshold), []
    for batch in np.split(rows, 18):
        labels.append(fitted.partial_fit(batch).labels_)
        assert (cdist(batch, fitted.cluster_centers_).argmin(axis=1) == labels[-1]).all()
    assert adjusted_rand_score(truth, np.concatenate(labels)) == 1
    assert set(fitted.set_params(n_clusters=4).partial_fit().predict(rows)) == {0, 1, 2, 3}


def test_it_works_in_a_pipeline_with_named_columns():
    rows, truth = blobs(1000, 4)
    frame = pd.DataFrame(rows * [1, 1e6, 1, 1], columns=list("abcd"))
    pipeline = make_pipeline(StandardScaler(), Birch(n_clusters=5)).set_output(transform="pandas")
    assert adjusted_rand_score(truth, pipeline.fit_predict(frame)) > 0.95
    assert pipeline.transform(frame).columns[0] == "birch0"
    with pytest.raises(ValueError, match="same order"):
        pipeline[-1].predict(frame[list("dcba")])


@pytest.mark.parametrize(
    ("options", "last_cell", "weight", "error", "message"),
    [
        ({}, np.nan, 1, ValueError, "contains NaN"),
        ({}, 1e200, 1, InputError, "Rescale"),
        ({}, 0, -1, InputError, "sample_weight"),
        ({"memory": "1MiB"}, 0, 1, BudgetError, r"too small.*memory='\d+MiB'"),
        ({"memory": "plenty"}, 0, 1, InputError, "not a size"),
        ({"threshold": 0}, 0, 1, ValueError, "threshold"),
    ],
)
def test_bad_input_is_refused_and_leaves_it_unfitted(options, last_cell, weight, error, message):
    rows, estimator = np.zeros((70_000, 2)), Birch(**options)
    rows[-1, -1] = last_cell
    with pytest.raises(error, match=message):
        estimator.fit(rows, sample_weight=weight)
    with pytest.raises(NotFittedError):
        estimator.predict(rows[:1])


def test_only_the_estimator_needs_scikit_learn():
    script = (
        "import sys; sys.modules.update(sklearn=None, matplotlib=None, jinja2=None);"
        "from birchdisk import *; print('imported'); import birchdisk; birchdisk.Birch"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "imported\n"
    assert "'sklearn' extra" in done.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    ("first", "then"), [("density", "mixture"), ("density", "graph"), ("graph", "density")]
)
def test_partial_fit_takes_up_a_new_method(first, then):
    rows, truth = blobs(400, 3, 3)
    model = Birch(n_clusters="auto", method=first).fit(rows).set_params(method=then)
    fresh = Birch(n_clusters="auto", method=then).fit(rows)
    for _ in range(2):
        assert type(model.partial_fit(rows)._clusters) is type(fresh._clusters)
    assert adjusted_rand_score(truth, model.labels_) > 0.9
