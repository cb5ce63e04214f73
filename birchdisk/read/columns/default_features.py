"""Choosing the features when the user names none.

They are the one vector column, or else every numeric column. If the columns that this leaves out
hold more numbers than those chosen, they are probably the real data, and the run stops to ask.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence

import pyarrow as pa

from birchdisk.errors import InputError
from birchdisk.read.columns.numeric_content import (
    NumberCount,
    count_by_type,
    count_in_sample,
    total,
)
from birchdisk.read.part import (
    ALL_NULL,
    BOOLEAN,
    ENCRYPTED_NUMBERS,
    GEOMETRY,
    INDEX,
    NUMBER,
    VECTOR,
    Column,
)
from birchdisk.text import name_list

Peek = Callable[[Sequence[str]], Iterable[tuple[str, pa.Array]]]  # see `Part.peek`

_IDENTIFIER = re.compile(
    r"(?i:(.*[_ .-])?(id|uuid|guid)|id[_ .-].*|_?index|idx|row_?id|unnamed: \d+(\.\d+)*)"
    r"|level_0|__index_level_\d+__|.*[a-z0-9](Id|ID)|.*[A-Z]Id"
)
# Names of annotations, such as boxes and tokens, which are seldom what a row is clustered by.
_ANNOTATION = re.compile(
    r"(?i:(.*[_ .-])?(b?box(es)?|bounds|geom(etry)?|wk[bt]|polygon|shape|ids|indices|tokens"
    r"|tags|labels|mask|offsets))|.*[a-z](Ids|IDs)"
)
_SHORT_WIDTH = 16  # a narrower list with empty rows may be an optional attribute
_MOSTLY_FILLED = 0.8  # of its rows, or it is one
_EMBEDDING_WIDTH = 64  # a vector this wide is the data, whatever lies beside it
_FEWEST_COMPETING_COLUMNS = 3  # fewer numeric columns beside a vector are its metadata
# A nested column is the data if it has this many more reals than there are features. With 1, a pair
# of coordinates beside one number would stop the run.
_NESTED_MARGIN = 2
# Flags and integer codes are common beside real features, so they are taken for the data only from
# this many times the squared number of features, and never when as few as in a phone number.
_CODES_PER_FEATURE, _FEWEST_CODES = 4, 16
_GUESSED_REALS = {"ragged list": 4, "nested": 4, "complex numbers": 2}  # if it cannot be read


def is_identifier(column: Column) -> bool:
    return column.role == INDEX or _IDENTIFIER.fullmatch(column.name) is not None


def default_features(columns: Sequence[Column], peek: Peek) -> list[str]:
    """The one vector, or else every number."""
    columns = [column for column in columns if not column.role]
    vectors = [c for c in columns if c.kind == VECTOR and not is_identifier(c)]
    # Beside level_1, level_0 is the first of a series, and not the row counter of `reset_index`.
    spared = "level_0" if any(c.name == "level_1" and c.kind == NUMBER for c in columns) else None
    numbers = [
        c for c in columns if c.kind == NUMBER and (c.name == spared or not is_identifier(c))
    ]
    main_vectors = [c for c in vectors if not _is_side_list(c, vectors, len(numbers))]
    if main_vectors or numbers:
        vectors = main_vectors
    if len(vectors) > 1 and not numbers:
        raise InputError(
            f"There are several vector columns: {_names(vectors)}. Choose with --columns."
        )
    has_vector = len(vectors) == 1
    chosen = vectors if has_vector else numbers
    if has_vector and _numbers_compete(vectors[0], len(numbers)):
        raise InputError(
            f"The features could be the list {vectors[0].name!r} or the {len(numbers)} numeric "
            f"columns {_names(numbers)}. Choose with --columns, or --exclude the list."
        )
    width = sum(column.width for column in chosen)
    is_plain_vector = has_vector and not _is_annotation(vectors[0])
    _refuse_unread_data(columns, is_plain_vector)
    if width and not (is_plain_vector and width >= _EMBEDDING_WIDTH):
        taken = {column.name for column in chosen}
        others = [c for c in columns if c.name not in taken and c.kind not in (NUMBER, ALL_NULL)]
        counts = _number_counts(others, peek)
        if is_plain_vector:  # only reals can outweigh it
            counts = ((column, NumberCount(count.reals)) for column, count in counts)
        if data := _likely_data(counts, width):
            raise _left_out_error(chosen, data)
    return [column.name for column in chosen]


def _refuse_unread_data(columns: Sequence[Column], has_vector: bool) -> None:
    """Stop at columns that their file declares to be numbers or places, but that are not read."""
    if encrypted := [c for c in columns if c.kind == ENCRYPTED_NUMBERS and not is_identifier(c)]:
        raise InputError(
            f"The numbers in {_names(encrypted)} are encrypted. Write a decrypted copy. To go on "
            "without them, use --exclude, or name the features with --columns."
        )
    if (places := [c for c in columns if c.kind == GEOMETRY]) and not has_vector:
        raise InputError(
            f"The input has GeoParquet or GeoArrow geometry in {_names(places)}, which birchdisk "
            "does not read. To cluster by place, write latitude and longitude as columns and use "
            "--metric haversine. To go on without it, use --exclude, or name the features with "
            "--columns."
        )


def _is_annotation(column: Column) -> bool:
    return _ANNOTATION.fullmatch(column.name) is not None


def _is_side_list(vector: Column, vectors: Sequence[Column], n_numbers: int) -> bool:
    """Whether it is an optional attribute: one value at most, or short and with empty rows."""
    if vector.filled == 1 or vector.width >= _SHORT_WIDTH:
        return vector.width <= 1
    rival = max([n_numbers, *(other.width for other in vectors if other is not vector)])
    return vector.filled < _MOSTLY_FILLED or vector.width < max(2 * rival, rival + _NESTED_MARGIN)


def _numbers_compete(vector: Column, n_numbers: int) -> bool:
    """Whether the numeric columns are as likely to be the data as the one vector."""
    if _is_annotation(vector):
        return n_numbers > 1
    return n_numbers >= max(_FEWEST_COMPETING_COLUMNS, vector.width)


def _likely_data(counts: Iterable[tuple[Column, NumberCount]], width: int) -> list[Column]:
    """The columns that, alone or together, hold more than the `width` chosen features."""
    data: list[Column] = []
    groups: dict[str, dict[Column, NumberCount]] = {}  # columns that would be features together
    for column, count in counts:
        is_full_vector = column.kind == VECTOR and column.filled == 1
        if any(count) and (is_full_vector or (column.kind != VECTOR and sum(count) == 1)):
            groups.setdefault(column.kind, {})[column] = count
        elif _exceeds_features(count, width, _NESTED_MARGIN):
            data.append(column)
    for group in groups.values():
        if _exceeds_features(total(group.values()), width, margin=1):
            data += group
    return data


def _exceeds_features(count: NumberCount, width: int, margin: int) -> bool:
    most_codes = max(_CODES_PER_FEATURE * width**2, _FEWEST_CODES)
    return count.reals >= width + margin or sum(count) >= most_codes


def _number_counts(columns: Sequence[Column], peek: Peek) -> Iterator[tuple[Column, NumberCount]]:
    """Count the numbers in a row of each column, from its type or else from its first values."""
    unsure: dict[str, Column] = {}
    for column in columns:
        if column.kind in (VECTOR, BOOLEAN):
            are_ids = is_identifier(column) and not count_by_type(column.type).reals
            are_codes = are_ids or column.width == 1 or _is_annotation(column)
            count = NumberCount(integers=1) if are_codes else NumberCount(reals=1)
            yield column, count.times(column.width * column.filled)
        elif column.kind == "time" or _is_annotation(column):
            continue
        elif column.type is None:
            guess = _GUESSED_REALS.get(column.kind, 0)
            yield column, NumberCount(column.width if column.width > 1 else guess)
        elif column.type.num_fields or not is_identifier(column):
            unsure[column.name] = column
    for name, sample in peek(list(unsure)):
        yield unsure.pop(name), count_in_sample(sample)
    for column in unsure.values():
        yield column, count_by_type(column.type)


def _left_out_error(chosen: Sequence[Column], data: Sequence[Column]) -> InputError:
    found = name_list([f"{column.name} ({column.kind})" for column in data])
    if all(column.kind in (VECTOR, BOOLEAN) for column in data):
        remedy = "Choose the features with --columns."
    else:
        remedy = (
            "To cluster by that, write it as numeric columns or as flat lists of one length. "
            "To go on without it, use --exclude, or name the features with --columns."
        )
    return InputError(
        f"By default only {_names(chosen)} would be clustered, leaving out what looks like the "
        f"data: {found}. {remedy}"
    )


def _names(columns: Iterable[Column]) -> str:
    return name_list([column.name for column in columns])
