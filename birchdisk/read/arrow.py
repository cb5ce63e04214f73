"""Converting between Arrow and NumPy through buffers, since pyarrow's own way imports pandas."""

import json
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import types

from birchdisk.filesystem import locations
from birchdisk.read.part import ALL_NULL, BOOLEAN, NUMBER, VECTOR, Column

_DTYPES = {
    pa.from_numpy_dtype(dtype): dtype
    for dtype in map(np.dtype, ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"])
}
TENSOR_TYPES = _DTYPES.keys() - {pa.float16()}  # `to_tensor` takes any mix of these
_VIEWS = (pa.ListViewType, pa.LargeListViewType)
LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType, *_VIEWS)
TEXTS = (pa.string(), pa.large_string(), pa.string_view())
BYTES_OFFSETS = {  # the types whose values lie end to end, and the type of their offsets
    **dict.fromkeys((pa.string(), pa.binary()), "i4"),
    **dict.fromkeys((pa.large_string(), pa.large_binary()), "i8"),
}
# Spark ML's VectorUDT. Its `type` is 1 if dense; if 0, `values` belong at `indices` among `size`.
_SPARK_FIELDS = ["type", "size", "indices", "values"]


class RaggedError(Exception):
    """A list has another length than the rest. The argument is that length."""


class Period(pa.ExtensionType):
    """The type of pandas' periods, which count days, months or the like, without pandas.

    It is never registered, since pandas would then fail to register its own.
    """

    NAME = "pandas.period"

    def __init__(self, frequency_json: bytes) -> None:
        self._frequency_json = frequency_json
        super().__init__(pa.int64(), self.NAME)

    def __arrow_ext_serialize__(self) -> bytes:
        return self._frequency_json

    @classmethod
    def __arrow_ext_deserialize__(cls, storage_type: pa.DataType, serialized: bytes) -> "Period":
        return cls(serialized)

    def __str__(self) -> str:
        return f"period[{json.loads(self._frequency_json)['freq']}]"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Period) and str(self) == str(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(str(self))


def local_file(path: str | os.PathLike[str], mode: str = "rb") -> pa.NativeFile:
    """Open a local file for Arrow, even if its name is not UTF-8."""
    return pa.OSFile(os.fsencode(path), mode)


def open_input(location: str) -> Any:
    """Open a local file or a URL for Arrow to read."""
    return locations.open_binary(location) if locations.is_url(location) else local_file(location)


def stored_type(arrow_type: pa.DataType) -> pa.DataType:
    return arrow_type.storage_type if isinstance(arrow_type, pa.BaseExtensionType) else arrow_type


def without_dictionaries(arrow_type: pa.DataType) -> pa.DataType:
    """The type with categoricals as their values: each batch has a dictionary of its own."""
    if types.is_dictionary(arrow_type):
        return without_dictionaries(arrow_type.value_type)
    return with_children(arrow_type, without_dictionaries)


def without_views(arrow_type: pa.DataType) -> pa.DataType:
    """The type with views of texts as plain texts: a slice of views holds the texts of all."""
    if types.is_dictionary(arrow_type):
        return pa.dictionary(arrow_type.index_type, without_views(arrow_type.value_type))
    if types.is_string_view(arrow_type) or types.is_binary_view(arrow_type):
        return pa.large_string() if arrow_type in TEXTS else pa.large_binary()
    return with_children(arrow_type, without_views)


def with_children(
    arrow_type: pa.DataType, change: Callable[[pa.DataType], pa.DataType]
) -> pa.DataType:
    """The type with a change to each of its children. An extension does not survive one."""
    if isinstance(arrow_type, pa.BaseExtensionType):
        changed = change(arrow_type.storage_type)
        return arrow_type if changed == arrow_type.storage_type else changed
    fields = [arrow_type.field(i) for i in range(arrow_type.num_fields)]
    plain = [field.with_type(change(field.type)) for field in fields]
    if plain == fields:
        return arrow_type
    if types.is_struct(arrow_type):
        return pa.struct(plain)
    if types.is_map(arrow_type):
        return pa.map_(*plain[0].type)
    if types.is_large_list(arrow_type):
        return pa.large_list(plain[0])
    return pa.list_(plain[0], getattr(arrow_type, "list_size", -1))


def plain_type(arrow_type: pa.DataType) -> pa.DataType:
    """The type without dictionaries and views, whose slices share the values of the whole."""
    return without_dictionaries(without_views(arrow_type))


def to_plain(array: pa.Array) -> pa.Array:
    """The values, as their `plain_type`."""
    if (plain := plain_type(array.type)) == array.type:
        return array
    if isinstance(array, pa.ExtensionArray):
        return to_plain(array.storage)
    if isinstance(array, pa.DictionaryArray):  # a cast fails if the values are intervals or lists
        return to_plain(array.dictionary).take(array.indices)
    if not array.type.num_fields or isinstance(array.type, _VIEWS):
        return array.cast(without_views(array.type)).cast(plain)  # Arrow cannot do both at once
    # Child by child, since a cast aborts the process at an extension over a dictionary.
    own = pa.concat_arrays([array])  # without the values of the rows around it
    children = (
        map(own.field, range(own.type.num_fields)) if types.is_struct(plain) else [own.values]
    )
    buffers = own.buffers()[: own.type.num_buffers]
    return pa.Array.from_buffers(plain, len(own), buffers, children=list(map(to_plain, children)))


def _is_spark_vector(arrow_type: pa.DataType) -> bool:
    if not types.is_struct(arrow_type) or sorted(arrow_type.names) != sorted(_SPARK_FIELDS):
        return False
    kind, size, *lists = (arrow_type.field(name).type for name in _SPARK_FIELDS)
    return (
        all(isinstance(found, LISTS) for found in lists)
        and all(map(types.is_integer, (kind, size, lists[0].value_type)))
        and lists[1].value_type in _DTYPES
    )


def column_of(name: str, arrow_type: pa.DataType) -> Column:
    """The column of an Arrow type. A vector whose type declares no length gets the width 0."""
    arrow_type = plain_type(arrow_type)  # so numbers stay numbers when they are categories
    stored, extension = stored_type(arrow_type), getattr(arrow_type, "extension_name", "")
    if extension == Period.NAME:
        return Column(name, Period(arrow_type.__arrow_ext_serialize__()), "time")
    if extension == "arrow.bool8":
        return Column(name, arrow_type, BOOLEAN, 1, 4)
    if stored in _DTYPES:
        return Column(name, arrow_type, NUMBER, 1, 4 if np.can_cast(_DTYPES[stored], "f4") else 8)
    if types.is_decimal(stored):
        return Column(name, arrow_type, NUMBER)
    if types.is_boolean(stored) or types.is_null(stored):
        return Column(name, arrow_type, BOOLEAN if types.is_boolean(stored) else ALL_NULL, 1, 4)
    if isinstance(stored, LISTS):
        element = column_of(name, stored.value_type)
        if element.kind in (NUMBER, BOOLEAN, ALL_NULL):  # the last, if every list is empty
            width = getattr(stored, "list_size", 0)
            return Column(name, arrow_type, VECTOR, width, element.itemsize)
        return Column(name, arrow_type, "list of lists" if element.kind == VECTOR else "list")
    if _is_spark_vector(stored):
        return column_of(name, stored.field("values").type)._replace(type=arrow_type, width=0)
    if stored in TEXTS:
        return Column(name, arrow_type, "text")
    if types.is_temporal(stored):
        return Column(name, arrow_type, "time")
    return Column(name, arrow_type, "nested" if types.is_nested(stored) else "binary")


def leaf_types(arrow_type: pa.DataType) -> Iterator[pa.DataType]:
    """The types without children in a type, in the order of Parquet's column chunks."""
    stored = stored_type(without_dictionaries(arrow_type))
    for position in range(stored.num_fields):
        yield from leaf_types(stored.field(position).type)
    if not stored.num_fields:
        yield stored


def has_floats(arrow_type: pa.DataType) -> bool:
    return any(map(types.is_floating, leaf_types(arrow_type))) or has_decimals(arrow_type)


def has_decimals(arrow_type: pa.DataType) -> bool:
    return any(map(types.is_decimal, leaf_types(arrow_type)))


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
    dtype = _DTYPES[array.type]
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
    if array.type in _DTYPES:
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
    if isinstance(array.type, _VIEWS):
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


def _spark_matrix(array: pa.StructArray, width: int) -> NDArray[Any]:
    widths, is_sparse = _spark_widths(array)
    if others := set(widths.tolist()) - {0, width}:
        raise RaggedError(min(others))
    values = array.field("values")
    if widths.all() and not is_sparse.any():
        return to_matrix(values, width)
    dense, sparse = (np.flatnonzero((widths > 0) & rows) for rows in (~is_sparse, is_sparse))
    matrix = np.full((len(array), width), np.nan)
    matrix[dense] = _items(values, dense)[0].reshape(-1, width)
    (indices, counts), (items, n_items) = (
        _items(a, sparse) for a in (array.field("indices"), values)
    )
    if (counts != n_items).any() or not ((indices >= 0) & (indices < width)).all():
        raise ValueError("the indices of a sparse vector do not fit its values or its size")
    matrix[sparse] = 0
    matrix[np.repeat(sparse, counts), indices.astype(np.intp)] = items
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


def _bitmap(flags: NDArray[np.bool_] | None) -> pa.Buffer | None:
    return None if flags is None else pa.py_buffer(np.packbits(flags, bitorder="little"))


def utf8(text: str) -> bytes:
    """`text` as valid UTF-8. A byte of a path that is not UTF-8 is written like \\xe9."""
    try:
        return text.encode()
    except UnicodeEncodeError:
        return text.encode(errors="surrogateescape").decode(errors="backslashreplace").encode()


def from_texts(texts: Sequence[str | bytes]) -> pa.Array:
    decoded = (t.decode(errors="replace") if isinstance(t, bytes) else t for t in texts)
    encoded = list(map(utf8, decoded))
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(pa.string(), len(encoded), buffers)


def from_numpy(values: NDArray[Any], valid: NDArray[np.bool_] | None = None) -> pa.Array:
    """A 1-D array of numbers, booleans or text. Contiguous native numbers are not copied."""
    if values.dtype.kind in "SUO":
        return from_texts(values.tolist())
    if values.dtype.kind == "b":
        buffers = [_bitmap(valid), _bitmap(values)]
        return pa.Array.from_buffers(pa.bool_(), len(values), buffers)
    code = f"{values.dtype.kind}{min(values.dtype.itemsize, 8)}"
    values = np.require(values, code, ["C", "A"])
    buffers = [_bitmap(valid), pa.py_buffer(values)]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


def repeat_text(text: str, n: int) -> pa.Array:
    encoded = utf8(text)
    offsets = np.arange(n + 1, dtype=np.int32) * len(encoded)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(encoded * n)]
    return pa.Array.from_buffers(pa.string(), n, buffers)
