"""How numbers are written in a CSV file, as patterns that both `re` and Arrow's RE2 take."""

import re

# Among numbers or booleans only. In a column of text, "NA" is Namibia.
MISSING = (
    *("", "NA", "N/A", "n/a", "na", "#N/A", "<NA>", "NaN", "nan", "NAN"),
    *("null", "NULL", "Null", "None", "none", "\\N", "?", "-", "--", "."),
)
MINUS = "\N{MINUS SIGN}"
UNIT = "%|[A-Z]{0,2}[$€£¥₹₩₽₺₪¢]|USD|EUR|GBP|CHF|JPY"
_SPACES = " \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}"
_EXPONENT = r"(?:[eE][-+]?\d+)?"


def _unsigned(mark: str, whole: str) -> str:
    return rf"(?:(?:(?:{whole})(?:[{mark}]\d*)?|[{mark}]\d+){_EXPONENT}|(?i:inf|infinity|nan))"


def plain(mark: str) -> str:
    """A number as programs write it, with this decimal mark."""
    return "[-+]?" + _unsigned(mark, r"\d+")


def formatted(mark: str, unit: str = f"(?:{UNIT})?") -> str:
    """A number as spreadsheets show it: with its thousands set off, and a `unit` pattern."""
    group = f"[{',' if mark == '.' else '.'}'\N{RIGHT SINGLE QUOTATION MARK}{_SPACES}]"
    whole = rf"\d+|[1-9]\d{{0,2}}(?:{group}\d{{3}})+"
    if mark == ".":
        whole += r"|[1-9]\d?(?:,\d\d)+,\d{3}"  # as in India: 12,34,567
    sign, number = f"[-+{MINUS}]?", _unsigned(mark, whole)
    unit = f"[{_SPACES}]*{unit}[{_SPACES}]*"
    return f"{sign}{unit}{number}|{unit}{sign}{number}|{sign}{number}{unit}"


# As Python, NumPy and pgvector print one.
VECTOR = rf"\[\s*(?:{plain('.')}(?:(?:\s*,\s*{plain('.')})*|(?:\s+{plain('.')})*)\s*)?\]"
# Wider than what can be read, so that "(5)", "<5" and "5 kg" stop a run rather than pass as text.
_AFFIX = f"(?:[-+{MINUS}()<>~='{_SPACES}]|{UNIT})*"
_SUFFIX = r"[dD][-+]\d+| ?(?:[km]?g|lbs?|[kcm]?m|ms|°[CF]?|[kKM]|[KMGT]i?B|kWh?|km/h|mph)"
LIKE_A_NUMBER = (
    rf"{_AFFIX}(?:{formatted('.', '')}|{formatted(',', '')})(?:{_SUFFIX})?{_AFFIX}"
    r"|\[\s*-?\d[-+.,\deE\s]*\]"
)


def is_number(cell: str) -> bool:
    # The pattern takes 6 ms to compile, so that is left to its first use.
    cell = cell.strip()
    return cell not in MISSING and re.fullmatch(LIKE_A_NUMBER, cell, re.ASCII) is not None
