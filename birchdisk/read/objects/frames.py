"""Pandas frames and dicts of columns as Arrow batches, converted a slice at a time."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from birchdisk.errors import InputError
from birchdisk.read import arrow
from birchdisk.read.arrays.layout import column_from_dtype
from birchdisk.read.objects.held import is_instance, rows_of
from birchdisk.read.objects.sizing import Batch, batch_slices, small_batches

_CONVERSION_ERRORS = (pa.ArrowException, TypeError, ValueError, OverflowError)


def pandas_batches(frame: Any, name: str, first_row: int) -> Iterator[Batch]:
    """With the names, the index columns and the metadata that `to_parquet` would write."""
    columns = [(str(label), series) for label, series in frame.items()]
    index, n_stored = frame.index, len(columns)
    is_range = is_instance(index, "pandas", "RangeIndex")
    only_numbers_rows = is_range and index.step == 1 and index.start in (0, first_row)
    if not only_numbers_rows or index.name is not None:
        for level, label in enumerate(index.names):
            is_free = label is not None and str(label) not in dict(columns)
            columns.append(
                (str(label) if is_free else f"__index_level_{level}__", _Level(index, level))
            )
    metadata = {
        "index_columns": [label for label, _ in columns[n_stored:]],
        "columns": [
            {"name": label, "pandas_type": "categorical"}
            for label, series in columns[:n_stored]
            if series.dtype.name == "category"
        ],
    }
    geometries = [label for label, series in columns[:n_stored] if series.dtype.name == "geometry"]
    marks = {"pandas": json.dumps(metadata), "geo": json.dumps({"columns": geometries})}
    return column_batches(columns, name, marks)


class _Level:
    """One level of a pandas index, which is only spelled out a slice at a time."""

    def __init__(self, index: Any, level: int) -> None:
        self._index, self._level = index, level

    def __len__(self) -> int:
        return len(self._index)

    def __getitem__(self, rows: slice) -> Any:
        index = self._index[rows]
        level = index.get_level_values(self._level) if index.nlevels > 1 else index
        return _values_of(level.to_series())


def column_batches(
    columns: Sequence[tuple[Any, Any]], name: str, metadata: dict[str, str] | None = None
) -> Iterator[Batch]:
    lengths = {
        len(values) if hasattr(values, "__len__") and not isinstance(values, str | bytes) else None
        for _, values in columns
    }
    if len(lengths) > 1 or None in lengths:
        remedy = "If it is one row, put it in a list: [row]" if None in lengths else "Make them so"
        raise InputError(f"The values of {name} are not columns of one length. {remedy}.")
    names, readers = [str(label) for label, _ in columns], [_reader(v) for _, v in columns]
    for rows in batch_slices(
        [_values_of(v) for _, v in columns], max(filter(None, lengths), default=0)
    ):
        arrays = [read(rows) for read in readers]
        yield from small_batches(pa.RecordBatch.from_arrays(arrays, names, metadata=metadata))


def _values_of(column: Any) -> Any:
    """The array beneath a pandas series, which is quicker to slice."""
    if not is_instance(column, "pandas", "Series"):
        return column
    return column.to_numpy() if isinstance(column.dtype, np.dtype) else column.array


def _reader(values: Any) -> Callable[[slice], pa.Array]:
    """A function from some rows to those of a column's `values`."""
    convert = to_arrow
    if is_instance(values, "pandas", "Series"):
        from pandas.api.types import infer_dtype

        # Settled for the whole column, so that ids such as 7 and "7b" have one type.
        if infer_dtype(values) == "mixed-integer":
            convert = _to_texts
    values = _values_of(values)
    # NumPy would lose the types and the nulls of these libraries' own columns.
    is_own = type(values).__module__.startswith(("pandas", "polars", "pyarrow"))
    is_array = hasattr(values, "__array__") and not is_own
    take = partial(rows_of, values) if is_array else values.__getitem__
    return lambda rows: convert(take(rows))


def to_arrow(values: Any) -> pa.Array:
    """What has no type in Arrow becomes text, so that it is no obstacle unless it is chosen."""
    if isinstance(values, np.ndarray):
        is_numeric = values.ndim in (1, 2) and values.dtype.kind in "biuf"
        if is_numeric or (values.ndim == 1 and column_from_dtype("", values.dtype).kind == "text"):
            return arrow.from_numpy(values)
    if hasattr(values, "to_dense"):
        values = values.to_dense()  # a sparse column of pandas
    with suppress(*_CONVERSION_ERRORS):
        array = values.to_arrow() if is_instance(values, "polars", "Series") else values
        if not isinstance(array, pa.Array | pa.ChunkedArray):
            array = pa.array(values, from_pandas=True)
        return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
    with suppress(*_CONVERSION_ERRORS):  # tensors, or vectors of several types
        lists = [value.tolist() if hasattr(value, "tolist") else value for value in values]
        return pa.array(lists, from_pandas=True)
    return _to_texts(values)


def _to_texts(values: Any) -> pa.Array:
    def is_missing(value: Any) -> bool:
        return value is None or (isinstance(value, float) and np.isnan(value))

    return pa.array([None if is_missing(v) else arrow.utf8(str(v)) for v in values], pa.string())
