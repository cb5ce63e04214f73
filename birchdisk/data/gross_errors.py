"""Finding the cells that are no measurements: sentinels for "unknown", and gross errors."""

import re

import numpy as np

from birchdisk.data.arrays import Flags, Floats, Indices

# More far cells than this share are a group of the data. A short column may still have two.
_MOST_SHARE, _FEW_CELLS, _MOST_SHARE_OF_FEW = 0.02, 2, 0.1
# The tail of a skewed column is gradual: a cell is seldom this many times as far out as the next.
_GAP_RATIO = 5
# A normal column has no cell beyond 5 times its 99th percentile, and an exponential hardly any.
_TAIL_QUANTILE, _TAIL_RATIO = 0.99, 5
# -1, nines, the limits of 16 and 32 bits, and the huge fill values of floats.
_SENTINEL = re.compile(
    r"-[19]|-?(99+(\.9+)?|3276[78]|65535|214748364[78]|4294967295|.*e\+(?!1)\d+)"
)
_SENTINEL_GAP = 3  # times the range of the other cells
_SHORT_SCALE = 5  # values, such as -1 to 3, any of which may be a true one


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
    is_lone_negative = distinct[0] < 0 <= rest[0]
    if distinct[0] == -1 and rest[0] == 0:
        is_lone_negative = _is_no_step(counts)
    return (
        float(distinct[0])
        if low and (is_lone_negative or rest[0] - distinct[0] > reach)
        else np.nan,
        float(distinct[-1]) if high and distinct[-1] - rest[-1] > reach else np.nan,
    )


def _is_no_step(counts: Indices) -> bool:
    """Whether -1 does not go on from the values 0, 1 and so on. `counts` has the rows of each.

    That is so if it is a spike, or if the others pile up at 0 as at a floor.
    """
    at_minus_one, at_zero, above = counts[0], counts[1], counts[2:].max()
    is_floor = at_zero > max(2 * at_minus_one, 1.2 * above)
    is_spike = at_minus_one > 2 * at_zero + 2
    return bool(len(counts) > _SHORT_SCALE and (is_spike or is_floor))


def _is_usual_sentinel(value: float) -> bool:
    digits = 7 if value % 1 else 10  # single precision has no more of -999.9
    return _SENTINEL.fullmatch(f"{value:.{digits}g}") is not None


def gross_errors(values: Floats) -> Flags:
    """Flag the cells that lie beyond a wide gap, or far beyond the tail of the rest.

    Cells at the median are not ranked, so a flag or a column of mostly zeros keeps its other cells.
    """
    n = len(values)
    offsets = np.abs(values - np.sort(values)[(n - 1) // 2])  # quicker than NumPy's median
    most = max(_MOST_SHARE * n, min(_FEW_CELLS, _MOST_SHARE_OF_FEW * n))
    ranked = np.sort(offsets[offsets > 0])
    if not len(ranked):
        return offsets > 0
    first = len(ranked) - min(int(most), len(ranked) // 2)
    if len(gaps := np.flatnonzero(ranked[first:] > _GAP_RATIO * ranked[first - 1 : -1])):
        ranked = ranked[: first + gaps[0]]
    return offsets > min(ranked[-1], _TAIL_RATIO * ranked[int(_TAIL_QUANTILE * len(ranked))])
