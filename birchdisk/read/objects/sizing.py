"""Cutting an object into batches of about one size, by measuring rows before they are converted."""

import datetime
import math
import numbers
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from itertools import chain
from operator import length_hint
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from birchdisk.data.gathering import gathered
from birchdisk.read.arrow.datatypes import plain_type
from birchdisk.read.arrow.sizes import cut_to_size, decoded_bytes, slices_within
from birchdisk.read.arrow.to_numpy import to_plain
from birchdisk.read.objects.held import is_instance
from birchdisk.text import MIB

Batch: TypeAlias = NDArray[Any] | pa.RecordBatch

BATCH_BYTES = 4 * MIB
_MAX_ROWS = 2**17  # in a batch; as Python objects, rows take many times their size in Arrow
_VALUE_BYTES = 8  # of a number, or of the offset of a text or a list
_FLAT_TYPES = {bool, int, float, str, bytes, type(None)}
_FIXED_SIZE = (numbers.Number, np.bool_, datetime.date, datetime.timedelta, type(None))


def small_batches(batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
    fields = [field.with_type(plain_type(field.type)) for field in batch.schema]
    plain = pa.schema(fields, batch.schema.metadata)
    for piece in cut_to_size(batch, BATCH_BYTES, _MAX_ROWS):
        yield (
            piece
            if plain == batch.schema
            else pa.record_batch(list(map(to_plain, piece.columns)), plain)
        )


def joined(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Join short batches, since each one costs time in the spool and in every scan."""
    for run in gathered(batches, pa.RecordBatch.get_total_buffer_size, BATCH_BYTES // 2):
        yield from small_batches(pa.concat_batches(run) if len(run) > 1 else run[0])


def batch_slices(columns: Sequence[Any], n_rows: int) -> Iterator[slice]:
    """Runs of rows that take about BATCH_BYTES once they are converted."""
    fixed = [_row_bytes(values) for values in columns]
    row_bytes = sum(filter(None, fixed))
    uneven = [values for values, n_bytes in zip(columns, fixed, strict=True) if n_bytes is None]

    def size_of(rows: slice) -> int:
        return row_bytes * (rows.stop - rows.start) + sum(_measured(v[rows]) for v in uneven)

    most_rows = min(BATCH_BYTES // max(row_bytes, 1) or 1, _MAX_ROWS)
    return slices_within(BATCH_BYTES, size_of, n_rows, most_rows)


def _row_bytes(values: Any) -> int | None:
    """The size of each row, if the type and the shape tell it."""
    dtype, shape = getattr(values, "dtype", None), getattr(values, "shape", None)
    if dtype is None or shape is None:
        return None
    # A tensor's type has no kind, and is a number. That of Polars has none either.
    kind = getattr(dtype, "kind", "O" if is_instance(values, "polars", "Series") else "f")
    if kind not in "biufcmMSUV" or (kind in "SUV" and not isinstance(dtype, np.dtype)):
        return None
    return max(getattr(dtype, "itemsize", 0), _VALUE_BYTES) * math.prod(shape[1:])


def _measured(values: Any) -> int:
    """The bytes of some rows of a column."""
    if is_instance(values, "polars", "Series"):
        return int(values.estimated_size())
    if is_instance(values, "pandas.arrays", "ArrowExtensionArray", "ArrowStringArray"):
        values = values.__arrow_array__()
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return sum(map(decoded_bytes, getattr(values, "chunks", [values])))
    if is_instance(values, "pandas", "Categorical"):  # `small_batches` spells its values out
        return _VALUE_BYTES * len(values)
    if (row_bytes := _row_bytes(values)) is not None:  # a level of an index tells only now
        return row_bytes * len(values)
    return python_bytes(
        values if isinstance(values, Sequence) else np.asarray(values, object).ravel()
    )


def python_bytes(values: Any) -> int:
    """About the bytes of Python values in Arrow. The count stops once it is above BATCH_BYTES."""
    n_bytes = _VALUE_BYTES * len(values)
    while len(values):  # a level of nesting at a time, since a call for each value is slow
        kinds = set(map(type, values))
        if kinds <= _FLAT_TYPES:  # the usual case. A number's length is taken as 0
            has_texts = str in kinds or bytes in kinds
            return n_bytes + (sum(map(length_hint, values)) if has_texts else 0)
        nested: list[Any] = []
        for kind in kinds:
            if issubclass(kind, _FIXED_SIZE):
                continue
            own: Any = values if len(kinds) == 1 else [v for v in values if type(v) is kind]
            if issubclass(kind, str | bytes | bytearray):
                n_bytes += sum(map(len, own))
            elif issubclass(kind, list | tuple | Set):
                nested.extend(own)
            elif issubclass(kind, Mapping):
                nested += map(kind.values, own)
            elif hasattr(kind, "nbytes"):
                n_bytes += sum(value.nbytes for value in own)
                nested += (v.flat for v in own if kind is np.ndarray and v.dtype.hasobject)
            else:  # it becomes its text
                n_bytes += sum(map(len, map(str, own)))
        n_bytes += _VALUE_BYTES * sum(map(len, nested))
        if n_bytes > BATCH_BYTES:
            break
        values = list(chain.from_iterable(nested))
    return n_bytes
