"""Any object that holds rows, as a run of small batches: 2-D arrays or Arrow record batches."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow.parquet import ParquetFile

from birchdisk.errors import InputError
from birchdisk.read.arrow.part import PARTITIONS_KEY
from birchdisk.read.objects.frames import column_batches, pandas_batches, to_arrow
from birchdisk.read.objects.held import HeldArray, held_part, is_instance, rows_of
from birchdisk.read.objects.sizing import (
    BATCH_BYTES,
    Batch,
    batch_slices,
    gathered,
    joined,
    python_bytes,
    small_batches,
)
from birchdisk.text import MIB

_PYTHON_GROWTH = 8  # how many times larger numbers are as Python objects
_MEASURED_ROWS = 16  # of an iterator at a time: measuring each by itself would be slow
_QUERY_ROWS = 256  # asked of a query at a time, since the size of its rows is not known


def batches_of(data: Any, name: str, first_row: int = 0) -> Iterator[Batch]:
    """The rows of `data`, about BATCH_BYTES at a time. Messages call it `name`.

    If it is itself a batch, `first_row` is how many rows came before it.
    """
    if is_instance(data, "pandas", "Series") or is_instance(data, "polars", "Series"):
        data = data.to_frame()
    if is_instance(data, "pandas", "DataFrame"):  # its own Arrow stream converts it whole
        return pandas_batches(data, name, first_row)
    if is_instance(data, "polars", "DataFrame"):  # its own Arrow stream copies it into one chunk
        slices = (data[rows] for rows in batch_slices(data.get_columns(), len(data)))
        return chain.from_iterable(_stream_batches(rows, name) for rows in slices)
    if is_instance(data, "polars", "LazyFrame"):
        import polars as pl

        frames = data.collect_batches(chunk_size=_QUERY_ROWS)
        runs = gathered(frames, lambda frame: frame.estimated_size(), BATCH_BYTES // 2)
        return _item_batches(map(pl.concat, runs), name)
    if is_instance(data, "pyarrow.dataset", "Dataset"):
        return _dataset_batches(data)
    if is_instance(data, "pyarrow.dataset", "Scanner"):
        data = data.to_reader()
    if is_instance(data, "duckdb", "DuckDBPyRelation", "DuckDBPyConnection"):
        return joined(data.to_arrow_reader(4 * _QUERY_ROWS))  # it holds 2,048 anyway
    if isinstance(data, pa.Array | pa.ChunkedArray):
        is_table = pa.types.is_struct(data.type)
        data = pa.Table.from_struct_array(data) if is_table else pa.table({"x0": data})
    # An array of xarray has an Arrow stream too, but with a row for each cell.
    if hasattr(data, "__arrow_c_stream__") and not is_instance(data, "xarray", "DataArray"):
        return _stream_batches(data, name)
    if isinstance(data, Mapping):
        if data and all(isinstance(value, Mapping) for value in data.values()):
            raise InputError(
                f"{name} holds dicts, which could be its columns or its rows. Pass a data frame, "
                "a dict of lists, or a list of dicts."
            )
        return column_batches(list(data.items()), name)
    if is_instance(data, "scipy.sparse", "sparray", "spmatrix"):
        data = data.reshape(data.shape[0], -1).tocsr()
    if hasattr(data, "__array__") or hasattr(data, "toarray"):
        return _array_batches(data if hasattr(data, "shape") else np.asarray(data), name)
    if isinstance(data, Iterable) and not isinstance(data, str | bytes | set):
        return _item_batches(data, name)
    raise InputError(
        f"{name} is not an input ({type(data).__name__}). Pass paths, or else an array, a data "
        "frame, an Arrow stream, or an iterator of batches."
    )


def _stream_batches(data: Any, name: str) -> Iterator[pa.RecordBatch]:
    try:
        is_reader = isinstance(data, pa.RecordBatchReader)
        reader = data if is_reader else pa.RecordBatchReader.from_stream(data)
    except pa.ArrowException as error:
        raise InputError(
            f"{name} is no table that Arrow can read ({error}). Drop or cast the columns of "
            "unusual types, such as 128-bit integers."
        ) from error
    return chain.from_iterable(map(small_batches, reader))


def _dataset_batches(dataset: Any) -> Iterator[pa.RecordBatch]:
    """Columns that come from folder names are marked, since they are no features in a path."""
    partitioning = getattr(dataset, "partitioning", None)
    names = partitioning.schema.names if partitioning else []
    if names == dataset.schema.names:  # Arrow's answer when it looked for partitions in vain
        names = []
    marks = (dataset.schema.metadata or {}) | {PARTITIONS_KEY: json.dumps(names)}
    try:
        scans: Iterable[Any] = (
            _scan(fragment, dataset.schema) for fragment in dataset.get_fragments()
        )
    except ValueError:  # a filtered dataset hides its files
        scans = [dataset.to_batches(batch_size=_QUERY_ROWS, use_threads=False)]
    return (b.replace_schema_metadata(marks) for b in joined(chain.from_iterable(scans)))


def _scan(fragment: Any, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    """Arrow's own scan of Parquet decodes ahead without bound, whatever its options say."""
    from pyarrow.dataset import ParquetFileFragment, get_partition_keys

    options = (
        fragment.format.default_fragment_scan_options
        if isinstance(fragment, ParquetFileFragment)
        else None
    )
    if options is None or options.parquet_decryption_config or options.decryption_properties:
        yield from fragment.to_batches(schema, batch_size=_QUERY_ROWS, use_threads=False)
        return
    unit = fragment.format.read_options.coerce_int96_timestamp_unit
    file = ParquetFile(
        fragment.open(), buffer_size=MIB, pre_buffer=False, coerce_int96_timestamp_unit=unit
    )
    keys, groups = get_partition_keys(fragment.partition_expression), fragment.row_groups
    stored = set(file.schema_arrow.names) - set(keys)
    for batch in joined(file.iter_batches(_QUERY_ROWS, [g.id for g in groups], use_threads=False)):
        columns = [
            batch[name]
            if name in stored
            else pa.repeat(pa.scalar(keys.get(name), kind), len(batch))
            for name, kind in zip(schema.names, schema.types, strict=True)
        ]
        yield pa.record_batch(columns, schema=schema)


def _array_batches(array: Any, name: str) -> Iterator[Batch]:
    is_plain = type(array) is np.ndarray and array.ndim == 2 and array.dtype.kind in "biuf"
    part = None if is_plain else held_part(array, name)  # which is slow to make for a few rows
    if isinstance(part, HeldArray) and part.is_matrix:
        yield from part.matrices(BATCH_BYTES)
    elif part is not None:
        names = [column.name for column in part.columns if column.type is not None]
        for arrays in part.read_kept(names, 0, part.n_rows) if names else ():
            yield pa.RecordBatch.from_arrays(arrays, names)
    elif fields := getattr(array.dtype, "names", None):
        column_of = getattr(array, "fields", array.__getitem__)  # h5py's way reads nothing yet
        yield from column_batches([(field, column_of(field)) for field in fields], name)
    elif not array.shape:
        raise InputError(f"{name} is a single value. Pass a 2-D array of numbers.")
    else:
        for rows in batch_slices([array], array.shape[0]):
            yield _matrix(rows_of(array, rows), name)


def _matrix(rows: Any, name: str) -> NDArray[Any]:
    """Rows of numbers as a 2-D array. None and pandas' NA are missing."""
    try:
        matrix = np.asarray(rows)
        if matrix.dtype.hasobject and matrix.ndim == 1:  # its items can be whole rows
            matrix = np.asarray(matrix.tolist())
        if matrix.dtype.hasobject:
            is_na = np.frompyfunc(lambda value: type(value).__name__ == "NAType", 1, 1)
            matrix = np.where(is_na(matrix).astype(bool), np.nan, matrix)
        if matrix.dtype.kind in "OSUT":
            matrix = matrix.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{name} is not rows of numbers of one length ({str(error).rstrip('.')}). "
            "Pass a 2-D array of numbers, or a data frame if some columns are not features."
        ) from None
    if matrix.ndim > 2 or matrix.dtype.kind not in "biuf":
        raise InputError(
            f"{name} has rows of {matrix.dtype} in the shape {matrix.shape[1:]}. "
            "Pass a 2-D array of real numbers."
        )
    return matrix.reshape(len(matrix), -1)


def _item_batches(items: Iterable[Any], name: str) -> Iterator[Batch]:
    """The items are batches, or else single rows, as the first one shows."""
    iterator: Iterator[Any] = (
        item._asdict() if hasattr(item, "_asdict") else item for item in items
    )
    for first in iterator:
        is_vector = getattr(first, "ndim", 0) == 1 and not _has_fields(first)
        if is_vector and not isinstance(items, Sequence):
            raise InputError(
                f"{name} gives 1-D arrays, which could be rows or batches of one feature. "
                "Yield 2-D arrays: row[None] for a row, or values[:, None] for a batch."
            )
        iterator = chain([first], iterator)
        if is_vector or _is_row(first):
            yield from _row_batches(iterator, name)
        else:
            n_rows = 0
            for number, item in enumerate(iterator, 1):
                for batch in batches_of(item, f"batch {number:,} of {name}", n_rows):
                    n_rows += len(batch)
                    yield batch
        return


def _has_fields(item: Any) -> bool:
    return bool(getattr(getattr(item, "dtype", None), "names", None))


def is_flat(data: Any) -> bool:
    """Whether it is a run of single values: one column, or else one row."""
    is_1d = isinstance(data, list | tuple) or (
        getattr(data, "ndim", 0) == 1 and not _has_fields(data)
    )
    return is_1d and all(map(_is_scalar, islice(data, _QUERY_ROWS)))


def _is_scalar(value: Any) -> bool:
    return isinstance(value, str | bytes | np.generic) or not isinstance(value, Iterable)


def _is_row(item: Any) -> bool:
    if isinstance(item, Mapping):
        return any(map(_is_scalar, item.values()))
    if isinstance(item, list | tuple):
        return bool(item) and _is_scalar(item[0])
    return item is None or isinstance(item, int | float | np.number)


def _row_batches(rows: Iterator[Any], name: str) -> Iterator[Batch]:
    shapes = set()
    # Copies, because a generator can fill the same list or dict again.
    copies = (row.copy() if hasattr(row, "copy") else row for row in rows)
    handfuls = iter(lambda: list(islice(copies, _MEASURED_ROWS)), [])
    for run in gathered(handfuls, python_bytes, BATCH_BYTES // _PYTHON_GROWTH):
        group = list(chain.from_iterable(run))
        if all(isinstance(row, Mapping) for row in group):
            keys = dict.fromkeys(chain.from_iterable(group))
            arrays = [to_arrow([row.get(key) for row in group]) for key in keys]
            batch = pa.RecordBatch.from_arrays(arrays, list(map(str, keys)))
        else:
            batch = _matrix(group, name)
            shapes.add(batch.shape[1])
            if len(shapes) > 1:
                raise InputError(f"{name} has rows of the lengths {shapes}. Pad them to one.")
        yield batch
