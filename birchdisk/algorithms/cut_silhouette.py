"""The one criterion for the number of clusters and for the method: the cut silhouette.

A cluster is good if it is much harder to cut in two than to cut off from the rest (Kannan, Vempala
and Vetta's two criteria). Both are measured as normalized cuts (Shi and Malik) in a graph of near
neighbors, so a cluster may have any shape, and are compared as a silhouette compares distances.
"""

from collections.abc import Sequence
from typing import Self

import numpy as np

from birchdisk import kernels
from birchdisk.algorithms.condense import condensed
from birchdisk.algorithms.granularity import dequantized, with_copies
from birchdisk.algorithms.kmeans import KMeans, pooled
from birchdisk.algorithms.leiden import renumbered
from birchdisk.data.arrays import Flags, Floats, Ids
from birchdisk.data.cf_table import CFTable
from birchdisk.data.projection import Projection
from birchdisk.search import index_for, two_nearest
from birchdisk.system.blas import one_blas_thread
from birchdisk.system.threads import ThreadPool

N_AXES = 96  # wider points are taken along so many principal axes
_MAX_POINTS = 4096
_MAX_DEQUANTIZED = 63  # features; among more, neighbors differ by more than one column's step
# A point's links fade with their rank, until half the points of its cluster, within these bounds.
_MIN_RANK, _MAX_RANK = 16, 40
# They also fade with their length, or a small cluster would be linked across any gap. Their squared
# reach is so many times the variance within its halves, or the points' usual squared spacing.
_REACH_VARIANCES, _REACH_SPACINGS = 8, 4
_FITTED_ROWS = 3  # the degrees of freedom that the two means and the cut take from that variance
_N_HALVINGS, _HALVING_STEPS = 3, 4  # one try may miss the easiest cut of a large cluster
_REFERENCE_PARTS, _REFERENCE_STEPS = 16, 6
# The mean silhouette must be so far above chance, since the best of many tries always is a little.
_CHANCE_MARGIN = 1 / 3
_N_RESAMPLES = 10
_MAX_HEAVIEST = 1 / 64  # of the weight of all other points


class CutSilhouette:
    """Scores ways to divide features whose weights are in rows. Chance gives 0, and the best 1.

    Chance is what k-means' parts of a uniform box with the same principal variances get, as in the
    gap statistic (Tibshirani, Walther and Hastie). It falls as the dimensions grow.
    """

    @one_blas_thread()
    def __init__(
        self, features: CFTable, seed: int, threads: ThreadPool, axes: Projection | None = None
    ) -> None:
        """`axes` are the features' `N_AXES` principal ones, if those are known already."""
        self.features = self.distinct = condensed(features, _MAX_POINTS)
        self._seed, self._threads = seed, threads
        self.dequantized = self.features
        if features.n_features <= _MAX_DEQUANTIZED:
            own = self.features = with_copies(self.distinct)
            self.dequantized = CFTable.of(dequantized(own.mean, seed), own.weight, own.scatter)
        self._graph = _NeighborGraph(self.dequantized, seed, threads, axes)
        self._reference = self._graph.uniform_reference(seed, threads)
        self._chance = self._by_chance(int(np.clip(len(self.features) // 8, 2, _REFERENCE_PARTS)))

    def score(self, labels: Ids) -> float:
        """The sum of the clusters' silhouettes, each times p(1 - p), where p is its share.

        That is the chance that of two rows only the first is in it. So finer clusters win if they
        are as well apart, and cutting off a few stray rows gains little.
        """
        silhouettes, weights = self._graph.silhouettes(labels)
        return float(weights @ (silhouettes - self._chance) / (1 - self._chance))

    def simplest(self, divisions: Sequence[Ids]) -> int:
        """The position of the first that is within one standard error of the best (Breiman)."""
        scores = np.array([self.score(labels) for labels in divisions])
        if scores[0] == scores.max():
            return 0
        error = self._graph.standard_error(divisions[int(scores.argmax())]) / (1 - self._chance)
        return int(np.argmax(scores >= scores.max() - error))

    def beats_chance(self, labels: Ids) -> bool:
        silhouettes, weights = self._graph.silhouettes(labels)
        if len(weights) < 2 or self.score(labels) <= 0:
            return False
        # A few parts have few cuts, so their silhouette varies much. The usual number steadies it.
        chance = (self._by_chance(len(weights)) + self._chance) / 2
        return bool(np.average(silhouettes, weights=weights) > chance + _CHANCE_MARGIN)

    @property
    def points(self) -> CFTable:
        """The features along their principal axes, in units of their own."""
        return self._graph.points

    def nearest(self, points: Floats) -> Ids:
        """The position of the nearest of these points, for each feature."""
        if np.array_equal(points, self.features.mean):
            return np.arange(len(points), dtype=np.int32)
        return two_nearest(points, self.features.table, self._threads).best

    def _by_chance(self, k: int) -> float:
        points = self._reference.points
        kmeans = KMeans(points, self._seed, self._threads)
        parts = kmeans.converge(points.mean[:k], _REFERENCE_STEPS)
        silhouettes, weights = self._reference.silhouettes(parts.labels)
        return float(weights @ silhouettes / (weights.sum() or 1))


class _NeighborGraph:
    def __init__(
        self, features: CFTable, seed: int, threads: ThreadPool, axes: Projection | None = None
    ) -> None:
        self._known: dict[bytes, tuple[Floats, Floats]] = {}
        weights = _capped(features.weight)
        self._n_rows = weights.sum()
        shares = np.maximum(weights / self._n_rows, 1e-100)
        means = (axes or Projection.principal(features.mean, shares, N_AXES, seed)).apply(
            features.mean
        )
        means = means - shares @ means
        unit = np.abs(means).max() or 1  # in which single precision holds any squared length
        self.points = CFTable.of(means / unit, shares, shares * (features.radius / unit) ** 2)
        random = np.random.default_rng(seed)
        self._heights = [self._random_heights(random) for _ in range(_N_HALVINGS)]

        n_ranks = min(_MAX_RANK + 1, len(features))  # the first is the point itself
        index = index_for(self.points.mean, top=n_ranks)
        ranked, ranked_sq = index.ranked(self.points.table, n_ranks, threads)
        self._neighbors = ranked[:, 1:].copy()
        variances = self.points.radius**2  # with them, a length is that between the two's rows
        lengths_sq = ranked_sq[:, 1:] + variances[:, None] + variances[self._neighbors]
        self._lengths_sq = lengths_sq.astype(np.float32)
        self._spacing_sq = max(np.median(ranked_sq[:, :2].max(axis=1)), 1e-30)

    def uniform_reference(self, seed: int, threads: ThreadPool) -> Self:
        """The graph of as many points in a uniform box with the same principal variances.

        It has only as many sides as the points have intrinsic dimensions (Levina and Bickel).
        Or any pieces of a line, such as the rows with one nonzero cell, would beat chance.
        """
        means, shares = self.points.mean, self.points.weight
        sides = np.sqrt(np.linalg.eigvalsh(means.T * shares @ means).clip(0))
        logs = np.log(np.sort(self._lengths_sq[:, :_MIN_RANK]).clip(1e-30)) / 2
        if logs.shape[1] > 1 and (growth := np.median((logs[:, -1:] - logs[:, :-1]).mean(axis=1))):
            sides[: -max(round(1 / float(growth)), 1)] = 0
        box = np.random.default_rng(seed).random(means.shape) * sides
        return type(self)(CFTable.of(box, self._n_rows / len(box)), seed, threads)

    def silhouettes(self, labels: Ids) -> tuple[Floats, Floats]:
        """Each cluster's silhouette, from -1 to 1, and its p(1 - p)."""
        if (key := labels.tobytes()) not in self._known:
            found = [self._compared(*self._cuts(labels, heights)) for heights in self._heights]
            self._known[key] = np.min([own for own, _ in found], axis=0), found[0][1]
        return self._known[key]

    def standard_error(self, labels: Ids) -> float:
        """That of the silhouettes' weighted sum, over other halves and a Bayesian bootstrap."""
        random, sums = np.random.default_rng(0), []
        for _ in range(_N_RESAMPLES):
            halves, cuts = self._cuts(labels, self._random_heights(random))
            cuts *= random.exponential(size=len(labels))
            sums.append(np.dot(*self._compared(halves, cuts)))
        return float(np.std(sums, ddof=1))

    def _random_heights(self, random: np.random.Generator) -> Floats:
        return self.points.mean @ random.normal(size=self.points.n_features)

    def _compared(self, halves: Ids, cuts: Floats) -> tuple[Floats, Floats]:
        k, shares = int(halves.max()) // 2 + 1, self.points.weight
        inner_cuts, outer_cuts = (np.bincount(halves // 2, shares * one, k) for one in cuts)
        first, second = np.bincount(halves, shares, 2 * k).reshape(k, 2).T
        sizes = first + second
        weights = sizes * (sizes.sum() - sizes)
        # Each cut is taken over what it would be if links fell at random. One more row is taken to
        # leave the cluster (Laplace's rule), since a few rows may seem apart by chance.
        inner = _ratios(inner_cuts, 2 * first * second / sizes)
        outer = _ratios(outer_cuts, weights) + 1 / (sizes * self._n_rows)
        return (inner - outer) / (inner + outer), weights

    def _cuts(self, labels: Ids, heights: Floats) -> tuple[Ids, Floats]:
        """Each point's half, and the shares of its links to the other half and other clusters."""
        counts = np.bincount(labels := renumbered(labels))
        halves = self._halves(labels, len(counts), heights.copy())
        parts = pooled(self.points, halves, 2 * len(counts))
        scatters, sizes = (one.reshape(-1, 2).sum(axis=1) for one in (parts.scatter, parts.weight))
        variances = scatters / np.maximum(sizes - _FITTED_ROWS / self._n_rows, sizes / 4)
        reaches_sq = np.maximum(_REACH_VARIANCES * variances, _REACH_SPACINGS * self._spacing_sq)
        fading = np.clip(counts // 2, _MIN_RANK, _MAX_RANK).astype(np.float64), reaches_sq
        cuts = np.empty((2, len(labels)))
        kernels.graph.cut_shares(self._neighbors, self._lengths_sq, halves, *fading, cuts)
        return halves, cuts

    def _halves(self, labels: Ids, k: int, heights: Floats) -> Ids:
        """Split each cluster c into 2c and 2c + 1, by 2-means from a cut across `heights`."""
        table, weights = self.points.table, self.points.weight.copy()
        for _ in range(_HALVING_STEPS):
            middles = np.bincount(labels, weights * heights) / np.bincount(labels, weights)
            sums = np.zeros((2 * k, table.shape[1]))
            kernels.graph.turn_heights(table, labels, heights, middles, sums)
        return 2 * labels + _above_best_cut(heights, weights, labels)


def _capped(weights: Floats) -> Floats:
    """Cap the heaviest point, such as a row of zeros, which could lift any division over chance."""
    others = np.sort(weights)[:-1] if len(weights) > 1 else weights
    return np.minimum(weights, max(others[-1], _MAX_HEAVIEST * others.sum()))


def _above_best_cut(heights: Floats, weights: Floats, labels: Ids) -> Flags:
    """Otsu's threshold in each cluster. Its mean might halve the middle one of three groups."""
    sizes = np.bincount(labels, weights).astype(np.float64)
    heights = heights - (np.bincount(labels, weights * heights) / sizes)[labels]
    found = np.zeros((len(sizes), 4))
    kernels.graph.best_cuts(np.argsort(heights), heights, weights, labels, sizes, found)
    return heights > found[labels, -1]


def _ratios(above: np.ndarray, below: np.ndarray) -> Floats:
    return np.divide(above, below, out=np.ones(len(above)), where=below > 0)
