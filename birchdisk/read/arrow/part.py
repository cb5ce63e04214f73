"""What all parts share whose rows come as Arrow record batches: Parquet, IPC files and tables."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa

from birchdisk.read.arrow.datatypes import TENSOR_TYPES
from birchdisk.read.arrow.schemas import Fields, as_geometry, shared
from birchdisk.read.arrow.to_numpy import RaggedError, to_matrix, vector_widths
from birchdisk.read.part import (
    INDEX,
    PARTITION,
    PIECE_BYTES,
    RAGGED,
    VECTOR,
    Column,
    ColumnSpan,
    Part,
    Piece,
    PlacedValues,
)

PARTITIONS_KEY = b"birchdisk.partitions"  # in a schema's metadata: a JSON list of columns
FEWEST_ROWS = 2048  # of scalars in a piece: each column of a piece costs a few microseconds
MAX_KEPT_ROWS = 16384  # in a piece of kept columns
_MAX_LISTS = 16384  # in a piece: each has offsets and a length besides its values
_FEWEST_TENSOR_COLUMNS = 8  # with fewer columns, copying each into the block is quickest


def suits_a_tensor(spans: Sequence[ColumnSpan]) -> bool:
    """Whether these are many columns, side by side in a block."""
    return len(spans) >= _FEWEST_TENSOR_COLUMNS and all(
        span.position == spans[0].position + offset for offset, span in enumerate(spans)
    )


def _geometry_columns(geo: bytes) -> list[str]:
    """Those that GeoParquet's metadata lists. Other writers may use its key for other things."""
    with suppress(ValueError, LookupError, TypeError):
        return list(json.loads(geo)["columns"])
    return []


def with_first_width(column: Column, batches: Iterable[pa.RecordBatch]) -> Column:
    """A column of lists, with the width of the first in its `batches`. The scan checks the rest."""
    widths = next(filter(None, (vector_widths(batch.column(0)) for batch in batches)), {0})
    return column._replace(kind=VECTOR if len(widths) == 1 else RAGGED, width=max(widths))


class ArrowPart(Part):
    """A part with an Arrow schema, which it shares with all files of the same columns."""

    _first_rows: Sequence[int]  # of each batch or row group, and then `n_rows`

    def _set_columns(self, schema: pa.Schema, complete: Callable[[Column], Column]) -> None:
        """Set the columns from a schema and its metadata. `complete` adds what those lack."""
        self.n_rows, self.fields = self._first_rows[-1], shared(Fields(schema))
        metadata = schema.metadata or {}
        pandas = json.loads(metadata.get(b"pandas", b"{}"))
        indexes, stored = pandas.get("index_columns", []), pandas.get("columns", [])
        categoricals = {c.get("name") for c in stored if c.get("pandas_type") == "categorical"}
        roles = dict.fromkeys(json.loads(metadata.get(PARTITIONS_KEY, b"[]")), PARTITION)
        roles |= {index: INDEX for index in indexes if isinstance(index, str)}
        geometries = _geometry_columns(metadata.get(b"geo", b"{}"))
        columns = []
        for column in map(complete, self.fields.columns):
            name = column.name
            if name in roles or name in categoricals:
                role, is_categorical = roles.get(name, ""), name in categoricals
                column = column._replace(role=role, is_categorical=is_categorical)
            columns.append(as_geometry(column) if name in geometries else column)
        self.range_indexes = ranges = {}
        for index in indexes:
            if isinstance(index, dict) and index.get("kind") == "range":
                values = range(index["start"], index["stop"], index["step"])
                name = str(index["name"] or "__index_level_0__")
                only_numbers_rows = not index["name"] and values == range(self.n_rows)
                is_free = name not in self.fields.positions
                if not only_numbers_rows and len(values) == self.n_rows and is_free:
                    ranges[name] = values
        columns += [Column(name, pa.int64(), "a pandas range index", role=INDEX) for name in ranges]
        self.columns = shared(tuple(columns))

    def boundaries(self) -> Sequence[int]:
        return sorted(set(self._first_rows) - {self.n_rows})

    def _rows_per_piece(self, spans: Sequence[ColumnSpan]) -> int:
        itemsizes = {column.name: column.itemsize for column in self.columns}
        n_rows = max(1, PIECE_BYTES // sum(span.width * itemsizes[span.name] for span in spans))
        are_scalars = all(span.width == 1 for span in spans)
        return max(n_rows, FEWEST_ROWS) if are_scalars else min(n_rows, _MAX_LISTS)

    def _as_numbers(
        self, spans: Sequence[ColumnSpan], batches: Iterable[pa.RecordBatch]
    ) -> Iterator[Piece]:
        """A piece for each of `batches`, which have a column for each span."""
        at_once = None
        for batch in batches:
            if at_once is None:
                at_once = suits_a_tensor(spans) and set(batch.schema.types) <= TENSOR_TYPES
            if at_once:  # a call for each column would hand the GIL to and fro every time
                tensor = batch.to_tensor(null_to_nan=True, row_major=False)
                yield [PlacedValues(spans[0].position, np.asarray(tensor))]
            else:
                yield list(map(self._placed, spans, batch.columns))

    def _placed(self, span: ColumnSpan, array: pa.Array) -> PlacedValues:
        try:
            return PlacedValues(span.position, to_matrix(array, span.width))
        except RaggedError as error:
            raise error.explained(span.name, self.file.path, span.width) from None
