"""The kinds of table in an HDF5 file, and the ways in which their values are stored."""

import pickle
import subprocess
import sys

import h5py
import hdf5plugin
import numpy as np
import pandas as pd
import pytest

from birchdisk.errors import InputError
from birchdisk.read import describe, find_files
from birchdisk.read.hdf5.pickle_literals import read_literal
from tests.support.reading import write_dataset as write

ROWS = np.arange(300.0).reshape(100, 3)
NAN = np.nan

pytestmark = pytest.mark.filterwarnings("ignore:serializing objects with pickle")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "data.h5"


@pytest.mark.parametrize(
    "options",
    [
        {"dtype": ">f4"},
        {"dtype": ">i8", "chunks": (7, 2)},
        {"dtype": np.longdouble},
        {"chunks": (100, 1), "compression": "gzip"},
        {"chunks": (1, 3), **hdf5plugin.Zstd()},
    ],
)
def test_a_matrix_reads_alike_however_it_is_stored(path, read_rows, options):
    write(path, data=ROWS, **options)
    np.testing.assert_array_equal(read_rows(path), ROWS)
    np.testing.assert_array_equal(read_rows(f"file://{path}", columns=("x2", "x0")), ROWS[:, ::-2])


def test_a_last_single_row_is_not_broadcast(path, read_rows):
    np.testing.assert_array_equal(read_rows(write(path, data=ROWS[:38, 0])), ROWS[:38, :1])


def test_a_new_process_loads_the_filters_of_a_pickled_source(path, open_source):
    source = open_source(write(path, data=ROWS, **hdf5plugin.Blosc()))
    script = "import pickle, sys; source = pickle.load(sys.stdin.buffer); "
    script += "print(next(source.blocks(source.plan_reading(100, 2**30))).rows.sum())"
    done = subprocess.run(
        [sys.executable, "-c", script], input=pickle.dumps(source), capture_output=True, check=True
    )
    assert float(done.stdout) == ROWS.sum()


def test_a_compound_table_has_named_columns_and_vectors(path, read_rows, kept_table):
    fields = [("id", ">i8"), ("name", h5py.string_dtype()), ("x", "f4"), ("v", ">f8", (2,))]
    write(path, data=np.array([(2**60 + 1, "é", 1, [2, 3]), (2, "b", 4, [5, 6])], fields))
    assert read_rows(path).tolist() == [[2, 3], [5, 6]]
    assert read_rows(path, columns=("v", "x")).tolist() == [[2, 3, 1], [5, 6, 4]]
    kept = kept_table(path, keep=("id", "name", "v")).to_pydict()
    assert kept == {"id": [2**60 + 1, 2], "name": ["é", "b"], "v": [[2, 3], [5, 6]]}


def test_a_group_of_equal_columns_is_one_table(path, open_source, read_rows, kept_table):
    write(path, "g/a", data=ROWS[:, 0], chunks=(9,), compression="gzip")
    write(path, "g/b", data=ROWS[:, 1].astype("i2"))
    write(path, "g/id", data=np.arange(100).astype("S3"))
    source = open_source(path)
    assert (source.parts[0].dataset, source.features) == ("g", ("a", "b"))
    assert kept_table(path).to_pylist()[42] == {"id": "42"}
    np.testing.assert_array_equal(read_rows(path), ROWS[:, :2])


def test_several_datasets_are_listed_and_need_a_choice(path, read_rows, kept_table):
    write(path, "train", data=ROWS)
    write(path, "id", data=np.arange(100))
    write(path, "more/cube", data=np.ones((2, 2, 2)))
    with pytest.raises(InputError, match=r"--dataset.*id \(100, 1\); train \(100, 3\)"):
        read_rows(path)
    with pytest.raises(InputError, match="Did you mean 'train'"):
        read_rows(path, dataset="trian")
    found = {c.path: (c.shape, c.problem) for c in describe(find_files([path]), None).datasets}
    assert found["train"] == ((100, 3), "") and "not a matrix" in found["more/cube"][1]
    np.testing.assert_array_equal(read_rows(path, dataset="/train"), ROWS)
    np.testing.assert_array_equal(read_rows(path, dataset="/"), ROWS)
    assert kept_table(path, dataset="/")["id"].to_pylist() == list(range(100))


@pytest.mark.parametrize(
    "options", [{"format": "fixed"}, {"format": "table"}, {"format": "t", "data_columns": ["b"]}]
)
def test_a_pandas_frame_keeps_its_column_order_and_its_times_out(
    path, open_source, read_rows, kept_table, options
):
    when = pd.to_datetime(["2020-01-01", None])
    columns = {"a": [1.5, 2.5], "when": when, "é.": [3, 4], "b": [5.0, NAN], "on": [True, False]}
    frame = pd.DataFrame(columns | {"text": ["x", "y"]}, index=pd.Index([7, 3], name="key"))
    frame.to_hdf(path, key="df", **options)
    source = open_source(path)
    assert (source.features, source.kept) == (("a", "é.", "b", "on"), ("key",))
    np.testing.assert_array_equal(read_rows(path), [[1.5, 3, 5, 1], [2.5, 4, NAN, 0]])
    kept = kept_table(path, keep=("key", "when", "on")).to_pydict()
    assert kept == {"key": [7, 3], "when": [when[0], None], "on": [True, False]}


@pytest.mark.parametrize("pandas_format", ["fixed", "table"])
def test_pandas_series_numbered_columns_and_index_levels_are_read(path, read_rows, pandas_format):
    levels = pd.MultiIndex.from_arrays([range(100), range(100)], names=["p", "q"])
    for stored, expected in [
        (pd.DataFrame(ROWS), ROWS),
        (pd.DataFrame(ROWS, levels, list("abc")), ROWS),
        (pd.Series(ROWS[:, 0]), ROWS[:, :1]),
    ]:
        stored.to_hdf(path, key="df", mode="w", format=pandas_format)
        np.testing.assert_array_equal(read_rows(path), expected)


def test_pandas_category_codes_are_no_feature(path, open_source):
    frame = pd.DataFrame({"x": [1.0, 2.0], "c": pd.Categorical(["a", "b"])})
    frame.to_hdf(path, key="df", format="table")
    assert open_source(path).left_out == {"index": "index", "c": "category codes"}


@pytest.mark.parametrize("protocol", [0, 2, 5])
def test_a_pickle_is_read_but_never_run(tmp_path, protocol):
    class Touch:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    names = ["é", 1, 2.5, True]
    pickled = pickle.dumps([(1, names), {"k": names}, Touch()], protocol)
    assert read_literal(pickled) == [[1, names], {"k": names}, None]
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("options", [{}, {"chunks": (2, 9), "compression": "gzip"}])
def test_a_matlab_array_is_transposed_and_its_text_is_no_data(path, read_rows, options):
    h5py.File(path, "w", userblock_size=512).close()
    write(path, data=ROWS.T, attrs={"MATLAB_class": np.bytes_("double")}, **options)
    write(path, "s", data=np.ones((5, 1), "u2"), attrs={"MATLAB_class": np.bytes_("char")})
    np.testing.assert_array_equal(read_rows(path), ROWS)


def test_netcdf_packing_and_fill_values_are_applied(path, read_rows):
    attrs = {"scale_factor": 0.5, "add_offset": 10, "_Unsigned": "true"}
    attrs |= {"_FillValue": np.int16(-1), "missing_value": np.int16(7)}
    write(path, data=np.array([2, -2, -1, 7], ">i2"), attrs=attrs)
    np.testing.assert_array_equal(read_rows(path).ravel(), [11, 32777, NAN, NAN])
    default = np.float32(9.96921e36)
    write(path, "Y", data=np.float32([1, default]), fillvalue=default, attrs={"_Netcdf4Dimid": 0})
    np.testing.assert_array_equal(read_rows(path, dataset="Y").ravel(), [1, NAN])


def test_what_is_no_dense_real_matrix_is_refused_by_name(path, read_rows):
    for name in ("data", "indices", "indptr"):
        write(path, f"s/{name}", data=[0, 1])
    write(path, "r", data=[np.ones(1), np.ones(2)], dtype=h5py.vlen_dtype("f8"))
    write(path, "c", data=[1j])
    write(path, "z", shape=(4,), dtype="f4", compression=305, allow_unknown_filter=True)
    causes = {"s": "sparse", "r": "ragged list", "c": "complex", "z": r"filter .*\(305\)"}
    for name, cause in causes.items():
        with pytest.raises(InputError, match=f"^'{name}' in .*{cause}"):
            read_rows(path, dataset=name)


def test_a_corrupt_chunk_is_refused(path, read_rows):
    write(path, data=ROWS, compression="gzip")
    with h5py.File(path) as file, path.open("r+b") as raw:
        raw.seek(file["X"].id.get_chunk_info(0).byte_offset + 20)
        raw.write(bytes(20))
    with pytest.raises(InputError, match="is corrupt"):
        read_rows(path)


def test_a_file_that_a_writer_holds_is_refused(path, read_rows):
    fcntl = pytest.importorskip("fcntl")
    with write(path, data=ROWS).open("r+b") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        with pytest.raises(InputError, match="open for writing in another program"):
            read_rows(path)


def test_a_loom_file_has_a_column_for_each_row(path, read_rows):
    with h5py.File(path, "w") as file:
        file["matrix"] = file["layers/spliced"] = ROWS.T
        file["col_attrs/umap"], file["row_attrs/Gene"] = ROWS, [b"a", b"b", b"c"]
    for name in ("matrix", "layers/spliced", "col_attrs/umap"):
        np.testing.assert_array_equal(read_rows(path, dataset=name), ROWS)


WRITER = """
import sys, h5py
file = h5py.File(sys.argv[1], "w", libver="latest")
rows = file.create_dataset("X", data=[[1.0]], maxshape=(None, 1))
file.flush()
if sys.argv[2] == "swmr":
    file.swmr_mode = True
rows.resize(9000, 0)
rows[:] = 2
rows.flush()
print(flush=True)
input()
"""


@pytest.mark.parametrize("mode", ["swmr", "plain"])
def test_a_file_marked_by_a_writer_alive_or_dead_is_not_called_corrupt(path, read_rows, mode):
    command = [sys.executable, "-c", WRITER, path, mode]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        with pytest.raises(InputError, match="open for writing in another program"):
            read_rows(path)
        writer.kill()
    with pytest.raises(InputError, match=r"left marked.*h5clear"):
        read_rows(path)


@pytest.mark.parametrize(
    "options",
    [{}, {"chunks": (7,)}, {"chunks": (90,), "compression": "gzip", "shuffle": True}],
)
@pytest.mark.parametrize("as_records", [False, True])
def test_skewed_text_comes_in_small_pieces(path, open_source, options, as_records):
    texts = ["é" * 30_000 if 700 <= i < 750 else str(i) for i in range(1000)]
    text = h5py.string_dtype()
    records = np.zeros(1000, [("x", "f4"), ("a", text), ("id", text)])
    records["a"], records["id"] = "a", texts
    h5py.File(path, "w", userblock_size=512).close()
    for name in ["X"] if as_records else ["x", "id"]:
        write(path, name, data=records if as_records else records[name], **options)
    for location in (path, f"file://{path}"):
        pieces = [ids for (ids,) in open_source(location).kept_columns.pieces(3, 1000)]
        assert [value for ids in pieces for value in ids.to_pylist()] == texts[3:]
        assert len(pieces) < 20 and max(ids.nbytes for ids in pieces) < 400_000


def test_text_that_is_virtual_or_partly_unwritten_is_kept(path, kept_table):
    with h5py.File(path, "w") as file:
        file["g/x"] = file["h/x"] = [1.0, 2.0, 3.0]
        file.create_dataset("g/id", (3,), h5py.string_dtype(), chunks=(1,))[1] = "b"
        layout = h5py.VirtualLayout((3,), h5py.string_dtype())
        layout[:] = h5py.VirtualSource(file["g/id"])
        file.create_virtual_dataset("h/id", layout)
    for group in "gh":
        assert kept_table(path, dataset=group)["id"].to_pylist() == ["", "b", ""]
