"""Whether a row of a CSV file names its columns, and what they are called."""

from collections.abc import Sequence
from itertools import takewhile

import numpy as np
from numpy.typing import NDArray

from birchdisk.read.csv.numbers import MISSING, is_number

_YEARS = range(1800, 2100)
_SURE_COUNT = 8  # a row of data hardly rises through this many columns by chance


def is_header(row: Sequence[str], below: Sequence[Sequence[str]]) -> bool | None:
    """A header has words above numbers, or a series such as years. None if it could be data."""
    columns = [[cell.strip() for cell in column] for column in zip(row, *below, strict=True)]
    numbered = [column for column in columns if is_number(column[0])]
    others = [top for top, *cells in columns if not is_number(top) and _are_numbers(cells)]
    n_words = sum(top not in MISSING for top in others)
    if n_words > len(numbered) or not numbered:
        return bool(n_words) or (not others and any(map(str.strip, row)))
    names, *rows = zip(*numbered, strict=True)
    values = np.array([[*map(_value, cells)] for cells in (names, *rows)])
    rises, *others_rise = (values[:, 1:] > values[:, :-1]).all(axis=1).flat
    alone_rises = rises and not any(others_rise)
    if alone_rises and len(names) >= _SURE_COUNT:
        return True  # such as wavelengths
    start = int(names[0]) if all(map(str.isdecimal, names)) else -1
    counts_up = 0 <= start <= bool(n_words) and (values[0] - start == range(len(names))).all()
    is_series = counts_up or (start in _YEARS and rises)
    has_fractions = any("." in cell or "," in cell for cells in rows for cell in cells)
    if n_words or columns[0][:3] == ["", "0", "1"]:  # such as "id", or pandas' index
        return True if is_series or (start >= 0 and has_fractions) else None
    if is_series and (len(names) > 1 or (has_fractions and len(row) == 1)):
        return True if has_fractions and (start or len(names) > 2) else None  # data may start 0, 1
    if min(len(names), len(rows)) < 3 or not rises:
        return False
    # Quantiles rise in every row. A sorted table has its second row outside the rest too.
    decimals = [[len(cell.partition(".")[2]) for cell in cells] for cells in (names, *rows)]
    table = np.dstack([values, decimals])
    return None if alone_rises or (_is_outside(table) and not _is_outside(table[1:])) else False


def _is_outside(table: NDArray[np.float64]) -> bool:
    """Whether each cell of the first row is beyond all those below, in its value or decimals."""
    return not ((table[1:] <= table[0]).any(0) & (table[1:] >= table[0]).any(0)).all(1).any()


def _are_numbers(cells: Sequence[str]) -> bool:
    return 2 * sum(map(is_number, cells)) > sum(cell not in MISSING for cell in cells)


def _value(cell: str) -> float:
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return np.nan


def column_names(header: Sequence[str]) -> list[str]:
    """Distinct names. Unnamed columns at the left are an index, and named as pandas does."""
    given = [cell.strip() for cell in header]
    given[0] = given[0].removeprefix("# ")
    n_indexes = len(list(takewhile(lambda name: not name, given))) if any(given) else 0
    names: dict[str, None] = {}
    for position, name in enumerate(given):
        name = name or (f"Unnamed: {position}" if position < n_indexes else f"x{position}")
        distinct, n_repeats = name, 0
        while distinct in names:
            n_repeats += 1
            distinct = f"{name}.{n_repeats}"
        names[distinct] = None
    return list(names)
