"""The step of `partial_fit`: k-means on the earlier clusters and the next rows together.

This is STREAM (Guha and others) with one level. Earlier clusters can move and merge, but not split.
"""

import numpy as np

from birchdisk.algorithms.kmeans import KMeans
from birchdisk.data.cf_table import CFTable
from birchdisk.model.stable_ids import closest_numbering
from birchdisk.system.threads import ThreadPool

# Rows with this many times the usual squared error may be a new group, so centers may move far.
_SURPRISING_ERROR = 1.5


def with_rows(
    clusters: CFTable, rows: CFTable, k: int, seed: int, effort: float, threads: ThreadPool
) -> CFTable:
    """Add the rows to the clusters, each of which stays in the place of the one that it was."""
    kmeans = KMeans(clusters.joined(rows), seed, threads)
    solution = kmeans.converge(clusters.mean, steps=1)
    usual = clusters.scatter.sum() / clusters.weight.sum()
    is_usual = solution.error <= _SURPRISING_ERROR * usual * rows.weight.sum()
    if is_usual and len(solution.clusters) == len(clusters) == k:
        return solution.clusters
    found = kmeans.search(kmeans.resized(solution, k), effort, patience=3).clusters
    return found[np.argsort(closest_numbering(found.mean, clusters.mean))]
