"""Choosing the features when the user names none.

They are the one vector column, or else every number and flag. If the columns that this leaves out
hold more numbers than those chosen, they are probably the real data, and the run stops to ask.
"""

import re
from collections.abc import Callable, Iterable, Sequence

from birchdisk.errors import InputError
from birchdisk.read.arrow.datatypes import has_floats
from birchdisk.read.part import (
    BOOLEAN,
    ENCRYPTED_NUMBERS,
    GEOMETRY,
    INDEX,
    NUMBER,
    TEXT,
    VECTOR,
    Column,
)
from birchdisk.text import name_list

_PANDAS_INDEX = re.compile(r"(?i:unnamed: \d+(\.\d+)*)|__index_level_\d+__")
_IDENTIFIER = re.compile(
    r"(?i:(.*[_ .-])?(id|uuid|guid)|id[_ .-].*|_?index|idx|row_?id)"
    rf"|level_0|.*[a-z0-9](Id|ID)|.*[A-Z]Id|{_PANDAS_INDEX.pattern}"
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
# A nested column is the data if it has this many more floats than there are features. With 1, a
# pair of coordinates beside one number would stop the run.
_NESTED_MARGIN = 2


def is_identifier(column: Column) -> bool:
    return column.role == INDEX or _IDENTIFIER.fullmatch(column.name) is not None


def default_features(
    columns: Sequence[Column], count_unread: Callable[[Column], float]
) -> list[str]:
    """The one vector, or else every number. `count_unread` gives those in a row of another column.

    The numbers include those named as identifiers, since their values may show them to be none.
    """
    columns = [
        column for column in columns if not (column.role or _PANDAS_INDEX.fullmatch(column.name))
    ]
    vectors = [c for c in columns if c.kind == VECTOR and not is_identifier(c)]
    numbers = [c for c in columns if c.kind == NUMBER and not is_identifier(c)]
    main_vectors = [c for c in vectors if not _is_side_list(c, vectors, len(numbers))]
    if main_vectors or numbers:
        vectors = main_vectors
    if len(vectors) > 1 and not numbers:
        raise InputError(
            f"There are several vector columns: {_names(vectors)}. Choose with --columns."
        )
    has_vector = len(vectors) == 1
    scalars = [column for column in columns if column.kind in (NUMBER, BOOLEAN)]
    chosen = vectors if has_vector else [c for c in scalars if not is_identifier(c)]
    if has_vector and _numbers_compete(vectors[0], len(numbers)):
        raise InputError(
            f"The features could be the list {vectors[0].name!r} or the {len(numbers)} numeric "
            f"columns {_names(numbers)}. Choose with --columns, or --exclude the list."
        )
    # Flags beside nested numbers must not hide that those are the data.
    width = sum(column.width for column in chosen if column.kind != BOOLEAN) or len(chosen[:1])
    is_plain_vector = has_vector and not _is_annotation(vectors[0])
    _refuse_unread_data(columns, is_plain_vector)
    if width and not (is_plain_vector and width >= _EMBEDDING_WIDTH):
        taken = set(chosen)
        others = [c for c in columns if c.kind != NUMBER and c not in taken]
        if data := _likely_data(others, width, count_unread):
            raise _left_out_error(chosen, data)
    return [column.name for column in (vectors if has_vector else scalars)]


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


def _likely_data(
    others: Sequence[Column], width: int, count_unread: Callable[[Column], float]
) -> list[Column]:
    """The columns that hold more than the `width` chosen features."""
    counts = {
        column: column.width * column.filled if column.kind == VECTOR else count_unread(column)
        for column in others
        if not _is_annotation(column)
        and (has_floats(column.type) if column.type and is_identifier(column) else True)
    }
    # Full vectors add up, and so do single numbers that are stored as text.
    flat = [c for c in counts if c.kind == VECTOR and c.width > 1 and c.filled == 1]
    flat += [c for c in counts if c.kind == TEXT and counts[c] == 1]
    data = [c for c, n in counts.items() if n >= width + _NESTED_MARGIN and c not in flat]
    return data + flat if sum(counts[column] for column in flat) > width else data


def _left_out_error(chosen: Sequence[Column], data: Sequence[Column]) -> InputError:
    found = name_list([f"{column.name} ({column.kind})" for column in data])
    if all(column.kind == VECTOR for column in data):
        remedy = "Choose the features with --columns."
    else:
        remedy = (
            "To cluster by that, store it as numeric columns or as flat lists of one length; "
            "text must be parsed first, unless it is a CSV cell such as [0.1, 0.2]. "
            "To go on without it, use --exclude, or name the others with --columns."
        )
    return InputError(
        f"By default only {_names(chosen)} would be clustered, leaving out what looks like the "
        f"data: {found}. {remedy}"
    )


def _names(columns: Iterable[Column]) -> str:
    return name_list([column.name for column in columns])
