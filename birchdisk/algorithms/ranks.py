"""Comparing a column's values with a reference, cluster by cluster, by their ranks."""

from typing import NamedTuple

import numpy as np

from birchdisk.data.arrays import Floats, Ids, Indices

# Over the root of the rows. Chance gives a larger gap once in 2,000 times.
_KUIPER_BOUND = 2.4


class Column(NamedTuple):
    values: Floats
    clusters: Ids
    counts: Floats  # how many rows each stands for


class Gap(NamedTuple):
    """The share of rows that would have to move for two samples to agree."""

    share: float
    noise: float  # what chance alone may give

    @property
    def least(self) -> float:
        """Without the noise. Independent errors add up by their squares."""
        return max(self.share**2 - self.noise**2, 0.0) ** 0.5

    @property
    def most(self) -> float:
        return min(self.share + self.noise, 1.0)


class Ranking:
    """Ranks new values among a reference's, within their own clusters.

    The ranks are conformal p-values. So they are uniform whatever the mix of clusters, if each
    cluster's new values are like those of the reference.
    """

    def __init__(self, reference: Column) -> None:
        self._clusters, self._counts = reference.clusters, reference.counts
        self._levels, places = np.unique(reference.values, return_inverse=True)
        keys = self._keys(reference.clusters, places)
        order = np.argsort(keys)
        self._sorted, self._running = keys[order], np.r_[0, np.cumsum(reference.counts[order])]

    def gap(self, new: Column) -> Gap:
        """Kuiper's distance of the ranks from uniform."""
        if not (len(new.values) and len(self._counts)):
            return Gap(0.0, 1.0)
        order = np.argsort(new.values)  # which makes the searches quick
        values, clusters, counts = new.values[order], new.clusters[order], new.counts[order]
        k = 1 + max(clusters.max(), self._clusters.max())
        totals, squares = (np.bincount(self._clusters, self._counts**p, k) for p in (1, 2))
        one_row = np.divide(squares, totals, out=np.ones(k), where=totals > 0)[clusters]
        ends = (self._levels.searchsorted(values, side) for side in ("left", "right"))
        below, up_to = (
            self._running[self._sorted.searchsorted(self._keys(clusters, end))] for end in ends
        )
        among_ties = np.random.default_rng(0).random(len(below)) * (up_to - below + one_row)
        before = (np.cumsum(totals) - totals)[clusters]
        ranks = (below - before + among_ties) / (totals[clusters] + one_row)

        order, shares = np.argsort(ranks), counts / counts.sum()
        shortfalls = ranks[order] - np.cumsum(shares[order])
        upward, downward = (shortfalls + shares[order]).max(), -shortfalls.min()
        n_known = np.maximum(totals[clusters] / one_row, 1)  # Kish's effective number
        variance = shares @ (shares + np.bincount(clusters, shares)[clusters] / n_known)
        return Gap(float(upward + downward), _KUIPER_BOUND * variance**0.5)

    def _keys(self, clusters: Ids, places: Indices) -> Indices:
        """Integers that sort by cluster, and then by value."""
        return clusters.astype(np.int64) * (len(self._levels) + 1) + places
