"""Merging and splitting whole clusters, to leave optima that moving single rows cannot."""

import numpy as np

from birchdisk import kernels
from birchdisk.algorithms.kmeans import pooled
from birchdisk.data.arrays import Floats, Ids, Indices
from birchdisk.data.cf_table import WEIGHT, CFTable
from birchdisk.search import index_for
from birchdisk.system.threads import ONE_THREAD, ThreadPool

# A split is credited with the error of this many more rows than a round cluster would save, since
# real clusters are not round, and even sizes make an index faster.
_SPLIT_BONUS_ROWS = 6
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


def _merge_costs(clusters: CFTable, neighbors: Ids, threads: ThreadPool = ONE_THREAD) -> Floats:
    costs = np.empty(neighbors.shape)

    def measure(run: slice) -> None:
        kernels.kmeans.merge_costs(clusters.table, run.start, neighbors[run], costs[run])

    threads.for_slices(measure, len(clusters), 4 * neighbors.shape[1] * clusters.n_features)
    return costs


def relocate(clusters: CFTable, neighbor: Ids, seed: int) -> None:
    """Move the centers that are least missed into the clusters with most error, in place.

    `neighbor` is each one's nearest other; weights are in rows.
    """
    weight, scatter = clusters.weight, clusters.scatter
    loss = _merge_costs(clusters, neighbor[:, None]).ravel()
    # What halving a round normal cluster saves, along its sample's longest axis (Marchenko and
    # Pastur). Any other shape saves more.
    round_gain = 2 / np.pi * (1 + np.sqrt(weight / clusters.n_features)) ** 2
    gain = np.minimum(round_gain + _SPLIT_BONUS_ROWS, weight / 2) * clusters.radius**2
    random, taken = np.random.default_rng(seed), np.zeros(len(clusters), np.bool_)
    targets = iter(np.argsort(-gain, kind="stable"))
    for leaving in np.argsort(loss, kind="stable"):
        if taken[leaving]:
            continue
        taken[[leaving, neighbor[leaving]]] = True
        target = next((one for one in targets if not taken[one]), None)
        if target is None or gain[target] <= loss[leaving]:
            return
        taken[target] = True
        # Any small step cuts the cluster in half, and later passes find a better direction.
        radius = np.sqrt(scatter[target] / weight[target])
        step = random.normal(size=clusters.n_features) * 1e-3 * radius
        clusters.table[target, WEIGHT:] /= 2
        clusters.table[leaving] = clusters.table[target]
        clusters.mean[leaving] += step
        clusters.mean[target] -= step
