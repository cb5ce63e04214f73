"""Searching for the number of clusters with the best cut silhouette."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from birchdisk.algorithms.agglomeration import Dendrogram
from birchdisk.algorithms.cut_silhouette import CutSilhouette
from birchdisk.algorithms.kmeans import KMeans
from birchdisk.algorithms.kmeans_solvers import clusters_of
from birchdisk.algorithms.merging import merge_cheapest
from birchdisk.data.arrays import Ids
from birchdisk.data.cf_table import CFTable
from birchdisk.system.threads import ONE_THREAD, ThreadPool

MAX_AUTO_CLUSTERS = 600
_GRID_RATIO = 1.4  # from one k of the first, coarse search to the next
_N_JUMPS = 3  # in Ward's costs, which that search tries too
_MAX_AGGLOMERATED = 1200  # more points are first merged among neighbors, which is quicker
_KMEANS_STEPS, _KMEANS_TOLERANCE = 5, 2e-3
_FEATURES_PER_CLUSTER = 4  # with fewer, clusters would score well by chance
_READABLE_K = 8  # of segments, for data without clusters
_MAX_REPEATED = 32  # up to so many distinct rows that all repeat are a cluster each


class Choice(NamedTuple):
    """The best division that a method has found."""

    k: int
    score: float
    structure: bool  # whether that is more than chance would give
    labels: Ids  # of the criterion's features
    curve: Sequence[dict[str, float]] = ()  # the `k` and `score` of each one that was tried

    def facts(self, k: int) -> dict[str, Any]:
        """The report's `k_choice`. `k` is the final number, with any far groups."""
        curve = sorted(self.curve, key=lambda point: point["k"])
        return {"k": k, "structure": self.structure, "criterion": "cut silhouette", "curve": curve}


def choose_k(criterion: CutSilhouette, threads: ThreadPool) -> Choice:
    """The best number of round clusters. Each try is Ward's, after a few steps of k-means."""
    features, distinct, points = criterion.features, criterion.distinct, criterion.points
    if (most := most_clusters(distinct)) == 1:
        return Choice(1, 0.0, False, np.zeros(len(features), np.int32))
    if _are_few_repeated_rows(distinct):  # no other division could be better
        return Choice(most, 1.0, True, criterion.nearest(distinct.mean))
    merged = merge_cheapest(points, _MAX_AGGLOMERATED, 1, threads)[0]
    dendrogram = Dendrogram(merged)
    curve: dict[int, dict[str, float]] = {}
    labels: dict[int, Ids] = {}

    def score(k: int) -> float:
        if k not in curve:
            start, kmeans = clusters_of(merged, dendrogram.cut_to(k)), KMeans(points, 0, ONE_THREAD)
            labels[k] = kmeans.converge(start.mean, _KMEANS_STEPS, _KMEANS_TOLERANCE).labels
            sse = float(clusters_of(features, labels[k]).scatter.sum())
            curve[k] = {"k": k, "score": criterion.score(labels[k]), "sse": sse}
        return curve[k]["score"]

    jumps = _before_jumps(dendrogram.heights[-most:])
    coarse = np.geomspace(2, most, math.ceil(math.log(most / 2, _GRID_RATIO)) + 1).round()
    grid = sorted({*coarse.astype(int).tolist(), *jumps})
    scores = threads.map(score, grid[::-1])[::-1]  # the slowest first
    peak = _refined_peak(grid, grid[int(np.argmax(scores))], score)
    # Small groups beside a large one score less than its chance cuts do, but they make a jump.
    ranked = sorted({peak, *jumps}, key=score, reverse=True)
    best = next((k for k in ranked if criterion.beats_chance(labels[k])), 0)
    k = best or readable_k(distinct)
    return Choice(k, score(k), best > 0, labels[k], list(curve.values()))


def _before_jumps(costs: list[float]) -> list[int]:
    """The values of k at the largest jumps in Ward's merge costs, where peaks tend to be."""
    jumps = np.diff(np.log(np.maximum(costs[::-1], 1e-300)))
    return (np.argsort(jumps, kind="stable")[:_N_JUMPS] + 2).tolist()


def readable_k(features: CFTable) -> int:
    """The number of segments into which data without clusters is divided."""
    return min(_READABLE_K, most_clusters(features), max(math.isqrt(len(features) // 2), 2))


def most_clusters(features: CFTable) -> int:
    if _are_few_repeated_rows(features):
        return len(features)
    few = min(len(features) - 1, max(len(features) // _FEATURES_PER_CLUSTER, 3))
    return max(min(few, MAX_AUTO_CLUSTERS), 1)


def _are_few_repeated_rows(features: CFTable) -> bool:
    """Whether each distinct row is a cluster. Many that fill a grid, as ratings do, are not."""
    if features.scatter.any() or features.weight.min() <= 1 or len(features) > _MAX_REPEATED:
        return False
    grid_size = math.prod(len(np.unique(column)) for column in features.mean.T)
    return len(features) <= _READABLE_K or 2 * len(features) < grid_size


def _refined_peak(grid: list[int], best: int, score: Callable[[int], float]) -> int:
    """A local maximum between the neighbors of `best` in the grid, by halving the wider side."""
    at = grid.index(best)
    low, high = grid[max(at - 1, 0)], grid[min(at + 1, len(grid) - 1)]
    while max(high - best, best - low) > 1:
        probe = (best + high) // 2 if high - best > best - low else (low + best + 1) // 2
        if score(probe) > score(best):
            low, high = (best, high) if probe > best else (low, best)
            best = probe
        else:
            low, high = (low, probe) if probe > best else (probe, high)
    return best
