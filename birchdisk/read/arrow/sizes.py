"""Measuring Arrow arrays as they are once decoded, and cutting batches to a size in bytes."""

from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from birchdisk.read.arrow.datatypes import BYTES_OFFSETS, LISTS
from birchdisk.read.arrow.to_numpy import list_extents, raw_values, validity


def cut_to_size(batch: pa.RecordBatch, n_bytes: int, most_rows: int) -> Iterator[pa.RecordBatch]:
    """Slices that hold at most `n_bytes`, or one row, however unevenly the bytes fall."""

    def size_of(rows: slice) -> int:
        return sum(map(decoded_bytes, batch[rows].columns))

    return (batch[rows] for rows in slices_within(n_bytes, size_of, len(batch), most_rows))


def slices_within(
    n_bytes: int, size_of: Callable[[slice], int], n_rows: int, most_rows: int
) -> Iterator[slice]:
    """Cut rows into runs that measure at most `n_bytes`, or are one row. Every run is measured."""
    at, step = 0, most_rows
    while at < n_rows:
        rows = slice(at, min(at + step, n_rows))
        size, length = size_of(rows), rows.stop - at
        if size > n_bytes and length > 1:
            step = max(1, length * n_bytes // size * 3 // 4)
            continue
        yield rows
        at = rows.stop
        if 2 * size < n_bytes:
            step = min(2 * step, most_rows)


def decoded_bytes(array: pa.Array) -> int:
    """About what a slice takes as its `plain_type`. `nbytes` counts what slices share."""
    if not len(array):
        return 0
    if isinstance(array, pa.ExtensionArray):
        return decoded_bytes(array.storage)
    if isinstance(array, pa.DictionaryArray):
        positions = raw_values(array.indices)[validity(array)]
        return 8 * array.null_count + _bytes_at(array.dictionary, positions.astype(np.intp))
    if isinstance(array, pa.StringViewArray | pa.BinaryViewArray):
        return _bytes_at(array, np.arange(len(array)))
    if isinstance(array, pa.StructArray):
        return sum(decoded_bytes(array.field(i)) for i in range(array.type.num_fields))
    if isinstance(array.type, LISTS):
        starts, lengths = list_extents(array)
        return 8 * len(array) + decoded_bytes(array.values[starts.min() :][: lengths.sum()])
    return array.nbytes


def _bytes_at(values: pa.Array, positions: NDArray[np.intp]) -> int:
    """The bytes of the values at these positions, each as often as it is named."""
    if not len(positions):
        return 0
    if isinstance(values, pa.ExtensionArray):
        return _bytes_at(values.storage, positions)
    at = values.offset + positions
    if isinstance(values, pa.StringViewArray | pa.BinaryViewArray):
        # A view is four 32-bit numbers, of which the first is its length.
        lengths = np.frombuffer(values.buffers()[1], np.int32, 4 * int(at.max()) + 1)[4 * at]
        if values.null_count:
            lengths = lengths[validity(values)[positions]]
        return 8 * len(positions) + int(lengths.sum())
    if dtype := BYTES_OFFSETS.get(values.type):
        offsets = np.frombuffer(values.buffers()[1], dtype, int(at.max()) + 2)
        return 8 * len(positions) + int((offsets[at + 1] - offsets[at]).sum())
    if not (values.type.num_fields or isinstance(values, pa.DictionaryArray)):
        return len(positions) * decoded_bytes(values[:1])
    distinct, counts = (found.tolist() for found in np.unique(positions, return_counts=True))
    return sum(n * decoded_bytes(values[i : i + 1]) for i, n in zip(distinct, counts, strict=True))
