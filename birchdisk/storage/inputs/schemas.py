"""What an Arrow schema says of a file's columns, worked out once for all files that share it."""

from collections import Counter
from functools import cached_property, lru_cache

import pyarrow as pa

from birchdisk.storage.inputs import arrow
from birchdisk.storage.inputs.part import Column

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
            arrow.column_of(field.name, field.type)
            if counts[field.name] == 1
            else Column(field.name, None, "two columns have this name")
            for field in self.schema
        )


def fields_of(schema: pa.Schema) -> Fields:
    """The one `Fields` for all recent schemas that are alike."""
    return _first_seen(Fields(schema))


@lru_cache(SHARED_SCHEMAS)
def _first_seen(fields: Fields) -> Fields:
    return fields
