"""Correcting a cluster's radius for trimmed tails and repeated rows."""

import numpy as np

from birchdisk.algorithms.kmeans import pooled
from birchdisk.data.arrays import Floats
from birchdisk.data.cf_table import CFTable
from birchdisk.model.outlier_rule import normal_reach
from birchdisk.search import two_nearest
from birchdisk.system.threads import ThreadPool

_REWEIGHTING_STEPS = 3  # each lets a cluster's radius grow by the tail that the last took in
# A feature is one repeated row if its radius is below this part of its cluster's.
_REPEAT_RADIUS = 0.25
_MIN_SHARE = 0.01  # of all the weight; a lighter repeat is not looked for
_STRAY_SHARE = 0.001  # of its cluster; fewer rows beside a repeat are only strays


def with_tails(clusters: CFTable, outliers: CFTable, threads: ThreadPool) -> CFTable:
    """The clusters with those of the summary's outliers that lie within their limits."""
    if not len(outliers):
        return clusters
    k, whole = len(clusters), clusters
    nearest, _, distance_sq = two_nearest(clusters.mean, outliers.table, threads)
    distances = np.sqrt(distance_sq + outliers.radius**2)
    for _ in range(_REWEIGHTING_STEPS):
        within = distances <= normal_reach(clusters.n_features) * whole.radius[nearest]
        labels = np.concatenate([np.arange(k, dtype=np.int32), nearest[within]])
        whole = pooled(clusters.joined(outliers[within]), labels, k)
    return whole


def radii_without_repeats(clusters: CFTable, features: CFTable) -> Floats:
    """The radii. A cluster that is mostly one row, such as all zeros, has that of its others."""
    radii = clusters.radius
    heavy = features[features.weight > _MIN_SHARE * features.weight.sum()].in_rows()
    if len(heavy):
        own = two_nearest(clusters.mean, heavy.table).best
        # The tree may hold one row in several entries.
        repeated = heavy.weight * (heavy.radius < _REPEAT_RADIUS * radii[own])
        others = 1 - np.bincount(own, repeated, len(clusters)) / np.maximum(clusters.weight, 1e-300)
        mostly_repeats = (others > _STRAY_SHARE) & (others < 0.5)
        radii[mostly_repeats] /= np.sqrt(others[mostly_repeats])
    return radii
