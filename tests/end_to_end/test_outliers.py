"""The score of a row, and the outlier flag that follows from it."""

import json
import zlib
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import birchdisk
from birchdisk.algorithms.fence import Fence
from birchdisk.algorithms.neighborhoods import Neighborhoods
from birchdisk.data.cf_table import CFTable
from birchdisk.model.calibration import new_rule
from birchdisk.system.threads import ONE_THREAD
from tests.support.tables import labels, write

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.fixture
def random():
    return np.random.default_rng(0)


def flags(rows, **options):
    return birchdisk.cluster(rows, **options).labels["outlier"].to_numpy()


def groups(random, n_rows, width=3):
    return 15 * np.eye(3, width)[np.arange(n_rows) % 3] + random.normal(size=(n_rows, width))


@given(
    st.integers(1, 70),
    st.integers(1, 20),
    st.sampled_from([1e-20, 1, 1e20]),
    st.sampled_from(["f4", "f8"]),
)
def test_a_score_is_the_distance_to_the_best_neighborhood(n_rows, width, unit, dtype):
    random = np.random.default_rng(n_rows)
    places = np.where(np.arange(200) % 3, 1000, 2000)[:, None]  # two tight groups, far apart
    neighborhoods = Neighborhoods.of(CFTable.of(unit * (places + random.normal(size=(200, width)))))
    rows = (unit * (places[:n_rows] + 3 * random.normal(size=(n_rows, width)))).astype(dtype)
    features = neighborhoods.features
    squares = ((rows[:, None] - features.mean) ** 2).sum(axis=2) + features.scatter
    np.testing.assert_allclose(neighborhoods.scores(rows), squares.min(axis=1) ** 0.5, rtol=1e-3)


def test_scores_are_near_the_distance_to_the_nearest_tenth_whatever_the_clusters(random):
    rows = np.vstack([groups(random, 990), random.normal(40, 1, (10, 3))])
    rows = (rows - rows.mean(axis=0)) / rows.std(axis=0)
    nearest_sq = np.sort(((rows[:, None] - rows) ** 2).sum(axis=2), axis=1)[:, :100]
    scores, others = (
        birchdisk.cluster(rows, scale="standard", **options).labels["score"].to_numpy()
        for options in ({"k": 2}, {"k": 30, "method": "ward"})
    )
    assert np.array_equal(scores, others) and scores[-10:].min() > scores[:-10].max()
    assert 0.98 < np.median(scores / nearest_sq.mean(axis=1) ** 0.5) < 1.25


def test_a_column_of_small_values_counts_though_the_clusters_are_unscaled(random):
    rows = groups(random, 3000) * [1000, 1000, 0.001]
    rows[5, 2] = 0.2
    result = birchdisk.cluster(rows, k=3, scale="none")
    (first, *_) = result.report["examples"]["farthest"]
    assert (first["row"], first["reasons"][0]["column"]) == (5, "x2")


@pytest.mark.parametrize("width", [1, 2, 10])
@pytest.mark.parametrize("shape", ["normal", "exponential", "lognormal", "poisson"])
def test_under_one_percent_of_clean_rows_are_flagged(random, shape, width):
    assert flags(getattr(random, shape)(size=(6000, width)), k=6).mean() < 0.01


@pytest.mark.parametrize(
    ("shape", "parameters", "size", "k"),
    [
        ("lognormal", (0, 1.5), (6000, 1), 20),
        ("lognormal", (0, 2.5), (6000, 1), 3),
        ("lognormal", (0, 2.5), (6000, 2), 20),
        ("pareto", (1.2,), (1000, 2), 20),
        ("standard_t", (2,), (6000, 2), 8),
    ],
)
def test_a_tail_too_thin_for_centers_is_not_flagged_whole(random, shape, parameters, size, k):
    rows = getattr(random, shape)(*parameters, size=size)
    assert flags(rows, k=k, scale="none", effort="fast").mean() < 0.007


@pytest.mark.parametrize("width", [2, 1000])
def test_junk_among_unit_vectors_is_flagged_in_any_width(random, width):
    rows = (
        3 * np.eye(3, width)[np.arange(2000) % 2]
        + random.normal(size=(2000, width)) / width**0.5 / 2
    )
    rows[:10] = -np.abs(random.normal(size=(10, width)))
    flagged = flags(rows, k=2, metric="cosine")
    assert flagged[:10].all() and flagged[10:].mean() < 0.01


@pytest.mark.parametrize("method", ["kmeans", "graph"])
def test_rare_junk_is_flagged_though_some_true_vectors_are_nearly_as_far(random, method):
    strengths = random.uniform(0.1, 1.5, (2000, 1))
    rows = strengths * np.eye(8, 256)[np.arange(2000) % 8] + random.normal(size=(2000, 256)) / 16
    rows[:4] = -np.abs(rows[:4])
    flagged = flags(rows, k=8, metric="cosine", method=method)
    assert flagged[:4].all() and flagged.mean() < 0.01


def test_junk_that_updates_take_in_goes_on_being_flagged(random, tmp_path):
    strengths = random.uniform(0.3, 1.5, (4000, 1))
    rows = strengths * np.eye(8, 256)[np.arange(4000) % 8] + random.normal(size=(4000, 256)) / 16
    rows[2000::5] = random.normal(size=(400, 256)) / 16 - 0.3 * np.eye(8, 256).sum(axis=0) / 8**0.5
    (lake := tmp_path / "in").mkdir()
    np.save(lake / "0.npy", rows[:2000])
    birchdisk.cluster(lake, out := tmp_path / "out", k=8, metric="cosine")
    for night, own in enumerate(np.split(rows[2000:], 4), 1):
        np.save(lake / f"{night}.npy", own)
        flagged = birchdisk.update(out, lake, out, overwrite=True, k=8).labels["outlier"].to_numpy()
    assert flagged[::5].mean() > 0.8 and np.delete(flagged, np.s_[::5]).mean() < 0.02
    rule, all_new = birchdisk.load(out).outlier_rule, replace(birchdisk.load(out), next_id=0)
    raised = new_rule(all_new, None, ONE_THREAD, rule).score_limit
    assert raised > rule.score_limit, "the rows of new clusters are no junk"


def test_noise_between_many_clusters_is_flagged_though_its_score_is_usual(random):
    centers = random.uniform(0, 100, (40, 6))
    rows = centers[np.arange(12_000) % 40] + random.normal(size=(12_000, 6))
    flagged = flags(np.vstack([rows, random.uniform(0, 100, (400, 6))]), k=40)
    assert flagged[12_000:].mean() > 0.95 and flagged[:12_000].mean() < 0.002


def test_a_logged_columns_mean_leaves_out_the_same_rows_without_labels(random):
    rows = random.uniform(10, 110, (40, 6))[np.arange(6000) % 40] + random.normal(size=(6000, 6))
    rows = np.vstack([rows, random.uniform(10, 110, (200, 6))])
    labeled = birchdisk.cluster(rows, k=40, log="x0", scale="standard", effort="fast")
    exact, sampled = (
        one.profiles.to_pandas().query("column == 'x0'")["mean"].to_numpy()
        for one in (labeled, birchdisk.recluster(labeled))
    )
    assert np.median(np.abs(sampled - exact)) < 0.01


def test_a_fence_ends_at_a_gap_and_follows_a_heavy_tail(random):
    fence, counts = Fence(tail=0.02, n_decades=1), np.ones(10_000)
    with_gap = np.r_[random.uniform(1, 2, 9000), random.uniform(10, 99, 1000)]
    assert 2 < fence.limit(with_gap, counts, start=0.75) < 10
    heavy = 1 + random.pareto(1, 10_000)
    assert 0.001 < np.mean(heavy > fence.limit(heavy, counts, start=0.75)) < 0.004


def test_a_share_sets_a_limit_that_later_rows_inherit(random, command, tmp_path):
    source, out = write(tmp_path / "in.parquet", groups(random, 20_000)), tmp_path / "out"
    command("cluster", source, "-k", 3, "--outlier-share", 0.05, "-o", out)
    scores, flagged = labels(out, "score"), labels(out, "outlier")
    assert flagged.mean() == pytest.approx(0.05, abs=0.006)
    assert scores[flagged].min() > scores[~flagged].max()

    def predicted(**options):
        return birchdisk.predict(out, source, **options).labels["outlier"].to_numpy()

    assert np.array_equal(predicted(), flagged)
    assert predicted(outlier_share=0.3).mean() == pytest.approx(0.3, abs=0.015)
    assert predicted(outlier_share="auto").mean() < 0.01
    assert not predicted(outlier_share=0).any() and predicted(outlier_share=1).all()


def test_an_outlier_comes_with_the_columns_that_make_it_one(random):
    frame = pd.DataFrame(groups(random, 900) + 100, columns=["spend", "visits", "age"])
    frame.loc[7, ["visits", "age"]] = 190, 40
    (first, *_) = birchdisk.cluster(frame, k=3).report["examples"]["farthest"]
    assert first["row"] == 7
    assert [(one["column"], one["value"]) for one in first["reasons"]] == [
        ("visits", 190),
        ("age", 40),
    ]
    assert [one["usual"] for one in first["reasons"]] == pytest.approx([115, 100], abs=2)


def test_earlier_labels_keep_a_column_of_their_own_named_score(random, tmp_path):
    folder, out = tmp_path / "in", tmp_path / "out"
    write(folder / "1.parquet", groups(random, 30), score=["old"] * 30)
    birchdisk.cluster(folder, out, k=3, keep="score", labels_format="parquet")
    # As the labels were before they had scores. The report has their checksum.
    table = pq.read_table(out / "labels.parquet").drop_columns("score")
    pq.write_table(table.rename_columns({"input_score": "score"}), out / "labels.parquet")
    report = json.loads((out / "report.json").read_text())
    report["crc32"]["labels.parquet"] = zlib.crc32((out / "labels.parquet").read_bytes())
    (out / "report.json").write_text(json.dumps(report))
    (folder / "1.parquet").unlink()
    write(folder / "2.parquet", groups(random, 30), score=["new"] * 30)
    birchdisk.update(out, folder, out, overwrite=True, deleted="keep")
    table = pq.read_table(out / "labels")
    assert table["input_score"].to_pylist() == ["old"] * 30 + ["new"] * 30
    assert (table["score"].type, table["score"].null_count) == (pa.float32(), 30)
