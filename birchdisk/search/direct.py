"""An exact search for so few rows that no index would repay its making."""

import numpy as np

from birchdisk.data.arrays import Floats, Ids, Rows
from birchdisk.search.index import Index, as_table, measured
from birchdisk.system.threads import ThreadPool

MAX_DIRECT_ROWS = 8


class DirectIndex(Index):
    """Measures every distance in float64."""

    def __init__(self, centers: Floats) -> None:
        self._centers = as_table(centers)

    def ranked(self, rows: Rows, m: int, threads: ThreadPool) -> tuple[Ids, Floats]:
        distances_sq = measured(self._centers, rows)
        order = (
            distances_sq.argmin(axis=1)[:, None] if m == 1 else distances_sq.argsort(kind="stable")
        )[:, :m]
        return order.astype(np.int32), distances_sq[np.arange(len(rows))[:, None], order]
