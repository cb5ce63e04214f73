"""A quicker exact search for many rows of two features: a grid that names each square's center.

A center's region is convex, so a square whose four corners lie in it lies wholly in it. Only the
rows in other squares, a few percent, are searched.
"""

import numpy as np

from birchdisk import kernels
from birchdisk.data.arrays import Floats, Ids, Rows
from birchdisk.search.flat import FlatIndex
from birchdisk.system.threads import ThreadPool

_SIDE = 512  # squares; the table then fits in the processor's second cache
MIN_GRID_ROWS = 4 * _SIDE**2  # to repay the search for the corners
_STRAYS, _MARGIN = 0.02, 0.2  # the share of the centers that a side may leave out, and its padding
_MIN_SQUARE = 1e-7  # of its coordinates, whose rounding must not move a row to another square


class GridIndex(FlatIndex):
    def __init__(self, centers: Floats, threads: ThreadPool) -> None:
        super().__init__(centers)
        n_strays = int(_STRAYS * len(centers))
        low, high = np.sort(centers, axis=0)[[n_strays, -1 - n_strays]]
        low, high = low - _MARGIN * (high - low), high + _MARGIN * (high - low)
        step = np.maximum((high - low) / _SIDE, _MIN_SQUARE * (abs(low) + abs(high)) + 1e-150)
        lines = low + step * np.arange(_SIDE + 1)[:, None]
        corners = np.empty((_SIDE + 1, _SIDE + 1), np.int16)
        for xs in np.array_split(np.arange(_SIDE + 1), 8):
            points = np.stack(np.meshgrid(lines[xs, 0], lines[:, 1], indexing="ij"), axis=-1)
            corners[xs] = self.assign(points.reshape(-1, 2), threads).best.reshape(len(xs), -1)
        owners = corners[:-1, :-1]
        whole = (owners == corners[1:, :-1]) & (owners == corners[:-1, 1:])
        whole &= owners == corners[1:, 1:]
        whole[[0, -1]] = whole[:, [0, -1]] = False
        self._frame, self._owners = np.array([low, 1 / step]), np.where(whole, owners, np.int16(-1))

    def nearest(self, rows: Rows, threads: ThreadPool) -> tuple[Ids, Floats]:
        best, distance_sq = np.empty(len(rows), np.int32), np.empty(len(rows))
        missed = np.empty(len(rows), np.int64)
        n_missed = kernels.nearest.look_up(
            self.centers.exact, self._frame, self._owners, rows, best, distance_sq, missed
        )
        missed = missed[:n_missed]
        best[missed], distance_sq[missed] = super().nearest(rows.take(missed, axis=0), threads)
        return best, distance_sq
