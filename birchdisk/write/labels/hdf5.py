"""Labels as HDF5: one dataset for each column, at the root of the file."""

from pathlib import Path
from typing import Any, BinaryIO

import h5py
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from birchdisk.filesystem.deferred_errors import DeferredErrorFile
from birchdisk.read import arrow
from birchdisk.read.columns.kept import as_texts
from birchdisk.read.hdf5.files import limit_metadata_cache
from birchdisk.read.part import VECTOR
from birchdisk.text import MIB

_TEXT_ROWS = 4096  # held at a time as Python objects, or as copies of a file's name
_CLUSTER_IDS = pa.field("element", pa.int32(), nullable=False)  # in the lists of `nearest`


class Hdf5Sink:
    def __init__(self, path: Path, schema: pa.Schema, n_rows: int, longest_path: int) -> None:
        self._stream = DeferredErrorFile(path, "w+")
        self._file = h5py.File(self._stream, "w", track_order=True, rdcc_nbytes=MIB)
        limit_metadata_cache(self._file)
        self._n_rows, self._at = n_rows, 0
        self._path_dtype = h5py.string_dtype(length=longest_path)
        self._datasets = [self._create(field) for field in schema]

    def _create(self, field: pa.Field) -> h5py.Dataset:
        name = field.name.replace("/", "%2F")
        if pa.types.is_dictionary(field.type):  # the name of each row's file
            chunks = (min(self._n_rows, _TEXT_ROWS),) if self._n_rows else True
            return self._file.create_dataset(
                name, (self._n_rows,), self._path_dtype, chunks=chunks, compression=1
            )
        empty = _to_numpy(pa.nulls(0, field.type))
        dataset = self._file.create_dataset(name, (self._n_rows, *empty.shape[1:]), empty.dtype)
        if _is_ticks(field.type):
            dataset.attrs["type"] = str(field.type)
        return dataset

    def write(self, batch: pa.RecordBatch) -> None:
        for dataset, column in zip(self._datasets, batch.columns, strict=True):
            step = _TEXT_ROWS if dataset.dtype.kind in "SO" else len(column)
            for first in range(0, len(column), step):
                with self._stream.reporting():
                    self._write(dataset, self._at + first, column.slice(first, step))
        self._at += len(batch)

    def _write(self, dataset: h5py.Dataset, at: int, column: pa.Array) -> None:
        rows = slice(at, at + len(column))
        if pa.types.is_dictionary(column.type):  # a batch never spans two files
            path = column.dictionary[0].as_py().encode()
            dataset[rows] = np.full(len(column), path, self._path_dtype)
            return
        dataset[rows] = _to_numpy(column)
        if column.null_count and dataset.dtype.kind != "f":
            name = f"is_null{dataset.name}"
            flags = self._file.require_dataset(name, (self._n_rows,), bool, fillvalue=False)
            flags[rows] = ~arrow.validity(column)

    def close(self) -> None:
        with self._stream.reporting(), self._stream:
            self._file.close()


def read_labels(stream: BinaryIO) -> pa.Table:
    """The file's columns. Times stay the integers that it holds."""
    with h5py.File(stream, "r") as file:
        columns = {}
        for name in (name for name in file if isinstance(file[name], h5py.Dataset)):
            values = (file[name].asstr() if file[name].dtype.kind in "SO" else file[name])[...]
            nulls = file[f"is_null/{name}"][...] if f"is_null/{name}" in file else None
            rows = list(values) if values.ndim > 1 else values
            columns[name.replace("%2F", "/")] = pa.array(rows, mask=nulls)
    return pa.table(columns)


def _is_ticks(arrow_type: pa.DataType) -> bool:
    is_time = pa.types.is_temporal(arrow_type) or isinstance(arrow_type, arrow.Period)
    return is_time and arrow_type.bit_width <= 64


def _to_numpy(column: pa.Array) -> NDArray[Any]:
    """Null is NaN among floats, and otherwise zero or the empty string."""
    if _is_ticks(column.type):
        column = column.view(pa.int64() if column.type.bit_width == 64 else pa.int32())
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
        values = arrow.raw_values(column)
        if column.null_count:
            values = values.copy()
            values[~arrow.validity(column)] = np.nan if values.dtype.kind == "f" else 0
        return values
    if pa.types.is_boolean(column.type):
        return arrow.to_numbers(column) == 1
    if pa.types.is_fixed_size_list(column.type) and column.type.value_field == _CLUSTER_IDS:
        cells = arrow.raw_values(column.values).reshape(-1, column.type.list_size)
        return cells[column.offset :][: len(column)]
    described = arrow.column_of("", column.type)
    if described.kind == VECTOR and described.width:
        return arrow.to_matrix(column, described.width).astype(f"f{described.itemsize}")
    # HDF5 ends a string at its first NUL.
    texts = [text.replace("\0", "\ufffd") for text in as_texts(column)]
    return np.array(texts, h5py.string_dtype())
