"""The exact nearest centers of wide rows: a product in small integers, settled in float64.

Each row and each center is rounded, on a scale of its own, to bytes or to 16-bit integers. Four
or two of them travel as the bits of one float32, a word. By the Cauchy-Schwarz inequality, the
lengths of the rounding errors turn the product into a lower bound on the distance. Only the few
centers that this does not rule out are measured.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from birchdisk.kernels.features import squared_distance
from birchdisk.kernels.jit import COMPILING, inlined, kernel, subroutine
from birchdisk.kernels.nearest import PANEL, Centers
from birchdisk.kernels.target import has_vnni
from birchdisk.kernels.types import (
    Floats,
    Ids,
    IdTable,
    Row,
    Rows,
    Singles,
    SingleTable,
    Table,
    Tiles,
)

if COMPILING:
    from birchdisk.kernels.integers import (
        add_byte_products,
        add_short_products,
        integers_times,
        less_bits,
        lowest_bit,
    )
    from birchdisk.kernels.lanes import (
        add,
        load,
        multiply_add,
        prefer_wide_vectors,
        splat,
        store,
        where_less,
        zeros,
    )

LANES = PANEL  # centers in a tile
BATCH = 16  # rows that share each read of a tile
# Without VNNI, this many words' products are summed in 16 bits, which holds those of 6-bit values.
WORDS_PER_STEP = 8
_HAS_VNNI = has_vnni()
LARGEST_BYTE, LARGEST_SHORT = 127 if _HAS_VNNI else 31, 32_000
LONGEST = 40_000  # of a rounded vector, so that the product of two fits an int32
_SHORT_ONES = np.ones(2, np.int16).view(np.float32)
# Float32 holds the squares of the scaled lengths between these two.
_LEAST_LENGTH, _MOST_LENGTH = 1e-15, 1e18
_NO_LIMIT = 3e38  # above every bound, but for those of the places that fill up the last tile

# The values that follow the words of a vector.
_UNIT, _LENGTH, _ERROR, _LENGTH_SQ, _START, N_FACTS = range(6)
_ONES = _START  # which a row has in its place. LLVM would make slower code for a constant.


class Scratch(NamedTuple):
    offsets: Singles  # (n_features,) one scaled vector
    rounded: SingleTable  # (BATCH, n_words + N_FACTS)
    bounds: (
        SingleTable  # (BATCH, tiles * LANES + LANES): for each center, then the least of each lane
    )
    candidates: Ids  # (tiles * LANES,)


@inlined
def _slack(n_features: int) -> float:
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
def _round(point: Row, centers: Centers, offsets: Singles, bias: int, into: Singles) -> None:
    """Write a point's words and facts. Its bytes get a `bias`, as one factor must be unsigned."""
    prefer_wide_vectors()
    origin, scale, facts = centers.origin, centers.scale, into[len(into) - N_FACTS :]
    facts[_ONES] = _SHORT_ONES[0]
    bits, largest_bits, length_sq = offsets.view(np.int32), np.int32(0), np.float32(0)
    for axis in range(len(offsets)):
        offsets[axis] = (point[axis] - origin[axis]) * scale
    for axis in range(len(offsets)):
        length_sq += offsets[axis] * offsets[axis]
        largest_bits = max(largest_bits, np.int32(bits[axis] & np.int32(2**31 - 1)))
    if not length_sq < _MOST_LENGTH**2:  # then no center is ruled out
        facts[_UNIT], facts[_LENGTH], facts[_ERROR], facts[_LENGTH_SQ] = 0, 0, 0, -np.inf
        return
    length, slack = math.sqrt(length_sq), _slack(len(offsets))
    largest = max(float(np.int32(largest_bits).view(np.float32)), _LEAST_LENGTH)
    if len(offsets) > 2 * (len(into) - N_FACTS):  # too many for 16 bits each
        unit = largest / LARGEST_BYTE
        error_sq = _round_into(into.view(np.uint8), offsets, unit, bias)
    else:
        unit = max(largest / LARGEST_SHORT, length / LONGEST)
        error_sq = _round_into(into.view(np.int16), offsets, unit, np.int64(0))
    facts[_UNIT], facts[_LENGTH_SQ] = unit, length_sq * (1 - 2 * slack)
    facts[_LENGTH] = length * (1 + slack) + _LEAST_LENGTH
    facts[_ERROR] = math.sqrt(error_sq) * (1 + slack) + slack * length + _LEAST_LENGTH


@inlined
def _has_bytes(centers: Centers) -> bool:
    return len(centers.origin) > 2 * (centers.tiles.shape[1] - N_FACTS)


@kernel
def fill_tiles(centers: Centers, scratch: Scratch) -> None:
    """Give each center a lane. It has bytes if the tiles have too few words for 16 bits."""
    rounded, n_words = scratch.rounded[0], centers.tiles.shape[1] - N_FACTS
    facts, signed = rounded[n_words:], rounded.view(np.int8)
    centers.tiles[-1, n_words + _LENGTH_SQ] = np.inf
    for center in range(len(centers.exact)):
        _round(centers.exact[center], centers, scratch.offsets, np.int64(0), rounded)
        total = 0
        for axis in range(len(centers.origin) * _has_bytes(centers)):
            total += signed[axis]
        facts.view(np.int32)[_START] = -(LARGEST_BYTE + 1) * total  # undoes the rows' bias
        facts[_LENGTH] = -2 * (facts[_LENGTH] + facts[_ERROR])  # of the rounded center, at most
        facts[_UNIT], facts[_ERROR] = -2 * facts[_UNIT], -2 * facts[_ERROR]
        lane = centers.tiles[center // LANES].view(np.int32)[:, center % LANES]
        for at, word in enumerate(rounded.view(np.int32)):
            lane[at] = word


@inlined
def _add_step(
    add_products: Any, totals: Any, tile: SingleTable, four: SingleTable, first: int
) -> Any:
    """Add a few words of four rows times each of a tile's centers."""
    for word in range(WORDS_PER_STEP):
        at = np.uint64(first + word)
        y = load(totals[0], tile, at * LANES)
        totals = (
            add_products(splat(y, four[0, at]), y, totals[0]),
            add_products(splat(y, four[1, at]), y, totals[1]),
            add_products(splat(y, four[2, at]), y, totals[2]),
            add_products(splat(y, four[3, at]), y, totals[3]),
        )
    return totals


@inlined
def _products(tile: SingleTable, four: SingleTable, has_bytes: bool) -> Any:
    """The dot products of four rounded rows with each of a tile's centers, as int32."""
    n_words, zero = len(tile) - N_FACTS, zeros(LANES)
    start, ones = (
        load(zero, tile, (n_words + _START) * LANES),
        splat(zero, four[0, n_words + _ONES]),
    )
    totals = (start, start, start, start)
    for first in range(0, n_words, WORDS_PER_STEP):
        if not has_bytes:
            totals = _add_step(add_short_products, totals, tile, four, first)
        elif _HAS_VNNI:
            totals = _add_step(add_byte_products, totals, tile, four, first)
        else:
            sums = _add_step(add_byte_products, (zero, zero, zero, zero), tile, four, first)
            totals = (
                add_short_products(sums[0], ones, totals[0]),
                add_short_products(sums[1], ones, totals[1]),
                add_short_products(sums[2], ones, totals[2]),
                add_short_products(sums[3], ones, totals[3]),
            )
    return totals


@inlined
def _store_bounds(
    products: Any, tile: SingleTable, row: Singles, bounds: Singles, first: int
) -> None:
    """The least that |c|^2 - 2 x.c can be, for one row and each of a tile's centers."""
    n_words, last = np.uint64(len(tile) - N_FACTS), len(bounds) - LANES
    of_centers, of_row = tile[n_words:], row[n_words:]
    bound = load(products, of_centers, _LENGTH_SQ * LANES)
    lengths, errors = (
        load(bound, of_centers, _LENGTH * LANES),
        load(bound, of_centers, _ERROR * LANES),
    )
    bound = multiply_add(lengths, splat(bound, of_row[_ERROR]), bound)
    bound = multiply_add(errors, splat(bound, of_row[_LENGTH]), bound)
    products = integers_times(products, load(bound, of_centers, _UNIT * LANES))
    bound = multiply_add(products, splat(bound, of_row[_UNIT]), bound)
    least = load(bound, bounds, last)
    store(bounds, first, bound)
    store(bounds, last, where_less(bound, least, bound, least))


@inlined
def _bound_batch(tiles: Tiles, scratch: Scratch, n_rows: int, has_bytes: bool) -> None:
    for row in range(n_rows):
        store(scratch.bounds[row], len(tiles) * LANES, splat(zeros(LANES), np.inf))
    for index in range(len(tiles)):
        tile = tiles[index]
        for first in range(0, n_rows, 4):
            four, bounds = scratch.rounded[first:], scratch.bounds[first:]
            products = _products(tile, four, has_bytes)
            _store_bounds(products[0], tile, four[0], bounds[0], index * LANES)
            _store_bounds(products[1], tile, four[1], bounds[1], index * LANES)
            _store_bounds(products[2], tile, four[2], bounds[2], index * LANES)
            _store_bounds(products[3], tile, four[3], bounds[3], index * LANES)


@inlined
def _limit_for(bounds: Singles, n: int) -> float:
    """A limit that `n` bounds are within, and seldom many more: the nth least lane's least."""
    zero, least = zeros(LANES), bounds[len(bounds) - LANES :]
    lanes, one, ranks = load(zero, least, 0), splat(zero, 1), zero
    for lane in range(LANES):
        ranks = add(ranks, where_less(splat(zero, least[lane]), lanes, one, zero))
    for rank in range(n - 1, LANES):  # equal lanes leave gaps among the ranks
        bits = less_bits(ranks, splat(zero, rank + 1)) ^ less_bits(ranks, splat(zero, rank))
        if bits:
            return min(least[lowest_bit(bits)], _NO_LIMIT)
    return _NO_LIMIT


@inlined
def _list_within(bounds: Singles, limit: float, candidates: Ids) -> int:
    """List the centers whose bounds are at most `limit`. Returns how many they are."""
    limits, n_listed = splat(zeros(LANES), limit), 0
    for first in range(0, len(bounds) - LANES, LANES):
        bits = less_bits(limits, load(limits, bounds, first)) ^ (2**LANES - 1)
        while True:  # most tiles have one or none, which takes no branch
            candidates[np.uint64(n_listed)] = first + lowest_bit(bits)
            n_listed += bits != 0
            bits &= bits - 1
            if not bits:
                break
    return n_listed


@inlined
def _estimate(tiles: Tiles, row: Singles, bounds: Singles, center: int) -> float:
    """|c|^2 - 2 x.c by the rounded vectors: the bound without its allowance for their errors."""
    n_words, at = np.uint64(len(row) - N_FACTS), np.uint32(center)
    of_center, of_row = tiles[at // LANES, n_words:, at % LANES], row[n_words:]
    return bounds[at] - of_center[_LENGTH] * of_row[_ERROR] - of_center[_ERROR] * of_row[_LENGTH]


@inlined
def _comes_before(key: float, center: int, found: Ids, keys: Floats, place: int) -> bool:
    return key < keys[place] or (key == keys[place] and center < found[place])


@inlined
def _move_up(key: float, center: int, found: Ids, keys: Floats, place: int, n_sorted: int) -> None:
    """Insert a center among the first `n_sorted`. What was at `place` is dropped."""
    while place > n_sorted or (place and _comes_before(key, center, found, keys, place - 1)):
        found[place], keys[place] = found[place - 1], keys[place - 1]
        place -= 1
    found[place], keys[place] = center, key


@subroutine
def _settle(
    centers: Centers, row: Row, scratch: Scratch, at: int, n_exact: int, found: Ids, keys: Floats
) -> None:
    """List one row's centers by their estimates, and then measure any that could lead the list."""
    prefer_wide_vectors()
    rounded, bounds, candidates, m = (
        scratch.rounded[at],
        scratch.bounds[at],
        scratch.candidates,
        len(found),
    )
    listed_to = _limit_for(bounds, max(m, 4))  # with a few more, one listing is mostly enough
    n_listed = _list_within(bounds, listed_to, candidates)
    for n_before, center in enumerate(candidates[:n_listed]):
        key = _estimate(centers.tiles, rounded, bounds, center)
        if n_before < m or key < keys[m - 1]:
            _move_up(key, center, found, keys, min(n_before, m - 1), m)
    n_features = len(centers.origin)
    for place in range(n_exact):
        center, bounds[found[place]] = found[place], np.inf
        distance_sq = squared_distance(row, centers.exact[center], n_features)
        _move_up(distance_sq, center, found, keys, place, place)
    length_sq, margin = rounded[len(rounded) - N_FACTS + _LENGTH_SQ], 1 + _slack(n_features)
    limit = keys[n_exact - 1] * centers.scale * centers.scale * margin - length_sq + 1e-30
    if not limit <= listed_to:
        n_listed = _list_within(bounds, min(limit, _NO_LIMIT), candidates)
    for center in candidates[:n_listed]:
        if bounds[center] <= min(limit, _NO_LIMIT):
            distance_sq = squared_distance(row, centers.exact[center], n_features)
            if _comes_before(distance_sq, center, found, keys, n_exact - 1):
                place = min(n_exact, m - 1)
                while place < m - 1 and found[place] != center:
                    place += 1
                _move_up(distance_sq, center, found, keys, place, n_exact)


@kernel
def rank(
    centers: Centers,
    rows: Rows,
    n_exact: int,
    scratch: Scratch,
    found: IdTable,
    distances_sq: Table,
) -> None:
    """Each row's m nearest centers. The first `n_exact`, and only they, are sure and measured."""
    for first in range(0, len(rows), BATCH):
        n_rows = min(BATCH, len(rows) - first)
        for at in range(n_rows):
            bias = np.int64(LARGEST_BYTE + 1)
            _round(rows[first + at], centers, scratch.offsets, bias, scratch.rounded[at])
        if _has_bytes(centers):  # as a constant, so that each kind gets a loop of its own
            _bound_batch(centers.tiles, scratch, n_rows, True)
        else:
            _bound_batch(centers.tiles, scratch, n_rows, False)
        for at in range(n_rows):
            row = first + at
            _settle(centers, rows[row], scratch, at, n_exact, found[row], distances_sq[row])
