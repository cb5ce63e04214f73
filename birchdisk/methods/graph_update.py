"""Going on from an earlier graph: its entries join the new rows', and its clusters stay."""

from typing import NamedTuple

import numpy as np

from birchdisk.algorithms.communities import Communities, Cut
from birchdisk.algorithms.kmeans import pooled
from birchdisk.algorithms.merging import merge_cheapest
from birchdisk.algorithms.new_groups import Earlier, GroupFinder, reweighted
from birchdisk.data.arrays import Flags, Floats, Ids
from birchdisk.data.cf_table import CFTable
from birchdisk.data.links import Links
from birchdisk.data.summary import Summary
from birchdisk.methods.growth import are_large, emerging_rows
from birchdisk.methods.method import Problem, Update
from birchdisk.model.calibration import covered, rule_of
from birchdisk.model.clusters import GraphClusters
from birchdisk.model.model import Model
from birchdisk.model.outlier_rule import normal_reach
from birchdisk.search import index_for
from birchdisk.search.neighbors import Neighbors
from birchdisk.system.threads import ThreadPool

_MAX_UNSETTLED = 2 / 3  # of the earlier rows; beyond that, they come to count as settled
_SPREADING_STEPS = 2
_FINER = 4  # times the graph's own resolution, which would often join two new topics


class EarlierGraph(NamedTuple):
    """What an earlier graph tells of today's entries."""

    summary: Summary
    update: Update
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
    update = problem.update
    assert update
    model, clusters, summary = update.model, update.model.clusters, problem.summary
    assert isinstance(clusters, GraphClusters) and clusters.projection
    space, (points, _, sizes, owners, _) = clusters.space, clusters.entries
    factors = _remaining_shares(summary, update, clusters, threads)[owners]
    old = space.clusters_at(points, sizes * factors, clusters.graph.radii)
    # Far rows wait in the summary, until they are a large group or the graph is cut again.
    is_far = _are_far(model, new, threads)
    if is_far.any() or not update.keeps_clusters:
        waiting = (
            emerging_rows(problem, update, threads) if update.keeps_clusters else summary.features
        )
        new = new[~is_far].joined(waiting[_are_far(model, waiting, threads)])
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
    order = order[~np.isin(owners[order], voted)]  # a tiny cluster may have been merged away
    voted[successors[order]] = owners[order]
    carried = np.bincount(successors, old.weight, len(now)).astype(np.float64)
    unsettled = carried - np.bincount(successors, clusters.graph.first_sizes * factors, len(now))
    unsettled *= min(_MAX_UNSETTLED * carried.sum() / max(unsettled.sum(), 1e-300), 1)
    return entries, EarlierGraph(
        summary, update, threads, float(clusters.graph.resolution[0]), clusters.links,
        successors, factors, voted, carried, carried - unsettled,
    )  # fmt: skip


def _are_far(model: Model, features: CFTable, threads: ThreadPool) -> Flags:
    """Which features the model flags both by their score and by its reach."""
    if model.settings.get("outliers") not in (None, "exclude"):
        return np.zeros(len(features), np.bool_)
    rule = rule_of(model, None, threads)
    is_far = rule.is_high(rule.neighborhoods.scores(features.table, threads))
    is_far[is_far] = ~covered(model, features[is_far], threads)[1]
    return is_far


def _remaining_shares(
    summary: Summary, update: Update, clusters: GraphClusters, threads: ThreadPool
) -> Floats:
    """Of each earlier cluster's rows. If some have left, the summaries tell from which."""
    model, before = update.model, update.model.summary
    if update.fade is not None:
        return np.full(len(clusters), update.fade)
    index = index_for(clusters.entries.points)

    def weights(summary: Summary | None) -> Floats:
        features = summary.entries.joined(summary.outliers) if summary else before.entries[:0]
        features = features[~_are_far(model, features, threads)]
        owners = clusters.owners_of(index.nearest(features.table, threads)[0])
        return np.bincount(owners, features.weight, len(clusters)).astype(np.float64)

    remaining, earlier = (
        np.maximum(weights(summary) - weights(update.new), 0),
        weights(before),
    )
    overall = max(summary.weight - (update.new.weight if update.new else 0), 0)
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
    model, owners, sizes = earlier.update.model, earlier.owners.copy(), entries.weight
    k, is_free = model.n_clusters, 2 * earlier.first_sizes < sizes
    groups = np.where(is_free, _new_groups(earlier, entries), -1)
    # A far entry has come in with a large group, and must not go to an earlier cluster.
    far = np.flatnonzero(_are_far(model, entries, earlier.threads) & (earlier.sizes == 0))
    groups[far] = np.where(groups[far] < 0, groups.max() + 1 + np.arange(len(far)), groups[far])
    if (groups >= 0).any():
        groups = _by_community(groups, communities.at(_FINER * earlier.resolution), sizes, is_free)
        whole, drawn = (np.bincount(groups + 1, one)[1:] for one in (sizes, sizes - earlier.sizes))
        today = np.bincount(owners, sizes)
        moves = np.append(
            are_large(earlier.summary, earlier.update, today[today > 0], whole, drawn), False
        )[groups]
        moves |= np.isin(groups, groups[far])
        owners[moves] = k + groups[moves]
        voters = np.arange(len(owners)).repeat(links.ends.shape[1])
        for _ in range(_SPREADING_STEPS):  # a new cluster takes the entries most linked to it
            voted = _commonest(voters, owners[links.ends].ravel(), links.strengths.ravel())
            owners = np.where(is_free & links.strengths.any(axis=1) & (voted >= k), voted, owners)
        is_emptied = ~np.isin(earlier.owners, owners) & (earlier.sizes > 0)
        owners[is_emptied] = earlier.owners[is_emptied]
    remaining, labels = np.unique(owners, return_inverse=True)
    kept = model.ids[remaining[remaining < k]]
    ids = np.r_[kept, model.next_id + np.arange(len(remaining) - len(kept))].astype(np.int32)
    first_sizes = np.where(owners < k, earlier.first_sizes, sizes)
    return Cut(labels.astype(np.int32), earlier.resolution), ids, first_sizes


def _new_groups(earlier: EarlierGraph, entries: CFTable) -> Ids:
    """For each entry, the emerging group that its unsettled rows are in, or -1."""
    unit, found = earlier.summary.row_weight, np.full(len(entries), -1, np.int32)
    unsettled = entries.weight - earlier.first_sizes
    is_old, is_new = earlier.first_sizes > 0, unsettled > 1e-9 * entries.weight
    if not is_old.any():
        return found
    old = reweighted(entries, earlier.first_sizes / unit)[is_old]
    known = pooled(old, earlier.owners[is_old], int(earlier.owners.max()) + 1)
    reach = normal_reach(entries.n_features)
    finder = GroupFinder(known[known.weight > 0], 0, reach, earlier.threads, joins_pieces=False)
    groups = finder.find(reweighted(entries, unsettled / unit)[is_new], Earlier(old, old), old[:0])
    found[is_new] = np.where(np.append(groups.is_sure, False)[groups.labels], groups.labels, -1)
    return found


def _by_community(groups: Ids, communities: Ids, sizes: Floats, is_free: Flags) -> Ids:
    """Groups are round, so a long shape comes in pieces. This joins those of each community.

    If they are most of it, they also take its other free entries.
    """
    is_member = groups >= 0
    homes = _commonest(groups[is_member], communities[is_member], sizes[is_member])
    is_mostly_new = np.bincount(communities, np.where(is_member, sizes, -sizes)) > 0
    others = np.where(is_mostly_new[communities] & is_free, communities, -1)
    return np.where(is_member, homes[groups], others)


def _commonest(groups: np.ndarray, values: Ids, weights: Floats) -> Ids:
    """For each group, the value that has most of its weight."""
    n_values = int(values.max(initial=0)) + 1
    pairs, places = np.unique(groups.astype(np.int64) * n_values + values, return_inverse=True)
    pairs = pairs[np.argsort(np.bincount(places, weights), kind="stable")]
    found = np.zeros(groups.max(initial=-1) + 1, np.int32)
    found[pairs // n_values] = pairs % n_values  # the last one stays
    return found
