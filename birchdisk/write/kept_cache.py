"""The kept columns of the example rows, caught on their way to the labels to spare a third read."""

from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np
import pyarrow as pa

from birchdisk.data.arrays import Indices
from birchdisk.read import InputSource
from birchdisk.text import KIB, MIB

MAX_HELD_BYTES = 2 * MIB
_ARRAY_BYTES = KIB // 2  # what an array of one value takes besides


def held_bytes(arrays: Sequence[pa.Array]) -> int:
    return sum(_ARRAY_BYTES + array.get_total_buffer_size() for array in arrays)


class KeptCache:
    """It may lack rows: those before a resumed scan, and those for which it had no room."""

    def __init__(self) -> None:
        self.wanted: Indices = np.empty(0, np.int64)  # ascending; replaced whole, by another thread
        self._held: dict[int, list[pa.Array]] = {}
        self._n_bytes = 0

    def offer(self, first_row: int, arrays: Sequence[pa.Array]) -> None:
        wanted = self.wanted
        rows = wanted[slice(*np.searchsorted(wanted, [first_row, first_row + len(arrays[0])]))]
        if len(rows) and self._n_bytes > MAX_HELD_BYTES // 2:
            self._keep_only(wanted)
        for row in rows.tolist():
            if self._n_bytes < MAX_HELD_BYTES:
                self._hold(row, [pa.concat_arrays([a.slice(row - first_row, 1)]) for a in arrays])

    def absorb(self, other: Self, wanted: Indices) -> None:
        self._keep_only(wanted)
        for row in other._held.keys() & wanted.tolist():
            self._hold(row, other._held[row])

    def values(self, rows: Sequence[int], source: InputSource) -> Iterator[list[pa.Array]]:
        """For each of `rows`, which ascend. What was not caught is read from the input again."""
        read = source.kept_columns.each_of([row for row in rows if row not in self._held])
        return (self._held.get(row) or next(read) for row in rows)

    def _hold(self, row: int, arrays: list[pa.Array]) -> None:
        if self._n_bytes + (n_bytes := held_bytes(arrays)) <= MAX_HELD_BYTES:
            self._held[row] = arrays
            self._n_bytes += n_bytes

    def _keep_only(self, wanted: Indices) -> None:
        for row in self._held.keys() - wanted.tolist():
            self._n_bytes -= held_bytes(self._held.pop(row))
