"""Communities of linked entries, by the Leiden method (Traag, Waltman and van Eck).

Its resolution decides their number, so it is searched: for a given k, or else for the best score.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from birchdisk.algorithms.kmeans import pooled
from birchdisk.data.arrays import Ids
from birchdisk.data.cf_table import CFTable
from birchdisk.data.links import Links
from birchdisk.search import two_nearest
from birchdisk.system.threads import ThreadPool

_RESOLUTIONS = 2.0 ** np.arange(-6, 5, 2)  # from a few broad communities to a few hundred
_REFINING_FACTORS = (2, 2**0.5)
_N_RUNS = 2  # at the resolution that is chosen
_BISECTIONS, _THOROUGH_ITERATIONS = 12, 3
_N_FINER = 3  # resolutions above the one that gives k, whose communities are merged down to k
_UNMERGED_CREDIT = 0.1  # they must score this much more, as merging is cruder than Leiden's search
_AT_ONCE = 2  # runs, each of which holds a few copies of the graph


class Cut(NamedTuple):
    labels: Ids
    resolution: float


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
        # An entry with no link, as near no sampled row, goes with the nearest one that has some.
        self._hosts, is_linked = np.arange(n), np.diff(self._bounds) > 0
        if is_linked.any() and not is_linked.all():
            nearest = two_nearest(entries.mean[is_linked], entries.table[~is_linked]).best
            self._hosts[~is_linked] = np.flatnonzero(is_linked)[nearest]

    def at(self, resolution: float, run: int = 0) -> Ids:
        """The community of each entry."""
        return self._leiden(resolution, run, _THOROUGH_ITERATIONS)

    def tried(self, score: Callable[[Ids], float]) -> list[tuple[float, Cut]]:
        """Quick cuts with their scores: over all resolutions, and then around the best one."""

        def scored(resolutions: list[float]) -> list[tuple[float, Cut]]:
            runs = self._runs([partial(self._leiden, one) for one in resolutions])
            cuts = map(Cut, runs, resolutions)
            return [(score(cut.labels), cut) for cut in cuts if cut.labels.any()]

        if not (found := scored(_RESOLUTIONS.tolist())):
            return [(0.0, Cut(np.zeros(self._n, np.int32), 1.0))]
        for factor in _REFINING_FACTORS:
            best = max(found, key=lambda one: one[0])[1].resolution
            found += scored([best / factor, best * factor])
        return found

    def improved(self, cut: Cut, score: Callable[[Ids], float]) -> Cut:
        """The best of this cut and of a few thorough ones at its resolution."""
        runs = self._runs([partial(self.at, cut.resolution, run) for run in range(_N_RUNS)])
        return cut._replace(labels=max([*runs, cut.labels], key=score))

    def exactly(self, k: int, score: Callable[[Ids], float]) -> Cut:
        """k communities, or as many as there are entries."""
        low, high = 1 / self._n, float(self._n) ** 2
        finer = np.arange(self._n, dtype=np.int32)
        for _ in range(_BISECTIONS):
            labels = self._leiden(middle := math.sqrt(low * high))
            if labels.max() + 1 < k:
                low = middle
                continue
            finer, high = labels, middle
            if labels.max() + 1 == k:
                break
        # A few knots of duplicates may be all but one of those k, so finer cuts are tried too.
        above = _RESOLUTIONS[2 * high < _RESOLUTIONS][:_N_FINER].tolist()
        resolutions = [*[high] * _N_RUNS, 2 * high, *above]
        runs = self._runs([partial(self.at, one, run) for run, one in enumerate(resolutions)])
        cuts = [
            Cut(self._merged(labels, k, resolution), resolution)
            for labels, resolution in zip([finer, *runs], [high, *resolutions], strict=True)
            if labels is finer or labels.max() + 1 >= k
        ]

        def credited(cut: Cut) -> float:
            own = score(cut.labels)
            return own + _UNMERGED_CREDIT * abs(own) * (cut.resolution == high)

        return max(cuts, key=credited)

    def _leiden(self, resolution: float, run: int = 0, iterations: int = 1) -> Ids:
        if not len(self._weights):
            return np.arange(self._n, dtype=np.int32)
        from graspologic_native import leiden_csr

        graph, seed = (self._bounds, self._ends, self._weights, self._n), (self._seed + run) % 2**63
        _, found = leiden_csr(*graph, resolution=resolution, seed=seed, iterations=iterations)
        labels = [found[entry] for entry in self._hosts.tolist()]
        return np.unique(labels, return_inverse=True)[1].astype(np.int32)

    def _runs(self, finders: Sequence[Callable[[], Ids]]) -> list[Ids]:
        found = {}

        def run(numbers: slice) -> None:
            for number in range(len(finders))[numbers]:
                found[number] = finders[number]()

        self._threads.for_each(run, [slice(first, None, _AT_ONCE) for first in range(_AT_ONCE)])
        return [found[number] for number in range(len(finders))]

    def _merged(self, labels: Ids, k: int, resolution: float) -> Ids:
        """Join the pairs that cost the least modularity, until k are left.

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
            into, is_taken = own.copy(), np.zeros(n, bool)
            # Far from k, one round makes many merges.
            for pair in np.argsort(costs, kind="stable")[: max((n - k) // 4, 1)]:
                if not is_taken[both := [first[pair], second[pair]]].any():
                    is_taken[both], into[both] = True, first[pair]
            labels = np.unique(into, return_inverse=True)[1].astype(np.int32)[labels]
        return labels
