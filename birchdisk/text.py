"""Sizes, numbers and names as people write and read them."""

import math
import re
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta

from birchdisk.errors import InputError

KIB, MIB, GIB = 2**10, 2**20, 2**30
_SIZE = re.compile(r"(\d+\.?\d*|\.\d+)\s*(?:([kmgt])i?)?b?", re.IGNORECASE)


def parse_size(size: str | int) -> int:
    """Bytes in `size`. Every unit is a power of 1,024, so 512MiB, 512mb and 0.5 GB are equal."""
    match = _SIZE.fullmatch(str(size).strip())
    if not match:
        raise InputError(f"{size!r} is not a size. Write it like 512MiB, 80KiB or 2G.")
    number, unit = match.groups()
    return int(float(number) * 1024 ** " kmgt".index((unit or " ").lower()))


def format_size(n_bytes: float) -> str:
    """`n_bytes` in a form that `parse_size` reads."""
    for unit, name in ((GIB, "GiB"), (MIB, "MiB"), (KIB, "KiB")):
        if n_bytes >= unit:
            return f"{round(n_bytes / unit, 1):g}{name}"
    return f"{int(n_bytes)}B"


def numeral(value: float | None, spread: float | None = None, trimmed: bool = False) -> str:
    """`value` to about a hundredth of `spread`, which is by default the value itself."""
    if value is None:
        return "missing"
    spread = spread or abs(value) or 1.0
    decimals = 2 - math.floor(math.log10(spread))
    if decimals > 7 or abs(value) >= 1e13:
        magnitude = math.floor(math.log10(abs(value))) if value else 0
        return f"{value:.{min(max(decimals + magnitude + 1, 1), 16)}g}"
    text = f"{value:z,.{max(decimals, 0)}f}"
    if 1000 <= value < 2200:  # which may be a year
        text = text.replace(",", "")
    return text.rstrip("0").rstrip(".") if trimmed and "." in text else text


def cell_text(value: float, is_date: bool, spread: float | None, trimmed: bool = True) -> str:
    """A `numeral`, or days since 1970 as a date, with its time if the `spread` is a few days."""
    if not (is_date and -719_162 <= value < 2_932_896):  # the years 1 to 9999
        return numeral(value, spread, trimmed)
    moment = datetime(1970, 1, 1) + timedelta(value)
    return moment.isoformat(" ", "minutes") if spread and spread < 3 else moment.date().isoformat()


def count(value: float, short: bool = False) -> str:
    """A number of rows, or a sum of weights. With `short`, 1,234,567 is 1.23M."""
    if short and 1e5 <= abs(value) < 1e15:
        thousands = int(math.log10(abs(float(f"{value:.3g}")))) // 3
        return f"{value / 1000**thousands:.3g}{' kMGTP'[thousands]}"
    return f"{value:,.0f}" if 1000 <= value < 1e13 else numeral(value, trimmed=True)


def printable(text: str) -> str:
    """With control characters escaped, so that a column's name cannot drive the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else text[:most] + "\u2026"


def one_line(text: str) -> str:
    """For a name or a value within a line, which a line break in it would split."""
    return text.replace("\n", "\\n")


def table_lines(
    rows: Sequence[Sequence[str]], align: Callable[[str, int], str] = str.rjust
) -> list[str]:
    """The rows as indented lines, with each column as wide as its longest cell."""
    cells = [list(map(one_line, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  " + "  ".join(map(align, row, widths)).rstrip() for row in cells]


def name_list(names: Sequence[str], most: int = 8) -> str:
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return one_line(", ".join(names[:most])) + rest
