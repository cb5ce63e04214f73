"""Reading dates and timestamps, also as ISO text, as days since 1970."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from birchdisk.data.arrays import Floats
from birchdisk.data.prepare.roles import DATE
from birchdisk.errors import InputError
from birchdisk.read import arrow
from birchdisk.read.arrow.datatypes import plain_type
from birchdisk.read.columns import kept
from birchdisk.read.csv.numbers import MISSING
from birchdisk.read.part import Column, Part, Piece, PlacedValues

_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d.*)?")
# Dates in any form: by numbers with the year first or last, or with a month's name.
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_ANY_DATE = re.compile(
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d"
    rf"|\d\d?[- ]{_MONTH}[- ]\d\d(\d\d)?|{_MONTH} \d\d?,? \d{{4}})(,?[ T]\d\d?:\d\d.*)?",
    re.IGNORECASE,
)
_PER_DAY = {"s": 86_400.0, "ms": 86_400e3, "us": 86_400e6, "ns": 86_400e9}
_TEXT_TYPES = [pa.timestamp(unit, zone) for unit in ("us", "ns") for zone in (None, "UTC")]


def has_date_type(column: Column) -> bool:
    kind = column.type and plain_type(column.type)
    return kind is not None and (pa.types.is_timestamp(kind) or pa.types.is_date(kind))


def are_iso_dates(counts: Counter[str]) -> bool:
    return bool(texts := counts.keys() - MISSING) and all(map(_ISO_DATE.fullmatch, texts))


def refuse_unread_dates(name: str, counts: Counter[str]) -> None:
    """Stop at text that is mostly dates. As a category, it would lose their order."""
    texts = [text for text in counts if text not in MISSING]
    n_dates = sum(counts[text] for text in texts if _ANY_DATE.fullmatch(text))
    others = [text for text in texts if not _ISO_DATE.fullmatch(text)]
    if others and 2 * n_dates > sum(counts[text] for text in texts):
        raise InputError(
            f"Column {name!r} holds dates as text, and {others[0]!r} cannot be read without "
            "a guess. Write them like 2026-01-31, with unknown ones empty, or store the column as "
            "dates. To use them as a category, store it as a categorical."
        )


def read_numbers(columns: Sequence[Column], part: Part, start: int, stop: int) -> Iterator[Piece]:
    """Pieces of columns of dates or of numbers, side by side."""
    for arrays in kept.read_kept(part, columns, start, stop):
        values = (
            _to_days(array, column.name, part) if column.kind == DATE else arrow.to_numbers(array)
            for column, array in zip(columns, arrays, strict=True)
        )
        yield [PlacedValues(at, one[:, None]) for at, one in enumerate(values)]


def _to_days(array: pa.Array, name: str, part: Part) -> Floats:
    """With NaN for a missing one. A time without a zone is taken for UTC."""
    array = arrow.storage(array)
    if array.null_count == len(array):
        return np.full(len(array), np.nan)
    if pa.types.is_date32(array.type):
        return arrow.to_numbers(array.view(pa.int32())).astype(np.float64)
    if not pa.types.is_temporal(array.type):
        array = _parsed(array.cast(pa.large_string()), name, part)
    return arrow.to_numbers(array.view(pa.int64())) / _PER_DAY[getattr(array.type, "unit", "ms")]


def _parsed(texts: pa.Array, name: str, part: Part) -> pa.Array:
    import pyarrow.compute as pc

    are_missing = pc.is_in(texts, arrow.from_texts(list(MISSING)).cast(texts.type))
    texts = pc.if_else(are_missing, pa.nulls(len(texts), texts.type), texts)
    causes = []
    for kind in _TEXT_TYPES:
        try:
            return texts.cast(kind)
        except pa.ArrowInvalid as error:
            causes.append(error)
    raise InputError(
        f"Column {name!r} of {part.file.path} has a text that is no date ({causes[0]}). Write "
        "them all like 2026-01-31 or 2026-01-31 08:00, each with a time zone or none with one."
    )
