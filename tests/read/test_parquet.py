import errno
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from birchdisk.data.source import ReadingPlan
from birchdisk.errors import BudgetError, InputError
from birchdisk.read.parquet import widths
from birchdisk.read.parquet.pages import read_pages

NAN = np.nan


@pytest.mark.parametrize(
    "dtype", ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"]
)
def test_every_width_is_read_exactly_and_null_is_not_zero(write_parquet, read_rows, dtype):
    largest = (np.finfo if dtype[0] == "f" else np.iinfo)(dtype).max
    column = pa.array(np.array([largest, 0, 1], dtype), mask=np.array([False, True, False]))
    rows = read_rows(write_parquet("a", {"x": column}))
    np.testing.assert_array_equal(rows.ravel(), [float(largest), NAN, 1])
    assert rows.itemsize == (4 if dtype in ("i1", "i2", "u1", "u2", "f2", "f4") else 8)


def test_decimals_and_named_booleans_are_numbers(write_parquet, read_rows):
    decimals = [Decimal("-1.25"), None] * 20
    table = {"d": decimals, "e": pa.array(decimals, pa.decimal256(50, 2)), "b": [None, True] * 20}
    rows = read_rows(write_parquet("a", table), columns=("d", "e", "b"))
    np.testing.assert_array_equal(rows, [[-1.25, -1.25, NAN], [NAN, NAN, 1]] * 20)


@pytest.mark.parametrize(
    "list_type",
    [pa.list_, pa.large_list, pa.list_view, pa.large_list_view, lambda t: pa.list_(t, 2)],
)
def test_a_null_vector_shifts_no_later_row_from_any_start(write_parquet, open_source, list_type):
    lists = [None] * 3 + [[1, 2], None, [3, None], [5, 6], [7, 8], [9, 10]]
    expected = np.array([row or [None, None] for row in lists], float)
    path = write_parquet("a", {"v": pa.array(lists, list_type(pa.int16()))}, row_group_size=3)
    source = open_source(path)
    for start in range(len(lists)):
        (block,) = source.blocks(ReadingPlan(100), range(start, source.n_rows))
        np.testing.assert_array_equal(block.rows, expected[start:])


def test_a_tensor_column_is_a_vector(write_parquet, read_rows):
    rows = np.arange(6.0).reshape(2, 3)
    path = write_parquet("a", {"v": pa.FixedShapeTensorArray.from_numpy_ndarray(rows)})
    np.testing.assert_array_equal(read_rows(path), rows)


def test_a_ragged_list_that_would_reshape_is_refused(write_parquet, read_rows):
    path = write_parquet("a", {"v": [[1, 2]] * 500 + [[1], [1, 2, 3]]})
    with pytest.raises(InputError, match=r"'v' of .* is a ragged list: one row has 1 items, not 2"):
        read_rows(path)


def test_a_dotted_name_is_the_column_and_not_a_field(write_parquet, read_rows, kept_table):
    path = write_parquet("a", {"s": [{"x": 1, "y": 5}], "s.x": [2]})
    assert read_rows(path, columns=("s.x",)).tolist() == [[2]]
    assert kept_table(path, keep=("s.x", "s")).to_pylist() == [{"s.x": 2, "s": {"x": 1, "y": 5}}]


def test_two_columns_of_one_name_are_not_confused(write_parquet, read_rows):
    path = write_parquet("a", pa.table([[1], [2], [3]], names=["x", "x", "y"]))
    with pytest.raises(InputError, match="two columns have this name"):
        read_rows(path, columns=("x",))


def test_a_corrupt_page_is_refused_and_a_later_start_skips_it(write_parquet, open_source):
    options = {"compression": "none", "use_dictionary": False, "write_page_checksum": True}
    path = write_parquet("a", {"x": np.arange(2000.0)}, row_group_size=1000, **options)
    content = bytearray(path.read_bytes())
    content[4000] ^= 1
    path.write_bytes(content)
    source = open_source(path, model_features=("x",))  # so that no sample is read
    assert next(source.blocks(ReadingPlan(1), range(1000, 1001))).rows.tolist() == [[1000]]
    with pytest.raises(InputError, match=r"/a is corrupt.*checksum"):
        list(source.blocks(ReadingPlan(100)))


def test_a_failing_disk_is_not_blamed_on_the_file(write_parquet, open_source, monkeypatch):
    source = open_source(write_parquet("a", {"x": [1]}))

    def fail(path, mode):
        raise OSError(errno.EIO, "Input/output error")

    monkeypatch.setattr(pa, "OSFile", fail)
    with pytest.raises(OSError, match="Input/output error"):
        list(source.blocks(ReadingPlan(1)))


def test_a_large_footer_is_refused_with_a_budget_that_does(write_parquet, open_source):
    path = write_parquet("a", {"x": np.arange(1000)}, row_group_size=1)
    with pytest.raises(BudgetError, match="footer") as caught:
        open_source(path, memory_bytes=100_000)
    assert open_source(path, memory_bytes=caught.value.needed_bytes).n_rows == 1000


@pytest.mark.parametrize("version", ["1.0", "2.0"])
def test_pages_are_measured_past_the_dictionary(write_parquet, version):
    options = {"dictionary_pagesize_limit": 80_000, "max_rows_per_page": 5000}
    path = write_parquet("a", {"x": np.arange(100_000.0)}, data_page_version=version, **options)
    with path.open("rb") as file:
        dictionary, *pages = read_pages(file, pq.read_metadata(path).row_group(0).column(0))
    assert dictionary.is_dictionary and 80_000 <= dictionary.n_bytes < 100_000
    assert 40_000 <= max(page.n_bytes for page in pages) < 41_000
    assert sum(page.n_values for page in pages) == 100_000


@pytest.mark.parametrize("statistics", [True, False])
@pytest.mark.parametrize("empty", [[0], [599], range(300), range(0, 600, 2), range(599)])
def test_an_empty_list_is_a_missing_row(write_parquet, read_rows, empty, statistics):
    expected = np.arange(1800.0).reshape(600, 3)
    lists = [[] if row in empty else values for row, values in enumerate(expected.tolist())]
    expected[list(empty)] = NAN
    path = write_parquet("a", {"v": lists}, row_group_size=300, write_statistics=statistics)
    np.testing.assert_array_equal(read_rows(path), expected)


@pytest.mark.parametrize("first", [[], [1, 2, 3]])
def test_the_counts_of_a_large_chunk_give_no_false_width(
    write_parquet, open_source, monkeypatch, first
):
    monkeypatch.setattr(widths, "_LARGE_CHUNK_BYTES", 0)
    source = open_source(write_parquet("a", {"v": [first, [4, 5, 6]] * 10}))
    assert source.features == ("v[0]", "v[1]", "v[2]")


def test_a_late_long_list_is_seen_in_the_footer(write_parquet, open_source):
    path = write_parquet("a", {"v": [[1, 2]] * 500 + [[0] * 10_000]}, row_group_size=400)
    with pytest.raises(InputError, match="ragged list"):
        open_source(path, columns=("v",))


def spark_vectors(*rows):
    lists = {"indices": pa.list_(pa.int32()), "values": pa.list_(pa.float64())}
    return {"v": pa.array(rows, pa.struct({"type": pa.int8(), "size": pa.int32()} | lists))}


def sparse(size, indices, values):
    return {"type": 0, "size": size, "indices": indices, "values": values}


def test_spark_vectors_are_read_from_any_start(write_parquet, open_source):
    dense = {"type": 1, "values": [1, 2, 3]}
    rows = [None, sparse(3, [], []), sparse(3, [0, 2], [7, 8]), dense, None, dense, dense]
    expected = [[NAN] * 3, [0, 0, 0], [7, 0, 8], [1, 2, 3], [NAN] * 3, [1, 2, 3], [1, 2, 3]]
    source = open_source(write_parquet("a", spark_vectors(*rows), row_group_size=5))
    for start in range(len(rows)):
        (block,) = source.blocks(ReadingPlan(100), range(start, source.n_rows))
        np.testing.assert_array_equal(block.rows, expected[start:])


@pytest.mark.parametrize(
    ("last", "message"),
    [
        (sparse(4, [0], [1]), "one row has 4 items, not 3"),
        (sparse(3, [3], [1]), "indices of a sparse vector"),
        (sparse(3, [-1], [1]), "indices of a sparse vector"),
        (sparse(3, [0, 1], [1]), "indices of a sparse vector"),
    ],
)
def test_a_spark_vector_that_does_not_fit_is_refused(write_parquet, read_rows, last, message):
    path = write_parquet("a", spark_vectors(*[sparse(3, [1], [5])] * 300, last))
    with pytest.raises(InputError, match=message):
        read_rows(path)


def test_128_bit_integers_leave_the_other_columns_readable(tmp_path, open_source, kept_table):
    polars = pytest.importorskip("polars")
    table = {
        "x": [1.5, 2.5],
        "wide": polars.Series([1, 2**100], dtype=polars.Int128),
        "inner": polars.Series([[1], [2]], dtype=polars.List(polars.Int128)),
        "wait": polars.Series([1, 2], dtype=polars.Duration("ms")),
    }
    polars.DataFrame(table).write_parquet(tmp_path / "a")
    source = open_source(tmp_path / "a", columns=("x",))
    assert next(source.blocks(ReadingPlan(2))).rows.tolist() == [[1.5], [2.5]]
    assert source.left_out == {"wide": "binary", "inner": "list", "wait": "time"}
    assert kept_table(tmp_path / "a", columns=("x",), keep=("wide",)).num_rows == 2


def test_a_feature_that_arrow_lacks_is_not_called_corruption(write_parquet, read_rows):
    path = write_parquet("a", {"x": [1.0]}, compression="snappy")
    codec = b"\x18\x01x\x15"  # in the footer, the codec follows the column's path
    path.write_bytes(path.read_bytes().replace(codec + b"\x02", codec + b"\x06"))
    with pytest.raises(InputError, match=r"uses a feature that birchdisk cannot read.*LZO"):
        read_rows(path)
