"""The sums from which the means and deviations of the features follow."""

from birchdisk.kernels.jit import kernel
from birchdisk.kernels.types import Floats, Rows


@kernel
def add_offsets(rows: Rows, anchor: Floats, sums: Floats, squares: Floats) -> None:
    """Add up each column's offsets from `anchor`, and their squares."""
    for i in range(len(rows)):
        for axis in range(rows.shape[1]):
            offset = rows[i, axis] - anchor[axis]
            sums[axis] += offset
            squares[axis] += offset * offset
