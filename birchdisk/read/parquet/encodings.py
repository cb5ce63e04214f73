"""Levels and the lengths of texts, taken from a page without expanding any text.

The encodings are those of Encodings.md in the Parquet format.
"""

import struct
from typing import Any

import numpy as np
from numpy.typing import NDArray

from birchdisk.read.parquet.thrift import varint

PLAIN, DELTA_LENGTH_BYTE_ARRAY, DELTA_BYTE_ARRAY = 0, 6, 7
DICTIONARY_INDICES = (2, 8)
_WORD_BYTES = 8


def _bit_fields(data: bytes | memoryview, starts: NDArray[Any], widths: Any) -> NDArray[np.int64]:
    """Unsigned numbers of `widths` bits, up to 56, that begin at the bits `starts`."""
    padded = b"".join((data, bytes(_WORD_BYTES)))
    words = np.ndarray(len(data) + 1, "<i8", padded, strides=(1,))
    return words[starts >> 3] >> (starts & 7) & ((1 << widths) - 1)


def decode_hybrid(data: memoryview, width: int, n: int) -> NDArray[Any]:
    """`n` numbers of `width` bits in the RLE and bit-packing hybrid: levels, or indices."""
    values = np.zeros(n, np.min_scalar_type((1 << width) - 1))
    is_packed = np.zeros(n, bool)
    packed = bytearray()
    at = filled = 0
    while filled < n and width:
        header, at = varint(data, at)
        if header & 1:  # groups of eight numbers
            count, end = 8 * (header >> 1), at + width * (header >> 1)
            is_packed[filled : filled + count] = True
            packed += data[at:end]
        else:
            count, end = header >> 1, at + (width + 7) // 8
            values[filled : filled + count] = int.from_bytes(data[at:end], "little")
        at, filled = end, filled + count
    n_packed = int(np.count_nonzero(is_packed))
    bits = np.unpackbits(np.frombuffer(packed, np.uint8), count=n_packed * width, bitorder="little")
    values[is_packed] = bits.reshape(n_packed, width) @ (1 << np.arange(width, dtype=values.dtype))
    return values


def plain_lengths(data: memoryview, n: int) -> NDArray[np.int64]:
    """The lengths of `n` texts that each follow their length in four bytes."""
    # The quick way, for texts under 256 bytes with no NUL: the only zeros are three in each length.
    raw = np.frombuffer(data, np.uint8)
    if n and len(raw) - np.count_nonzero(raw) == 3 * n:
        zeros = np.flatnonzero(raw == 0)
        starts = zeros[::3] - 1
        lengths = np.diff(starts, append=len(raw)) - 4
        if not starts[0] and (zeros[2::3] == starts + 3).all() and (raw[starts] == lengths).all():
            return lengths
    lengths, at, read = np.empty(n, np.int64), 0, struct.Struct("<I").unpack_from
    for i in range(n):
        lengths[i] = length = read(data, at)[0]
        at += 4 + length
    return lengths


def delta_lengths(data: memoryview, has_prefixes: bool) -> NDArray[np.int64]:
    """The lengths of texts in DELTA_BYTE_ARRAY, or without prefixes in DELTA_LENGTH_BYTE_ARRAY."""
    lengths, end = _delta_integers(data)
    return lengths + _delta_integers(data[end:])[0] if has_prefixes else lengths


def prefix_bytes(data: memoryview) -> int:
    """What the texts in DELTA_BYTE_ARRAY repeat of those before them, in all."""
    return int(_delta_integers(data)[0].sum())


def _signed(zigzag: Any) -> Any:
    return zigzag >> 1 ^ -(zigzag & 1)


def _delta_integers(data: memoryview) -> tuple[NDArray[np.int64], int]:
    """The 32-bit numbers in DELTA_BINARY_PACKED at the start of `data`, and where they end."""
    block_size, at = varint(data, 0)
    n_miniblocks, at = varint(data, at)
    n, at = varint(data, at)
    first, at = varint(data, at)
    size = block_size // n_miniblocks
    least_deltas, widths, packed = [], bytearray(), bytearray()
    for n_left in range(n - 1, 0, -block_size):
        least, at = varint(data, at)
        start = at + n_miniblocks
        used = data[at : start if n_left >= block_size else at + -(-n_left // size)]
        at = start + sum(used) * size // 8
        least_deltas.append(least)
        widths += used
        packed += data[start:at]
    n_deltas = max(n - 1, 0)
    bits = np.repeat(np.array(widths, np.int64), size)[:n_deltas]
    deltas = _bit_fields(memoryview(packed), np.cumsum(bits) - bits, bits)
    deltas += np.repeat(_signed(np.array(least_deltas, np.int64)), block_size)[:n_deltas]
    return np.cumsum(np.append(_signed(first), deltas))[:n] & 0xFFFFFFFF, at  # deltas wrap around
