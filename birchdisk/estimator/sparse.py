"""k-means on a wide sparse matrix, which is never made dense.

A row is a large part of its own center in its rare columns, so Lloyd's algorithm soon sticks.
Hartigan's rule takes that part out, and ends lower in fewer passes.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

from birchdisk import kernels
from birchdisk.algorithms.merging import merge_cheapest
from birchdisk.data.arrays import Floats, Ids, Indices
from birchdisk.data.cf_table import CFTable, largest_first
from birchdisk.data.sparse_rows import PIECE_CELLS, runs_of
from birchdisk.system.threads import ThreadPool

_SCORED_CELLS = 2**17  # rows times centers, at a time
_N_DRAWS = 4  # for each center of greedy k-means++
# Twice the centers take a few passes, and are then merged. That gains up to 0.7% on texts.
_SPARE_PASSES, _MAX_PASSES, _MIN_GAIN = 2, 100, 1e-4
# Rows that lie within this share of their squared length of one another lose too many digits in
# |x|^2 + |c|^2 - 2 x.c, as beside a column of Unix times. They are measured from one of them.
_MIN_SPREAD = 1e-8
TABLE_COPIES = 8  # the most tables of k centers that a fit holds


class SparseMatrix:
    """The rows of a SciPy matrix in CSR form, whose values are finite and whose indices fit."""

    def __init__(self, X: Any, weights: Floats | None) -> None:
        self.n_passes, self._origin = 0, np.zeros(X.shape[1])
        self._unit = 1.0 if weights is None else float(weights.max())
        self._weights = np.ones(X.shape[0]) if weights is None else weights / self._unit
        self._hold(X)
        typical = self._lengths_sq.argpartition(middle := X.shape[0] // 2)[middle]
        spread_sq = np.median(self.nearest((origin := self._dense(typical))[None])[1])
        if spread_sq < _MIN_SPREAD * self._lengths_sq[typical]:
            origins = sparse.csr_array(np.ones((X.shape[0], 1))) @ sparse.csr_array(origin[None])
            X = sparse.csr_array((X.data.astype(np.float64), X.indices, X.indptr), X.shape)
            self._hold(X - origins)
            self._origin = origin

    def _hold(self, X: Any) -> None:
        self._X, self._lengths_sq, zeros = X, np.empty(X.shape[0]), np.zeros(X.shape[1])
        for run, *rows in self._runs(1):
            kernels.sparse_kmeans.measure(*rows, zeros, self._lengths_sq[run])

    def nearest(self, centers: Floats) -> tuple[Ids, Floats]:
        """Each row's nearest center, and its squared distance."""
        labels, least_sq = np.empty(len(self._weights), np.int32), np.empty(len(self._weights))
        for run, distances_sq in self._distances_sq(centers - self._origin):
            labels[run] = distances_sq.argmin(axis=1)
            least_sq[run] = distances_sq[np.arange(len(distances_sq)), labels[run]]
        return labels, least_sq

    def grown(self, earlier: CFTable) -> CFTable:
        """Add the rows to these clusters. One of no weight is only a start, and may stay empty."""
        clusters = self._improved(self.nearest(earlier.mean)[0], earlier, _MAX_PASSES)
        clusters.mean[clusters.weight == 0] = earlier.mean[clusters.weight == 0]
        return clusters

    def clustered(self, k: int, seed: int, threads: ThreadPool) -> CFTable:
        """Up to k clusters, the largest first."""
        labels = self._seeded(2 * k, seed)
        clusters = CFTable(np.zeros((labels.max() + 1, len(self._origin) + 2)))
        clusters = self._improved(labels, clusters, _SPARE_PASSES)
        clusters = clusters[clusters.weight > 0]
        clusters.reweight(1 / self._unit)
        clusters = CFTable.of(merge_cheapest(clusters, k, 1, threads)[0].mean, 0.0)
        clusters = self.grown(clusters)
        return clusters[largest_first(clusters)]

    def _seeded(self, k: int, seed: int) -> Ids:
        """Label the rows by up to k of them, which greedy k-means++ chooses."""
        random, weights = np.random.default_rng(seed), self._weights
        labels, least_sq = np.zeros(len(weights), np.int32), np.full(len(weights), np.inf)
        for center in range(k):
            if not (running := np.cumsum(weights * least_sq if center else weights))[-1]:
                break
            drawn = running[:-1].searchsorted(random.random(_N_DRAWS) * running[-1], "right")
            runs = self._distances_sq(np.array([self._dense(row) for row in drawn]))
            found_sq = np.minimum(np.concatenate([one for _, one in runs]).T, least_sq, order="C")
            best_sq = found_sq[np.einsum("ij,j->i", found_sq, weights).argmin()]
            labels[best_sq < least_sq], least_sq = center, best_sq
        return labels

    def _improved(self, labels: Ids, earlier: CFTable, n_passes: int) -> CFTable:
        weights, held, k = self._weights, earlier.weight / self._unit, len(earlier)
        table = np.subtract(earlier.mean.T, self._origin[:, None], order="C")
        held_squares = earlier.scatter / self._unit + held * np.einsum("ij,ij->j", table, table)
        table *= held
        for run, *rows in self._runs(1):
            kernels.sparse_kmeans.add_rows(*rows, weights[run], labels[run], table)
        sums = kernels.sparse_kmeans.Sums(
            table, held + np.bincount(labels, weights, k), np.einsum("ij,ij->j", table, table)
        )

        def scatters() -> Floats:
            squares = held_squares + np.bincount(labels, weights * self._lengths_sq, k)
            return np.maximum(squares - sums.lengths_sq / np.maximum(sums.weights, 1e-300), 0)

        for _ in range(n_passes):
            gain = sum(
                kernels.sparse_kmeans.transfer(
                    *rows, weights[run], self._lengths_sq[run], labels[run], sums, np.empty(k)
                )
                for run, *rows in self._runs(k)
            )
            if gain <= _MIN_GAIN * scatters().sum():
                break
        table /= np.maximum(sums.weights, 1e-300)
        table += self._origin[:, None]
        return CFTable.of(table.T, sums.weights * self._unit, scatters() * self._unit)

    def _distances_sq(self, centers: Floats) -> Iterator[tuple[slice, Floats]]:
        table = np.ascontiguousarray(centers.T)
        given = table, np.einsum("ij,ij->j", table, table)
        for run, *rows in self._runs(len(centers)):
            found = np.empty((run.stop - run.start, len(centers)))
            kernels.sparse_kmeans.distances_sq(*rows, self._lengths_sq[run], *given, found)
            yield run, found

    def _dense(self, row: int) -> Floats:
        X, cells = self._X, slice(*self._X.indptr[row : row + 2])
        return np.bincount(X.indices[cells], X.data[cells], X.shape[1]).astype(np.float64)

    def _runs(self, n_centers: int) -> Iterator[tuple[slice, Indices, Ids, np.ndarray]]:
        """Runs of rows, with their arrays as the kernels take them."""
        X, dtype = self._X, np.float32 if self._X.dtype == np.float32 else np.float64
        for run in runs_of(X.indptr, PIECE_CELLS, _SCORED_CELLS // n_centers + 1):
            starts = X.indptr[run.start : run.stop + 1].astype(np.int64)
            cells = slice(starts[0], starts[-1])
            columns = np.require(X.indices[cells], np.int32, ["C", "A", "W"])
            yield run, starts - starts[0], columns, np.require(X.data[cells], dtype, ["C", "A"])
        self.n_passes += 1
