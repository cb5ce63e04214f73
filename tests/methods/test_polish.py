"""Polishing lowers the error on wide rows, and depends on nothing but the rows and the seed."""

import os

import numpy as np
import pyarrow.parquet as pq
import pytest

import birchdisk
from birchdisk.collectors.sample import Sampler
from birchdisk.collectors.summary import SummaryCollector
from birchdisk.data.cf_table import CFTable
from birchdisk.data.prepare.preparation import Preparation
from birchdisk.data.prepare.space import unit_rows
from birchdisk.methods import polish
from birchdisk.methods.effort import EFFORTS
from birchdisk.model.clusters import Clusters
from birchdisk.scratch.sample_file import RecordType, Sample
from birchdisk.system.threads import ONE_THREAD
from tests.support.interrupting import interrupted
from tests.support.tables import blobs, labels, sse, write_vectors

K = 30
SMALL_TREE = {"k": K, "tree_memory": "400KiB", "overwrite": True}


def topics(n_rows, n_features=48, seed=0):
    """Overlapping clusters, as embeddings have."""
    return blobs(n_rows, n_features, 200, spread=0.5, seed=seed)[0].astype(np.float32)


@pytest.fixture
def fit(tmp_path, monkeypatch):
    def fit(rows, polished=True, **options):
        write_vectors(tmp_path / "rows", rows)
        with monkeypatch.context() as patch:
            if not polished:
                patch.setattr("birchdisk.methods.kmeans._MIN_SHARE_WITHIN", 2)
            birchdisk.cluster(tmp_path / "rows", tmp_path / "out", **SMALL_TREE | options)
        return birchdisk.load(tmp_path / "out"), labels(tmp_path / "out")

    return fit


@pytest.fixture
def small_sample(monkeypatch):
    monkeypatch.setitem(
        EFFORTS, "best", EFFORTS["best"]._replace(least_rows=1, rows_per_cluster=150)
    )


@pytest.fixture(params=["one round", "spare centers"])
def rounds(request, monkeypatch):
    if request.param == "spare centers":
        monkeypatch.setattr(polish, "_CHEAP_ROUND", 1e6)


def test_spare_centers_find_small_topics_with_few_rows_a_cluster(fit, monkeypatch):
    monkeypatch.setattr(polish, "_CHEAP_ROUND", 1e6)
    rows = blobs(40 * 100, 48, 100, spread=0.7)[0]
    with_spares = sse(rows, fit(rows, k=100, tree_memory="200KiB")[1])
    monkeypatch.setitem(EFFORTS, "best", EFFORTS["best"]._replace(spares_from=48))
    assert with_spares < 0.997 * sse(rows, fit(rows, k=100, tree_memory="200KiB")[1])


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_the_error_falls_and_the_model_agrees_with_its_labels(fit, metric, rounds):
    rows = topics(6000)
    space = unit_rows(rows) if metric == "cosine" else rows
    model, found = fit(rows, metric=metric)
    assert sse(space, found) < 0.99 * sse(space, fit(rows, polished=False, metric=metric)[1])
    sizes = np.bincount(found)
    distances_sq = ((space - model.clusters.centers[found]) ** 2).sum(axis=1)
    assert model.sizes == pytest.approx(sizes, rel=0.1)
    assert model.radii**2 == pytest.approx(np.bincount(found, distances_sq) / sizes, rel=0.01)


def test_threads_the_type_and_the_magnitude_change_nothing(fit, small_sample, rounds):
    rows = topics(6000)
    expected = fit(rows, threads=1)[1]
    assert np.array_equal(fit(rows.astype(np.float64), threads=3)[1], expected)
    far = fit(rows.astype(np.float64) * 2.0**200 + 2.0**230)[1]
    assert sse(rows, far) == pytest.approx(sse(rows, expected), rel=0.005)


def test_spare_centers_find_the_clusters_that_the_tree_missed(fit, monkeypatch):
    def from_a_poor_start(found, *arguments, **keywords):
        found.centers[:20] = found.centers[20:40] + 0.01
        return polish.polish(found, *arguments, **keywords)

    rows = blobs(6000, 48, 60, spread=1.0)[0]
    monkeypatch.setattr("birchdisk.methods.kmeans.polish", from_a_poor_start)
    monkeypatch.setattr(polish, "_CHEAP_ROUND", 1e6)
    spared = sse(rows, fit(rows, k=60)[1])
    monkeypatch.setattr(polish, "_SPARE_SHARE", 0)
    assert spared < 0.97 * sse(rows, fit(rows, k=60)[1])


def test_a_center_that_draws_no_row_is_put_to_use(fit, monkeypatch):
    def with_a_lost_center(found, *arguments, **keywords):
        found.centers[-1] += 2
        return polish.polish(found, *arguments, **keywords)

    monkeypatch.setattr("birchdisk.methods.kmeans.polish", with_a_lost_center)
    monkeypatch.setattr(polish, "_CHEAP_ROUND", 1e6)
    monkeypatch.setattr(polish, "_MIN_MOVED", 1)  # as if no row would move
    assert np.bincount(fit(blobs(6000, 48, K - 1)[0])[1], minlength=K).min() > 0


def test_overlapping_clusters_get_more_even_sizes_for_little_error(fit, monkeypatch):
    random = np.random.default_rng(0)
    words = random.normal(size=(400, 64)) * random.lognormal(0, 0.3, (400, 1))
    rows = words[random.integers(400, size=(6000, 8))].sum(axis=1)
    monkeypatch.setattr(polish, "_CHEAP_ROUND", 1e6)
    even = fit(rows, k=60)[1]
    monkeypatch.setattr(
        polish, "_spacing", lambda *_: polish._Spacing(overlaps=False, misses_are_cheap=True)
    )
    plain = fit(rows, k=60)[1]
    assert np.bincount(even).std() < 0.9 * np.bincount(plain).std()
    assert sse(rows, even) < 1.02 * sse(rows, plain)


def test_clusters_that_do_not_overlap_pay_nothing_for_even_sizes(fit, monkeypatch):
    rows = np.random.default_rng(0).lognormal(size=(6000, 8))
    monkeypatch.setattr(polish, "_CHEAP_ROUND", 1e5)
    model = fit(rows, k=150, tree_memory="80KiB")[0]
    monkeypatch.setattr(polish, "_SIZE_PENALTY", 1.0)
    assert model.clusters.polished
    assert np.array_equal(fit(rows, k=150, tree_memory="80KiB")[0].centers, model.centers)


def test_a_fast_run_takes_a_smaller_tree_and_sample_for_a_little_more_error():
    rows = topics(20_000)
    best, fast = (birchdisk.cluster(rows, k=K, effort=one).report for one in ("best", "fast"))
    assert 4 * fast["tree"]["capacity"] < best["tree"]["capacity"]
    assert best["sse"] < fast["sse"] < 1.02 * best["sse"]


def test_choosing_k_takes_the_same_fine_tree_under_any_effort():
    rows = blobs(3000, 128, 150)[0]
    assert birchdisk.cluster(rows, effort="fast", method="kmeans").report["n_clusters"] == 150


@pytest.mark.parametrize(("gap", "expected"), [(0.5, (True, True)), (3, (False, False))])
def test_misses_are_cheap_only_where_rows_reach_beyond_the_next_center(gap, expected):
    def spacing(centers, sizes):
        features = CFTable.of(np.c_[centers], sizes, sizes)  # each has a radius of 1
        return polish._spacing(Clusters.of(features, Preparation(()).space), ONE_THREAD)

    assert spacing(gap * np.arange(10), np.ones(10)) == expected
    # A heavy pair decides what a miss costs, but not whether the clusters overlap.
    assert spacing([0, gap, *range(10, 50, 5)], np.r_[1e4, 1e4, [1] * 8]) == (False, expected[1])


def test_exact_centers_are_not_traded_for_a_samples(fit, small_sample):
    rows = blobs(20_000, 16, K)[0]
    assert np.array_equal(fit(rows)[0].centers, fit(rows, polished=False)[0].centers)


def test_a_cluster_too_rare_for_the_sample_keeps_its_center(fit, small_sample, rounds):
    rows = topics(20_000)
    rows[:3] += 1000
    model, found = fit(rows, outliers="include")
    assert np.count_nonzero(found == found[0]) == 3
    assert model.centers[found[0]] == pytest.approx(rows[:3].mean(axis=0), abs=1)


def test_outliers_move_no_center(fit, rounds):
    rows = topics(6000)
    rows[::1000] *= 1e4
    assert np.abs(fit(rows)[0].centers).max() < 3


def test_weights_count_and_missing_rows_do_not(tmp_path):
    rows = topics(9000)
    weights = np.resize([1.0, 50.0, 0.0], len(rows))
    rows[::7] = np.nan
    table = {f"x{axis}": column for axis, column in enumerate(rows.T)} | {"w": weights}
    pandas = pytest.importorskip("pandas")
    birchdisk.cluster(pandas.DataFrame(table), tmp_path / "out", weight="w", **SMALL_TREE)
    model, found = birchdisk.load(tmp_path / "out"), labels(tmp_path / "out")
    means = [np.average(rows[found == c], 0, weights[found == c]) for c in range(K)]
    plain_means = [rows[found == c].mean(axis=0) for c in range(K)]
    assert 4 * np.abs(model.centers - means).mean() < np.abs(model.centers - plain_means).mean()


def test_a_heavy_row_that_the_sample_misses_keeps_its_center(small_sample):
    rows, weights = topics(12_000), np.ones(12_000)
    sampled = Sampler(RecordType(48, 4), 150 * K / len(rows), seed=0).chosen(range(len(rows)))
    heavy = np.setdiff1d(np.arange(len(rows)), sampled)[0]
    weights[heavy] = 1e5
    fitted = birchdisk.Birch(n_clusters=K).fit(rows, sample_weight=weights)
    assert fitted.cluster_centers_[fitted.labels_[heavy]] == pytest.approx(rows[heavy], abs=0.05)


@pytest.mark.parametrize("outliers", ["exclude", "include"])
def test_sizes_without_labels_are_those_that_labels_would_give(fit, tmp_path, outliers):
    model, found = fit(topics(6000), outliers=outliers)
    birchdisk.cluster(
        tmp_path / "rows", tmp_path / "unlabeled", refine=0, outliers=outliers, **SMALL_TREE
    )
    birchdisk.recluster(model, tmp_path / "again", k=K)
    for out in ("unlabeled", "again"):
        sizes = pq.read_table(tmp_path / out / "clusters.parquet")["size"].to_numpy()
        assert np.sort(sizes) == pytest.approx(np.sort(np.bincount(found)), rel=0.1)


@pytest.mark.parametrize("damage", [None, os.unlink, lambda path: path.write_bytes(bytes(2**23))])
def test_a_resumed_run_has_the_same_sample(fit, tmp_path, damage):
    rows = topics(5000, 256)
    options = SMALL_TREE | {"tree_memory": "2MiB"}
    expected = fit(rows, **options)[0].centers
    arguments = tmp_path / "rows", tmp_path / "again"
    with interrupted(SummaryCollector):
        birchdisk.cluster(*arguments, checkpoint_seconds=0, **options)
    (sample,) = tmp_path.glob(".again.birchdisk/checkpoints/*/sample-*")
    if damage:
        damage(sample)
    report = birchdisk.cluster(*arguments, resume=True, **options).report
    assert bool(report["checkpoints"]["resumed"]) == (damage is None)
    assert np.array_equal(birchdisk.load(tmp_path / "again").centers, expected)


@pytest.fixture
def nights(tmp_path):
    """A polished model of a first file, the next night's file, and the rows of both."""
    rows, paths = topics(8000), [tmp_path / "0.npy", tmp_path / "1.npy"]
    for path, part in zip(paths, np.split(rows, [6000]), strict=True):
        np.save(path, part)
    return birchdisk.cluster(paths[0], tmp_path / "first", **SMALL_TREE).model, paths, rows


def test_recluster_keeps_the_polish_or_says_that_it_cannot(nights, tmp_path):
    model = nights[0]
    same = birchdisk.recluster(model, tmp_path / "same", k=K).model
    assert np.sort(same.centers, axis=0) == pytest.approx(np.sort(model.centers, axis=0))
    note, _ = birchdisk.recluster(model, tmp_path / "more", k=2 * K).report["notes"]
    assert "summary alone" in note


def test_the_estimator_polishes_as_the_command_does(fit):
    rows = topics(9000)
    found = birchdisk.Birch(n_clusters=K).fit(rows).labels_
    assert np.array_equal(found, fit(rows, tree_memory=None)[1])


@pytest.mark.parametrize("share", [1, 0.7, 0.3, 0.011])
def test_the_sample_is_uniform_however_the_rows_are_cut(share):
    sampler = Sampler(RecordType(8, 4), share, seed=5)
    whole = sampler.chosen(range(300_000))
    cuts = [range(7), range(7, 1234), range(1234, 300_000)]
    assert np.array_equal(np.concatenate([sampler.chosen(cut) + cut.start for cut in cuts]), whole)
    assert np.bincount(whole % 3) == pytest.approx([share * 100_000] * 3, rel=0.1)


def test_blocks_of_a_sample_ignore_where_its_files_end(tmp_path):
    kind = RecordType(2**15, 4)
    records = kind.pack(np.arange(70.0)[:, None], np.arange(70.0) / 3)
    for number, part in enumerate(np.split(records, [5, 5, 64])):
        part.tofile(tmp_path / str(number))
    blocks = list(Sample(kind, [str(tmp_path / name) for name in "0123"], 1).blocks())
    assert [len(block) for block in blocks] == [32, 32, 6]
    assert np.array_equal(kind.weights(np.concatenate(blocks)), np.arange(70.0) / 3)


def test_no_row_of_many_separate_clusters_is_polished_into_a_far_one():
    random = np.random.default_rng(9)
    centers = random.normal(size=(1000, 64))[random.integers(1000, size=40_000)]
    noise = 0.03 * random.normal(size=centers.shape)
    fitted = birchdisk.KMeans(1000, random_state=0).fit((centers + noise).astype(np.float32))
    assert fitted.inertia_ < (noise**2).sum()


@pytest.mark.parametrize("method", ["kmeans", "mixture", "graph"])
def test_places_on_the_globe_are_sampled_as_the_points_that_are_clustered(method):
    random = np.random.default_rng(0)
    towns, truth = np.array([[60.0, 10], [0, -78], [-17, 170]]), random.integers(3, size=1500)
    places = towns[truth] + random.normal(size=(len(truth), 2))
    options = {"k": 60 if method == "kmeans" else 3, "method": method, "tree_memory": "20KiB"}
    model = birchdisk.cluster(places, metric="haversine", **options).model
    assert len(set(zip(model.predict(places), truth, strict=True))) == model.n_clusters
