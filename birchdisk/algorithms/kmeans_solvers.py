"""Solving k-means for many k, each from the solution for a nearby one."""

import math
from collections.abc import Callable

from birchdisk.algorithms.kmeans import KMeans, Solution, pooled
from birchdisk.algorithms.split_merge import merge_cheapest
from birchdisk.data.arrays import Floats, Ids
from birchdisk.data.cf_table import CFTable
from birchdisk.system.threads import ThreadPool

# With so few features for each cluster, Ward's method gives better centers than k-means++ does, and
# sooner. It stands in for a search whose effort would not last for so many steps of k-means.
_MOST_MERGED, _LEAST_STEPS = 12, 50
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
        one_step = len(features) * k * features.n_features
        if start is None and len(features) <= _MOST_MERGED * k and effort < _LEAST_STEPS * one_step:
            merged = merge_cheapest(features, k, 1, threads)[0]
            # A step gains little here, so the steps take at most an eighth of the effort.
            n_steps = min(int(effort / (8 * one_step)), 5)
            return kmeans.converge(merged.mean, n_steps).clusters if n_steps else merged
        first = nearest_tried(k) if start is None else kmeans.converge(start)
        # Skip the search if one trial would far exceed the effort. Polishing then gains more.
        is_costly = start is None and effort < 12 * one_step
        return kmeans.search(kmeans.resized(first, k), effort * (not is_costly), 30).clusters

    return solve_roughly, solve


def clusters_of(features: CFTable, labels: Ids) -> CFTable:
    return pooled(features, labels, labels.max() + 1)
