"""Whether a row of a CSV file names its columns, and what they are called."""

from collections.abc import Sequence
from itertools import pairwise, takewhile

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
    alone_rises = _rises(names) and not any(map(_rises, rows))
    if alone_rises and len(names) >= _SURE_COUNT:
        return True  # such as wavelengths
    start = int(names[0]) if all(map(str.isdecimal, names)) else -1
    counts_up = start >= 0 and list(map(int, names)) == list(range(start, start + len(names)))
    is_series = (counts_up and start == 0) or (start in _YEARS and _rises(names))
    has_fractions = any("." in cell or "," in cell for cells in rows for cell in cells)
    if n_words or columns[0][:3] == ["", "0", "1"]:  # such as "id", or pandas' index
        return True if start >= 0 and (has_fractions or is_series or counts_up) else None
    if not is_series or (len(names) == 1 and not (has_fractions and len(row) == 1)):
        return None if alone_rises and min(len(names), len(rows)) >= 3 else False
    return True if has_fractions and (start or len(names) > 2) else None  # data may start 0, 1


def _are_numbers(cells: Sequence[str]) -> bool:
    return 2 * sum(map(is_number, cells)) > sum(cell not in MISSING for cell in cells)


def _rises(cells: Sequence[str]) -> bool:
    try:
        return all(a < b for a, b in pairwise(float(cell.replace(",", ".")) for cell in cells))
    except ValueError:
        return False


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
