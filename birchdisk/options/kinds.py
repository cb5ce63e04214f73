"""The kinds of value that options take: how each is parsed, and how it is shown."""

import math
import numbers
import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from birchdisk.errors import InputError
from birchdisk.text import format_size, parse_size

MAX_CLUSTERS, MAX_LEVELS = 1_000_000, 8
_MAX_COMPONENTS = 1024


class Kind(NamedTuple):
    metavar: str
    annotation: str  # the type of its keyword, as Python spells it
    parse: Callable[[Any], Any]  # from a flag, a TOML value or a keyword; raises InputError
    show: Callable[[Any], str] = str
    may_hold_commas: bool = False  # if so, a sweep does not split it into several values


def whole_number(least: int, most: int | None = None, metavar: str = "N") -> Kind:
    def parse(value: Any) -> int:
        text = str(value).strip()
        if not (text.isdecimal() and least <= int(text) <= (most or 2**63 - 1)):
            limits = f"from {least} to {most:,}" if most else f"of at least {least}"
            raise InputError(f"give a whole number {limits}")
        return int(text)

    return Kind(metavar, "int", parse)


def number(metavar: str, most: float = 1e100) -> Kind:
    def parse(value: Any) -> float:
        try:
            parsed = float(str(value))
        except ValueError:
            parsed = math.nan
        if not 0 <= parsed <= most:
            raise InputError(f"give a number from 0 to {most:g}")
        return parsed

    return Kind(metavar, "float", parse)


def one_of(*choices: str) -> Kind:
    def parse(value: Any) -> str:
        if (word := str(value).strip().lower()) not in choices:
            raise InputError(f"give one of {', '.join(choices)}")
        return word

    return Kind("|".join(choices), f"Literal{list(choices)}", parse)


def or_auto(kind: Kind) -> Kind:
    """Let a kind also take "auto", which undoes the value that a model or a config has."""
    return kind._replace(parse=lambda value: None if value == "auto" else kind.parse(value))


def any_text(metavar: str) -> Kind:
    return Kind(metavar, "str", _text, may_hold_commas=True)


def path(metavar: str) -> Kind:
    return Kind(metavar, "str | PathLike[str]", location, may_hold_commas=True)


def location(value: Any) -> str:
    """A path or a URL."""
    if not isinstance(value, str | os.PathLike):
        raise InputError(f"a path is needed, not <{type(value).__name__}>")
    return os.path.expanduser(value)  # noqa: PTH111  (Path would squeeze a URL's slashes)


def _text(value: Any) -> str:
    if not isinstance(value, str | os.PathLike):
        raise InputError("give its name, as text")
    return os.fspath(value)


def _count_or(most: int, *words: str) -> Kind:
    def parse(value: Any) -> int | str:
        if (word := str(value).strip().lower()) in words:
            return word
        try:
            return whole_number(1, most).parse(value)
        except InputError as error:
            raise InputError(", or ".join([str(error), *sorted(words)])) from None

    return Kind("|".join(["N", *words]), f"int | Literal{list(words)}", parse)


def _levels(value: Any) -> tuple[int, ...] | str:
    words = _names(value if isinstance(value, Iterable) else str(value))
    if [word.lower() for word in words] in (["auto"], ["none"], []):
        return "auto" if words and words[0].lower() == "auto" else ()
    with suppress(InputError):
        counts = tuple(map(whole_number(1, MAX_CLUSTERS).parse, words))
        if len(counts) <= MAX_LEVELS and all(map(int.__gt__, counts, counts[1:])):
            return counts
    raise InputError(f"give up to {MAX_LEVELS} falling numbers, such as 50,8, or auto, or none")


def _rows_or_share(value: Any) -> float:
    with suppress(InputError):
        if size := number("N").parse(value):
            return float(size)
    raise InputError("give a number of rows, or a share between 0 and 1")


def _names(value: Any) -> tuple[str, ...]:
    if isinstance(value, str):
        return tuple(name.strip() for name in value.split(",") if name.strip())
    if isinstance(value, numbers.Number | Mapping):
        raise InputError("give a list of column names")
    return tuple(str(name) for name in value)


def _sentinels(value: Any) -> tuple[str, ...]:
    """Each value with the last column named before it, so that `a=1,2` becomes `a=1,a=2`."""
    entries, prefix = [], ""
    for entry in _names(str(value) if isinstance(value, numbers.Number | Mapping) else value):
        name, sign, mark = map(str.strip, entry.rpartition("="))
        with suppress(ValueError):
            if mark == "none" or math.isfinite(float(mark)):
                entries.append((prefix := name + sign or prefix) + mark)
                continue
        raise InputError("give numbers or none, for all columns or for one: age=98,99,fee=none")
    return tuple(entries or ["none"])


def _delimiter(value: Any) -> str:
    character = {"tab": "\t", "\\t": "\t", "space": " "}.get(str(value).lower(), str(value))
    if len(character) != 1 or not character.isascii() or character in '"\r\n\0':
        raise InputError("give one ASCII character other than a quote, or tab, or space")
    return character


def _encoding(value: Any) -> str:
    try:
        "".encode(str(value))
    except (LookupError, ValueError):
        raise InputError("give a text encoding that Python knows, such as cp1252") from None
    return str(value)


def _switch(value: Any) -> bool:
    return one_of("true", "false", "on", "off").parse(value) in ("true", "on")


CLUSTER_COUNT = _count_or(MAX_CLUSTERS, "auto", "leaves")
DECIMAL_MARK = one_of(".", ",")._replace(may_hold_commas=True)
DELIMITER = Kind("CHARACTER", "str", _delimiter, repr, may_hold_commas=True)
ENCODING = Kind("NAME", "str", _encoding)
COMPONENT_COUNT = _count_or(_MAX_COMPONENTS, "none", "auto")
INPUTS = Kind("INPUT", "Any", lambda paths_or_object: paths_or_object)
LEVELS = Kind(
    "N,N|auto",
    "int | str | Iterable[int]",
    _levels,
    lambda value: value if isinstance(value, str) else ",".join(map(str, value)),
    may_hold_commas=True,
)
NAMES = Kind("A,B", "str | Iterable[str]", _names, ",".join, may_hold_commas=True)
ROWS_OR_SHARE = Kind("N", "float", _rows_or_share, "{:.15g}".format)
SCHEDULER = Kind(
    "ADDRESS|local", "Any", lambda address_or_client: address_or_client, may_hold_commas=True
)
SENTINELS = Kind(
    "[COLUMN=]X|none", "float | str | Iterable[float | str]", _sentinels, ",".join, True
)
SIZE = Kind("SIZE", "int | str", parse_size, format_size)
SWITCH = Kind("", "bool", _switch, lambda value: "on" if value else "off")
