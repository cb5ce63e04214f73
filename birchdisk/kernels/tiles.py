"""Tiles of rounded points, and lower bounds on a row's distances to all of a tile's points.

By the Cauchy-Schwarz inequality, the lengths of the rounding errors turn a product in small
integers into such a bound.
"""

from typing import Any

import numpy as np

from birchdisk.kernels.jit import COMPILING, inlined, subroutine
from birchdisk.kernels.nearest import PANEL
from birchdisk.kernels.rounding import (
    CHUNK_WORDS,
    ERROR,
    HAS_VNNI,
    LARGEST_BYTE,
    LENGTH,
    LENGTH_SQ,
    N_FACTS,
    UNIT,
    Rounding,
    round_point,
)
from birchdisk.kernels.types import Row, Singles, SingleTable, Tiles

if COMPILING:
    from birchdisk.kernels.integers import add_byte_products, add_short_products, integers_times
    from birchdisk.kernels.lanes import load, multiply_add, splat, zeros

LANES = PANEL  # points in a tile
_BIAS = LARGEST_BYTE + 1
# After its facts, a point has what each chunk's sum starts from, which undoes the rows' bias.
# A row has two 16-bit ones there, since LLVM would make slower code for a constant.
_STARTS = _ONES = N_FACTS
_SHORT_ONES = np.ones(2, np.int16).view(np.float32)


def n_lines(rounding: Rounding) -> int:
    """Count the values of a rounded point: its words, its facts and its starts."""
    return rounding.n_words + N_FACTS + -(-rounding.n_words // CHUNK_WORDS)


@subroutine
def fill_lane(
    point: Row, rounding: Rounding, offsets: Singles, rounded: Singles, tiles: Tiles, place: int
) -> None:
    """Round a point into a lane. `rounded` is scratch for it, and starts as zeros."""
    n_words, signed = rounding.n_words, rounded.view(np.int8)
    facts, starts = rounded[n_words:], rounded[n_words + _STARTS :]
    round_point(point, rounding, offsets, np.int64(0), rounded)
    for chunk in range(len(starts) * rounding.has_bytes):
        low = high = 0
        for word in range(chunk * CHUNK_WORDS, min((chunk + 1) * CHUNK_WORDS, n_words)):
            at = np.uint64(4 * word)
            low += signed[at] + signed[at + np.uint64(1)]
            high += signed[at + np.uint64(2)] + signed[at + np.uint64(3)]
        halves = (-_BIAS * low & 0xFFFF) | (-_BIAS * high << 16)
        starts.view(np.int32)[chunk] = -_BIAS * (low + high) if HAS_VNNI else halves
    facts[LENGTH] = -2 * (facts[LENGTH] + facts[ERROR])  # of the rounded point, at most
    facts[UNIT], facts[ERROR] = -2 * facts[UNIT], -2 * facts[ERROR]
    lane = tiles[place // LANES].view(np.int32)[:, place % LANES]
    for line, word in enumerate(rounded.view(np.int32)):
        lane[line] = word


@inlined
def round_row(row: Row, rounding: Rounding, offsets: Singles, rounded: Singles) -> None:
    """Round a row that will meet tiles."""
    round_point(row, rounding, offsets, np.int64(_BIAS), rounded)
    rounded[rounding.n_words + _ONES] = _SHORT_ONES[0]


@inlined
def _sums(add_products: Any, start: Any, tile: SingleTable, four: Any, first: int, end: int) -> Any:
    """The products of some words of four rows with those of each of a tile's points."""
    a = b = c = d = start
    for word in range(first, end):
        at = np.uint64(word)
        y = load(start, tile, at * LANES)
        a, b = add_products(splat(y, four[0][at]), y, a), add_products(splat(y, four[1][at]), y, b)
        c, d = add_products(splat(y, four[2][at]), y, c), add_products(splat(y, four[3][at]), y, d)
    return a, b, c, d


@inlined
def four_products(tile: SingleTable, four: Any, rounding: Rounding) -> Any:
    """The dot products of four rounded rows with each of a tile's points, as int32."""
    n_words, zero = rounding.n_words, zeros(LANES)
    at = (n_words + _STARTS) * LANES
    if not rounding.has_bytes:
        return _sums(add_short_products, zero, tile, four, 0, n_words)
    if HAS_VNNI:
        return _sums(add_byte_products, load(zero, tile, at), tile, four, 0, n_words)
    a = b = c = d = zero
    for first in range(0, n_words, CHUNK_WORDS):
        end = min(first + CHUNK_WORDS, n_words)
        sums = _sums(add_byte_products, load(zero, tile, at), tile, four, first, end)
        ones, at = splat(zero, four[0][np.uint64(n_words + _ONES)]), at + LANES
        a, b = add_short_products(sums[0], ones, a), add_short_products(sums[1], ones, b)
        c, d = add_short_products(sums[2], ones, c), add_short_products(sums[3], ones, d)
    return a, b, c, d


@inlined
def lower_bounds(products: Any, tile: SingleTable, n_words: int, rounded: Singles) -> Any:
    """The least that |c|^2 - 2 x.c can be, for a rounded row x and each of a tile's points c."""
    at = n_words * LANES
    bound = load(products, tile, at + LENGTH_SQ * LANES)
    error, length = rounded[np.uint64(n_words + ERROR)], rounded[np.uint64(n_words + LENGTH)]
    bound = multiply_add(load(bound, tile, at + LENGTH * LANES), splat(bound, error), bound)
    bound = multiply_add(load(bound, tile, at + ERROR * LANES), splat(bound, length), bound)
    products = integers_times(products, load(bound, tile, at + UNIT * LANES))
    return multiply_add(products, splat(bound, rounded[np.uint64(n_words + UNIT)]), bound)
