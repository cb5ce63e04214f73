"""What an Arrow schema says of a file's columns, worked out once for all files that share it."""

from collections import Counter
from collections.abc import Hashable
from functools import cached_property, lru_cache
from typing import Any

import pyarrow as pa

from birchdisk.read.arrow.datatypes import Period, column_of
from birchdisk.read.part import GEOMETRY, VECTOR, Column

SHARED_SCHEMAS = 16  # the most recent ones are remembered


class Fields:
    """A schema without the metadata that differs from file to file. It can be a key."""

    def __init__(self, schema: pa.Schema) -> None:
        self.schema = schema.remove_metadata()

    def __hash__(self) -> int:
        return len(self.schema)  # pyarrow's own hash makes an object of each field

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Fields) and self.schema.equals(other.schema, check_metadata=True)

    @cached_property
    def positions(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.schema.names)}

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        counts = Counter(self.schema.names)
        return tuple(
            _column_of(field)
            if counts[field.name] == 1
            else Column(field.name, None, "two columns have this name")
            for field in self.schema
        )


def _column_of(field: pa.Field) -> Column:
    # Arrow leaves an extension that no library has registered in the field's metadata.
    marks = field.metadata or {}
    extension = getattr(field.type, "extension_name", "").encode()
    extension = extension or marks.get(b"ARROW:extension:name", b"")
    if extension == Period.NAME.encode() and field.type == pa.int64():
        return column_of(field.name, Period(marks[b"ARROW:extension:metadata"]))
    column = column_of(field.name, field.type)
    return as_geometry(column) if extension.startswith(b"geoarrow.") else column


def as_geometry(column: Column) -> Column:
    """A column of shapes or places. Points that are stored as lists are vectors like any other."""
    return column if column.kind == VECTOR else column._replace(kind=GEOMETRY)


@lru_cache(SHARED_SCHEMAS)
def shared(value: Hashable) -> Any:
    """The first of the recent values that equal this one, so that files hold it only once."""
    return value
