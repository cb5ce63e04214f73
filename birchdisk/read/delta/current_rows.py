"""Reading a Parquet file without the rows that a Delta table's deletion vector lists."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from itertools import repeat
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from birchdisk.errors import InputError
from birchdisk.read import arrow
from birchdisk.read.arrow.part import with_first_width
from birchdisk.read.arrow.schemas import shared
from birchdisk.read.delta.deletion_vectors import read_deleted_rows
from birchdisk.read.delta.table import logged_path
from birchdisk.read.finding.discovery import FoundFile
from birchdisk.read.parquet import ParquetPart
from birchdisk.read.part import PIECE_BYTES, RAGGED, VECTOR, Column, ColumnSpan, KeptCost, ReadCost
from birchdisk.text import MIB

if TYPE_CHECKING:
    from pyroaring import BitMap64

_FILTER_BYTES = 12 * MIB + 8 * PIECE_BYTES  # Arrow's compute kernels, and a piece's copy and mask


class CurrentRows(ParquetPart):
    """Rows are dropped as they are decoded, so nothing in a deleted one can stop a run."""

    def __init__(self, file: FoundFile, table_root: str, memory_bytes: int) -> None:
        super().__init__(file, memory_bytes)
        assert file.deletion_vector
        self._root, self._vector = table_root, file.deletion_vector
        self._deleting_bytes = 4 * self._vector.n_bytes + _FILTER_BYTES  # as stored and as parsed
        self._takes_plain_pages = False
        self.n_rows -= len(self._deleted_rows())
        self.columns = shared(tuple(map(self._with_current_width, self.columns)))

    def _deleted_rows(self) -> "BitMap64":
        vector = self._vector
        try:
            is_inline = vector.storage_type == "i"
            location = None if is_inline else logged_path(self._root, vector.uri)
            deleted = read_deleted_rows(vector, location)
            if deleted and deleted.max() >= self._first_rows[-1]:
                raise ValueError("it lists a row that the file lacks")
        except InputError:
            raise
        except (FileNotFoundError, ValueError) as error:
            raise InputError(
                f"The deletion vector of {self.file.path} cannot be read ({error}), so its current "
                "rows are not known. Restore the vector, or an earlier version of the table."
            ) from error
        return deleted

    def _with_current_width(self, column: Column) -> Column:
        """A column of lists with the width of its first current ones. The footer counts all."""
        if column.kind not in (VECTOR, RAGGED) or arrow.column_of("", column.type).width:
            return column
        span = ColumnSpan(column.name, 0, max(column.width, 1), 0)
        if self.cost([[span]]).total_bytes() > self._spare_bytes:  # the plan would refuse it
            return column
        lengths = repeat(self._rows_per_piece([span]))
        with self._open() as parquet:
            batches = self._batches(parquet, [span.name], 0, self.n_rows, lambda _: lengths)
            return with_first_width(column, batches)

    def boundaries(self) -> Sequence[int]:
        deleted = self._deleted_rows()
        rows = {row - deleted.range_cardinality(0, row) for row in self._first_rows}
        return sorted(rows - {self.n_rows})

    def cost(self, units: Sequence[Sequence[ColumnSpan]], quick: bool = False) -> ReadCost:
        cost = super().cost(units, quick)
        return cost._replace(fixed_bytes=cost.fixed_bytes + self._deleting_bytes)

    def kept_cost(self, names: Sequence[str]) -> KeptCost:
        cost = super().kept_cost(names)
        more_bytes = self._deleting_bytes + cost.excess_bytes
        return cost._replace(resident_bytes=cost.resident_bytes + more_bytes)

    def _batches(
        self,
        parquet: pq.ParquetFile,
        names: Sequence[str],
        start: int,
        stop: int,
        lengths_in: Callable[[int], Iterator[int]],
    ) -> Iterator[pa.RecordBatch]:
        from pyroaring import BitMap64

        if start == stop:
            return
        deleted, stored_rows = self._deleted_rows(), range(self._first_rows[-1])
        at, last = (
            bisect_left(stored_rows, row + 1, key=lambda r: r + 1 - deleted.rank(r))
            for row in (start, stop - 1)
        )
        for batch in super()._batches(parquet, names, at, last + 1, lengths_in):
            is_current = np.ones(len(batch), bool)
            here = deleted & BitMap64(range(at, at + len(batch)))
            is_current[np.array(here.to_array(), np.int64) - at] = False
            at += len(batch)
            if len(here) < len(batch):
                yield batch.filter(arrow.from_numpy(is_current)) if here else batch
