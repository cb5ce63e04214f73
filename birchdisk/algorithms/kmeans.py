"""Weighted k-means over clustering features, with a local search."""

import math
from collections.abc import Callable
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from birchdisk import kernels
from birchdisk.data.arrays import Floats, Ids
from birchdisk.data.cf_table import CFTable
from birchdisk.search import index_for
from birchdisk.system.threads import ThreadPool

# A squared distance below this share of the center's squared length is only rounding error.
_ROUNDING_SQ = 1e-28
# After a trial that fails, the local search moves this share as many centers.
_SHRINK_ON_FAILURE = 0.7
_MIN_TRIAL_STEPS = 6
_PYTHON_COST, _MOVE_COST = 10**7, 60  # in multiplications: of a step; of trying a move, by axis
# In many dimensions, a new center on a usual feature would be farther from all the others than
# their own center is, and get none. So it starts only about this many standard deviations of one
# axis toward it. A feature beyond so many radii of its cluster does get a center on itself.
_REACH, _USUAL_RADII = 2, 2
_SWEEP_GAIN = 3e-4  # of the scatter. Below it, a step gains more than another sweep.


class Solution(NamedTuple):
    clusters: CFTable  # none is empty
    labels: Ids  # of each feature
    second: Ids  # each feature's next best cluster
    error: float  # the sum of squared errors, less the features' own scatter


def pooled(features: CFTable, labels: Ids, k: int) -> CFTable:
    """The sum of the features of each label."""
    clusters = np.empty((k, features.n_features + 2))
    kernels.kmeans.pool(features.table, labels, clusters)
    return CFTable(clusters)


def pooled_all(features: CFTable) -> CFTable:
    return pooled(features, np.zeros(len(features), np.int32), 1)


def distances_sq(features: CFTable, labels: Ids, clusters: CFTable) -> Floats:
    """The squared distance from each feature to the cluster that its label names."""
    found = np.empty(len(features))
    kernels.kmeans.distances_sq_to(features.table, labels, clusters.table, found)
    return found


def pass_cost(n_rows: int, k: int, n_features: int) -> int:
    """Of a step of k-means, in multiplications, with constants for summing and for narrow rows."""
    return n_rows * (k + 200) * (n_features + 8)


def lloyd(
    step: Callable[[Floats], Solution],
    centers: Floats,
    steps: int,
    tolerance: float,
    error: float = math.inf,
) -> Solution:
    """Repeat a step of k-means from the means that it gives, until the error stops falling.

    If the `error` of the centers is given, the first step can be the last.
    """
    for _ in range(steps):
        solution, previous = step(centers), error
        centers, error = solution.clusters.mean, solution.error
        if previous - error <= tolerance * error:
            break
    return solution


class KMeans:
    """Finds and improves k-means solutions for one table of features.

    Effort is counted in operations, never in time, so that a seed fixes the result.
    """

    def __init__(self, features: CFTable, seed: int, threads: ThreadPool) -> None:
        self.features, self._threads = features, threads
        self._random = np.random.default_rng(seed)
        self._weight, self._own_scatter = features.weight.copy(), features.scatter.sum()
        self.spent = 0

    def converge(
        self, centers: Floats, steps: int = 30, tolerance: float = 1e-4, error: float = math.inf
    ) -> Solution:
        """Alternate Lloyd's and Hartigan's rules. A center that is left with nothing is dropped."""
        return lloyd(partial(self._step, is_rough=steps == 1), centers, steps, tolerance, error)

    def _step(self, centers: Floats, is_rough: bool) -> Solution:
        """A rough step makes one sweep of Hartigan's moves, and any other a few."""
        features, k = self.features, len(centers)
        labels, second, _ = index_for(centers).assign(features.table, self._threads)
        clusters = pooled(features, labels, k)
        least_gain = math.inf if is_rough else _SWEEP_GAIN * self._error(clusters)
        n_tried = kernels.kmeans.transfer(
            features.table, labels, second, clusters.table, np.zeros(k, np.int64), least_gain
        )
        self.spent += self._step_cost(k) + _MOVE_COST * (n_tried - len(features)) * (
            features.n_features + 8
        )
        if not clusters.weight.all():
            renumbered = (np.cumsum(alive := clusters.weight > 0) - 1).astype(np.int32)
            second = renumbered[np.where(alive[second], second, labels)]
            labels, clusters = renumbered[labels], clusters[alive]
        return Solution(clusters, labels, second, self._error(clusters))

    def _error(self, clusters: CFTable) -> float:
        return float(clusters.scatter.sum() - self._own_scatter)

    def _step_cost(self, k: int) -> int:
        return pass_cost(len(self.features), k, self.features.n_features) + _PYTHON_COST

    def resized(self, solution: Solution, k: int) -> Solution:
        """`solution` grown or shrunk to k clusters; fewer if the features allow no more."""
        while (n := len(solution.clusters)) != k:
            if n < k:
                centers = self._add_centers(solution, min(k - n, n // 2 + 1), greedy=True)
            else:
                centers = self._drop_centers(solution, n - k)
            solution = self.converge(centers, steps=2 if len(centers) >= k else 1)
            if len(solution.clusters) == n:
                break
        return solution

    def search(self, solution: Solution, effort: float, patience: int) -> Solution:
        """Improve a solution by a local search, after Fritzke's breathing k-means.

        A trial adds centers where the error is large, and drops as many of the least useful.
        The search ends when `effort` is spent, or after `patience` failures in a row.
        """
        k = len(solution.clusters)
        limit = self.spent + effort - _MIN_TRIAL_STEPS * self._step_cost(k)
        best = self.converge(solution.clusters.mean, 5, error=solution.error)
        n_moved, failures, greedy = k / 4 + 2, 0, False
        while self.spent < limit and failures < patience and k > 1 and best.error > 0:
            greedy = not greedy
            n_extra = int(self._random.uniform(0.5, 1) * max(n_moved, min(k, 4)))
            trial = self.converge(self._add_centers(best, n_extra, greedy), 5, 1e-3)
            if len(trial.clusters) <= k and len(best.clusters) == k:
                break
            trial = self.resized(trial, k)
            trial = self.converge(trial.clusters.mean, 15, 2e-4, trial.error)
            if trial.error < best.error * (1 - 1e-4):
                failures = 0
            else:
                failures, n_moved = failures + 1, n_moved * _SHRINK_ON_FAILURE
            if trial.error < best.error:
                best = trial
        return best

    def single(self) -> Solution:
        """The solution for k = 1."""
        labels = np.zeros(len(self.features), np.int32)
        return Solution(whole := pooled_all(self.features), labels, labels, self._error(whole))

    @cached_property
    def _varies(self) -> Floats:
        """0 for an axis on which all features agree, since its means are exact however large."""
        return (self.features.mean != self.features.mean[0]).any(axis=0).astype(np.float64)

    def _add_centers(self, solution: Solution, n_extra: int, greedy: bool) -> Floats:
        """The centers, plus new ones toward features drawn by their error, as in k-means++."""
        clusters, labels = solution.clusters, solution.labels
        cost = self._weight * distances_sq(self.features, labels, clusters)
        # A mean is rounded, so a cluster of identical features may seem to have a cost.
        lengths_sq = np.einsum("ij,ij,j->i", clusters.mean, clusters.mean, self._varies)
        cost[cost <= self._weight * _ROUNDING_SQ * lengths_sq[labels]] = 0
        # Weighted sampling without replacement, by exponential keys (Efraimidis and Spirakis).
        # The greedy variant multiplies by the draws, which favors the costliest far more.
        draws = self._random.exponential(size=len(cost))
        keys = cost * draws if greedy else cost / draws
        least = np.partition(keys, at := -min(n_extra, len(keys)))[at]
        chosen = np.flatnonzero((keys >= least) & (cost > 0))[:n_extra]
        added, parents = self.features.mean[chosen], clusters[labels[chosen]]
        is_usual = cost[chosen] <= self._weight[chosen] * (_USUAL_RADII * parents.radius) ** 2
        pull = max(1 - _REACH / math.sqrt(clusters.n_features), 0)
        added[is_usual] += pull * (parents.mean - added)[is_usual]
        return np.concatenate([clusters.mean, added])

    def _drop_centers(self, solution: Solution, n_surplus: int) -> Floats:
        """The centers, less those whose removal adds the least error.

        Two close centers each look useless, so the neighbor of one that goes must stay.
        """
        clusters, labels = solution.clusters, solution.labels
        added_error = distances_sq(self.features, solution.second, clusters)
        added_error -= distances_sq(self.features, labels, clusters)
        utility = np.bincount(labels, self._weight * added_error, len(clusters))
        neighbor = index_for(clusters.mean).assign(clusters.table, self._threads).second
        kept, protected = np.ones(len(clusters), np.bool_), set()
        for cluster in np.argsort(utility, kind="stable")[: 3 * n_surplus].tolist():
            if n_surplus and cluster not in protected and kept[neighbor[cluster]]:
                kept[cluster] = False
                protected.add(int(neighbor[cluster]))
                n_surplus -= 1
        return clusters.mean[kept]
