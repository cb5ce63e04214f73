import gc
import re

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from birchdisk.data.source import ReadingPlan
from birchdisk.errors import InputError
from birchdisk.read.parquet import part, plain_floats
from birchdisk.read.parquet.page_content import open_page
from birchdisk.read.parquet.pages import read_pages

LAYOUTS = [
    {"use_dictionary": False},
    {"use_dictionary": False, "compression": "none", "data_page_version": "2.0"},
    {"use_dictionary": False, "compression": "zstd", "data_page_version": "2.0"},
    {"use_dictionary": False, "write_page_checksum": True},
    {"dictionary_pagesize_limit": 2000},
    {"use_dictionary": False, "use_byte_stream_split": True},
]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("null", [None, "value", "vector"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_vectors_are_the_same_in_any_layout(tmp_path, open_source, layout, null, dtype):
    rows = np.random.default_rng(0).normal(size=(1000, 7)).astype(dtype)
    if null:
        rows[640, 3 if null == "value" else slice(None)] = np.nan
    values = pa.array(rows.ravel(), from_pandas=True)
    vectors = pa.FixedSizeListArray.from_arrays(
        values, 7, mask=pa.array(np.isnan(rows).all(axis=1))
    )
    pages = {"row_group_size": 400, "data_page_size": 900, "write_batch_size": 50}
    pq.write_table(pa.table({"v": vectors}), tmp_path / "in.parquet", **pages, **layout)
    source = open_source(tmp_path / "in.parquet")
    for wanted in (range(1000), range(133, 777)):
        blocks = [block.rows for block in source.blocks(ReadingPlan(256), wanted)]
        np.testing.assert_array_equal(np.concatenate(blocks), rows[wanted])


@pytest.fixture
def short_pages_suit(monkeypatch):
    monkeypatch.setattr(plain_floats, "_MIN_PAGE_ROWS", 10)


def table_of(rows, wide_from=99, nullable=True):
    """The columns from `wide_from` on are doubles."""
    columns = [column.astype("f8" if at >= wide_from else "f4") for at, column in enumerate(rows.T)]
    arrays = [pa.array(column, from_pandas=True) for column in columns]
    fields = [pa.field(f"x{at}", array.type, nullable) for at, array in enumerate(arrays)]
    return pa.table(arrays, schema=pa.schema(fields))


@pytest.mark.parametrize("layout", [*LAYOUTS, {"use_dictionary": ["x1"]}, {"compression": "gzip"}])
@pytest.mark.parametrize("form", ["plain", "null", "required", "mixed types", "out of step"])
@pytest.mark.parametrize("width", [2, 9])
@pytest.mark.usefixtures("short_pages_suit")
def test_columns_are_the_same_in_any_layout(tmp_path, open_source, layout, form, width):
    rows = np.random.default_rng(0).normal(size=(2000, width)).astype(np.float32)
    # Its dictionary then fills later than the others, at the end of one of their pages or not.
    rows[: 350 if form == "out of step" else 300, 0] = 1
    if form == "null":
        rows[1240, 1] = np.nan
    table = table_of(rows, 1 if form == "mixed types" else 99, form != "required")
    pages = {"row_group_size": 950, "max_rows_per_page": 100, "write_batch_size": 50}
    path = tmp_path / "in.parquet"
    pq.write_table(table, path, **pages, **layout)
    source = open_source(path)
    for wanted in (range(2000), range(133, 1777), range(960, 961)):
        blocks = [block.rows for block in source.blocks(ReadingPlan(256), wanted)]
        np.testing.assert_array_equal(np.concatenate(blocks), rows[wanted])


@pytest.mark.parametrize("layout", LAYOUTS[:3])
@pytest.mark.parametrize("as_vector", [False, True])
def test_plain_pages_need_no_decoder(tmp_path, open_source, monkeypatch, layout, as_vector):
    rows = np.random.default_rng(0).normal(size=(45_000, 8)).astype(np.float32)
    vectors = pa.table({"v": pa.FixedSizeListArray.from_arrays(rows.ravel(), 8)})
    pq.write_table(vectors if as_vector else table_of(rows), tmp_path / "in.parquet", **layout)
    source = open_source(tmp_path / "in.parquet")
    monkeypatch.delattr(part.ParquetPart, "_batches")
    (block,) = source.blocks(ReadingPlan(len(rows)))
    np.testing.assert_array_equal(block.rows, rows)


@pytest.mark.parametrize("version", ["1.0", "2.0"])
def test_a_header_that_differs_from_the_last_in_more_than_statistics_is_parsed(tmp_path, version):
    values = np.random.default_rng(0).normal(size=1050)
    column = pa.array(values, mask=np.isin(np.arange(1050), [310, 520, 521]))
    path, layout = tmp_path / "in.parquet", {"use_dictionary": False, "compression": "none"}
    pq.write_table(
        pa.table({"x": column}), path, max_rows_per_page=100, data_page_version=version, **layout
    )
    chunk = pq.read_metadata(path).row_group(0).column(0)
    with path.open("rb") as file:
        pages = list(read_pages(file, chunk))
    content, found = path.read_bytes(), []
    for page in pages:
        stored = content[page.offset : page.offset + page.stored_bytes]
        found.append(open_page(stored, page, "UNCOMPRESSED", (False, True))[2])
    assert [page.n_values for page in pages] == [100] * 10 + [50]
    assert b"".join(found) == column.drop_null().to_numpy().tobytes()


@pytest.mark.parametrize("version", ["1.0", "2.0"])
@pytest.mark.usefixtures("short_pages_suit")
def test_padding_after_the_values_hides_no_null(tmp_path, read_rows, version):
    """fastparquet ends each page with eight zeros, which is the size of a double."""
    values, path = np.arange(1.0, 101), tmp_path / "in.parquet"
    values[5] = np.nan
    layout = {"use_dictionary": False, "compression": "none", "write_statistics": False}
    pq.write_table(table_of(values[:, None], 0), path, data_page_version=version, **layout)
    chunk, data = pq.read_metadata(path).row_group(0).column(0), path.read_bytes()
    with path.open("rb") as file:
        (page,) = read_pages(file, chunk)

    def grown(part, size, times):
        old, new = (bytes([2 * n & 127 | 128, 2 * n >> 7]) for n in (size, size + 8))  # zigzag
        assert part.count(old) >= times
        return part.replace(old, new)

    end = page.offset + page.stored_bytes
    header = grown(data[: page.offset], page.stored_bytes, 2)
    footer = grown(data[end:], chunk.total_compressed_size, 2)
    path.write_bytes(header + data[page.offset : end] + bytes(8) + footer)
    assert pq.read_table(path)["x0"].null_count == 1
    np.testing.assert_array_equal(read_rows(path)[:, 0], values)


@pytest.mark.usefixtures("short_pages_suit")
def test_any_damage_to_a_header_gives_a_message_or_the_right_rows(tmp_path, read_rows):
    rows, path = np.arange(40.0).reshape(20, 2), tmp_path / "in.parquet"
    pq.write_table(table_of(rows), path, use_dictionary=False, data_page_version="1.0")
    sound, messages = path.read_bytes(), []
    for bit in range(32, 8 * 20):
        path.write_bytes(
            (int.from_bytes(sound, "little") ^ 1 << bit).to_bytes(len(sound), "little")
        )
        try:
            np.testing.assert_array_equal(read_rows(path), rows)
        except InputError as error:
            messages.append(str(error))
    assert messages and [m for m in messages if re.search(r"truncated \([\d.']+\)", m)] == []


@pytest.mark.parametrize("layout", [LAYOUTS[1], LAYOUTS[4]])
@pytest.mark.usefixtures("short_pages_suit")
def test_reading_leaves_nothing_for_the_garbage_collector(tmp_path, open_source, layout):
    """The command seldom collects, so a cycle for each of many files would break the budget."""
    rows = np.random.default_rng(0).normal(size=(900, 8))
    pq.write_table(table_of(rows), tmp_path / "in.parquet", max_rows_per_page=100, **layout)
    source = open_source(tmp_path / "in.parquet")
    list(source.blocks(ReadingPlan(256)))  # whatever it imports is then loaded
    gc.collect()
    gc.disable()
    try:
        list(source.blocks(ReadingPlan(256)))
        assert gc.collect() == 0
    finally:
        gc.enable()
