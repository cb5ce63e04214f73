"""A search that passes over whole cells of centers. The cells are of one size, a tile each.

To rule a cell out exactly, let x be a row, a the pivot nearest to it, and c a center of the cell
with the pivot p. Expanding x - p as (a - p) + (x - a), the Cauchy-Schwarz inequality gives

    |x - c|^2 >= |x - p|^2 + |a - c|^2 - |a - p|^2 - 2 |x - a| |c - p|.

The cell's *gap* is the least of the last three terms over its centers. It is concave in |x - a|,
so a table holds it at 0 and at one knot, for each pair of pivots, and the chord lies below it.
"""

from typing import NamedTuple

import numpy as np

from birchdisk import kernels
from birchdisk.data.arrays import Floats, Ids, Rows
from birchdisk.search.index import as_table, measured
from birchdisk.search.quantized import QuantizedIndex
from birchdisk.system.threads import ThreadPool

_POWER_STEPS = 3
_MAX_ROUNDS = 16  # of choosing a cell; real centers take about ten
_PIECE_VALUES = 2**18  # of the centers that are copied at a time
_KNOT_RADII = 2  # of a cell. Real rows lie 1 to 2.5 of them from their nearest pivot.
_SLACK = 1e-5  # of each term of a gap, for the kernel's rounding in float32
_MIN_CELLS = 32
# Cells are made for this many rows a center, and their gaps once this many have been searched.
_CELLS_COST, _GAPS_COST = 32, 2
# The gaps take the room that the integers save beside float32, which limits the centers.
_MAX_CENTERS_PER_FEATURE = 96
# Pruning pays if it leaves less than this share of the cells. If not, it rests for some calls.
_MAX_VISITED, _RESTING_CALLS = 0.5, 31


class Cells(NamedTuple):
    order: Ids  # the centers, cell after cell; only the last may be short
    pivots: Floats  # their means


def pays_to_prune(k: int, n_features: int, itemsize: int, n_queries: float = np.inf) -> bool:
    """Whether it is worth finding out how many cells can be ruled out."""
    most = _MAX_CENTERS_PER_FEATURE * n_features // itemsize
    return _MIN_CELLS * kernels.quantized.LANES <= k <= min(most, n_queries / _CELLS_COST)


class CellIndex(QuantizedIndex):
    """It is exact, unless `n_probes` is lowered to search only the cells of the nearest pivots."""

    def __init__(self, centers: Floats, itemsize: int, threads: ThreadPool) -> None:
        centers, size = as_table(centers), kernels.quantized.LANES
        order, pivots = regrouped(centers, cells_of(centers, size), size, itemsize, threads)
        super().__init__(centers, itemsize, order)
        tiles = self._tiles(pivots, np.arange(len(pivots), dtype=np.int32))
        self._set_pivots(exact=pivots, tiles=tiles)
        self.n_probes, self._n_resting = len(pivots), 0
        # The rows to search without pruning, until the gaps are worth making.
        may_prune = pays_to_prune(len(centers), centers.shape[1], itemsize)
        self._n_unpruned = _GAPS_COST * len(centers) if may_prune else np.inf

    def ranked(self, rows: Rows, m: int, threads: ThreadPool) -> tuple[Ids, Floats]:
        return self._search(rows, m, m, threads)

    def estimated(self, rows: Rows, m: int, threads: ThreadPool) -> tuple[Ids, Floats]:
        """Each row's centers as `top` lists them, and its squared distance to the first."""
        found, distances_sq = self._search(rows, m, self._n_sure(m), threads)
        return found, distances_sq[:, 0]

    def _search(self, rows: Rows, m: int, n_exact: int, threads: ThreadPool) -> tuple[Ids, Floats]:
        if self.n_probes < len(self.centers.tiles) or m > 1:
            return self._visit(rows, m, n_exact, threads, self.n_probes)[:2]
        self._n_unpruned -= len(rows)
        self._n_resting -= 1
        if self._n_unpruned > 0 or self._n_resting >= 0:
            return self._visit(rows, m, n_exact, threads)[:2]
        if not len(self.centers.pivots.gaps):
            self._measure_gaps(threads)
        found, distances_sq, visited = self._visit(rows, 1, 1, threads, prunes=True)
        self._n_resting = _RESTING_CALLS if visited > _MAX_VISITED else 0
        return found, distances_sq

    def _measure_gaps(self, threads: ThreadPool) -> None:
        centers, order, _, (pivots, tiles, *_), rounding = self.centers
        size, scale = kernels.quantized.LANES, rounding.scale
        cells = np.split(order, range(size, len(order), size))
        homes = (np.argsort(order) // size).astype(np.int32)[:, None]
        offsets = np.sqrt(measured(pivots, centers, homes).ravel()) * scale
        knots = np.array([_KNOT_RADII * offsets[cell].mean() + 1 for cell in cells])
        gaps = np.zeros((len(pivots), 2, len(tiles) * size), np.float32)
        slopes = np.zeros(len(tiles) * size, np.float32)

        def measure(run: slice) -> None:
            for at, cell in enumerate(cells[run], run.start):
                to_centers = measured(pivots, centers[cell]) * scale * scale * (1 - _SLACK)
                to_centers -= measured(pivots, pivots[at : at + 1]) * scale * scale * (1 + _SLACK)
                falls = 2 * (1 + _SLACK) * offsets[cell, None]
                gaps[:, 0, at], slopes[at] = to_centers.min(axis=0), -falls.max()
                gaps[:, 1, at] = (to_centers - falls * knots).min(axis=0)

        threads.for_slices(measure, len(cells), 8 * size * pivots.size)
        self._set_pivots(gaps=gaps, knots=knots, slopes=slopes)

    def _set_pivots(self, **arrays: np.ndarray) -> None:
        self.centers = self.centers._replace(pivots=self.centers.pivots._replace(**arrays))


def cells_of(centers: Floats, size: int) -> Cells:
    """Halve the centers along their principal axis, again and again."""
    order, direction = np.arange(len(centers), dtype=np.int32), np.empty(centers.shape[1])
    waiting = [order]
    while waiting:
        members = waiting.pop()
        if (n_cells := -(-len(members) // size)) == 1:
            continue
        positions = np.empty(len(members))
        for _ in range(_POWER_STEPS):
            kernels.nearest.project(centers, members, direction, positions)
            members[:] = members[positions.argsort(kind="stable")]
        waiting += [members[: n_cells // 2 * size], members[n_cells // 2 * size :]]
    # In a random order, the nearest pivots take fewer steps to select.
    np.random.default_rng(0).shuffle(order[: len(order) // size * size].reshape(-1, size))
    return _with_pivots(centers, order, size)


def regrouped(
    centers: Floats, cells: Cells, size: int, itemsize: int, threads: ThreadPool
) -> Cells:
    """Take a step of k-means that keeps the cells' sizes. A few probes then miss half as often.

    In rounds, each center chooses the nearest cell with room, and a cell takes its nearest.
    """
    room = np.bincount(np.arange(len(centers)) // size)
    homes, waiting = np.empty(len(centers), np.int64), np.arange(len(centers))
    for _ in range(_MAX_ROUNDS):
        if not len(free := np.flatnonzero(room)):
            break
        index = QuantizedIndex(cells.pivots[free], itemsize)
        pieces = np.array_split(waiting, len(waiting) * centers.shape[1] // _PIECE_VALUES + 1)
        found = [index.nearest(centers[piece], threads) for piece in pieces]
        chosen, distances_sq = map(np.concatenate, zip(*found, strict=True))
        order = np.lexsort((distances_sq, chosen))
        waiting, chosen = waiting[order], free[chosen[order]]
        fits = np.arange(len(chosen)) - np.searchsorted(chosen, chosen) < room[chosen]
        homes[waiting[fits]], waiting = chosen[fits], waiting[~fits]
        room -= np.bincount(chosen[fits], minlength=len(room))
    homes[waiting] = np.repeat(np.arange(len(room)), room)
    return _with_pivots(centers, np.argsort(homes, kind="stable").astype(np.int32), size)


def _with_pivots(centers: Floats, order: Ids, size: int) -> Cells:
    # From a member of the cell, so that an axis on which all agree is exact however large.
    cells = (centers[order[at : at + size]] for at in range(0, len(centers), size))
    return Cells(order, np.array([cell[0] + (cell - cell[0]).mean(0) for cell in cells]))
