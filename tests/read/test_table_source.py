import os
import pickle
import zipfile
from dataclasses import replace

import h5py
import numpy as np
import pyarrow as pa
import pytest

from birchdisk.data.source import ReadingPlan
from birchdisk.errors import InputError
from birchdisk.read import describe, find_files
from birchdisk.read.blocks import staging

ROWS = np.random.default_rng(0).random((1000, 5), np.float32)
FORMS = ["columns", "list", "hdf5", "npy", "fortran"]


@pytest.fixture
def write_as(tmp_path, write_parquet):
    def write(form, rows=ROWS, name="part", group_rows=130):
        path = tmp_path / name  # no extension, since formats are told by content
        if form == "columns":
            columns = {f"x{i}": column for i, column in enumerate(rows.T)}
            write_parquet(name, columns, row_group_size=group_rows)
        elif form == "list":
            vectors = pa.FixedSizeListArray.from_arrays(rows.ravel(), rows.shape[1])
            write_parquet(name, {"x": vectors}, row_group_size=group_rows)
        elif form == "hdf5":
            with h5py.File(path, "w") as file:
                chunks = (min(group_rows, len(rows)), 1) if len(rows) else None
                file.create_dataset("X", data=rows, chunks=chunks, compression="lzf")
        else:
            with path.open("wb") as file:
                np.save(file, np.asfortranarray(rows) if form == "fortran" else rows)
        return path

    return write


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("start", "stop"), [(0, None), (131, 777), (400, 401), (1000, None)])
def test_every_format_gives_the_same_exact_blocks_across_files(
    write_as, open_source, form, start, stop
):
    paths = [write_as(form, rows, str(i)) for i, rows in enumerate(np.split(ROWS, [400, 400, 401]))]
    source = pickle.loads(pickle.dumps(open_source(*paths)))
    blocks = [block.rows for block in source.blocks(ReadingPlan(64), range(len(ROWS))[start:stop])]
    wanted = ROWS[start:stop]
    assert [b.tolist() for b in blocks] == [
        wanted[i : i + 64].tolist() for i in range(0, len(wanted), 64)
    ]
    assert all(b.dtype == np.float32 and b.flags.c_contiguous for b in blocks)


@pytest.mark.parametrize("form", ["columns", "hdf5"])
def test_staged_reading_gives_the_same_rows_and_leaves_no_file(
    tmp_path, write_as, open_source, monkeypatch, form
):
    monkeypatch.setattr(staging, "_MIN_STAGED_BYTES", 1)
    rows = np.random.default_rng(1).integers(0, 2**20, (200_000, 12)).astype("f8")
    order = [3, 4, 5, 11, 0, 1, 2, 6, 8, 9, 10]
    path = write_as(form, rows, group_rows=150_000)
    source = open_source(path, columns=tuple(f"x{i}" for i in order), weight="x7")
    # With plenty of memory a looser bound is taken, so ask again with no more than that.
    direct = source.plan_reading(9999, source.plan_reading(9999, 2**30).n_bytes)
    assert not direct.staged_units
    least_bytes = source.plan_reading(9999, 0).n_bytes
    assert source.plan_reading(9999, least_bytes).n_bytes == least_bytes < direct.n_bytes
    for available_bytes in (least_bytes, direct.n_bytes - 1):
        plan = replace(source.plan_reading(9999, available_bytes), staging_dir=tmp_path)
        assert plan.n_bytes <= available_bytes and plan.staged_units
        blocks = list(source.blocks(plan, range(5, 199_000)))
        assert np.array_equal(np.concatenate([b.rows for b in blocks]), rows[5:199_000, order])
        assert np.array_equal(np.concatenate([b.weights for b in blocks]), rows[5:199_000, 7])
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("available_bytes", [0, 2**30])
def test_each_chunk_of_a_wide_vector_is_fetched_once(
    tmp_path, open_source, monkeypatch, available_bytes
):
    rows = np.arange(40_000 * 100, dtype="f4").reshape(-1, 100)
    with h5py.File(tmp_path / "a", "w") as file:
        file.create_dataset("v", data=rows, chunks=(30_000, 3), compression="lzf")
    source = open_source(tmp_path / "a", dataset="/")
    plan = source.plan_reading(1000, available_bytes)
    assert bool(plan.staged_units) == (available_bytes == 0)
    touches = np.zeros((2, 34), int)
    fetch = h5py.Dataset.__getitem__

    def counted(dataset, key):
        steps = zip(key, dataset.chunks, strict=True)
        touches[*(slice(span.start // n, -(-span.stop // n)) for span, n in steps)] += 1
        return fetch(dataset, key)

    monkeypatch.setattr(h5py.Dataset, "__getitem__", counted)
    assert np.array_equal(np.concatenate([b.rows for b in source.blocks(plan)]), rows)
    assert (touches == 1).all()


def test_boundaries_are_the_starts_of_row_groups_and_files(write_as, open_source):
    paths = write_as("columns", ROWS[:300], "a"), write_as("npy", ROWS, "b")
    assert open_source(*paths).boundaries() == [0, 130, 260, 300]


@pytest.mark.parametrize("form", ["columns", "hdf5", "npy"])
def test_a_file_that_changes_or_goes_is_named(write_as, open_source, form):
    paths = write_as(form, name="a"), write_as(form, name="b")
    source = open_source(*paths)
    blocks = source.blocks(ReadingPlan(1500))
    source.check_unchanged()
    next(blocks)
    os.utime(paths[1], ns=(1, 1))
    for check in (source.check_unchanged, lambda: list(source.blocks(ReadingPlan(1500)))):
        with pytest.raises(InputError, match="/b changed during the run"):
            check()
    paths[0].unlink()
    with pytest.raises(InputError, match="/a was removed"):
        next(source.blocks(ReadingPlan(1)))


def test_a_file_that_changes_within_a_scan_is_named(write_as, open_source):
    path = write_as("columns")
    blocks = open_source(path).blocks(ReadingPlan(10))
    next(blocks)
    os.utime(path, ns=(1, 1))
    with pytest.raises(InputError, match="changed during the run"):
        list(blocks)


@pytest.mark.parametrize("form", ["columns", "hdf5", "npy"])
def test_a_truncated_or_empty_file_is_refused(write_as, open_source, form):
    with pytest.raises(InputError, match="is empty: it has no rows"):
        open_source(write_as(form, ROWS[:0]))
    path = write_as(form)
    for n_bytes, cause in [(path.stat().st_size - 9, "truncated"), (9, "truncated"), (0, "empty")]:
        os.truncate(path, n_bytes)
        with pytest.raises(InputError, match=f"/part is .*{cause}"):
            open_source(path)


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"CDF\x01\0\0", "netCDF-3"), (b"PK\3\4\0", "zip"), (b"\0\1", "is in no format")],
)
def test_another_format_is_refused_by_name(tmp_path, open_source, content, cause):
    (tmp_path / "a.parquet").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        open_source(tmp_path / "a.parquet")


def test_npy_records_subsets_and_byte_orders_are_read(tmp_path, read_rows, kept_table):
    path = tmp_path / "a.npy"
    fields = [("id", "U2"), ("x", ">i2"), ("when", "M8[s]"), ("é", "f8")]
    np.save(path, np.array([("ab", 1, 60, 2.5)], fields))
    assert read_rows(path).tolist() == [[1, 2.5]]
    kept = kept_table(path, keep=("id", "when")).to_pylist()[0]
    assert (kept["id"], str(kept["when"])) == ("ab", "1970-01-01 00:01:00")
    wide = np.arange(400_000, dtype=">f8").reshape(-1, 100)
    np.save(path, wide)
    assert np.array_equal(read_rows(path, columns=("x7", "x5")), wide[:, [7, 5]])


@pytest.mark.parametrize(
    ("array", "cause"),
    [(np.array([{}]), "pickled"), (np.ones((2, 2, 2)), "not a matrix"), (["a"], "not numeric")],
)
def test_an_npy_file_without_a_matrix_is_refused(tmp_path, open_source, array, cause):
    np.save(tmp_path / "a.npy", array)
    with pytest.raises(InputError, match=cause):
        open_source(tmp_path / "a.npy")


def test_a_description_names_the_format_and_the_types(write_parquet):
    path = write_parquet("day=1/a", {"name": ["a"]})
    described = describe(find_files([path]), None)
    assert described[:2] == ("Parquet", (("day", "int64"), ("name", "string")))


def test_a_source_of_many_wide_files_pickles_small(tmp_path, write_parquet, open_source):
    content = write_parquet("t/0", {f"column {i}": [1.0] for i in range(50)}).read_bytes()
    for i in range(1, 100):
        (tmp_path / f"t/{i}").write_bytes(content)
    assert len(pickle.dumps(open_source(tmp_path / "t"))) < 100 * (260 + len(str(tmp_path)))


@pytest.mark.parametrize("member", ["xl/workbook.xml", "rows.npy"])
def test_a_zip_archive_that_is_no_sparse_matrix_gets_advice(tmp_path, open_source, member):
    with zipfile.ZipFile(tmp_path / "in", "w") as archive:
        archive.writestr(member, "")
    with pytest.raises(InputError, match="Unzip it, or save a workbook as CSV"):
        open_source(tmp_path / "in")
