"""Keeping rare far groups, such as sentinel values, from taking the clusters of real groups.

k-means spends a center on a handful of rows if they are far enough. So the entries whose score lies
beyond a gap are trimmed, and get back only the clusters that the rest can spare.
"""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from birchdisk.algorithms.fence import Fence
from birchdisk.algorithms.kmeans import distances_sq, pooled
from birchdisk.algorithms.neighborhoods import Neighborhoods
from birchdisk.algorithms.new_groups import reweighted
from birchdisk.algorithms.scores import STRONG_SILHOUETTE, separation, silhouette
from birchdisk.data.arrays import Flags, Floats, Ids
from birchdisk.data.cf_table import CFTable, largest_first
from birchdisk.search import two_nearest
from birchdisk.system.threads import ThreadPool

# A group is rare below this share of the weight, and below this part of an even share.
RARE_SHARE, _RARE_PART = 0.05, 0.25
_SURELY_NEAR = 0.8  # the share of the weight from which the search for a gap starts
_FENCE = Fence(tail=0.02, n_decades=1)
_FAR_LIMITS = 1.5  # times the score at which the usual ones end; nearer rows could take no center
_MAX_GROUPS = 256  # the lighter far entries are one more, which gets no cluster
# Two clusters with a lower `separation` are parts of one group.
_MIN_SEPARATION = 1.6
# Far groups get at most this share of the clusters, unless the others are well separated.
_MAX_SPARED = 0.25


class Division(NamedTuple):
    rest: CFTable  # the features of no far group
    far_groups: CFTable  # the heaviest first
    members: CFTable  # the features of the far groups


class Trim(NamedTuple):
    """Tells the features that score so far beyond a gap that they should move no cluster."""

    neighborhoods: Neighborhoods
    limit: float

    @classmethod
    def of(cls, features: CFTable, surely_near: float, threads: ThreadPool) -> Self:
        """The search for the gap starts from the share `surely_near` of the weight."""
        neighborhoods = Neighborhoods.of(features)
        scores = neighborhoods.scores(features.table, threads).astype(np.float64)
        return cls(neighborhoods, _FAR_LIMITS * _FENCE.limit(scores, features.weight, surely_near))

    def drops(self, features: CFTable, threads: ThreadPool) -> Flags:
        return self.neighborhoods.scores(features.table, threads).astype(np.float64) > self.limit


def set_aside_far_groups(features: CFTable, k: int, threads: ThreadPool) -> Division:
    """Trim the groups that score beyond a gap, and are rare beside one of k clusters."""
    counts = _without_excess(features.weight, k)
    is_far = Trim.of(reweighted(features, counts), _SURELY_NEAR, threads).drops(features, threads)
    if not is_far.any() or np.count_nonzero(~is_far) < k:
        return Division(features, features[:0], features[:0])
    far = features[is_far]
    gaps_sq = two_nearest(features.mean[~is_far], far.table, threads).distance_sq
    labels = _grouped(far, gaps_sq / 4)  # a group reaches half of the way to the usual rows
    shares = np.bincount(labels, counts[is_far]) / counts.sum()
    is_rare = shares < min(RARE_SHARE, _RARE_PART / k)
    groups = pooled(far, labels, len(shares))[np.flatnonzero(is_rare[:_MAX_GROUPS])]
    is_far[is_far] = is_rare[labels]
    return Division(features[~is_far], groups[largest_first(groups)], features[is_far])


def _without_excess(weights: Floats, k: int) -> Floats:
    """Fewer than k heavy or repeated rows count for no more than all the others.

    Beside such rows every real group is light, but that does not make it rare.
    """
    is_heavy = weights > RARE_SHARE * weights.sum()
    if not 0 < is_heavy.sum() < min(k, len(weights)):
        return weights
    factor = min(weights[~is_heavy].sum() / weights[is_heavy].sum(), 1)
    return weights * np.where(is_heavy, factor, 1)


def _grouped(far: CFTable, reaches_sq: Floats) -> Ids:
    """Leader clustering: the heaviest entry left takes those within its reach."""
    labels = np.full(len(far), _MAX_GROUPS, np.int32)
    for group in range(_MAX_GROUPS):
        if not len(left := np.flatnonzero(labels == _MAX_GROUPS)):
            break
        leader = left[far.weight[left].argmax()]
        gaps_sq = distances_sq(far[left], np.full(len(left), leader, np.int32), far)
        labels[left[gaps_sq <= reaches_sq[leader]]] = group
    return labels


def make_room(division: Division, clusters: CFTable, k: int, threads: ThreadPool) -> CFTable:
    """Free a cluster for each far group, by merging the rest's that are parts of one real group.

    As in k-means, a group must also gain more than the merge costs.
    """
    rest, groups, _ = division
    gains = groups.weight * two_nearest(clusters.mean, groups.table, threads).distance_sq
    best, merges = clusters, _merges_without_gaps(rest, clusters, threads)
    for gain, merged in zip(gains[k - len(clusters) :], merges, strict=False):
        if merged.scatter.sum() - clusters.scatter.sum() > gain:
            break
        clusters, is_few = merged, k - len(merged) <= max(_MAX_SPARED * k, 2)
        if is_few or silhouette(rest, merged.mean, threads) > STRONG_SILHOUETTE:
            best = merged
    return best


def whole_groups(division: Division, threads: ThreadPool) -> CFTable:
    """The far groups, the heaviest first, with the pieces of any wide one joined again."""
    _, groups, members = division
    for merged in _merges_without_gaps(members, groups, threads) if len(groups) > 1 else ():
        groups = merged
    return groups[largest_first(groups)]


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
                if separation(*pair) < _MIN_SEPARATION:
                    break
                separate.add(key)
        else:
            return
        renumbered = np.arange(k, dtype=np.int32) - (np.arange(k) > one)
        renumbered[one] = renumbered[other]
        labels, clusters = renumbered[labels], pooled(clusters, renumbered, k - 1)
        yield clusters
