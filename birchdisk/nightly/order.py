"""Which partitions are the newest, as far as their names leave no doubt."""

import re
from collections.abc import Iterable, Sequence
from itertools import permutations
from typing import Any

from birchdisk.errors import InputError
from birchdisk.filesystem import locations
from birchdisk.model.seen import SeenFile
from birchdisk.read.finding.discovery import HIVE_NULL
from birchdisk.text import name_list

_DIGITS, _LETTERS = re.compile(r"\d+"), re.compile(r"[^\W\d_]+")
_LEADING_DATE = re.compile(r"\D*((?:19|20)\d\d)(-?)(0\d|1[0-2])\2([0-3]\d)(?!\d)")
_YEAR_FIRST = re.compile(r"(19|20)\d\d((0\d|1[0-2])\d*)?")
_YEAR_LAST = re.compile(r"(?<!\d)(\d\d)(\d\d)((?:19|20)\d\d)(?!\d)")
_DAY = r"(0[1-9]|[12]\d|3[01])"  # or month
_DAY_AND_MONTH = re.compile(
    rf"(?<!\d)({_DAY}{_DAY}(\d\d)?|([1-9]|{_DAY})[-._]([1-9]|{_DAY}))(?!\d)"
)
# Keys that tell a time, the most significant first.
_TIME_KEYS = (
    *("year|^y+$", "quarter", "month|^m$", "week", "date|day|^d[ts]?$"),
    *("time|^ts$", "hour|^hr?$", "minute"),
)
_TIME_WORD = re.compile("(year|quarter|month|week|date|day|time|stamp|hour|minute|of|ly|s)+", re.I)
_WORDS = re.compile("[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_WITHIN_A_YEAR = "|".join(_TIME_KEYS[1:4])
# Names with more numbers than a timestamp and a part number are random, as UUIDs are.
_MAX_NUMBERS = 8
# The last month, hour, day of a month, week and day of a year.
_LAST_NUMBERS = (12, 23, 28, 29, 30, 31, 52, 53, 365, 366)
Times = list[Any]  # something to sort by, for each partition


def newest(files: Iterable[SeenFile], n: int, order: str | None = None) -> set[str]:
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
        for times in _possible_orders(list(first.values()), order)
    ]
    if disputed := set.union(*windows) - set.intersection(*windows):
        names = name_list(sorted(first[unit].partition or first[unit].path for unit in disputed), 4)
        remedy = "--order arrival if the last to arrive is the newest"
        if len(_possible_orders(list(first.values()), "names")) == 1:
            remedy += ", or --order names if their numbers only grow"
        raise InputError(
            f"--window needs the order of the partitions, and the names {names} can be read in "
            f"more than one order. Give {remedy}. Or rename them to start with a full date, as in "
            "2026-12-31, which changes no label."
        )
    return windows[0]


def _possible_orders(files: Sequence[SeenFile], order: str | None) -> list[Times]:
    """Each order that the partitions may have. Only a year or a declaration makes one certain."""
    if order == "arrival":
        return [[file.arrival for file in files]]
    names = [_time_text(f.partition) if f.partition else locations.name_of(f.path) for f in files]
    flat = [name for name, file in zip(names, files, strict=True) if not file.partition]
    texts = names
    if not _are_numbered(flat):
        texts = [name if file.partition else "" for name, file in zip(names, files, strict=True)]
    if all(_YEAR_LAST.search(text) for text in texts if text):
        texts = [_YEAR_LAST.sub(r"\1-\2-\3", text) for text in texts]
    numbers = list(map(_numbers, texts))
    # Letters that differ may be the name of a month, so the digits alone are then no date.
    if len({tuple(_LETTERS.findall(text)) for text in texts if text}) != 1:
        folders = [locations.name_of(file.folder) for file in files]
        if dates := _leading_dates(names) or _leading_dates(folders):
            return [dates]
        if not any(numbers):
            return _by_arrival(files)
        return [numbers] if order else [numbers, *_by_arrival(files)]
    columns = list(zip(*(own for own in numbers if own), strict=False))
    for at, column in enumerate(columns[:3]):
        is_year = all(_YEAR_FIRST.fullmatch(str(number)) for number in column)
        if is_year and (orders := _with_year_first(numbers, at)):
            return orders
    if order:
        return [numbers]
    # Without a year, the numbers may start over: between two updates, or by the calendar in one.
    updates = [(file.arrival[0], own) for file, own in zip(files, numbers, strict=True)]
    is_cyclic = any(_tells(_WITHIN_A_YEAR, key) for key in files[-1].partition_keys)
    counts = set(next((own for own in columns if len(set(own)) > 1), (0,)))
    has_wrapped = max(counts) in _LAST_NUMBERS and min(counts) <= 1 and len(counts) < max(counts)
    if is_cyclic or has_wrapped or all(_DAY_AND_MONTH.search(text) for text in texts if text):
        return [numbers, *_by_arrival(files)]
    return [numbers, updates]


def _with_year_first(numbers: Times, at: int) -> list[Times]:
    """Each way to put the other numbers after the year at this position, with a month next."""
    if not at:
        return [numbers]
    orders = [
        [own and [own[at], *(own[i] for i in order), *own[at + 1 :]] for own in numbers]
        for order in permutations(range(at))
    ]
    if all(len(own) > at + 1 for own in numbers if own):
        orders.append([own[at:] + own[:at] for own in numbers])
    return [times for times in orders if all(1 <= own[1] <= 12 for own in times if own)]


def _are_numbered(names: Sequence[str]) -> bool:
    """Whether names differ only in a few numbers, which do not start over."""
    patterns = {_DIGITS.sub("#", name) for name in names}
    are_alike = len(patterns) == 1 and patterns.pop().count("#") <= _MAX_NUMBERS
    return are_alike and len(set(names)) == len(names)


def _leading_dates(names: Sequence[str]) -> Times:
    """The ISO dates that all the names start with, if these tell any of them apart."""
    matches = list(map(_LEADING_DATE.match, names))
    dates = [match.group(1, 3, 4) for match in matches if match]
    return dates if len(dates) == len(names) and len(set(dates)) > 1 else []


def _by_arrival(files: Sequence[SeenFile]) -> list[Times]:
    """By a Delta log, or by the updates that brought them, with any order within an update."""
    if all(file.table for file in files):
        return [[file.arrival for file in files]]
    return [[(file.arrival[0], sign * at) for at, file in enumerate(files)] for sign in (1, -1)]


def _time_text(partition: str) -> str:
    """The values that tell the partition's time, up to the first null."""
    pairs = [pair.partition("=")[::2] for pair in partition.split("/")]
    # Whatever its key, as in `logdate`, a date is one.
    named = [(key, "date" if _LEADING_DATE.fullmatch(v) else key, v) for key, v in pairs]
    timed = {key: v for form in _TIME_KEYS for key, name, v in named if _tells(form, name)}
    values = [*timed.values()] or [value for _, value in pairs if value[:1].isdigit()]
    n_usable = next((at for at, value in enumerate(values) if value == HIVE_NULL), len(values))
    return "/".join(values[:n_usable])


def _tells(form: str, key: str) -> bool:
    """Whether a key is of this form, in whole words: `eventDate` is a date, and `candidate` not."""
    words = " ".join(filter(_TIME_WORD.fullmatch, _WORDS.findall(key)))
    return bool(re.fullmatch(form, key, re.I) or re.search(form, words, re.I))


def _numbers(text: str) -> list[int]:
    return list(map(int, _DIGITS.findall(text)))
