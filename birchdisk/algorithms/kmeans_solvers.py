"""Solving k-means for many k, each from the solution for a nearby one."""

import math
from collections.abc import Callable
from functools import cache, partial

import numpy as np

from birchdisk.algorithms.kmeans import KMeans, Solution, pooled
from birchdisk.algorithms.split_merge import merge_cheapest
from birchdisk.data.arrays import Floats, Ids
from birchdisk.data.cf_table import CFTable
from birchdisk.data.projection import principal_axes
from birchdisk.system.blas import one_blas_thread
from birchdisk.system.threads import ThreadPool

# With up to so many features for each cluster, Ward's method gives better centers than k-means++.
_MOST_MERGED = 16
# In steps of k-means: one trial of the local search, and enough trials to gain on Ward's centers.
_TRIAL_STEPS, _STEPS_TO_BEAT_WARD = 12, 50
_ROUGH_EFFORT = 2.5e9  # multiplications for each k that is tried; with fewer, k is often misjudged
# Among very wide features, one is about as far from any other as twice its own cluster's spread. A
# center that starts on it then keeps only it, and a step costs so much that the search gets a few.
# So the search runs along their principal axes, which hold the centers (Drineas et al., 2004).
_MOST_DIRECT_FEATURES, _N_AXES = 4096, 32

Solver = Callable[[int], CFTable]


def kmeans_solvers(
    features: CFTable, seed: int, threads: ThreadPool, start: Floats | None, effort: float
) -> tuple[Solver, Solver]:
    """A quick solver, for trying many k, and a thorough one. Each starts from a nearby k.

    `effort` is the multiplications that the thorough one may spend on its local search.
    """
    solve_roughly, solve = _direct_solvers(features, seed, threads, start, effort)
    if start is not None or features.n_features <= _MOST_DIRECT_FEATURES:
        return solve_roughly, solve

    @cache
    def along_axes() -> tuple[CFTable, Solver, Solver]:
        projected = _principal_components(features, seed)
        return projected, *_direct_solvers(projected, seed, threads, None, effort)

    def lifted(k: int, is_thorough: bool) -> CFTable:
        if k > _N_AXES:  # k centers span k - 1 directions
            return solve(k) if is_thorough else solve_roughly(k)
        projected, rough, thorough = along_axes()
        centers = (thorough if is_thorough else rough)(k).mean
        labels = KMeans(projected, seed, threads).converge(centers, steps=1).labels
        centers = clusters_of(features, labels).mean
        return KMeans(features, seed, threads).converge(centers, 30 if is_thorough else 1).clusters

    return partial(lifted, is_thorough=False), partial(lifted, is_thorough=True)


def _principal_components(features: CFTable, seed: int) -> CFTable:
    """The features along their principal axes, with no copy of their table on the way."""
    means, shares = features.mean, features.weight / features.weight.sum()
    origin = shares @ means

    def times_scatter(basis: Floats) -> Floats:
        points = (means @ basis - origin @ basis) * shares[:, None]
        points /= np.abs(points).max() or 1
        return means.T @ points - np.outer(origin, points.sum(axis=0))

    with one_blas_thread():
        axes = principal_axes(times_scatter, features.n_features, _N_AXES, seed, n_steps=2)
        return CFTable.of(means @ axes - origin @ axes, features.weight, features.scatter)


def _direct_solvers(
    features: CFTable, seed: int, threads: ThreadPool, start: Floats | None, effort: float
) -> tuple[Solver, Solver]:
    kmeans = KMeans(features, seed, threads)
    # Only labels are kept, since the centers of every k tried would outweigh the summary.
    tried: dict[int, Ids] = {}

    def nearest_tried(k: int) -> Solution:
        if not tried:
            return kmeans.single()
        labels = tried[min(tried, key=lambda other: abs(math.log(other / k)))]
        return kmeans.converge(clusters_of(features, labels).mean, steps=1)

    def solve_roughly(k: int) -> CFTable:
        solution = kmeans.search(kmeans.resized(nearest_tried(k), k), _ROUGH_EFFORT, 3)
        tried[k] = solution.labels
        return solution.clusters

    def solve(k: int) -> CFTable:
        # The search is skipped if its effort is too little. Polishing then gains more.
        n_steps = effort / (len(features) * k * features.n_features)
        if start is not None:
            first, searches = kmeans.converge(start), True
        elif tried or len(features) > _MOST_MERGED * k:
            first, searches = nearest_tried(k), n_steps >= _TRIAL_STEPS
        else:
            merged = merge_cheapest(features, k, 1, threads)[0]
            first = kmeans.converge(merged.mean, min(1 + int(n_steps / _TRIAL_STEPS), 5))
            if not (searches := n_steps >= _STEPS_TO_BEAT_WARD):
                return kmeans.resized(first, k).clusters
        return kmeans.search(kmeans.resized(first, k), effort * searches, 30).clusters

    return solve_roughly, solve


def clusters_of(features: CFTable, labels: Ids) -> CFTable:
    return pooled(features, labels, labels.max() + 1)
