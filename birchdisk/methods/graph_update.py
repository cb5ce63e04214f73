"""Going on from an earlier graph: its entries join the new rows', and its clusters stay."""

from typing import NamedTuple

import numpy as np

from birchdisk.algorithms.communities import Communities, Cut
from birchdisk.algorithms.split_merge import merge_cheapest
from birchdisk.data.arrays import Floats, Ids
from birchdisk.data.cf_table import CFTable
from birchdisk.data.links import Links
from birchdisk.data.summary import Summary
from birchdisk.methods.growth import small_size
from birchdisk.methods.method import Problem
from birchdisk.model.clusters import GraphClusters
from birchdisk.model.model import Model
from birchdisk.search import index_for
from birchdisk.search.neighbors import Neighbors
from birchdisk.system.threads import ThreadPool

# A community is new if the entries around it have under this part of the usual share of first
# rows: those that their cluster had when it got its id.
_MOST_FIRST_SHARE = 0.4
_RESOLUTION_FACTORS = (1, 4)  # the second finds a new topic that lies close to an earlier one


class EarlierGraph(NamedTuple):
    """What an earlier graph tells of today's entries."""

    model: Model
    resolution: float
    links: Links  # of the earlier entries
    successors: Ids  # for each earlier entry, today's
    factors: Floats  # for each earlier entry, the share of its rows that remain
    owners: Ids  # for each of today's entries, its earlier cluster
    first_sizes: Floats  # and its weight of first rows


def with_earlier_entries(
    problem: Problem, new: CFTable, n_entries: int, threads: ThreadPool
) -> tuple[CFTable, EarlierGraph]:
    """The earlier entries that remain and the `new` ones, merged down to `n_entries`."""
    model = problem.earlier
    assert model and isinstance(model.clusters, GraphClusters)
    clusters = model.clusters
    assert clusters.projection
    space, (points, _, sizes, owners, _) = clusters.space, clusters.entries
    factors = _remaining_shares(problem, clusters, threads)[owners]
    old = space.clusters_at(points, sizes * factors, clusters.graph.radii)
    entries = old[factors > 0].joined(new)
    while len(entries) > (most := max(n_entries, len(points))):
        entries = merge_cheapest(entries, max(most, -(-len(entries) // 2)), 1, threads)[0]
    now = space.centers_and_radii(entries)[0]
    successors = index_for(now).nearest(points, threads)[0]
    # An entry keeps the cluster of its heaviest earlier part. A new one goes as a row would.
    voted = owners[Neighbors(points, clusters.projection, len(now)).voted(now, owners, threads)]
    order = np.argsort(old.weight, kind="stable")
    order = order[old.weight[order] > 0]
    voted[successors[order]] = owners[order]
    first_sizes = np.bincount(successors, clusters.graph.first_sizes * factors, len(now))
    resolution = float(clusters.graph.resolution[0])
    return entries, EarlierGraph(
        model, resolution, clusters.links, successors, factors, voted, first_sizes.astype(float)
    )


def _remaining_shares(problem: Problem, clusters: GraphClusters, threads: ThreadPool) -> Floats:
    """Of each earlier cluster's rows. If some have left, the summaries tell from which."""
    assert problem.earlier
    before = problem.earlier.summary
    if problem.fade is not None:
        return np.full(len(clusters), problem.fade)
    index = index_for(clusters.entries.points)

    def weights(summary: Summary | None) -> Floats:
        features = summary.entries.joined(summary.outliers) if summary else before.entries[:0]
        owners = clusters.owners_of(index.nearest(features.table, threads)[0])
        return np.bincount(owners, features.weight, len(clusters)).astype(np.float64)

    remaining, earlier = (
        np.maximum(weights(problem.summary) - weights(problem.new), 0),
        weights(before),
    )
    overall = max(problem.summary.weight - (problem.new.weight if problem.new else 0), 0)
    # A cluster that no entry of the summary stands for fades as the whole does.
    shares = np.where(earlier > 0, remaining / np.maximum(earlier, 1e-300), overall / before.weight)
    return shares * overall / (shares @ clusters.sizes or 1)


def grown(
    earlier: EarlierGraph, entries: CFTable, links: Links, communities: Communities
) -> tuple[Cut, Ids, Floats]:
    """The earlier clusters and any new ones, their ids, and the entries' weights of first rows.

    The new rows of a cluster that only grows lie among its first ones, and those of a new topic
    among one another: Schilling's two-sample test by nearest neighbors.
    """
    owners, first_sizes, model = earlier.owners.copy(), earlier.first_sizes.copy(), earlier.model
    k, sizes = model.n_clusters, entries.weight
    at_first, today = np.bincount(owners, first_sizes, k), np.bincount(owners, sizes, k)
    least_size = small_size(at_first[today > 0])
    usual, around = at_first[owners] / today[owners], links.means(first_sizes / sizes)
    n_added = 0
    for factor in _RESOLUTION_FACTORS:
        found = np.where(owners < k, communities.at(factor * earlier.resolution), -1)
        for community in range(found.max() + 1):
            weights = sizes[inside := found == community]
            is_new = weights @ around[inside] < _MOST_FIRST_SHARE * (weights @ usual[inside])
            if is_new and weights.sum() >= least_size:
                owners[inside], first_sizes[inside], n_added = k + n_added, weights, n_added + 1
    remaining, labels = np.unique(owners, return_inverse=True)
    ids = np.r_[model.ids, model.next_id + np.arange(n_added)][remaining].astype(np.int32)
    return Cut(labels.astype(np.int32), earlier.resolution), ids, first_sizes
