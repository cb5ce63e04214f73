"""Counting the numbers in a column that cannot be a feature: nested, printed or packed."""

import math
import re
from collections.abc import Sequence
from itertools import groupby, islice

import pyarrow as pa

from birchdisk.read import arrow
from birchdisk.read.arrow.datatypes import LISTS, has_floats
from birchdisk.read.arrow.to_numpy import list_extents
from birchdisk.read.csv.numbers import MISSING
from birchdisk.read.part import LARGE_PICKLES, PACKED_BYTES, RAGGED, TEXT, Column, Part

_N_TEXTS, _MAX_CELLS, _MAX_TEXT_BYTES = 32, 2**12, 2**16  # that are looked at
_BLANKS = {text.encode() for text in (*MISSING, "[]")}
_DECIMAL = re.compile(rb"(?<![\w.])-?\d+\.\d*(?:[eE][-+]?\d+)?(?![\w.])")
_INTEGERS = re.compile(rb"[\[{(]?\s*(-?\d+[,\s]+){15,}-?\d+\s*[\]})]?")
_BASE64 = re.compile(rb"(?=.*[a-z])(?=.*[A-Z])(?=.*\d)[A-Za-z\d+/]+=*")


def count_unread(parts: Sequence[Part], column: Column, memory_bytes: int) -> float:
    """The numbers in a typical row, by the first values of the column in its largest file."""
    if column.kind in (RAGGED, LARGE_PICKLES) and column.type is None:  # of no known length
        return math.inf
    if column.type is None:
        return column.width if column.width > 1 else 0
    is_nested = has_floats(column.type)
    if not (is_nested or column.kind in (TEXT, "binary", "list")):
        return 0
    having = (part for part in parts if column in part.columns)
    if not (part := max(having, key=lambda part: part.file.n_bytes, default=None)):
        return 0
    if part.kept_cost([column.name]).resident_bytes > memory_bytes:
        return math.inf if is_nested else 0
    pieces = part.read_kept([column.name], 0, part.n_rows)
    arrays = (array for (array,) in pieces if array.null_count < len(array))
    if is_nested:
        return next(filter(None, (_count_floats(a) / _count_filled(a) for a in arrays)), 0)
    cells = (array[at] for array in arrays for at in arrow.validity(array).nonzero()[0])
    texts = (text for text in map(_start_of, islice(cells, _MAX_CELLS)) if text not in _BLANKS)
    if not (first := list(islice(texts, _N_TEXTS))):
        return 0
    return _count_printed(first) or _count_packed(first, column.kind)


def _start_of(cell: pa.Scalar) -> bytes:
    """The first bytes of a text or of a binary value, or of those in a list."""
    if cell.is_valid and isinstance(cell, pa.DictionaryScalar | pa.ExtensionScalar):
        return _start_of(cell.value)
    if cell.is_valid and isinstance(cell, pa.ListScalar):
        return b",".join(map(_start_of, cell.values[:_N_TEXTS]))
    content = cell.as_buffer() if isinstance(cell, pa.BinaryScalar) else None
    return bytes(memoryview(content or b"")[:_MAX_TEXT_BYTES])


def _count_printed(texts: list[bytes]) -> float:
    """Integers are mostly ids and tags, so they count only in long lists of one length."""
    if all(map(_INTEGERS.fullmatch, texts)):
        lengths = {len(re.findall(rb"\d+", text)) for text in texts}
        return lengths.pop() if len(lengths) == 1 else 0
    counts, middle = sorted(map(_count_decimals, texts)), len(texts) // 2
    n_decimals = (counts[middle] + counts[~middle]) / 2  # the median, without a slow import
    is_category = n_decimals == 1 and 2 * len(set(texts)) <= len(texts)  # such as a version
    return 0 if is_category else n_decimals


def _count_packed(values: list[bytes], kind: str) -> float:
    """Bytes that differ, but all have one great length, may be floats."""
    is_opaque = kind == "binary" or (kind == TEXT and all(map(_BASE64.fullmatch, values)))
    length, *other_lengths = set(map(len, values))
    are_alike = len(set(values)) > 1 and not other_lengths
    return length / 4 if is_opaque and are_alike and PACKED_BYTES <= length < _MAX_TEXT_BYTES else 0


def _count_decimals(text: bytes) -> float:
    """The longest run of decimals with one and the same separator, as any printed vector has."""
    between = _DECIMAL.split(text)
    if between == [b"", b""]:  # the text is one number
        return 1
    if text.startswith(b"[") and b"..." in map(bytes.strip, between):
        return math.inf  # NumPy has left out the middle of a long array
    runs = groupby(re.sub(rb"[\s\d]", b"", one) for one in between[1:-1])  # digits may be an index
    n_separators = max((len(list(run)) for _, run in runs), default=0)
    return n_separators + 1 if n_separators > 1 else 0  # any two numbers have one separator


def _count_filled(array: pa.Array) -> int:
    is_filled = arrow.validity(array := arrow.storage(array))
    if isinstance(array.type, LISTS):
        is_filled &= list_extents(array)[1] > 0
    return max(int(is_filled.sum()), 1)


def _count_floats(array: pa.Array) -> int:
    """The floats at any depth in an array that is no slice of a longer one."""
    array = arrow.storage(array)
    if isinstance(array, pa.StructArray):
        return sum(map(_count_floats, map(array.field, range(array.type.num_fields))))
    if isinstance(array.type, (*LISTS, pa.MapType)):
        return _count_floats(array.values)
    return len(array) - array.null_count if has_floats(array.type) else 0
