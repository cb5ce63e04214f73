"""Rounding a vector, on a scale of its own, to bytes or to 16-bit integers.

Four or two of them travel as the bits of one float32, a word. After its words come a vector's
facts, which say among other things how long the error of the rounding is.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from birchdisk.kernels.jit import COMPILING, inlined, subroutine
from birchdisk.kernels.target import has_vnni
from birchdisk.kernels.types import Floats, Row, Singles

if COMPILING:
    from birchdisk.kernels.lanes import prefer_wide_vectors

HAS_VNNI = has_vnni()
# Without VNNI, products of bytes are summed in 16 bits, a chunk of words at a time. Only the sum
# of two must never overflow. The chunk's may wrap around on its way, and fits in the end, since
# rounding leaves a chunk no longer than the root of 2^15.
CHUNK_WORDS = 2**20 if HAS_VNNI else 32
LARGEST_BYTE, LONGEST_CHUNK = (127, math.inf) if HAS_VNNI else (90, 175.0)
LARGEST_SHORT, LONGEST = 32_000, 40_000  # so that the product of two vectors fits an int32
# Float32 holds the squares of the scaled lengths between these two.
_MIN_LENGTH, _MAX_LENGTH = 1e-15, 1e18

UNIT, LENGTH, ERROR, LENGTH_SQ, N_FACTS = range(5)


class Rounding(NamedTuple):
    origin: Floats  # (n_features,)
    scale: float
    n_words: int
    has_bytes: bool


@inlined
def float32_slack(n_features: int) -> float:
    """A bound on the relative error of a sum of squares in float32, with room for a few steps."""
    return (n_features + 16) * 2.0**-23


@inlined
def _round_into(integers: Any, offsets: Singles, unit: float, bias: int) -> Any:
    """Round the offsets to multiples of `unit`. Returns the squared length of the error."""
    step, per_unit, error_sq = np.float32(unit), np.float32(1 / unit), np.float32(0)
    for axis in range(len(offsets)):
        multiple = np.rint(offsets[axis] * per_unit)
        integers[axis] = np.int32(np.int32(multiple) + np.int32(bias))
        error = offsets[axis] - multiple * step
        error_sq += error * error
    return error_sq


@subroutine
def round_point(point: Row, rounding: Rounding, offsets: Singles, bias: int, into: Singles) -> None:
    """Write a point's words and facts. Its bytes get a `bias`, as one factor must be unsigned."""
    prefer_wide_vectors()
    origin, scale, facts = rounding.origin, rounding.scale, into[rounding.n_words :]
    for axis in range(len(offsets)):
        offsets[axis] = (point[axis] - origin[axis]) * scale
    largest_bits, length_sq, longest_sq = np.int32(0), np.float32(0), np.float32(0)
    for first in range(0, len(offsets), 4 * CHUNK_WORDS):
        chunk, chunk_sq = offsets[first : first + 4 * CHUNK_WORDS], np.float32(0)
        bits = chunk.view(np.int32)
        for axis in range(len(chunk)):
            chunk_sq += chunk[axis] * chunk[axis]
            largest_bits = max(largest_bits, np.int32(bits[axis] & np.int32(2**31 - 1)))
        length_sq, longest_sq = length_sq + chunk_sq, max(longest_sq, chunk_sq)
    if not length_sq < _MAX_LENGTH**2:  # then no center is ruled out
        facts[UNIT], facts[LENGTH], facts[ERROR], facts[LENGTH_SQ] = 0, 0, 0, -np.inf
        return
    length, slack = math.sqrt(length_sq), float32_slack(len(offsets))
    largest = max(float(np.int32(largest_bits).view(np.float32)), _MIN_LENGTH)
    if rounding.has_bytes:
        unit = max(largest / LARGEST_BYTE, math.sqrt(longest_sq) / LONGEST_CHUNK)
        error_sq = _round_into(into.view(np.uint8), offsets, unit, bias)
    else:
        unit = max(largest / LARGEST_SHORT, length / LONGEST)
        error_sq = _round_into(into.view(np.int16), offsets, unit, np.int64(0))
    facts[UNIT], facts[LENGTH_SQ] = unit, length_sq * (1 - 2 * slack)
    facts[LENGTH] = length * (1 + slack) + _MIN_LENGTH
    facts[ERROR] = math.sqrt(error_sq) * (1 + slack) + slack * length + _MIN_LENGTH
