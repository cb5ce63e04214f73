"""An approximate search among very many centers: an inverted-file index (IVF).

The centers are divided into cells, and a row is compared only with those of its nearest cells.
How many cells that takes depends on the data, so the index measures it on the rows it is given.
"""

import math
from copy import copy
from typing import Self

import numpy as np

from birchdisk import kernels
from birchdisk.data.arrays import Floats, Ids, Indices, Rows, Singles
from birchdisk.search.flat import FlatIndex, empty_lists, in_whole_tiles
from birchdisk.system.threads import ONE_THREAD, ThreadPool

# The share of rows that should get their nearest center. Candidates from `top` are only a start
# for polishing, and the lower share takes a third of the time.
_RECALL, _TOP_RECALL = 0.98, 0.9
# Exact searches that set the number of cells at first, and that it follows from then on.
_FIRST_TRIALS, _RECENT_TRIALS = 1024, 2048
_LEAST_PROBES, _CELLS_PER_ROOT, _STEPS = 4, 3, 5
# From this many features, a center's distance from the middle says more about its cluster's
# spread than about its place. Cells by direction alone are then more even, and a third quicker.
_BY_DIRECTION_FROM = 64


def pays_to_approximate(k: int, n_features: int) -> bool:
    return k >= 1024 and k * (n_features + 8) >= 2**19


class InvertedIndex(FlatIndex):
    is_exact = False

    def __init__(self, centers: Floats, threads: ThreadPool) -> None:
        centers = np.ascontiguousarray(centers)
        cells, pivots = _cells(centers, threads)
        members = [in_whole_tiles(cell) for cell in cells]
        super().__init__(centers, np.concatenate(members))
        self._pivots, self._cell_of = FlatIndex(pivots), np.empty(len(centers), np.int32)
        for number, cell in enumerate(cells):
            self._cell_of[cell] = number
        self._tile_ends = np.cumsum([len(cell) // kernels.nearest.TILE for cell in members])
        # How many rows have had their nearest center in their nearest cell, their second, ...
        self.calibration = np.zeros(len(cells))
        self._recall = _RECALL

    @property
    def n_probes(self) -> int:
        """The cells that a row is searched in."""
        running = np.cumsum(self.calibration)
        needed = int(np.searchsorted(running, self._recall * running[-1])) + 1
        return min(max(needed, _LEAST_PROBES), len(running))

    def top(self, rows: Rows, m: int, threads: ThreadPool = ONE_THREAD) -> Ids:
        self._calibrate(rows, threads)
        return FlatIndex.top(self._at(_TOP_RECALL), rows, m, threads)

    def ranked(self, rows: Rows, m: int, threads: ThreadPool) -> tuple[Ids, Floats]:
        self._calibrate(rows, threads)
        return super().ranked(rows, m, threads)

    def audit(self, rows: Rows, threads: ThreadPool) -> Floats:
        best, distance_sq = self._at(1).nearest(rows, threads)
        cells = self._pivots.top(rows, len(self.calibration), threads)
        ranks = (cells == self._cell_of[best, None]).argmax(axis=1)
        self.calibration += np.bincount(ranks, minlength=len(self.calibration))
        self.calibration *= _RECENT_TRIALS / max(self.calibration.sum(), _RECENT_TRIALS)
        return distance_sq

    def _at(self, recall: float) -> Self:
        """The same index, aiming at another recall. At 1 it searches every cell."""
        other = copy(self)
        other._recall = recall
        return other

    def _calibrate(self, rows: Rows, threads: ThreadPool) -> None:
        if self._recall < 1 and self.calibration.sum() < _FIRST_TRIALS:
            self.audit(rows[:: len(rows) // (2 * _FIRST_TRIALS) + 1].copy(), threads)

    def _shortlist(self, rows: Rows, points: Singles, width: int) -> Singles:
        if self._recall == 1 or 2 * (n_probes := self.n_probes) > len(self.calibration):
            return super()._shortlist(rows, points, width)
        cells = self._pivots.top(rows, n_probes).astype(np.uint16).ravel()
        positions = np.argsort(cells, kind="stable") // n_probes
        ends = np.bincount(cells, minlength=len(self.calibration)).cumsum()
        lists = empty_lists(len(points), width)
        self._score(points, positions, ends, self._tile_ends, lists)
        return lists

    def _row_cells(self, width: int) -> int:
        return super()._row_cells(width) + 6 * self.n_probes


def _cells(centers: Floats, threads: ThreadPool) -> tuple[list[Indices], Floats]:
    """The members and the pivot of each cell, by k-means over the centers."""
    n_cells, middle = _CELLS_PER_ROOT * math.isqrt(len(centers)), centers.mean(axis=0)
    cells = list(np.linspace(0, len(centers) - 1, n_cells).astype(int)[:, None])
    for _ in range(_STEPS):
        pivots = np.array([centers[cell].mean(axis=0) for cell in cells])
        if centers.shape[1] >= _BY_DIRECTION_FROM:
            lengths = np.linalg.norm(pivots - middle, axis=1, keepdims=True)
            pivots = middle + (pivots - middle) * (lengths.mean() / np.where(lengths, lengths, 1))
        labels = FlatIndex(pivots).nearest(centers, threads)[0]
        ends = np.bincount(labels).cumsum()
        cells = [cell for cell in np.split(np.argsort(labels, kind="stable"), ends) if len(cell)]
    # The very pivots that placed the centers, so that a row near a center finds its cell first.
    return cells, pivots[np.unique(labels)]
