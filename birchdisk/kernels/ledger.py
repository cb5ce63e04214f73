"""Hashing rows and totaling them by file, for the ledger of a nightly job.

Results store these hashes, so the constants and the order of operations are fixed for good.
"""

import numpy as np

from birchdisk.kernels.jit import COMPILING, inlined, kernel
from birchdisk.kernels.types import (
    Flags,
    Ids,
    Indices,
    ReadBytes,
    ReadIndices,
    ReadTable,
    Row,
    Table,
)

if COMPILING:
    from birchdisk.kernels.lanes import prefer_wide_vectors

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_FIRST_FACTOR, _SECOND_FACTOR = np.uint64(0xFF51AFD7ED558CCD), np.uint64(0xC4CEB9FE1A85EC53)
_SHIFT = np.uint64(33)
_NAN_BITS = np.uint64(0x7FF8000000000000)
_MAX_DIGITS = 19  # of an int64
_NO_TIME = -(2**63)


@inlined
def _mixed(word: np.uint64) -> np.uint64:
    """MurmurHash3's finalizer: a bijection in which each bit changes half of the others."""
    word = (word ^ (word >> _SHIFT)) * _FIRST_FACTOR
    word = (word ^ (word >> _SHIFT)) * _SECOND_FACTOR
    return word ^ (word >> _SHIFT)


@inlined
def _add_rows(cells: Indices, width: int, totals: Indices) -> None:
    for row in range(len(cells) // width):
        total = 0
        for axis in range(width):
            total += cells[np.uint64(row * width + axis)]
        totals[row] += total


@kernel
def hash_rows(cells: Row, salts: ReadIndices, scratch: Indices, hashes: Indices) -> None:
    """Add a hash of each row's cells to `hashes`, whatever the width of their floats.

    `salts` has one for each cell of a few rows, which are hashed together so that even narrow
    rows fill the vector registers. `scratch` is as long.
    """
    prefer_wide_vectors()
    width = len(cells) // len(hashes)
    for start in range(0, len(cells), len(salts)):
        tile = cells[start : start + len(salts)]
        for at in range(len(tile)):
            value = np.float64(tile[at]) + 0.0  # which turns -0.0 into 0.0
            bits = _NAN_BITS if value != value else np.float64(value).view(np.uint64)
            scratch[at] = np.int64(_mixed(bits ^ np.uint64(salts[at])))
        if width == 2:  # as a constant, it lets several rows be added at once
            _add_rows(scratch[: len(tile)], 2, hashes[start // width :])
        else:
            _add_rows(scratch[: len(tile)], width, hashes[start // width :])


@kernel
def hash_words(words: ReadIndices, valid: Flags, salt: int, hashes: Indices) -> tuple[int, int]:
    """Add a hash of each valid word to `hashes`. Returns the words' range, with a null as 0."""
    prefer_wide_vectors()
    offset = _mixed(np.uint64(salt) + _GOLDEN)
    least = most = words[0] * valid[0]
    for i in range(len(words)):
        word = words[i] * valid[i]
        hashes[i] += np.int64(_mixed(np.uint64(word) ^ offset)) * valid[i]
        least, most = min(least, word), max(most, word)
    return least, most


@inlined
def _digit(byte: np.uint8) -> int:
    return int(np.int64(byte)) - ord("0")


@inlined
def _two_digits(content: ReadBytes, at: int, stop: int, most: int) -> int:
    """The number that lies there, or -1 if there is none up to `most`."""
    if at + 2 > stop:
        return -1
    tens, ones = _digit(content[at]), _digit(content[at + 1])
    return 10 * tens + ones if tens >= 0 and 0 <= ones <= 9 and 10 * tens + ones <= most else -1


@inlined
def _days_before(year: int, month: int) -> int:
    """From 1970 to the start of this month. Years are counted from March, so leap days end them."""
    years, months = year - (month < 3), (month + 9) % 12
    return 365 * years + years // 4 - years // 100 + years // 400 + (153 * months + 2) // 5 - 719468


@inlined
def _iso_time(content: ReadBytes, start: int, stop: int) -> int:
    """The nanoseconds from 1970 to the ISO 8601 date or time that a text spells, or _NO_TIME."""
    if stop - start < 10 or content[start + 4] != ord("-") or content[start + 7] != ord("-"):
        return _NO_TIME
    century, year = _two_digits(content, start, stop, 99), _two_digits(content, start + 2, stop, 99)
    month = _two_digits(content, start + 5, stop, 12)
    day = _two_digits(content, start + 8, stop, 31)
    if min(century, year, month - 1, day - 1) < 0:
        return _NO_TIME
    year += 100 * century
    days = _days_before(year, month) + day - 1
    is_valid = days < _days_before(year + month // 12, month % 12 + 1)
    seconds, nanoseconds, at = 86_400 * days, 0, start + 10
    if at + 9 <= stop and (content[at] == ord(" ") or content[at] == ord("T")):
        for unit in (3600, 60, 1):
            count = _two_digits(content, at + 1, stop, 23 if unit == 3600 else 59)
            is_valid = is_valid and count >= 0 and (unit == 3600 or content[at] == ord(":"))
            seconds, at = seconds + count * unit, at + 3
        if at + 1 < stop and content[at] == ord("."):
            unit, at = 10**8, at + 1
            while unit and at < stop and 0 <= _digit(content[at]) <= 9:
                nanoseconds += unit * _digit(content[at])
                unit, at = unit // 10, at + 1
        if at < stop and content[at] == ord("Z"):
            at += 1
        elif at + 3 <= stop and (content[at] == ord("+") or content[at] == ord("-")):
            sign = 1 if content[at] == ord("+") else -1
            hours, minutes, at = _two_digits(content, at + 1, stop, 23), 0, at + 3
            if at < stop:
                at += content[at] == ord(":")
                minutes, at = _two_digits(content, at, stop, 59), at + 2
            is_valid = is_valid and min(hours, minutes) >= 0
            seconds -= sign * (3600 * hours + 60 * minutes)
    return seconds * 10**9 + nanoseconds if is_valid and at == stop else _NO_TIME


@kernel
def texts_as_words(content: ReadBytes, offsets: ReadIndices, words: Indices) -> None:
    """Turn each text into one word: the integer or time that it spells, or else a hash of it.

    So an identifier is the same whether a file stores it in its own type or as text.
    """
    for i in range(len(words)):
        start, stop = offsets[i], offsets[i + 1]
        at = start + (stop - start > 1 and content[start] == ord("-"))
        is_integer = 0 < stop - at <= _MAX_DIGITS
        is_integer = is_integer and (content[at] != ord("0") or stop - start == 1)
        number, digit_at = np.int64(0), at
        while is_integer and digit_at < stop:
            digit = np.int64(content[digit_at]) - ord("0")
            number, is_integer, digit_at = 10 * number + digit, 0 <= digit <= 9, digit_at + 1
        if is_integer:
            words[i] = number if at == start else -number
            continue
        words[i] = _iso_time(content, start, stop)
        if words[i] != _NO_TIME:
            continue
        state = np.uint64(stop - start) + _GOLDEN
        for first in range(start, stop, 8):
            word = np.uint64(0)
            for position in range(first, min(first + 8, stop)):
                word = (word << np.uint64(8)) | np.uint64(content[position])
            state = _mixed(state ^ word)
        words[i] = np.int64(state)


@kernel
def sum_hashes(hashes: ReadIndices, first_row: int) -> tuple[np.int64, np.int64]:
    """Two checksums of these rows: one that depends on their positions, and one that does not."""
    prefer_wide_vectors()
    in_order, in_any_order = np.uint64(0), np.uint64(0)
    for i in range(len(hashes)):
        mixed = _mixed(np.uint64(hashes[i]))
        in_order += mixed * np.uint64(2 * (first_row + i) + 1)
        in_any_order += mixed
    return np.int64(in_order), np.int64(in_any_order)


@kernel
def keep_least(hashes: ReadIndices, least: Indices) -> None:
    """Merge the hashes into `least`, which holds the smallest distinct ones in ascending order."""
    limit = least[-1]
    for value in hashes:
        if value < limit:
            for at in range(len(least)):
                if value == least[at]:
                    break
                least[at], value = min(least[at], value), max(least[at], value)
            limit = least[-1]


@inlined
def _filter_bits(value: int) -> int:
    """A hash sets five bits of one word, so that testing it reads memory once."""
    bits = 0
    for shift in range(0, 30, 6):
        bits |= 1 << ((value >> shift) & 63)
    return bits


@kernel
def set_bits(hashes: ReadIndices, bitmap: Indices) -> None:
    """Add the hashes to a Bloom filter. The length of `bitmap` is a power of two."""
    for value in hashes:
        bitmap[(value >> 40) & (len(bitmap) - 1)] |= _filter_bits(value)


@kernel
def test_bits(hashes: ReadIndices, bitmap: ReadIndices, scratch: Indices, found: Flags) -> None:
    """Flag the hashes that may have been added to a Bloom filter."""
    prefer_wide_vectors()
    for i in range(len(hashes)):  # a loop of its own, so that many cache misses overlap
        scratch[i] = bitmap[np.uint64((hashes[i] >> 40) & (len(bitmap) - 1))]
    for i in range(len(hashes)):
        bits = _filter_bits(hashes[i])
        found[i] = scratch[i] & bits == bits


@kernel
def pool_cells(
    sums: ReadTable, points: ReadTable, cell_of: Ids, origins: ReadTable, pooled: Table
) -> None:
    """Add a tally of offsets from `points` to one of offsets from the origins of their cells."""
    width = points.shape[1]
    for line in range(len(sums)):
        point, weight = line // 2, sums[line, width]
        cell = cell_of[point]
        target, square = 2 * cell + line % 2, sums[line, width + 1]
        for axis in range(width if weight else 0):
            shift = points[point, axis] - origins[cell, axis]
            pooled[target, axis] += sums[line, axis] + weight * shift
            square += shift * (2 * sums[line, axis] + weight * shift)
        pooled[target, width] += weight
        pooled[target, width + 1] += square
