"""An update keeps each cluster's id and rows, and gives new groups new ids."""

from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

import birchdisk
from tests.support.nights import update
from tests.support.tables import write

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
CORNERS = 20 * np.eye(5, 4)


def around(centers, n_rows, seed, spread=1.0):
    random = np.random.default_rng(seed)
    rows = centers[random.integers(len(centers), size=n_rows)]
    return rows + spread * random.normal(size=rows.shape)


def day(number, *rows):
    write(Path(f"in/day={number}/a.parquet"), np.vstack(rows))


def first(rows, **options):
    day(0, rows)
    return birchdisk.cluster("in", "out", **options).model


@pytest.mark.parametrize("options", [{"k": 4}, {}], ids=str)
@pytest.mark.parametrize("shape", ["groups", "cloud", "skewed"])
def test_ids_do_not_churn_on_small_early_nights(options, shape):
    def rows(n_rows, seed):
        cloud = around(CORNERS[4:], n_rows, seed)
        shapes = {"groups": around(CORNERS[:4], n_rows, seed), "skewed": np.exp(cloud)}
        return shapes.get(shape, cloud)

    model = first(rows(30, 0), **options)
    for number, n_rows in enumerate((12, 25, 200, 3, 600), 1):
        day(number, rows(n_rows, number))
        result = update()
        assert result.model.ids.tolist() == model.ids.tolist()
    assert result.model.sizes.sum() > 0.95 * 870


@pytest.mark.parametrize(
    "options", [{}, {"metric": "cosine"}, {"tree_memory": "300KiB"}, {"window": 9}], ids=str
)
def test_new_topics_get_ids_of_their_own_and_take_no_old_rows(options):
    topics, window = np.random.default_rng(99).normal(size=(15, 64)), options.get("window")
    first_options = {name: value for name, value in options.items() if name != "window"}
    model = first(old := around(topics[:12], 2400, 0, 1.1), k=12, **first_options)
    for number in (1, 2):
        day(number, around(topics, 1500, number, 1.1))
        grown = update(window=window).model
    assert sorted(grown.predict(topics[12:])) == [12, 13, 14] == grown.ids[12:].tolist()
    assert np.mean(grown.predict(old) == model.predict(old)) > 0.99
    assert grown.sizes.sum() == pytest.approx(5400, rel=0.02)


def test_random_vectors_are_no_new_topic():
    topics = np.random.default_rng(99).normal(size=(8, 64)) + 1
    model = first(around(topics, 800, 0, 0.7), k=8, metric="cosine", method="kmeans")
    day(1, around(topics, 400, 1, 0.7), around(np.zeros((1, 64)), 200, 2))
    result = update()
    assert result.model.ids.tolist() == model.ids.tolist()
    assert result.labels["outlier"].to_numpy()[400:].mean() > 0.9


def test_an_explicit_k_fixes_the_number_and_the_group_moves_no_center():
    model = first(around(CORNERS[:4], 800, 0), k=4)
    day(1, around(CORNERS, 1000, 1))
    result = update(k=4)
    assert len(result.report["drift"]["emerging"]) == 1
    np.testing.assert_allclose(result.model.centers, model.centers, atol=0.3)
    day(2, around(CORNERS, 100, 2))
    assert update().report["drift"]["appeared"] == [4]
    day(3, around(CORNERS, 100, 3))
    assert update().n_clusters == 5


@pytest.mark.parametrize("method", ["mixture", "graph", "density"])
def test_an_explicit_k_keeps_the_clusters_of_any_shape(method):
    model = first(around(CORNERS[:4], 400, 0), k=4, method=method)
    day(1, around(np.vstack([CORNERS[:4], np.full(4, -60)]), 1000, 1))
    kept = update(k=4).model
    assert kept.predict(CORNERS[:4]).tolist() == model.predict(CORNERS[:4]).tolist()
    np.testing.assert_allclose(kept.centers, model.centers, atol=0.5)
    day(2, around(CORNERS[:4], 400, 2), around(np.full((1, 4), -60), 200, 2))
    assert update().model.predict(np.full((1, 4), -60.0)).tolist() == [4]


@pytest.mark.parametrize("method", ["kmeans", "mixture", "graph"])
def test_a_few_broken_rows_are_flagged_and_move_no_center(method):
    model, rows = (
        first(around(CORNERS[:4] + 40, 900, 0), k=4, method=method),
        around(CORNERS[:4] + 40, 700, 1),
    )
    rows[:12, 0] *= 100
    day(1, rows)
    result = update()
    assert result.labels["outlier"].to_numpy()[:12].all()
    np.testing.assert_allclose(result.model.centers, model.centers, atol=0.5)


def test_a_cluster_is_retired_with_its_last_rows_and_its_id_is_not_used_again():
    model = first(around(CORNERS[:4], 800, 0), k=4)
    (leaving,) = model.predict(CORNERS[3:4]).tolist()
    for number, vanished in ((1, []), (2, [leaving])):
        day(number, around(CORNERS[:3], 600, number))
        assert update(window=2).report["drift"]["vanished"] == vanished
    labels = pq.read_table("out/labels")
    assert leaving not in labels["cluster"].to_pylist()
    assert labels["outlier"].to_numpy().sum() == pytest.approx(200, abs=30), "that same night"
    day(3, around(CORNERS[:4], 800, 3))
    result = update()
    assert result.model.predict(CORNERS[:4]).tolist() == [*model.predict(CORNERS[:3]), 4]
    assert result.report["drift"]["idle"] == [], "though the ids have a gap"


def test_a_retired_clusters_rows_get_the_nearest_id_if_their_file_cannot_be_labeled_again():
    model = first(around(CORNERS[:4], 400, 0), k=4)
    (leaving,) = model.predict(CORNERS[3:4]).tolist()
    day(1, around(CORNERS[:3], 300, 1))
    update(window=2)
    write(Path("in/day=2/a.parquet"), around(CORNERS[:3], 300, 2), note=["new"] * 300)
    report = update(keep="note").report
    assert report["drift"]["vanished"] == [leaving]
    assert any("the nearest one's id for now" in note for note in report["notes"])
    clusters = pq.read_table("out/labels")["cluster"].to_pylist()
    assert len(clusters) == 1000 and set(clusters) == set(model.ids) - {leaving}


def test_updates_of_a_polished_model_stay_near_a_fresh_fit_and_forget_replaced_rows():
    topics = np.random.default_rng(99).normal(0, 0.5, (200, 48))
    rows, options = around(topics, 9000, 0), {"k": 30, "tree_memory": "400KiB"}
    assert first(rows[:6000], **options).clusters.polished
    day(1, rows[6000:], around(np.full((1, 48), 50.0), 300, 1))
    model = update().model
    assert model.n_clusters == 31 and model.sizes[30] == pytest.approx(300, rel=0.02)
    day(1, rows[6000:])
    assert update().model.ids.tolist() == list(range(30))
    fresh = birchdisk.cluster(rows, **options).report["sse"]
    assert birchdisk.predict("out", rows).report["sse"] < 1.01 * fresh


def test_a_graph_gives_an_id_to_a_new_topic_that_lies_beside_an_old_one():
    topics = np.random.default_rng(99).normal(size=(8, 64))
    beside = topics[:1] + 0.6 * np.random.default_rng(98).normal(size=(1, 64))
    model = first(old := around(topics, 800, 0), method="graph")
    day(1, around(topics, 400, 1))
    assert update().model.ids.tolist() == model.ids.tolist()
    day(2, around(topics, 400, 2), new := around(beside, 80, 3))
    grown = update().model
    assert np.mean(grown.predict(new) == model.next_id) > 0.5, "most, as the two overlap"
    assert np.mean(grown.predict(old) == model.predict(old)) > 0.98


@pytest.mark.parametrize("method", ["graph", "mixture"])
def test_a_large_night_of_the_same_rows_has_no_emerging_group(method):
    def rows(n_rows, seed):
        return np.random.default_rng(seed).exponential(size=(n_rows, 8))

    first(rows(500, 0), k=2, method=method)
    day(1, rows(4000, 1))
    result = update()
    assert result.n_clusters == 2 and not result.report["drift"]["emerging"]


def test_a_graph_gives_a_new_loop_one_id():
    def loops(which, seed):
        random, shapes = (
            np.random.default_rng(seed),
            np.random.default_rng(7).normal(size=(3, 2, 70)),
        )
        along = random.uniform(0, 2 * np.pi, 600)
        rows = np.einsum(
            "wn,nwd->nd", [np.sin(along), np.cos(along)], shapes[random.choice(which, 600)]
        )
        return rows + 0.3 * random.normal(size=rows.shape)

    assert first(loops([0, 1], 0), method="graph", k=2).n_clusters == 2
    day(1, loops([0, 1, 2], 1))
    model = update().model
    assert model.n_clusters == 3 and np.mean(model.predict(loops([2], 2)) == 2) > 0.95


@pytest.mark.parametrize("method", ["kmeans", "mixture", "graph"])
def test_a_group_beside_a_cluster_of_a_small_model_is_not_absorbed(method):
    model = first(around(CORNERS[:3], 40, 0), k=3, method=method)
    beside = CORNERS[:1] + 6.5 * np.eye(4)[3]
    for number in (1, 2):
        day(number, around(CORNERS[:3], 70, number), around(beside, 30, number))
        grown = update().model
    assert grown.predict(beside).tolist() == [3]
    np.testing.assert_allclose(grown.centers[:3], model.centers, atol=0.7)


@pytest.mark.parametrize("change", ["bridged", "outgrown"])
def test_a_dense_cluster_keeps_its_id_while_it_has_rows(change):
    spots = np.array([[0.0, 0], [12, 0], [0, 40]])
    rows = np.vstack([around(spots[[0, 2]], 2000, 0), around(spots[1:2], 100, 0)])
    model = first(rows, method="density", min_cluster_size=0.03, scale="none")
    places = np.linspace(spots[0], spots[1], 50) if change == "bridged" else spots[[0, 2]]
    for number in (1, 2):
        day(number, around(places, 3000, number))
        result = update(max_drift=1)
        assert result.report["drift"]["vanished"] == []
        assert result.model.predict(spots).tolist() == model.predict(spots).tolist()
    assert len(set(model.predict(spots))) == 3 and birchdisk.report("out")


def test_a_dense_cluster_is_not_split_by_a_gap_that_more_rows_show():
    spots = np.array([[0.0, 0], [8, 0], [0, 40]])
    model = first(
        around(np.r_[np.linspace(*spots[:2], 9), spots[[2] * 9]], 400, 0),
        method="density",
        scale="none",
    )
    day(1, around(spots, 6000, 1))
    assert update(max_drift=1).n_clusters == model.n_clusters == 2
    assert birchdisk.recluster("out", "again", k="auto").n_clusters == 3


def test_under_a_diameter_every_cluster_keeps_its_id_and_the_limit():
    def cloud(seed, side):
        return np.random.default_rng(seed).uniform(0, side, (500, 2))

    model = first(old := cloud(0, 10), max_diameter=1.5, scale="none")
    for number in range(1, 5):
        day(number, cloud(number, 12))
        grown = update().model
    assert set(model.ids) < set(grown.ids) and grown.n_clusters < 2.5 * model.n_clusters
    assert np.mean(grown.predict(old) == model.predict(old)) > 0.8
    assert grown.clusters.as_features().diameter.max() <= 1.5 + 1e-9
