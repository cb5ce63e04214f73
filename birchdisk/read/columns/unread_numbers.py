"""Counting the numbers in a column that cannot be a feature: nested ones, and those in text."""

import math
import re
from collections.abc import Sequence
from itertools import groupby, islice
from statistics import median

import pyarrow as pa

from birchdisk.read import arrow
from birchdisk.read.arrow.datatypes import LISTS, has_floats
from birchdisk.read.part import RAGGED, TEXT, Column, Part

_N_TEXTS, _MAX_TEXT_BYTES = 32, 2**16  # that are looked at
_DECIMAL = re.compile(rb"(?<![\w.])-?\d+\.\d*(?:[eE][-+]?\d+)?(?![\w.])")
_INTEGERS = re.compile(rb"\[\s*(-?\d+[,\s]+){15,}-?\d+\s*\]")


def count_unread(parts: Sequence[Part], column: Column, memory_bytes: int) -> float:
    """The numbers in a typical row, by the first values of the column in its largest file.

    Integers are mostly ids and tags, so they count only as text, in long lists of one length.
    """
    if column.type is None:  # HDF5 or NumPy, where nothing tells the length of a ragged list
        return math.inf if column.kind == RAGGED else column.width * (column.width > 1)
    is_text = column.kind == TEXT and not column.is_categorical
    if not (is_text or has_floats(column.type)):
        return 0
    having = (part for part in parts if column in part.columns)
    if not (part := max(having, key=lambda part: part.file.n_bytes, default=None)):
        return 0
    if part.kept_cost([column.name]).resident_bytes > memory_bytes:
        return 0 if is_text else math.inf
    for (array,) in part.read_kept([column.name], 0, part.n_rows):
        if is_text:
            cells = (
                cell.value if isinstance(cell, pa.DictionaryScalar) else cell for cell in array
            )
            texts = (bytes(memoryview(cell.as_buffer() or b"")[:_MAX_TEXT_BYTES]) for cell in cells)
            if first := list(islice(filter(None, texts), _N_TEXTS)):
                return median(map(_count_decimals, first)) or _count_integers(first)
        elif n_floats := _count_floats(array):
            return n_floats / (len(array) - array.null_count or 1)
    return 0


def _count_integers(texts: list[bytes]) -> int:
    lengths = {len(re.findall(rb"\d+", text)) if _INTEGERS.fullmatch(text) else 0 for text in texts}
    return lengths.pop() if len(lengths) == 1 else 0


def _count_decimals(text: bytes) -> int:
    """The longest run of numbers with one and the same separator, as any printed vector has."""
    between = _DECIMAL.split(text)
    if between == [b"", b""]:  # the text is one number
        return 1
    runs = groupby(b"".join(separator.split()) for separator in between[1:-1])
    n_separators = max((len(list(run)) for _, run in runs), default=0)
    return n_separators + 1 if n_separators > 1 else 0  # any two numbers have one separator


def _count_floats(array: pa.Array) -> int:
    """The floats at any depth in an array that is no slice of a longer one."""
    array = arrow.storage(array)
    if isinstance(array, pa.StructArray):
        return sum(map(_count_floats, map(array.field, range(array.type.num_fields))))
    if isinstance(array.type, (*LISTS, pa.MapType)):
        return _count_floats(array.values)
    return len(array) - array.null_count if has_floats(array.type) else 0
