"""Kept columns come in small pieces, however their bytes are spread and encoded."""

import os
import sys

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from birchdisk.data.source import ReadingPlan
from birchdisk.read.finding.discovery import find_files
from birchdisk.read.parquet.kept_rows import kept_sizes
from birchdisk.text import MIB
from birchdisk.write.labels.columns import COLUMNS
from birchdisk.write.labels.reader import class_counts
from birchdisk.write.labels.writer import LabelWriter, Layout, writer_bytes
from birchdisk.write.tables import read_table

LONG = "m" * 30_000
TEXTS = [
    None if i % 7 == 3 else LONG + str(i % 3) if 2000 <= i < 2300 else "ab"[: i % 3] + "c" * (i % 5)
    for i in range(3000)
]
SHAPES = {
    "text": lambda: pa.array(TEXTS),
    "categorical": lambda: pa.array(TEXTS).dictionary_encode(),
    "struct": lambda: pa.array([{"t": text} if text else None for text in TEXTS]),
    "list": lambda: pa.array(
        [[text] * (i % 3) if i % 11 else None for i, text in enumerate(TEXTS)]
    ),
    "list of categoricals": lambda: pa.ListArray.from_arrays(
        np.arange(len(TEXTS) + 1), pa.array(TEXTS).dictionary_encode()
    ),
    "numbers": lambda: pa.array([[1] * (len(text or "") // 10) for text in TEXTS]),
}


def encoded(encoding, **options):
    return {"use_dictionary": False, "column_encoding": encoding, **options}


WRITERS = {
    "dictionary": {},
    "overflowing": {"dictionary_pagesize_limit": 50, "write_batch_size": 100, "compression": "lz4"},
    "plain": encoded("PLAIN", compression="none"),
    "prefixes": encoded("DELTA_BYTE_ARRAY", compression="zstd", data_page_version="2.0"),
    "lengths": encoded("DELTA_LENGTH_BYTE_ARRAY", compression="gzip"),
    "small pages": {"data_page_version": "2.0", "max_rows_per_page": 129},
}


def text_bytes(value):
    if isinstance(value, dict):
        return text_bytes(list(value.values()))
    if isinstance(value, list):
        return sum(map(text_bytes, value))
    return len(value) if isinstance(value, str) else 8 * (value is not None)


def check_sizes(path, rows):
    (file,) = find_files([path])
    (sizes,) = kept_sizes(file, pq.ParquetFile(path), ["t"], 0)
    true_bytes = np.cumsum([0, *map(text_bytes, rows)])
    assert sizes.rows[-1] == len(rows)
    assert (np.diff(true_bytes[sizes.rows]) <= np.diff(sizes.n_bytes)).all()
    assert sizes.n_bytes[-1] < 2.2 * true_bytes[-1]
    return sizes


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("shape", ["text", "struct", "list"])
def test_row_sizes_are_a_close_bound_in_every_encoding(write_parquet, shape, writer):
    column = SHAPES[shape]()
    sizes = check_sizes(write_parquet("a", {"t": column}, **WRITERS[writer]), column.to_pylist())
    assert sizes.error_bytes <= 6 * MIB


@pytest.mark.parametrize("version", ["V1", "V2"])
def test_row_sizes_are_a_bound_for_another_writer(tmp_path, version):
    column = SHAPES["list"]()
    with duckdb.connect() as database:
        database.register("given", pa.table({"t": column}))
        database.sql(f"COPY given TO '{tmp_path}/a' (FORMAT parquet, PARQUET_VERSION {version})")
    check_sizes(tmp_path / "a", column.to_pylist())


@pytest.mark.parametrize("shape", SHAPES)
def test_skewed_columns_are_kept_whole_in_small_pieces(write_parquet, open_source, shape):
    column = SHAPES[shape]()
    path = write_parquet("a", {"x": np.zeros(len(column)), "t": column}, row_group_size=2100)
    source = open_source(path, columns=("x",), keep=("t",))
    source.kept_columns.cost()
    pieces = [piece for (piece,) in source.kept_columns.pieces(5, len(column))]
    assert 4 < len(pieces) < 30
    assert max(piece.nbytes for piece in pieces) < 1.2 * MIB
    assert pa.concat_arrays(pieces).equals(column.cast(pieces[0].type)[5:])


def test_one_huge_row_is_planned_for(write_parquet, open_source):
    def planned(repeats):
        items = pa.DictionaryArray.from_arrays(np.zeros(repeats + 1, "i4"), [LONG])
        lists = pa.ListArray.from_arrays([0, 1, repeats + 1], items)
        path = write_parquet("a", {"x": [1, 2], "t": lists}, store_schema=False)
        return writer_bytes(open_source(path, keep=("t",)), "parquet")

    assert planned(1) < 64 * MIB < 2500 * len(LONG) < planned(2500)


def write_labels(path, source, labels_format):
    zeros = np.zeros(source.n_rows, np.int32)
    with LabelWriter(
        path, Layout(source, labels_format, name_files=True), range(source.n_rows)
    ) as writer:
        writer.write({column.name: zeros.astype(column.dtype) for column in COLUMNS})
        writer.finish()
    return path


FORMATS = [("parquet", "labels.parquet"), ("hdf5", "labels.h5")]


def test_long_classes_are_counted_under_short_keys(write_parquet, open_source):
    path = write_parquet("a", {"x": np.zeros(len(TEXTS)), "t": TEXTS})
    source = open_source(path, keep=("t",))
    counts = class_counts(write_labels(path.with_name("labels.parquet"), source, "parquet"))
    assert sorted(counts.values()) == sorted(map(TEXTS.count, set(TEXTS) - {None}))
    assert max(len(key) for key, _ in counts) <= 64


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
@pytest.mark.parametrize(("labels_format", "name"), FORMATS)
def test_a_path_need_not_be_utf8(tmp_path, write_parquet, open_source, labels_format, name):
    write_parquet("plain/a", {"x": [1, 2], "id": ["a", "b"]})
    folder = (tmp_path / "plain").rename(tmp_path / os.fsdecode(b"caf\xe9"))
    source = open_source(folder / "a")
    assert next(source.blocks(ReadingPlan(2))).rows.tolist() == [[1], [2]]
    write_labels(folder / name, source, labels_format)
    assert read_table(str(folder), name)["file"].to_pylist() == [rf"{tmp_path}/caf\xe9/a"] * 2
