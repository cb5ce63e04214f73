"""`--method graph`: its parts against plain references, and the method through each interface."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components
from sklearn.metrics import adjusted_rand_score

import birchdisk
from birchdisk.algorithms.communities import Communities
from birchdisk.algorithms.cut_silhouette import CutSilhouette
from birchdisk.algorithms.leiden import graph_of, joined_links, links_of_rows
from birchdisk.data.cf_table import CFTable
from birchdisk.data.projection import Projection
from birchdisk.methods import graph
from birchdisk.search.neighbors import Neighbors
from birchdisk.system.threads import ONE_THREAD
from tests.support.corpus import corpus, first_keywords, write_corpus
from tests.support.tables import blobs, same_partition

SEEDS = st.integers(0, 1000)


@pytest.fixture(autouse=True)
def few_entries(tmp_path, monkeypatch):
    """So that small inputs have a sample, and entries of many rows."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(graph, "_USUAL_ENTRIES", 300)


def curves(n_rows, seed=0):
    """Three tangled loops in 100 features, which k-means cuts across."""
    random, shapes = np.random.default_rng(seed), np.random.default_rng(7).normal(size=(3, 4, 100))
    truth, along = random.integers(3, size=n_rows), random.uniform(0, 2 * np.pi, n_rows)
    waves = np.stack([wave(along * pace) for pace in (1, 2) for wave in (np.sin, np.cos)], axis=1)
    rows = np.einsum("nw,nwd->nd", waves, shapes[truth]) + 0.3 * random.normal(size=(n_rows, 100))
    return rows.astype(np.float32), truth


def labels_of(result):
    return result.labels["cluster"].to_numpy()


def dense(links):
    matrix = np.zeros((len(links.ends),) * 2)
    np.add.at(matrix, (np.arange(len(matrix))[:, None], links.ends), links.strengths)
    return matrix


def linked(rows, points):
    found, weights = Neighbors(
        points, Projection.principal(points, np.ones(len(points)), 9, 0), 0
    ).of(rows, ONE_THREAD)
    return (
        found,
        weights,
        links_of_rows(found, weights, np.ones(len(rows)), len(points), ONE_THREAD),
    )


def exactly(rows, k):
    features = CFTable.of(rows)
    communities = Communities(features, linked(rows, rows)[2], 0, ONE_THREAD)
    found = [cut.labels for cut in communities.cuts_into(k)]
    return found[CutSilhouette(features, 0, ONE_THREAD).simplest(found)]


@given(SEEDS, st.integers(1, 30))
def test_links_are_the_product_of_the_weights_and_those_of_two_runs_add_up(seed, n_points):
    random = np.random.default_rng(seed)
    rows, points = random.normal(size=(60, 3)), random.normal(size=(n_points, 3))
    found, weights, links = linked(rows, points)
    matrix = np.zeros((60, n_points))
    np.put_along_axis(matrix, found, weights, axis=1)
    assert np.allclose(matrix.sum(axis=1), 1)
    assert np.allclose(dense(links), matrix.T @ matrix * (1 - np.eye(n_points)), atol=1e-5)
    first, second = linked(rows[:20], points)[2], linked(rows[20:], points)[2]
    total = joined_links(first, second, np.arange(n_points), np.ones(n_points))
    assert np.allclose(dense(total), dense(links), atol=1e-5)


@given(SEEDS, st.sampled_from([0.3, 1, 4]))
def test_communities_are_connected_and_gain_nothing_by_merging(seed, resolution):
    rows = np.random.default_rng(seed).normal(size=(120, 3))
    links = linked(rows, rows)[2]
    labels = Communities(CFTable.of(rows), links, seed, ONE_THREAD).at(resolution)
    bounds, ends, weights, volumes = graph_of(links)
    edges = csr_array((weights, ends, bounds)).toarray()
    assert connected_components(edges * (labels == labels[:, None]))[0] == labels.max() + 1
    members = np.eye(labels.max() + 1)[labels]
    expected = resolution * np.outer(volumes, volumes) / volumes.sum() * (1 - np.eye(120))
    gains = members.T @ (edges - expected) @ members
    assert np.triu(gains, 1).max() < 1e-6 and gains.diagonal().min() > -1e-6


@given(SEEDS)
def test_a_row_gets_the_nearest_point_of_the_group_with_most_weight(seed):
    random = np.random.default_rng(seed)
    rows, points = random.normal(size=(40, 3)), random.normal(size=(50, 3))
    groups = np.arange(50, dtype=np.int32) % 4
    squares = ((rows[:, None] - points) ** 2).sum(axis=2)
    ordered = np.sort(squares)
    weights = np.maximum(ordered[:, [15]] - np.maximum(squares, ordered[:, [1]]), 0)
    winners = (weights @ np.eye(4)[groups]).argmax(axis=1)
    voters = Neighbors(points, Projection(np.zeros(3), np.eye(3)), 40)
    found = voters.voted(rows, groups, ONE_THREAD)
    unprojected = Neighbors(points, Projection(np.zeros(3), np.empty((3, 0))), 40)
    assert np.array_equal(unprojected.voted(rows, groups, ONE_THREAD), squares.argmin(axis=1))
    alone = np.r_[4, groups[1:]]
    assert voters.voted(points[:1], alone, ONE_THREAD) == 0
    assert np.array_equal(found, np.where(groups == winners[:, None], squares, 99).argmin(axis=1))


def test_the_projection_keeps_as_much_variance_as_the_exact_axes():
    points = np.random.default_rng(0).normal(size=(500, 80)) / np.arange(1, 81) + 1e6
    kept = Projection.principal(points, np.ones(500), 10, 0).apply(points).var(axis=0).sum()
    assert kept == pytest.approx(np.linalg.eigvalsh(np.cov(points.T, bias=True))[-10:].sum())


@pytest.mark.parametrize("k", [1, 2, 6, 17, 199, 200])
def test_there_are_exactly_k_communities_and_separate_groups_stay_whole(k):
    rows, truth = blobs(200, 5, 6, spread=50)
    labels = exactly(rows, k)
    assert set(labels) == set(range(k))
    assert len(set(zip(labels, truth, strict=True))) == max(k, 6)


def test_far_knots_and_entries_without_links_take_none_of_the_k():
    rows, truth = blobs(1500, 9, 3, spread=2, seed=1)
    knots = 100 + blobs(120, 9, 4, spread=100)[0]
    labels = labels_of(birchdisk.cluster(np.r_[rows, knots], method="graph", k=3, scale="none"))
    assert adjusted_rand_score(labels[:1500], truth) > 0.95
    links = linked(rows, np.r_[rows, knots[:1]])[2]
    labels = Communities(CFTable.of(np.r_[rows, knots[:1]]), links, 0, ONE_THREAD).at(0.2)
    assert labels.max() == 2


def test_it_follows_curves_whatever_the_threads_and_labels_new_rows():
    rows, truth = curves(3000)
    result = birchdisk.cluster(rows, method="graph", k=3, threads=1)
    assert same_partition(labels_of(result), truth)
    assert birchdisk.cluster(rows, method="graph", k=3, threads=3).labels == result.labels
    assert np.array_equal(result.model.predict(rows), labels_of(result))
    new, new_truth = curves(300, seed=1)
    nearest, distances = result.model.predict(new, top=2)
    assert np.allclose(
        distances, np.linalg.norm(new[:, None] - result.model.centers[nearest], axis=2)
    )
    assert same_partition(nearest[:, 0], new_truth) and (nearest[:, 0] != nearest[:, 1]).all()
    assert birchdisk.predict(result, new).report["rows"]["outliers"] < 6


def test_auto_takes_the_graph_for_wide_shapes_and_kmeans_for_balls(monkeypatch):
    def method(rows):
        return birchdisk.cluster(rows).model.settings["method"]

    noise = np.random.default_rng(0).normal(size=(1000, 64))
    assert not birchdisk.cluster(noise).report["k_choice"]["structure"]
    assert method(blobs(1000, 64, 5)[0]) == method(noise[:, :3]) == "kmeans"
    monkeypatch.setattr(graph, "_USUAL_ENTRIES", 4096)
    assert method(curves(2000)[0]) == "graph"
    assert birchdisk.cluster(blobs(3000, 64, 60, spread=1.4)[0]).n_clusters == 60


@pytest.mark.parametrize("width", [2, 10])
def test_without_k_round_clouds_stay_whole(width):
    rows, truth = blobs(3000, width, 4, spread=30, seed=1)
    assert same_partition(labels_of(birchdisk.cluster(rows, method="graph", scale="none")), truth)


@pytest.mark.parametrize("rows", [[[1.0, 2]], [[1.0, 2]] * 50, [[0.0, 0], [1, 1], [5, 5]] * 9])
@pytest.mark.parametrize("k", ["auto", 2])
def test_a_few_distinct_rows_are_labeled(rows, k):
    result = birchdisk.cluster(np.array(rows), method="graph", k=k)
    assert set(labels_of(result)) == set(range(result.n_clusters))


@pytest.mark.parametrize("first", [{"method": "graph", "k": 12}, {"k": 12}])
def test_recluster_finds_the_curves_with_no_scan(first):
    rows, truth = curves(3000)
    result = birchdisk.recluster(birchdisk.cluster(rows, **first), method="graph", k=3)
    assert same_partition(result.model.predict(rows), truth)
    again = birchdisk.recluster(result, levels=2)
    assert np.array_equal(again.model.predict(rows), result.model.predict(rows))


def test_updates_keep_ids_give_a_new_topic_its_own_and_drop_an_expired_one():
    def night(day, topics):
        write_corpus(Path("in", f"day={day}", "a.parquet"), 900, topics, seed=day)
        return first_keywords(birchdisk.update("out", "in", "out", overwrite=True, window=2))

    write_corpus("in/day=0/a.parquet", 900, range(5))
    first = first_keywords(birchdisk.cluster("in", "out", method="graph"))
    assert len(first) == 5
    assert night(1, range(1, 5)) == first
    last = night(2, [1, 2, 3, 4, 6])
    assert last == {one: word for one, word in first.items() if word != "otter"} | {5: "saffron"}
    assert birchdisk.load("out").sizes.sum() == pytest.approx(1800, rel=0.02)
    table, truth = corpus(200, [1, 2, 3, 4, 6], seed=9)
    assert same_partition(birchdisk.load("out").predict(table), truth)


@pytest.mark.parametrize("options", [{}, {"window": 2}, {"decay": 0.3}])
def test_topics_that_only_grow_get_no_new_ids_and_have_examples(monkeypatch, options):
    monkeypatch.setattr(graph, "_USUAL_ENTRIES", 4096)
    write_corpus("in/day=0/a.parquet", 600)
    first = birchdisk.cluster("in", "out", method="graph").model
    for day in range(1, 4):
        write_corpus(f"in/day={day}/a.parquet", 400, range(3), seed=day)
        result = birchdisk.update("out", "in", "out", overwrite=True, **options)
        assert set(result.model.ids) <= set(first.ids)
        assert set(result.examples["cluster"].to_pylist()) == set(labels_of(result))


def test_a_fixed_k_is_cut_again_when_new_topics_come():
    (first, _), (second, _), (table, truth) = (
        corpus(400, range(3)),
        corpus(400, range(3, 6)),
        corpus(300),
    )
    birch = birchdisk.Birch(n_clusters=6, method="graph")
    for batch in (first, second):
        birch.partial_fit(np.stack(batch["embedding"].to_numpy()))
    assert same_partition(birch.predict(np.stack(table["embedding"].to_numpy())), truth)


@pytest.mark.parametrize("unit", [1e-60, 1e25])
def test_the_unit_of_the_weights_changes_nothing(unit):
    table, truth = corpus(400)
    frame = table.to_pandas().assign(weight=unit)
    result = birchdisk.cluster(frame, method="graph", weight="weight")
    assert same_partition(labels_of(result), truth) and "otter" in first_keywords(result).values()


def test_the_command_says_which_method_it_chose(command):
    rows = curves(600)[0]
    pd.DataFrame({"embedding": list(rows)}).to_parquet("in.parquet")
    assert "method    graph" in command("cluster", "in.parquet", "-o", "out").stdout
    said = command("cluster", "in.parquet", "-o", "dense", "--method", "density").stdout
    assert "--method graph" in said


def test_the_estimator_takes_the_method():
    (rows, truth), (new, new_truth) = curves(2000), curves(1000, seed=1)
    birch = birchdisk.Birch(method="graph", n_clusters=3).fit(rows)
    first = birch.labels_
    assert adjusted_rand_score(first, truth) == 1
    assert same_partition(birch.partial_fit(new).labels_, new_truth)
    assert np.array_equal(birch.predict(rows), first)
    assert len(birchdisk.Birch(n_clusters="auto").fit(rows).cluster_centers_) >= 3
