"""Going on from an earlier graph: its entries join the new rows', and its clusters stay."""

from typing import NamedTuple

import numpy as np

from birchdisk.algorithms.communities import Communities, Cut
from birchdisk.algorithms.split_merge import merge_cheapest
from birchdisk.data.arrays import Floats, Ids
from birchdisk.data.cf_table import CFTable
from birchdisk.data.clusters import GraphClusters
from birchdisk.data.links import Links
from birchdisk.data.summary import Summary
from birchdisk.methods.method import Problem
from birchdisk.model.model import Model
from birchdisk.options.declaration import ClusteringOptions
from birchdisk.search import index_for
from birchdisk.search.neighbors import VoteIndex
from birchdisk.system.threads import ThreadPool

# A community is new if it had under this part of its due share of the rows at its clusters' start.
_MOST_FOUNDING_RATIO = 0.25
_SMALL_QUANTILE = 0.1  # of the clusters' first sizes, which a new one must reach


class Carried(NamedTuple):
    """What an earlier graph tells of today's entries."""

    model: Model
    is_update: bool
    resolution: float
    links: Links  # of the earlier entries
    heirs: Ids  # for each earlier entry, today's
    factors: Floats  # for each earlier entry, the share of its rows that remain
    owners: Ids  # for each of today's entries, its earlier cluster
    founding: Floats

    def goes_on(self, options: ClusteringOptions) -> bool:
        """Whether the earlier clusters stay: in an update, or where the same k is asked for."""
        k, before = options.n_clusters, self.model.settings.get("n_clusters") or "auto"
        is_same_k = k == self.model.n_clusters or k == before == "auto"
        return is_same_k and (self.is_update or options.seed == self.model.settings.get("seed"))


def carried_over(
    problem: Problem, new: CFTable, n_entries: int, threads: ThreadPool
) -> tuple[CFTable, Carried]:
    """The earlier entries that remain and the `new` ones, merged down to `n_entries`."""
    model = problem.earlier
    assert model and isinstance(model.clusters, GraphClusters)
    clusters = model.clusters
    space, (points, _, sizes, owners, _) = clusters.space, clusters.entries
    factors = _remaining_shares(problem, clusters, threads)[owners]
    old = space.clusters_at(points, sizes * factors, clusters.graph.radii)
    entries = old[factors > 0].joined(new)
    while len(entries) > (most := max(n_entries, len(points))):
        entries = merge_cheapest(entries, max(most, -(-len(entries) // 2)), 1, threads)[0]
    now = space.centers_and_radii(entries)[0]
    heirs = index_for(now).nearest(points, threads)[0]
    # An entry keeps the cluster of its heaviest earlier part. A new one goes as a row would.
    voted = owners[
        VoteIndex(points, owners, clusters.projection, len(now)).nearest(now, threads)[0]
    ]
    order = np.argsort(old.weight, kind="stable")
    order = order[old.weight[order] > 0]
    voted[heirs[order]] = owners[order]
    founding = np.bincount(heirs, clusters.graph.founding * factors, len(now)).astype(np.float64)
    is_update, resolution = (
        problem.summary is not model.summary,
        float(clusters.graph.resolution[0]),
    )
    carried = Carried(model, is_update, resolution, clusters.links, heirs, factors, voted, founding)
    return entries, carried


def _remaining_shares(problem: Problem, clusters: GraphClusters, threads: ThreadPool) -> Floats:
    """Of each earlier cluster's rows. If some have left, the summaries tell from which."""
    assert problem.earlier
    before = problem.earlier.summary
    if problem.fade is not None or problem.summary is before:
        return np.full(len(clusters), 1.0 if problem.fade is None else problem.fade)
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
    carried: Carried, entries: CFTable, communities: Communities, may_add: bool
) -> tuple[Cut, Ids, Floats]:
    """The earlier clusters and any new ones, their ids, and the entries' founding weights."""
    owners, founding, model = carried.owners.copy(), carried.founding.copy(), carried.model
    k, sizes = model.n_clusters, entries.weight
    first_sizes, all_sizes = np.bincount(owners, founding, k), np.bincount(owners, sizes, k)
    least_size = np.quantile(first_sizes[all_sizes > 0], _SMALL_QUANTILE)
    found, n_added = communities.at(carried.resolution), 0
    for community in range(found.max() + 1) if may_add and carried.is_update else ():
        hosts = carried.owners[inside := found == community]
        due = sizes[inside] @ (first_sizes / np.maximum(all_sizes, 1e-300))[hosts]
        is_new = founding[inside].sum() < _MOST_FOUNDING_RATIO * due
        if is_new and sizes[inside].sum() >= least_size:
            owners[inside], founding[inside], n_added = k + n_added, sizes[inside], n_added + 1
    remaining, labels = np.unique(owners, return_inverse=True)
    ids = np.r_[model.ids, model.next_id + np.arange(n_added)][remaining].astype(np.int32)
    return Cut(labels.astype(np.int32), carried.resolution), ids, founding
