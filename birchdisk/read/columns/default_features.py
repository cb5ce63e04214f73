"""Choosing the features when the user names none.

They are the one vector column, or else every number and flag. The numbers that this takes from a
row are counted against those that it leaves out, and unless they clearly win, the run stops to ask.
"""

import re
from collections.abc import Callable, Iterable, Sequence

from birchdisk.errors import InputError
from birchdisk.read.arrow.datatypes import has_floats
from birchdisk.read.part import BOOLEAN, ENCRYPTED_NUMBERS, GEOMETRY, INDEX, NUMBER, VECTOR, Column
from birchdisk.text import name_list

_PANDAS_INDEX = re.compile(r"(?i:unnamed: \d+(\.\d+)*)|__index_level_\d+__")
_IDENTIFIER = re.compile(
    r"(?i:(.*[_ .-])?(id|uuid|guid)|id[_ .-].*|_?index|idx|row_?id)"
    rf"|level_0|.*[a-z0-9](Id|ID)|.*[A-Z]Id|{_PANDAS_INDEX.pattern}"
)
_VECTOR_LEAD = 2  # a vector with at most this many times the other numbers may be a box or a pair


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
    scalars = [column for column in columns if column.kind in (NUMBER, BOOLEAN)]
    numbers = [c for c in scalars if c.kind == NUMBER and not is_identifier(c)]
    others = [c for c in columns if c.kind not in (NUMBER, BOOLEAN) and not _is_list_of_ids(c)]
    vectors = [c for c in others if c.kind == VECTOR]
    if numbers or any(c.width > 1 for c in vectors):  # a list of one value is then an attribute
        vectors = [c for c in vectors if c.width > 1]
    if len(vectors) > 1 and not numbers:
        raise InputError(
            f"There are several vector columns: {_names(vectors)}. Choose with --columns."
        )
    vector = vectors[0] if len(vectors) == 1 and not is_identifier(vectors[0]) else None
    _refuse_unread_data(columns, bool(vector))
    counts = {c: c.width * c.filled for c in vectors}
    counts |= {c: n for c in others if c.kind != VECTOR and (n := count_unread(c))}
    if vector:
        n_taken = counts.pop(vector) / _VECTOR_LEAD
        if len(numbers) > 1 and (n_taken <= len(numbers) or _may_be_tokens(vector)):
            raise InputError(
                f"The features could be the list {vector.name!r} or the {len(numbers)} numeric "
                f"columns {_names(numbers)}. Choose with --columns, or --exclude the list."
            )
        chosen = [vector]
    else:  # flags must not hide that something else is the data
        chosen, n_taken = [c for c in scalars if not is_identifier(c)], len(numbers)
    if chosen and counts and sum(counts.values()) > n_taken:
        raise _left_out_error(chosen, sorted(counts, key=counts.__getitem__, reverse=True))
    return [column.name for column in (chosen if vector else scalars)]


def _is_list_of_ids(column: Column) -> bool:
    return is_identifier(column) and not (column.type and has_floats(column.type))


def _may_be_tokens(vector: Column) -> bool:
    """Whether it has integers of 32 bits or more. Pixels and quantized embeddings have fewer."""
    return vector.itemsize == 8 and not has_floats(vector.type)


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


def _left_out_error(chosen: Sequence[Column], data: Sequence[Column]) -> InputError:
    found = name_list([f"{column.name} ({column.kind})" for column in data])
    if all(column.kind == VECTOR for column in data):
        remedy = "Choose the features with --columns."
    else:
        remedy = (
            "To cluster by that, write it as numeric columns or as flat lists of one length, "
            "which in CSV look like [0.1, 0.2]. "
            "To go on without it, use --exclude, or name the features with --columns."
        )
    return InputError(
        f"By default only {_names(chosen)} would be clustered, leaving out what may be the "
        f"data: {found}. {remedy}"
    )


def _names(columns: Iterable[Column]) -> str:
    return name_list([column.name for column in columns])
