"""From a file's columns to a block's rows, several times as fast as NumPy or Arrow do it."""

import numpy as np

from birchdisk.data.arrays import Rows
from birchdisk.kernels import types
from birchdisk.kernels.jit import COMPILING, INT, ROW_TYPES, TABLE, kernel

if COMPILING:
    from birchdisk.kernels.intrinsics import transpose_square

_TILE = 8


@kernel((ROW_TYPES[0], INT, types.float32[:, ::1], INT), (ROW_TYPES[1], INT, TABLE, INT))
def _transpose(columns: Rows, first_row: int, rows: Rows, position: int) -> None:
    n_columns, length = columns.shape
    for row in range(0, len(rows), _TILE):
        # The last tiles overlap those before them, so that none is partial.
        i = min(row, len(rows) - _TILE)
        for column in range(0, n_columns, _TILE):
            j = min(column, n_columns - _TILE)
            target_at = i * rows.shape[1] + position + j
            transpose_square(columns, j * length + first_row + i, rows, target_at, _TILE)


def copy_transposing(rows: Rows, position: int, values: np.ndarray, first_row: int) -> bool:
    """Fill `rows`, from the column `position` on, with the rows of `values` from `first_row`.

    Returns False, having done nothing, unless `values` lies column by column and suits the kernel.
    """
    suits = values.flags.f_contiguous and values.dtype == rows.dtype
    if suits := suits and min(len(rows), values.shape[1]) >= _TILE:
        _transpose(values.T, first_row, rows, position)
    return suits
