"""Reading record batches of any size in small pieces, from IPC files and from tables in memory."""

from abc import abstractmethod
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from birchdisk.read import arrow
from birchdisk.read.arrow_part import MOST_KEPT_ROWS, ArrowPart
from birchdisk.read.part import PIECE_BYTES, RAGGED, VECTOR, Column, ColumnSpan, Piece
from birchdisk.text import KIB, MIB

READING_BYTES = 24 * MIB  # a few pieces, and Arrow's compute kernels if a column is cast
UNIT_BYTES = 64 * KIB  # a column's share of a piece, as it is converted


class BatchPart(ArrowPart):
    @abstractmethod
    def _batches(
        self, names: Sequence[str], start: int, stop: int
    ) -> Generator[pa.RecordBatch, None, None]:
        """Rows `start` to `stop` of these columns, in the batches that they are in."""

    def _pieces(
        self, names: Sequence[str], start: int, stop: int, n_rows: int | None = None
    ) -> Generator[pa.RecordBatch, None, None]:
        """`_batches`, cut to `n_rows`, or else to about PIECE_BYTES."""
        with closing(self._batches(names, start, stop)) as batches:
            for batch in batches:
                if n_rows:
                    yield from (batch.slice(at, n_rows) for at in range(0, len(batch), n_rows))
                else:
                    yield from cut_to_size(batch, PIECE_BYTES, MOST_KEPT_ROWS)

    def _before_peeking(self, name: str) -> None:
        """Raise BudgetError if a look at the column takes more memory than there is."""

    def _with_width(self, column: Column) -> Column:
        if column.kind != VECTOR or column.width:
            return column
        # The width comes from the first vectors. The scan checks the rest.
        self._before_peeking(column.name)
        for piece in self._pieces([column.name], 0, self.n_rows):
            if widths := arrow.vector_widths(piece.column(0)):
                kind = VECTOR if len(widths) == 1 else RAGGED
                return column._replace(kind=kind, width=max(widths))
        return column

    def read(self, spans: Sequence[ColumnSpan], start: int, stop: int) -> Iterator[Piece]:
        names, n_rows = [span.name for span in spans], self._rows_per_piece(spans)
        return self._as_numbers(spans, self._pieces(names, start, stop, n_rows))

    def read_kept(self, names: Sequence[str], start: int, stop: int) -> Iterator[list[pa.Array]]:
        for piece in self._pieces(names, start, stop):
            yield list(map(self._detached, piece.columns))

    def _detached(self, array: pa.Array) -> pa.Array:
        """A copy, since a slice would keep its whole batch in memory."""
        return pa.concat_arrays([arrow.to_plain(array)])

    def count_floats(self, name: str, memory_bytes: int) -> float:
        if self.kept_cost([name]).resident_bytes <= memory_bytes:
            for (values,) in self.read_kept([name], 0, self.n_rows):
                if n_floats := _count_floats(values):  # the first piece that has any will do
                    return n_floats / (len(values) - values.null_count or 1)
        return 0


def _count_floats(array: pa.Array) -> int:
    """The floats at any depth in an array that is no slice of a longer one."""
    array = arrow.storage(array)
    if isinstance(array, pa.StructArray):
        return sum(map(_count_floats, map(array.field, range(array.type.num_fields))))
    if isinstance(array.type, (*arrow.LISTS, pa.MapType)):
        return _count_floats(array.values)
    return len(array) - array.null_count if arrow.has_floats(array.type) else 0


def cut_to_size(batch: pa.RecordBatch, n_bytes: int, most_rows: int) -> Iterator[pa.RecordBatch]:
    """Slices that hold at most `n_bytes`, or one row, however unevenly the bytes fall."""

    def size_of(rows: slice) -> int:
        return sum(map(decoded_bytes, batch[rows].columns))

    return (batch[rows] for rows in slices_within(n_bytes, size_of, len(batch), most_rows))


def slices_within(
    n_bytes: int, size_of: Callable[[slice], int], n_rows: int, most_rows: int
) -> Iterator[slice]:
    """Cut rows into runs that measure at most `n_bytes`, or are one row. Every run is measured."""
    at, step = 0, most_rows
    while at < n_rows:
        rows = slice(at, min(at + step, n_rows))
        size, length = size_of(rows), rows.stop - at
        if size > n_bytes and length > 1:
            step = max(1, length * n_bytes // size * 3 // 4)
            continue
        yield rows
        at = rows.stop
        if 2 * size < n_bytes:
            step = min(2 * step, most_rows)


def decoded_bytes(array: pa.Array) -> int:
    """About what a slice takes as its `plain_type`. `nbytes` counts what slices share."""
    if not len(array):
        return 0
    if isinstance(array, pa.ExtensionArray):
        return decoded_bytes(array.storage)
    if isinstance(array, pa.DictionaryArray):
        positions = arrow.raw_values(array.indices)[arrow.validity(array)]
        return 8 * array.null_count + _bytes_at(array.dictionary, positions.astype(np.intp))
    if isinstance(array, pa.StringViewArray | pa.BinaryViewArray):
        return _bytes_at(array, np.arange(len(array)))
    if isinstance(array, pa.StructArray):
        return sum(decoded_bytes(array.field(i)) for i in range(array.type.num_fields))
    if isinstance(array.type, arrow.LISTS):
        starts, lengths = arrow.list_extents(array)
        return 8 * len(array) + decoded_bytes(array.values[starts.min() :][: lengths.sum()])
    return array.nbytes


def _bytes_at(values: pa.Array, positions: NDArray[np.intp]) -> int:
    """The bytes of the values at these positions, each as often as it is named."""
    if not len(positions):
        return 0
    if isinstance(values, pa.ExtensionArray):
        return _bytes_at(values.storage, positions)
    at = values.offset + positions
    if isinstance(values, pa.StringViewArray | pa.BinaryViewArray):
        # A view is four 32-bit numbers, of which the first is its length.
        lengths = np.frombuffer(values.buffers()[1], np.int32, 4 * int(at.max()) + 1)[4 * at]
        if values.null_count:
            lengths = lengths[arrow.validity(values)[positions]]
        return 8 * len(positions) + int(lengths.sum())
    if dtype := arrow.BYTES_OFFSETS.get(values.type):
        offsets = np.frombuffer(values.buffers()[1], dtype, int(at.max()) + 2)
        return 8 * len(positions) + int((offsets[at + 1] - offsets[at]).sum())
    if not (values.type.num_fields or isinstance(values, pa.DictionaryArray)):
        return len(positions) * decoded_bytes(values[:1])
    distinct, counts = (found.tolist() for found in np.unique(positions, return_counts=True))
    return sum(n * decoded_bytes(values[i : i + 1]) for i, n in zip(distinct, counts, strict=True))
