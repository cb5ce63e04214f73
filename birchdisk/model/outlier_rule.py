"""Which rows are outliers: those with a high score, and those that no cluster reaches."""

import math
from typing import NamedTuple

import numpy as np

from birchdisk.algorithms.neighborhoods import Neighborhoods
from birchdisk.data.arrays import Flags, Floats, Singles
from birchdisk.data.clusters import Clusters
from birchdisk.data.quantiles import quantile

NOISE_RADII = 2.5  # of a prototype, beyond which a row is in no dense region
_WIDE_QUANTILE = 0.97
_MOST_GROWTH = 1e30  # so that no power of it overflows


class OutlierRule(NamedTuple):
    neighborhoods: Neighborhoods
    score_limit: float
    reach: float  # in a cluster's `spreads`
    share: float | None = None  # if that was given; then only the score decides

    def is_high(self, scores: Singles) -> Flags:
        with np.errstate(over="ignore"):
            return scores > np.float32(self.score_limit)

    def reaches(self, clusters: Clusters, row_weight: float) -> Floats:
        """For each prototype, the distance up to which it covers a row."""
        if clusters.leaves_noise:
            return NOISE_RADII * clusters.prototypes.radii
        # The rows that a mean was fitted to lie nearer to it than the next ones will.
        n_rows = np.maximum(clusters.prototypes.sizes / row_weight, 2)
        return self.reach * spreads(clusters) * np.sqrt((n_rows + 1) / (n_rows - 1))

    def distance_limits(self, clusters: Clusters, row_weight: float) -> Floats:
        """For each prototype, the distance beyond which a row is flagged whatever its score."""
        reaches = self.reaches(clusters, row_weight)
        return reaches if self.share is None or clusters.leaves_noise else reaches + np.inf


def spreads(clusters: Clusters) -> Floats:
    """The prototypes' radii. A tight one is taken to be as wide as the wide ones."""
    points, radii, sizes, *_ = clusters.prototypes
    rounding = 1e-12 * max(points.max(), -points.min(), 1e-100)
    typical = math.sqrt(np.average(radii**2, weights=sizes))
    return np.maximum(radii, max(quantile(radii, sizes, _WIDE_QUANTILE), typical, rounding))


def normal_reach(width: int) -> float:
    """The radii that hold nearly all of a normal cloud. With more features, that is nearer 1."""
    return 1 + 3 / math.sqrt(width)


class Fence(NamedTuple):
    """Finds where the tail of the usual values ends, by a forward search (Atkinson and Riani).

    The top share `tail` of the usual values is extrapolated like a power law, to a share that is
    `n_decades` powers of ten smaller (Weissman). Any values within that limit join the usual ones,
    until there is a gap.
    """

    tail: float
    n_decades: float
    least: float = 0.0  # limit
    margin: float = 0.0  # that the limit keeps from the start of the tail

    def limit(self, values: Floats, counts: Floats, start: float = 1.0) -> float:
        """At first, the lowest share `start` of the values are the usual ones."""
        order = np.argsort(values, kind="stable")
        values, below = values[order], np.cumsum(counts[order])
        n_usual, n_within = 0, int(np.searchsorted(below, start * below[-1])) + 1
        while n_within > n_usual:
            n_usual, levels = n_within, np.array([1 - 10 * self.tail, 1 - self.tail])
            low, high = values[np.searchsorted(below, levels * below[n_usual - 1])].tolist()
            low = low or float(values[values > 0].min(initial=high))
            # A tail of few values may well be steeper than it seems.
            power = self.n_decades * (1 + 1 / max(self.tail * n_usual, 0.5))
            growth = min(high / low, _MOST_GROWTH) ** power if 0 < low < high else 1
            limit = max(high * growth, high + self.margin, self.least)
            n_within = int(np.searchsorted(values, limit, "right"))
        return limit

    def limit_of_distinct(self, values: Floats, counts: Floats, start: float) -> float:
        """A row that repeats, such as all zeros, counts once, or all the others could seem far."""
        values, first = np.unique(values, return_index=True)
        return self.limit(values, counts[first], start)
