"""Telling a sentinel, which stands for "unknown", from a true value such as a price of 999."""

import math
import re
from functools import partial
from itertools import takewhile

import numpy as np

from birchdisk.data.arrays import Flags, Floats
from birchdisk.data.prepare.preparation import LARGEST_VALUE

MAX_MARKS = 8  # in a column, such as 97, 98 and 99 for three reasons to have no answer
_GAP = 3  # times the range of the column's other values
_MAYBE_AMOUNT = re.compile(r"9+[6-9](\.9+)?|77+|88+")
# No amount is written so, or as the limit of an integer type, or as a huge float.
_MARK = re.compile(
    rf"-[1789]|-?({_MAYBE_AMOUNT.pattern}|3276[78]|65535|214748364[78]|4294967295|.*e\+(?!1)\d+)"
)
_MAX_PRICE_POINTS = 20  # more distinct values are measurements
# A window has a few rows at least. It must be far above chance, since very many are tried.
_MIN_WINDOW, _STANDARD_ERRORS = 8, 5


def sentinels_and_tiers(rows: Floats) -> tuple[Floats, Floats]:
    """Each column's sentinels, and its tiers, in lines of `MAX_MARKS` that NaN fills up.

    Both are written as a mark, repeat, and lie beyond a gap. A tier is a true amount, as 999 can
    be: it is one of a few prices, or another measurement tells its rows apart.
    """
    marks, others = np.full((rows.shape[1], MAX_MARKS), np.nan), rows.astype(np.float64)
    for axis, cells in enumerate(rows.T):
        found = _isolated_marks(cells)
        marks[axis, : len(found)], others[np.isin(cells, found), axis] = found, np.nan
    is_tier = np.zeros(marks.shape, bool)
    for axis, at in np.argwhere(marks > 0):
        has_it = np.isin(rows[:, axis], marks[axis, marks[axis] > 0])  # a group may have several
        is_tier[axis, at] = _is_written(_MAYBE_AMOUNT, marks[axis, at]) and (
            _is_price_list(others[:, axis]) or any(_tells(cells, has_it) for cells in others.T)
        )
    return np.where(is_tier, np.nan, marks), np.where(is_tier, marks, np.nan)


def _isolated_marks(cells: Floats) -> Floats:
    """The marks at each end, if together they repeat in a minority of rows beyond a gap."""
    distinct, counts = np.unique(cells[np.abs(cells) <= LARGEST_VALUE], return_counts=True)
    low, high = (
        len([*takewhile(partial(_is_written, _MARK), end[: MAX_MARKS // 2])])
        for end in (distinct, distinct[::-1])
    )
    if len(rest := distinct[low : len(distinct) - high]) < 2:
        return distinct[:0]
    reach, steps = _GAP * np.ptp(rest), np.diff(distinct)
    # A sign is a gap too. Next to 0, however, -1 may well be a true value.
    changes_sign = (distinct[:-1] < 0) & (distinct[1:] >= 0) & (steps > 1)
    changes_sign &= not set(distinct[:low]) <= {-8, -7}  # which are codes only beside -9
    runs = np.cumsum(np.r_[0, (steps > reach) | changes_sign])
    ends = runs < runs[low], runs > runs[-1 - high]
    low_end, high_end = (end & (2 <= counts @ end <= counts.sum() / 2) for end in ends)
    return distinct[low_end | high_end]


def _is_written(form: re.Pattern[str], value: float) -> bool:
    digits = 7 if value % 1 else 10  # single precision has no more of -999.9
    return form.fullmatch(f"{value:.{digits}g}") is not None


def _is_price_list(cells: Floats) -> bool:
    """Whether a few values repeat, and are not the steps of a scale, as ratings or decades are."""
    levels = np.unique(values := cells[np.isfinite(cells)])
    steps = levels / (step := np.diff(levels).min())
    fills_steps = np.allclose(steps, steps.round()) and np.ptp(steps) < 2 * len(levels) - 1
    is_scale = fills_steps and (step <= 1 or len(levels) > 3)
    return len(levels) <= min(_MAX_PRICE_POINTS, len(values) / 2) and not is_scale


def _tells(cells: Floats, has_it: Flags) -> bool:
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
