"""From a file's columns to a block's rows, several times as fast as NumPy or Arrow do it."""

import numpy as np

from birchdisk.data.prepare.preparation import LARGEST_VALUE
from birchdisk.data.source import Copied
from birchdisk.kernels.constants import SQUARE_SIDE
from birchdisk.kernels.jit import COMPILING, kernel
from birchdisk.kernels.types import Rows, WritableRows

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


def copy_transposing(rows: Rows, position: int, values: np.ndarray, first_row: int) -> Copied:
    """Fill `rows`, from the column `position` on, with the rows of `values` from `first_row`.

    It does nothing unless `values` lies column by column and suits the kernel.
    """
    suits = values.flags.f_contiguous and values.dtype == rows.dtype
    if not suits or min(len(rows), values.shape[1]) < SQUARE_SIDE:
        return Copied.NOTHING
    is_in_range = _transpose(values.T, first_row, rows, position, LARGEST_VALUE)
    return Copied.ALL_IN_RANGE if is_in_range else Copied.ALL
