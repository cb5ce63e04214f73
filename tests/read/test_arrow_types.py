"""Types whose stored numbers are not their values, in every way that Arrow data can come."""

import base64
import datetime
import json
import subprocess
import sys

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from pyarrow.parquet import encryption

from birchdisk import InputError
from birchdisk.data.source import ReadingPlan
from birchdisk.read import PythonObject, Selection, open_object


@pytest.fixture(params=["stream", "held", "spooled"])
def open_table(request, tmp_path, open_source):
    def open_as(table, **selection):
        if request.param == "stream":
            with pa.ipc.new_stream(tmp_path / "in.arrow", table.schema) as writer:
                writer.write_table(table)
            return open_source(tmp_path / "in.arrow", **selection)
        given = PythonObject(table if request.param == "held" else table.to_reader(), "<table>")
        return open_object(given, Selection(**selection), spool_dir=tmp_path, memory_bytes=2**28)

    return open_as


def rows_of(source):
    return np.concatenate([block.rows for block in source.blocks(ReadingPlan(2))])


def test_a_null_among_the_values_of_a_dictionary_is_missing(open_table):
    numbers = pc.dictionary_encode(pa.array([5.0, None, 7.0, 5.0]), "encode")
    pairs = pa.DictionaryArray.from_arrays([1, 1, 0, None], pa.array([None, [1.0, 2.0]]))
    lists = pa.ListArray.from_arrays(range(5), numbers)
    table = pa.table({"n": numbers, "pair": pairs, "list": lists})
    nan = np.nan
    expected = [[5, 1, 2, 5], [nan, 1, 2, nan], [7, nan, nan, 7], [5, nan, nan, 5]]
    np.testing.assert_array_equal(
        rows_of(open_table(table, columns=("n", "pair", "list"))), expected
    )
    source = open_table(table, columns=("pair",), describe=("n",))
    described = next(source.described.blocks(source.parts, range(4), 4))[0]
    np.testing.assert_array_equal(described[:, 0], [5, nan, 7, 5])


def test_a_tensor_is_read_in_its_logical_order(open_table, write_parquet, read_rows):
    tensor = pa.fixed_shape_tensor(pa.float64(), [2, 3, 4], permutation=[2, 0, 1])
    stored = pa.FixedSizeListArray.from_arrays(np.arange(72.0), 24)
    table = pa.table({"t": pa.ExtensionArray.from_storage(tensor, stored)})
    # As the format specifies. pyarrow's own conversion is wrong for a cycle of three axes.
    logical = np.stack([row.transpose(2, 0, 1) for row in np.arange(72.0).reshape(3, 2, 3, 4)])
    assert (rows_of(open_table(table)) == logical.reshape(3, -1)).all()
    assert (read_rows(write_parquet("in.parquet", table)) == logical.reshape(3, -1)).all()


def test_an_extension_over_a_dictionary_follows_its_changes(open_table):
    def batch(word):
        words = pa.array([word]).dictionary_encode()
        tags = pa.ExtensionArray.from_storage(pa.opaque(words.type, "tag", "vendor"), words)
        return pa.record_batch(
            {"id": tags, "ids": pa.ListArray.from_arrays([0, 1], tags), "x": [1]}
        )

    source = open_table(pa.Table.from_batches(map(batch, "abbc")), keep=("id", "ids"))
    for row, word in enumerate("abbc"):
        assert [array[0].as_py() for array in next(source.kept_columns.pieces(row, 4))] == [
            word,
            [word],
        ]


def test_a_period_is_a_time(open_table):
    frame = pd.DataFrame({"month": pd.period_range("2026-01", periods=4, freq="M")})
    frame["x"], frame.loc[1, "month"] = [0.5, 0.7, 9.5, 9.7], pd.NaT
    source = open_table(pa.Table.from_pandas(frame), keep=("month",))
    assert source.left_out == {"month": "time"}
    assert next(source.kept_columns.pieces(0, 4))[0].to_pylist() == [672, None, 674, 675]


@pytest.mark.filterwarnings("ignore:serializing objects with pickle")
@pytest.mark.parametrize("layout", ["fixed", "table"])
def test_a_period_in_hdf5_is_a_time(tmp_path, open_source, layout):
    pytest.importorskip("pandas", "3.1", reason="older ones cannot write such a file")
    frame = pd.DataFrame({"month": pd.PeriodIndex(["2026-01", None], freq="M"), "x": [0.5, 0.7]})
    frame.to_hdf(tmp_path / "in.h5", key="frame", format=layout)
    source = open_source(tmp_path / "in.h5", keep=("month",))
    (months,) = next(source.kept_columns.pieces(0, 2))
    assert source.features == ("x",)
    assert (str(months.type), months.to_pylist()) == ("period[M]", [672, None])


def test_a_period_is_kept_as_one_where_pandas_is_not_loaded(tmp_path):
    frame = pd.DataFrame({"month": pd.period_range("2026-01", periods=4, freq="M")})
    frame.assign(x=[0.5, 0.7, 9.5, 9.7]).to_parquet(tmp_path / "in.parquet")
    script = """if True:
        import sys, birchdisk
        for kind in ("parquet", "hdf5"):
            result = birchdisk.cluster("in.parquet", kind, k=2, keep=["month"], labels_format=kind)
            assert result.report["features"] == ["x"] and "pandas" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert pd.read_parquet(tmp_path / "parquet/labels.parquet")["month"].equals(frame["month"])
    with h5py.File(tmp_path / "hdf5/labels.h5") as labels:
        assert (labels["month"][0], labels["month"].attrs["type"]) == (672, "period[M]")


FAR = datetime.datetime(9999, 12, 31, 1, 2, 3, 4, datetime.UTC)
INT96 = {"use_deprecated_int96_timestamps": True}


def test_int96_times_keep_their_range_digits_and_zone(write_parquet, kept_table):
    times = {
        "far": [FAR, None],
        "nested": [{"n": 1, "at": [FAR]}, None],
        "fine": pa.array([1, -1], pa.timestamp("ns", "UTC")),
    }
    table = pa.table(times | {"x": [1.5, 2.5]})
    path = write_parquet("hive.parquet", table, store_schema=False, **INT96)
    for names in (["far", "nested"], ["fine"]):
        kept = kept_table(path, columns=("x",), keep=tuple(names))
        assert kept.equals(table.select(names))
    assert kept_table(path, columns=("x",), key=("fine",)).equals(table.select(["fine"]))
    with pytest.raises(InputError, match=r"nanoseconds in 'fine'.*2262 in 'nested'"):
        kept_table(path, columns=("x",), keep=("nested", "fine"))

    zones = {"local": pa.timestamp("us"), "paris": pa.timestamp("us", "Europe/Paris")}
    table = pa.table({name: pa.array([FAR], zone) for name, zone in zones.items()} | {"x": [1.5]})
    kept = kept_table(write_parquet("arrow.parquet", table, **INT96), keep=(*zones,))
    assert kept.equals(table.select([*zones]))


def test_an_int96_time_that_would_wrap_around_is_refused(write_parquet, kept_table):
    times = pa.array([0, -(10**18)], pa.timestamp("us"))
    path = write_parquet("a", {"x": [1.5, 2.5], "at": times}, **INT96)
    with pytest.raises(InputError, match="INT96 time in 'at' before 4713 BC"):
        kept_table(path, keep=("at",))
    assert kept_table(path, keep=("x",)).num_rows == 2


class PlainKeys(encryption.KmsClient):
    def wrap_key(self, key, master_key):
        return base64.b64encode(key)


def test_the_plain_columns_beside_encrypted_ones_are_read(write_parquet, read_rows, open_source):
    plain = {f"x{i}": [1.5, 2.5] for i in range(16)}
    table = {"name": ["a", "b"], **plain, "vector": [[1.0, 2.0]] * 2, "salary": [1.0, 2.0]}
    keys = {"key": ["name", "vector.list.element", "salary"]}
    properties = encryption.CryptoFactory(lambda _: PlainKeys()).file_encryption_properties(
        encryption.KmsConnectionConfig(),
        encryption.EncryptionConfiguration("key", column_keys=keys, plaintext_footer=True),
    )
    path = write_parquet("in.parquet", table, encryption_properties=properties, row_group_size=1)
    for name in (path, path.as_uri()):
        assert (read_rows(name, exclude=("vector", "salary")).T == [1.5, 2.5]).all()
    for selection, message in [
        ({}, "numbers in vector, salary are encrypted"),
        ({"columns": ("salary",)}, "'salary' .* is encrypted"),
        ({"columns": ("x0",), "keep": ("name",)}, r"cannot be kept \(encrypted"),
    ]:
        with pytest.raises(InputError, match=message):
            open_source(path, **selection)


@pytest.mark.parametrize("declared_by", ["GeoParquet", "GeoArrow"])
def test_geometry_is_not_passed_over_for_a_side_column(write_parquet, open_source, declared_by):
    marks = {"ARROW:extension:name": "geoarrow.wkb"} if declared_by == "GeoArrow" else None
    geo = {"geo": json.dumps({"columns": {"place": {"encoding": "WKB"}}})} if not marks else None
    schema = pa.schema(
        [pa.field("place", pa.binary(), metadata=marks), ("area", pa.float64())], geo
    )
    table = pa.table([[b"\1"], [1.5]], schema=schema)
    path = write_parquet("in.parquet", table)
    with pytest.raises(InputError, match="GeoParquet or GeoArrow geometry in place"):
        open_source(path)
    assert open_source(path, exclude=("place",)).features == ("area",)
    path = write_parquet("embedded.parquet", table.append_column("v", [[[1.0, 2.0, 3.0]]]))
    assert open_source(path).columns == ("v",)
