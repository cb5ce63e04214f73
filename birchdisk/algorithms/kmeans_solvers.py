"""Solving k-means for many k, each from the solution for a nearby one."""

import math
from collections.abc import Callable

from birchdisk.algorithms.kmeans import KMeans, Solution, pooled
from birchdisk.algorithms.split_merge import merge_cheapest
from birchdisk.data.arrays import Floats, Ids
from birchdisk.data.cf_table import CFTable
from birchdisk.system.threads import ThreadPool

# With up to so many features for each cluster, Ward's method gives better centers than k-means++.
_MOST_MERGED = 16
# In steps of k-means: one trial of the local search, and enough trials to gain on Ward's centers.
_TRIAL_STEPS, _STEPS_TO_BEAT_WARD = 12, 50
_ROUGH_EFFORT = 2.5e9  # multiplications for each k that is tried; with fewer, k is often misjudged


def kmeans_solvers(
    features: CFTable, seed: int, threads: ThreadPool, start: Floats | None, effort: float
) -> tuple[Callable[[int], CFTable], Callable[[int], CFTable]]:
    """A quick solver, for trying many k, and a thorough one. Each starts from a nearby k.

    `effort` is the multiplications that the thorough one may spend on its local search.
    """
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
