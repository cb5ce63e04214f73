"""`--project` and `--counts`, against scikit-learn and through every command."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy import sparse
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.metrics import adjusted_rand_score

import birchdisk
from birchdisk.algorithms import components
from birchdisk.engine.opening import open_source
from birchdisk.errors import BudgetError, InputError
from birchdisk.options.settings import Settings, parse_options
from birchdisk.projection import projector
from birchdisk.read import PythonObject
from tests.support.counts import spark_column, topic_counts, write_anndata

COUNTS, TRUTH = topic_counts()
DENSE = COUNTS.toarray().astype("f8")
WEIGHTED = {
    "tfidf": TfidfTransformer().fit_transform(COUNTS).toarray(),
    "lognorm": np.log1p(1e4 * DENSE / DENSE.sum(axis=1, keepdims=True)),
}


def labels_of(result):
    return result.labels["cluster"].to_numpy()


def means_by(labels, rows):
    return np.array([rows[labels == cluster].mean(axis=0) for cluster in range(labels.max() + 1)])


def opened(rows, **options):
    settings = Settings(parse_options(options))
    with tempfile.TemporaryDirectory() as folder:
        return open_source(PythonObject(rows, "rows"), settings, Path(folder))


@pytest.fixture(scope="module")
def topics():
    return birchdisk.cluster(COUNTS, k=3, counts="tfidf", project=8, levels=2)


@pytest.mark.parametrize("counts", WEIGHTED)
def test_counts_are_weighted_as_other_tools_do_even_if_a_cell_is_stored_twice(counts):
    cells = np.repeat(COUNTS.data / 2, 2), np.repeat(COUNTS.indices, 2), 2 * COUNTS.indptr
    halves = sparse.csr_array(cells, COUNTS.shape)
    result = birchdisk.cluster(halves, k=3, counts=counts, project="none", outliers="include")
    expected = means_by(labels_of(result), WEIGHTED[counts])
    np.testing.assert_allclose(result.model.input_centers, expected, atol=1e-5)


@pytest.mark.parametrize("scale", ["none", "standard"])
def test_the_components_are_those_of_an_exact_decomposition(scale):
    random = np.random.default_rng(0)
    rows = random.normal(size=(300, 3)) * [9, 5, 3] @ random.normal(size=(3, 40))
    rows = (rows + random.normal(size=rows.shape)) * np.geomspace(1, 9, 40) + 1e7
    result = birchdisk.cluster(rows, k=2, project=3, scale=scale, outliers="include")
    units = rows.std(axis=0) if scale == "standard" else 1
    points = (exact := PCA(3, svd_solver="full")).fit_transform(rows / units)
    np.testing.assert_allclose(np.abs(result.model.sample.rows), np.abs(points), atol=1e-3)
    expected = exact.inverse_transform(means_by(labels_of(result), points)) * units
    np.testing.assert_allclose(result.model.input_centers, expected, rtol=0, atol=1e-3)


def test_topics_are_found_and_named_by_their_terms(topics):
    assert adjusted_rand_score(TRUTH, labels_of(topics)) == 1
    for cluster, keywords in enumerate(topics.clusters["keywords"].to_pylist()):
        (topic,) = set(TRUTH[labels_of(topics) == cluster])
        assert set(keywords) == {f"x{10 * topic + at}" for at in range(10)}
    assert all(topics.clusters["parent_1_keywords"].to_pylist())


def test_the_form_of_the_rows_changes_no_label(topics, tmp_path):
    sparse.save_npz(tmp_path / "a.npz", COUNTS.tocsc())
    np.save(tmp_path / "a.npy", DENSE)
    pq.write_table(table := pa.table({"v": spark_column(COUNTS)}), tmp_path / "a.parquet")
    for rows in (DENSE, *tmp_path.iterdir()):
        result = birchdisk.cluster(rows, k=3, counts="tfidf", project=8, threads=1)
        np.testing.assert_array_equal(result.labels["distance"], topics.labels["distance"])
    for model, new in ((topics, tmp_path / "a.parquet"), (result, COUNTS)):
        found = birchdisk.predict(model, new).labels["distance"]
        np.testing.assert_array_equal(found, topics.labels["distance"])
    assert topics.model.predict(COUNTS[4]) == labels_of(topics)[4]
    for rows in (COUNTS, COUNTS.tocoo(), DENSE, table, iter([COUNTS[:9], COUNTS[9:]])):
        np.testing.assert_array_equal(topics.model.predict(rows), labels_of(topics))


def test_a_sample_and_the_columns_that_vary_most_are_enough(monkeypatch):
    monkeypatch.setattr(projector, "_SAMPLED_CELLS", 1000)
    monkeypatch.setattr(components, "MAX_COLUMNS", 30)
    order = np.argsort(TRUTH)
    result = birchdisk.cluster(COUNTS[order], k=3, project=50)
    assert result.model.components.columns.tolist() == list(range(30))
    assert adjusted_rand_score(TRUTH[order], labels_of(result)) == 1
    assert "--counts tfidf" in result.report["notes"][2]
    assert "do not use" in result.report["notes"][1]


@pytest.mark.parametrize(
    ("width", "is_sparse", "options", "n_features"),
    [
        (256, True, {}, 256),
        (257, True, {}, 100),
        (257, True, {"counts": "lognorm"}, 50),
        (257, True, {"project": "none"}, 257),
        (4096, False, {}, 4096),
        (4097, False, {}, 100),
        (4097, False, {"missing": "mean"}, 4097),
    ],
)
def test_only_sparse_or_very_wide_rows_are_projected_unasked(width, is_sparse, options, n_features):
    rows = topic_counts(12, width)[0]
    assert len(opened(rows if is_sparse else rows.toarray(), **options).features) == n_features


def test_a_row_with_a_gap_or_with_no_term_is_skipped(topics):
    rows = DENSE.copy()
    rows[0, 599], rows[1, 3], rows[2] = np.nan, np.inf, 0
    labels = labels_of(birchdisk.cluster(sparse.csr_array(rows), k=3, counts="tfidf", project=4))
    assert set(labels[:3]) == {-1} and adjusted_rand_score(TRUTH[3:], labels[3:]) == 1
    assert topics.model.predict(rows[:3]).tolist() == [-1] * 3


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (-COUNTS, {"counts": "tfidf"}, "no count"),
        (COUNTS.astype("f8") * 1e40, {}, "beyond the limit"),
        (COUNTS, {"project": 5, "missing": "mean"}, "--missing mean needs"),
        (COUNTS, {"project": 0}, "or auto, or none"),
        (DENSE * 1e-50, {"project": 2, "scale": "none"}, "too little to project"),
        (COUNTS * 0, {}, "300 have no value in any column"),
        (pd.DataFrame({"a": [1, 2], "b": ["x", "x"]}), {"project": 1, "include": "b"}, "'b' needs"),
    ],
)
def test_what_cannot_be_projected_is_refused(rows, options, message):
    with pytest.raises(InputError, match=message):
        birchdisk.cluster(rows, k=2, **options)


def test_a_model_takes_only_its_own_columns(topics, tmp_path):
    with pytest.raises(InputError, match=r"600 columns, but .* gives 599"):
        topics.model.predict(COUNTS[:, 1:])
    first = write_anndata(tmp_path / "a.h5ad", COUNTS)
    other = write_anndata(tmp_path / "b.h5ad", COUNTS, genes=[f"g{at ^ 1}" for at in range(600)])
    with pytest.raises(InputError, match=r"Column 0 is 'g1' in .*b\.h5ad, but 'g0' in .*a\.h5ad"):
        birchdisk.cluster([first, other], k=3)
    with pytest.raises(InputError, match="but 'g0' in the model"):
        birchdisk.predict(birchdisk.cluster(first, k=3, project=3), other)


def test_how_spark_stores_a_vector_does_not_choose_its_metric():
    assert not opened(pa.table({"v": spark_column(COUNTS)})).transform.changes_rows


def test_new_rows_in_unknown_columns_are_noted():
    known = sparse.hstack([COUNTS, 0 * COUNTS])
    result = birchdisk.cluster(known, k=3, project=3)
    assert not birchdisk.predict(result, known).report["notes"]
    (note,) = birchdisk.predict(result, sparse.hstack([COUNTS, COUNTS])).report["notes"]
    assert note.startswith("50% of the cells") and "--match" in note


def test_values_that_are_weighted_twice_or_not_at_all_are_noted(topics):
    twice = birchdisk.cluster(sparse.csr_array(WEIGHTED["tfidf"]), k=3, counts="tfidf", project=3)
    assert "weighted them twice" in twice.report["notes"][-1]
    assert "made from weighted values" in birchdisk.predict(twice, COUNTS).report["notes"][0]
    assert "made from raw counts" in birchdisk.predict(topics, COUNTS / 3).report["notes"][0]


def test_a_cell_with_no_count_gets_no_cluster():
    rows = sparse.vstack([0 * COUNTS[:5], COUNTS])
    labels = labels_of(birchdisk.cluster(rows, k=3, counts="lognorm", project=3))
    assert set(labels[:5]) == {-1} and adjusted_rand_score(TRUTH, labels[5:]) == 1


def test_a_match_inherits_the_weighting_and_refuses_another(topics):
    assert (
        birchdisk.cluster(COUNTS, k=3, match=topics, project=8).model.settings["counts"] == "tfidf"
    )
    for option in ({"project": 9}, {"project": "none"}, {"counts": "lognorm"}):
        with pytest.raises(InputError, match=f"made with --{next(iter(option))}"):
            birchdisk.cluster(COUNTS, k=3, match=topics, **option)


def test_the_budget_covers_learning():
    with pytest.raises(BudgetError, match="needs --memory"):
        birchdisk.cluster(topic_counts(50, 2**20)[0], k=2, project=400, memory="400MiB")


def test_a_nightly_job_keeps_its_components_and_a_refit_its_ids(tmp_path):
    (lake := tmp_path / "lake").mkdir()
    out = tmp_path / "out"
    write_anndata(lake / "a.h5ad", COUNTS)
    first = birchdisk.cluster(lake, out, k=3, counts="lognorm", project=6, describe="age")
    expected, axes = first.model.predict(COUNTS), first.model.components.axes
    assert first.clusters["keywords"][0][0].as_py().startswith("g")
    write_anndata(lake / "b.h5ad", (more := topic_counts(seed=1)[0]).tocsc())
    updated = birchdisk.update(out, lake, out, overwrite=True)
    np.testing.assert_array_equal(updated.model.components.axes, axes)
    np.testing.assert_array_equal(labels_of(updated), first.model.predict(more))
    assert birchdisk.recluster(out, k=2).clusters["keywords"][0]
    refit = birchdisk.cluster(lake, out, k=3, match=out, overwrite=True, seed=5)
    assert not np.array_equal(refit.model.components.axes, axes)
    np.testing.assert_array_equal(refit.model.predict(COUNTS), expected)
    assert refit.model.summary.n_rows == 600


def test_rows_with_the_same_components_are_no_copies(tmp_path):
    sparse.save_npz(tmp_path / "a.npz", COUNTS)
    sparse.save_npz(tmp_path / "b.npz", 2 * COUNTS)
    sparse.save_npz(tmp_path / "c.npz", COUNTS.tocoo())
    assert birchdisk.cluster(tmp_path, k=3, project=3).model.summary.n_rows == 600


def test_starting_centers_are_in_the_columns_of_the_input(tmp_path):
    np.save(tmp_path / "init.npy", means_by(TRUTH, DENSE))
    result = birchdisk.cluster(COUNTS, counts="tfidf", project=5, init=tmp_path / "init.npy")
    np.testing.assert_array_equal(labels_of(result), TRUTH)


def test_the_command_needs_no_scipy(command, tmp_path):
    path = write_anndata(tmp_path / "a.h5ad", COUNTS.tocsc(), TRUTH)
    options = "-k", 3, "--counts", "lognorm", "--project", 5, "--keep", "kind", "--weight", "age"
    done = command("cluster", path, "-o", tmp_path / "out", *options, env={"PYTHONVERBOSE": "1"})
    assert "import 'scipy" not in done.stderr and "onto 5 principal components" in done.stdout
    labels = pq.read_table(tmp_path / "out/labels.parquet")["cluster"].to_numpy()
    assert labels[1] == -1 and adjusted_rand_score(TRUTH[2:], labels[2:]) == 1


def test_starting_centers_change_neither_the_projection_nor_the_metric(tmp_path):
    plain = birchdisk.cluster(COUNTS, n_clusters=len(set(TRUTH)))
    np.save(tmp_path / "init.npy", means_by(TRUTH, DENSE))
    started = birchdisk.cluster(COUNTS, init=tmp_path / "init.npy")
    assert started.model.features == plain.model.features
    assert started.report["settings"]["metric"] == plain.report["settings"]["metric"] == "cosine"


def test_weighted_centers_are_refused_as_counts_before_any_scan(tmp_path, monkeypatch):
    options = {"counts": "tfidf", "project": "none"}
    birchdisk.cluster(COUNTS, tmp_path / "out", n_clusters=3, **options)
    np.save(tmp_path / "init.npy", -DENSE[:3])
    monkeypatch.delattr("birchdisk.projection.projector.Projector.learned")
    for init in ("out/clusters.parquet", "init.npy"):
        with pytest.raises(InputError, match="use --match"):
            birchdisk.cluster(COUNTS, init=tmp_path / init, **options)
