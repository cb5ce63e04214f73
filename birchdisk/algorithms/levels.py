"""Grouping clusters into ever coarser levels, each nested in the next."""

from collections.abc import Sequence

import numpy as np

from birchdisk.algorithms.kmeans import KMeans
from birchdisk.data.arrays import Ids
from birchdisk.data.cf_table import CFTable, largest_first
from birchdisk.system.threads import ThreadPool

_MAX_CHILDREN = 10  # of an average parent, beyond which `even_counts` adds a third level
_EFFORT = 2e9  # multiplications for each level's local search


def even_counts(k: int) -> list[int]:
    """The sizes of up to three levels above k clusters, each smaller by the same factor."""
    n_levels = 2 if k <= _MAX_CHILDREN**3 else 3
    counts = {round(k ** (level / (n_levels + 1))) for level in range(1, n_levels + 1)}
    return sorted(counts - {0, 1, k}, reverse=True)


def nested_parents(clusters: CFTable, counts: Sequence[int], seed: int, threads: ThreadPool) -> Ids:
    """Each cluster's parent at each level, by k-means on the level below. Parent 0 is the largest.

    A level has fewer parents than its count only if the level below has too few distinct means.
    """
    parents = np.empty((len(clusters), len(counts)), np.int32)
    below = np.arange(len(clusters))
    for level, count in enumerate(counts):
        kmeans = KMeans(clusters, seed, threads)
        first = kmeans.resized(kmeans.single(), min(count, len(clusters)))
        clusters, labels, *_ = kmeans.search(first, _EFFORT, patience=10)
        order = largest_first(clusters)
        parents[:, level] = below = np.argsort(order)[labels[below]]
        clusters = clusters[order]
    return parents
