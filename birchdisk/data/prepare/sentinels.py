"""Telling a sentinel, which stands for "unknown", from a true value such as a price of 999."""

import math
import re
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import takewhile

import numpy as np

from birchdisk.data.arrays import Flags, Floats
from birchdisk.data.prepare.preparation import LARGEST_VALUE, has_value

_MAX_MARKS = 8  # in a column, such as 97, 98 and 99 for three reasons to have no answer
_GAP = 3  # times the range of the column's other values
_MAYBE_AMOUNT = re.compile(r"9+[6-9](\.9+)?|77+|88+")
# No amount is written so, or as the limit of an integer type, or as a huge float.
_MARK = re.compile(
    rf"-[1789]|-?({_MAYBE_AMOUNT.pattern}|3276[78]|65535|214748364[78]|4294967295|.*e\+(?!1)\d+)"
)
# A window has a few rows at least. It must be far above chance, since very many are tried.
_MIN_WINDOW, _STANDARD_ERRORS = 8, 5


def declared_sentinels(entries: Sequence[str], column: str) -> list[float] | None:
    """What `--sentinels` gives for this column, or else for every column. None if it is silent."""
    pairs = [entry.rpartition("=")[::2] for entry in entries]
    own = [value for name, value in pairs if name == column]
    values = own or [value for name, value in pairs if not name]
    return [float(value) for value in values if value != "none"] if values else None


def sentinels_and_tiers(columns: Sequence[Floats]) -> list[tuple[Floats, Floats]]:
    """Each column's sentinels, and its tiers. Both are written as a mark, and repeat beyond a gap.

    A tier is a true amount, as 999 can be, since another measurement tells its rows apart.
    """
    marks, found = list(map(_isolated_marks, columns)), []
    rest = list(map(without_marks, columns, marks))
    for cells, own in zip(columns, marks, strict=True):
        is_tier = np.array([*map(may_be_amount, own)], bool)
        if is_tier.any():
            has_it = np.isin(cells, own[is_tier])  # a group may have several
            is_tier &= any(_tells(other, has_it) for other in rest)
        found.append((own[~is_tier], own[is_tier]))
    return found


def without_marks(cells: Floats, marks: Iterable[float]) -> Floats:
    for mark in marks:
        cells = np.where(has_value(cells, mark), np.nan, cells)
    return cells


def may_be_amount(mark: float) -> bool:
    return _is_written(_MAYBE_AMOUNT, mark)


def _isolated_marks(cells: Floats) -> Floats:
    """The marks at each end, if together they repeat in a minority of rows beyond a gap."""
    distinct, counts = np.unique(cells[np.abs(cells) <= LARGEST_VALUE], return_counts=True)
    low, high = (
        len([*takewhile(partial(_is_written, _MARK), end[: _MAX_MARKS // 2])])
        for end in (distinct, distinct[::-1])
    )
    if not low + high or len(rest := distinct[low : len(distinct) - high]) < 2:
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


def _tells(cells: Floats, has_it: Flags) -> bool:
    """Whether in some range of these cells most rows have the value, by a scan statistic.

    A flag, a zero, or the rows' order in time may just tell when a cell is unknown.
    """
    is_flag = len(np.unique(cells[np.isfinite(cells)])) <= 2
    if is_flag or np.isin(cells[has_it], (0, 1)).mean() > 0.5 or (cells[1:] >= cells[:-1]).all():
        return False
    # Shuffled, so that the order of the file does not decide among equal cells.
    present = np.random.default_rng(0).permutation(np.flatnonzero(np.isfinite(cells)))
    hits = np.r_[0, has_it[present[np.argsort(cells[present], kind="stable")]].cumsum()]
    if not hits[-1] or (window := max(hits[-1] // 4, _MIN_WINDOW)) >= len(present):
        return False
    usual, most = hits[-1] / len(present), (hits[window:] - hits[:-window]).max() / window
    error = math.sqrt(usual * (1 - usual) / window)
    return bool(most - usual > max((1 - usual) / 2, _STANDARD_ERRORS * error))
