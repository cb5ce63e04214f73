"""Fixtures that write small inputs and read them back."""

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from birchdisk.data.source import ReadingPlan
from birchdisk.read import Selection, find_files, open_files
from birchdisk.read.csv import conversion, launch, text


def write_dataset(path, name="X", attrs=None, **options):
    with h5py.File(path, "a") as file:
        file.create_dataset(name, **options).attrs.update(attrs or {})
    return path


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("x")


def found_names(folder, *inputs):
    return [file.path.removeprefix(f"{folder}/") for file in find_files(inputs)]


@pytest.fixture
def csv_in_process(monkeypatch):
    """Convert CSV without a child, in small chunks."""

    monkeypatch.setattr(
        launch, "call_in_child", lambda _, __, *given: (conversion.convert(*given), 0)
    )
    monkeypatch.setattr(text, "CHUNK_BYTES", 4096)
    monkeypatch.setattr(text, "LONGEST_ROW_BYTES", 2**16)


@pytest.fixture
def write_parquet(tmp_path):
    def write(name, table, **options):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table(table), path, **options)
        return path

    return write


@pytest.fixture
def open_source(tmp_path):
    def open_inputs(*inputs, memory_bytes=2**28, **selection):
        files = find_files(inputs)
        return open_files(
            files, Selection(**selection), work_folder=tmp_path, memory_bytes=memory_bytes
        )

    return open_inputs


@pytest.fixture
def read_rows(open_source):
    """Every row of the inputs, read in blocks of an awkward size."""

    def read(*inputs, **selection):
        return np.concatenate(
            [b.rows for b in open_source(*inputs, **selection).blocks(ReadingPlan(37))]
        )

    return read


@pytest.fixture
def kept_table(open_source):
    def read(*inputs, **selection):
        source = open_source(*inputs, **selection)
        pieces = source.kept_columns.pieces(0, source.n_rows)
        schema = pa.schema(source.kept_columns.fields())
        return pa.Table.from_batches([pa.record_batch(p, schema=schema) for p in pieces])

    return read
