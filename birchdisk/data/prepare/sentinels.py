"""Telling a sentinel, which stands for "unknown", from a true value such as a price of 999."""

import math
import re

import numpy as np

from birchdisk.data.arrays import Flags, Floats, Rows
from birchdisk.data.prepare.preparation import LARGEST_VALUE

_GAP = 3  # times the range of the column's other values
# No amount is written as -1, as minus nines, as the limit of an integer type, or as a huge float.
_NO_AMOUNT = re.compile(r"-1|-9+(\.9+)?|-?(3276[78]|65535|214748364[78]|4294967295|.*e\+(?!1)\d+)")
_NINES = re.compile(r"99+(\.9+)?")
_MAX_PRICE_POINTS = 20  # more distinct values are measurements
# A window has a few rows at least. It must be far above chance, since very many are tried.
_MIN_WINDOW, _STANDARD_ERRORS = 8, 5


def sentinels_and_tiers(rows: Rows) -> tuple[Floats, Floats]:
    """For each column, its least and its largest value if they are sentinels, or tiers, or NaN.

    Both are written as a mark, repeat, and lie beyond a gap. A tier is a true amount, as 999 can
    be: it is one of a few prices, or another measurement tells its rows apart.
    """
    marks = np.array([*map(_isolated_ends, rows.T)]).reshape(-1, 2)
    others = np.where((rows == marks[:, 0]) | (rows == marks[:, 1]), np.nan, rows)
    is_tier = np.zeros(marks.shape, bool)
    for axis, end in np.argwhere(~np.isnan(marks)):
        has_it = rows[:, axis] == marks[axis, end]
        is_tier[axis, end] = _is_written(_NINES, marks[axis, end]) and (
            _is_price_list(others[:, axis]) or any(_tells(cells, has_it) for cells in others.T)
        )
    return np.where(is_tier, np.nan, marks), np.where(is_tier, marks, np.nan)


def _isolated_ends(cells: Rows) -> tuple[float, float]:
    """The least and the largest value, each if it repeats in a minority of rows beyond a gap."""
    distinct, counts = np.unique(
        cells[np.abs(cells) <= np.float64(LARGEST_VALUE)], return_counts=True
    )
    if len(distinct) < 3:
        return np.nan, np.nan
    low, high = (
        2 <= int(counts[at]) <= int(counts.sum()) / 2
        and any(_is_written(form, distinct[at]) for form in (_NO_AMOUNT, _NINES))
        for at in (0, -1)
    )
    if len(rest := distinct[low : len(distinct) - high].astype(np.float64)) < 2:
        return np.nan, np.nan
    reach, least, largest = _GAP * np.ptp(rest), float(distinct[0]), float(distinct[-1])
    # A sign is a gap too. Next to 0, however, -1 may well be a true value.
    is_lone_negative = least < 0 <= rest[0] and rest[0] - least > 1
    return (
        least if low and (is_lone_negative or rest[0] - least > reach) else np.nan,
        largest if high and largest - rest[-1] > reach else np.nan,
    )


def _is_written(form: re.Pattern[str], value: float) -> bool:
    digits = 7 if value % 1 else 10  # single precision has no more of -999.9
    return form.fullmatch(f"{value:.{digits}g}") is not None


def _is_price_list(cells: Rows) -> bool:
    """Whether a few values repeat, and are not the steps of a scale, as ratings or decades are."""
    levels = np.unique(values := cells[np.isfinite(cells)])
    steps = levels / (step := np.diff(levels).min())
    fills_steps = np.allclose(steps, steps.round()) and np.ptp(steps) < 2 * len(levels) - 1
    is_scale = fills_steps and (step <= 1 or len(levels) > 3)
    return len(levels) <= min(_MAX_PRICE_POINTS, len(values) / 2) and not is_scale


def _tells(cells: Rows, has_it: Flags) -> bool:
    """Whether in some range of these cells most rows have the value, by a scan statistic.

    One value, such as a flag, or the rows' order in time, may just tell when a cell is unknown.
    """
    own = np.unique(cells[has_it], return_counts=True)[1]
    if 2 * own.max() > own.sum() or (cells[1:] >= cells[:-1]).all():
        return False
    # Shuffled, so that the order of the file does not decide among equal cells.
    present = np.random.default_rng(0).permutation(np.flatnonzero(np.isfinite(cells)))
    hits = np.r_[0, has_it[present[np.argsort(cells[present], kind="stable")]].cumsum()]
    if not hits[-1] or (window := max(hits[-1] // 4, _MIN_WINDOW)) >= len(present):
        return False
    usual, most = hits[-1] / len(present), (hits[window:] - hits[:-window]).max() / window
    error = math.sqrt(usual * (1 - usual) / window)
    return bool(most - usual > max((1 - usual) / 2, _STANDARD_ERRORS * error))
