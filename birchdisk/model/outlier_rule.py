"""Which rows are outliers: those with a high score, and those that no cluster reaches."""

import math
from typing import NamedTuple

import numpy as np

from birchdisk.algorithms.neighborhoods import Neighborhoods
from birchdisk.data.arrays import Flags, Floats, Singles
from birchdisk.data.quantiles import quantile
from birchdisk.model.clusters import Clusters

_WIDE_QUANTILE = 0.97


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
        if clusters.leaves_noise:  # which may be most of the sample, and so cannot set the reach
            return normal_reach(clusters.centers.shape[1]) * clusters.prototypes.radii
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
