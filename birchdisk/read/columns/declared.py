"""The columns that a Delta table declares, which need not be those that its files store."""

from collections.abc import Sequence

import pyarrow as pa

from birchdisk.errors import InputError
from birchdisk.read import arrow
from birchdisk.read.part import PARTITION, Column, Part


def null_columns(part: Part) -> dict[str, Column]:
    """Every stored column of the table, as it reads in a file written before it was added."""
    table = part.file.table
    names = [name for name in table.columns if name not in table.partition_types] if table else []
    return {name: arrow.column_of(name, pa.null()) for name in names}


def typed_partitions(parts: Sequence[Part]) -> dict[str, Column]:
    """The partition columns that have a declared type."""
    columns: dict[str, Column] = {}
    for table in dict.fromkeys(part.file.table for part in parts):
        for name, arrow_type in table.partition_types.items() if table else ():
            column = arrow.column_of(name, arrow_type)._replace(role=PARTITION)
            if columns.setdefault(name, column) != column:
                raise InputError(
                    f"The partition column {name!r} is {columns[name].type} in one Delta table "
                    f"but {arrow_type} in another. Name only tables that agree."
                )
    # Beside plain folders, whose values may be any text, the type is inferred from all values.
    plain = {key for part in parts if not part.file.table for key, _ in part.file.partition}
    return {name: column for name, column in columns.items() if name not in plain}
