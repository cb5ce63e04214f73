"""Python objects give the rows and the kept columns that a file of them would."""

import pickle

import duckdb
import h5py
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from scipy import sparse

from birchdisk.data.source import ReadingPlan
from birchdisk.errors import InputError
from birchdisk.read import PythonObject, Selection, feature_blocks, open_object
from birchdisk.read.objects.conversion import batches_of
from birchdisk.text import MIB

ROWS = np.random.default_rng(0).random((700, 3))
COLUMNS = dict(zip("abc", ROWS.T, strict=True))
TABLE = pa.table(COLUMNS)


def mapped(folder, order="C"):
    np.save(folder / "rows.npy", np.asarray(ROWS, order=order))
    return np.load(folder / "rows.npy", mmap_mode="r")


def in_hdf5(folder, rows=ROWS, **options):
    return h5py.File(folder / "rows.h5", "w").create_dataset("rows", data=rows, **options)


def refilled():
    buffer = np.empty((100, 3))
    for rows in np.split(ROWS, 7):
        buffer[:] = rows
        yield buffer


OBJECTS = {
    "big-endian": lambda _: ROWS.astype(">f8"),
    "objects": lambda _: ROWS.astype(object),
    "memory map": mapped,
    "memory map by columns": lambda folder: mapped(folder, "F"),
    "h5py": lambda folder: in_hdf5(folder, chunks=(64, 2), compression="gzip"),
    "h5py records": lambda folder: in_hdf5(folder, np.rec.fromarrays(ROWS.T)),
    "h5py group": lambda folder: in_hdf5(folder).parent,
    "records": lambda _: np.rec.fromarrays(ROWS.T),
    "records with objects": lambda _: TABLE.to_pandas().assign(t="text").to_records(),
    "dict": lambda _: COLUMNS,
    "dict of lists": lambda _: TABLE.to_pydict(),
    "dict with a matrix": lambda _: {"id": range(700), "v": ROWS},
    "lists": lambda _: ROWS.tolist(),
    "list of rows": lambda _: list(ROWS),
    "dicts": lambda _: iter(TABLE.to_pylist()),
    "tuples": lambda _: map(tuple, ROWS),
    "csr": lambda _: sparse.csr_matrix(ROWS),
    "coo": lambda _: sparse.coo_array(ROWS),
    "pandas, numbered": lambda _: pd.DataFrame(ROWS, index=np.arange(700) * 2.5),
    "pandas, nullable": lambda _: pd.DataFrame(ROWS).convert_dtypes(),
    "pandas, Arrow": lambda _: TABLE.to_pandas(types_mapper=pd.ArrowDtype),
    "pandas, sparse": lambda _: pd.DataFrame(ROWS).astype(pd.SparseDtype()),
    "pandas, embeddings": lambda _: pd.DataFrame({"v": list(ROWS), "odd": [{1}, 2j] * 350}),
    "series": lambda _: pd.Series(list(ROWS)),
    "polars": lambda _: pl.DataFrame({"v": ROWS, "t": [["text"]] * 700}).cast(
        {"t": pl.List(pl.Categorical)}
    ),
    "polars, lazy": lambda _: pl.LazyFrame(COLUMNS),
    "duckdb": lambda _: duckdb.connect().from_arrow(TABLE),
    "table in chunks": lambda _: pa.concat_tables([TABLE[:9], TABLE[:0], TABLE[9:]]),
    "chunked lists": lambda _: pa.chunked_array([ROWS.tolist()]),
    "reader": lambda _: TABLE.to_reader(64),
    "dataset": lambda _: ds.dataset(TABLE),
    "filtered dataset": lambda _: ds.dataset(TABLE).filter(ds.field("a") >= 0),
    "refilled buffer": lambda _: refilled(),
    "mixed batches": lambda _: [TABLE[:9].to_pandas(), TABLE[:0], TABLE[9:].select([2, 0, 1])],
}


@pytest.fixture
def opened(tmp_path):
    def open_data(data, always_spool=False, **selection):
        places = {"spool_dir": tmp_path, "memory_bytes": 2**28}
        return open_object(
            PythonObject(data, "it"), Selection(**selection), always_spool=always_spool, **places
        )

    return open_data


def rows_of(source):
    return np.vstack([block.rows for block in source.blocks(ReadingPlan(37))])


def kept_of(source):
    pieces = zip(*source.kept_columns.pieces(0, source.n_rows), strict=True)
    return {n: pa.chunked_array(p).to_pylist() for n, p in zip(source.kept, pieces, strict=True)}


@pytest.mark.parametrize("kind", OBJECTS)
def test_every_kind_gives_the_same_rows(tmp_path_factory, opened, kind):
    def make():
        return OBJECTS[kind](tmp_path_factory.mktemp("data"))

    source = opened(make())
    assert (rows_of(source) == ROWS).all() and len(source.files) == 1
    spooled = pickle.dumps(opened(make(), always_spool=True))
    assert len(spooled) < ROWS.nbytes / 2 and (rows_of(pickle.loads(spooled)) == ROWS).all()
    blocks = feature_blocks(make(), source.columns, source.features, {}, ReadingPlan(64))
    assert (np.vstack([block.rows.copy() for block in blocks]) == ROWS).all()


@pytest.mark.parametrize("kind", ["big-endian", "memory map", "h5py", "csr", "table in chunks"])
def test_what_can_be_read_again_is_not_spooled(tmp_path, opened, kind):
    opened(OBJECTS[kind](tmp_path))
    assert not list(tmp_path.glob("spool*"))


def test_a_frame_is_read_like_its_parquet_file(tmp_path, opened, open_source):
    frame = pd.DataFrame(
        {
            "x": pd.array([1, None, 3, 4] * 50),
            "level": pd.Categorical([10, 20] * 100),
            "user_id": [None] * 100 + ["u"] * 100,
            "kind_id": pd.Categorical(["p", "q"] * 100),
            "w": np.arange(200.0),
        },
        pd.MultiIndex.from_product([pd.date_range("2020", periods=100), [7, 8]], names=["t", None]),
    )
    for rows in (frame, frame.reset_index(drop=True)[3::2]):
        rows.to_parquet(tmp_path / "frame")
        ours, file = opened(rows, weight="w"), open_source(tmp_path / "frame", weight="w")
        assert ours.features == file.features == ("x",)
        np.testing.assert_equal(
            list(ours.blocks(ReadingPlan(999))), list(file.blocks(ReadingPlan(999)))
        )
        assert kept_of(ours) == kept_of(file)


def test_ids_of_mixed_types_are_kept_as_text(opened):
    frame = pd.DataFrame({"id": [*range(699), "7b"], "x": ROWS[:, 0]})
    assert kept_of(opened(frame))["id"][-2:] == ["698", "7b"]


def test_an_index_that_only_numbers_the_rows_of_all_batches_is_not_kept(opened):
    frame = TABLE.to_pandas().assign(band=pd.cut(ROWS[:, 0], 3))
    assert opened([frame[:100], frame[100:]]).kept == ()
    assert kept_of(opened([frame[1:100], frame[100:]])) == {"__index_level_0__": [*range(1, 700)]}


def test_the_strings_of_h5py_are_text(tmp_path, opened):
    group = in_hdf5(tmp_path).parent
    group["id"] = ["é"] * 700
    assert kept_of(opened(group)) == {"id": ["é"] * 700}


def test_batches_widen_and_must_agree_as_files_do(opened):
    batches = [{"x": [1], "y": [None]}, {"y": [2.5], "x": np.float32([0.5])}]
    np.testing.assert_equal(rows_of(opened(batches)), [[1, np.nan], [0.5, 2.5]])
    assert rows_of(opened([np.ones((1, 2), "i1"), ROWS[:1, :2]]))[1, 1] == ROWS[0, 1]
    with pytest.raises(InputError, match="from row 2 on has no column 'y'"):
        opened([*batches, {"x": [1]}])
    with pytest.raises(InputError, match="no column 'x2'"):
        opened(iter([ROWS, ROWS[:, :2]]))


def test_masked_and_absent_values_are_missing(opened):
    masked = np.ma.masked_equal([[1, -9], [3, 4]], -9)
    for data in (masked, iter([masked]), [[1, None], [3, 4]], [[1, pd.NA], [3, 4]]):
        np.testing.assert_equal(rows_of(opened(data)), [[1, np.nan], [3, 4]])


def test_changes_to_a_copy_on_write_map_survive(tmp_path, opened):
    changed = np.load(mapped(tmp_path).filename, mmap_mode="c")
    changed += 1
    assert (rows_of(opened(changed)) == ROWS + 1).all() and (changed == ROWS + 1).all()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (np.ones((2, 2, 2)), "not a matrix"),
        (np.ones((0, 2)), "no rows"),
        (pd.DataFrame(), "no rows"),
        (iter([]), "only once"),
        (iter(ROWS), "1-D arrays"),
        ([[1, 2], [3]], "one length"),
        ([["a", "b"]], "not rows of numbers"),
        ({"a": [1], "b": [1, 2]}, "one length"),
        (pd.DataFrame({"v": [[1.0, 2.0]] * 64 + [[1.0]]}), "vector of 2 in .* vector of 1|ragged"),
        (7, "not an input"),
        ([ROWS, "a.parquet"], "batch 2 of"),
    ],
)
def test_bad_objects_are_refused(opened, data, message):
    with pytest.raises(InputError, match=message):
        rows_of(opened(data))


def test_duckdb_is_asked_for_few_rows_and_short_ones_are_joined():
    query = "select range as i, repeat('x', 5000 * (i >= 5664)::int) as text from range(9000)"
    batches = batches_of(duckdb.connect().sql(query), "it")
    ids, held_bytes = [], 0
    for batch in batches:
        ids.append(batch["i"].to_pylist())
        held_bytes = max(held_bytes, batch["text"].buffers()[2].size)
    assert [i for run in ids for i in run] == list(range(9000))
    assert len(ids[0]) >= 5664 and held_bytes < 10 * MIB


def test_a_dataset_leaves_out_its_partition_columns_as_its_path_does(opened, tmp_path):
    table = TABLE.append_column("day", pa.array(np.arange(len(TABLE)) % 2))
    folder, hive = tmp_path / "days", {"partitioning": "hive"}
    ds.write_dataset(
        table, folder, format="parquet", partitioning=["day"], partitioning_flavor="hive"
    )
    dataset = ds.dataset(folder, **hive)
    for data in dataset, dataset.filter(ds.field("a") >= 0):
        assert opened(data).left_out == {"day": "partition"}
    assert opened(dataset, columns=("a", "day")).features == ("a", "day")
    ds.write_dataset(table, tmp_path / "flat", format="parquet")
    assert opened(ds.dataset(tmp_path / "flat", **hive)).features == ("a", "b", "c", "day")


def test_a_dataset_of_parquet_gives_the_rows_of_its_own_scan(tmp_path):
    tables = {"day=1": pa.table({"a": [1, 2], "t": ["x", "y"]}), "day=2": pa.table({"a": [3.5]})}
    for folder, table in tables.items():
        (tmp_path / folder).mkdir()
        pq.write_table(table, tmp_path / folder / "rows.parquet", row_group_size=1)
    schema = pa.schema({"t": pa.string(), "a": pa.float64(), "day": pa.int16()})
    whole = ds.dataset(tmp_path, schema, partitioning="hive")
    groups = next(whole.get_fragments()).split_by_row_group()[1:]
    encoded = ds.dataset(tmp_path / "day=1", format=ds.ParquetFileFormat(dictionary_columns=["t"]))
    for data in whole, ds.FileSystemDataset(groups, schema, whole.format), encoded:
        rows = [row for batch in batches_of(data, "it") for row in batch.to_pylist()]
        assert rows == data.to_table().to_pylist()


def test_a_dataset_of_long_texts_is_decoded_a_few_rows_at_a_time(tmp_path):
    texts = pa.DictionaryArray.from_arrays([0] * 3000 + [1] * 3000, ["", "x" * 20_000])
    pq.write_table(pa.table({"text": texts}), tmp_path / "rows.parquet", store_schema=False)
    before = pa.total_allocated_bytes()
    held = [pa.total_allocated_bytes() - before for _ in batches_of(ds.dataset(tmp_path), "it")]
    assert max(held) < 30 * MIB  # of 60 MB


def late(value):
    return [None] * 3000 + [value] * 250


TEXT = "x" * 100_000
LARGER_LATER = {
    "objects": lambda: pd.DataFrame({"late": pd.Series(late(TEXT), dtype=object)}),
    "an index": lambda: pd.DataFrame({"a": 1.0}, pd.Index(late(TEXT), dtype=object)),
    "arrays": lambda: pd.DataFrame({"late": late(np.ones(12_500))}),
    "lists": lambda: pd.DataFrame({"late": late([0.5] * 3000)}),
    "nested": lambda: {"late": late({"pages": [[TEXT]]})},
    "categories": lambda: pd.DataFrame(
        {"late": pd.Categorical([*map(str, range(3000))] + [TEXT] * 250)}
    ),
    "chunks": lambda: {
        "late": pa.chunked_array([[None] * 3000, *[pa.array([TEXT])] * 250], "string")
    },
    "polars": lambda: pl.DataFrame({"late": late(TEXT)}),
    "rows": lambda: ({"a": 1.0, "late": value} for value in late(TEXT)),
}


@pytest.mark.parametrize("kind", LARGER_LATER)
def test_batches_stay_small_when_later_rows_are_larger(kind):
    data, n_rows = LARGER_LATER[kind](), 0
    before = pa.total_allocated_bytes()
    for batch in batches_of(data, "<data>"):
        n_rows += len(batch)
        assert batch.nbytes < 5 * MIB and pa.total_allocated_bytes() - before < 16 * MIB
    assert n_rows == 3250
