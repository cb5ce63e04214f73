"""Ranking clusters that each have many prototypes."""

import numpy as np

from birchdisk.algorithms.kd_index import fastest_index
from birchdisk.algorithms.nearest import RANKING_BYTES, CenterIndex
from birchdisk.data.arrays import Floats, Ids, Rows
from birchdisk.system.threads import ThreadPool

_CELL_BYTES = 24  # a prototype, its distance and its rank


class GroupIndex(CenterIndex):
    """`ranked` lists only the nearest center of each group."""

    def __init__(self, centers: Floats, groups: Ids, n_rows: int, threads: ThreadPool) -> None:
        super().__init__(centers)
        order = np.argsort(groups, kind="stable").astype(np.int32)
        self._members = np.split(order, np.cumsum(np.bincount(groups))[:-1])
        self._indexes = [fastest_index(centers[own], n_rows, threads) for own in self._members]

    def ranked(self, rows: Rows, m: int, threads: ThreadPool) -> tuple[Ids, Floats]:
        n_groups = len(self._members)
        found, distances_sq = np.empty((len(rows), m), np.int32), np.empty((len(rows), m))
        step = RANKING_BYTES // (_CELL_BYTES * n_groups) + 1
        for start in range(0, len(rows), step):
            piece = rows[run := slice(start, start + step)]
            best = np.empty((len(piece), n_groups), np.int32)
            best_sq = np.empty(best.shape)
            for group, index in enumerate(self._indexes):
                member, best_sq[:, group] = index.nearest(piece, threads)
                best[:, group] = self._members[group][member]
            kept = np.arange(len(piece))[:, None], np.lexsort((best, best_sq))[:, :m]
            found[run], distances_sq[run] = best[kept], best_sq[kept]
        return found, distances_sq
