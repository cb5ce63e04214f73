"""Ward's method for many clusters, each of which may merge only with one of its neighbors."""

import numpy as np

from birchdisk import kernels
from birchdisk.algorithms.kmeans import pooled
from birchdisk.data.arrays import Floats, Ids, Indices
from birchdisk.data.cf_table import CFTable
from birchdisk.search import index_for
from birchdisk.system.threads import ThreadPool

_N_NEIGHBORS = 8  # that a cluster may merge with


def merge_cheapest(
    clusters: CFTable, k: int, most_bias: float, threads: ThreadPool
) -> tuple[CFTable, Indices]:
    """Ward's method among neighbors, in rounds, down to `k` clusters.

    To even the sizes, a merge's cost is multiplied by the merged size over the mean size. That
    factor stays within `most_bias`, or two rare clusters that lie far apart would seem cheap.
    Also returns each cluster's position in the input; a merged pair has that of the heavier.
    """
    survivors = np.arange(len(clusters))
    while len(clusters) > k:  # the lists of neighbors last for a halving
        clusters, stay = _merge_neighbors(
            clusters, max(k, (len(clusters) + 1) // 2), most_bias, threads
        )
        survivors = survivors[stay]
    return clusters, survivors


def _merge_neighbors(
    clusters: CFTable, k: int, most_bias: float, threads: ThreadPool
) -> tuple[CFTable, Indices]:
    index, survivors = index_for(clusters.mean, top=1 + _N_NEIGHBORS), np.arange(len(clusters))
    neighbors = index.top(clusters.table, 1 + _N_NEIGHBORS, threads)
    del index
    while n_surplus := len(clusters) - k:
        own, weight = np.arange(len(clusters)), clusters.weight
        costs = _merge_costs(clusters, neighbors, threads)
        if most_bias > 1:
            sizes = (weight[:, None] + weight[neighbors]) / (weight.sum() / k)
            costs *= np.clip(sizes, 1 / most_bias, most_bias)
        costs[neighbors == own[:, None]] = np.inf
        cheapest = own, costs.argmin(axis=1)
        order, into = np.argsort(costs[cheapest], kind="stable")[:n_surplus], own.copy()
        taken = np.zeros(len(clusters), np.bool_)
        kernels.kmeans.pair_up(order, neighbors[cheapest], clusters.table, taken, into)
        stays = into == own
        labels = (np.cumsum(stays) - 1).astype(np.int32)[into]
        clusters = pooled(clusters, labels, int(stays.sum()))
        neighbors, survivors = labels[neighbors[stays]], survivors[stays]
    return clusters, survivors


def _merge_costs(clusters: CFTable, neighbors: Ids, threads: ThreadPool) -> Floats:
    costs = np.empty(neighbors.shape)

    def measure(run: slice) -> None:
        kernels.kmeans.merge_costs(clusters.table, run.start, neighbors[run], costs[run])

    threads.for_slices(measure, len(clusters), 4 * neighbors.shape[1] * clusters.n_features)
    return costs
