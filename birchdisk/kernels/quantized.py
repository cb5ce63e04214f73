"""The nearest centers of wide rows: a product in small integers, settled in float64.

Only the few centers that the product's lower bounds do not rule out are measured. A row visits
every tile of centers, or all that its distances to their pivots do not rule out, which is as
exact, or only those with the nearest pivots, which is not.
"""

import math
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
from birchdisk.kernels.selection import NO_LIMIT, list_within, nth_least, place_of_least, sort_least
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
        multiply_add,
        prefer_wide_vectors,
        splat,
        store,
        zeros,
    )

GROUP = 4  # rows that share each read of a tile


class Pivots(NamedTuple):
    """A point for each tile of centers. There may be none."""

    exact: Table  # (n_tiles, n_features)
    tiles: Tiles
    # For pruning, as search/cells.py explains. All are scaled, and empty if it does not prune.
    gaps: Tiles  # (n_tiles, 2, n_lanes) for a row on each pivot, and for one at its knot
    knots: Floats  # (n_tiles,) distances from the pivots
    slopes: Singles  # (n_lanes,) how fast a tile's gap can fall beyond a knot


class Centers(NamedTuple):
    exact: Table  # (k, n_features)
    order: Ids  # (k,) the center in each lane of the tiles
    tiles: Tiles  # (n_tiles, n_lines, LANES): the words, the facts and the starts
    pivots: Pivots
    rounding: Rounding


class Batch(NamedTuple):
    """Scratch for some rows, and for their visits to tiles."""

    rounded: SingleTable  # (n_rows, n_lines)
    bounds: Singles  # (n_visits * LANES,) the least that |c|^2 - 2 x.c can be
    least: SingleTable  # (n_rows, a power of two * LANES) the least of every so many bounds


class Scratch(NamedTuple):
    batch: Batch
    for_pivots: Batch  # of GROUP rows; it has no use for `rounded`
    starts: Ids  # (n_rows + 1,) each row's first visit
    visitors: Ids  # (n_visits,) the row of each
    visited: Ids  # (n_visits,) its tile
    links: Ids  # (n_visits,) the next visit to that tile. The last is its own next.
    heads: Ids  # (n_tiles,) the first visit to each; -1 between calls
    offsets: Singles  # (n_features,) one scaled vector
    listed: Ids  # (n_tiles * LANES + 2 * LANES,) places in one row's bounds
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
    products: Any, tile: SingleTable, n_words: int, batch: Batch, row: int, visit: int
) -> None:
    bound = lower_bounds(products, tile, n_words, batch.rounded[row])
    store(batch.bounds, visit * LANES, bound)
    least_at = (visit * LANES) & (batch.least.shape[1] - 1)
    least = load(bound, batch.least[row], least_at)
    store(batch.least[row], least_at, minimum(bound, least))


@inlined
def _bound_four(
    tile: SingleTable, rounding: Rounding, batch: Batch, rows: Any, visits: Any
) -> None:
    rounded, n_words = batch.rounded, rounding.n_words
    four = rounded[rows[0]], rounded[rows[1]], rounded[rows[2]], rounded[rows[3]]
    products = four_products(tile, four, rounding)
    _store_bounds(products[0], tile, n_words, batch, rows[0], visits[0])
    _store_bounds(products[1], tile, n_words, batch, rows[1], visits[1])
    _store_bounds(products[2], tile, n_words, batch, rows[2], visits[2])
    _store_bounds(products[3], tile, n_words, batch, rows[3], visits[3])


@subroutine
def _bound_all(tiles: Tiles, rounding: Rounding, batch: Batch, n_rows: int) -> None:
    """With an odd number of visits each, the rows do not compete for the same sets of a cache."""
    step = len(tiles) | 1
    for index in range(len(tiles)):
        for at in range(0, n_rows, GROUP):
            rows = np.uint32(at), np.uint32(at + 1), np.uint32(at + 2), np.uint32(at + 3)
            first = at * step + index
            visits = first, first + step, first + 2 * step, first + 3 * step
            _bound_four(tiles[index], rounding, batch, rows, visits)


@subroutine
def _bound_visits(centers: Centers, scratch: Scratch, index: int, following: int) -> None:
    """Make the visits to one tile, from `following` to the end of its list."""
    links, visitors = scratch.links, scratch.visitors.view(np.uint32)
    while following >= 0:
        a = np.uint32(following)
        b = np.uint32(links[a])
        c = np.uint32(links[b])
        d = np.uint32(links[c])
        following = int(np.int64(links[d])) if links[d] != d else -1
        rows = visitors[a], visitors[b], visitors[c], visitors[d]
        _bound_four(centers.tiles[index], centers.rounding, scratch.batch, rows, (a, b, c, d))


@inlined
def _limit(distance_sq: float, rounding: Rounding, facts: Singles) -> float:
    """A center whose bound exceeds this is farther from the row than that squared distance."""
    margin = 1 + float32_slack(len(rounding.origin))
    scaled_sq = distance_sq * rounding.scale * rounding.scale
    limit = scaled_sq * margin - facts[LENGTH_SQ] + 1e-30
    return limit if limit < NO_LIMIT else NO_LIMIT  # also for a NaN


@subroutine
def _prune(centers: Centers, row: Row, scratch: Scratch, at: int, bounds: Singles) -> float:
    """Visit the tile of the nearest pivot, and turn the pivots' `bounds` into bounds on the tiles.

    Returns the limit within which a tile may hold a nearer center than that one does.
    """
    pivots, rounding, visit = centers.pivots, centers.rounding, np.int64(scratch.starts[at])
    anchor, n_features = place_of_least(bounds), len(rounding.origin)
    scratch.visitors[visit], scratch.visited[visit], scratch.links[visit] = at, anchor, visit
    _bound_visits(centers, scratch, anchor, visit)
    length = math.sqrt(squared_distance(row, pivots.exact[anchor], n_features)) * rounding.scale
    length, knot, like = min(length, 1e19), pivots.knots[anchor], zeros(LANES)
    share, beyond = min(length / knot, 1.0), splat(like, max(length - knot, 0.0))
    for first in range(0, len(pivots.slopes), LANES):
        gap = multiply_add(load(like, pivots.slopes, first), beyond, load(like, bounds, first))
        gap = multiply_add(load(like, pivots.gaps[anchor, 0], first), splat(like, 1 - share), gap)
        gap = multiply_add(load(like, pivots.gaps[anchor, 1], first), splat(like, share), gap)
        store(bounds, first, gap)
    bounds[anchor] = np.inf
    lane = place_of_least(scratch.batch.bounds[visit * LANES :][:LANES])
    center = centers.exact[centers.order[anchor * LANES + lane]]
    facts = scratch.batch.rounded[at, rounding.n_words :]
    return _limit(squared_distance(row, center, n_features), rounding, facts)


@subroutine
def _plan_visits(
    centers: Centers, rows: Rows, scratch: Scratch, first: int, n_probes: int, prunes: bool
) -> None:
    """List the visits of a group of rows: to all that pruning leaves, or else to `n_probes`."""
    _, all_bounds, least = scratch.for_pivots
    batch, step = Batch(scratch.batch.rounded[first:], all_bounds, least), len(all_bounds) // GROUP
    _bound_all(centers.pivots.tiles, centers.rounding, batch, np.int64(GROUP))
    for at in range(first, min(first + GROUP, len(rows))):
        bounds = all_bounds[(at - first) * step :][:step]
        start, n_listed = np.int64(scratch.starts[at]), n_probes
        if prunes:
            limit = _prune(centers, rows[at], scratch, at, bounds)
            start, n_listed = start + 1, list_within(bounds, limit, scratch.listed)
        else:
            list_within(bounds, nth_least(bounds, n_probes), scratch.listed)
        for number in range(n_listed):
            tile, visit = np.uint32(scratch.listed[number]), np.uint32(start + number)
            head, scratch.heads[tile] = scratch.heads[tile], visit
            scratch.visitors[visit], scratch.visited[visit] = at, tile
            scratch.links[visit] = visit if head < 0 else head
        scratch.starts[at + 1] = start + n_listed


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
    start, end, listed = scratch.starts[at], scratch.starts[at + 1], scratch.listed
    probes, bounds = scratch.visited[start:end], scratch.batch.bounds[start * LANES : end * LANES]
    facts = scratch.batch.rounded[at, n_words:]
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
    limit = _limit(keys[n_exact - 1], centers.rounding, facts)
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
    n_probes: int,
    prunes: bool,
    scratch: Scratch,
    found: IdTable,
    distances_sq: Table,
) -> int:
    """Find each row's m nearest centers. Returns the number of visits to tiles.

    The first `n_exact`, and only they, are sure and measured.
    Pruning is for m = 1.
    """
    batch, rounding, n_tiles = scratch.batch, centers.rounding, len(centers.tiles)
    visits_all = n_probes == n_tiles and not prunes
    last_start = len(scratch.links) - GROUP * (n_tiles if prunes else n_probes)
    first = n_visits = 0
    while first < len(rows):
        # With a literal 0, Numba would compile `_plan_visits` twice.
        taken, n_rows = rows[first : first + len(batch.rounded)], int(np.int64(0))
        while n_rows < len(taken) and scratch.starts[n_rows] <= last_start:
            for at in range(n_rows, min(n_rows + GROUP, len(taken))):
                round_row(taken[at], rounding, scratch.offsets, batch.rounded[at])
                for lane in range(batch.least.shape[1]):
                    batch.least[at, lane] = np.inf
            if not visits_all:
                _plan_visits(centers, taken, scratch, n_rows, n_probes, prunes)
            n_rows = min(n_rows + GROUP, len(taken))
        if visits_all:
            _bound_all(centers.tiles, rounding, batch, n_rows)
        else:
            for index in range(n_tiles):
                _bound_visits(centers, scratch, index, np.int64(scratch.heads[index]))
                scratch.heads[index] = -1
        for at in range(n_rows):
            row = first + at
            _settle(centers, rows[row], scratch, at, n_exact, found[row], distances_sq[row])
        first, n_visits = first + n_rows, n_visits + scratch.starts[n_rows]
    return n_visits
