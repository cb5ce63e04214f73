"""Copying a file's values to a block's rows, and checking their range on the way."""

import numpy as np

from birchdisk.data.prepare.preparation import LARGEST_VALUE
from birchdisk.data.source import Copied
from birchdisk.kernels.constants import SQUARE_SIDE
from birchdisk.kernels.jit import COMPILING, kernel
from birchdisk.kernels.types import Row, Rows, WritableRow, WritableRows

if COMPILING:
    from birchdisk.kernels.squares import is_square_below, transpose_square


@kernel
def _transpose(
    columns: Rows, first_row: int, rows: WritableRows, position: int, limit: float
) -> int:
    """Copy columns into rows, and return whether every cell is below `limit` in size."""
    (n_columns, length), are_below = columns.shape, True
    for row in range(0, len(rows), SQUARE_SIDE):
        # The last squares overlap those before them, so that none is partial.
        i = min(row, len(rows) - SQUARE_SIDE)
        for column in range(0, n_columns, SQUARE_SIDE):
            j = min(column, n_columns - SQUARE_SIDE)
            source_at, target_at = j * length + first_row + i, i * rows.shape[1] + position + j
            are_below &= is_square_below(columns, source_at, limit)
            transpose_square(columns, source_at, rows, target_at)
    return int(are_below)


@kernel
def _copy(cells: Row, into: WritableRow, limit: float) -> int:
    """Copy cells, and return whether every one is below `limit` in size."""
    are_below, high = True, cells.dtype.type(limit)
    for at in range(len(cells)):
        into[at] = cell = cells[at]
        are_below &= abs(cell) < high
    return int(are_below)


def copy_to_rows(rows: Rows, position: int, values: np.ndarray, first_row: int) -> Copied:
    """Fill `rows`, from the column `position` on, with the rows of `values` from `first_row`.

    It does nothing unless `values` has whole rows, or many columns that lie one after another.
    """
    if values.dtype != rows.dtype:
        return Copied.NOTHING
    if values.flags.c_contiguous and values.shape[1] == rows.shape[1]:
        cells = values[first_row : first_row + len(rows)].reshape(-1)
        is_in_range = _copy(cells, rows.reshape(-1), LARGEST_VALUE)
    elif values.flags.f_contiguous and min(len(rows), values.shape[1]) >= SQUARE_SIDE:
        is_in_range = _transpose(values.T, first_row, rows, position, LARGEST_VALUE)
    else:
        return Copied.NOTHING
    return Copied.ALL_IN_RANGE if is_in_range else Copied.ALL
