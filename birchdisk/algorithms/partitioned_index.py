"""A quicker exact search among many centers in two or three dimensions.

It is an inverted-file index, with k-means centroids as the pivots. Each pivot has a cell of
the centers nearest to it, and cells overlap. A row is searched only in the cell of its nearest
pivot, unless the triangle inequality leaves room for a nearer center outside that cell.
"""

import math

import numpy as np

from birchdisk.algorithms.grid_index import LEAST_GRID_ROWS, GridIndex
from birchdisk.algorithms.inverted_index import InvertedIndex, pays_to_approximate
from birchdisk.algorithms.kmeans import KMeans
from birchdisk.algorithms.nearest import CenterIndex
from birchdisk.algorithms.quantized_index import exact_index
from birchdisk.data.arrays import Floats, Ids, Rows
from birchdisk.data.cf_table import CFTable
from birchdisk.system.threads import ThreadPool

# With more features, too few centers can be ruled out; with fewer centers or rows, it cannot pay.
MOST_PARTITIONED_FEATURES, _LEAST_CENTERS, _LEAST_ROWS = 3, 1024, 65_536
_OVERLAP = 3.5  # cells that a center is in, on average
_MOST_CELLS = 256  # so that a cell's number fits in a byte, which sorts quickly


def fastest_index(
    centers: Floats, n_rows: int, threads: ThreadPool, approximate: bool = False
) -> CenterIndex:
    """The index for about this many rows. It is exact unless `approximate`, and may be even so."""
    k, n_features = centers.shape
    if k >= _LEAST_CENTERS and n_rows >= _LEAST_ROWS and n_features <= MOST_PARTITIONED_FEATURES:
        return PartitionedIndex(centers, threads)
    if n_features == 2 and k < _LEAST_CENTERS and n_rows >= LEAST_GRID_ROWS:
        return GridIndex(centers, threads)
    if approximate and pays_to_approximate(k, n_features):
        return InvertedIndex(centers, threads)
    return exact_index(centers)


class PartitionedIndex(CenterIndex):
    def __init__(self, centers: Floats, threads: ThreadPool) -> None:
        super().__init__(centers)
        n_cells = min(math.isqrt(len(centers)), _MOST_CELLS)
        seeds = centers[np.linspace(0, len(centers) - 1, n_cells).astype(int)]
        pivots = KMeans(CFTable.of(centers), 0, threads).converge(seeds, steps=5).clusters.mean
        n_members = int(_OVERLAP * len(centers) / n_cells)
        self._pivots, self._members, self._radii = CenterIndex(pivots), [], np.empty(len(pivots))
        for cell, pivot in enumerate(pivots):
            distances = np.linalg.norm(centers - pivot, axis=1)
            order = np.argpartition(distances, n_members)
            self._members.append(np.sort(order[:n_members]).astype(np.int32))
            self._radii[cell] = distances[order[n_members]] * (1 - 1e-9)
        self._indexes = [CenterIndex(centers[members]) for members in self._members]

    def nearest(self, rows: Rows, threads: ThreadPool) -> tuple[Ids, Floats]:
        cell, pivot_sq = self._pivots.nearest(rows, threads)
        order = np.argsort(cell.astype(np.uint8), kind="stable")
        ends = np.bincount(cell, minlength=len(self._radii)).cumsum()
        best, distance_sq = np.empty(len(rows), np.int32), np.empty(len(rows))
        cells = np.split(order, ends[:-1])
        for positions, members, index in zip(cells, self._members, self._indexes, strict=True):
            member, _, distance_sq[positions] = index.assign(rows.take(positions, axis=0))
            best[positions] = members.take(member)
        unsure = np.flatnonzero(np.sqrt(distance_sq) + np.sqrt(pivot_sq) >= self._radii.take(cell))
        best[unsure], distance_sq[unsure] = super().nearest(rows[unsure], threads)
        return best, distance_sq
