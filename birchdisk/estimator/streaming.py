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


def fit_well(before: CFTable, after: CFTable) -> bool:
    """Whether the rows that were added have about the error of the earlier ones."""
    error, weight = before.scatter.sum(), before.weight.sum()
    allowed = _SURPRISING_ERROR * error * (after.weight.sum() / weight - 1)
    return bool(after.scatter.sum() - error <= allowed)


def with_rows(
    clusters: CFTable, rows: CFTable, k: int, seed: int, effort: float, threads: ThreadPool
) -> CFTable:
    """Add the rows to the clusters, each of which stays in the place of the one that it was."""
    kmeans = KMeans(clusters.joined(rows), seed, threads)
    solution = kmeans.converge(clusters.mean, steps=1)
    if fit_well(clusters, solution.clusters) and len(solution.clusters) == len(clusters) == k:
        return solution.clusters
    found = kmeans.search(kmeans.resized(solution, k), effort, patience=3).clusters
    return found[np.argsort(closest_numbering(found.mean, clusters.mean))]
