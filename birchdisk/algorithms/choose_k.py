"""Choosing the number of clusters from the summary, by the simplified silhouette."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from birchdisk.algorithms.kmeans import KMeans, pooled_all
from birchdisk.algorithms.scores import STRONG_SILHOUETTE, separation, silhouette
from birchdisk.data.cf_table import CFTable
from birchdisk.search import two_nearest
from birchdisk.system.threads import ThreadPool

MOST_AUTO_CLUSTERS = 600
_GRID_RATIO = 1.3  # from one k of the first, coarse search to the next
# A local maximum below this share of the best score is not worth a finer search.
_CANDIDATE_SHARE = 0.75
# Nested clusters give several peaks. The largest k that reaches this share of the best is taken.
_NEAR_BEST_SHARE = 0.95
# Cutting up data that has no clusters gives much the same score at every k, so a peak must stand
# this far above the scores beyond it.
_LEAST_PROMINENCE = 0.04
# If most rows lie in one tight cluster, every score is nearly 1. A peak above this score then
# counts if the scores around it are this many times as far from 1.
_CONCLUSIVE_SCORE, _LEAST_SHORTFALL_RATIO = 0.9, 1.5
# Up to this k, even uniform data has peaks: a square scores well at k = 4. So a peak must also
# beat a uniform reference, as in the gap statistic (Tibshirani, Walther and Hastie).
_SMALL_K = 16
_REFERENCE_ROWS = 2000
# The first cuts of a skewed cloud score well too, but leave no gap: their `separation` is below
# that of a uniform cloud's halves. A lopsided peak, whose largest cluster holds more than this
# share of the weight, says little about most rows, so it needs a wide gap.
_LEAST_SEPARATION, WIDE_SEPARATION, _LOPSIDED_SHARE = 1.7, 3, 2 / 3
_FAIR_SCORE = 0.5  # below it k = 2 needs a wide gap too, since any falling curve peaks there
# Without a peak, k is the smallest that removes this share of the error that the most segments
# remove. That gives about 5 for a few correlated columns, and 15 for embeddings.
_USEFUL_GAIN, _MOST_SEGMENTS = 0.8, 32


class Point(NamedTuple):
    k: int
    score: float
    sse: float


class KChoice(NamedTuple):
    k: int
    structure: bool  # whether any k stood out
    curve: list[Point]


def choose_k(features: CFTable, solve: Callable[[int], CFTable], threads: ThreadPool) -> KChoice:
    """Score a geometric grid of k, refine its peaks, and take the largest that stands out.

    `solve(k)` gives k clusters of the features, or as many as there can be.
    """
    curve: dict[int, Point] = {}
    lopsided: set[int] = set()
    separations: dict[int, float] = {}

    def score(k: int) -> float:
        if k not in curve:
            clusters = solve(k)
            value = silhouette(features, clusters.mean, threads)
            curve[k] = Point(k, value, float(clusters.scatter.sum()))
            if clusters.weight.max() > _LOPSIDED_SHARE * clusters.weight.sum():
                lopsided.add(k)
            if k <= _SMALL_K:
                separations[k] = median_separation(features, clusters, threads)
        return curve[k].score

    def refine_peak(low: int, best: int, high: int) -> int:
        """The local maximum between `low` and `high`, by halving the wider side of `best`."""
        while max(high - best, best - low) > 1:
            probe = (best + high) // 2 if high - best > best - low else (low + best + 1) // 2
            if score(probe) > score(best):
                low, high = (best, high) if probe > best else (low, best)
                best = probe
            else:
                low, high = (low, probe) if probe > best else (probe, high)
        return best

    def stands_out(k: int) -> bool:
        is_doubtful = k in lopsided or (k == 2 and score(k) < _FAIR_SCORE)
        if separations.get(k, math.inf) < (WIDE_SEPARATION if is_doubtful else _LEAST_SEPARATION):
            return False
        before = min((score(other) for other in grid if k / 2 <= other < k), default=0)
        # The score drops once the largest cluster is split, so the k before looks like a peak.
        if k in lopsided and k > _SMALL_K and not _is_conclusive(score(k), before):
            return False
        beyond = [score(other) for other in grid if k < other <= max(4 * k, _SMALL_K)]
        if _is_conclusive(score(k), min(beyond, default=before)):
            return True
        if not beyond or score(k) < min(beyond) + _LEAST_PROMINENCE:
            return False
        return k > _SMALL_K or score(k) > _uniform_score(features, k, threads) + _LEAST_PROMINENCE

    def useful_k() -> int:
        """Choose k for data without clear clusters, by where the error stops falling much."""
        finest = min(_MOST_SEGMENTS, math.isqrt(int(features.weight.sum())))
        tried = [k for k in grid if k <= max(finest, 2)]
        total = pooled_all(features).scatter[0]
        enough = total - _USEFUL_GAIN * (total - curve[tried[-1]].sse)
        useful = [k for k in tried if curve[k].sse <= enough] or tried[-1:]
        return min(useful, key=lambda k: (k in lopsided, k))

    most = _most_clusters(features)
    if most < 2:
        return KChoice(1, False, [])
    grid = [2]
    while grid[-1] < most:
        grid.append(min(max(int(grid[-1] * _GRID_RATIO), grid[-1] + 1), most))
    scores = [score(k) for k in grid]
    # If the largest cluster divides into clear ones, a k that leaves it whole is too coarse.
    if any(score(k) > STRONG_SILHOUETTE for k in grid if k not in lopsided):
        scores = [-1 if k in lopsided else score(k) for k in grid]
    peaks = [
        refine_peak(grid[max(i - 1, 0)], k, grid[i + 1]) if k < most else k
        for i, k in enumerate(grid)
        if scores[i] >= max(*scores[max(i - 1, 0) : i + 2], _CANDIDATE_SHARE * max(scores))
    ]
    if clear := [k for k in peaks if stands_out(k)]:
        top = max(map(score, clear))
        chosen = max(k for k in clear if score(k) >= _NEAR_BEST_SHARE * top)
    else:
        chosen = useful_k()
    return KChoice(chosen, bool(clear), sorted(curve.values()))


def _most_clusters(features: CFTable) -> int:
    """The largest k to try. Clusters of only a few features would score well by chance."""
    only_duplicates = not features.scatter.any() and features.weight.min() > 1
    few = min(len(features) - 1, max(len(features) // 4, 3))
    if only_duplicates and len(features) <= _MOST_SEGMENTS:
        return len(features)
    return min(few, MOST_AUTO_CLUSTERS)


def _is_conclusive(score: float, other: float) -> bool:
    return score > _CONCLUSIVE_SCORE and 1 - other >= _LEAST_SHORTFALL_RATIO * (1 - score)


def median_separation(features: CFTable, clusters: CFTable, threads: ThreadPool) -> float:
    """The median, over the clusters, of the `separation` from the nearest other one."""
    labels = two_nearest(clusters.mean, features.table, threads).best
    neighbors = two_nearest(clusters.mean, clusters.table).second
    pairs = (
        (features[labels == one], features[labels == other]) for one, other in enumerate(neighbors)
    )
    return float(np.median([separation(*pair) if all(pair) else 0 for pair in pairs]))


def _uniform_score(features: CFTable, k: int, threads: ThreadPool) -> float:
    """The score at k of a uniform box with the data's principal variances."""
    random = np.random.default_rng(0)
    shares = features.weight / features.weight.sum()
    sample = features[
        random.choice(len(features), min(512, 2**19 // features.n_features), p=shares)
    ]
    variances = np.linalg.svdvals(sample.mean - sample.mean.mean(axis=0)) ** 2 / len(sample)
    sides = np.sqrt(12 * variances[:_SMALL_K])
    # The variance along the other axes, and within the features, becomes each row's scatter.
    residual = variances[_SMALL_K:].sum() + (sample.scatter / sample.weight).mean()
    box = CFTable.of(random.random((_REFERENCE_ROWS, len(sides))) * sides, 1.0, residual)
    kmeans = KMeans(box, 0, threads)
    solution = kmeans.search(kmeans.resized(kmeans.single(), k), effort=1e9, patience=3)
    return silhouette(box, solution.clusters.mean, threads)
