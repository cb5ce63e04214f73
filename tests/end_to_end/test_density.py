"""`--method density`, through every command."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn.metrics import adjusted_rand_score

import birchdisk
from birchdisk.collectors.tally import TallyCollector
from birchdisk.commands.run_summary import closing_summary
from birchdisk.errors import DriftError, InputError
from tests.support.interrupting import interrupted
from tests.support.shapes import rings
from tests.support.tables import same_partition

ROWS, TRUTH = rings(4000)


def cluster(data, out=None, **options):
    return birchdisk.cluster(data, out, method="density", **options)


def write(path, rows):
    path.parent.mkdir(exist_ok=True)
    pd.DataFrame(rows, columns=["x", "y"]).to_parquet(path)
    return path


def finds(truth, labels):
    return adjusted_rand_score(truth[truth >= 0], np.asarray(labels)[truth >= 0]) > 0.99


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rings")
    cluster(write(folder / "in.parquet", ROWS), folder / "out", top=3)
    return folder / "out"


def test_rings_are_found_and_the_noise_between_them_is_flagged(out):
    labels = pd.read_parquet(out / "labels.parquet")
    assert finds(TRUTH, labels.cluster) and set(labels.cluster) == {0, 1, 2}
    is_far = np.abs(np.hypot(*ROWS.T)[:, None] - [4, 8, 12]).min(axis=1) > 2
    assert labels.outlier[is_far].all() and labels.outlier[TRUTH >= 0].mean() < 0.005


def test_a_row_lists_each_cluster_by_its_nearest_entry(out):
    labels, model = pd.read_parquet(out / "labels.parquet"), birchdisk.load(out)
    points, _, _, owners, _ = model.clusters.prototypes
    expected = np.transpose([cdist(ROWS, points[owners == at]).min(axis=1) for at in range(3)])
    assert np.array_equal(np.stack(labels.nearest), expected.argsort(axis=1))
    assert np.allclose(np.stack(labels.nearest_distances), np.sort(expected, axis=1))
    assert np.array_equal(model.predict(ROWS), labels.cluster)
    assert np.array_equal(model.predict(ROWS, top=2)[0], expected.argsort(axis=1)[:, :2])


def test_the_tables_describe_the_rows_as_labeled(out):
    labels, clusters, profiles = (
        pd.read_parquet(out / f"{name}.parquet") for name in ("labels", "clusters", "profiles")
    )
    for at, row in clusters.iterrows():
        own = ROWS[(labels.cluster == at) & ~labels.outlier]
        assert (row["size"], row.outliers) == (len(own), (labels.cluster == at).sum() - len(own))
        assert row.center == pytest.approx(own.mean(axis=0))
        assert row.radius == pytest.approx(own.var(axis=0).sum() ** 0.5)
        means = profiles["mean"][profiles.cluster == at].tolist()
        assert means == pytest.approx(own.mean(axis=0))


def test_new_rows_of_the_same_rings_are_not_outliers(out):
    rows, truth = rings(3000, seed=1)
    labels = birchdisk.predict(out, rows).labels.to_pandas()
    assert finds(truth, labels.cluster) and labels.outlier[truth >= 0].mean() < 0.02


@pytest.mark.parametrize("is_sorted", [False, True])
def test_a_file_far_larger_than_the_tree(is_sorted):
    rows, truth = rings(150_000)
    if is_sorted:
        order = np.lexsort((np.arctan2(*rows.T), truth))
        rows, truth = rows[order], truth[order]
    result = cluster(rows, tree_memory="512KiB")
    assert result.n_clusters == 3 and finds(truth, result.labels["cluster"])


def test_entries_that_are_wide_in_many_features_do_not_bridge_the_gaps():
    rows, truth = rings(12_000, noise=0)
    wide = np.c_[rows, np.random.default_rng(0).normal(0, 0.3, (len(rows), 40))]
    assert finds(truth, cluster(wide, tree_memory="1500KiB").labels["cluster"])


@pytest.mark.parametrize("n", [300, 20_000])
@pytest.mark.parametrize(
    "draw",
    [
        lambda random, n: random.random((n, 2)),
        lambda random, n: random.normal(size=(n, 2)),
        lambda random, n: random.normal(size=(n, 5)),
        lambda random, n: random.random((n, 1)),
        lambda random, n: random.normal(0, (2, 9), (n, 2)).round() * (1, 0.2),
    ],
    ids=["uniform", "normal", "five features", "one feature", "rounded"],
)
def test_one_plain_cloud_is_one_cluster(draw, n):
    result = cluster(draw(np.random.default_rng(n), n), tree_memory="400KiB", refine=0)
    assert result.n_clusters == 1 and "no cluster structure" in result.report["notes"][0]
    assert result.report["rows"]["outliers"] < 0.03 * n


@pytest.mark.parametrize(
    ("draw", "options"),
    [
        (lambda random: random.normal((40, 10), 4, (20_000, 2)).round(), {"metric": "haversine"}),
        (
            lambda random: random.normal((60, 25), 0.05, (20_000, 2)).round(2),
            {"metric": "haversine"},
        ),
        (lambda random: random.poisson(3, (20_000, 2)), {"log": "x0,x1"}),
        (lambda random: random.normal(20, 3, (20_000, 3)).round(), {"metric": "cosine"}),
        (lambda random: random.normal(0, 1, (20_000, 2)).round(), {}),
        (lambda random: random.normal(0, 5, (5000, 2)) // (1, 1e-6) * (1, 1e-6), {}),
        (lambda random: random.random((1000, 2)).repeat(40, axis=0), {}),
    ],
    ids=["degrees", "a city", "counts", "directions", "coarse", "one of two", "repeated"],
)
def test_rounded_or_repeated_rows_of_one_cloud_are_one_cluster(draw, options):
    rows = pd.DataFrame(draw(np.random.default_rng(0))).add_prefix("x")
    assert cluster(rows, refine=0, **options).n_clusters == 1


def test_evenly_spaced_values_hide_no_structure():
    stray = np.zeros(len(ROWS))
    stray[:20] = 100 * np.arange(20)
    assert finds(TRUTH[20:], cluster(np.c_[ROWS, stray]).labels["cluster"][20:])
    assert finds(TRUTH, cluster((ROWS * 5).round()).labels["cluster"])
    groups = np.arange(1200) % 6
    noise = np.random.default_rng(0).normal(size=(1200, 2))
    assert finds(groups, cluster(np.c_[100 * groups, noise], scale="none").labels["cluster"])
    assert finds(groups, cluster(np.c_[10 * groups, groups]).labels["cluster"])


def test_noise_is_flagged_among_many_features_and_new_rows_are_not():
    random = np.random.default_rng(0)
    rows = 3 * random.normal(size=(4, 32))[np.arange(2400) % 4] + random.normal(size=(2400, 32))
    rows[:100] = 2.2 * random.normal(size=(100, 32))
    model = birchdisk.cluster(rows[:2000], method="density", scale="none").model
    flagged = birchdisk.predict(model, rows).labels["outlier"].to_numpy()
    assert flagged[:100].mean() > 0.9 and flagged[100:].mean() < 0.01


def test_one_heavy_row_merges_no_rings():
    frame = pd.DataFrame(ROWS, columns=["x", "y"]).assign(w=np.r_[300, np.ones(len(ROWS) - 1)])
    labels = cluster(frame, weight="w").labels.to_pandas().assign(ring=TRUTH)
    assert (labels.query("ring >= 0 and not outlier").groupby("cluster").ring.nunique() == 1).all()


def test_counts_on_a_grid_show_the_shapes_of_the_rows():
    counts, xs, ys = np.histogram2d(*rings(500_000)[0].T, 100, [(-15, 15)] * 2)
    x, y = (grid.ravel() + 0.15 for grid in np.meshgrid(xs[:-1], ys[:-1], indexing="ij"))
    model = cluster(pd.DataFrame({"x": x, "y": y, "n": counts.ravel()}), weight="n").model
    assert model.n_clusters == 3 and finds(TRUTH, model.predict(ROWS))


def test_uneven_weights_make_no_clusters_and_their_unit_changes_none():
    random = np.random.default_rng(0)
    weights = random.lognormal(0, 1.2, len(ROWS))
    noise = pd.DataFrame({"x": random.random(len(ROWS)), "y": random.random(len(ROWS))})
    assert cluster(noise.assign(w=weights), weight="w").n_clusters == 1
    frame = pd.DataFrame(ROWS, columns=["x", "y"])
    small, large = (
        cluster(frame.assign(w=(1 + weights % 1) * unit), weight="w").labels for unit in (1e-9, 1e9)
    )
    assert finds(TRUTH, small["cluster"]) and small["cluster"] == large["cluster"]


@pytest.mark.parametrize("n_distinct", [1, 2, 4])
def test_repeated_rows_are_clusters(n_distinct):
    truth = np.arange(400) % n_distinct
    labels = cluster(np.array([[0.1, 0], [5, 1], [2, 7], [9, 9]])[truth]).labels.to_pandas()
    assert same_partition(labels.cluster, truth) and not labels.outlier.any()


def test_one_row_is_one_cluster():
    assert cluster(np.ones((1, 3))).labels["cluster"].to_pylist() == [0]


def test_a_small_dense_group_is_noise_until_the_least_size_admits_it(tmp_path):
    group = np.random.default_rng(0).normal(20, 0.1, (25, 2))
    first = cluster(np.r_[ROWS, group], tmp_path / "first")
    assert first.n_clusters == 3 and first.labels["outlier"].to_numpy()[-25:].all()
    for size in (20, 0.005):
        birchdisk.recluster(tmp_path / "first", tmp_path / str(size), min_cluster_size=size)
        assert (birchdisk.load(tmp_path / str(size)).predict(group) == 3).all()


def test_a_small_least_size_finds_no_crowd_in_noise():
    model = cluster(
        np.random.default_rng(0).random((100_000, 2)), tree_memory="600KiB", refine=0
    ).model
    assert birchdisk.recluster(model, min_cluster_size=250).n_clusters == 1
    result = birchdisk.recluster(model, min_cluster_size=30)
    assert result.n_clusters <= 2 and "too coarse" in " ".join(result.report["notes"])


def test_k_takes_that_many_or_says_why_not(out):
    for k, words in ((1, "No row"), (2, "auto gives 3"), (3, "No row"), (30, "could be chance")):
        result = birchdisk.recluster(out, k=k)
        assert result.n_clusters == k and words in result.report["notes"][0]
    assert birchdisk.recluster(result, min_cluster_size=50).n_clusters == 3
    assert "cannot hold two" in birchdisk.recluster(out, min_cluster_size=3000).report["notes"][0]
    result = birchdisk.recluster(out, k=9, min_cluster_size=0.25)
    assert result.n_clusters == 3 and "smaller --min-cluster-size" in result.report["notes"][0]


def test_recluster_changes_the_method_either_way(tmp_path):
    birchdisk.cluster(ROWS, tmp_path / "round", k=20)
    result = birchdisk.recluster(tmp_path / "round", tmp_path / "dense", min_cluster_size=50)
    assert finds(TRUTH, birchdisk.load(tmp_path / "dense").predict(ROWS))
    assert result.report["rows"]["outliers"] == pytest.approx((TRUTH < 0).sum(), rel=0.3)
    birchdisk.recluster(tmp_path / "dense", tmp_path / "again", method="kmeans", k=7)
    assert len(birchdisk.load(tmp_path / "again").clusters.prototypes.points) == 7


def test_a_config_gives_its_k_but_not_its_refining(tmp_path):
    (config := tmp_path / "run.toml").write_text("k = 2\nmethod = 'ward'\nrefine = 3")
    assert birchdisk.cluster(ROWS, config=config, min_cluster_size=50).n_clusters == 2


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"method": "ward", "min_cluster_size": 5}, "Use --method density"),
        ({"method": "density", "min_cluster_size": 0}, "number of rows, or a share"),
        ({"method": "density", "k": "leaves"}, "Give -k a number"),
        ({"method": "density", "max_diameter": 1}, "Use --method ward"),
        ({"method": "density", "refine": 2}, "no centers to refine"),
    ],
)
def test_options_that_do_not_apply_are_refused(options, words):
    with pytest.raises(InputError, match=words):
        birchdisk.cluster(ROWS, **options)


def test_nights_keep_ids_name_new_shapes_and_hold_back_foreign_rows(tmp_path):
    inbox, out, probes = tmp_path / "in", tmp_path / "out", np.array([[4.0, 0], [8, 0], [12, 0]])
    cluster(write(inbox / "0.parquet", ROWS).parent, out)
    ids = birchdisk.load(out).predict(probes)

    def update(night, rows):
        write(inbox / f"{night}.parquet", rows)
        return birchdisk.update(out, inbox, out, overwrite=True).report["drift"]

    # The rings share a center, and their order by size changes.
    drift = update(1, rings(3000, 1, radii=[4 * (ids.argmax() + 1)], noise=0)[0])
    assert (drift["appeared"], drift["vanished"], drift["emerging"]) == ([], [], [])
    assert sorted(drift["idle"]) == [0, 1]
    few = np.random.default_rng(0).normal(-20, 0.2, (50, 2))
    drift = update(2, np.r_[rings(2000, 2, radii=(4, 8, 12, 18))[0], few])
    assert (drift["appeared"], drift["vanished"]) == ([3], [])
    assert [round(group["center"][0]) for group in drift["emerging"]] == [-20]
    assert np.array_equal(birchdisk.load(out).predict(probes), ids)
    with pytest.raises(DriftError, match="are outliers"):
        update(3, rings(2000, 3, radii=(6, 10))[0])


def test_spots_in_heavy_noise_leave_it_out_and_the_gate_allows_for_it(tmp_path):
    def night(name, n, shift=0):
        random = np.random.default_rng(name)
        spots = np.array([[20, 20], [70, 30], [40, 80]])[random.integers(3, size=n * 3 // 10)]
        rows = np.r_[random.normal(spots + shift), random.uniform(0, 100, (n * 7 // 10, 2))]
        return write(tmp_path / "in" / f"{name}.parquet", rows)

    flagged = cluster(night(0, 5000), tmp_path / "out").labels["outlier"].to_numpy()
    assert flagged[:1500].mean() < 0.05 and flagged[1500:].mean() > 0.95
    assert birchdisk.update(tmp_path / "out", night(1, 1000), tmp_path / "new").n_clusters == 3
    with pytest.raises(DriftError):
        birchdisk.update(tmp_path / "out", night(2, 1000, shift=10), tmp_path / "other")


def test_a_run_resumed_while_labeling_gives_the_same_result(tmp_path):
    source = write(tmp_path / "in.parquet", rings(140_000)[0])
    options = {"tree_memory": "200KiB", "checkpoint_seconds": 0}
    with interrupted(TallyCollector, after_row=70_000):
        cluster(source, tmp_path / "out", **options)
    resumed, whole = (
        cluster(source, tmp_path / "out", resume=True, **options),
        cluster(source, **options),
    )
    assert resumed.report["checkpoints"]["resumed"]["label"] == 2 * 65_536
    assert (resumed.labels, resumed.clusters) == (whole.labels, whole.clusters)


def test_places_along_the_date_line():
    degrees = ROWS / 10 + (-17, 180)
    places = pd.DataFrame({"lon": (degrees[:, 1] + 180) % 360 - 180, "lat": degrees[:, 0]})
    result = cluster(places, metric="haversine")
    assert finds(TRUTH, result.labels["cluster"])
    assert re.search(
        r"at 1[67]\.\d+ S 1[78]\d\.\d+ [EW], radius 4\d", closing_summary(result.report, "")
    )
    assert np.sort(result.clusters["radius"]) == pytest.approx([44, 87, 131], rel=0.03)


def test_the_public_shapes_score_as_hdbscan_does(shared_data):
    scores = []
    for name in (
        *("cluto_t4_8k", "cluto_t7_10k", "cluto_t8_8k", "hdbscan"),
        *("isolation", "trapped_lovers", "smile", "chainlink"),
    ):
        labels = cluster(shared_data / "public" / f"{name}.parquet", exclude="truth", keep="truth")
        known = labels.labels.to_pandas().query("truth >= 0")
        scores.append(adjusted_rand_score(known.truth, known.cluster))
    assert np.mean(scores) > 0.972 - 0.02
