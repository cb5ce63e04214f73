"""What HDF5 reads as zeros without a word: unwritten values, and values in lost files."""

import os

import h5py
import numpy as np
import pytest

import birchdisk
from birchdisk.data.source import ReadingPlan
from birchdisk.errors import InputError
from tests.support.reading import write_dataset as write

ROWS = np.arange(300.0).reshape(100, 3)
NAN = np.nan


@pytest.fixture
def path(tmp_path):
    return tmp_path / "data.h5"


def write_virtual(path, n_rows=100, **options):
    layout = h5py.VirtualLayout((n_rows, 3), "f8")
    for i in range(2):
        write(path.parent / f"source{i}", data=ROWS[50 * i : 50 * i + 50], compression="gzip")
        layout[50 * i : 50 * i + 50] = h5py.VirtualSource(f"source{i}", "X", (50, 3))
    with h5py.File(path, "w") as file:
        file.create_virtual_dataset("X", layout, **options)
    return path


@pytest.mark.parametrize("options", [{}, {"chunks": (2, 1)}])
def test_values_never_written_are_refused_or_missing_but_not_zero(path, read_rows, options):
    with h5py.File(path, "w") as file:
        zeros = file.create_dataset("zeros", (4, 2), "f4", **options)
        if options:
            zeros[:2] = 1
        file.create_dataset("marked", (4,), "i2", chunks=(2,), fillvalue=-9)[:2] = 1
    with pytest.raises(InputError, match="never written"):
        read_rows(path, dataset="zeros")
    np.testing.assert_array_equal(read_rows(path, dataset="marked").ravel(), [1, 1, NAN, NAN])


def test_a_virtual_dataset_is_read_by_path_only_and_its_sources_are_watched(
    path, open_source, read_rows
):
    np.testing.assert_array_equal(read_rows(write_virtual(path)), ROWS)
    with pytest.raises(InputError, match="virtual dataset, which can be read from a local disk"):
        read_rows(f"file://{path}")
    source = open_source(path)
    (path.parent / "source1").unlink()
    with pytest.raises(InputError, match="source1 was removed"):
        list(source.blocks(ReadingPlan(10)))


@pytest.mark.parametrize(
    ("replacement", "cause"),
    [
        (None, "missing"),
        ({"name": "Y", "data": ROWS}, "missing"),
        ({"data": ROWS[:10]}, "too short"),
        ({"shape": (50, 3), "dtype": "f8"}, "not fully written"),
    ],
)
def test_a_virtual_source_that_lacks_values_is_refused(path, read_rows, replacement, cause):
    write_virtual(path)
    (path.parent / "source1").unlink()
    if replacement:
        write(path.parent / "source1", **replacement)
    with pytest.raises(InputError, match=f"source source1:X is {cause}"):
        read_rows(path)


def test_rows_that_no_virtual_source_covers_are_not_zeros(path, read_rows):
    with pytest.raises(InputError, match="never written"):
        read_rows(write_virtual(path, 101))


def test_a_short_external_file_is_refused(path, read_rows):
    raw = path.parent / "raw"
    write(path, data=ROWS, external=[(str(raw), 0, h5py.h5f.UNLIMITED)])
    np.testing.assert_array_equal(read_rows(path), ROWS)
    raw.write_bytes(raw.read_bytes()[:-8])
    with pytest.raises(InputError, match=r"external file .*raw, which is missing or short"):
        read_rows(path)


def test_a_path_need_not_be_utf8(tmp_path, read_rows):
    (folder := tmp_path / os.fsdecode(b"caf\xe9")).mkdir()
    np.testing.assert_array_equal(read_rows(write_virtual(folder / os.fsdecode(b"\xff"))), ROWS)


def allocated_early():
    properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    properties.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
    return properties


@pytest.mark.parametrize(
    ("options", "attrs"),
    [
        ({"chunks": (2, 2), "fillvalue": -1}, {"_FillValue": -9}),
        ({"chunks": (2, 2)}, {"_FillValue": 0}),
        ({"chunks": (2, 2)}, {"valid_min": 1}),
        ({"chunks": (2, 2), "fillvalue": 7, "compression": 1, "dcpl": allocated_early()}, {}),
        ({"chunks": (4, 2), "fillvalue": -9999, "compression": 1}, {}),
        ({"fillvalue": -1}, {}),
        ({"fillvalue": NAN}, {}),
    ],
)
def test_no_fill_setting_passes_unwritten_rows_as_data(path, read_rows, options, attrs):
    with h5py.File(write(path, shape=(4, 2), dtype="f4", attrs=attrs, **options), "a") as file:
        file["X"][:2] = 1
    np.testing.assert_array_equal(read_rows(path)[:, 0], [1, 1, NAN, NAN])


@pytest.mark.parametrize("fill", [-999, 1000])
@pytest.mark.parametrize("near_row", [1, -1])
def test_a_fill_value_among_values_of_its_size_is_as_declared(path, read_rows, fill, near_row):
    rows = np.ones((100_000, 2))
    rows[0, 0], rows[near_row, 0] = fill, fill * 0.75
    write(path, data=rows, fillvalue=fill)
    with pytest.raises(InputError, match=rf"'/X' in .*data\.h5 holds {fill}.*--fill-value missing"):
        read_rows(path)
    assert read_rows(path, fill_value="data")[0, 0] == fill
    assert np.isnan(read_rows(path, fill_value="missing")[0, 0])


@pytest.mark.parametrize(
    "options", [{}, {"chunks": (40, 3)}, {"compression": 1, "chunks": (150, 3)}]
)
def test_whole_rows_of_the_fill_value_are_in_no_doubt(path, read_rows, options):
    with h5py.File(path, "w") as file:
        file.create_dataset("X", (150, 3), "f8", fillvalue=-9999, **options)[:100] = -30 * ROWS
    np.testing.assert_array_equal(read_rows(path), [*-30 * ROWS, *[[NAN] * 3] * 50])


def test_a_small_fill_value_among_written_ones_is_data_unless_declared(path, read_rows):
    signs = np.random.default_rng(0).choice([-1, 1], (50, 3))
    signs[-2:] = -1
    np.testing.assert_array_equal(read_rows(write(path, data=signs, fillvalue=-1)), signs)
    assert (np.isnan(read_rows(path, fill_value="missing")) == (signs < 0)).all()


def test_a_model_remembers_what_the_fill_value_is(path):
    model = birchdisk.cluster(
        write(path, data=ROWS * 10, fillvalue=1000), k=2, fill_value="data"
    ).model
    with h5py.File(path) as file:
        assert birchdisk.predict(model, file["X"]).report["rows"]["clustered"] == len(ROWS)


def test_unwritten_records_are_missing_only_if_every_field_is_marked(path, read_rows):
    dtype = np.dtype([("a", "i2"), ("b", "f4")])
    with h5py.File(path, "w") as file:
        for name, fill in {"all": (-1, NAN), "some": (0, NAN)}.items():
            fillvalue = np.array(fill, dtype)
            file.create_dataset(name, (2,), dtype, chunks=(1,), fillvalue=fillvalue)[0] = (1, 2)
    np.testing.assert_array_equal(read_rows(path, dataset="all"), [[1, 2], [NAN, NAN]])
    with pytest.raises(InputError, match="never written"):
        read_rows(path, dataset="some")


def test_virtual_gaps_are_found_under_overlaps_and_in_sources(path, read_rows):
    with h5py.File(path, "w") as file:
        file.create_dataset("source", (2,), "f4", chunks=(1,), fillvalue=-5)[0] = 1
        layout = h5py.VirtualLayout((4,), "f8")
        layout[0:2] = h5py.VirtualSource(file["source"])
        file.create_virtual_dataset("zeros", layout).attrs["_FillValue"] = -9
        file.create_virtual_dataset("marked", layout, fillvalue=-1)
        layout[1:3] = h5py.VirtualSource(file["source"])
        file.create_virtual_dataset("overlapping", layout, fillvalue=-1)
    for name in ("zeros", "overlapping"):
        with pytest.raises(InputError, match="never written"):
            read_rows(path, dataset=name)
    rows = read_rows(path, dataset="marked")
    np.testing.assert_array_equal(rows.ravel(), [1, NAN, NAN, NAN])
