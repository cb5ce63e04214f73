"""Comparing a column's values with a reference, cluster by cluster, by their ranks."""

from typing import NamedTuple

import numpy as np

from birchdisk.data.arrays import Floats, Ids

# Over the root of the rows. Chance gives a larger gap once in 2,000 times.
_KUIPER_BOUND = 2.4


class Column(NamedTuple):
    values: Floats
    clusters: Ids
    counts: Floats  # how many rows each stands for

    @property
    def keys(self) -> np.ndarray:
        """Complex numbers, which sort by their real part first: by cluster, and then by value."""
        return self.clusters + 1j * self.values

    def sorted(self) -> "Column":
        """Order it by its keys. That is quick if it is in order already."""
        order = np.argsort(self.keys, kind="stable")
        return Column(self.values[order], self.clusters[order], self.counts[order])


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


def gap(new: Column, reference: Column) -> Gap:
    """Kuiper's distance from uniform of the new values' ranks within their own clusters.

    The ranks are conformal p-values. So they are uniform whatever the mix of clusters, if each
    cluster's new values are like those of the reference.
    """
    if not (len(new.values) and len(reference.values)):
        return Gap(0.0, 1.0)
    k = 1 + max(new.clusters.max(), reference.clusters.max())
    totals, squares = (np.bincount(reference.clusters, reference.counts**p, k) for p in (1, 2))
    one_row = np.divide(squares, totals, out=np.ones(k), where=totals > 0)[new.clusters]
    reference = reference.sorted()
    keys, running = reference.keys, np.r_[0, np.cumsum(reference.counts)]
    below, up_to = (running[keys.searchsorted(new.keys, side)] for side in ("left", "right"))
    among_ties = np.random.default_rng(0).random(len(below)) * (up_to - below + one_row)
    before = (np.cumsum(totals) - totals)[new.clusters]
    ranks = (below - before + among_ties) / (totals[new.clusters] + one_row)

    order, shares = np.argsort(ranks), new.counts / new.counts.sum()
    shortfalls = ranks[order] - np.cumsum(shares[order])
    upward, downward = (shortfalls + shares[order]).max(), -shortfalls.min()
    n_known = np.maximum(totals[new.clusters] / one_row, 1)  # Kish's effective number
    variance = shares @ (shares + np.bincount(new.clusters, shares)[new.clusters] / n_known)
    return Gap(float(upward + downward), _KUIPER_BOUND * variance**0.5)
