"""Finding the exact nearest center of each row by a float32 product, and float64 for near-ties.

As in a matrix multiplication, a *panel* of rows, one in each lane of a vector, meets a *tile* of
centers. A *score* is a squared distance in float32, with or without the row's own |x|^2.
"""

from typing import Any, NamedTuple

import numpy as np

from birchdisk.kernels.constants import SQUARE_SIDE
from birchdisk.kernels.features import squared_distance
from birchdisk.kernels.jit import COMPILING, inlined, kernel, subroutine
from birchdisk.kernels.target import instruction_set
from birchdisk.kernels.types import (
    Floats,
    Ids,
    IdTable,
    Indices,
    Row,
    Rows,
    ShortTable,
    SingleTable,
    Table,
    Tiles,
)

if COMPILING:
    from birchdisk.kernels.lanes import (
        add,
        any_less,
        load,
        multiply_add,
        splat,
        store,
        subtract,
        where_less,
        zeros,
    )
    from birchdisk.kernels.squares import transpose_scaled_square
    from birchdisk.kernels.tags import MAX_TAGS, TAGS, greater, lesser, split_tags, with_tags

# A panel of rows against a tile of centers takes eight vector registers.
PANEL = 32 if instruction_set() == "x86-64-v4" else 16
TILE = 4
_EPSILON = 2.0**-24  # float32's unit roundoff
_MAX_NORM = 1e37  # of a scaled row. Beyond it, the winner's score could overflow on its way.
_BEST, _SECOND, _DOUBT, N_RESULTS = range(4)


class Centers(NamedTuple):
    exact: Table  # (k, n_features)
    tiles: Tiles  # (ceil(k / TILE), n_features + 1, TILE): -2 c, then |c|^2, of scaled centers
    origin: Floats  # (n_features,)
    scale: float


@kernel
def extent(centers: Table, origin: Floats) -> float:
    """How far the centers reach from the origin, along any axis."""
    largest = 0.0
    for center in range(len(centers)):
        for axis in range(len(origin)):
            largest = max(largest, abs(centers[center, axis] - origin[axis]))
    return largest


@kernel
def fill_tiles(centers: Centers, order: Ids) -> None:
    """Lay the centers out in tiles, in this `order`. A -1 leaves a place that never wins."""
    n_features = centers.exact.shape[1]
    for place, center in enumerate(order):
        column = centers.tiles[place // TILE, :, place % TILE]
        norm = 0.0
        for axis in range(n_features):
            value = (centers.exact[center, axis] - centers.origin[axis]) * centers.scale
            column[axis] = -2 * value
            norm += value * value
        column[n_features] = norm if center >= 0 else np.inf


@inlined
def _rank(top: Any, score: Any, at: Any) -> Any:
    """Update each lane's two least scores, and the centers that have them."""
    best, second, best_at, second_at = top
    loser, loser_at = where_less(score, best, best, score), where_less(score, best, best_at, at)
    return (
        where_less(score, best, score, best),
        where_less(loser, second, loser, second),
        where_less(score, best, at, best_at),
        where_less(loser, second, loser_at, second_at),
    )


@inlined
def score_tile(tile: SingleTable, panel: SingleTable, start: Any) -> Any:
    """`start` + |c|^2 - 2 x.c for each of the tile's centers, with a row in each lane."""
    n_features, like = len(tile) - 1, zeros(PANEL)
    norms = tile[n_features]
    s0, s1 = add(start, splat(like, norms[0])), add(start, splat(like, norms[1]))
    s2, s3 = add(start, splat(like, norms[2])), add(start, splat(like, norms[3]))
    for axis in range(n_features):
        x = load(like, panel, axis * PANEL)
        s0 = multiply_add(x, splat(like, tile[axis, 0]), s0)
        s1 = multiply_add(x, splat(like, tile[axis, 1]), s1)
        s2 = multiply_add(x, splat(like, tile[axis, 2]), s2)
        s3 = multiply_add(x, splat(like, tile[axis, 3]), s3)
    return s0, s1, s2, s3


@inlined
def _rank_tagged(two: Any, score: Any, place: int) -> Any:
    """Do `_rank` in half the time, by carrying each score's place in its low bits (see `tags`)."""
    score = with_tags(score, splat(score, TAGS[np.uint64(place)]), MAX_TAGS)
    return lesser(two[0], score), lesser(two[1], greater(two[0], score))


@inlined
def _two_least(tiles: Tiles, panel: SingleTable, norm: Any) -> Any:
    """Each lane's two least squared distances, and the centers that have them."""
    none, n_tagged = splat(norm, np.inf), MAX_TAGS // TILE
    top = (none, none, zeros(PANEL), zeros(PANEL))
    for first in range(0, len(tiles), n_tagged):
        two = (none, none)
        for index in range(min(n_tagged, len(tiles) - first)):
            s0, s1, s2, s3 = score_tile(tiles[np.uint64(first + index)], panel, norm)
            two = _rank_tagged(_rank_tagged(two, s0, index * TILE), s1, index * TILE + 1)
            two = _rank_tagged(_rank_tagged(two, s2, index * TILE + 2), s3, index * TILE + 3)
        for tagged in two:
            score, place = split_tags(tagged, MAX_TAGS)
            top = _rank(top, score, add(place, splat(place, first * TILE)))
    return top


@subroutine
def _score_panel(tiles: Tiles, panel: SingleTable) -> bool:
    """Find each lane's two nearest centers, and write them after the panel's coordinates.

    Returns whether any lane is in doubt: its two scores are too close for float32 to rank them.
    """
    n_features, norm = tiles.shape[1] - 1, zeros(PANEL)
    for axis in range(n_features):
        x = load(norm, panel, axis * PANEL)
        norm = multiply_add(x, x, norm)
    best, second, best_at, second_at = _two_least(tiles, panel, norm)
    # A score is off by at most (d + 4) eps (|x| + |c|)^2, besides an error in |x|^2 that all share.
    # Any center that could win has |c| <= |x| + r, with r the distance to the winner; the errors
    # of two such scores add up to at most (d + 4) eps (12 |x|^2 + 6 r^2). The factors are rounded
    # up, since `best` stands in for r^2, and its tag has taken up to 2 MAX_TAGS eps of it.
    # Scores below 0 rank wrongly, but they lie within this bound of each other.
    tolerance = (n_features + 4) * _EPSILON
    of_norm, of_best = 14 * tolerance, 7 * tolerance + 3 * MAX_TAGS * _EPSILON
    bound = multiply_add(splat(norm, of_best), best, splat(norm, 1e-35))
    bound = multiply_add(splat(norm, of_norm), norm, bound)
    doubt = where_less(bound, subtract(second, best), zeros(PANEL), splat(norm, 1))  # 1 for a NaN
    doubt = where_less(norm, splat(norm, _MAX_NORM), doubt, splat(norm, 1))
    store(panel, (n_features + _BEST) * PANEL, best_at)
    store(panel, (n_features + _SECOND) * PANEL, second_at)
    store(panel, (n_features + _DOUBT) * PANEL, doubt)
    return any_less(zeros(PANEL), doubt)


@inlined
def fill_panel(centers: Centers, rows: Rows, panel: SingleTable) -> None:
    """Put the first rows, scaled, in the lanes."""
    n_features, n_lanes = len(centers.origin), min(PANEL, len(rows))
    if n_features < SQUARE_SIDE or n_lanes < PANEL:
        for axis in range(n_features):
            origin = centers.origin[axis]
            for lane in range(n_lanes):
                panel[axis, lane] = (rows[lane, axis] - origin) * centers.scale
        return
    for first_axis in range(0, n_features, SQUARE_SIDE):
        axis = min(first_axis, n_features - SQUARE_SIDE)  # the last square overlaps the one before
        origins = centers.origin[axis:]
        for lane in range(0, PANEL, SQUARE_SIDE):
            source_at, target_at = lane * rows.shape[1] + axis, axis * PANEL + lane
            transpose_scaled_square(rows, source_at, panel, target_at, origins, centers.scale)


@subroutine
def _nearest_exactly(row: Row, centers: Table) -> tuple[int, int]:
    """The two nearest centers, in float64."""
    best = second = 0
    least = next_least = np.inf
    for center in range(len(centers)):
        distance_sq = squared_distance(row, centers[center], centers.shape[1])
        if distance_sq < least:
            best, second, least, next_least = center, best, distance_sq, least
        elif distance_sq < next_least:
            second, next_least = center, distance_sq
    return best, second


@kernel
def nearest(
    centers: Centers, rows: Rows, panel: SingleTable, best: Ids, second: Ids, distances_sq: Floats
) -> None:
    """Each row's nearest center, its squared distance, and the next nearest.

    The next nearest is approximate: a center that ties with it to about 16 bits may be given.
    Columns beyond the centers' are ignored, so a table of features serves as rows.
    `panel` is scratch of shape (n_features + N_RESULTS, PANEL).
    """
    n_features = len(centers.origin)
    results = panel[n_features:]
    for first in range(0, len(rows), PANEL):
        run, n_lanes = rows[first:], min(PANEL, len(rows) - first)
        fill_panel(centers, run, panel)
        if _score_panel(centers.tiles, panel):
            for lane in range(n_lanes):
                if results[_DOUBT, lane]:
                    two = _nearest_exactly(run[lane], centers.exact)
                    results[_BEST, lane], results[_SECOND, lane] = two
        for lane in range(n_lanes):
            at, winner = np.uint64(first + lane), np.int32(results[_BEST, lane])
            best[at], second[at] = winner, np.int32(results[_SECOND, lane])
            center = centers.exact[np.uint32(winner)]
            distances_sq[at] = squared_distance(run[lane], center, n_features)


@subroutine
def insert_sorted(lists: SingleTable, score: Any, center: int) -> None:
    """One step of an insertion sort in every lane. Scores and centers alternate in `lists`."""
    at, place = splat(score, center), (len(lists) - 2) * PANEL
    held, held_at = load(score, lists, place), load(score, lists, place + PANEL)
    while True:
        kept, kept_at = where_less(score, held, score, held), where_less(score, held, at, held_at)
        above = max(place - 2 * PANEL, 0)
        held, held_at = load(score, lists, above), load(score, lists, above + PANEL)
        if place == 0 or not any_less(score, held):
            break
        store(lists, place, where_less(score, held, held, kept))
        store(lists, place + PANEL, where_less(score, held, held_at, kept_at))
        place = above
    store(lists, place, kept)
    store(lists, place + PANEL, kept_at)


@kernel
def shortlist(
    tiles: Tiles,
    points: SingleTable,
    positions: Indices,
    position_ends: Indices,
    tile_ends: Indices,
    panel: SingleTable,
    lists: SingleTable,
) -> None:
    """Merge each run of tiles into the lists of the scaled rows in its run of `positions`.

    A row's list is m pairs of a float32 score and a place in the tiles, the least score first.
    `panel` is scratch of shape (n_features + 2 m, PANEL).
    """
    n_features, like = points.shape[1], zeros(PANEL)
    in_lanes = panel[n_features:]
    worst_at = (len(in_lanes) - 2) * PANEL
    start = first_tile = 0
    for cell in range(len(tile_ends)):
        end, last_tile = position_ends[cell], tile_ends[cell]
        for first in range(start, end, PANEL):
            for lane in range(PANEL):
                at = positions[min(first + lane, end - 1)]
                point, held = points[at], lists[at]
                for axis in range(n_features):
                    panel[axis, lane] = point[axis]
                for place in range(len(held)):
                    in_lanes[place, lane] = held[place]
            for index in range(first_tile, last_tile):
                for offset, score in enumerate(score_tile(tiles[index], panel, like)):
                    if any_less(score, load(like, in_lanes, worst_at)):
                        insert_sorted(in_lanes, score, index * TILE + offset)
            for lane in range(min(PANEL, end - first)):
                held = lists[positions[first + lane]]
                for place in range(len(held)):
                    held[place] = in_lanes[place, lane]
        start, first_tile = end, last_tile


@kernel
def measure(centers: Table, rows: Rows, candidates: IdTable, distances_sq: Table) -> None:
    """The squared distance of each row to each of its candidates, in float64."""
    for i in range(len(rows)):
        for place in range(candidates.shape[1]):
            center = centers[candidates[i, place]]
            distances_sq[i, place] = squared_distance(rows[i], center, len(center))


@kernel
def project(centers: Table, order: Ids, direction: Floats, positions: Floats) -> None:
    """Project some centers on the direction in which their `order` runs.

    To sort them by their `positions` is then a step of power iteration, with ranks for values.
    """
    direction[:] = 0
    for rank in range(len(order)):
        center, weight = centers[order[rank]], rank / (len(order) - 1) - 0.5
        for axis in range(len(center)):
            direction[axis] += weight * center[axis]
    for rank in range(len(order)):
        center, position = centers[order[rank]], 0.0
        for axis in range(len(center)):
            position += direction[axis] * center[axis]
        positions[rank] = position


@kernel
def look_up(
    centers: Table,
    frame: Table,
    owners: ShortTable,
    rows: Rows,
    best: Ids,
    distances_sq: Floats,
    missed: Indices,
) -> int:
    """Label rows of two features by their square of a grid. Returns how many it put in `missed`.

    `frame` has the grid's low corner, then its squares per unit. `owners` is -1 where a square
    has no one nearest center, and all around its edge.
    """
    n_missed, last = 0, len(owners) - 1.0
    low_x, low_y, per_x, per_y = frame[0, 0], frame[0, 1], frame[1, 0], frame[1, 1]
    for i in range(len(rows)):  # apart from the rest, this loop is vectorized
        x = min(max((rows[i, 0] - low_x) * per_x, 0.0), last)
        y = min(max((rows[i, 1] - low_y) * per_y, 0.0), last)
        best[i] = np.int32(x) << 16 | np.int32(y)
    for i in range(len(rows)):
        best[i] = owners[np.uint32(best[i] >> 16), np.uint16(best[i])]
    for i in range(len(rows)):
        center = centers[np.uint32(max(best[i], 0))]
        distances_sq[i] = squared_distance(rows[i], center, np.int64(2))
        missed[np.uint64(n_missed)] = i
        n_missed += best[i] < 0
    return n_missed
