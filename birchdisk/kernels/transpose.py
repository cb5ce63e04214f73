"""From a file's columns to a block's rows, several times as fast as NumPy or Arrow do it."""

import numpy as np

from birchdisk.data.arrays import Rows
from birchdisk.data.preparation import LARGEST_VALUE
from birchdisk.data.source import Copied
from birchdisk.kernels import types
from birchdisk.kernels.jit import COMPILING, FLOAT, INT, ROW_TYPES, TABLE, kernel

if COMPILING:
    from birchdisk.kernels.squares import is_square_below, transpose_square

_SIDE = 8  # as in `squares`, which only a compiler can import


@kernel(
    (ROW_TYPES[0], INT, types.float32[:, ::1], INT, FLOAT), (ROW_TYPES[1], INT, TABLE, INT, FLOAT)
)
def _transpose(columns: Rows, first_row: int, rows: Rows, position: int, limit: float) -> int:
    """Returns whether every cell is below `limit` in size, which costs nothing while it is here."""
    (n_columns, length), are_below = columns.shape, True
    for row in range(0, len(rows), _SIDE):
        # The last squares overlap those before them, so that none is partial.
        i = min(row, len(rows) - _SIDE)
        for column in range(0, n_columns, _SIDE):
            j = min(column, n_columns - _SIDE)
            source_at, target_at = j * length + first_row + i, i * rows.shape[1] + position + j
            are_below &= is_square_below(columns, source_at, limit)
            transpose_square(columns, source_at, rows, target_at)
    return int(are_below)


def copy_transposing(rows: Rows, position: int, values: np.ndarray, first_row: int) -> Copied:
    """Fill `rows`, from the column `position` on, with the rows of `values` from `first_row`.

    It does nothing unless `values` lies column by column and suits the kernel.
    """
    suits = values.flags.f_contiguous and values.dtype == rows.dtype
    if not suits or min(len(rows), values.shape[1]) < _SIDE:
        return Copied.NOTHING
    is_in_range = _transpose(values.T, first_row, rows, position, LARGEST_VALUE)
    return Copied.ALL_IN_RANGE if is_in_range else Copied.ALL
