"""How many numbers a row of a column holds, in whatever form: nested, packed or written out."""

import binascii
import re
import zlib
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import types

from birchdisk.read import arrow
from birchdisk.read.part import PEEK_ROWS

_GUESSED_LENGTH = 4  # of a list whose values were not seen
_LONGEST_READ = 4096  # bytes of each text: enough to tell what it holds
_SHORTEST_ARRAY = 64  # bytes; shorter values of one length are keys
_EVEN_LENGTHS = 0.8  # the shortest row over the longest, with room for texts that were cut short
_COMPRESSIBLE = 0.95  # hashes, signatures and image files do not compress to this share
_LEAST_SHARE = 0.9  # of words or floats that must be plausible; the rest can be "NA" or "..."
# The magnitudes that measurements have. Random bytes, read as floats, seldom stay within them.
_PLAUSIBLE = {"<f4": (1e-8, 1e8), "<f8": (1e-8, 1e8), ">f4": (1e-8, 1e8), "<f2": (1e-4, 1e2)}
_FEWEST_FLOATS = 32  # in a sample, for that test to mean something
_TEXT_BYTES = re.compile(rb"[\t\n\r -~]*")
_BASE64 = re.compile(rb"[A-Za-z0-9+/]{16,}={0,2}")
# JSON keys, the "7:" of a sparse "7:0.5", and the "array(" or "np.float32(" of a printed value.
_LABELS = re.compile(
    rb"""["']\w+["']\s*:|(?<![\w:])\d+:(?=-?\d*\.)|\b[a-z][\w.]{,15}\(|dtype=\S+""", re.I
)
_WORD = re.compile(rb"""[^\s,;|\[\](){}"']+""")
_DECIMAL_COMMA = re.compile(rb"-?\d+,\d+")
_INTEGER = re.compile(rb"[-+]?\d+")
_REAL = re.compile(rb"[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?")
_MISSING = {b"na", b"n/a", b"nan", b"null", b"none", b"?", b"-", b"..."}
_BLANKS = {b"", b"[]", b"[[]]", b"{}", *_MISSING}


class NumberCount(NamedTuple):
    """The numbers in a row. Reals are mostly measurements; integers are often codes or flags."""

    reals: float = 0
    integers: float = 0

    def times(self, factor: float) -> "NumberCount":
        return NumberCount(self.reals * factor, self.integers * factor)

    def in_rows_of(self, lengths: Sequence[int]) -> "NumberCount":
        """For lists of such items. Integers in lists of uneven length are tags, and not counted."""
        is_even = min(lengths) >= _EVEN_LENGTHS * max(lengths)
        return NumberCount(self.reals, self.integers * is_even).times(sum(lengths) / len(lengths))


def total(contents: Iterable[NumberCount]) -> NumberCount:
    return NumberCount(*map(sum, zip(*contents, strict=True)))


def count_by_type(arrow_type: pa.DataType) -> NumberCount:
    """Count the numbers in a value of this type, guessing the length of a list."""
    stored = arrow.stored_type(arrow_type)
    if types.is_floating(stored) or types.is_decimal(stored):
        return NumberCount(reals=1)
    if types.is_integer(stored) or types.is_boolean(stored):
        return NumberCount(integers=1)
    if types.is_map(stored):
        return count_by_type(stored.item_type).times(_GUESSED_LENGTH)
    if isinstance(stored, arrow.LISTS):
        length = getattr(stored, "list_size", _GUESSED_LENGTH)
        return count_by_type(stored.value_type).times(length)
    return total(count_by_type(stored.field(i).type) for i in range(stored.num_fields))


def is_blank(sample: pa.Array) -> bool:
    """Whether every row is null or empty, so that `sample` tells nothing about its column."""
    sample = arrow.storage(sample)
    if sample.null_count == len(sample):
        return True
    if isinstance(sample.type, arrow.LISTS):
        return not arrow.vector_widths(sample)
    is_bytes = arrow.column_of("", sample.type).kind in ("text", "binary")
    return is_bytes and not any(map(_first_bytes, sample))


def count_in_sample(sample: pa.Array) -> NumberCount:
    """Count the numbers in an average row of `sample`, leaving out blank rows."""
    sample = arrow.storage(sample)
    if sample.null_count == len(sample):
        return count_by_type(sample.type)
    if types.is_struct(sample.type):
        return total(count_in_sample(sample.field(i)) for i in range(sample.type.num_fields))
    if isinstance(sample.type, arrow.LISTS):
        starts, lengths = (extent[arrow.validity(sample)] for extent in arrow.list_extents(sample))
        if not lengths.any():
            return NumberCount()
        items = sample.values[starts.min() : (starts + lengths).max()]
        items = items.field(1) if types.is_map(sample.type) else items
        return count_in_sample(items).in_rows_of(lengths[lengths > 0].tolist())
    if (kind := arrow.column_of("", sample.type).kind) in ("text", "binary"):
        heads = list(filter(None, map(_first_bytes, sample[:PEEK_ROWS])))
        return _count_in_bytes(heads, are_text=kind == "text")
    return count_by_type(sample.type)


def _first_bytes(value: pa.Scalar) -> bytes:
    """The start of a text or a binary value, or nothing if it is blank. Text may not be UTF-8."""
    if isinstance(value, pa.DictionaryScalar) and value.is_valid:
        value = value.value
    if not (isinstance(value, pa.BinaryScalar) and value.is_valid):
        return b""
    head = value.as_buffer()[:_LONGEST_READ].to_pybytes()
    return b"" if head.lower() in _BLANKS else head


def _count_in_bytes(values: list[bytes], are_text: bool) -> NumberCount:
    if not values:
        return NumberCount()
    if all(len(value) % 4 == 0 and _BASE64.fullmatch(value) for value in values):
        return _packed_floats(list(map(binascii.a2b_base64, values)))
    if are_text or all(map(_TEXT_BYTES.fullmatch, values)):
        return _written_numbers(values)
    if any(packed := _packed_floats(values)):
        return packed
    # Quantized vectors and serialized arrays have one length, and do not look random.
    length, *other_lengths = set(map(len, values))
    joined = b"".join(dict.fromkeys(values))
    is_array = not other_lengths and _SHORTEST_ARRAY <= length < _LONGEST_READ
    is_array = is_array and len(zlib.compress(joined)) < _COMPRESSIBLE * len(joined)
    return NumberCount(integers=length / 4 * is_array)


def _written_numbers(texts: list[bytes]) -> NumberCount:
    """Count the numbers in texts such as "1.5", "1,5", "[0.1, 0.2]" and '{"a": 1}'."""
    if all(map(_DECIMAL_COMMA.fullmatch, texts)):
        return NumberCount(reals=1)
    rows = [_WORD.findall(_LABELS.sub(b" ", text)) for text in texts]
    rows = [[word for word in row if word.lower() not in _MISSING] for row in rows]
    words = [word for row in rows for word in row]
    numbers = list(filter(_REAL.fullmatch, words))
    if not numbers or len(numbers) < _LEAST_SHARE * len(words):
        return NumberCount()
    lengths = [len(row) for row in rows if row]
    # Decimals that mostly repeat, one to a row, are versions or categories.
    is_category = max(lengths) == 1 and 2 * len(set(numbers)) <= len(numbers)
    are_codes = is_category or all(map(_INTEGER.fullmatch, numbers))
    return (NumberCount(integers=1) if are_codes else NumberCount(reals=1)).in_rows_of(lengths)


def _packed_floats(values: list[bytes]) -> NumberCount:
    """Count the floats in values that are the raw bytes of arrays."""
    for code, (least, most) in _PLAUSIBLE.items():
        if any(len(value) % np.dtype(code).itemsize for value in values):
            continue
        floats = np.frombuffer(b"".join(values), code)
        with np.errstate(invalid="ignore"):  # random bytes hold signalling NaNs
            sizes = np.abs(floats[floats != 0].astype(np.float64))
            is_plausible = (least < sizes) & (sizes < most)
        if len(sizes) >= _FEWEST_FLOATS and is_plausible.mean() >= _LEAST_SHARE:
            return NumberCount(reals=len(floats) / len(values))
    return NumberCount()
