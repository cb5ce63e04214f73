"""Reading record batches of any size in small pieces, from IPC files and from tables in memory."""

from abc import abstractmethod
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing

import pyarrow as pa

from birchdisk.read.arrow.part import MAX_KEPT_ROWS, ArrowPart, with_first_width
from birchdisk.read.arrow.sizes import cut_to_size
from birchdisk.read.arrow.to_numpy import to_plain
from birchdisk.read.part import PIECE_BYTES, VECTOR, Column, ColumnSpan, Piece, decoding
from birchdisk.text import KIB, MIB

READING_BYTES = 24 * MIB  # a few pieces, and Arrow's compute kernels if a column is cast
UNIT_BYTES = 64 * KIB  # a column's share of a piece, as it is converted


class BatchPart(ArrowPart):
    """A part that is made of whole record batches. A subclass gives `_batches`."""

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
                    yield from cut_to_size(batch, PIECE_BYTES, MAX_KEPT_ROWS)

    def _require_room_for(self, name: str) -> None:
        """Raise BudgetError if reading the column takes more memory than there is."""

    def _with_width(self, column: Column) -> Column:
        if column.kind != VECTOR or column.width:
            return column
        self._require_room_for(column.name)
        return with_first_width(column, self._pieces([column.name], 0, self.n_rows))

    def read(self, spans: Sequence[ColumnSpan], start: int, stop: int) -> Iterator[Piece]:
        names, n_rows = [span.name for span in spans], self._rows_per_piece(spans)
        with decoding(self.file):
            yield from self._as_numbers(spans, self._pieces(names, start, stop, n_rows))

    def read_kept(self, names: Sequence[str], start: int, stop: int) -> Iterator[list[pa.Array]]:
        with decoding(self.file):
            for piece in self._pieces(names, start, stop):
                yield list(map(self._detached, piece.columns))

    def _detached(self, array: pa.Array) -> pa.Array:
        """A copy, since a slice would keep its whole batch in memory."""
        return pa.concat_arrays([to_plain(array)])
