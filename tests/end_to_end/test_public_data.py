"""Quality on published data sets. They are not part of the project, so these tests may skip."""

import json
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import adjusted_rand_score

import birchdisk
from tests.support.reference import pair_distances_sq
from tests.support.tables import clusters, labels, write

GRID = np.array([(x, y) for x in range(1, 38, 4) for y in range(1, 38, 4)], float)


@pytest.fixture
def public(shared_data):
    def rows(name, shuffled=False):
        table = pq.read_table(shared_data / "public" / f"{name}.parquet")
        values = np.array([table[c] for c in table.column_names if c != "truth"], float).T
        return np.random.default_rng(0).permutation(values) if shuffled else values

    return rows


@pytest.fixture
def run(tmp_path):
    def cluster(rows, **options):
        np.save(tmp_path / "in.npy", rows)
        return birchdisk.cluster(tmp_path / "in.npy", tmp_path / "out", overwrite=True, **options)

    return cluster


def center_errors(result):
    return np.sqrt(pair_distances_sq(GRID, clusters(result.output)["center"]).min(axis=1))


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize(("number", "most"), [(1, 1.89), (2, 2.00), (3, 3.26)])
def test_the_paper_is_reproduced_in_80_kib(public, run, number, most, shuffled):
    result = run(public(f"birch_rg{number}", shuffled), n_clusters=100, tree_memory="80KiB")
    assert result.report["quality"]["weighted_diameter"] <= most


@pytest.mark.parametrize("shuffled", [False, True])
def test_refining_finds_the_centers_and_sizes_of_the_grid(public, run, shuffled):
    result = run(public("birch_rg1", shuffled), n_clusters=100, tree_memory="80KiB", refine=5)
    assert center_errors(result).mean() <= 0.07 and center_errors(result).max() <= 0.17
    assert np.abs(clusters(result.output)["size"] - 1000).max() <= 50


@pytest.mark.parametrize("seed", range(2))
def test_noise_takes_no_center_and_is_flagged(public, run, seed):
    random = np.random.default_rng(seed)
    rows = np.vstack([public("birch_rg1"), random.uniform(-60, 100, (5000, 2))])
    order = random.permutation(len(rows))
    result = run(rows[order], n_clusters=100, tree_memory="80KiB")
    flagged, is_noise = labels(result.output, "outlier"), order >= 100_000
    assert center_errors(result).max() < 0.5
    assert flagged[is_noise & (np.abs(rows[order] - 19) > 24).any(axis=1)].mean() >= 0.9
    assert flagged[~is_noise].mean() <= 0.02


@pytest.mark.parametrize("shuffled", [False, True])
def test_small_sparse_clusters_survive_the_spill_file(shared_data, tmp_path, shuffled):
    table = pq.read_table(shared_data / "public" / "unbalance.parquet")
    table = table.take(np.random.default_rng(0).permutation(len(table))) if shuffled else table
    source = write(tmp_path / "in.parquet", np.column_stack([table["x0"], table["x1"]]))
    result = birchdisk.cluster(source, tmp_path / "out", n_clusters=8, tree_memory="16KiB")
    assert result.report["spill"]["written"]
    assert adjusted_rand_score(table["truth"].to_numpy(), labels(result.output)) > 0.99


def test_the_error_is_below_that_of_kmeans_with_all_rows_in_memory(shared_data, public, run):
    references = json.loads((shared_data / "public" / "reference.json").read_text())
    ratios = [
        run(public(name), n_clusters=known["k"], outliers="include").report["sse"]
        / known["kmeans10_sse"]
        for name, known in references.items()
    ]
    assert np.exp(np.log(ratios).mean()) <= 0.985 and max(ratios) <= 1.015


def test_automatic_k_counts_small_far_groups_once_each(public, run):
    assert run(public("unbalance")).n_clusters == 8


def test_automatic_k_finds_the_grid(public, run):
    result = run(public("birch_rg1"))
    assert abs(result.n_clusters - 100) <= 5 and result.report["k_choice"]["structure"]


@pytest.mark.parametrize("name", ["california_housing", "diamonds", "nyc_taxi_sample"])
def test_real_tables_give_segments_with_no_column_list(shared_data, tmp_path, name):
    source = shared_data / "public" / f"{name}.parquet"
    report = birchdisk.cluster(source, tmp_path / "out", n_clusters=6, scale="standard").report
    assert clusters(tmp_path / "out")["size"].max() < 0.6 * report["rows"]["total"]
    assert report["sse"] < 0.55 * report["rows"]["clustered"] * len(report["features"])


# The list of foreign files marks sparse matrices as ones to refuse.
SPARSE_SHAPES = {
    ("anndata_v0.7.8.h5ad", "X"): [30, 20],
    ("tenx_v3_filtered_feature_bc_matrix.h5", "matrix"): [1107, 507],
}


def test_every_foreign_file_is_clustered_or_refused(shared_data, tmp_path):
    for number, case in enumerate(json.loads((shared_data / "formats" / "cases.json").read_text())):
        arguments = (shared_data / "formats" / case["file"], tmp_path / str(number))
        options = {name: case.get(name) for name in ("dataset", "columns")}
        options |= {"missing": "skip", "project": "none"}
        if shape := SPARSE_SHAPES.get((Path(case["file"]).name, case.get("dataset"))):
            case = {"shape": shape, "complete_rows": shape[0]}
        if case.get("refuse"):
            with pytest.raises(birchdisk.InputError):
                birchdisk.cluster(*arguments, n_clusters=1, **options)
            continue
        report = birchdisk.cluster(
            *arguments, n_clusters=1, outliers="off", log="", **options
        ).report
        assert [report["rows"]["total"], len(report["features"])] == case["shape"], case
        assert report["rows"]["clustered"] == case["complete_rows"], case
        if "sum" in case:
            total = clusters(arguments[1])["center"].sum() * case["complete_rows"]
            assert total == pytest.approx(case["sum"], rel=1e-6, abs=1e-6), case
