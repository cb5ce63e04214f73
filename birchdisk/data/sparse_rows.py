"""A few rows in compressed sparse row (CSR) form. SciPy's would cost a run its import."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from birchdisk.data.arrays import Floats, Ids, Indices

PIECE_CELLS, PIECE_ROWS = 2**18, 2**12  # the most in a piece, unless one row has more cells
CELL_BYTES = 96  # for each cell of a piece: as stored, read ahead, weighted and multiplied


@dataclass(frozen=True)
class SparseRows:
    starts: Indices  # where each row's cells begin, from 0 on, and then their number
    columns: Ids  # in any order, and they may repeat within a row
    values: NDArray[Any]  # of any real type
    width: int

    @classmethod
    def checked(cls, counts: Indices, columns: Any, values: Any, width: int) -> Self:
        """Rows with `counts` cells each. Kernels trust them, so damage raises ValueError."""
        if counts.min(initial=0) < 0 or not counts.sum() == len(columns) == len(values):
            raise ValueError("the rows of a sparse matrix do not fit its values")
        require_within(columns, width)
        return cls(
            np.r_[0, np.cumsum(counts)],
            np.require(columns, np.int32, ["C", "A", "W"]),
            values,
            width,
        )

    @classmethod
    def of_dense(cls, rows: NDArray[Any]) -> Self:
        n_rows, width = rows.shape
        columns = np.tile(np.arange(width, dtype=np.int32), n_rows)
        return cls(np.arange(n_rows + 1) * width, columns, rows.reshape(-1), width)

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __getitem__(self, rows: slice) -> Self:
        starts = self.starts[rows.start : min(rows.stop, len(self)) + 1]
        cells = slice(starts[0], starts[-1])
        return type(self)(starts - starts[0], self.columns[cells], self.values[cells], self.width)

    @property
    def counts(self) -> Indices:
        return np.diff(self.starts)

    @property
    def arrays(self) -> tuple[Indices, Ids, NDArray[Any]]:
        return self.starts, self.columns, self.values

    @property
    def has_counts(self) -> bool:
        """Whether no value is negative or has a fraction."""
        if self.values.dtype.kind != "f":
            return bool(self.values.min(initial=0) >= 0)
        return not ((self.values < 0) | (self.values > np.floor(self.values))).any()

    def take(self, rows: Indices) -> Self:
        counts = self.counts[rows]
        starts = np.r_[0, np.cumsum(counts)]
        cells = np.repeat(self.starts[rows] - starts[:-1], counts) + np.arange(starts[-1])
        return type(self)(starts, self.columns[cells], self.values[cells], self.width)

    def row_sums(self, values: Floats) -> Floats:
        """Add up a value for each cell, by row."""
        sums, filled = np.zeros(len(self)), self.counts > 0
        sums[filled] = np.add.reduceat(values, self.starts[:-1][filled])
        return sums

    def dense(self) -> Floats:
        cells = np.repeat(np.arange(len(self)) * self.width, self.counts) + self.columns
        rows = np.bincount(cells, self.values.astype(np.float64), len(self) * self.width)
        return rows.astype(np.float64, copy=False).reshape(len(self), self.width)


def require_within(indices: NDArray[Any], size: int) -> None:
    if len(indices) and not (indices.min() >= 0 and indices.max() < size):
        raise ValueError("the indices of a sparse vector or matrix do not fit its size")


def runs_of(starts: Indices, most_cells: int, most_rows: int) -> list[slice]:
    """Cut rows, whose cells begin at `starts`, into runs. A longer row is a run by itself."""
    runs, first = [], 0
    while first < len(starts) - 1:
        end = int(np.searchsorted(starts, starts[first] + most_cells, "right")) - 1
        runs.append(slice(first, min(max(end, first + 1), first + most_rows)))
        first = runs[-1].stop
    return runs
