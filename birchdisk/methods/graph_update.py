"""Going on from an earlier graph: its entries join the new rows', and its clusters stay."""

from typing import NamedTuple

import numpy as np

from birchdisk.algorithms.communities import Communities, Cut
from birchdisk.algorithms.kmeans import pooled
from birchdisk.algorithms.new_groups import Earlier, GroupFinder
from birchdisk.algorithms.split_merge import merge_cheapest
from birchdisk.data.arrays import Flags, Floats, Ids
from birchdisk.data.cf_table import CFTable
from birchdisk.data.links import Links
from birchdisk.data.summary import Summary
from birchdisk.methods.growth import are_large
from birchdisk.methods.method import Problem
from birchdisk.model.clusters import GraphClusters
from birchdisk.model.outlier_rule import normal_reach
from birchdisk.search import index_for
from birchdisk.search.neighbors import Neighbors
from birchdisk.system.threads import ThreadPool

# Less than a round cluster needs, since a new one here takes none of the earlier entries.
_LEAST_GROWTH = 2
_MOST_UNSETTLED = 2 / 3  # of the earlier rows; beyond that, they come to count as settled
_SPREADING_STEPS = 2


class EarlierGraph(NamedTuple):
    """What an earlier graph tells of today's entries."""

    problem: Problem
    threads: ThreadPool
    resolution: float
    links: Links  # of the earlier entries
    successors: Ids  # for each earlier entry, today's
    factors: Floats  # for each earlier entry, the share of its rows that remain
    owners: Ids  # for each of today's entries, its earlier cluster
    sizes: Floats  # its weight of earlier rows
    first_sizes: Floats  # and of settled ones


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
    carried = np.bincount(successors, old.weight, len(now)).astype(np.float64)
    unsettled = carried - np.bincount(successors, clusters.graph.first_sizes * factors, len(now))
    unsettled *= min(_MOST_UNSETTLED * carried.sum() / max(unsettled.sum(), 1e-300), 1)
    return entries, EarlierGraph(
        problem, threads, float(clusters.graph.resolution[0]), clusters.links,
        successors, factors, voted, carried, carried - unsettled,
    )  # fmt: skip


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
    """The earlier clusters and any new ones, their ids, and the entries' weights of settled rows.

    Those are the rows that a cluster had when it got its id. Groups are sought among all the rows
    since then, so that a topic that comes slowly adds up.
    """
    model, owners, sizes = earlier.problem.earlier, earlier.owners.copy(), entries.weight
    assert model
    k, is_free = model.n_clusters, 2 * earlier.first_sizes < sizes
    groups = np.where(is_free, _new_groups(earlier, entries), -1)
    if (is_member := groups >= 0).any():
        # Groups are round, so a long shape comes in pieces. Those in one community are one, with
        # the rest of it if they are most of it.
        found, members = communities.at(earlier.resolution), np.flatnonzero(is_member)
        homes = _commonest(groups[members], found[members], sizes[members])
        is_mostly_new = np.bincount(found, sizes * (2 * is_member - 1)) > 0
        members = np.flatnonzero(is_member | (is_mostly_new[found] & is_free))
        groups = np.where(is_member, homes[groups], found)[members]
        whole, drawn = (np.bincount(groups, one[members]) for one in (sizes, sizes - earlier.sizes))
        today = np.bincount(owners, sizes)
        is_large = are_large(earlier.problem, today[today > 0], whole, drawn)
        owners[members[is_large[groups]]] = k + (np.cumsum(is_large) - 1)[groups[is_large[groups]]]
        free = np.flatnonzero(is_free & links.strengths.any(axis=1))
        voters = np.arange(len(free)).repeat(links.ends.shape[1])
        for _ in range(_SPREADING_STEPS):  # a new cluster takes those mostly linked to it
            voted = _commonest(
                voters, owners[links.ends[free]].ravel(), links.strengths[free].ravel()
            )
            owners[free[voted >= k]] = voted[voted >= k]
    remaining, labels = np.unique(owners, return_inverse=True)
    ids = np.r_[
        model.ids[remaining[remaining < k]], model.next_id + np.arange((remaining >= k).sum())
    ]
    first_sizes = np.where(owners < k, earlier.first_sizes, sizes)
    return Cut(labels.astype(np.int32), earlier.resolution), ids.astype(np.int32), first_sizes


def _new_groups(earlier: EarlierGraph, entries: CFTable) -> Ids:
    """For each entry, the emerging group that its unsettled rows are in, or -1."""
    unit, found = earlier.problem.summary.row_weight, np.full(len(entries), -1, np.int32)

    def part(weights: Floats) -> tuple[CFTable, Flags]:
        own, has_rows = weights / unit, weights > 1e-9 * entries.weight
        return CFTable.of(
            entries.mean[has_rows], own[has_rows], (own * entries.radius**2)[has_rows]
        ), has_rows

    (old, is_old), (new, is_new) = (
        part(earlier.first_sizes),
        part(entries.weight - earlier.first_sizes),
    )
    if not len(old):
        return found
    known = pooled(old, earlier.owners[is_old], int(earlier.owners.max()) + 1)
    reach = normal_reach(entries.n_features)
    finder = GroupFinder(known[known.weight > 0], 0, reach, earlier.threads, _LEAST_GROWTH)
    groups = finder.find(new, Earlier(old, old), new[:0])
    found[is_new] = np.where(np.append(groups.is_sure, False)[groups.labels], groups.labels, -1)
    return found


def _commonest(groups: np.ndarray, values: Ids, weights: Floats) -> Ids:
    """For each group, the value that has most of its weight."""
    n_values = int(values.max(initial=0)) + 1
    pairs, places = np.unique(groups.astype(np.int64) * n_values + values, return_inverse=True)
    pairs = pairs[np.argsort(np.bincount(places, weights), kind="stable")]
    found = np.zeros(groups.max(initial=-1) + 1, np.int32)
    found[pairs // n_values] = pairs % n_values  # the last one stays
    return found
