"""Which partitions are the newest, as far as their names leave no doubt."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import date
from typing import Any

from birchdisk.errors import InputError
from birchdisk.model.seen import SeenFile
from birchdisk.storage.filesystem import locations
from birchdisk.text import name_list

_DIGITS = re.compile(r"\d+")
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
    ("YYYY-M", "M-YYYY"),
    ("YY-MM-DD", "MM-DD-YY", "DD-MM-YY"),
)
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
    ties = [(file.arrival, _numbers(file.path), unit) for unit, file in first.items()]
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
    names = [locations.name_of(file.path) for file in files if not file.partition]
    patterns = {_DIGITS.sub("#", name) for name in names}
    are_numbered = len(patterns) == 1 and patterns.pop().count("#") <= _MOST_NUMBERS
    are_numbered &= len(set(names)) == len(names)  # or the numbering starts over
    texts = [
        _time_text(file.partition)
        if file.partition
        else locations.name_of(file.path) * are_numbered
        for file in files
    ]
    digits = ["-".join(_DIGITS.findall(text)) for text in texts]
    numbers = list(map(_numbers, digits))
    for forms in _DATE_FORMS:
        if readings := [dates for form in forms for dates in _dates(digits, form)]:
            return [list(zip(dates, numbers, strict=True)) for dates in readings]
    # Without a year, or with a month by its name, the numbers may start over.
    keys = " ".join(files[-1].partition_keys)
    is_cyclic = _WITHIN_A_YEAR.search(keys) and not re.search("year", keys, re.I)
    is_cyclic = is_cyclic or any(any(_dates(digits, form)) for form in ("MM-DD", "DD-MM"))
    is_cyclic = is_cyclic or len({_DIGITS.sub("#", text) for text in texts if text}) > 1
    by_arrival = [(file.arrival[0], own) for file, own in zip(files, numbers, strict=True)]
    return [numbers, by_arrival] if is_cyclic else [numbers]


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
    return date(year + 2000 * (year < 100), fields["month"], fields.get("day", 1))


def _time_text(partition: str) -> str:
    """The values that tell the partition's time, up to one with no digits, such as a null."""
    pairs = [pair.partition("=")[::2] for pair in partition.split("/")]
    timed = {key: v for form in _TIME_KEYS for key, v in pairs if re.search(form, key, re.I)}
    values = [*timed.values()] or [value for _, value in pairs if value[:1].isdigit()]
    n_usable = next((at for at, value in enumerate(values) if not _numbers(value)), len(values))
    return "/".join(values[:n_usable])


def _numbers(text: str) -> list[int]:
    return list(map(int, _DIGITS.findall(text)))
