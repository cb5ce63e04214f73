"""A data file of a Delta table, with the table's names and types, and without its deleted rows."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache

import pyarrow as pa

from birchdisk.errors import InputError
from birchdisk.read.arrow.schemas import SHARED_SCHEMAS, Fields
from birchdisk.read.delta.current_rows import CurrentRows
from birchdisk.read.delta.schema import matched_fields, table_types
from birchdisk.read.delta.table import DeltaTable
from birchdisk.read.finding.discovery import FoundFile
from birchdisk.read.parquet import ParquetPart
from birchdisk.read.part import Column, ColumnSpan, KeptCost, Part, Piece, Read, ReadCost
from birchdisk.text import KIB

_LOGGED_FILE_BYTES = KIB


class DeltaPart(Part):
    format = ParquetPart.format

    def __init__(self, file: FoundFile, table: DeltaTable, memory_bytes: int) -> None:
        self.file = file
        if file.deletion_vector:
            stored: ParquetPart = CurrentRows(file, table.root, memory_bytes)
        else:
            stored = ParquetPart(file, memory_bytes)
        self._stored, self.n_rows, self.is_remote = stored, stored.n_rows, stored.is_remote
        self.columns, self._sources = _table_columns(stored.columns, stored.fields, table)

    def boundaries(self) -> Sequence[int]:
        return self._stored.boundaries()

    def _stored_spans(self, spans: Sequence[ColumnSpan]) -> list[ColumnSpan]:
        return [span._replace(name=self._sources[span.name].name) for span in spans]

    def cost(self, units: Sequence[Sequence[ColumnSpan]], quick: bool = False) -> ReadCost:
        return self._stored.cost(list(map(self._stored_spans, units)), quick)

    def read(self, spans: Sequence[ColumnSpan], start: int, stop: int) -> Iterator[Piece]:
        return self._stored.read(self._stored_spans(spans), start, stop)

    @contextmanager
    def reader(self) -> Iterator[Read]:
        with self._stored.reader() as read:
            yield lambda spans, start, stop: read(self._stored_spans(spans), start, stop)

    def kept_cost(self, names: Sequence[str]) -> KeptCost:
        return self._stored.kept_cost([self._sources[name].name for name in names])

    def read_kept(self, names: Sequence[str], start: int, stop: int) -> Iterator[list[pa.Array]]:
        sources = [self._sources[name] for name in names]
        for arrays in self._stored.read_kept([source.name for source in sources], start, stop):
            yield [  # a view gives nested fields the table's names
                array.view(source.type) if array.type.num_fields else array
                for array, source in zip(arrays, sources, strict=True)
            ]

    def held_bytes(self) -> int:
        return self._stored.held_bytes() + _LOGGED_FILE_BYTES


@lru_cache(SHARED_SCHEMAS)
def _table_columns(
    stored: tuple[Column, ...], schema: Fields, table: DeltaTable
) -> tuple[tuple[Column, ...], dict[str, pa.Field]]:
    """The table's columns that a file has, and the field that holds each."""
    fields = list(schema.schema)
    if table.column_mapping == "id" and not any(field.metadata for field in fields):
        raise InputError(
            f"A data file of the Delta table {table.root} lacks the field ids by which its columns "
            "are found. Write the table again."
        )
    columns, sources = [], {}
    matches = matched_fields(fields, table.fields, table.column_mapping)
    for column, field, match in zip(stored, fields, matches, strict=False):
        # Partition values come from the log, even if they are stored.
        if match and (name := match["name"]) not in table.partition_types:
            renamed, declared = table_types(field.type, match["type"], table.column_mapping)
            columns.append(
                column._replace(name=name, type=None if column.type is None else declared)
            )
            sources[name] = pa.field(field.name, renamed)
    return tuple(columns), sources
