import gc
import re

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from birchdisk.data.source import ReadingPlan
from birchdisk.errors import InputError
from birchdisk.read.parquet import part
from birchdisk.read.parquet.pages import open_page, read_pages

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


def table_of(rows):
    values = pa.array(rows.ravel(), from_pandas=True)
    return pa.table({"v": pa.FixedSizeListArray.from_arrays(values, rows.shape[1])})


@pytest.mark.parametrize("layout", LAYOUTS[:3])
def test_plain_pages_need_no_decoder(tmp_path, open_source, monkeypatch, layout):
    rows = np.random.default_rng(0).normal(size=(45_000, 8)).astype(np.float32)
    pq.write_table(table_of(rows), tmp_path / "in.parquet", **layout)
    source = open_source(tmp_path / "in.parquet")
    monkeypatch.delattr(part.ParquetPart, "_batches")
    (block,) = source.blocks(ReadingPlan(len(rows)))
    np.testing.assert_array_equal(block.rows, rows)


@pytest.mark.parametrize("version", ["1.0", "2.0"])
def test_the_pages_of_a_chunk_hold_its_values(tmp_path, version):
    values = np.random.default_rng(0).normal(size=1050)
    column = pa.array(values, mask=np.isin(np.arange(1050), [310, 520, 521]))
    path, layout = tmp_path / "in.parquet", {"use_dictionary": False, "compression": "none"}
    pq.write_table(
        pa.table({"x": column}), path, max_rows_per_page=100, data_page_version=version, **layout
    )
    chunk = pq.read_metadata(path).row_group(0).column(0)
    with path.open("rb") as file:
        pages = list(read_pages(file, chunk))
        found = [open_page(file, page, "UNCOMPRESSED", (False, True))[2] for page in pages]
    assert [page.n_values for page in pages] == [100] * 10 + [50]
    assert b"".join(found) == column.drop_null().to_numpy().tobytes()


@pytest.mark.parametrize("version", ["1.0", "2.0"])
def test_padding_after_the_values_hides_no_null(tmp_path, read_rows, version):
    """fastparquet ends each page with eight zeros, which is the size of a double."""
    values, path = np.arange(1.0, 101), tmp_path / "in.parquet"
    values[5] = np.nan
    layout = {"use_dictionary": False, "compression": "none", "write_statistics": False}
    pq.write_table(table_of(values.reshape(-1, 2)), path, data_page_version=version, **layout)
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
    assert pq.read_table(path)["v"].chunk(0).values.null_count == 1
    np.testing.assert_array_equal(read_rows(path).ravel(), values)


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
