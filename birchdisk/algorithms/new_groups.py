"""Finding groups of new rows that no cluster covers, and where the earlier rows were not.

Candidates compete with the clusters for the new rows, as in k-means with those centers fixed. A
candidate is new if it takes far fewer of the earlier rows than of the new ones: a two-sample test,
which needs no distance to be large, and so works among embeddings too.
"""

from typing import NamedTuple

import numpy as np

from birchdisk.algorithms.kmeans import KMeans, distances_sq, pooled, pooled_all
from birchdisk.algorithms.significance import MIN_SURPRISE, surprise
from birchdisk.data.arrays import Flags, Floats, Ids, Indices
from birchdisk.data.cf_table import CFTable
from birchdisk.data.quantiles import quantile, quantiles_by_label
from birchdisk.search import two_nearest
from birchdisk.system.threads import ThreadPool

FEW_ROWS = 10  # fewer say little of where the next ones will fall
_USUAL_SEEDS, _MAX_SEEDS = 32, 256
_N_STEPS = 4  # before each test
_MIN_GROWTH = 2  # a group's share of its cluster's new rows, over that of the earlier ones
_SOME_SURPRISE = 4.6  # a p-value of 0.01
_CLOSE_QUANTILE, _MAX_PROBED = 0.1, 256  # of the gaps between clusters


class Earlier(NamedTuple):
    """The earlier rows as entries, which may blur a group, and as a sample, which may miss it."""

    entries: CFTable
    sample: CFTable


class Groups(NamedTuple):
    """The largest first. Weights are in rows."""

    whole: CFTable  # with the rows of earlier updates
    new: CFTable  # only the new rows of each
    is_sure: Flags  # the others may be chance, and wait for more rows
    is_likely: Flags  # these are kept out of the centers, which would drift onto them
    labels: Ids  # of each new entry: its group, or their number

    def only(self, kept: Indices) -> "Groups":
        places = np.full(len(self.whole) + 1, len(kept), np.int32)
        places[kept] = np.arange(len(kept))
        flags = self.is_sure[kept], self.is_likely[kept]
        return Groups(self.whole[kept], self.new[kept], *flags, places[self.labels])


class GroupFinder:
    """`known` are the clusters, or else round pieces of the `clusters`.

    A group reaches `reach` times its radius, or `least_radius`. If it `joins_pieces`, those that
    fit in a usual cluster's radius become one.
    """

    def __init__(
        self,
        known: CFTable,
        least_radius: float,
        reach: float,
        threads: ThreadPool,
        clusters: CFTable | None = None,
        joins_pieces: bool = True,
    ) -> None:
        self._known, self._reach, self._threads = known, reach, threads
        self._least_radius = max(least_radius, float(np.median(known.radius)))
        self._joined_radius = float(np.median(known.radius)) if joins_pieces else 0.0
        clusters = clusters or known
        probed = clusters[np.arange(0, len(clusters), len(clusters) // _MAX_PROBED + 1)]
        second = two_nearest(clusters.mean, probed.table, threads).second
        close_sq = np.quantile(distances_sq(probed, second, clusters), _CLOSE_QUANTILE)
        self._close_sq = close_sq / 2 if len(clusters) > 1 else np.inf

    def find(self, new: CFTable, earlier: Earlier, waiting: CFTable) -> Groups:
        """`waiting` are the groups of earlier updates, whose rows are among the `earlier` ones."""
        if not len(new):
            unchanged, is_sure = CFTable.of(waiting.mean, 0.0), waiting.weight >= FEW_ROWS
            return Groups(waiting, unchanged, is_sure, is_sure, np.zeros(0, np.int32))
        hosts, _, gaps_sq = two_nearest(self._known.mean, new.table, self._threads)
        rivals_sq = gaps_sq + new.radius**2
        seeds = self._seeds(new[rivals_sq >= quantile(rivals_sq, new.weight, 0.5)])
        whole, prior = waiting.joined(seeds), waiting.joined(CFTable.of(seeds.mean, 0.0))
        # The earlier rows that an entry stands for, if nothing has changed within its cluster.
        n_hosted = np.bincount(hosts, new.weight, len(self._known))
        homes = two_nearest(self._known.mean, earlier.entries.table, self._threads).best
        n_before = np.bincount(homes, earlier.entries.weight, len(self._known))
        like_earlier = new.weight * n_before[hosts] / n_hosted[hosts]
        for is_second in (False, True):  # since the rows of a group that fails may join another
            if is_second:  # a broad topic comes in pieces, each of which is too small for an id
                whole, prior = self._merged(whole, prior, self._joined_radius)
            groups, prior = self._converged(new, rivals_sq, whole, prior)
            if not len(groups.whole):
                break
            expected = np.bincount(groups.labels, like_earlier, len(prior) + 1)[:-1].astype(float)
            kept, groups = self._tested(groups, expected, earlier, float(new.weight.sum()))
            groups, prior = groups.only(kept), prior[kept]
            whole = groups.whole
        return groups

    def _converged(
        self, new: CFTable, rivals_sq: Floats, whole: CFTable, prior: CFTable
    ) -> tuple[Groups, CFTable]:
        """Move the groups to the means of their rows. `prior` has those of earlier updates."""
        for step in range(_N_STEPS):
            if step:
                whole, prior = self._merged(whole, prior)
            labels = self._members(new, rivals_sq, whole)
            fresh = pooled(new, labels, len(whole) + 1)[:-1]
            whole = summed(prior, fresh)
        untested = np.zeros(len(whole), np.bool_)
        return Groups(whole, fresh, untested, untested, labels), prior

    def _tested(
        self, groups: Groups, expected: Floats, earlier: Earlier, n_new: float
    ) -> tuple[Indices, Groups]:
        """The groups with far fewer earlier rows than `expected`, and all with their flags."""
        sizes, fresh = groups.whole.weight, groups.new.weight
        found = np.maximum(self._earlier_rows(earlier, groups.whole) - (sizes - fresh), 0)
        hosts, _, gaps_sq = two_nearest(self._known.mean, groups.whole.table)
        radii_sq = self._known.radius[hosts] ** 2
        is_new = (_MIN_GROWTH * found <= expected) | (found < sizes - fresh)
        # A cluster that has shifted by up to three deviations is still itself.
        is_new &= (sizes > 1) & (gaps_sq > (self._reach - 1) ** 2 * radii_sq)
        # Rows that are scattered around all the clusters, such as random vectors, are no group.
        everything = pooled_all(self._known)
        to_middle = np.linalg.norm(groups.whole.mean - everything.mean, axis=1)
        is_new &= groups.whole.radius <= np.maximum(everything.radius, to_middle)
        is_likely = is_new & (found <= sizes)
        is_sure = is_likely & (sizes >= FEW_ROWS)
        # With few earlier rows the test has no power, so a group beyond reach need only be likely.
        is_apart = gaps_sq > self._reaches_sq(np.maximum(groups.whole.radius, radii_sq**0.5))
        n_earlier = earlier.entries.weight.sum()
        expected = np.maximum(expected, n_earlier * fresh / n_new)

        def surprise_of(at: int, share: float) -> float:
            """If only this share of the earlier rows could be seen."""
            chance = fresh[at] / (fresh[at] + share * expected[at])
            return surprise(sizes[at], sizes[at] + share * found[at], chance)

        for at in np.flatnonzero(is_likely & (fresh > 0)).tolist():
            is_sure[at] &= is_apart[at] or surprise_of(at, 1) >= MIN_SURPRISE
            # Within a cluster, entries may hide it, so the sample must lack it too.
            share = len(earlier.sample) / n_earlier if gaps_sq[at] < radii_sq[at] else 1
            is_likely[at] = surprise_of(at, min(share, 1)) >= _SOME_SURPRISE
        is_sure &= is_likely
        is_likely &= is_sure | (fresh > 0)
        kept = np.flatnonzero(is_new)
        kept = kept[np.argsort(-sizes[kept], kind="stable")[:_MAX_SEEDS]]
        return kept, groups._replace(is_sure=is_sure, is_likely=is_likely)

    def with_rows_among(self, earlier: Earlier, groups: CFTable) -> CFTable:
        """The groups with no more rows than these entries still have there."""
        if not len(groups):
            return groups
        weights = np.minimum(groups.weight, self._earlier_rows(earlier, groups))
        return reweighted(groups, weights)[weights > 0]

    def _seeds(self, far: CFTable) -> CFTable:
        n_wanted = min(max(len(self._known), _USUAL_SEEDS), _MAX_SEEDS)
        n_seeds = min(n_wanted, int(2 * far.weight.sum() / FEW_ROWS))
        if not n_seeds:
            return far[:0]
        kmeans = KMeans(far, 0, self._threads)
        return kmeans.resized(kmeans.single(), n_seeds).clusters

    def _members(self, entries: CFTable, rivals_sq: Floats, groups: CFTable) -> Ids:
        """Each entry's group, or their number if its cluster is nearer or it is out of reach."""
        if not (k := len(groups)):
            return np.zeros(len(entries), np.int32)
        best, _, gaps_sq = two_nearest(groups.mean, entries.table, self._threads)
        spreads_sq = gaps_sq + entries.radius**2
        is_member = _left_out(spreads_sq, groups.weight[best]) < rivals_sq
        is_member &= spreads_sq <= self._reaches_sq(groups.radius)[best]
        # Again by the median, since a group may have begun with some noise around it.
        labels = np.where(is_member, best, k)
        medians = np.sqrt(quantiles_by_label(spreads_sq, entries.weight, labels, k + 1, 0.5))
        is_member &= spreads_sq <= self._reaches_sq(medians)[labels]
        return np.where(is_member, best, k).astype(np.int32)

    def _reaches_sq(self, radii: Floats) -> Floats:
        return (self._reach * np.maximum(radii, self._least_radius)) ** 2

    def _earlier_rows(self, earlier: Earlier, groups: CFTable) -> Floats:
        """How many of them each group would take."""
        return np.max([self._taken(features, groups) for features in earlier], axis=0)

    def _taken(self, earlier: CFTable, groups: CFTable) -> Floats:
        best, _, gaps_sq = two_nearest(groups.mean, earlier.table, self._threads)
        near = np.flatnonzero(gaps_sq <= self._reaches_sq(groups.radius)[best])
        entries, best = earlier[near], best[near]
        hosts, _, rivals_sq = two_nearest(self._known.mean, entries.table, self._threads)
        rivals_sq = _left_out(rivals_sq + entries.radius**2, self._known.weight[hosts])
        is_taken = gaps_sq[near] + entries.radius**2 < rivals_sq
        return np.bincount(best, entries.weight * is_taken, len(groups)).astype(np.float64)

    def _merged(
        self, groups: CFTable, prior: CFTable, radius: float = 0
    ) -> tuple[CFTable, CFTable]:
        """Drop the empty groups, and join those that are not apart, or fit in one `radius`."""
        groups, prior = groups[groups.weight > 1], prior[groups.weight > 1]
        while (k := len(groups)) > 1:
            best, second, _ = two_nearest(groups.mean, groups.table)
            own = np.arange(k, dtype=np.int32)
            other = np.where(best == own, second, best)
            noise_sq = groups.radius**2 / (groups.weight - 1)  # of a mean
            gaps_sq = distances_sq(groups, other, groups) - noise_sq - noise_sq[other]
            # Two groups are apart beyond each other's reach, or nearly as far as close clusters.
            apart_sq = np.minimum(self._reaches_sq(groups.radius), self._close_sq)
            is_close = gaps_sq < np.maximum(apart_sq, apart_sq[other])
            joins = (is_close | (summed(groups, groups[other]).radius < radius)) & (
                other[other] == own
            )
            if not joins.any():
                break
            firsts = np.where(joins, np.minimum(own, other), own)
            labels = np.unique(firsts, return_inverse=True)[1].astype(np.int32)
            k = int(labels.max()) + 1
            groups, prior = pooled(groups, labels, k), pooled(prior, labels, k)
        return groups, prior


def summed(one: CFTable, other: CFTable) -> CFTable:
    """The sum of the two features at each position."""
    return pooled(one.joined(other), np.tile(np.arange(len(one), dtype=np.int32), 2), len(one))


def reweighted(features: CFTable, weights: Floats) -> CFTable:
    """The same means and radii, with other weights."""
    return CFTable.of(features.mean, weights, weights * features.radius**2)


def _left_out(distances_sq: Floats, n_rows: Floats) -> Floats:
    """The squared distances of rows from what their means would be without them."""
    return distances_sq * (n_rows / np.maximum(n_rows - 1, 1e-9)) ** 2
