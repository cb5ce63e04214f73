"""Which index finds the nearest centers quickest."""

import numpy as np

from birchdisk.algorithms.grid_index import LEAST_GRID_ROWS, GridIndex
from birchdisk.algorithms.inverted_index import InvertedIndex, pays_to_approximate
from birchdisk.algorithms.kd_index import KDIndex
from birchdisk.algorithms.nearest import CenterIndex
from birchdisk.algorithms.quantized_index import exact_index
from birchdisk.data.arrays import Floats
from birchdisk.system.threads import ThreadPool

# A k-d tree pays from so many centers, by the number of features, and from so many rows.
_LEAST_CENTERS, _LEAST_ROWS = {1: 1024, 2: 1024, 3: 1024, 4: 2048, 5: 8192}, 65_536
MOST_KD_FEATURES = 3  # with more, it spares only a part of the work


def fastest_index(
    centers: Floats, n_rows: int, threads: ThreadPool, approximate: bool = False
) -> CenterIndex:
    """The index for about this many rows. It is exact unless `approximate`, and may be even so."""
    k, n_features = centers.shape
    if k >= _LEAST_CENTERS.get(n_features, np.inf) and n_rows >= _LEAST_ROWS:
        return KDIndex(centers, threads)
    if n_features == 2 and n_rows >= LEAST_GRID_ROWS:
        return GridIndex(centers, threads)
    if approximate and pays_to_approximate(k, n_features):
        return InvertedIndex(centers, threads)
    return exact_index(centers)
