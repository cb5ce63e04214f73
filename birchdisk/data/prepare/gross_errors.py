"""Finding gross errors: the few cells that lie far beyond all others."""

import numpy as np

from birchdisk.data.arrays import Flags, Floats

# More far cells than this share are a group of the data. A short column may still have two.
_MAX_SHARE, _FEW_CELLS, _MAX_SHARE_OF_FEW = 0.02, 2, 0.1
# The tail of a skewed column is gradual: a cell is seldom this many times as far out as the next.
_GAP_RATIO = 5
# A normal column has no cell beyond 5 times its 99th percentile, and an exponential hardly any.
_TAIL_QUANTILE, _TAIL_RATIO = 0.99, 5


def gross_errors(values: Floats) -> Flags:
    """Flag the cells that lie beyond a wide gap, or far beyond the tail of the rest.

    Cells at the median are not ranked, so a flag or a column of mostly zeros keeps its other cells.
    """
    n = len(values)
    offsets = np.abs(values - np.sort(values)[(n - 1) // 2])  # quicker than NumPy's median
    most = max(_MAX_SHARE * n, min(_FEW_CELLS, _MAX_SHARE_OF_FEW * n))
    ranked = np.sort(offsets[offsets > 0])
    if not len(ranked):
        return offsets > 0
    first = len(ranked) - min(int(most), len(ranked) // 2)
    if len(gaps := np.flatnonzero(ranked[first:] > _GAP_RATIO * ranked[first - 1 : -1])):
        ranked = ranked[: first + gaps[0]]
    return offsets > min(ranked[-1], _TAIL_RATIO * ranked[int(_TAIL_QUANTILE * len(ranked))])
