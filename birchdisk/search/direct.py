"""An exact search for so few rows that no index would repay its making."""

import numpy as np

from birchdisk import kernels
from birchdisk.data.arrays import Floats, Ids, Rows
from birchdisk.search.index import Index
from birchdisk.system.threads import ThreadPool

MOST_DIRECT_ROWS = 8


class DirectIndex(Index):
    """Measures every distance in float64."""

    def __init__(self, centers: Floats) -> None:
        self._centers = np.require(centers, np.float64, ["C", "W"])

    def ranked(self, rows: Rows, m: int, threads: ThreadPool) -> tuple[Ids, Floats]:
        everyone = np.tile(np.arange(len(self._centers), dtype=np.int32), (len(rows), 1))
        distances_sq = np.empty(everyone.shape)
        kernels.nearest.measure(self._centers, rows, everyone, distances_sq)
        order = (
            distances_sq.argmin(axis=1)[:, None] if m == 1 else distances_sq.argsort(kind="stable")
        )
        kept = np.arange(len(rows))[:, None], order[:, :m]
        return everyone[kept], distances_sq[kept]

    def nearest(self, rows: Rows, threads: ThreadPool) -> tuple[Ids, Floats]:
        best, distance_sq = self.ranked(rows, 1, threads)
        return best.ravel(), distance_sq.ravel()
