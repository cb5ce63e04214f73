"""Finding the nearest of a set of points. `index_for` chooses among the indexes in this folder."""

import numpy as np

from birchdisk.data.arrays import Floats, Rows
from birchdisk.search.cells import CellIndex, pays_to_prune
from birchdisk.search.direct import MAX_DIRECT_ROWS, DirectIndex
from birchdisk.search.flat import FlatIndex
from birchdisk.search.grid import MIN_GRID_ROWS, GridIndex
from birchdisk.search.index import Index, Nearest
from birchdisk.search.inverted import USUAL_EXCESS, USUAL_RECALL, InvertedIndex, pays_to_approximate
from birchdisk.search.kd_tree import KDIndex
from birchdisk.search.quantized import MIN_ROUNDED_FEATURES, QuantizedIndex, quantizable_to
from birchdisk.system.threads import ONE_THREAD, ThreadPool

# A k-d tree pays from so many points, by the number of features, and from so many queries.
_MIN_POINTS, _MIN_QUERIES = {1: 1024, 2: 1024, 3: 1024, 4: 2048, 5: 8192}, 65_536
MAX_KD_FEATURES = 3  # with more, it spares only a part of the work


def index_for(
    points: Floats,
    n_queries: int = 0,
    threads: ThreadPool = ONE_THREAD,
    approximate: bool = False,
    top: int = 1,
    recall: float = USUAL_RECALL,
    excess: float = USUAL_EXCESS,
) -> Index:
    """Choose the fastest index for about this many queries, of the `top` nearest points each.

    It is exact unless `approximate`. Then it finds the nearest point for about `recall` of them,
    and for more if a miss adds over the share `excess` of the mean squared distance.
    """
    k, n_features = points.shape
    if 0 < n_queries <= MAX_DIRECT_ROWS:
        return DirectIndex(points)
    if top <= 1 and k >= _MIN_POINTS.get(n_features, np.inf) and n_queries >= _MIN_QUERIES:
        return KDIndex(points, threads)
    if top <= 1 and n_features == 2 and n_queries >= MIN_GRID_ROWS:
        return GridIndex(points, threads)
    itemsize = quantizable_to(points, top)
    is_rounded = itemsize is not None and n_features >= MIN_ROUNDED_FEATURES
    if approximate and pays_to_approximate(k, n_features, is_rounded):
        return InvertedIndex(points, itemsize, recall, threads, excess)
    if itemsize and top <= 1 and pays_to_prune(k, n_features, itemsize, n_queries):
        return CellIndex(points, itemsize, threads)
    return QuantizedIndex(points, itemsize) if itemsize else FlatIndex(points)


def two_nearest(points: Floats, rows: Rows, threads: ThreadPool = ONE_THREAD) -> Nearest:
    """Search once, with no index to keep. The second nearest is right to single precision."""
    return FlatIndex(points).assign(rows, threads)
