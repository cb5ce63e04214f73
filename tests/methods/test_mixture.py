"""`--method mixture`: its densities against SciPy's, and the method through each interface."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp, softmax
from scipy.stats import multivariate_normal
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture

import birchdisk
from birchdisk.algorithms.em import EM, Points
from birchdisk.data.gaussians import Gaussians
from birchdisk.search.likeliest import terms_of
from birchdisk.system.threads import ONE_THREAD
from tests.support.tables import blobs, same_partition, write


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def tilted(n_rows, groups=range(3), seed=0):
    """Long groups side by side, which k-means cuts across."""
    random = np.random.default_rng(seed)
    truth = random.choice(list(groups), n_rows)
    rows = random.normal(size=(n_rows, 2)) * [10, 0.4] + np.outer(truth, [0, 4])
    return rows @ [[1, 1], [-1, 1]], truth


def fitted(rows, *output, **options):
    return birchdisk.cluster(rows, *output, method="mixture", scale="none", **options)


def log_densities(model, rows):
    """Of each component times its share, in the input's units, by SciPy."""
    gaussians = model.clusters.gaussians
    normals = map(multivariate_normal, *gaussians.normals())
    logs = np.column_stack([one.logpdf(gaussians.coordinates(rows)) for one in normals])
    return (
        logs
        + np.log(gaussians.sizes / gaussians.sizes.sum())
        + np.linalg.slogdet(gaussians.axes).logabsdet
    )


@given(st.integers(0, 1000), st.integers(1, 5))
def test_a_components_sums_give_the_density_of_its_weighted_rows(seed, width):
    random = np.random.default_rng(seed)
    rows, weights = random.normal(size=(40, width)), random.uniform(1, 5, 40)
    frame = Gaussians(
        np.zeros(width), np.eye(width), 0.1 * np.eye(width), 2 * np.eye(width), np.empty(0)
    )
    points = Points(rows, weights, np.full(40, 0.5))
    fit = EM(frame, points, ONE_THREAD).of_labels(np.zeros(40, np.int32))
    covariance = np.cov(rows.T, aweights=weights, bias=True) + (0.6 + 2 / weights.sum()) * np.eye(
        width
    )
    expected = multivariate_normal(np.average(rows, 0, weights), covariance).logpdf(rows)
    assert np.allclose(fit.coefficients(whole_prior=True).T @ terms_of(rows).T, expected)


def test_labels_and_probabilities_are_the_posteriors_whatever_the_threads():
    rows = blobs(9000, 3, 4, spread=1.5)[0] * [1, 5, 0.2] + 1e6
    result = fitted(rows, k=4, top=2, threads=1)
    logs, labels = log_densities(result.model, rows), result.labels.to_pandas()
    assert np.array_equal(np.stack(labels["nearest"]), np.argsort(-logs)[:, :2])
    assert np.allclose(labels["probability"], softmax(logs, axis=1).max(axis=1), atol=1e-5)
    assert fitted(rows, k=4, top=2, threads=3).labels == result.labels
    reported = result.report["quality"]["log_likelihood"]
    assert reported == pytest.approx(logsumexp(logs, axis=1).mean(), abs=0.02)


def test_flat_groups_are_as_likely_as_in_scikit_learn():
    random, truth = np.random.default_rng(0), np.arange(600) % 3
    shapes = random.normal(size=(3, 6, 6)) * np.geomspace(0.02, 1, 6)
    rows = 9 * np.eye(6)[truth] + np.einsum(
        "nij,nj->ni", shapes[truth], random.normal(size=(600, 6))
    )
    peer = GaussianMixture(3, n_init=5, random_state=0).fit(rows).score(rows)
    assert fitted(rows, k=3).report["quality"]["log_likelihood"] > peer - 0.05


def test_the_command_counts_long_groups_and_the_report_shows_how(command):
    rows, truth = tilted(5000)
    rows[0] = np.nan
    command("cluster", write(Path("in.parquet"), rows), "--method", "mixture", "-o", "out")
    labels = pd.read_parquet("out/labels.parquet")
    assert adjusted_rand_score(truth[1:], labels["cluster"][1:]) > 0.99
    assert np.isnan(labels["probability"][0])
    page = birchdisk.report("out").read_text()
    assert "completed likelihood" in page and ">probability<" not in page  # as a kept column


@pytest.mark.parametrize("width", [2, 12])
def test_hundreds_of_small_groups_are_counted(width):
    random, truth = np.random.default_rng(0), np.arange(4500) % 225
    centers = 12 * random.normal(size=(225, width))
    centers[:, :2] = 12 * np.c_[np.divmod(np.arange(225), 15)]
    result = fitted(centers[truth] + random.normal(size=(4500, width)))
    assert same_partition(result.labels["cluster"].to_numpy(), truth)


@pytest.mark.parametrize("k", ["auto", 2])
def test_a_small_far_group_is_not_trimmed_away(k):
    truth = np.arange(1050) >= 1000
    rows = np.random.default_rng(0).normal(size=(1050, 2)) + 20 * truth[:, None]
    assert same_partition(fitted(rows, k=k).labels["cluster"].to_numpy(), truth)


def test_recluster_finds_them_in_a_summary():
    rows, truth = tilted(6000)
    first = birchdisk.cluster(rows, k=5, scale="none")
    model = birchdisk.recluster(first, method="mixture", k=3).model
    assert adjusted_rand_score(truth, model.predict(rows)) > 0.99


@pytest.mark.parametrize("far", [300, 1e7])
def test_a_few_far_rows_take_no_component(far):
    rows, truth = blobs(3000, 4, 3, spread=6)
    rows[:3, 0] = far
    labels = fitted(rows, k=3).labels.to_pandas()
    assert (
        adjusted_rand_score(truth[3:], labels["cluster"][3:]) > 0.99 and labels["outlier"][:3].all()
    )


def test_uneven_weights_and_a_sphere_add_no_components():
    rows = blobs(3000, 3, 3, spread=9, seed=2)[0]
    frame = pd.DataFrame(rows).assign(weight=np.random.default_rng(0).lognormal(0, 2, len(rows)))
    assert (
        fitted(frame, weight="weight").n_clusters == fitted(rows, metric="cosine").n_clusters == 3
    )


def test_wide_rows_are_taken_along_their_principal_axes():
    rows, truth = blobs(1500, 100, 3, spread=1)
    assert same_partition(fitted(rows, k=3).labels["cluster"].to_numpy(), truth)


@pytest.mark.parametrize("rows", [[[1.0, 2]], [[1.0, 2]] * 50, [[0.0, 0], [1, 1], [5, 5]] * 9])
@pytest.mark.parametrize("k", ["auto", 5])
def test_a_few_distinct_rows_are_labeled(rows, k):
    result = fitted(np.array(rows), k=k)
    assert set(result.labels["cluster"].to_pylist()) == set(range(result.n_clusters))


def test_updates_keep_ids_add_a_new_group_and_drop_an_expired_one():
    def night(day, groups):
        write(Path("in", f"day={day}", "a.parquet"), tilted(900, groups, day)[0])
        return birchdisk.update("out", "in", "out", overwrite=True, window=2, max_drift=1).model

    write(Path("in/day=0/a.parquet"), tilted(900)[0])
    probes = np.outer([0, 1, 2, 5], [-4, 4])
    first = fitted("in", "out").model.predict(probes[:3]).tolist()
    assert night(1, [1, 2]).predict(probes[:3]).tolist() == first
    last = night(2, [1, 2, 5, 5])
    assert last.predict(probes[1:]).tolist() == [*first[1:], 3] and first[0] not in last.ids
    assert last.sizes.sum() == pytest.approx(1800, rel=0.01)


def test_new_rows_like_the_old_ones_shift_no_component():
    def nested(seed):
        random = np.random.default_rng(seed)
        return (
            random.normal(size=(2000, 2)) * np.tile([[1], [5]], (1000, 1)) + [[0, 0], [2, 0]] * 1000
        )

    fitted(write(Path("a.parquet"), nested(0)), "out", k=2)
    shifts = birchdisk.update("out", write(Path("b.parquet"), nested(1)), "next").report["drift"][
        "shifts"
    ]
    assert all(abs(shift["change"]) < 0.7 for shift in shifts)


def test_the_estimator_takes_the_method():
    (rows, truth), (new, _) = tilted(2000), tilted(500, seed=1)
    birch = birchdisk.Birch(method="mixture", n_clusters="auto").fit(rows)
    first = birch.labels_
    assert adjusted_rand_score(truth, first) > 0.99
    assert (birch.partial_fit(new).predict(rows) == first).mean() > 0.99


def test_a_small_new_group_moves_no_center_until_it_gets_an_id():
    write(Path("in/day=0/a.parquet"), tilted(3000)[0])
    first = fitted("in", "out").model
    for day, groups, n_clusters in ((1, [0, 1, 2] * 5, 3), (2, [0, 1, 2], 4)):
        write(Path(f"in/day={day}/a.parquet"), tilted(1600, [*groups, 9], day)[0])
        model = birchdisk.update("out", "in", "out", overwrite=True).model
        assert model.n_clusters == n_clusters and np.allclose(
            model.centers[:3], first.centers, atol=1
        )
