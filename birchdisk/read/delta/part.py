"""A data file of a Delta table, with the table's names and types, and without its deleted rows."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import TYPE_CHECKING, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from birchdisk.errors import InputError
from birchdisk.read import arrow
from birchdisk.read.delta.deletion_vectors import read_deleted_rows
from birchdisk.read.delta.schema import matched_fields, table_types
from birchdisk.read.delta.table import DeltaTable, logged_path
from birchdisk.read.finding.discovery import FoundFile
from birchdisk.read.parquet import ParquetPart
from birchdisk.read.part import (
    PIECE_BYTES,
    Column,
    ColumnSpan,
    KeptCost,
    Part,
    Piece,
    Read,
    ReadCost,
)
from birchdisk.read.schemas import SHARED_SCHEMAS, Fields
from birchdisk.text import KIB, MIB

if TYPE_CHECKING:
    from pyroaring import BitMap64

_Piece = TypeVar("_Piece")
_LOGGED_FILE_BYTES = KIB
_FILTER_BYTES = 12 * MIB  # Arrow's compute kernels


class DeltaPart(Part):
    format = ParquetPart.format

    def __init__(self, file: FoundFile, table: DeltaTable, memory_bytes: int) -> None:
        self.file, self._table = file, table
        self._stored = stored = ParquetPart(file, memory_bytes)
        self.is_remote = stored.is_remote
        self.n_rows = stored.n_rows - (len(self._deleted_rows()) if file.deletion_vector else 0)
        self.columns, self._sources = _table_columns(stored.columns, stored.fields, table)

    def _deleted_rows(self) -> "BitMap64":
        vector = self.file.deletion_vector
        assert vector
        try:
            is_inline = vector.storage_type == "i"
            location = None if is_inline else logged_path(self._table.root, vector.uri)
            deleted = read_deleted_rows(vector, location)
            if deleted and deleted.max() >= self._stored.n_rows:
                raise ValueError("it lists a row that the file lacks")
        except InputError:
            raise
        except (FileNotFoundError, ValueError) as error:
            raise InputError(
                f"The deletion vector of {self.file.path} cannot be read ({error}), so its current "
                "rows are not known. Restore the vector, or an earlier version of the table."
            ) from error
        return deleted

    def boundaries(self) -> Sequence[int]:
        if not self.file.deletion_vector:
            return self._stored.boundaries()
        deleted = self._deleted_rows()
        rows = {row - deleted.range_cardinality(0, row) for row in self._stored.boundaries()}
        return sorted(rows - {self.n_rows})

    def _stored_spans(self, spans: Sequence[ColumnSpan]) -> list[ColumnSpan]:
        return [span._replace(name=self._sources[span.name].name) for span in spans]

    def read_units(self, spans: Sequence[ColumnSpan]) -> list[list[ColumnSpan]]:
        return [[span] for span in spans]

    def _deleting_bytes(self) -> int:
        """The vector as stored and as parsed, and a piece's copy and mask."""
        vector = self.file.deletion_vector
        return 4 * vector.n_bytes + 8 * PIECE_BYTES if vector else 0

    def cost(self, units: Sequence[Sequence[ColumnSpan]], quick: bool = False) -> ReadCost:
        cost = self._stored.cost(list(map(self._stored_spans, units)), quick)
        return cost._replace(fixed_bytes=cost.fixed_bytes + self._deleting_bytes())

    def read(self, spans: Sequence[ColumnSpan], start: int, stop: int) -> Iterator[Piece]:
        return self._read(self._stored.read, spans, start, stop)

    @contextmanager
    def reader(self) -> Iterator[Read]:
        with self._stored.reader() as read:
            yield partial(self._read, read)

    def _read(
        self, read: Read, spans: Sequence[ColumnSpan], start: int, stop: int
    ) -> Iterator[Piece]:
        pieces = partial(read, self._stored_spans(spans))
        for piece, current in self._marked(pieces, lambda p: len(p[0].values), start, stop):
            yield (
                piece if current is None else [p._replace(values=p.values[current]) for p in piece]
            )

    def kept_cost(self, names: Sequence[str]) -> KeptCost:
        cost = self._stored.kept_cost([self._sources[name].name for name in names])
        if not self.file.deletion_vector:
            return cost
        more_bytes = self._deleting_bytes() + _FILTER_BYTES + cost.excess_bytes
        return cost._replace(resident_bytes=cost.resident_bytes + more_bytes)

    def read_kept(self, names: Sequence[str], start: int, stop: int) -> Iterator[list[pa.Array]]:
        pieces = partial(self._stored.read_kept, [self._sources[name].name for name in names])
        for arrays, current in self._marked(pieces, lambda arrays: len(arrays[0]), start, stop):
            if current is not None:
                arrays = [array.filter(arrow.from_numpy(current)) for array in arrays]
            yield list(map(self._renamed, names, arrays))

    def _renamed(self, name: str, array: pa.Array) -> pa.Array:
        """The values, with the table's names for any fields in them."""
        return array.view(self._sources[name].type) if array.type.num_fields else array

    def held_bytes(self) -> int:
        return self._stored.held_bytes() + _LOGGED_FILE_BYTES

    def count_floats(self, name: str, memory_bytes: int) -> float:
        return self._stored.count_floats(self._sources[name].name, memory_bytes)

    def _marked(
        self,
        read: Callable[[int, int], Iterator[_Piece]],
        length_of: Callable[[_Piece], int],
        start: int,
        stop: int,
    ) -> Iterator[tuple[_Piece, NDArray[np.bool_] | None]]:
        """The stored pieces with the current rows `start` to `stop`, and which rows those are."""
        if not self.file.deletion_vector or start == stop:
            yield from ((piece, None) for piece in read(start, stop))
            return
        from pyroaring import BitMap64

        deleted = self._deleted_rows()
        at, last = (
            bisect_left(range(self._stored.n_rows), row + 1, key=lambda r: r + 1 - deleted.rank(r))
            for row in (start, stop - 1)
        )
        for piece in read(at, last + 1):
            current = np.ones(length_of(piece), bool)
            here = deleted & BitMap64(range(at, at + len(current)))
            current[np.array(here.to_array(), np.int64) - at] = False
            at += len(current)
            if len(here) < len(current):
                yield piece, current if here else None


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
