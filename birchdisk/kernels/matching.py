"""Finding the rows within a radius of others, among those that share a bucket.

Tiles of the rows' leading features, rounded, rule out nearly all pairs. The rest are measured in
float64.
"""

from typing import Any, NamedTuple

import numpy as np

from birchdisk.kernels.jit import COMPILING, inlined, kernel, subroutine
from birchdisk.kernels.rounding import LENGTH_SQ, Rounding, float32_slack
from birchdisk.kernels.tiles import LANES, fill_lane, four_products, lower_bounds, round_row
from birchdisk.kernels.types import (
    Floats,
    Ids,
    Indices,
    Row,
    Rows,
    Shorts,
    ShortTable,
    Singles,
    SingleTable,
    Tiles,
)

if COMPILING:
    from birchdisk.kernels.integers import less_bits, lowest_bit
    from birchdisk.kernels.lanes import splat

NO_MATCH = 2**63 - 1  # later than any row, so that it loses every tie
_VISITS_PER_TILE = 32  # that share each read of a tile
_AXES_PER_CHECK = 32  # that are summed before a distance may be given up


class Lists(NamedTuple):
    """The inverted lists of some rows: each bucket has a run of lanes."""

    tiles: Tiles
    members: Ids  # the row in each lane
    starts: Indices  # of each bucket
    ends: Indices
    numbers: Indices  # of each row, in its input
    rounding: Rounding


class Found(NamedTuple):
    """The state of a search, for each query or for each of its visits to a bucket."""

    matches: Indices  # the number of the nearest row so far
    distances_sq: Floats
    n_wanted: Ids  # further rows within the radius, after which the search ends


class Visits(NamedTuple):
    queries: Ids
    buckets: Shorts  # ascending
    before: Indices  # for each query: only rows with a lower number count
    rounded: SingleTable  # each query
    radius_sq: float


@kernel
def round_rows(rows: Rows, rounding: Rounding, offsets: Singles, rounded: SingleTable) -> None:
    for at in range(len(rows)):
        round_row(rows[at], rounding, offsets, rounded[at])


@kernel
def fill_lanes(rows: Rows, lists: Lists, lanes: Indices, offsets: Singles, one: Singles) -> None:
    for lane in lanes:
        fill_lane(rows[lists.members[lane]], lists.rounding, offsets, one, lists.tiles, lane)


@inlined
def _distance_sq(a: Row, b: Row, limit: float) -> float:
    """The squared distance, or some part of it that is already above `limit`."""
    total, n_features = 0.0, len(a)
    for first in range(0, n_features, _AXES_PER_CHECK):
        end, part = min(first + _AXES_PER_CHECK, n_features), 0.0
        own, other = a[first:end], b[first:end]
        for axis in range(len(own)):
            step = np.float64(own[axis]) - np.float64(other[axis])
            part += step * step
        total += part
        if total > limit:
            break
    return total


@inlined
def _offer(found: Found, at: int, number: int, distance_sq: float) -> None:
    least_sq = found.distances_sq[at]
    if distance_sq < least_sq or (distance_sq == least_sq and number < found.matches[at]):
        found.matches[at], found.distances_sq[at] = number, distance_sq


@subroutine
def _measure(
    rows: Rows, lists: Lists, query: Row, visits: Visits, found: Found, at: int, bits: Any
) -> None:
    """Measure from one visit's query to the lanes that are marked in `bits`, a lane and a mask."""
    first_lane, mask = bits
    bucket, before = visits.buckets[at], visits.before[visits.queries[at]]
    while mask and found.n_wanted[at] > 0:
        lane = first_lane + lowest_bit(mask)
        mask &= mask - 1
        if lists.starts[bucket] <= lane < lists.ends[bucket]:
            member = lists.members[lane]
            if lists.numbers[member] < before:
                limit = max(found.distances_sq[at], visits.radius_sq)
                distance_sq = _distance_sq(query, rows[member], limit)
                _offer(found, at, lists.numbers[member], distance_sq)
                found.n_wanted[at] -= distance_sq <= visits.radius_sq


@inlined
def _close_lanes(
    products: Any, tile: SingleTable, rounding: Rounding, rounded: Singles, limit_sq: float
) -> int:
    """A bit for each lane that the bounds do not rule out."""
    n_words, margin = rounding.n_words, 1 + float32_slack(len(rounding.origin))
    limit = limit_sq * rounding.scale * rounding.scale * margin + 1e-30
    limits = splat(products, limit - rounded[np.uint64(n_words + LENGTH_SQ)])
    return less_bits(limits, lower_bounds(products, tile, n_words, rounded)) ^ (2**LANES - 1)


@kernel
def search(rows: Rows, lists: Lists, queries: Rows, visits: Visits, found: Found) -> None:
    """Compare each visit's query with the members of its bucket, in their order."""
    rounding, rounded, radius_sq = lists.rounding, visits.rounded, visits.radius_sq
    which, wanted, found_sq, first = visits.queries, found.n_wanted, found.distances_sq, 0
    while first < len(which):
        bucket, end = visits.buckets[first], first + 1
        while end < min(len(which), first + _VISITS_PER_TILE) and visits.buckets[end] == bucket:
            end += 1
        for lane in range(lists.starts[bucket] // LANES * LANES, lists.ends[bucket], LANES):
            tile, is_done = lists.tiles[lane // LANES], True
            for a in range(first, end, 4):
                b, c, d = min(a + 1, end - 1), min(a + 2, end - 1), min(a + 3, end - 1)
                if max(wanted[a], wanted[b], wanted[c], wanted[d]) <= 0:
                    continue
                four = rounded[which[a]], rounded[which[b]], rounded[which[c]], rounded[which[d]]
                sums, is_done = four_products(tile, four, rounding), False
                masks = (
                    _close_lanes(sums[0], tile, rounding, four[0], max(found_sq[a], radius_sq)),
                    _close_lanes(sums[1], tile, rounding, four[1], max(found_sq[b], radius_sq)),
                    _close_lanes(sums[2], tile, rounding, four[2], max(found_sq[c], radius_sq)),
                    _close_lanes(sums[3], tile, rounding, four[3], max(found_sq[d], radius_sq)),
                )
                if masks[0] | masks[1] | masks[2] | masks[3]:
                    for at in range(a, d + 1):
                        bits = lane, masks[at - a]
                        _measure(rows, lists, queries[which[at]], visits, found, at, bits)
            if is_done:
                break
        first = end


@kernel
def keep_nearest(queries: Ids, of_visits: Found, asked: Ids, found: Found) -> None:
    """Take what the visits have found back to their queries. Each had `asked` for so many rows."""
    for at, query in enumerate(queries):
        _offer(found, query, of_visits.matches[at], of_visits.distances_sq[at])
        found.n_wanted[query] -= asked[at] - of_visits.n_wanted[at]


@kernel
def admit(
    rows: Rows,
    lists: Lists,
    buckets: ShortTable,
    n_homes: int,
    found: Found,
    run: Indices,
    firsts: Indices,
    lanes: Indices,
) -> int:
    """Decide a run of rows in order, by comparing each with the members from `firsts` on.

    A row without a match becomes a member of its first `n_homes` buckets. Returns how many lanes
    that has taken, and lists them in `lanes`. Their tiles are still to be filled.
    """
    n_lanes = 0
    for at in run:
        for bucket in buckets[at]:
            for member in lists.members[firsts[bucket] : lists.ends[bucket]]:
                limit = found.distances_sq[at]
                distance_sq = _distance_sq(rows[at], rows[member], limit)
                _offer(found, at, lists.numbers[member], distance_sq)
        if found.matches[at] == NO_MATCH:
            for bucket in buckets[at, :n_homes]:
                lanes[n_lanes], lists.members[lists.ends[bucket]] = lists.ends[bucket], at
                lists.ends[bucket] += 1
                n_lanes += 1
    return n_lanes
