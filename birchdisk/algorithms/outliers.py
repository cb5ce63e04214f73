"""Finding the outliers among clustering features, by their distance to neighbors.

A feature's neighborhood radius is a weighted k-nearest-neighbor distance: the radius around it
that holds the mean weight of a feature. A sparse feature's is far above the typical one.
"""

import numpy as np

from birchdisk import kernels
from birchdisk.data.arrays import Flags, Floats, Ids, Indices
from birchdisk.data.cf_table import CFTable
from birchdisk.system.threads import ONE_THREAD, ThreadPool

# The typical radius is this weighted quantile, so outliers are at most the remaining share.
_TYPICAL_QUANTILE = 0.8
# The quantile is estimated from a sample, each member of which costs a scan of the table. The
# final `flag_outliers` takes a larger sample, as far as this many multiplications allow.
_SAMPLES, _MAX_SAMPLES, _SAMPLING_EFFORT = 50, 400, 3 * 10**7
# An outlier's surroundings are this many times less dense than is typical. In many dimensions a
# clean cluster varies as much, so the radius must also be this many times the typical one.
_DENSITY_RATIO, _MIN_RADIUS_RATIO = 36, 4
# One heavy row says nothing about density, so with uneven weights a neighborhood holds several.
_HEAVY_ROWS = 4
_MIN_NEIGHBORHOOD_ROWS = 3  # in a small input a feature is one row, which has no radius
# Sparse features are no outliers if they form a separate cluster of at least this many rows.
_MIN_CLUSTER_ROWS = 12
_CLUSTER_SEARCH_EFFORT = 2 * 10**9  # in multiplications
_TRIALS_AT_ONCE = 64  # on threads, before any can spare the others
# Neighbors are sought only so many places either way, in the leaves' order. A rebuild looks at
# fewer wide features, since an entry that it spills in error comes back at the end.
_WINDOW, _MIN_WINDOW, _WINDOW_VALUES = 2048, 128, 2**15


def flag_sparse(
    features: CFTable, order: Ids, design_effect: float, threads: ThreadPool = ONE_THREAD
) -> Flags:
    """The features that lie where the data is far thinner than usual. Quick, for every rebuild.

    `order` lists those with weight, as the leaves of a tree hold them. Weights are in rows.
    """
    weight = features.weight
    held = max(weight.sum() / len(order), _HEAVY_ROWS * (design_effect - 1))
    if design_effect > 1 and held > (1 - _TYPICAL_QUANTILE) * weight.sum():
        return np.zeros(len(features), np.bool_)
    window = min(max(_WINDOW_VALUES // features.n_features, _MIN_WINDOW), _WINDOW)
    return _flag_thinner(features, order, held, weight, threads, window=window)


def flag_outliers(
    features: CFTable, n_rows: int, design_effect: float, threads: ThreadPool = ONE_THREAD
) -> Flags:
    """The features that are sparse, and form no separate cluster."""
    weight, total = features.weight, features.weight.sum()
    row = total / max(n_rows, 1)
    held = max(
        total / len(features), _HEAVY_ROWS * (design_effect - 1), _MIN_NEIGHBORHOOD_ROWS * row
    )
    # A row that repeats many times, such as all zeros, says nothing of how far apart the rest lie.
    varied = weight * ((weight < held) | (features.scatter > 0))
    if held > (1 - _TYPICAL_QUANTILE) * total or not varied.any():
        return np.zeros(len(features), np.bool_)
    n_samples = min(max(_SAMPLING_EFFORT // features.table.size, _SAMPLES), _MAX_SAMPLES)
    order = np.arange(len(features), dtype=np.int32)
    outlying = _flag_thinner(features, order, held, varied, threads, n_samples)
    if outlying.any():
        _clear_small_clusters(features, outlying, _MIN_CLUSTER_ROWS * row, threads)
    return outlying


def _flag_thinner(
    features: CFTable,
    order: Ids,
    held: float,
    reference: Floats,
    threads: ThreadPool = ONE_THREAD,
    n_samples: int = _SAMPLES,
    window: int = _WINDOW,
) -> Flags:
    """Flag those of `order` that need a far larger radius than is typical to hold weight `held`.

    What is typical comes from a sample of the features, with `reference` as their weights.
    """
    table, sampled = features.table, systematic_sample(reference, n_samples)
    radii_sq, sparse = np.empty(n_samples), np.zeros(len(table), np.bool_)

    def measure(run: slice) -> None:
        scratch = np.empty(len(table))
        radii_sq[run] = [
            kernels.density.neighborhood_sq(table, i, held, scratch) for i in sampled[run]
        ]

    def flag(run: slice) -> None:
        given = window, held, limit_sq, sparse
        kernels.density.flag_sparse(table, order, run.start, run.stop, *given)

    threads.for_slices(measure, n_samples, _scan_work(features))
    ratio_sq = max(_DENSITY_RATIO ** (2 / features.n_features), _MIN_RADIUS_RATIO**2)
    limit_sq = np.sort(radii_sq)[int(_TYPICAL_QUANTILE * n_samples)] * ratio_sq
    if limit_sq > 0:
        threads.for_slices(flag, len(order), window * (features.n_features + 16))
    return sparse


def _scan_work(features: CFTable) -> int:
    """What measuring all the features from one costs, in multiplications."""
    return len(features) * (features.n_features + 20)


def _clear_small_clusters(
    features: CFTable, outlying: Flags, least: float, threads: ThreadPool
) -> None:
    """Unflag the features that form a separate cluster with a weight of at least `least`."""
    most, n_trials = features.weight.sum() / 2, _CLUSTER_SEARCH_EFFORT // _scan_work(features)
    starts = np.unique(systematic_sample(features.weight * outlying, min(max(n_trials, 50), 1000)))
    clusters: dict[int, Flags] = {}

    def try_each(run: slice) -> None:
        distances_sq = np.empty(len(features))
        for i in tried[run]:
            bins = np.zeros((2, kernels.density.N_BINS))
            margin_sq = kernels.density.small_cluster_sq(
                features.table, i, least, most, distances_sq, bins
            )
            if margin_sq >= 0:
                clusters[i] = distances_sq <= margin_sq

    while len(starts := starts[outlying[starts]]):
        tried, starts = starts[:_TRIALS_AT_ONCE], starts[_TRIALS_AT_ONCE:]
        threads.for_slices(try_each, len(tried), _scan_work(features))
        for i in sorted(clusters):
            if outlying[i]:
                outlying[clusters[i]] = False
        clusters.clear()


def systematic_sample(weight: Floats, n: int) -> Indices:
    """Draw n positions in proportion to their weight, spread evenly over it."""
    running = np.cumsum(weight)
    return np.searchsorted(running, (np.arange(n) + 0.5) * (running[-1] / n))
