"""Communities of linked entries, by the Leiden method (Traag, Waltman and van Eck).

Its resolution decides their number, so it is searched: for a given k, or else for the best score.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from birchdisk.algorithms.kmeans import pooled
from birchdisk.algorithms.leiden import contracted, graph_of, leiden, renumbered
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


class Cut(NamedTuple):
    labels: Ids
    resolution: float


class Communities:
    def __init__(self, entries: CFTable, links: Links, seed: int, threads: ThreadPool) -> None:
        self._entries, self._graph = entries, graph_of(links)
        self._seed, self._threads = seed, threads
        # An entry with no link, as near no sampled row, goes with the nearest one that has some.
        self._hosts, is_linked = np.arange(len(entries)), self._graph.volumes > 0
        if is_linked.any() and not is_linked.all():
            nearest = two_nearest(entries.mean[is_linked], entries.table[~is_linked]).best
            self._hosts[~is_linked] = np.flatnonzero(is_linked)[nearest]

    def at(self, resolution: float, run: int = 0, iterations: int = _THOROUGH_ITERATIONS) -> Ids:
        """The community of each entry."""
        labels = np.arange(len(self._entries), dtype=np.int32)
        random = np.random.default_rng([self._seed, run])
        for _ in range(iterations):
            labels = leiden(self._graph, resolution, labels, random)
        return renumbered(labels[self._hosts])

    def tried(self, score: Callable[[Ids], float]) -> list[tuple[float, Cut]]:
        """Cuts with their scores: quick ones at all resolutions, and more around the best one."""

        def scored(run: tuple[float, int, int]) -> tuple[float, Cut]:
            return score(labels := self.at(*run)), Cut(labels, run[0])

        def divided(runs: list[tuple[float, int, int]]) -> list[tuple[float, Cut]]:
            return [one for one in self._threads.map(scored, runs) if one[1].labels.any()]

        if not (found := divided([(one, 0, 1) for one in _RESOLUTIONS.tolist()])):
            return [(0.0, Cut(np.zeros(len(self._entries), np.int32), 1.0))]
        for factor in _REFINING_FACTORS:
            # Many resolutions may give the same few communities. Only beyond them is more to find.
            last = max(found, key=lambda one: one[0])[1].labels.max()
            best = max(cut.resolution for _, cut in found if cut.labels.max() == last)
            found += divided([(best / factor, 0, 1), (best * factor, 0, 1)])
        best = max(found, key=lambda one: one[0])[1].resolution
        return found + divided([(best, 1 + run, _THOROUGH_ITERATIONS) for run in range(_N_RUNS)])

    def cuts_into(self, k: int) -> list[Cut]:
        """Ways to get k communities, or as many as there are entries. Later ones merge more."""
        n = len(self._entries)
        low, high, finer = 1 / n, float(n) ** 2, np.arange(n, dtype=np.int32)
        for _ in range(_BISECTIONS):
            labels = self.at(middle := math.sqrt(low * high), iterations=1)
            if labels.max() + 1 < k:
                low = middle
                continue
            finer, high = labels, middle
            if labels.max() + 1 == k:
                break
        # Groups of near-duplicates may be all but one of those k, so finer cuts are tried too.
        above = _RESOLUTIONS[2 * high < _RESOLUTIONS][:_N_FINER].tolist()
        resolutions = [*[high] * _N_RUNS, 2 * high, *above]
        runs = self._threads.map(
            lambda run: self.at(resolutions[run], run), range(len(resolutions))
        )
        return [
            Cut(self._merged(labels, k, resolution), resolution)
            for labels, resolution in zip([finer, *runs], [high, *resolutions], strict=True)
            if labels is finer or labels.max() + 1 >= k
        ]

    def _merged(self, labels: Ids, k: int, resolution: float) -> Ids:
        """Join the pairs that cost the least modularity, until k are left.

        A community with no link to another can join the one with the nearest mean.
        """
        graph, clusters = contracted(self._graph, labels), self._entries
        parts = labels
        while (n := len(graph.volumes)) > k:
            clusters, own = pooled(clusters, parts, n), np.arange(n, dtype=np.int32)
            found = two_nearest(clusters.mean, clusters.table)
            starts = own.repeat(np.diff(graph.bounds))
            once = np.flatnonzero(starts < graph.ends[: len(starts)])
            first = np.r_[starts[once], own]
            second = np.r_[graph.ends[once], np.where(found.best == own, found.second, found.best)]
            costs = resolution * graph.volumes[first] * graph.volumes[second]
            costs = costs / (graph.volumes.sum() or 1) - np.r_[graph.weights[once], np.zeros(n)]
            into, is_taken = own.copy(), np.zeros(n, bool)
            # Far from k, one round makes many merges.
            for pair in np.argsort(costs, kind="stable")[: max((n - k) // 4, 1)]:
                if not is_taken[both := [first[pair], second[pair]]].any():
                    is_taken[both], into[both] = True, first[pair]
            parts = renumbered(into)
            graph, labels = contracted(graph, parts), parts[labels]
        return labels
