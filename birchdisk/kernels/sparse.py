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
) -> tuple[int, int]:
    """Add rows @ table to `sums`. Returns how many cells are not zero, and how many had no line.

    A missing cell spoils its row, whatever its column.
    Four lines are added at once, which is twice as fast: their waits for memory overlap.
    """
    n_cells = n_unknown = 0
    for row in range(len(starts) - 1):
        total, n_waiting, last = sums[row], 0, starts[row + 1] - 1
        slot_0 = slot_1 = slot_2 = slot_3 = np.uint32(0)
        value_0 = value_1 = value_2 = value_3 = 0.0
        for at in range(starts[row], last + 1):
            slot, value = slots[np.uint32(columns[at])], values[at]
            n_cells += value != 0
            n_unknown += value != 0 and slot < 0
            if value != value:
                total[:] = np.nan
            elif slot >= 0 and value != 0:
                slot_0, slot_1, slot_2, slot_3 = np.uint32(slot), slot_0, slot_1, slot_2
                value_0, value_1, value_2, value_3 = value, value_0, value_1, value_2
                n_waiting += 1
            if n_waiting == 4 or (n_waiting and at == last):
                for axis in range(len(total)):
                    pair = value_0 * table[slot_0, axis] + value_1 * table[slot_1, axis]
                    total[axis] += (
                        pair + value_2 * table[slot_2, axis] + value_3 * table[slot_3, axis]
                    )
                value_0 = value_1 = value_2 = value_3 = 0.0
                n_waiting = 0
    return n_cells, n_unknown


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
