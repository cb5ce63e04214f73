"""Ranking clusters that each have many prototypes."""

import numpy as np

from birchdisk.data.arrays import Floats, Ids, Rows
from birchdisk.search import index_for
from birchdisk.search.index import Index
from birchdisk.system.threads import ThreadPool


class GroupIndex(Index):
    """`ranked` lists only the nearest center of each group."""

    def __init__(self, centers: Floats, groups: Ids, n_rows: int, threads: ThreadPool) -> None:
        self._n_centers = len(centers)
        order = np.argsort(groups, kind="stable").astype(np.int32)
        self._members = np.split(order, np.cumsum(np.bincount(groups))[:-1])
        self._indexes = [index_for(centers[own], n_rows, threads) for own in self._members]

    def ranked(self, rows: Rows, m: int, threads: ThreadPool) -> tuple[Ids, Floats]:
        found = np.full((len(rows), m + 1), self._n_centers, np.int32)
        distances_sq = np.full(found.shape, np.inf)
        for members, index in zip(self._members, self._indexes, strict=True):
            member, member_sq = index.nearest(rows, threads)
            at = np.flatnonzero(member_sq <= distances_sq[:, m - 1])
            found[at, m], distances_sq[at, m] = members[member[at]], member_sq[at]
            order = at[:, None], np.lexsort((found[at], distances_sq[at]))
            found[at], distances_sq[at] = found[order], distances_sq[order]
        return found[:, :m], distances_sq[:, :m]
