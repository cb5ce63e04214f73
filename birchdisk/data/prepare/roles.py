"""What a column is to the clustering, as its values tell. Its name is only a last hint."""

import math
import re

import numpy as np

from birchdisk.data.arrays import Flags, Floats

QUANTITY, FLAG, CONSTANT, CATEGORY, DATE = "quantity", "flag", "constant", "category", "date"
COUNTER, KEY, CODE = "row counter", "unique key", "named like a code"  # kinds of identifier
IDENTIFIERS = (COUNTER, KEY, CODE)

_WORD = re.compile(r"\d+|[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\W\d_]+|[%$€£°]")
# The hints match a name's words, in lower case, joined by spaces.
_CODE_HINT = re.compile(
    r"(?!.* (of|per) )((.* )?(id|key|code|zip|zipcode|postcode|sku)|.*[^s] (no|nr|number))( \d+)?"
)
_DATE_HINT = re.compile(r"(.* )?((at|ts|timestamp|date|datetime|epoch)( [mun]?s)?|time)")
_ANSWER_HINT = re.compile(r"(.* )?(label|target|class|truth|cluster)|y")

# A short run of distinct numbers may be ages or years, unless it counts from 0 or 1.
FEWEST_ROWS, _FEWEST_FROM_ANY_START = 10, 200
_FEWEST_EXPECTED_TIES = 10  # for their absence to be no accident: its chance is e to the -10
_LARGEST_EXACT = 2**53  # a larger whole number is a hash or the like, and no measurement
_EPOCH_SECONDS = (9.4e8, 2.3e9)  # the years 2000 to 2042
_MIN_SHARE = 0.9  # of the values that must be times; the rest may stand for "never"
_MAX_USUAL_COUNT = 20  # most cells of a term or a count are no larger


def words_of(name: str) -> list[str]:
    """Split a name into lower-case words: `storeNo`, `STORE_NO` and `Store no.` are alike."""
    return [word.lower() for word in _WORD.findall(name)]


def is_named_like_a_code(name: str) -> bool:
    return _hints(_CODE_HINT, name)


def may_be_the_answer(name: str, cells: Floats) -> bool:
    """Whether a column is named like a known class, and has a few whole numbers as one does."""
    if not _hints(_ANSWER_HINT, name):
        return False
    distinct = np.unique(cells[np.isfinite(cells)])
    return _are_whole(distinct) and 1 < len(distinct) <= math.sqrt(len(cells))


def role_of(name: str, cells: Floats, follows: Flags, n_rows: int) -> str:
    """The role of a column of `n_rows` numbers, by a sample of its `cells`.

    `follows` marks the cells that come right after the one before, in the same file.
    """
    values = cells[np.isfinite(cells)]
    if not len(values):
        return QUANTITY
    distinct = np.unique(values)
    if distinct.tolist() == [0, 1]:
        return FLAG
    as_months = 100 * values.clip(0, 1e6) + 1  # YYYYMM, on the first of the month
    are_timestamps = _hints(_DATE_HINT, name) and may_be_timestamps(values)
    if are_timestamps or any(map(_are_calendar_dates, (values, as_months))):
        return DATE
    if not _are_whole(distinct):
        return CONSTANT if len(distinct) == 1 else QUANTITY
    if len(values) == len(cells) >= FEWEST_ROWS and len(distinct) > 1:  # an identifier has no gaps
        numbers_rows = distinct[0] in (0, 1) and np.median(np.diff(distinct)) == 1
        if numbers_rows or len(values) >= _FEWEST_FROM_ANY_START:
            steps = np.diff(cells)[follows[1:]]
            # Rows may have been filtered out since they were counted.
            if 2 * len(steps) > len(values) and 0 < steps.min() == np.median(steps):
                return COUNTER
            if len(distinct) == len(values) and _is_unique_by_design(distinct, n_rows):
                return KEY
    # No values tell a code that repeats, such as a postcode, from a count.
    if is_named_like_a_code(name):
        return CODE
    return CONSTANT if len(distinct) == 1 else QUANTITY


def may_be_counts(values: Floats) -> bool:
    """Whether they are mostly small, unlike the numbers of invoices or of customers."""
    return bool(2 * np.count_nonzero(values > _MAX_USUAL_COUNT) < len(values))


def may_be_timestamps(values: Floats) -> bool:
    """Whether they could count seconds, or ms, µs or ns, since 1970. So could any amount."""
    first, last = _EPOCH_SECONDS
    forms = ((first * unit < values) & (values < last * unit) for unit in (1, 1e3, 1e6, 1e9))
    return bool((values > first).any()) and any(form.mean() >= _MIN_SHARE for form in forms)


def _hints(hint: re.Pattern[str], name: str) -> bool:
    return hint.fullmatch(" ".join(words_of(name))) is not None


def _are_whole(values: Floats) -> bool:
    return bool((values == np.floor(values)).all())


def _is_unique_by_design(distinct: Floats, n_rows: int) -> bool:
    """Whether measurements this dense would have had ties, as in the birthday problem."""
    expected_ties = len(distinct) * math.log(2) / 2 / np.median(np.diff(distinct))
    numbers_the_rows = 0.99 * n_rows <= np.ptp(distinct) + 1 <= n_rows
    is_hash = np.median(np.abs(distinct)) > _LARGEST_EXACT and np.abs(distinct).max() <= 2**64
    return bool(expected_ties >= _FEWEST_EXPECTED_TIES or numbers_the_rows or is_hash)


def _are_calendar_dates(values: Floats) -> bool:
    """Whether the values are dates written as YYYYMMDD. One in 27 other such numbers would pass."""
    if len(values) < FEWEST_ROWS or (in_range := abs(values - 2e7) <= 101e4).mean() < _MIN_SHARE:
        return False
    month, day = values[in_range] // 100 % 100, values[in_range] % 100
    return bool(np.isin(month, range(1, 13)).all() and np.isin(day, range(1, 32)).all())
