"""Solving k-means for a table of features: the choice of a start, and the search from it."""

import numpy as np

from birchdisk.algorithms.kmeans import KMeans, pooled
from birchdisk.algorithms.merging import merge_cheapest
from birchdisk.data.arrays import Floats, Ids
from birchdisk.data.cf_table import CFTable
from birchdisk.data.projection import principal_axes
from birchdisk.system.blas import one_blas_thread
from birchdisk.system.threads import ThreadPool

# With up to so many features for each cluster, Ward's method gives better centers than k-means++.
MAX_MERGED = 16
# In steps of k-means: one trial of the local search, and enough trials to gain on Ward's centers.
_TRIAL_STEPS, _STEPS_TO_BEAT_WARD = 12, 50
# The search ends after k / 2 failed trials in a row, but within these limits.
_PATIENCE = 12, 30
# Among very wide features, one is about as far from any other as twice its own cluster's spread. A
# center that starts on it then keeps only it, and a step costs so much that the search gets a few.
# So the search runs along their principal axes, which hold the centers (Drineas et al., 2004).
# It takes the fewest axes that k centers can span, if those are few beside the features.
_AXIS_COUNTS, _FEATURES_PER_AXIS = (32, 128), 16


def solve_kmeans(
    features: CFTable, k: int, seed: int, threads: ThreadPool, start: Floats | None, effort: float
) -> CFTable:
    """`effort` is the multiplications that the local search may spend."""
    enough = [n for n in _AXIS_COUNTS if k <= n <= features.n_features / _FEATURES_PER_AXIS]
    if start is not None or not enough:
        return _solve_directly(features, k, seed, threads, start, effort)
    projected = _principal_components(features, enough[0], seed)
    centers = _solve_directly(projected, k, seed, threads, None, effort).mean
    labels = KMeans(projected, seed, threads).converge(centers, steps=1).labels
    return KMeans(features, seed, threads).converge(clusters_of(features, labels).mean).clusters


def _principal_components(features: CFTable, n_axes: int, seed: int) -> CFTable:
    """The features along their principal axes, with no copy of their table on the way."""
    means, shares = features.mean, features.weight / features.weight.sum()
    origin = shares @ means

    def times_scatter(basis: Floats) -> Floats:
        points = (means @ basis - origin @ basis) * shares[:, None]
        points /= np.abs(points).max() or 1
        return means.T @ points - np.outer(origin, points.sum(axis=0))

    with one_blas_thread():
        axes = principal_axes(times_scatter, features.n_features, n_axes, seed, n_steps=2)
        return CFTable.of(means @ axes - origin @ axes, features.weight, features.scatter)


def _solve_directly(
    features: CFTable, k: int, seed: int, threads: ThreadPool, start: Floats | None, effort: float
) -> CFTable:
    kmeans = KMeans(features, seed, threads)
    # The search is skipped if its effort is too little. Polishing then gains more.
    n_steps = effort / (len(features) * k * features.n_features)
    if start is not None:
        first, searches = kmeans.converge(start), True
    elif len(features) > MAX_MERGED * k:
        first, searches = kmeans.single(), n_steps >= _TRIAL_STEPS
    else:
        merged = merge_cheapest(features, k, 1, threads)[0]
        first = kmeans.converge(merged.mean, min(1 + int(n_steps / _TRIAL_STEPS), 5))
        if not (searches := n_steps >= _STEPS_TO_BEAT_WARD):
            return kmeans.resized(first, k).clusters
    patience = min(max(k // 2, _PATIENCE[0]), _PATIENCE[1])
    return kmeans.search(kmeans.resized(first, k), effort * searches, patience).clusters


def clusters_of(features: CFTable, labels: Ids) -> CFTable:
    return pooled(features, labels, labels.max() + 1)
