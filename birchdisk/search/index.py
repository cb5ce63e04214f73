"""What every index provides for finding the nearest of a set of points."""

from abc import ABC, abstractmethod
from typing import NamedTuple, Self

import numpy as np

from birchdisk import kernels
from birchdisk.data.arrays import Floats, Ids, Rows
from birchdisk.system.threads import ONE_THREAD, ThreadPool


class Nearest(NamedTuple):
    best: Ids
    second: Ids  # equal to `best` when there is one point
    distance_sq: Floats  # squared distance to the best

    @classmethod
    def of(cls, two: Ids, two_sq: Floats) -> Self:
        return cls(two[:, 0].copy(), two[:, -1].copy(), two_sq[:, 0].copy())


class Index(ABC):
    """Rows are (n, n_features) or a table of features; finite and in C order."""

    is_exact = True
    calibration = np.zeros(0)  # what an approximate index has learned, for a checkpoint

    @abstractmethod
    def ranked(self, rows: Rows, m: int, threads: ThreadPool) -> tuple[Ids, Floats]:
        """Each row's `m` nearest points (all, if there are fewer), and their squared distances."""

    def top(self, rows: Rows, m: int, threads: ThreadPool = ONE_THREAD) -> Ids:
        """The points of `ranked`, more quickly, since near-ties may be out of order."""
        return self.ranked(rows, m, threads)[0]

    def assign(self, rows: Rows, threads: ThreadPool = ONE_THREAD) -> Nearest:
        """Each row's nearest point, with its squared distance, and the next nearest."""
        return Nearest.of(*self.ranked(rows, 2, threads))

    def nearest(self, rows: Rows, threads: ThreadPool) -> tuple[Ids, Floats]:
        """Each row's nearest point, and its squared distance."""
        best, distance_sq = self.ranked(rows, 1, threads)
        return best.ravel(), distance_sq.ravel()

    def audit(self, rows: Rows, threads: ThreadPool) -> Floats:
        """The squared distances to the truly nearest points. An approximate index learns."""
        return self.nearest(rows, threads)[1]


def as_table(points: Floats) -> Floats:
    """The points as kernels take them. They are copied only if they must be."""
    table = np.ascontiguousarray(points, np.float64)
    return table if table.flags.writeable else table.copy()


def measured(points: Floats, rows: Rows, candidates: Ids | None = None) -> Floats:
    """The squared distances, in float64, from each row to its line of candidates, or to all."""
    if candidates is None:
        candidates = np.tile(np.arange(len(points), dtype=np.int32), (len(rows), 1))
    kernels.nearest.measure(points, rows, candidates, distances_sq := np.empty(candidates.shape))
    return distances_sq
