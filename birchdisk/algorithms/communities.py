"""Communities of linked entries, by the Leiden method (Traag, Waltman and van Eck).

Its resolution decides their number, so it is searched: for a given k, or else for stability.
"""

import math
from collections.abc import Callable, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from birchdisk.algorithms.kmeans import pooled
from birchdisk.data.arrays import Flags, Floats, Ids
from birchdisk.data.cf_table import CFTable
from birchdisk.data.links import Links
from birchdisk.search import two_nearest
from birchdisk.system.threads import ThreadPool

_RESOLUTIONS = 2 ** np.arange(-2, 4.25, 0.5)  # from a few broad communities to a few hundred
_N_RUNS = 4  # at each of them
_SCORE_ERROR = 0.015  # about the standard error of their mean agreement
# Normal clouds of 8 features or more score up to 0.63, and real topics from 0.72.
LEAST_STABILITY = 0.67
_BISECTIONS, _THOROUGH_ITERATIONS = 12, 3
_TINY_SHARE = 0.1  # of the entries of an average one of the k largest communities
_AT_ONCE = 2  # runs, each of which holds a few copies of the graph


class Cut(NamedTuple):
    labels: Ids
    resolution: float


class Stability(NamedTuple):
    resolution: float
    k: int
    score: float


class Communities:
    def __init__(self, entries: CFTable, links: Links, seed: int, threads: ThreadPool) -> None:
        self._seed, self._threads, self._n = seed, threads, len(links.ends)
        self._entries = entries
        is_link, n = links.strengths > 0, self._n
        starts, ends = np.nonzero(is_link)[0], links.ends[is_link].astype(np.int64)
        keys, places = np.unique(np.r_[starts * n + ends, ends * n + starts], return_inverse=True)
        strengths = np.zeros(len(keys))
        np.maximum.at(strengths, places, np.tile(links.strengths[is_link], 2))
        # The root evens the variance of a count, so that no knot of near-duplicates dominates.
        self._weights = np.sqrt(strengths / (strengths.mean() if len(keys) else 1))
        self._starts, self._ends = (side.astype(np.int32) for side in np.divmod(keys, n))
        self._bounds = np.searchsorted(self._starts, np.arange(n + 1))
        reverse = np.searchsorted(keys, self._ends.astype(np.int64) * n + self._starts)
        self._first_of_pair = np.minimum(reverse, np.arange(len(keys)))  # of a link and its reverse
        # An entry with no link, as near no sampled row, goes with the nearest one that has some.
        self._hosts, is_linked = np.arange(n), np.diff(self._bounds) > 0
        if is_linked.any() and not is_linked.all():
            nearest = two_nearest(entries.mean[is_linked], entries.table[~is_linked]).best
            self._hosts[~is_linked] = np.flatnonzero(is_linked)[nearest]

    def at(self, resolution: float, run: int = 0) -> Ids:
        """The community of each entry."""
        return self._leiden(self._weights, resolution, run, _THOROUGH_ITERATIONS)

    def most_stable(self, width: int) -> tuple[Cut, float, list[Stability]]:
        """Cut at the finest resolution whose communities best survive resampling the links.

        Also returns their score. If that is low, the cut is at the usual resolution.
        """
        # A cut through a plain cloud severs this share of the links, and so is cheap in few
        # dimensions. There, a lower resolution leaves the cloud whole.
        resolutions, curve = _RESOLUTIONS * self._n ** (-1 / width), []
        for resolution in resolutions.tolist():
            runs = self._runs(self._resampled, resolution)
            score = np.mean([_agreement(*pair) for pair in combinations(runs, 2)])
            curve.append(Stability(resolution, int(runs[0].max()) + 1, float(score)))
        # Neighboring resolutions tell of much the same communities, so they even out chance.
        scores = np.pad([point.score for point in curve], 1, "edge")
        scores = np.convolve(scores, [0.25, 0.5, 0.25], "valid")
        best = float(resolutions[scores >= scores.max() - _SCORE_ERROR][-1])
        if scores.max() < LEAST_STABILITY:
            best = float(resolutions[_RESOLUTIONS == 1][0])
        return Cut(self._best(self._runs(self.at, best), best), best), float(scores.max()), curve

    def exactly(self, k: int) -> Cut:
        """k communities, or as many as there are entries."""
        low, high = 1 / self._n, float(self._n) ** 2
        finer, resolution = np.arange(self._n, dtype=np.int32), high
        for _ in range(_BISECTIONS):
            labels = self._leiden(self._weights, middle := math.sqrt(low * high))
            # Tiny ones do not count, or a few knots of duplicates would leave the rest in one.
            n_found = np.count_nonzero(~_are_tiny(labels, k))
            if n_found < k:
                low = middle
                continue
            finer, resolution, high = labels, middle, middle
            if n_found == k:
                break
        runs = [finer, *(run for run in self._runs(self.at, resolution) if run.max() + 1 >= k)]
        merged = [self._merged(labels, k, resolution) for labels in runs]
        return Cut(self._best(merged, resolution), resolution)

    def _leiden(self, weights: Floats, resolution: float, run: int = 0, iterations: int = 1) -> Ids:
        if not len(weights):
            return np.arange(self._n, dtype=np.int32)
        from graspologic_native import leiden_csr

        graph, seed = (self._bounds, self._ends, weights, self._n), (self._seed + run) % 2**63
        _, found = leiden_csr(*graph, resolution=resolution, seed=seed, iterations=iterations)
        labels = [found[entry] for entry in self._hosts.tolist()]
        return np.unique(labels, return_inverse=True)[1].astype(np.int32)

    def _resampled(self, resolution: float, run: int) -> Ids:
        """The communities under a Bayesian bootstrap of the links (Rubin)."""
        factors = np.random.default_rng([self._seed, run]).exponential(size=len(self._weights))
        return self._leiden(self._weights * factors[self._first_of_pair], resolution, run)

    def _runs(self, find: Callable[[float, int], Ids], resolution: float) -> list[Ids]:
        found = {}

        def run(numbers: slice) -> None:
            for number in range(_N_RUNS)[numbers]:
                found[number] = find(resolution, number)

        self._threads.for_each(run, [slice(first, None, _AT_ONCE) for first in range(_AT_ONCE)])
        return [found[number] for number in range(_N_RUNS)]

    def _best(self, runs: Sequence[Ids], resolution: float) -> Ids:
        def modularity(labels: Ids) -> float:
            volumes = np.bincount(labels[self._starts], self._weights)
            chance = (volumes**2).sum() / (volumes.sum() or 1)
            is_inside = labels[self._starts] == labels[self._ends]
            return self._weights[is_inside].sum() - resolution * chance

        return max(runs, key=modularity)

    def _merged(self, labels: Ids, k: int, resolution: float) -> Ids:
        """Join the pairs that cost the least modularity, tiny ones first, until k are left.

        A community with no link to another can join the one with the nearest mean.
        """
        while (n := int(labels.max()) + 1) > k:
            clusters, own = pooled(self._entries, labels, n), np.arange(n)
            found = two_nearest(clusters.mean, clusters.table)
            nearest = np.where(found.best == own, found.second, found.best)
            starts, ends = labels[self._starts].astype(np.int64), labels[self._ends]
            volumes, crosses = np.bincount(starts, self._weights, n), starts < ends
            pairs = np.r_[starts[crosses] * n + ends[crosses], own * n + nearest]
            pairs, places = np.unique(pairs, return_inverse=True)
            between = np.bincount(places, np.r_[self._weights[crosses], np.zeros(n)])
            first, second = np.divmod(pairs, n)
            costs = resolution * volumes[first] * volumes[second] / (volumes.sum() or 1) - between
            has_no_tiny = ~(is_tiny := _are_tiny(labels, k))[first] & ~is_tiny[second]
            into, is_taken = own.copy(), np.zeros(n, bool)
            # Far from k, one round makes many merges.
            for pair in np.lexsort((costs, has_no_tiny))[: max((n - k) // 4, 1)]:
                if not is_taken[both := [first[pair], second[pair]]].any():
                    is_taken[both], into[both] = True, first[pair]
            labels = np.unique(into, return_inverse=True)[1].astype(np.int32)[labels]
        return labels


def _are_tiny(labels: Ids, k: int) -> Flags:
    sizes = np.bincount(labels)
    return sizes < _TINY_SHARE * np.sort(sizes)[-k:].mean()


def _agreement(first: Ids, second: Ids) -> float:
    """The adjusted mutual information, with chance taken from one shuffle. One community has 0."""

    def entropy(labels: np.ndarray) -> float:
        shares = np.unique(labels, return_counts=True)[1] / len(labels)
        return float(-shares @ np.log(shares))

    offsets, total = first.astype(np.int64) * len(first), entropy(first) + entropy(second)
    by_chance = entropy(offsets + np.random.default_rng(0).permutation(second))
    room = by_chance - total / 2
    return (by_chance - entropy(offsets + second)) / room if room > 1e-9 else 0.0
