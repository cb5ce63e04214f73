"""What the agglomerative methods share. They differ only in the cost of a merge."""

import math
from typing import ClassVar

import numpy as np

from birchdisk import kernels
from birchdisk.algorithms.agglomeration import Dendrogram
from birchdisk.algorithms.condense import condensed
from birchdisk.algorithms.kmeans import distances_sq
from birchdisk.algorithms.kmeans_solvers import clusters_of
from birchdisk.data.cf_table import CFTable
from birchdisk.methods.round import RoundMethod, Search, Solved
from birchdisk.search import two_nearest
from birchdisk.system.threads import ThreadPool

_EFFORT = 1e10  # in multiplications; about 10 s


class Linkage(RoundMethod):
    measure: ClassVar[str]  # the cost of a merge, as `kernels.features.MEASURES` names it

    def _dendrogram(self, features: CFTable) -> Dendrogram:
        return Dendrogram(features, kernels.features.MEASURES[self.measure])

    @property
    def _most_features(self) -> int:
        return math.isqrt(int(_EFFORT / (self.width + 8)))

    def k_clusters(self, features: CFTable, k: int, threads: ThreadPool, search: Search) -> CFTable:
        fewer = condensed(features, max(self._most_features, 2 * k))
        return clusters_of(fewer, self._dendrogram(fewer).cut_to(k))

    def _solve(self, features: CFTable, threads: ThreadPool, search: Search) -> Solved:
        if (diameter := self.options.max_diameter) is None:
            return super()._solve(features, threads, search)
        clusters, notes = self._within(features, diameter, threads), []
        if n_wide := np.count_nonzero(clusters.diameter > diameter * (1 + 1e-9)):
            notes.append(
                f"{n_wide:,} clusters are single leaf entries wider than --max-diameter. "
                "birchdisk cluster --max-diameter, without --tree-memory, keeps within it."
            )
        return Solved(clusters, features[:0], notes)

    def _within(self, features: CFTable, diameter: float, threads: ThreadPool) -> CFTable:
        """Clusters of a diameter of at most `diameter`."""
        alone = features[:0]
        if len(features) > self._most_features:
            # Agglomeration takes quadratic time, so spare it the entries that are near no other.
            neighbor = two_nearest(features.mean, features.table, threads).second
            is_near = distances_sq(features, neighbor, features) <= diameter**2
            if not is_near.any():
                return features
            features, alone = features[is_near], features[~is_near]
        return clusters_of(features, self._dendrogram(features).cut_at(diameter)).joined(alone)
