"""Arrow IPC streams and files, and Hugging Face folders of them."""

import json
import os
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from birchdisk.data.source import ReadingPlan
from birchdisk.errors import BudgetError, InputError
from birchdisk.read import find_files
from birchdisk.read.ipc import part as ipc_part
from birchdisk.text import MIB

ROWS = np.random.default_rng(0).random((300, 3))
IDS = [f"a name of more than twelve bytes, {i % 7}" for i in range(300)]
TABLE = pa.table(
    {
        "nothing": pa.nulls(300),
        "notes": pa.array([[text] for text in IDS], pa.list_(pa.string_view())),
        "id": pa.array(IDS).dictionary_encode(),
        "v": pa.array(ROWS.tolist()),
    }
)


def write(path, table=TABLE, new=pa.ipc.new_stream, n_rows=70, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    with new(path, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table, n_rows)
    return path


@pytest.mark.parametrize("new", [pa.ipc.new_stream, pa.ipc.new_file])
@pytest.mark.parametrize("layout", [None, "lz4", "zstd", "sliced"])
def test_any_rows_can_be_read(tmp_path, open_source, kept_table, monkeypatch, new, layout):
    if layout in ("sliced", "zstd"):
        monkeypatch.setattr(ipc_part, "_LARGE_BATCH_BYTES", 0)
        monkeypatch.setattr(ipc_part, "_SLICE_ROWS", 9)
    path = write(tmp_path / "a", new=new, compression=None if layout == "sliced" else layout)
    source = pickle.loads(pickle.dumps(open_source(path, columns=("v",))))
    assert (
        np.vstack([b.rows for b in source.blocks(ReadingPlan(37), range(150, 290))])
        == ROWS[150:290]
    ).all()
    assert next(source.kept_columns.pieces(299, 300))[0].to_pylist() == IDS[299:]
    kept = kept_table(path, columns=("v",), keep=("notes", "id"))
    assert kept.to_pydict() == {"notes": [[text] for text in IDS], "id": IDS}


@pytest.fixture(params=["whole", "sliced"])
def either_way(request, monkeypatch):
    if request.param == "sliced":
        monkeypatch.setattr(ipc_part, "_LARGE_BATCH_BYTES", 0)
        monkeypatch.setattr(ipc_part, "_SLICE_BYTES", 2000)
        monkeypatch.setattr(ipc_part, "_SLICE_COLUMN_BYTES", 0)


@pytest.mark.parametrize("new", [pa.ipc.new_stream, pa.ipc.new_file])
def test_every_layout_reads_back_from_any_row(tmp_path, open_source, either_way, new):
    random = np.random.default_rng(0)

    def with_nulls(values):
        return [None if random.random() < 0.2 else value for value in values]

    numbers = with_nulls(range(60))
    texts = with_nulls("é" * n for n in [*random.integers(20, size=59), 3000])
    lists = with_nulls(with_nulls(texts[:n]) for n in random.integers(4, size=60))
    shuffled = pa.array(random.permutation(60))
    columns = {
        "flag": pa.array(with_nulls(random.random(60) < 0.5), pa.bool_()),
        "day": pa.array(numbers, pa.int32()).cast(pa.date32()),
        "price": pa.array(numbers, pa.decimal128(9, 2)),
        "text": pa.array(texts),
        "bytes": pa.array(texts, pa.large_binary()),
        "views": pa.array(texts, pa.string_view()),
        "scattered": pa.chunked_array(pl.Series(texts).gather(shuffled.to_pylist())),
        "category": pa.array(texts).dictionary_encode(),
        "categories": pa.array(lists, pa.list_(pa.dictionary(pa.int8(), pa.string()))),
        "list": pa.array(lists, pa.large_list(pa.string())),
        "list views": pa.array(lists, pa.list_view(pa.string())).take(shuffled),
        "pair": pa.array(with_nulls([n, 1] for n in numbers), pa.list_(pa.int16(), 2)),
        "struct": pa.array(with_nulls({"n": n, "none": None, "flag": n == 3} for n in numbers)),
        "map": pa.array(with_nulls([("k", n)] for n in numbers), pa.map_(pa.string(), pa.int8())),
        "json": pa.array(texts, pa.json_()),
    }
    union = pa.UnionArray.from_sparse(pa.array([0] * 60, pa.int8()), [pa.array(numbers)])
    table = pa.table({"unread": union} | columns | {"x": np.arange(60.0)})
    source = open_source(write(tmp_path / "a", table, new, 45), columns=("x",), keep=(*columns,))
    for start, stop in [(0, 60), (3, 44), (13, 51), (59, 60)]:
        found = zip(*source.kept_columns.pieces(start, stop), strict=True)
        for name, pieces in zip(columns, found, strict=True):
            values = [value for piece in pieces for value in piece.to_pylist()]
            assert values == columns[name].to_pylist()[start:stop], name


def test_a_file_that_is_cut_during_a_scan_stops_it(tmp_path, open_source, either_way):
    path = write(tmp_path / "a", pa.table({"x": np.arange(9000.0)}), pa.ipc.new_file, 3000)
    blocks = open_source(path).blocks(ReadingPlan(100))
    next(blocks)
    os.truncate(path, 1000)
    with pytest.raises(InputError, match="changed during the run"):
        list(blocks)


def test_a_few_long_texts_are_planned_for_and_cut_apart(tmp_path, open_source):
    which = np.where(np.arange(5000) < 4990, np.arange(5000), 0).astype("i4")
    texts = pa.DictionaryArray.from_arrays(which, ["m" * 2 * MIB, *map(str, range(5000))])
    path = write(tmp_path / "a", pa.table({"id": texts, "x": np.ones(5000)}), n_rows=None)
    source = open_source(path)
    assert MIB <= source.kept_columns.cost().excess_bytes < 2 * MIB
    assert max(piece.nbytes for (piece,) in source.kept_columns.pieces(0, 5000)) < 3 * MIB


def test_files_share_their_schema_and_count_against_the_budget(tmp_path, open_source):
    table = pa.table({f"x{i}": [1.0] for i in range(200)})
    paths = [write(tmp_path / f"{i}.arrow", table) for i in range(20)]
    few, many = (open_source(*paths[:n]) for n in (10, 20))
    assert len(pickle.dumps(many)) - len(pickle.dumps(few)) < 10 * 1500
    assert many.plan_reading(1, 99 * MIB).n_bytes > few.plan_reading(1, 99 * MIB).n_bytes
    with pytest.raises(BudgetError, match="keeping track of 20 files"):
        open_source(*paths, memory_bytes=few.held_bytes)


@pytest.mark.parametrize("deltas", [False, True])
def test_a_stream_can_change_its_dictionaries(tmp_path, open_source, either_way, deltas):
    words = pa.array(list("abcd"))
    batches = [
        pa.record_batch({"id": pa.DictionaryArray.from_arrays([i], words[: i + 1]), "x": [i / 2]})
        for i in (0, 1, 1, 3, 3)
    ]
    path = write(tmp_path / "a", pa.Table.from_batches(batches), emit_dictionary_deltas=deltas)
    source = open_source(path)
    assert [next(source.kept_columns.pieces(row, 5))[0][0].as_py() for row in (4, 2)] == ["d", "b"]
    assert next(source.blocks(ReadingPlan(9), range(4, 5))).rows.tolist() == [[1.5]]


@pytest.mark.parametrize("new", [pa.ipc.new_stream, pa.ipc.new_file])
def test_a_url_is_read(tmp_path, read_rows, new):
    path = write(tmp_path / "a", new=new, compression="lz4")
    assert (read_rows(path.as_uri(), columns=("v",)) == ROWS).all()


def test_feather_of_pandas_and_polars(tmp_path, read_rows, kept_table):
    frame = pd.DataFrame(ROWS, columns=list("abc"), index=pd.RangeIndex(5, 305))
    frame.to_feather(tmp_path / "pandas")
    assert (read_rows(tmp_path / "pandas") == ROWS).all()
    assert kept_table(tmp_path / "pandas").column(0).to_pylist() == list(range(5, 305))
    table = pl.DataFrame(ROWS).with_columns(
        id=pl.Series(IDS).cast(pl.Categorical), uuid=pl.Series(IDS)
    )
    for writer in (table.write_ipc, table.write_ipc_stream):
        writer(tmp_path / "polars", compression="zstd")
        assert (read_rows(tmp_path / "polars") == ROWS).all()
        assert kept_table(tmp_path / "polars").to_pydict() == {"id": IDS, "uuid": IDS}


@pytest.mark.parametrize("new", [pa.ipc.new_stream, pa.ipc.new_file])
def test_a_cut_or_doubled_file_is_refused(tmp_path, open_source, new):
    path = write(tmp_path / "a", new=new)
    whole = path.read_bytes()
    for damaged in [whole[:20], whole[:-100], *[whole * 2] * (new is pa.ipc.new_stream)]:
        path.write_bytes(damaged)
        with pytest.raises(InputError, match="corrupt or truncated"):
            open_source(path)


def test_a_huge_compressed_batch_is_counted_at_its_full_size(tmp_path, open_source):
    zeros = pa.array(np.zeros(2**22))
    lists = pa.ListArray.from_arrays(np.arange(0, 2**22 + 1, 64, np.int32), zeros)
    path = write(tmp_path / "a", pa.table({"x": zeros}), n_rows=None, compression="zstd")
    assert open_source(path).plan_reading(1000, 16 * MIB).n_bytes > 32 * MIB
    write(path, pa.table({"v": lists}), n_rows=None, compression="zstd")
    with pytest.raises(BudgetError, match="record batch"):
        open_source(path, memory_bytes=32 * MIB)


def save_to_disk(folder, n_shards):
    names = [f"data-{i:05}-of-{n_shards:05}.arrow" for i in range(n_shards)]
    for name in [*names, "cache-1a2b.arrow"]:
        write(folder / name)
    (folder / "state.json").write_text(
        json.dumps({"_data_files": [{"filename": n} for n in names]})
    )
    (folder / "dataset_info.json").write_text("{}")
    return [str(folder / name) for name in names]


def test_a_saved_dataset_is_its_listed_shards(tmp_path):
    def found(*inputs):
        return [file.path for file in find_files(inputs)]

    save_to_disk(tmp_path / "train", 1)  # an earlier save leaves its shard
    train, test = save_to_disk(tmp_path / "train", 2), save_to_disk(tmp_path / "test", 1)
    save_to_disk(tmp_path / "dropped", 1)
    (tmp_path / "dataset_dict.json").write_text('{"splits": ["train", "test"]}')
    assert found(tmp_path) == found(*sorted(tmp_path.iterdir())) == test + train
    assert found(tmp_path / "train/*.arrow") == found(*sorted(tmp_path.glob("train/*"))) == train
    assert len(found(tmp_path / "train/cache-*")) == 1
    (tmp_path / "test/state.json").unlink()
    assert found(tmp_path / "test") == test
    (tmp_path / train[1]).unlink()
    with pytest.raises(InputError, match="lacks data-00001"):
        found(tmp_path / "train")
