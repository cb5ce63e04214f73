"""Which partitions are the newest, as far as their names leave no doubt."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import date
from typing import Any

from birchdisk.errors import InputError
from birchdisk.filesystem import locations
from birchdisk.model.seen import SeenFile
from birchdisk.read.finding.discovery import HIVE_NULL
from birchdisk.text import name_list

_DIGITS, _LETTERS = re.compile(r"\d+"), re.compile(r"[^\W\d_]+")
_LEADING_DATE = re.compile(r"\D*((?:19|20)\d\d)(-?)(0\d|1[0-2])\2([0-3]\d)(?!\d)")
# Keys that tell a time, the most significant first.
_TIME_KEYS = (
    *("year|^y+$", "quarter", "month|^m$", "week", "date|day|^d[ts]?$"),
    *("time|^ts$", "hour|^hr?$", "minute"),
)
_WITHIN_A_YEAR = re.compile("quarter|month|week", re.I)
# Names with more numbers than a timestamp and a part number are random, as UUIDs are.
_MOST_NUMBERS = 8
# The ways to write a date in digits, from the most to the least telling. Those of one line compete.
_DATE_FORMS = (
    ("YYYY-M-D", "M-D-YYYY", "D-M-YYYY", "YYYYMMDD", "MMDDYYYY", "DDMMYYYY"),
    ("YYYY-M", "M-YYYY", "YYYYMM"),
    ("YY-MM-DD", "MM-DD-YY", "DD-MM-YY"),
)
_SIX_DIGIT_FORMS = ("MMDDYY", "DDMMYY")  # which compete with a plain number
_FIELDS = {
    "YYYY": r"(?P<year>(?:19|20)\d\d)",
    "YY": r"(?P<year>\d\d)",
    "MM": r"(?P<month>\d\d)",
    "DD": r"(?P<day>\d\d)",
    "M": r"(?P<month>\d\d?)",
    "D": r"(?P<day>\d\d?)",
}
Times = list[Any]  # something to sort by, for each partition


def newest(files: Iterable[SeenFile], n: int) -> set[str]:
    """The newest `n` partitions of these files. Raises InputError if their order is not certain."""
    first: dict[str, SeenFile] = {}
    for file in sorted(files, key=lambda file: file.arrival):
        first.setdefault(file.unit, file)
    if not n or len(first) <= n:
        return set(first)
    # Partitions of one time are equally new, so any steady order serves for those.
    ties = [(file.arrival[0], _numbers(file.path), unit) for unit, file in first.items()]
    windows = [
        {tie[-1] for _, tie in sorted(zip(times, ties, strict=True))[-n:]}
        for times in _readings(list(first.values()))
    ]
    if disputed := set.union(*windows) - set.intersection(*windows):
        names = name_list(sorted(first[unit].partition or first[unit].path for unit in disputed), 4)
        raise InputError(
            f"--window needs the order of the partitions, and the names {names} can be read in "
            "more than one order. Rename them with the year first, as in 2026-12-31, which changes "
            "no label, or give --window 0."
        )
    return windows[0]


def _readings(files: Sequence[SeenFile]) -> list[Times]:
    """Each order that the names allow."""
    names = [_time_text(f.partition) if f.partition else locations.name_of(f.path) for f in files]
    flat = [name for name, file in zip(names, files, strict=True) if not file.partition]
    texts = names
    if not _are_numbered(flat):
        texts = [name if file.partition else "" for name, file in zip(names, files, strict=True)]
    # Letters that differ may be the name of a month, so the digits alone are then no date.
    words = ["-".join(_LETTERS.findall(text)) for text in texts]
    has_words = len({word for word, text in zip(words, texts, strict=True) if text}) > 1
    digits = ["-".join(_DIGITS.findall(text)) for text in texts]
    numbers = list(map(_numbers, digits))
    if has_words or not any(texts):
        folders = [locations.name_of(file.folder) for file in files]
        if dates := _leading_dates(names) or _leading_dates(folders):
            return [dates]
        if not any(texts):
            return _by_arrival(files, [file.unit for file in files], numbers)
        arrivals = _by_arrival(files, words, numbers)
        return [numbers, *arrivals] if any(numbers) else arrivals
    for forms in _DATE_FORMS:
        if readings := [dates for form in forms for dates in _dates(digits, form)]:
            return [list(zip(dates, numbers, strict=True)) for dates in readings]
    readings = [numbers, *(dates for form in _SIX_DIGIT_FORMS for dates in _dates(digits, form))]
    # Without a year, the numbers may start over.
    keys = " ".join(files[-1].partition_keys)
    is_cyclic = _WITHIN_A_YEAR.search(keys) and not re.search("year", keys, re.I)
    is_cyclic = is_cyclic or any(any(_dates(digits, form)) for form in ("MM-DD", "DD-MM"))
    is_cyclic = is_cyclic or len({_DIGITS.sub("#", text) for text in texts if text}) > 1
    return readings + _by_arrival(files, words, numbers) if is_cyclic else readings


def _are_numbered(names: Sequence[str]) -> bool:
    """Whether names differ only in a few numbers, which do not start over."""
    patterns = {_DIGITS.sub("#", name) for name in names}
    are_alike = len(patterns) == 1 and patterns.pop().count("#") <= _MOST_NUMBERS
    return are_alike and len(set(names)) == len(names)


def _leading_dates(names: Sequence[str]) -> Times:
    """The ISO dates that all the names start with, if these tell any of them apart."""
    matches = list(map(_LEADING_DATE.match, names))
    dates = [match.group(1, 3, 4) for match in matches if match]
    return dates if len(dates) == len(names) and len(set(dates)) > 1 else []


def _by_arrival(files: Sequence[SeenFile], kinds: Sequence[str], numbers: Times) -> list[Times]:
    """By the updates that brought them. Within one, only a log or numbers of one kind tell.

    The kinds are taken in an order and in its reverse, to dispute a window that ends among them.
    """
    by_log = all(file.table for file in files) and not any(numbers)
    ranks = {kind: rank for rank, kind in enumerate(sorted(set(kinds)))}
    return [
        [
            (file.arrival[0], file.arrival[1] if by_log else sign * ranks[kind], own)
            for file, kind, own in zip(files, kinds, numbers, strict=True)
        ]
        for sign in (1, -1)
    ]


def _dates(digits: Sequence[str], form: str) -> Iterator[Times]:
    """The dates that all the names with digits spell in this form, for each place where they do."""
    pattern = re.sub("|".join(_FIELDS), lambda field: _FIELDS[field[0]], form)
    for n_before in range(max(text.count("-") for text in digits) + 1):
        here = re.compile(rf"(?:\d+-){{{n_before}}}{pattern}(?:-|$)")
        with suppress(ValueError):
            yield [_date(here.match(text)) if text else date.min for text in digits]


def _date(match: re.Match[str] | None) -> date:
    if match is None:
        raise ValueError("no date")
    fields = {name: int(text) for name, text in match.groupdict().items()}
    year = fields.get("year", 0)
    return date(year + 2000 if year < 100 else year, fields["month"], fields.get("day", 1))


def _time_text(partition: str) -> str:
    """The values that tell the partition's time, up to the first null."""
    pairs = [pair.partition("=")[::2] for pair in partition.split("/")]
    timed = {key: v for form in _TIME_KEYS for key, v in pairs if re.search(form, key, re.I)}
    values = [*timed.values()] or [value for _, value in pairs if value[:1].isdigit()]
    n_usable = next((at for at, value in enumerate(values) if value == HIVE_NULL), len(values))
    return "/".join(values[:n_usable])


def _numbers(text: str) -> list[int]:
    return list(map(int, _DIGITS.findall(text)))
