"""Reading Arrow arrays as NumPy arrays through buffers, since pyarrow's own way imports pandas."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import types

from birchdisk.data.sparse_rows import SparseRows
from birchdisk.errors import InputError
from birchdisk.read.arrow.datatypes import DTYPES, LIST_VIEWS, LISTS, plain_type, without_views


class RaggedError(Exception):
    """A list has another length than the rest. The argument is that length."""

    def explained(self, name: str, path: str, width: int) -> InputError:
        return InputError(
            f"Column {name!r} of {path} is a ragged list: one row has {self} items, not {width}. "
            "Pad the lists to one length, or choose other features with --columns."
        )


def to_plain(array: pa.Array) -> pa.Array:
    """The values, as their `plain_type`."""
    if (plain := plain_type(array.type)) == array.type:
        return array
    if isinstance(array, pa.ExtensionArray):
        return to_plain(array.storage)
    if isinstance(array, pa.DictionaryArray):  # a cast fails if the values are intervals or lists
        return to_plain(array.dictionary).take(array.indices)
    if not array.type.num_fields or isinstance(array.type, LIST_VIEWS):
        return array.cast(without_views(array.type)).cast(plain)  # Arrow cannot do both at once
    # Child by child, since a cast aborts the process at an extension over a dictionary.
    own = pa.concat_arrays([array])  # without the values of the rows around it
    children = (
        map(own.field, range(own.type.num_fields)) if types.is_struct(plain) else [own.values]
    )
    buffers = own.buffers()[: own.type.num_buffers]
    return pa.Array.from_buffers(plain, len(own), buffers, children=list(map(to_plain, children)))


def _bits(buffer: pa.Buffer, array: pa.Array) -> NDArray[np.bool_]:
    first, skip = divmod(array.offset, 8)
    packed = np.frombuffer(buffer, np.uint8, offset=first)
    return np.unpackbits(packed, count=skip + len(array), bitorder="little")[skip:].view(bool)


def validity(array: pa.Array) -> NDArray[np.bool_]:
    if array.null_count in (0, len(array)):
        return np.full(len(array), array.null_count == 0)
    return _bits(array.buffers()[0], array)


def raw_values(array: pa.Array) -> NDArray[Any]:
    """A view of an array of integers or floats. What it holds at a null is arbitrary."""
    dtype = DTYPES[array.type]
    return np.frombuffer(array.buffers()[1], dtype, len(array), array.offset * dtype.itemsize)


def storage(array: pa.Array) -> pa.Array:
    """The values beneath any extension or dictionary. A dictionary can hold nulls of its own."""
    if isinstance(array, pa.DictionaryArray):
        return storage(to_plain(array))
    return storage(array.storage) if isinstance(array, pa.ExtensionArray) else array


def to_numbers(array: pa.Array) -> NDArray[Any]:
    """The values of a scalar column, with NaN for null."""
    array = storage(array)
    if array.null_count == len(array):
        return np.full(len(array), np.nan, np.float32)
    if array.type in DTYPES:
        values = raw_values(array)
    elif types.is_boolean(array.type):
        values = _bits(array.buffers()[1], array)
    else:
        values = raw_values(array.cast(pa.float64()))
    if array.null_count:
        values = values.astype(np.result_type(values, np.float32))
        values[~validity(array)] = np.nan
    return values


def list_extents(array: pa.Array) -> tuple[NDArray[np.integer], NDArray[np.integer]]:
    """Where each list starts in `array.values`, which ignores any slicing, and its length."""
    array = storage(array)
    if isinstance(array.type, pa.FixedSizeListType):
        size = array.type.list_size
        return (array.offset + np.arange(len(array))) * size, np.full(len(array), size)
    offsets = raw_values(array.offsets)
    if isinstance(array.type, LIST_VIEWS):
        return offsets, raw_values(array.sizes)
    return offsets[:-1], np.diff(offsets)


def _filled_lists(array: pa.Array) -> tuple[NDArray[np.bool_], NDArray[Any], NDArray[Any]]:
    """Which lists are neither null nor empty, and the extents of those."""
    starts, lengths = list_extents(array)
    filled = validity(array) & (lengths > 0)
    return filled, starts[filled], lengths[filled]


def has_empty_lists(array: pa.Array) -> bool:
    return isinstance(array.type, LISTS) and not list_extents(array)[1][validity(array)].all()


def _spark_widths(array: pa.StructArray) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    """The width of each vector, which is 0 if it is missing, and which vectors are sparse."""
    is_sparse = to_numbers(array.field("type")) == 0
    values = array.field("values")
    sizes = np.nan_to_num(to_numbers(array.field("size"))).astype(np.int64)
    widths = np.where(is_sparse, sizes, list_extents(values)[1] * validity(values))
    return widths * validity(array), is_sparse


def vector_widths(array: pa.Array) -> set[int]:
    """The lengths of the vectors in a column. A null or an empty one is missing, and has none."""
    array = storage(array)
    is_struct = types.is_struct(array.type)
    lengths = _spark_widths(array)[0] if is_struct else _filled_lists(array)[2]
    return set(lengths.tolist()) - {0}


def _items(lists: pa.Array, rows: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """The items of the lists in `rows`, one list after another, and how many each list has."""
    starts, lengths = list_extents(lists)
    starts, lengths = starts[rows], (lengths * validity(lists))[rows]
    shifts = np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)
    return to_numbers(lists.values)[shifts + np.arange(len(shifts))], lengths


def spark_rows(array: pa.StructArray, width: int) -> SparseRows:
    """Dense and sparse vectors alike. A missing one has a single cell, which is NaN."""
    widths, is_sparse = _spark_widths(array)
    if others := set(widths.tolist()) - {0, width}:
        raise RaggedError(min(others))
    is_present = widths > 0
    items, n_items = _items(array.field("values"), is_present)
    indices, n_indices = _items(array.field("indices"), is_present & is_sparse)
    if (n_indices != n_items[is_sparse[is_present]]).any():
        raise ValueError("the indices of a sparse vector do not fit its values")
    counts = np.ones(len(array), np.int64)
    counts[is_present] = n_items
    values, columns = np.full(counts.sum(), np.nan), np.zeros(counts.sum(), np.int64)
    values[is_present.repeat(counts)] = items
    columns[(is_present & is_sparse).repeat(counts)] = np.nan_to_num(indices, nan=-1)
    is_dense = is_present & ~is_sparse
    columns[is_dense.repeat(counts)] = np.arange(width * is_dense.sum()) % width
    return SparseRows.checked(counts, columns, values, width)


def _spark_matrix(array: pa.StructArray, width: int) -> NDArray[Any]:
    widths, is_sparse = _spark_widths(array)
    if widths.all() and not is_sparse.any():
        return to_matrix(array.field("values"), width)
    matrix = spark_rows(array, width).dense()
    matrix[widths == 0] = np.nan
    return matrix


def to_matrix(array: pa.Array, width: int) -> NDArray[Any]:
    """A column of numbers or of vectors as (n, width). A null or empty vector is a row of NaN."""
    if isinstance(array.type, pa.FixedShapeTensorType) and array.type.permutation:
        stored = to_matrix(array.storage, width).reshape(-1, *array.type.shape)
        axes = [axis + 1 for axis in array.type.permutation]
        return stored.transpose(0, *axes).reshape(-1, width)
    array = storage(array)
    if array.null_count == len(array):
        return np.full((len(array), width), np.nan, np.float32)
    if types.is_struct(array.type):
        return _spark_matrix(array, width)
    if not isinstance(array.type, LISTS):
        return to_numbers(array)[:, None]
    valid, starts, lengths = _filled_lists(array)
    if (lengths != width).any():
        raise RaggedError(int(lengths[lengths != width][0]))
    if not len(starts):
        return np.full((len(array), width), np.nan, np.float32)
    # `values` holds those of the whole batch, of which this can be a small slice.
    values = to_numbers(array.values[starts.min() : starts.max() + width])
    starts = starts - starts.min()
    if (np.diff(starts) == width).all():
        rows = values.reshape(-1, width)
    else:
        rows = np.lib.stride_tricks.sliding_window_view(values, width)[starts]
    if len(rows) == len(array):
        return rows
    matrix = np.full((len(array), width), np.nan, np.result_type(rows, np.float32))
    matrix[valid] = rows
    return matrix
