"""k-means without a tree, for small inputs: a sample of the rows to search, and passes over all."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from birchdisk import kernels
from birchdisk.algorithms.kmeans import Solution, lloyd
from birchdisk.data.arrays import Floats, Ids
from birchdisk.data.cf_table import CFTable
from birchdisk.data.source import Block
from birchdisk.estimator.validated import ValidatedRows
from birchdisk.estimator.wide import nearest_centers
from birchdisk.search import index_for
from birchdisk.search.index import measured
from birchdisk.system.threads import ThreadPool
from birchdisk.write.labels.row_hashes import hash_features

_LIGHTEST = 1e-150  # of the heaviest row. The product of two lighter weights could underflow.
_ORIGIN_ROWS = 256
_N_DRAWS = 4
_NO_LABELS = np.empty(0, np.int32)


def distinct_rows(source: ValidatedRows) -> CFTable:
    """A feature for each distinct row, in an order that does not depend on the rows' own."""
    rows, weights = np.concatenate([block.rows for block in source]), _weights(source)
    order = hash_features(Block(rows, None)).argsort()
    order = order[weights[order] > 0]
    rows = rows.take(order, axis=0)
    starts = np.flatnonzero(np.append(True, (rows[1:] != rows[:-1]).any(axis=1)))
    return _features(rows.take(starts, axis=0), np.add.reduceat(weights[order], starts))


def coreset(source: ValidatedRows, n_drawn: int, seed: int) -> CFTable:
    """A lightweight coreset (Bachem, Lucic and Krause): half of the draws favor far rows."""
    origin = source.read(slice(_ORIGIN_ROWS)).mean(axis=0, dtype=np.float64, keepdims=True)
    costs = np.concatenate([measured(origin, block.rows).ravel() for block in source])
    weights = _weights(source)
    costs *= (relative := weights / weights.max())
    chances = relative / relative.sum() + costs / (costs.sum() or 1)
    running = chances.cumsum()
    draws = (np.arange(n_drawn) + np.random.default_rng(seed).random(n_drawn)) / n_drawn
    drawn, counts = np.unique(running.searchsorted(draws * running[-1]), return_counts=True)
    return _features(source.take(drawn), counts * relative[drawn] / chances[drawn])


def seeded(features: CFTable, k: int, seed: int) -> Floats:
    """Up to k centers by greedy k-means++, which takes the best of a few draws for each."""
    draws, n = np.sort(np.random.default_rng(seed).random((k, _N_DRAWS))), len(features)
    scratch = np.ones(n), np.empty((n, _N_DRAWS)), np.empty(_N_DRAWS), np.empty(_N_DRAWS, np.int32)
    chosen = np.empty(k, np.int32)
    return features.mean[chosen[: kernels.kmeans.seed(features.table, draws, *scratch, chosen)]]


def converged(
    source: ValidatedRows, centers: Floats, steps: int, tolerance: float, threads: ThreadPool
) -> CFTable:
    """Lloyd's algorithm on all the rows. Cluster i grows from center i."""
    clusters = lloyd(partial(_step, source, threads), centers, steps, tolerance).clusters
    return clusters[clusters.weight > 0]


def _step(source: ValidatedRows, threads: ThreadPool, centers: Floats) -> Solution:
    """One pass. While a center gets no row, it moves to the costliest one, for another pass."""
    centers, weights = centers.copy(), _weights(source)
    for _ in centers:
        clusters, costliest = CFTable(np.zeros((len(centers), centers.shape[1] + 2))), (0.0, 0)
        for run, rows, labels, distances_sq in _labeled(source, centers, threads):
            costs = weights[run] * distances_sq
            costliest = max(costliest, (costs[at := costs.argmax()], run.start + at))
            if source.wide_matrix is None:
                kernels.hartigan.add_rows(rows, weights[run], labels, clusters.table)
            else:
                _add_sparse_rows(rows, weights[run], labels, costs, clusters)
        if clusters.weight.all() or not costliest[0]:
            break
        centers[clusters.weight.argmin()] = source.read(slice(costliest[1], costliest[1] + 1))
    if source.wide_matrix is not None:
        clusters.mean[:] /= np.maximum(clusters.weight[:, None], np.finfo(float).tiny)
    clusters.mean[clusters.weight == 0] = centers[clusters.weight == 0]
    return Solution(clusters, _NO_LABELS, _NO_LABELS, float(clusters.scatter.sum()))


def _labeled(
    source: ValidatedRows, centers: Floats, threads: ThreadPool
) -> Iterator[tuple[slice, Any, Ids, Floats]]:
    if source.wide_matrix is not None:
        yield from nearest_centers(source.wide_matrix, centers)
        return
    index, start = index_for(centers), 0
    for rows, *_ in source:
        yield slice(start, start := start + len(rows)), rows, *index.nearest(rows, threads)


def _add_sparse_rows(rows: Any, weights: Floats, labels: Ids, costs: Floats, sums: CFTable) -> None:
    """`sums` gets the rows' linear sums in place of means, and their costs as its scatter."""
    counts, width = np.diff(rows.indptr), sums.table.shape[1]
    cells = labels.repeat(counts).astype(np.int64) * width + rows.indices
    np.add.at(sums.table.reshape(-1), cells, rows.data * weights.repeat(counts))
    sums.weight[:] += np.bincount(labels, weights, len(sums))
    sums.scatter[:] += np.bincount(labels, costs, len(sums))


def _weights(source: ValidatedRows) -> Floats:
    return np.ones(source.n_rows) if source.weights is None else source.weights.copy()


def _features(rows: np.ndarray, weights: Floats) -> CFTable:
    """Their weights are relative to the heaviest, whose own is the table's `row_weight`."""
    unit = float(weights.max())
    return CFTable(CFTable.of(rows, np.maximum(weights / unit, _LIGHTEST)).table, unit)
