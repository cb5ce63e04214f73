"""Numeric columns that are no quantities: codes and keys, row counters, and timestamps.

Leaving out a quantity loses data, so names are matched as whole words, and values must agree.
"""

import re
from collections.abc import Sequence

import numpy as np
from pyarrow import types

from birchdisk.data.arrays import Floats
from birchdisk.data.units import AXES, share_a_unit, words_of
from birchdisk.read.part import NUMBER, Column, ColumnSpan, Part, side_by_side

CODE, COUNTER, TIMESTAMP = "named like a code", "row counter", "timestamp"
CATEGORICAL = "categorical"


def _either(words: str) -> str:
    return f"(?:{'|'.join(words.split())})"


# These patterns match a name's words, in lower case, joined by spaces.
_ENTITY = _either(
    "store shop branch customer cust client user member account acct employee emp patient student "
    "vendor supplier supp merchant product item article part order invoice ticket receipt "
    "transaction txn session device policy contract claim case card loan booking flight route "
    "station site region district county nation dept department category household subject "
    "respondent participant record row line serial phone batch lot tracking reference ref model"
)
_CODE = re.compile(
    "(?:.* )?"
    + _either(
        r"code cd key pk fk sk zip zipcode postcode postalcode plz fips geoid sku ean upc gtin "
        r"isbn ssn imei msisdn mcc naics hash identifier rownum rowno recno seqno"
    )
    + r"(?: \d+)?"
    + r"|.*(?:[^s]|ss) (?:no|nr|nbr)"  # but `rooms_no` counts rooms
    + f"|(?:.* )?{_ENTITY} ?(?:id|key|code|no|nr|nbr|num|number)"
    + "|"
    + _either(
        "store shop branch customer client user account employee patient vendor supplier merchant "
        "invoice station region dept department category subject phone serial row "
        "respondent participant individual"
    )
)
_TIME = re.compile(
    rf"(?:.* )?(?:{_either('ts time timestamp date datetime dt epoch created updated')}(?: .*)?|at)"
)
_AMOUNT = re.compile(
    "(?:n|num|number) .*|(?:.* )?"
    + _either(
        "count counts size bytes amount total sum price cost value revenue sales income salary "
        "spend balance population volume duration latency elapsed age length distance cap"
    )
    + "(?: .*)?"
)
_DERIVED = re.compile(
    r"(?:n|num|count|total|sum|avg|mean|distinct|unique|is|has|same) .*|.* (?:of|per|by|in|to) .*"
)

_HEAD_ROWS, _HEAD_FILES = 4096, 256
# Of more integer columns than this, such as counts of genes, only those at each end are read.
_MOST_READ = 32
# A short run of consecutive numbers may be ages or years, unless it starts at 0 or 1.
_FEWEST_ROWS, _FEWEST_FROM_ANY_START = 10, 200
_EPOCH_SECONDS = (9.4e8, 2.3e9)  # the years 2000 to 2042
_LEAST_SHARE = 0.9  # of the values that must be times; the rest may stand for "never"


def find_codes(
    parts: Sequence[Part], columns: Sequence[Column], memory_bytes: int
) -> dict[str, str]:
    """Those of the columns that are no quantities, and what each is."""
    categoricals = {column.name: CATEGORICAL for column in columns if column.is_categorical}
    if share_a_unit([column.name for column in columns]):  # a matrix, pixels or coordinates
        return categoricals
    names = {c.name: " ".join(words_of(c.name)) for c in columns if c.kind == NUMBER}
    if {"col", "column"} & set(names.values()):  # then `row` is a coordinate
        names = {name: words for name, words in names.items() if words != "row"}
    named = [name for name, words in names.items() if _is_code(words) or _TIME.fullmatch(words)]
    integers = [
        column.name
        for column in columns
        if column.name in names and column.type is not None and types.is_integer(column.type)
    ]
    if len(integers) > _MOST_READ:
        integers[_MOST_READ // 2 : -_MOST_READ // 2] = []
    heads = _heads(parts, list(dict.fromkeys(named + integers)), memory_bytes)
    found = {name: kind for name, head in heads.items() if (kind := _kind(names[name], head))}
    return found | categoricals


def is_named_like_a_code(name: str) -> bool:
    return _is_code(" ".join(words_of(name)))


def _is_code(words: str) -> bool:
    return bool(_CODE.fullmatch(words)) and not _DERIVED.fullmatch(words)


def _kind(words: str, runs: list[Floats]) -> str | None:
    """`runs` has the column's first values, file by file."""
    values = np.concatenate([np.empty(0), *runs])
    values = values[np.isfinite(values)]
    is_whole, is_time = not (values % 1).any(), _TIME.fullmatch(words)
    if is_whole and _is_code(words):
        return CODE
    if not len(values) or _AMOUNT.fullmatch(words) or words in AXES:
        return None
    if (is_time or len(values) >= _FEWEST_ROWS) and _are_times(values):
        return TIMESTAMP
    steps = np.concatenate([np.diff(run) for run in runs])
    is_long = len(steps) >= (_FEWEST_ROWS if values[0] in (0, 1) else _FEWEST_FROM_ANY_START)
    # Rows may have been filtered out since they were counted.
    return COUNTER if is_long and steps.min() >= 1 and np.median(steps) == 1 else None


def _are_times(values: Floats) -> bool:
    """Whether they count seconds, or ms, µs or ns, since 1970, or are dates such as 20260131."""
    first, last = _EPOCH_SECONDS
    forms = [(first * unit < values) & (values < last * unit) for unit in (1, 1e3, 1e6, 1e9)]
    year, month, day = values // 10_000, values // 100 % 100, values % 100
    forms.append(
        (abs(year - 2000) <= 100) & (month >= 1) & (month <= 12) & (day >= 1) & (day <= 31)
    )
    return any(form.mean() >= _LEAST_SHARE for form in forms)


def _heads(parts: Sequence[Part], names: list[str], memory_bytes: int) -> dict[str, list[Floats]]:
    """The first values of each column, as far as the memory allows reading them."""
    heads: dict[str, list[Floats]] = {name: [] for name in names}
    n_left = _HEAD_ROWS
    for part in parts[:_HEAD_FILES]:
        stored = {column.name for column in part.columns if column.kind == NUMBER}
        spans = [ColumnSpan(name, 0, 1, 0) for name in names if name in stored]
        n_rows = min(n_left, part.n_rows)
        n_left -= n_rows
        if not (spans and n_rows):
            continue
        units = part.read_units(side_by_side(spans))
        if any(part.cost(units, quick).total_bytes(1) <= memory_bytes for quick in (True, False)):
            with part.reader() as read:
                for span in spans:
                    pieces = [
                        np.array(one.values[:, 0], float) for (one,) in read([span], 0, n_rows)
                    ]
                    heads[span.name].append(np.concatenate(pieces))
    return heads
