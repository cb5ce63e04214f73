"""The nearest centers of wide rows: a product in small integers, settled in float64.

By the Cauchy-Schwarz inequality, the lengths of the rounding errors turn the product into a lower
bound on the distance. Only the few centers that this does not rule out are measured. The search
is exact if a row meets every tile of centers. It may instead probe those with the nearest pivots.
"""

from typing import Any, NamedTuple

import numpy as np

from birchdisk.kernels.features import squared_distance
from birchdisk.kernels.jit import COMPILING, inlined, kernel, subroutine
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
    float32_slack,
    round_point,
)
from birchdisk.kernels.selection import NO_LIMIT, list_within, nth_least, sort_least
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
    from birchdisk.kernels.integers import add_byte_products, add_short_products, integers_times
    from birchdisk.kernels.lanes import (
        load,
        minimum,
        multiply_add,
        prefer_wide_vectors,
        splat,
        store,
        zeros,
    )

LANES = PANEL  # centers in a tile
_BIAS = LARGEST_BYTE + 1
# After its facts, a center has what each chunk's sum starts from, which undoes the rows' bias.
# A row has two 16-bit ones there, since LLVM would make slower code for a constant.
_STARTS = _ONES = N_FACTS
_SHORT_ONES = np.ones(2, np.int16).view(np.float32)


class Centers(NamedTuple):
    exact: Table  # (k, n_features)
    order: Ids  # (k,) the center in each lane of the tiles
    tiles: Tiles  # (n_tiles, n_lines, LANES): the words, the facts and the starts
    pivots: Tiles  # likewise, with a point for each of those tiles; there may be none
    rounding: Rounding


class Batch(NamedTuple):
    """Scratch for the rows that share each read of a tile."""

    rounded: SingleTable  # (n_rows, n_lines)
    bounds: SingleTable  # (n_rows, over n_probes * LANES) the least that |c|^2 - 2 x.c can be
    least: SingleTable  # (n_rows, a power of two * LANES) the least of every so many bounds


class Scratch(NamedTuple):
    batch: Batch
    for_pivots: Batch  # of fewer rows at a time; it has no use for `rounded`
    probes: IdTable  # (n_rows, n_probes) the tiles that each row meets
    heads: Ids  # (n_tiles,) a list of each tile's visits, as places in `probes`; -1 between calls
    links: Ids  # (n_rows * n_probes,) the next visit. The last is its own next.
    offsets: Singles  # (n_features,) one scaled vector
    listed: Ids  # (n_tiles * LANES + LANES,) places in one row's bounds
    estimates: Singles  # as many


@kernel
def fill_tiles(
    points: Table, order: Ids, rounding: Rounding, offsets: Singles, rounded: Singles, tiles: Tiles
) -> None:
    """Give each point a lane, in this order. `rounded` is scratch for one, and starts as zeros."""
    n_words, signed = rounding.n_words, rounded.view(np.int8)
    facts, starts = rounded[n_words:], rounded[n_words + _STARTS :]
    tiles[-1, n_words + LENGTH_SQ] = np.inf
    for place in range(len(order)):
        round_point(points[order[place]], rounding, offsets, np.int64(0), rounded)
        for chunk in range(len(starts) * rounding.has_bytes):
            low = high = 0
            for word in range(chunk * CHUNK_WORDS, min((chunk + 1) * CHUNK_WORDS, n_words)):
                at = np.uint64(4 * word)
                low += signed[at] + signed[at + np.uint64(1)]
                high += signed[at + np.uint64(2)] + signed[at + np.uint64(3)]
            halves = (-_BIAS * low & 0xFFFF) | (-_BIAS * high << 16)
            starts.view(np.int32)[chunk] = -_BIAS * (low + high) if HAS_VNNI else halves
        facts[LENGTH] = -2 * (facts[LENGTH] + facts[ERROR])  # of the rounded center, at most
        facts[UNIT], facts[ERROR] = -2 * facts[UNIT], -2 * facts[ERROR]
        lane = tiles[place // LANES].view(np.int32)[:, place % LANES]
        for line, word in enumerate(rounded.view(np.int32)):
            lane[line] = word


@inlined
def _sums(add_products: Any, start: Any, tile: SingleTable, four: Any, first: int, end: int) -> Any:
    """The products of some words of four rows with those of each of a tile's centers."""
    a = b = c = d = start
    for word in range(first, end):
        at = np.uint64(word)
        y = load(start, tile, at * LANES)
        a, b = add_products(splat(y, four[0][at]), y, a), add_products(splat(y, four[1][at]), y, b)
        c, d = add_products(splat(y, four[2][at]), y, c), add_products(splat(y, four[3][at]), y, d)
    return a, b, c, d


@inlined
def _products(tile: SingleTable, four: Any, rounding: Rounding) -> Any:
    """The dot products of four rounded rows with each of a tile's centers, as int32."""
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
def _store_bounds(
    products: Any, tile: SingleTable, n_words: int, batch: Batch, row: int, probe: int
) -> None:
    facts, at = batch.rounded[row], n_words * LANES
    bound = load(products, tile, at + LENGTH_SQ * LANES)
    error, length = facts[np.uint64(n_words + ERROR)], facts[np.uint64(n_words + LENGTH)]
    bound = multiply_add(load(bound, tile, at + LENGTH * LANES), splat(bound, error), bound)
    bound = multiply_add(load(bound, tile, at + ERROR * LANES), splat(bound, length), bound)
    products = integers_times(products, load(bound, tile, at + UNIT * LANES))
    bound = multiply_add(products, splat(bound, facts[np.uint64(n_words + UNIT)]), bound)
    store(batch.bounds[row], probe * LANES, bound)
    least_at = (probe * LANES) & (batch.least.shape[1] - 1)
    least = load(bound, batch.least[row], least_at)
    store(batch.least[row], least_at, minimum(bound, least))


@inlined
def _bound_four(
    tile: SingleTable, rounding: Rounding, batch: Batch, rows: Any, probes: Any
) -> None:
    rounded, n_words = batch.rounded, rounding.n_words
    four = rounded[rows[0]], rounded[rows[1]], rounded[rows[2]], rounded[rows[3]]
    products = _products(tile, four, rounding)
    _store_bounds(products[0], tile, n_words, batch, rows[0], probes[0])
    _store_bounds(products[1], tile, n_words, batch, rows[1], probes[1])
    _store_bounds(products[2], tile, n_words, batch, rows[2], probes[2])
    _store_bounds(products[3], tile, n_words, batch, rows[3], probes[3])


@subroutine
def _bound_all(tiles: Tiles, rounding: Rounding, batch: Batch, n_rows: int) -> None:
    for index in range(len(tiles)):
        for at in range(0, n_rows, 4):
            rows = np.uint32(at), np.uint32(at + 1), np.uint32(at + 2), np.uint32(at + 3)
            _bound_four(tiles[index], rounding, batch, rows, (index, index, index, index))


@subroutine
def _choose_probes(centers: Centers, scratch: Scratch, n_rows: int) -> None:
    """Find the tiles with each row's nearest pivots, and list the visits to each tile."""
    (_, bounds, least), n_probes = scratch.for_pivots, scratch.probes.shape[1]
    for first in range(0, n_rows, len(bounds)):
        n_taken = min(len(bounds), n_rows - first)
        batch = Batch(scratch.batch.rounded[first:], bounds, least)
        _bound_all(centers.pivots, centers.rounding, batch, n_taken)
        for at in range(n_taken):
            list_within(bounds[at], nth_least(bounds[at], n_probes), scratch.listed)
            for probe in range(n_probes):
                tile, visit = np.uint32(scratch.listed[probe]), (first + at) * n_probes + probe
                head, scratch.probes[first + at, probe] = scratch.heads[tile], tile
                scratch.links[np.uint64(visit)] = visit if head < 0 else head
                scratch.heads[tile] = visit


@subroutine
def _bound_probed(centers: Centers, scratch: Scratch) -> None:
    heads, links, n = scratch.heads, scratch.links, np.uint32(scratch.probes.shape[1])
    for index in range(len(heads)):
        following, heads[index] = heads[index], -1
        while following >= 0:
            a = np.uint32(following)
            b = np.uint32(links[a])
            c = np.uint32(links[b])
            d = np.uint32(links[c])
            following = links[d] if links[d] != d else np.int32(-1)
            rows, probes = (a // n, b // n, c // n, d // n), (a % n, b % n, c % n, d % n)
            _bound_four(centers.tiles[index], centers.rounding, scratch.batch, rows, probes)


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


@inlined
def _center_at(centers: Centers, probes: Ids, place: int) -> int:
    return centers.order[np.uint32(probes[np.uint32(place) // LANES] * LANES + place % LANES)]


@subroutine
def _settle(
    centers: Centers, row: Row, scratch: Scratch, at: int, n_exact: int, found: Ids, keys: Floats
) -> None:
    """List one row's centers by their estimates, and then measure any that could lead the list."""
    prefer_wide_vectors()
    n_words, n_features, m = centers.rounding.n_words, centers.exact.shape[1], len(found)
    facts, bounds = scratch.batch.rounded[at, n_words:], scratch.batch.bounds[at]
    probes, listed = scratch.probes[at], scratch.listed
    # With a few more than are measured, one listing is mostly enough.
    listed_to = nth_least(scratch.batch.least[at], max(m, n_exact + n_exact // 4 + 2))
    n_listed = list_within(bounds, listed_to, listed)
    for number in range(n_listed):  # an estimate is a bound without its allowance for the errors
        place = np.uint32(listed[number])
        of_center = centers.tiles[np.uint32(probes[place // LANES]), n_words:, place % LANES]
        allowance = of_center[LENGTH] * facts[ERROR] + of_center[ERROR] * facts[LENGTH]
        scratch.estimates[number] = bounds[place] - allowance
    sort_least(scratch.estimates, listed[:n_listed], found)
    for rank in range(m):
        chosen = found[rank]
        found[rank] = center = _center_at(centers, probes, chosen)
        if rank < n_exact:
            bounds[chosen] = np.inf
            distance_sq = squared_distance(row, centers.exact[center], n_features)
            _move_up(distance_sq, center, found, keys, rank, rank)
    scale, margin = centers.rounding.scale, 1 + float32_slack(n_features)
    limit = min(keys[n_exact - 1] * scale * scale * margin - facts[LENGTH_SQ] + 1e-30, NO_LIMIT)
    if not limit <= listed_to:
        n_listed = list_within(bounds, limit, listed)
    for rival in listed[:n_listed]:
        if bounds[rival] <= limit:
            center = _center_at(centers, probes, rival)
            distance_sq = squared_distance(row, centers.exact[center], n_features)
            if _comes_before(distance_sq, center, found, keys, n_exact - 1):
                rank = min(n_exact, m - 1)
                while rank < m - 1 and found[rank] != center:
                    rank += 1
                _move_up(distance_sq, center, found, keys, rank, n_exact)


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
    batch, rounding = scratch.batch, centers.rounding
    for first in range(0, len(rows), len(batch.rounded)):
        n_rows = min(len(batch.rounded), len(rows) - first)
        for at in range(n_rows):
            rounded = batch.rounded[at]
            round_point(rows[first + at], rounding, scratch.offsets, np.int64(_BIAS), rounded)
            rounded[rounding.n_words + _ONES] = _SHORT_ONES[0]
            for lane in range(batch.least.shape[1]):
                batch.least[at, lane] = np.inf
        if scratch.probes.shape[1] < len(centers.tiles):
            _choose_probes(centers, scratch, n_rows)
            _bound_probed(centers, scratch)
        else:
            _bound_all(centers.tiles, rounding, batch, n_rows)
        for at in range(n_rows):
            row = first + at
            _settle(centers, rows[row], scratch, at, n_exact, found[row], distances_sq[row])
