"""The main job, through the library, on files."""

import json
import os
import signal

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn import metrics

import birchdisk
from birchdisk.methods.polish import polish
from tests.support.reference import pair_distances_sq
from tests.support.tables import blobs, clusters, labels, same_partition, sse, write


@pytest.fixture
def run(tmp_path):
    def cluster(rows, **options):
        source = write(tmp_path / "in.parquet", rows)
        return birchdisk.cluster(source, tmp_path / "out", overwrite=True, **options)

    return cluster


@pytest.mark.parametrize("outliers", ["exclude", "include", "off"])
def test_the_files_describe_the_rows_as_labeled(run, outliers):
    rows, _ = blobs(9000, 3, 6, spread=5)
    rows[::300] *= 9
    rows[5, 1] = np.nan
    result = run(
        rows, n_clusters=6, outliers=outliers, missing="skip", scale="none", tree_memory="40KiB"
    )
    cluster, distance, flagged = (
        labels(result.output, c) for c in ("cluster", "distance", "outlier")
    )
    assert (cluster[5], flagged[5]) == (-1, False) and np.isnan(distance[5])
    rows, cluster, distance, flagged = (
        np.delete(a, 5, 0) for a in (rows, cluster, distance, flagged)
    )

    gaps = pair_distances_sq(rows, birchdisk.load(result.output).centers)
    assert (cluster == gaps.argmin(axis=1)).all()
    np.testing.assert_allclose(distance, np.sqrt(gaps.min(axis=1)), rtol=1e-6)
    table = clusters(result.output)
    for c in table["cluster"]:
        own = rows[(cluster == c) & ~(flagged & (outliers == "exclude"))]
        assert (table["size"][c], table["outliers"][c]) == (len(own), flagged[cluster == c].sum())
        np.testing.assert_allclose(table["center"][c], own.mean(axis=0))
        assert table["radius"][c] ** 2 == pytest.approx(own.var(axis=0).sum())
        assert table["diameter"][c] ** 2 == pytest.approx(2 * own.var(axis=0, ddof=1).sum())

    report = result.report
    assert report["rows"] == {
        "total": 9000,
        "clustered": 8999,
        "skipped": 1,
        "outliers": flagged.sum(),
    }
    assert report["sse"] == pytest.approx(sse(rows, cluster))
    score = metrics.calinski_harabasz_score(rows, cluster)
    assert report["quality"]["calinski_harabasz"] == pytest.approx(score)
    assert report["scans"] == 2 and report["tree"]["rebuilds"] and flagged.any()
    assert report["tree"]["peak_bytes"] <= 40 * 1024
    closest = np.flatnonzero(cluster == 0)[distance[cluster == 0].argmin()]
    assert report["examples"]["closest"][0]["values"] == rows[closest].tolist()
    assert report["examples"]["closest"][0]["row"] == closest + (closest >= 5)
    scores = np.delete(labels(result.output, "score"), 5)
    assert report["examples"]["farthest"][0]["score"] == scores[flagged].max()


@pytest.mark.parametrize(
    ("n_rows", "width", "threads", "group"), [(80_000, 2, 5, 999), (30_000, 40, 3, 7001)]
)
def test_threads_and_row_groups_change_no_label(tmp_path, n_rows, width, threads, group):
    folder, (rows, _) = tmp_path, blobs(n_rows, width, 30, 1)
    options = {"n_clusters": 20, "tree_memory": "200KiB"}
    birchdisk.cluster(write(folder / "a.parquet", rows), folder / "a", threads=1, **options)
    birchdisk.cluster(
        write(folder / "b.parquet", rows, group), folder / "b", threads=threads, **options
    )
    assert (labels(folder / "a") == labels(folder / "b")).all()


def test_the_same_numbers_give_the_same_labels_in_every_format(tmp_path):
    rows = blobs(22_000, 50, 8, spread=0.5)[0].astype(np.float32)
    write(tmp_path / "columns", rows)
    write(tmp_path / "doubles", rows.astype(np.float64))
    pq.write_table(
        pa.table({"v": pa.FixedSizeListArray.from_arrays(rows.ravel(), 50)}), tmp_path / "list"
    )
    with h5py.File(tmp_path / "hdf5", "w") as file:
        file["rows"] = rows
    np.save(tmp_path / "array.npy", rows)
    found = [
        labels(birchdisk.cluster(tmp_path / name, tmp_path / f"{name}-out", n_clusters=5).output)
        for name in ("columns", "doubles", "list", "hdf5", "array.npy")
    ]
    assert all((other == found[0]).all() for other in found)


@pytest.mark.parametrize(("scale", "offset"), [(1, 1e9), (1e-25, 0), (1e25, 0), (1e60, 1e64)])
def test_shifting_or_scaling_the_data_leaves_the_partition(run, scale, offset):
    rows, truth = blobs(6000, 4, 12)
    assert same_partition(labels(run(rows * scale + offset, n_clusters=12).output), truth)


def test_two_distant_groups_each_keep_their_clusters(run):
    rows, truth = blobs(40_000, 3, 12)
    rows[truth < 6] += 1e12
    assert same_partition(labels(run(rows, n_clusters=12).output), truth)


@pytest.mark.parametrize("method", ["kmeans", "ward", "average"])
@pytest.mark.parametrize(("distinct", "repeats"), [(1, 1), (1, 5000), (3, 1), (7, 9000)])
def test_fewer_distinct_rows_than_k_give_fewer_clusters_and_say_so(run, method, distinct, repeats):
    truth = np.tile(np.arange(distinct), repeats)
    result = run(
        np.random.default_rng(0).normal(size=(distinct, 3))[truth], n_clusters=10, method=method
    )
    assert result.n_clusters == distinct and same_partition(labels(result.output), truth)
    assert f"only {distinct} distinct rows" in result.report["notes"][0]
    assert result.report["rows"]["outliers"] == 0


@pytest.mark.parametrize(("distinct", "repeats"), [(1, 1), (1, 50), (2, 1), (5, 100)])
def test_automatic_k_copes_with_a_few_distinct_rows(run, distinct, repeats):
    result = run(np.tile(np.eye(5)[:distinct], (repeats, 1)))
    assert result.n_clusters == (distinct if repeats > 1 else 1)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"method": "ward"},
        {"n_clusters": 9, "method": "ward"},
        {"n_clusters": 9, "method": "average"},
        {"max_diameter": 6},
        {"n_clusters": "leaves", "threshold": 4},
        {"n_clusters": 9, "page_size": 1024, "criterion": "diameter", "delay_split": True},
    ],
)
def test_every_global_step_finds_well_separated_clusters(run, options):
    rows, truth = blobs(900, 4, 9, spread=60)
    assert same_partition(labels(run(rows, **options).output), truth)


@pytest.mark.parametrize("draw", ["random", "standard_normal"])
@pytest.mark.parametrize("width", [2, 12])
def test_data_without_structure_is_reported_as_such(run, draw, width):
    report = run(getattr(np.random.default_rng(0), draw)((1500, width))).report
    assert report["k_choice"]["structure"] is False and len(report["k_choice"]["curve"]) > 10
    assert "no clear cluster structure" in report["notes"][0]


def test_each_refinement_is_one_more_scan_and_lowers_the_error(run):
    rows, _ = blobs(30_000, 6, 1)
    options = {"n_clusters": 12, "tree_memory": "16KiB", "outliers": "include"}
    none, once, often = (run(rows, refine=n, **options).report for n in (0, 1, 4))
    assert [report["scans"] for report in (none, once, often)] == [1, 2, 5]
    assert none["sse"] > once["sse"] > often["sse"]
    assert "labels.parquet" not in none["files"] and none["rows"]["clustered"] == 30_000


def test_the_default_run_reads_the_input_twice_after_a_sample(tmp_path, monkeypatch):
    def bytes_read():
        with open("/proc/self/io") as counters:  # noqa: PTH123
            return int(counters.readline().split()[1])

    if not os.path.exists("/proc/self/io"):  # noqa: PTH110
        pytest.skip("this system does not count reads")
    source = write(tmp_path / "in.parquet", blobs(400_000, 8, 50)[0], row_group_size=4096)
    birchdisk.cluster(write(tmp_path / "few", blobs(9000, 8, 5)[0]), k=5)  # for the imports
    sample_bytes = []

    def counted_polish(*arguments):  # it is given the sample's own file, and no input
        start = bytes_read()
        model = polish(*arguments)
        sample_bytes.append(bytes_read() - start)
        return model

    monkeypatch.setattr("birchdisk.methods.kmeans.polish", counted_polish)
    before = bytes_read()
    birchdisk.cluster(source, tmp_path / "out", n_clusters=5)
    checked_bytes = sum(path.stat().st_size for path in (tmp_path / "out").iterdir())
    n_bytes = bytes_read() - before - sum(sample_bytes) - checked_bytes
    assert 1.9 < n_bytes / source.stat().st_size < 2.4


def test_clean_blobs_in_many_dimensions_are_hardly_flagged(tmp_path):
    birchdisk.generate("blobs", tmp_path / "in.parquet", rows=40_000, features=128, n_clusters=30)
    result = birchdisk.cluster(tmp_path / "in.parquet", tmp_path / "out", n_clusters=30)
    assert result.report["rows"]["outliers"] <= 0.02 * 40_000
    assert (
        metrics.adjusted_rand_score(labels(result.output, "truth_id"), labels(result.output)) > 0.99
    )


def test_the_library_prints_nothing_and_leaves_the_process_as_it_was(run, capfd):
    environment, handler = dict(os.environ), signal.getsignal(signal.SIGTERM)
    result = run(blobs(500, 2, 3)[0], n_clusters=3)
    assert capfd.readouterr() == ("", "")
    assert dict(os.environ) == environment and signal.getsignal(signal.SIGTERM) is handler
    with open(f"{result.output}/report.json") as report:  # noqa: PTH123
        assert json.load(report) == result.report


def test_a_tree_far_larger_than_k_needs_is_condensed_for_the_search(tmp_path):
    birchdisk.generate("ds1", tmp_path / "in.parquet", rows=400_000)
    small, large = (
        birchdisk.cluster(tmp_path / "in.parquet", tmp_path / size, k=100, tree_memory=size).report
        for size in ("400KiB", "20MiB")
    )
    assert large["tree"]["entries"] > 90_000 and large["tree"]["rebuilds"]
    assert large["sse"] <= small["sse"]


@pytest.mark.parametrize("labels_format", ["parquet", "hdf5"])
def test_a_result_needs_no_folder_and_its_files_go_with_it(tmp_path, labels_format):
    rows, truth = blobs(300, 2, 3, spread=50)
    ids = [None, *(f"row {i}" for i in range(1, 300))]
    source, options = write(tmp_path / "in", rows, id=ids), {"labels_format": labels_format}
    result = birchdisk.cluster(source, n_clusters=3, spill_dir=tmp_path, **options)
    assert same_partition(result.labels["cluster"].to_numpy(), truth)
    assert result.labels["id"].to_pylist() == ids
    assert result.clusters["cluster"].to_pylist() == [0, 1, 2]
    assert birchdisk.predict(result.model, source).labels == result.labels
    with pytest.raises(birchdisk.InputError, match="wrote no labels"):
        _ = birchdisk.recluster(result.model, n_clusters=2).labels
    with pytest.raises(birchdisk.InputError, match="no column"):
        birchdisk.cluster(source, columns="absent", spill_dir=tmp_path)
    del result
    assert list(tmp_path.iterdir()) == [source]


def test_a_whole_block_of_missing_rows_shifts_no_label(run):
    rows, truth = blobs(200_000, 2, 3, spread=50)
    rows[60_000:140_000] = np.nan
    found = labels(run(rows, n_clusters=3, scale="standard").output)
    assert same_partition(found, np.where(np.isnan(rows[:, 0]), -1, truth))
