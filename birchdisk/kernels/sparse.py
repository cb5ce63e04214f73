"""Products and hashes of compressed sparse rows: row i has the cells `starts[i]` to `starts[i+1]`.

`slots` has each column's line in a table, or -1 for a column that has none.
"""

import numpy as np

from birchdisk.kernels.jit import kernel
from birchdisk.kernels.ledger import _GOLDEN, _mixed
from birchdisk.kernels.types import Floats, Ids, Indices, SingleTable, Table


@kernel
def merge_repeats(starts: Indices, columns: Ids, values: Floats, places: Ids) -> None:
    """Add up a row's cells in the same column into the first, and leave zeros in the others.

    `places` is scratch with an item for each column, and may hold any numbers.
    """
    for row in range(len(starts) - 1):
        for at in range(starts[row], starts[row + 1]):
            column = np.uint32(columns[at])
            first = places[column]
            if starts[row] <= first < at and columns[first] == columns[at]:
                values[first] += values[at]
                values[at] = 0.0
            else:
                places[column] = at


@kernel
def multiply(
    starts: Indices, columns: Ids, values: Floats, slots: Ids, table: SingleTable, sums: Table
) -> None:
    """Add rows @ table to `sums`. A missing cell spoils its row, whatever its column."""
    for row in range(len(starts) - 1):
        total = sums[row]
        for at in range(starts[row], starts[row + 1]):
            slot, value = slots[np.uint32(columns[at])], values[at]
            if not abs(value) < np.inf:
                total[:] = np.nan
            elif slot >= 0 and value != 0:
                line = table[np.uint32(slot)]
                for axis in range(len(total)):
                    total[axis] += value * line[axis]


@kernel
def multiply_transposed(
    starts: Indices, columns: Ids, values: Floats, slots: Ids, table: Table, sums: Table
) -> None:
    """Add rows.T @ table to `sums`."""
    for row in range(len(starts) - 1):
        line = table[row]
        for at in range(starts[row], starts[row + 1]):
            slot, value = slots[np.uint32(columns[at])], values[at]
            if slot >= 0 and value != 0:
                total = sums[np.uint32(slot)]
                for axis in range(len(line)):
                    total[axis] += value * line[axis]


@kernel
def hash_cells(starts: Indices, columns: Ids, values: Floats, hashes: Indices) -> None:
    """Hash each row, whatever its cells' order and its stored zeros. Results keep these hashes."""
    for row in range(len(starts) - 1):
        total = _GOLDEN
        for at in range(starts[row], starts[row + 1]):
            value = values[at]
            if value != 0:
                bits = np.float64(value).view(np.uint64) if value == value else np.uint64(1)
                total += _mixed(bits ^ _mixed(np.uint64(columns[at]) + _GOLDEN))
        hashes[row] = np.int64(total)
