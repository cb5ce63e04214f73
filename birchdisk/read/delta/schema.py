"""A Delta table's schema in Arrow's types, and which field of a data file holds each column."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import pyarrow as pa

DeltaField: TypeAlias = dict[str, Any]  # as the log's JSON has it
DeltaType: TypeAlias = str | dict[str, Any]

_SCALAR_TYPES = {
    "byte": pa.int8(),
    "short": pa.int16(),
    "integer": pa.int32(),
    "long": pa.int64(),
    "float": pa.float32(),
    "double": pa.float64(),
    "boolean": pa.bool_(),
    "string": pa.string(),
    "date": pa.date32(),
    "timestamp": pa.timestamp("us", "UTC"),
    "timestamp_ntz": pa.timestamp("us"),
}


def type_name(declared: DeltaType) -> str:
    if isinstance(declared, str):
        return declared
    element = declared.get("elementType")
    return f"array<{type_name(element)}>" if element else declared["type"]


def scalar_type(name: str, otherwise: pa.DataType) -> pa.DataType:
    if name.startswith("decimal("):
        return pa.decimal128(*map(int, name.removeprefix("decimal(")[:-1].split(",")))
    return _SCALAR_TYPES.get(name, otherwise)


def matched_fields(
    stored: Sequence[pa.Field], declared: Sequence[DeltaField], column_mapping: str
) -> list[DeltaField | None]:
    """The declared field that each stored one holds; None for a column that was dropped."""
    if column_mapping == "id":
        by_id = {str(f["metadata"]["delta.columnMapping.id"]).encode(): f for f in declared}
        return [by_id.get((field.metadata or {}).get(b"PARQUET:field_id", b"")) for field in stored]
    if column_mapping == "name":
        by_name = {f["metadata"]["delta.columnMapping.physicalName"]: f for f in declared}
        return [by_name.get(field.name) for field in stored]
    by_name = {field["name"].casefold(): field for field in declared}  # Delta ignores letter case
    return [by_name.get(field.name.casefold()) for field in stored]


def table_types(
    stored: pa.DataType, declared: DeltaType, column_mapping: str
) -> tuple[pa.DataType, pa.DataType]:
    """The stored type with the table's names for its fields, and the type to cast that to."""
    if isinstance(declared, str):
        return stored, scalar_type(declared, stored)
    if pa.types.is_struct(stored) and "fields" in declared:
        renamed, found = [], {}
        matches = matched_fields(stored.fields, declared["fields"], column_mapping)
        for field, match in zip(stored.fields, matches, strict=True):
            if match is None:  # a later field may have taken its name, but none has an empty one
                renamed.append(field.with_name(""))
                continue
            own, found[match["name"]] = table_types(field.type, match["type"], column_mapping)
            renamed.append(field.with_name(match["name"]).with_type(own))
        names = [field["name"] for field in declared["fields"]]
        return pa.struct(renamed), pa.struct([(name, found.get(name, pa.null())) for name in names])
    if pa.types.is_map(stored) and "keyType" in declared:
        keys = table_types(stored.key_type, declared["keyType"], column_mapping)
        items = table_types(stored.item_type, declared["valueType"], column_mapping)
        return pa.map_(keys[0], items[0]), pa.map_(keys[1], items[1])
    if isinstance(stored, pa.ListType | pa.LargeListType) and "elementType" in declared:
        own, element = table_types(stored.value_type, declared["elementType"], column_mapping)
        like_stored = pa.list_ if pa.types.is_list(stored) else pa.large_list
        return like_stored(own), pa.list_(element)
    return stored, stored
