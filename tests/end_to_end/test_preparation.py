import h5py
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import birchdisk
from birchdisk import InputError
from tests.support.tables import blobs, clusters, labels, same_partition, write


@pytest.fixture
def run(tmp_path):
    def cluster(rows, columns=(), name="out", **options):
        source = write(tmp_path / f"{name}.parquet", rows, **dict(columns))
        return birchdisk.cluster(source, tmp_path / name, **options)

    return cluster


# Standardized, the thinnest group has borderline outliers, and those are judged by rows too.
@pytest.mark.parametrize(
    ("scale", "outliers"), [("none", "exclude"), ("standard", "include"), ("standard", "off")]
)
def test_weights_equal_repeated_rows(run, scale, outliers):
    # Standardized, two groups merge, and several ways to place a fifth center tie within 0.1%.
    options = {"n_clusters": 5 if scale == "none" else 4, "scale": scale, "outliers": outliers}
    options["outlier_share"] = 0  # the flag's limits count rows, and not their weights
    rows, _ = blobs(3000, 3, 5)
    weights = np.random.default_rng(0).integers(0, 6, len(rows))
    weighted = run(rows, {"w": weights}, weight="w", **options)
    repeated = run(np.repeat(rows, weights, axis=0), name="repeated", **options)
    assert (np.repeat(labels(weighted.output), weights) == labels(repeated.output)).all()
    assert labels(weighted.output).min() == 0, "a row of weight 0 is still labeled"
    assert weighted.report["sse"] == pytest.approx(repeated.report["sse"])
    expected = clusters(repeated.output)
    # Copies of a row are pairs at distance 0, but one heavy row is no pair.
    size, row_weight = expected["size"], weights[weights > 0].mean()
    expected["diameter"] *= np.sqrt((size - 1) / (size - row_weight))
    for name, values in clusters(weighted.output).items():
        np.testing.assert_allclose(values, expected[name])


def test_standard_scaling_finds_clusters_that_a_large_unit_hides(run):
    rows, truth = blobs(70_000, 3, 4, spread=30)
    rows = np.column_stack([rows * [1e-6, 1, 1e7] + [0, 1e9, 0], np.full(len(rows), 0.1)])
    result = run(rows, n_clusters=4, scale="standard", outliers="include")
    found = labels(result.output)
    assert same_partition(found, truth) and result.report["scans"] == 3
    np.testing.assert_allclose(
        result.model.preparation.steps[0].deviation, [*rows.std(axis=0)[:3], 1]
    )
    np.testing.assert_allclose(clusters(result.output)["center"][0], rows[found == 0].mean(axis=0))
    assert (result.model.predict(rows) == found).all()


def test_cosine_ignores_length_and_skips_a_zero_vector(run):
    rows, truth = blobs(5000, 8, 4)
    rows *= np.random.default_rng(0).lognormal(0, 3, (5000, 1))
    rows[0] = 0
    result = run(rows, n_clusters=4, metric="cosine")
    assert labels(result.output)[0] == -1 and same_partition(labels(result.output)[1:], truth[1:])
    for centers in (result.model.clusters.centers, clusters(result.output)["center"]):
        np.testing.assert_allclose(np.linalg.norm(centers, axis=1), 1)


def test_missing_cells_are_filled_with_the_mean_of_those_present(run):
    rows, _ = blobs(4000, 3, 4)
    rows[::7, 0], rows[::11, 2] = np.nan, np.inf
    means = np.nanmean(np.where(np.isfinite(rows), rows, np.nan), axis=0)
    filled = run(np.where(np.isfinite(rows), rows, means), name="filled", n_clusters=4)
    result = run(rows, n_clusters=4, missing="mean")
    np.testing.assert_allclose(result.model.preparation.mean, means)
    assert same_partition(labels(result.output), labels(filled.output))


def test_mostly_missing_rows_stop_the_run_unless_skipping_is_asked_for(run, tmp_path):
    rows, _ = blobs(1000, 3, 2)
    rows[:600, 1:] = np.nan
    with pytest.raises(InputError, match=r"600 of 1,000 rows.*'x1'.*--missing skip"):
        run(rows, n_clusters=2)
    assert [path.name for path in tmp_path.iterdir()] == ["out.parquet"]
    assert run(rows, n_clusters=2, missing="skip").report["rows"]["skipped"] == 600


@pytest.mark.parametrize(
    ("cell", "weight", "options", "message"),
    [
        (np.nan, 1, {"missing": "error"}, "Row 3 has no value in 'x1'"),
        (1e300, 1, {}, "Row 3 has 1e\\+300 in 'x1'"),
        (1, -2, {}, "Row 3 has the weight -2"),
        (1, np.nan, {"missing": "error"}, "Row 3 has no weight"),
    ],
)
def test_a_bad_cell_is_named(run, cell, weight, options, message):
    rows, weights = np.ones((9, 2)), np.ones(9)
    rows[3, 1], weights[3] = cell, weight
    with pytest.raises(InputError, match=message):
        run(rows, {"w": weights}, weight="w", **options)


def test_rows_that_all_weigh_nothing_are_refused(run):
    with pytest.raises(InputError, match="weight above 0"):
        run(np.eye(3), {"w": np.zeros(3)}, weight="w")


def test_an_id_never_decides_the_clusters_and_a_colliding_column_is_not_lost(run):
    rows, truth = blobs(2000, 2, 3, spread=40)
    more = {"user_id": np.arange(2000) * 10**6, "cluster": [f"c{i}" for i in range(2000)]}
    result = run(rows, more, n_clusters=3, keep="user_id,cluster", labels_format="hdf5")
    with h5py.File(f"{result.output}/labels.h5") as file:
        assert same_partition(file["cluster"][:], truth)
        assert (file["user_id"][:] == more["user_id"]).all()
        (renamed,) = file.keys() - {"user_id", "cluster", "distance", "outlier", "score"}
        assert file[renamed].asstr()[:].tolist() == more["cluster"]


@pytest.mark.parametrize("kind", [pa.table, pa.record_batch, pl.DataFrame, pd.DataFrame])
@pytest.mark.parametrize("made_from", ["columns", "matrix"])
def test_a_model_matches_any_table_by_name(tmp_path, kind, made_from):
    rows, _ = blobs(500, 3, 4)
    np.save(tmp_path / "matrix.npy", rows)
    source = write(tmp_path / "in", rows) if made_from == "columns" else tmp_path / "matrix.npy"
    model = birchdisk.cluster(source, tmp_path / "out", n_clusters=4).model
    backwards = kind({f"x{i}": rows[:, i] for i in (2, 1, 0)})
    assert (model.predict(backwards) == labels(tmp_path / "out")).all()
    if made_from == "matrix":  # whose columns have only positions
        assert (
            model.predict(kind(dict(zip("abc", rows.T, strict=True)))) == model.predict(rows)
        ).all()


def test_a_model_matches_a_frame_by_name_and_refuses_another_width(run):
    rows, _ = blobs(1000, 2, 3)
    result = run(rows, n_clusters=3)
    frame = pd.DataFrame({"other": "text", "x1": rows[:, 1], "x0": rows[:, 0]})
    frame.loc[0, ["x0", "x1"]] = None
    assert result.model.predict(frame).tolist() == [-1, *labels(result.output)[1:]]
    with pytest.raises(InputError, match=r"has no column 'x0'\. The model needs it"):
        result.model.predict(frame.drop(columns="x0"))
    with pytest.raises(InputError, match="2 features"):
        result.model.predict(np.ones((4, 3)))


@pytest.mark.parametrize("cell", [np.nan, -np.inf, "category"])
def test_one_missing_cell_among_many_columns_skips_its_row_alone(tmp_path, cell):
    """Many columns are checked as they are copied, and a category is filled in after that."""
    rows = np.random.default_rng(0).normal(size=(9, 500)).astype(np.float32)
    columns = {f"x{at}": column for at, column in enumerate(rows)}
    if cell == "category":
        columns["kind"] = [None if row == 321 else "ab"[row % 2] for row in range(500)]
    else:
        rows[4, 321] = cell
    pq.write_table(pa.table(columns), source := tmp_path / "in.parquet", use_dictionary=False)
    birchdisk.cluster(source, tmp_path / "out", n_clusters=3, columns=list(columns), missing="skip")
    labels = pq.read_table(tmp_path / "out" / "labels.parquet")["cluster"].to_numpy()
    assert np.flatnonzero(labels == -1).tolist() == [321]
