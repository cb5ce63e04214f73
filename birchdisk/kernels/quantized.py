"""The exact nearest centers of wide rows: a product in 16-bit integers, settled in float64.

With AVX2 such a product is twice as fast as one in float32. Each row and each center is scaled to
one length and rounded. Two of its integers then travel as the bits of one float32.
"""

import math
from typing import Any

import numpy as np

from birchdisk.kernels.features import squared_distance
from birchdisk.kernels.jit import COMPILING, inlined, kernel, subroutine
from birchdisk.kernels.nearest import PANEL, TILE, Centers, insert_sorted
from birchdisk.kernels.types import (
    Floats,
    Ids,
    IdTable,
    Row,
    Rows,
    Shorts,
    Singles,
    SingleTable,
    Table,
    Tiles,
)

if COMPILING:
    from birchdisk.kernels.lanes import (
        any_less,
        integers_times,
        load,
        multiply_add,
        multiply_add_pairs,
        splat,
        store,
        zeros,
    )

LENGTH = 32760.0  # each value then fits an int16, and each dot product an int32
PAIRS_PER_STEP = 2  # of the inner loop, whose own instructions would otherwise slow it
_SHORTEST, _LONGEST = 1e-30, 1e22  # of the lengths whose products float32 can hold


@subroutine
def _quantize(point: Row, centers: Centers, into: Shorts) -> float:
    """Scale the point's offset from the origin to LENGTH, and round it `into` 16-bit integers.

    Returns its former length, in the centers' scale. If that is too long, `into` stays as it was.
    """
    origin, length_sq = centers.origin, 0.0
    for axis in range(len(origin)):
        length_sq += (point[axis] - origin[axis]) ** 2
    length = max(math.sqrt(length_sq) * centers.scale, _SHORTEST)
    if length < _LONGEST:
        factor = LENGTH / length * centers.scale
        for axis in range(len(origin)):
            into[axis] = np.int32(np.rint((point[axis] - origin[axis]) * factor))
    return length


@kernel
def fill_tiles(centers: Centers, shorts: Shorts) -> None:
    """Give each center a column: its pairs of integers, -2 times their unit, and its |c|^2."""
    pairs = shorts.view(np.float32)
    for center in range(len(centers.exact)):
        length = _quantize(centers.exact[center], centers, shorts)
        column = centers.tiles[center // TILE, :, center % TILE]
        for at in range(len(pairs)):
            column[at] = pairs[at]
        column[len(pairs)], column[len(pairs) + 1] = -2 * length / LENGTH, length * length


@inlined
def _add_pair(totals: Any, tile: SingleTable, panel: SingleTable, at: int) -> Any:
    x = load(totals[0], panel, at * PANEL)
    return (
        multiply_add_pairs(x, splat(x, tile[at, 0]), totals[0]),
        multiply_add_pairs(x, splat(x, tile[at, 1]), totals[1]),
        multiply_add_pairs(x, splat(x, tile[at, 2]), totals[2]),
        multiply_add_pairs(x, splat(x, tile[at, 3]), totals[3]),
    )


@subroutine
def _score_panel(tiles: Tiles, panel: SingleTable, scores: SingleTable) -> None:
    """|c|^2 - 2 x.c for every center, with a row in each lane."""
    n_pairs, like = tiles.shape[1] - 2, zeros(PANEL)
    for index in range(len(tiles)):
        tile = tiles[index]
        totals = (like, like, like, like)
        for step in range(n_pairs // PAIRS_PER_STEP):
            at = PAIRS_PER_STEP * step
            totals = _add_pair(_add_pair(totals, tile, panel, at), tile, panel, at + 1)
        units = load(like, panel, n_pairs * PANEL)
        for offset, total in enumerate(totals):
            product = integers_times(total, splat(like, tile[n_pairs, offset]))
            score = multiply_add(product, units, splat(like, tile[n_pairs + 1, offset]))
            store(scores, (index * TILE + offset) * PANEL, score)


@subroutine
def _list_least(scores: SingleTable, lists: SingleTable) -> None:
    like, worst_at = zeros(PANEL), (len(lists) - 2) * PANEL
    for place in range(len(lists) // 2):
        store(lists, 2 * place * PANEL, splat(like, np.inf))
        store(lists, (2 * place + 1) * PANEL, splat(like, place))
    for center in range(len(scores)):
        score = load(like, scores, center * PANEL)
        if any_less(score, load(like, lists, worst_at)):
            insert_sorted(lists, score, center)


@inlined
def _error_bound(n_features: int, length: float, radius: float) -> float:
    """Bound the summed error of two scores, for centers within `radius` of a row of this length.

    Rounding moves a vector by at most `shift` of its length, and so a score by a little over
    4 shift |x| |c|, where |c| <= |x| + r; two scores, by 8.1. The second term is for float32.
    """
    shift, longest = 0.5 * math.sqrt(n_features) / LENGTH, length + radius
    return 8.1 * shift * length * longest + 1e-6 * longest * longest + 1e-35


@subroutine
def _rank_exactly(
    row: Row, centers: Table, scores: Singles, limit: float, found: Ids, distances_sq: Floats
) -> None:
    """Put the centers that score no more than `limit` at the front of `found`, nearest first."""
    n_found = 0
    for center in range(len(centers)):
        if scores[center] > limit:
            continue
        distance_sq = squared_distance(row, centers[center], centers.shape[1])
        place, n_found = n_found, min(n_found + 1, len(found))
        while place and distance_sq < distances_sq[place - 1]:
            if place < len(found):
                found[place], distances_sq[place] = found[place - 1], distances_sq[place - 1]
            place -= 1
        if place < len(found):
            found[place], distances_sq[place] = center, distance_sq


@kernel
def rank(
    centers: Centers,
    rows: Rows,
    n_exact: int,
    shorts: Shorts,
    scratch: SingleTable,
    found: IdTable,
    distances_sq: Table,
) -> None:
    """Each row's m nearest centers. Only the first `n_exact` are exact, and get a distance.

    `shorts` has room for a row's pairs. `scratch` has PANEL columns, and a line for each pair,
    each place in the tiles, and 2 m + 2 more.
    """
    exact, pairs, m = centers.exact, shorts.view(np.float32), found.shape[1]
    n_pairs, n_features = len(pairs), exact.shape[1]
    units, lengths = scratch[n_pairs], scratch[n_pairs + 1]
    lists, scores = scratch[n_pairs + 2 : n_pairs + 2 + 2 * m], scratch[n_pairs + 2 + 2 * m :]
    for first in range(0, len(rows), PANEL):
        n_lanes = min(PANEL, len(rows) - first)
        for lane in range(n_lanes):
            length = min(_quantize(rows[first + lane], centers, shorts), 2 * _LONGEST)
            units[lane], lengths[lane] = length / LENGTH, length
            for at in range(n_pairs):
                scratch[at, lane] = pairs[at]
        _score_panel(centers.tiles, scratch, scores)
        _list_least(scores[: len(exact)], lists)
        for lane in range(n_lanes):
            row, own, own_sq = rows[first + lane], found[first + lane], distances_sq[first + lane]
            for place in range(m):
                own[place] = lists[2 * place + 1, lane]
            radius_sq = 0.0
            for place in range(n_exact):
                own_sq[place] = squared_distance(row, exact[own[place]], n_features)
                radius_sq = max(radius_sq, own_sq[place])
            limit = np.inf
            if lengths[lane] < 0.99 * _LONGEST:
                error = _error_bound(
                    n_features, lengths[lane], math.sqrt(radius_sq) * centers.scale
                )
                limit = lists[2 * n_exact - 2, lane] + error
            if n_exact > 1 or m == 1 or not lists[2, lane] > limit:
                _rank_exactly(row, exact, scores[:, lane], limit, own, own_sq)
