import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import birchdisk
from birchdisk.data.source import ReadingPlan
from birchdisk.errors import InputError
from birchdisk.model.stored_format import migrated


def test_numbers_are_features_and_identifiers_are_kept(write_parquet, open_source):
    identifiers = ("id", "ID", "user_id", "userId", "VendorID", "index", "Unnamed: 0")
    features = ("grid", "valid", "PAID", "heat_index", "width")
    others = {"name": ["a"], "flag": [True], "when": pa.array([0], pa.timestamp("s"))}
    source = open_source(write_parquet("a", {n: [1] for n in identifiers + features} | others))
    assert (source.features, source.kept) == ((*features, "flag"), identifiers)
    reasons = {"name": "text", "when": "date"}
    assert source.left_out == dict.fromkeys(identifiers, "identifier") | reasons


def test_the_one_vector_is_preferred_and_a_ragged_list_is_none(write_parquet, open_source):
    table = {"n": [1, 2], "tags": [[1], [1, 2]], "emb": [[1.0, 2.0], [3.0, 4.0]]}
    source = open_source(write_parquet("a", table))
    assert (source.columns, source.features) == (("emb",), ("emb[0]", "emb[1]"))
    assert source.left_out == {"n": "not chosen", "tags": "ragged list"}
    assert open_source(write_parquet("a", table), exclude=("emb",)).features == ("n",)


def test_several_vectors_need_a_choice(write_parquet, read_rows):
    path = write_parquet("a", {"u": [[1, 2]], "v": [[3, 4]]})
    with pytest.raises(InputError, match="several vector columns: u, v"):
        read_rows(path)
    assert read_rows(path, columns=("v", "u")).tolist() == [[3, 4, 1, 2]]


def test_a_weight_is_no_feature_and_leaves_float32_rows_alone(write_parquet, open_source):
    table = {"w": [2**40 + 1, None], "x": np.float32([1, 2]), "y": np.float32([3, 4])}
    source = open_source(write_parquet("a", table), weight="w")
    (block,) = source.blocks(ReadingPlan(5))
    assert (source.left_out, block.rows.dtype) == ({"w": "weight"}, np.float32)
    assert block.rows.tolist() == [[1, 3], [2, 4]] and block.rows.flags.c_contiguous
    np.testing.assert_array_equal(block.weights, [2**40 + 1, np.nan])


@pytest.mark.parametrize("option", ["columns", "exclude", "keep", "weight"])
def test_an_unknown_column_is_refused_with_the_nearest_name(write_parquet, open_source, option):
    path = write_parquet("a", {"price": [1], "size": [2]})
    with pytest.raises(InputError, match=r"no column 'pirce'\. Did you mean 'price'"):
        open_source(path, **{option: "pirce" if option == "weight" else ("pirce",)})


@pytest.mark.parametrize(
    ("selection", "cause"),
    [
        ({"columns": ("v",), "weight": "name"}, r"'name' of .* is not numeric \(text\)"),
        ({"exclude": ("v",)}, r"no numeric column.*name \(text\), v \(excluded\)"),
        ({"columns": ("v",), "weight": "v"}, "is a vector"),
        ({"dataset": "X"}, "is a Parquet file"),
    ],
)
def test_an_impossible_choice_is_refused(write_parquet, open_source, selection, cause):
    with pytest.raises(InputError, match=cause):
        open_source(write_parquet("a", {"name": ["a"], "v": [[1, 2]]}), **selection)


def test_a_pandas_index_is_kept_and_never_a_feature(tmp_path, open_source, kept_table):
    frame = pd.DataFrame({"x": [1.0, 2, 3, 4], "year": [1990, 2000, 2010, 2020]})
    path = tmp_path / "a.parquet"
    for variant, features, index in [
        (frame.iloc[[0, 1, 3]], ("x", "year"), {"__index_level_0__": [0, 1, 3]}),
        (frame.iloc[[0, 1, 3]].set_index("year"), ("x",), {"year": [1990, 2000, 2020]}),
        (frame.iloc[2:], ("x", "year"), {"__index_level_0__": [2, 3]}),
        (frame.rename_axis("n"), ("x", "year"), {"n": [0, 1, 2, 3]}),
    ]:
        variant.to_parquet(path)
        assert open_source(path).features == features
        assert kept_table(path).to_pydict() == index
    frame.to_parquet(path)
    assert open_source(path).kept == ()


def test_columns_match_by_name_and_widen_across_parts(write_parquet, read_rows, kept_table):
    a = write_parquet("a", {"id": np.int8([1]), "x": np.float32([1]), "y": np.int8([2])})
    b = write_parquet("b", {"y": [0.1], "x": [2**40 + 1], "id": [2**60 + 1], "note": ["a"]})
    c = write_parquet("c", {"x": [5], "y": pa.nulls(1)})
    np.testing.assert_array_equal(read_rows(a, b, c), [[1, 2], [2**40 + 1, 0.1], [5, np.nan]])
    assert kept_table(a, b, c).to_pydict() == {"id": [1, 2**60 + 1, None]}


@pytest.mark.parametrize(
    ("first", "second", "cause"),
    [
        ({"x": [1], "y": [1]}, {"x": [1]}, "/b has no column 'y'"),
        ({"x": [1]}, {"x": [1], "y": [1]}, "/a has no column 'y'"),
        ({"x": [1], "y": ["1"]}, {"x": [1], "y": [1]}, "'y' of .*/a is not numeric"),
        ({"v": [[1, 2]]}, {"v": [[1, 2, 3]]}, "a vector of 2 in .*/a but a vector of 3"),
        ({"x": [1], "id": [1]}, {"x": [1], "id": ["a"]}, "kept column 'id' is int64"),
    ],
)
def test_parts_that_disagree_are_refused_before_the_scan(
    write_parquet, open_source, first, second, cause
):
    with pytest.raises(InputError, match=cause):
        open_source(write_parquet("a", first), write_parquet("b", second))


def test_parts_without_rows_or_columns_do_not_hide_the_schema(write_parquet, open_source):
    no_rows = write_parquet("a", {"x": pa.array([], pa.string())})
    source = open_source(no_rows, write_parquet("b", {}), write_parquet("c", {"x": [1], "y": [2]}))
    assert source.features == ("x", "y")
    assert [file.n_rows for file in source.files] == [0, 0, 1]


@pytest.mark.parametrize("selection", [{}, {"exclude": ("x0",)}, {"weight": "x2"}])
def test_the_columns_of_a_matrix_fit_no_matrix_of_another_width(tmp_path, open_source, selection):
    for width in (2, 3, 4):
        np.save(tmp_path / f"{width}.npy", np.ones((2, width)))
    source = open_source(tmp_path / "3.npy", **selection)
    same = {"columns": source.columns, "matrix_width": source.matrix_width}
    assert open_source(tmp_path / "3.npy", **same).features == source.features
    for width in (2, 4):
        with pytest.raises(InputError, match=f"has {width} columns, but .* a matrix of 3"):
            open_source(tmp_path / f"{width}.npy", **same)


def test_a_model_remembers_the_width_of_its_matrix(tmp_path):
    rows, out = np.random.default_rng(0).random((50, 4)), tmp_path / "out"
    for name, matrix in {"first": rows[:, :3], "second": rows[:, 1:], "wide": rows}.items():
        np.save(tmp_path / f"{name}.npy", matrix)
    birchdisk.cluster(tmp_path / "first.npy", out, k=2, exclude=["x1"])
    birchdisk.update(out, tmp_path / "second.npy", out, overwrite=True, max_drift=1)
    model = birchdisk.recluster(out, tmp_path / "again", k=3).model
    assert (list(model.settings["columns"]), model.matrix_width) == (["x0", "x2"], 3)
    with pytest.raises(InputError, match="a matrix of 3"):
        birchdisk.predict(tmp_path / "again", tmp_path / "wide.npy")


def test_older_models_listed_that_width_as_a_column():
    facts, _ = migrated(2, {"seen": [], "settings": {"columns": ["x1", "(of 8)"]}}, {})
    assert (facts["settings"]["columns"], facts["matrix_width"]) == (["x1"], 8)


def test_a_text_of_all_different_values_cannot_be_the_only_feature(write_parquet, open_source):
    path = write_parquet("a", {"x": np.arange(400.0) % 7, "t": [f"c({i}, 1)" for i in range(400)]})
    with pytest.raises(InputError, match="No value is common in t"):
        open_source(path, columns=("t",))
    assert open_source(path, columns=("x", "t")).features == ("x", "t=(other)")
