"""Keeping rare far groups, such as sentinel values, from taking the clusters of real groups.

k-means spends a center on a handful of rows if they are far enough. Such groups are set aside, the
rest is clustered, and they get back only the clusters that the rest can spare.
"""

from collections.abc import Callable, Iterator
from functools import cache
from itertools import islice
from typing import NamedTuple

import numpy as np

from birchdisk.algorithms.fence import REACH_FENCE
from birchdisk.algorithms.kmeans import distances_sq, pooled, pooled_all
from birchdisk.algorithms.neighborhoods import Neighborhoods
from birchdisk.algorithms.scores import STRONG_SILHOUETTE, separation, silhouette
from birchdisk.data.arrays import Flags
from birchdisk.data.cf_table import CFTable
from birchdisk.search import two_nearest
from birchdisk.system.threads import ThreadPool

# A cluster is rare below this share of the weight, and below this part of an even share.
RARE_SHARE, _RARE_PART = 0.05, 0.25
TINY_SHARE = 0.02  # a lighter far group plays no part in the choice of k
_FAR_RADII = 3  # of the nearest cluster that is not rare
_MOST_SET_ASIDE = 0.2  # of the weight; a larger part of the data is not rare
_MOST_UNCOUNTED = 1 - 1e-12  # of the heavy rows, so that rounding leaves a total above 0
# Each round finds at least one group. A table may have a sentinel in each of dozens of columns.
_MOST_ROUNDS = 50
# Two clusters with a lower `separation` are parts of one group.
_LEAST_SEPARATION = 1.6
# Far groups get more than this share of the clusters only if that is enough for nearly all of their
# weight, or the other clusters are well separated. A cloud could otherwise be left with one.
_MOST_SPARED, _NEARLY_ALL = 0.25, 0.9
_TIGHT_RATIO = 4  # rows in a long tail, or with a sentinel, lie about one radius of the rest apart
# A sentinel is this many times the range of a column's other values away from them, and its
# copies differ by rounding alone.
_SENTINEL_RANGES, _ROUNDING = 5, 1e-9


class Division(NamedTuple):
    rest: CFTable  # the features of no far group
    clusters: CFTable  # of the rest
    far_groups: CFTable  # the heaviest first
    members: CFTable  # the features of the far groups


def set_aside_far_groups(
    features: CFTable,
    clusters: CFTable,
    solve: Callable[[CFTable], CFTable],
    rare_share: float,
    threads: ThreadPool,
    uncounted: float = 0.0,
) -> Division:
    """Take out the rare far ones of `clusters`, and `solve` the rest, until there are none.

    Shares are of the total weight less `uncounted`.
    """
    groups, members, total = clusters[:0], features[:0], features.weight.sum() - uncounted
    is_beyond_gap = _gap_test(features)
    for _ in range(_MOST_ROUNDS):
        far = _flag_rare_and_far(clusters, rare_share, uncounted, threads)
        if far.any():  # the pieces of a long tail are far from the rest too, but beyond no gap
            far &= is_beyond_gap(clusters)
        if not far.any():
            break
        is_member = far[two_nearest(clusters.mean, features.table, threads).best]
        more_groups, more_members = (
            groups.joined(clusters[far]),
            members.joined(features[is_member]),
        )
        # A wide group or a long tail is set aside in pieces, which together may not be rare.
        for merged in _merges_without_gaps(more_members, more_groups, threads):
            more_groups = merged
        shares = more_groups.weight / total
        if shares.max() > RARE_SHARE or shares.sum() > _MOST_SET_ASIDE:
            break
        groups, members, features = more_groups, more_members, features[~is_member]
        clusters = solve(features)
    return Division(features, clusters, groups[np.argsort(-groups.weight, kind="stable")], members)


def _gap_test(features: CFTable) -> Callable[[CFTable], Flags]:
    """Tells which clusters have a score beyond the tail of the usual ones."""

    @cache
    def limit() -> tuple[Neighborhoods, float]:
        neighborhoods = Neighborhoods.of(features)
        scores = neighborhoods.scores(features.table).astype(np.float64)
        return neighborhoods, REACH_FENCE.limit(scores, features.weight, 1 - _MOST_SET_ASIDE)

    return lambda clusters: limit()[0].scores(clusters.table) > limit()[1]


def set_aside_sentinels(features: CFTable) -> tuple[CFTable, CFTable]:
    """Take out each group that has one far value, such as -999, in some column and is not tiny.

    Returns the other features, and one feature for each group.
    """
    groups, total = features[:0], features.weight.sum()
    for column in range(features.n_features):
        values = features.mean[:, column].copy()
        is_member = values > (values.min() + values.max()) / 2
        if features.weight @ is_member > features.weight.sum() / 2:
            is_member = ~is_member
        if not TINY_SHARE < features.weight @ is_member / total <= _MOST_SET_ASIDE:
            continue
        own, others = values[is_member], values[~is_member]
        gap = np.ptp(values) - np.ptp(others)
        is_far = _SENTINEL_RANGES * np.ptp(others) < gap
        # A flag's other values have no range, and one repeated row is an ordinary cluster.
        if is_far and len(own) > 1 and np.ptp(own) < _ROUNDING * gap < np.ptp(others):
            groups = groups.joined(pooled_all(features[is_member]))
            features = features[~is_member]
    return features, groups


def excess_of_heavy_rows(features: CFTable, k: int) -> float:
    """The weight to leave out of the total when judging which groups are rare.

    It is the amount by which fewer than k heavy or repeated rows outweigh all the others. Beside
    such rows every real group is light, but that does not make it rare.
    """
    heavy = features.weight > RARE_SHARE * features.weight.sum()
    excess = features.weight[heavy].sum() - features.weight[~heavy].sum()
    if heavy.all() or heavy.sum() >= k:
        return 0.0
    return float(np.clip(excess, 0, _MOST_UNCOUNTED * features.weight[heavy].sum()))


def make_room(division: Division, k: int, threads: ThreadPool) -> CFTable:
    """Free a cluster for each far group, by merging clusters that are parts of one real group."""
    features, clusters, groups, _ = division
    best, n_wanted = clusters, max(len(clusters) + len(groups) - k, 0)
    for merged in islice(_merges_without_gaps(features, clusters, threads), n_wanted):
        if (
            k - len(merged) <= max(_MOST_SPARED * k, 1)
            or groups.weight[: k - len(merged)].sum() > _NEARLY_ALL * groups.weight.sum()
            or silhouette(features, merged.mean, threads) > STRONG_SILHOUETTE
        ):
            best = merged
    return best


def is_tight_majority(division: Division, least_rows: int) -> bool:
    """True if the far groups are only a sparse tail around a tight cluster of most rows."""
    clusters, members = division.clusters, division.members
    if len(members) < least_rows:
        return False
    rest = pooled_all(clusters)
    neighbor = two_nearest(members.mean, members.table).second
    spacing_sq = np.median(distances_sq(members, neighbor, members))
    return bool(spacing_sq > (_TIGHT_RATIO * rest.radius[0]) ** 2)


def _merges_without_gaps(
    features: CFTable, clusters: CFTable, threads: ThreadPool
) -> Iterator[CFTable]:
    """The clusters after each merge of two neighbors that are parts of one group."""
    labels = two_nearest(clusters.mean, features.table, threads).best
    separate: set[tuple[int, float]] = set()  # pairs found to be apart, by their sizes and cost
    while (k := len(clusters)) > 1:
        neighbor = two_nearest(clusters.mean, clusters.table, threads).second
        gaps_sq = distances_sq(clusters, neighbor, clusters)
        costs = gaps_sq / (1 / clusters.weight + 1 / clusters.weight[neighbor])  # Ward's
        sizes = np.bincount(labels, minlength=k)
        for one in np.argsort(costs, kind="stable"):
            other = neighbor[one]
            key = int(sizes[one] * sizes[other]), float(costs[one])
            if key[0] and one != other and key not in separate:
                pair = features[labels == one], features[labels == other]
                if separation(*pair) < _LEAST_SEPARATION:
                    break
                separate.add(key)
        else:
            return
        renumbered = np.arange(k, dtype=np.int32) - (np.arange(k) > one)
        renumbered[one] = renumbered[other]
        labels, clusters = renumbered[labels], pooled(clusters, renumbered, k - 1)
        yield clusters


def _flag_rare_and_far(
    clusters: CFTable, rare_share: float, uncounted: float, threads: ThreadPool
) -> Flags:
    shares = clusters.weight / (clusters.weight.sum() - uncounted)
    rare = shares < min(rare_share, _RARE_PART / len(clusters))
    common = clusters[~rare]
    nearest, _, gaps_sq = two_nearest(common.mean, clusters.table, threads)
    return rare & (gaps_sq > (_FAR_RADII * common.radius[nearest]) ** 2)
