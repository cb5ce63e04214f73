import zlib
from decimal import Decimal

import duckdb
import h5py
import numpy as np
import polars
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from birchdisk.errors import BirchdiskError
from birchdisk.write.labels import parquet as labels_parquet
from birchdisk.write.labels.writer import FILE_TYPE, LabelWriter, Layout

FORMATS = ["parquet", "hdf5"]


def results(cluster, distance, outlier):
    return {
        "cluster": np.array(cluster, np.int32),
        "distance": np.array(distance, np.float32),
        "outlier": np.array(outlier, bool),
        "score": np.ones(len(cluster), np.float32),
    }


def write_labels(path, source, labels_format, start=0, stop=None):
    """Row i gets cluster i. Saving now and then gives the file several segments."""
    rows = np.arange(source.n_rows)[start:stop]
    with LabelWriter(
        path, Layout(source, labels_format), range(source.n_rows)[start:stop]
    ) as writer:
        for piece in np.split(rows, range(0, len(rows), 7)):
            writer.write(results(piece, piece / 2, piece % 3 == 0))
            if piece.sum() % 2:
                writer.save()
        assert writer.finish() == zlib.crc32(path.read_bytes())
    return read_labels(path, labels_format)


def read_labels(path, labels_format):
    if labels_format == "parquet":
        return pq.read_table(path).to_pydict()
    with h5py.File(path) as file:
        return {
            name: (item.asstr() if item.dtype.kind in "SO" else item)[()].tolist()
            for name, item in file.items()
            if isinstance(item, h5py.Dataset)
        }


@pytest.mark.parametrize("labels_format", FORMATS)
@pytest.mark.parametrize(("start", "stop"), [(0, None), (13, 41), (9, 9)])
def test_labels_stay_in_step_with_kept_columns_across_files(
    tmp_path, write_parquet, open_source, monkeypatch, labels_format, start, stop
):
    monkeypatch.setattr(labels_parquet, "_SMALLEST_GROUP_BYTES", 30_000)
    paths = [
        write_parquet(
            f"t/day={day}/é", {"x": rows, "id": [f"n{i}" for i in rows]}, row_group_size=9
        )
        for day, rows in enumerate([range(30), range(0), range(30, 50)])
    ]
    source = open_source(tmp_path / "t", keep=("id", "day"))
    labels = write_labels(tmp_path / "out", source, labels_format, start, stop)
    rows = range(50)[start:stop]
    assert list(labels.items()) == [
        ("id", [f"n{i}" for i in rows]),
        ("day", [0 if i < 30 else 2 for i in rows]),
        ("file", [str(paths[0 if i < 30 else 2]) for i in rows]),
        ("row", [i % 30 for i in rows]),
        ("cluster", list(rows)),
        ("distance", [i / 2 for i in rows]),
        ("outlier", [i % 3 == 0 for i in rows]),
        ("score", [1] * len(rows)),
    ]


def test_other_readers_see_plain_types_and_skipped_rows(tmp_path, write_parquet, open_source):
    source, out = open_source(write_parquet("a", {"x": [1, 2]})), tmp_path / "out"
    with LabelWriter(
        out, Layout(source, "parquet", name_files=True), range(source.n_rows)
    ) as writer:
        writer.write(results([-1, 4], [np.nan, 1], [False, True]))
        writer.finish()
    types = [pa.string(), pa.int64(), pa.int32(), pa.float32(), pa.bool_(), pa.float32()]
    assert pq.read_schema(out).types == types
    query = f"select row, cluster, isnan(distance), outlier from read_parquet('{out}')"
    assert duckdb.sql(query).fetchall() == [(0, -1, True, False), (1, 4, False, True)]


@pytest.mark.parametrize("labels_format", FORMATS)
def test_a_kept_column_with_an_output_name_is_renamed(
    tmp_path, write_parquet, open_source, labels_format
):
    table = {"x": [1], "cluster": ["a"], "input_cluster": ["b"], "Distance": ["c"], "row": ["d"]}
    source = open_source(write_parquet("a", table), keep=tuple(table)[1:])
    assert write_labels(tmp_path / "out", source, labels_format) == {
        "input_input_cluster": ["a"],
        "input_cluster": ["b"],
        "input_Distance": ["c"],
        "row": ["d"],
        "cluster": [0],
        "distance": [0],
        "outlier": [True],
        "score": [1],
    }


KEPT = pa.table(
    {
        "id": [2**60 + 1, None],
        "when": pa.array([5, 6], pa.timestamp("ns", "Europe/Oslo")),
        "price": [Decimal("1.50"), None],
        "a/b": pa.array(["u", "v"]).dictionary_encode(),
        "v": pa.array([[1, 2], [3, 4]], pa.list_(pa.float32(), 2)),
        "on": [True, None],
        "raw": [b"\0\xff", b""],
    }
)


def test_parquet_labels_keep_every_type(tmp_path, write_parquet, open_source):
    source = open_source(write_parquet("a", KEPT), keep=tuple(KEPT.column_names))
    write_labels(tmp_path / "out", source, "parquet")
    expected = KEPT.set_column(3, "a/b", pa.array(["u", "v"]))
    assert pq.read_table(tmp_path / "out").select(KEPT.column_names).equals(expected)


def test_hdf5_labels_keep_every_value_and_mark_nulls(tmp_path, write_parquet, open_source):
    source = open_source(write_parquet("a", KEPT), keep=tuple(KEPT.column_names))
    labels = write_labels(tmp_path / "out", source, "hdf5")
    assert list(labels.items())[:-4] == [
        ("id", [2**60 + 1, 0]),
        ("when", [5, 6]),
        ("price", ["1.50", ""]),
        ("a%2Fb", ["u", "v"]),
        ("v", [[1, 2], [3, 4]]),
        ("on", [True, False]),
        ("raw", ["00ff", ""]),
    ]
    with h5py.File(tmp_path / "out") as file:
        assert file["is_null/id"][()].tolist() == [False, True]
        assert file["when"].attrs["type"] == "timestamp[ns, tz=Europe/Oslo]"


@pytest.mark.parametrize("labels_format", FORMATS)
@pytest.mark.parametrize(
    ("n_rows", "error"), [(2, BirchdiskError), (4, BirchdiskError), (3, KeyboardInterrupt)]
)
def test_too_few_rows_too_many_or_an_exception_leave_no_file(
    tmp_path, write_parquet, open_source, labels_format, n_rows, error
):
    source = open_source(write_parquet("a", {"x": [1, 2, 3]}))
    with (
        pytest.raises(error),
        LabelWriter(
            tmp_path / "out", Layout(source, labels_format), range(source.n_rows)
        ) as writer,
    ):
        writer.write(results(*np.zeros((3, n_rows))))
        if error is KeyboardInterrupt:
            raise error
        writer.finish()
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("labels_format", FORMATS)
@pytest.mark.parametrize("n_rows", [2000, 50_000])
def test_a_write_that_fails_is_an_os_error_and_leaves_no_file(
    tmp_path, write_parquet, open_source, labels_format, n_rows
):
    resource = pytest.importorskip("resource")
    path = write_parquet("a", {"x": np.zeros(n_rows), "id": ["text"] * n_rows})
    source, limits = open_source(path), resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(OSError, match="File too large"):
        resource.setrlimit(resource.RLIMIT_FSIZE, (500, limits[1]))
        try:
            with LabelWriter(
                tmp_path / "out", Layout(source, labels_format), range(source.n_rows)
            ) as writer:
                writer.write(results(*np.ones((3, n_rows))))
                writer.finish()
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not (tmp_path / "out").exists()


@settings(max_examples=25)
@given(
    st.lists(st.integers(0, 700), min_size=1, max_size=20), st.sampled_from([1, 256, 257, 10**6])
)
def test_segments_read_back_the_same_in_three_readers(tmp_path_factory, lengths, n_clusters):
    random, path = np.random.default_rng(0), tmp_path_factory.mktemp("segments") / "out"
    kinds = {"file": FILE_TYPE, "row": pa.int64(), "cluster": pa.int32(), "hash": pa.int64()}
    kinds |= {"distance": pa.float32(), "outlier": pa.bool_()}
    schema = pa.schema(pa.field(name, kind, False) for name, kind in kinds.items())
    sink, batches = labels_parquet.ParquetSink(path, schema, 0, sum(lengths), (), 0), []
    for at, n in enumerate(lengths):
        columns = [pa.array([f"é{at // 2}"] * (n + 3), pa.string()).dictionary_encode()]
        columns += [np.arange(n + 3) + 2**at, random.integers(-1, n_clusters - 1, n + 3, np.int32)]
        columns += [random.integers(-(2**63), 2**63, n + 3), random.random(n + 3, np.float32)]
        batches.append(pa.record_batch([*columns, random.random(n + 3) < 0.5], schema=schema)[3:])
        sink.write(batches[-1])
        if n % 5 == 0:
            sink.save()
    assert sink.finish() == zlib.crc32(path.read_bytes())
    expected = pa.Table.from_batches(batches).to_pylist()
    assert pq.read_table(path).to_pylist() == polars.read_parquet(path).to_dicts() == expected
    assert duckdb.read_parquet(str(path)).fetchall() == [tuple(row.values()) for row in expected]


@pytest.mark.parametrize("n_kept", [0, 1])
def test_integers_have_what_fastparquet_needs_to_read_them_rightly(tmp_path, n_kept):
    rows = np.arange(2**17 + 2)
    columns = {"gaps": rows * 2, "swapped": np.r_[0, 2, 1, rows[3:]], "row": rows}
    table = pa.table(columns | {"cluster": (rows % 300 - 1).astype(np.int32)})
    table = table.cast(pa.schema(field.with_nullable(False) for field in table.schema))
    sink = labels_parquet.ParquetSink(tmp_path / "out", table.schema, n_kept, len(rows), (), 0)
    for batch in [table.to_batches()[0][:0]] * 1100 + table.to_batches():  # as `sample` may give
        sink.write(batch)
    sink.finish()
    assert pq.read_table(tmp_path / "out").equals(table)
    found = pq.read_metadata(tmp_path / "out").row_group(0).to_dict()["columns"]
    assert [column["statistics"]["null_count"] for column in found] == [0] * 4
    assert not any("DELTA_BINARY_PACKED" in column["encodings"] for column in found)
