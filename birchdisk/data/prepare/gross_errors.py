"""Finding the cells that are no measurements: sentinels for "unknown", and gross errors."""

import re

import numpy as np

from birchdisk.data.arrays import Flags, Floats

# More far cells than this share are a group of the data. A short column may still have two.
_MAX_SHARE, _FEW_CELLS, _MAX_SHARE_OF_FEW = 0.02, 2, 0.1
# The tail of a skewed column is gradual: a cell is seldom this many times as far out as the next.
_GAP_RATIO = 5
# A normal column has no cell beyond 5 times its 99th percentile, and an exponential hardly any.
_TAIL_QUANTILE, _TAIL_RATIO = 0.99, 5
# -1, nines, the limits of 16 and 32 bits, and the huge fill values of floats.
_SENTINEL = re.compile(
    r"-[19]|-?(99+(\.9+)?|3276[78]|65535|214748364[78]|4294967295|.*e\+(?!1)\d+)"
)
_SENTINEL_GAP = 3  # times the range of the other cells


def sentinels(values: Floats) -> tuple[float, float]:
    """The least and the largest value if they stand for "unknown", or else NaN.

    A sentinel is a usual one, such as 999, that repeats, and that no measurement comes near.
    """
    distinct, counts = np.unique(values, return_counts=True)
    low, high = (
        2 <= int(counts[at]) <= len(values) / 2 and _is_usual_sentinel(distinct[at])
        for at in (0, -1)
    )
    rest = distinct[low : len(distinct) - high]
    if len(rest) < 2:
        return np.nan, np.nan
    reach = _SENTINEL_GAP * (rest[-1] - rest[0])
    # Next to 0, -1 may well be a true value.
    is_lone_negative = distinct[0] < 0 <= rest[0] and rest[0] - distinct[0] > 1
    return (
        float(distinct[0])
        if low and (is_lone_negative or rest[0] - distinct[0] > reach)
        else np.nan,
        float(distinct[-1]) if high and distinct[-1] - rest[-1] > reach else np.nan,
    )


def _is_usual_sentinel(value: float) -> bool:
    digits = 7 if value % 1 else 10  # single precision has no more of -999.9
    return _SENTINEL.fullmatch(f"{value:.{digits}g}") is not None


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
