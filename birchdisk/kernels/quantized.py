"""The nearest centers of wide rows: a product in small integers, settled in float64.

Only the few centers that the product's lower bounds do not rule out are measured. The search
is exact if a row meets every tile of centers. It may instead probe those with the nearest pivots.
"""

from typing import Any, NamedTuple

import numpy as np

from birchdisk.kernels.features import squared_distance
from birchdisk.kernels.jit import COMPILING, inlined, kernel, subroutine
from birchdisk.kernels.rounding import (
    ERROR,
    LENGTH,
    LENGTH_SQ,
    Rounding,
    float32_slack,
)
from birchdisk.kernels.selection import NO_LIMIT, list_within, nth_least, sort_least
from birchdisk.kernels.tiles import LANES, fill_lane, four_products, lower_bounds, round_row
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
    from birchdisk.kernels.lanes import (
        load,
        minimum,
        prefer_wide_vectors,
        store,
    )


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
    tiles[-1, rounding.n_words + LENGTH_SQ] = np.inf
    for place in range(len(order)):
        fill_lane(points[order[place]], rounding, offsets, rounded, tiles, place)


@inlined
def _store_bounds(
    products: Any, tile: SingleTable, n_words: int, batch: Batch, row: int, probe: int
) -> None:
    bound = lower_bounds(products, tile, n_words, batch.rounded[row])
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
    products = four_products(tile, four, rounding)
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
            round_row(rows[first + at], rounding, scratch.offsets, batch.rounded[at])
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
