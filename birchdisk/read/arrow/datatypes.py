"""What Arrow's types mean here: which are numbers or vectors, and how each is kept."""

import json
from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa
from pyarrow import types

from birchdisk.read.part import ALL_NULL, BOOLEAN, NUMBER, VECTOR, Column

DTYPES = {
    pa.from_numpy_dtype(dtype): dtype
    for dtype in map(np.dtype, ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"])
}
TENSOR_TYPES = DTYPES.keys() - {pa.float16()}  # `to_tensor` takes any mix of these
LIST_VIEWS = (pa.ListViewType, pa.LargeListViewType)
LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType, *LIST_VIEWS)
TEXTS = (pa.string(), pa.large_string(), pa.string_view())
BYTES_OFFSETS = {  # the types whose values lie end to end, and the type of their offsets
    **dict.fromkeys((pa.string(), pa.binary()), "i4"),
    **dict.fromkeys((pa.large_string(), pa.large_binary()), "i8"),
}
# Spark ML's VectorUDT. Its `type` is 1 if dense; if 0, `values` belong at `indices` among `size`.
_SPARK_FIELDS = ["type", "size", "indices", "values"]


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


def stored_type(arrow_type: pa.DataType) -> pa.DataType:
    """The type beneath an extension type, or else the type itself."""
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
    """Apply `change` to a type's children. If that alters any, an extension is dropped."""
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


def is_spark_vector(arrow_type: pa.DataType) -> bool:
    arrow_type = stored_type(arrow_type)
    if not types.is_struct(arrow_type) or sorted(arrow_type.names) != sorted(_SPARK_FIELDS):
        return False
    kind, size, *lists = (arrow_type.field(name).type for name in _SPARK_FIELDS)
    return (
        all(isinstance(found, LISTS) for found in lists)
        and all(map(types.is_integer, (kind, size, lists[0].value_type)))
        and lists[1].value_type in DTYPES
    )


def column_of(name: str, arrow_type: pa.DataType) -> Column:
    """The column of an Arrow type. A vector whose type declares no length gets the width 0."""
    arrow_type = plain_type(arrow_type)  # so numbers stay numbers when they are categories
    stored, extension = stored_type(arrow_type), getattr(arrow_type, "extension_name", "")
    if extension == Period.NAME:
        return Column(name, Period(arrow_type.__arrow_ext_serialize__()), "time")
    if extension == "arrow.bool8":
        return Column(name, arrow_type, BOOLEAN, 1, 4)
    if stored in DTYPES:
        return Column(name, arrow_type, NUMBER, 1, 4 if np.can_cast(DTYPES[stored], "f4") else 8)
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
    if is_spark_vector(stored):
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
