"""The choice among k-means, a mixture and the graph."""

from pathlib import Path

import numpy as np
import pytest
from sklearn.datasets import make_moons
from sklearn.metrics import adjusted_rand_score

import birchdisk

PENGUINS = Path(__file__).parents[2] / "data_samples" / "penguins.csv"
MOONS, MOON = make_moons(1200, noise=0.05, random_state=0)


def outcome(rows, truth, **options):
    result = birchdisk.cluster(rows, **options)
    agreement = adjusted_rand_score(truth, result.labels["cluster"].to_numpy())
    return result.model.settings["method"], round(agreement, 1)


@pytest.mark.parametrize("options", [{}, {"k": 2, "method": "auto"}])
def test_shapes_get_the_graph_and_balls_kmeans(options):
    balls = np.random.default_rng(0).normal(size=MOONS.shape) + 9 * MOON[:, None]
    assert outcome(MOONS, MOON, **options) == ("graph", 1)
    assert outcome(balls, MOON, **options) == ("kmeans", 1)


def test_long_thin_groups_get_a_mixture():
    random = np.random.default_rng(0)
    truth = random.integers(3, size=3000)
    rows = (random.normal(size=(3000, 2)) * [10, 0.4] + np.outer(truth, [0, 3])) @ [[1, 1], [-1, 1]]
    assert outcome(rows, truth) == ("mixture", 1)


@pytest.mark.parametrize("seed", range(2))
def test_match_and_recluster_give_back_a_close_choice(seed):
    first = birchdisk.cluster(PENGUINS, seed=seed)
    matched = birchdisk.cluster(PENGUINS, seed=seed, match=first)
    assert matched.labels["cluster"] == first.labels["cluster"]
    for options in {}, {"method": "auto"}:
        again = birchdisk.recluster(first, **options).model
        assert again.settings["method"] == first.model.settings["method"]
        assert again.n_clusters == first.n_clusters


@pytest.mark.parametrize(("n_points", "width"), [(4, 2), (4, 500), (12, 5), (30, 10)])
def test_a_few_repeated_rows_are_a_cluster_each(n_points, width):
    random = np.random.default_rng(n_points)
    truth = random.integers(n_points, size=600)
    assert outcome(random.normal(size=(n_points, width))[truth], truth) == ("kmeans", 1)


def test_a_given_k_is_met_though_a_mixture_of_fewer_would_score_more():
    rows = np.random.default_rng(0).normal(size=(9, 3))
    result = birchdisk.cluster(rows, k=2, method="auto")
    assert result.n_clusters == 2 and "cut silhouette" in result.report["notes"][0]


def test_a_long_table_gets_the_method_of_a_short_one():
    rows, truth = make_moons(210_000, noise=0.05, random_state=0)
    assert outcome(rows, truth) == ("graph", 1)


def test_the_summary_gives_each_methods_score(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("in.npy", MOONS)
    said = command("cluster", "in.npy", "-o", "out").stdout
    assert "graph, by the cut silhouette: kmeans 0." in said and "(k = 2)" in said


@pytest.mark.parametrize("method", ["auto", "graph", "ward"])
def test_a_cloud_gets_a_readable_number_of_segments_and_a_note(method):
    result = birchdisk.cluster(np.random.default_rng(0).normal(size=(800, 4)), method=method)
    for one in result, birchdisk.recluster(result):
        assert one.n_clusters == 8 and not one.report["k_choice"]["structure"]
        assert any("no clear cluster structure" in note for note in one.report["notes"])


def test_a_random_flag_halves_no_component():
    random, truth = np.random.default_rng(0), np.arange(1500) % 3
    rows = np.c_[random.normal(8 * np.eye(3)[truth]), random.random(1500) < 0.5]
    assert outcome(rows, truth, method="mixture") == ("mixture", 1)


def test_one_gaussian_is_said_to_be_no_structure():
    result = birchdisk.cluster(np.random.default_rng(0).normal(size=(300, 2)), method="mixture")
    assert result.n_clusters == 1 and "no clear cluster structure" in result.report["notes"][0]


@pytest.mark.parametrize(
    ("n_normal", "n_flags", "n_ratings"), [(2, 5, 0), (2, 1, 1), (0, 5, 0), (0, 0, 2)]
)
def test_independent_flags_and_ratings_are_no_structure(n_normal, n_flags, n_ratings):
    random = np.random.default_rng(0)
    normal, flags = random.normal(size=(1500, n_normal)), random.integers(2, size=(1500, n_flags))
    result = birchdisk.cluster(np.c_[normal, flags, random.integers(5, size=(1500, n_ratings))])
    assert result.n_clusters <= 8 and not result.report["k_choice"]["structure"]


def test_a_rounded_copy_of_a_column_is_no_structure():
    ages = np.random.default_rng(0).uniform(18, 40, 1000)
    assert not birchdisk.cluster(np.c_[ages, ages // 1]).report["k_choice"]["structure"]


@pytest.mark.parametrize("share", [0.15, 0.5])
def test_an_independent_amount_that_is_often_zero_halves_no_group(share):
    random, truth = np.random.default_rng(0), np.arange(1500) % 3
    refunds = random.lognormal(4, 1, 1500) * (random.random(1500) < share)
    assert outcome(np.c_[random.normal(8 * np.eye(3)[truth]), refunds], truth)[1] == 1


@pytest.mark.parametrize("method", ["auto", "mixture"])
def test_a_group_at_zero_hides_no_other_group_of_its_column(method):
    random, truth = np.random.default_rng(0), np.arange(4000) % 4
    fees = random.normal(np.array([0, 60, 80, 100])[truth], 2 * (truth > 0))
    assert outcome(np.c_[fees, random.normal(size=(4000, 2))], truth, method=method)[1] == 1


def test_a_code_under_a_plain_name_does_not_decide_the_clusters():
    random, truth = np.random.default_rng(0), np.arange(900) % 3
    stores = random.choice([11, 12, 507, 508, 990], 900)
    assert outcome(np.c_[random.normal(8 * np.eye(3)[truth]), stores], truth) == ("kmeans", 1)


@pytest.mark.parametrize("outliers", ["exclude", "include"])
@pytest.mark.parametrize("sizes", [[1000, 40], [1500, 1500, 30, 30, 30]], ids=str)
def test_small_groups_beside_large_ones_are_counted(sizes, outliers):
    centers = 15 * np.array([[0, 0], [1, 0], [0, 1], [1, 1], [2, 0]])[: len(sizes)]
    rows = centers.repeat(sizes, axis=0) + np.random.default_rng(0).normal(size=(sum(sizes), 2))
    result = birchdisk.cluster(rows, outliers=outliers, scale="none")
    assert np.bincount(result.labels["cluster"]).tolist() == sizes
