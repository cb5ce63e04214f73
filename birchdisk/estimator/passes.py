"""k-means without a tree, for small inputs: a sample of the rows to search, and passes over all."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from birchdisk import kernels
from birchdisk.algorithms.kmeans import Solution, lloyd
from birchdisk.data.arrays import Floats, Ids, Rows
from birchdisk.data.cf_table import CFTable
from birchdisk.data.source import Block
from birchdisk.estimator.validated import ValidatedRows
from birchdisk.search import index_for
from birchdisk.system.threads import ThreadPool
from birchdisk.write.labels.row_hashes import hash_features

_LIGHTEST = 1e-150  # of the heaviest row. The product of two lighter weights could underflow.
_TINY = np.finfo(float).tiny
# Each rough sample finds the far rows of one more scale. The last sample has 8 times its rows.
_MAX_SAMPLES, _ROUGHNESS = 12, 8
_MAX_SURPRISE = 2  # the error of all the rows, over what a sample foretold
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


def coreset(source: ValidatedRows, k: int, n_drawn: int, seed: int, threads: ThreadPool) -> CFTable:
    """A weighted sample by sensitivity (Feldman and Langberg), which holds the rare far rows.

    The sensitivities come from rough centers, and those from a smaller such sample. That is
    repeated until a pass finds the error that the sample foretold.
    """
    random, weights = np.random.default_rng(seed), _weights(source)
    weights /= weights.max()
    centers, foretold = source.read(slice(1)).astype(np.float64), 0.0
    for n_left in reversed(range(_MAX_SAMPLES)):
        runs = (run[2:] for run in _labeled(source, centers, threads))
        labels, costs = map(np.concatenate, zip(*runs, strict=True))
        costs *= weights
        # Half of the draws go by cost, and half are shared evenly among the clusters.
        sizes = np.bincount(labels, weights)
        chances = weights / np.maximum(sizes * np.count_nonzero(sizes), _TINY).take(labels)
        chances += costs / ((error := costs.sum()) or 1)
        is_last = error <= _MAX_SURPRISE * foretold or not n_left
        n, running = n_drawn if is_last else n_drawn // _ROUGHNESS, chances.cumsum()
        draws = (np.arange(n) + random.random(n)) * (spacing := running[-1] / n)
        drawn, counts = np.unique(running[:-1].searchsorted(draws), return_counts=True)
        sample = _features(source.take(drawn), counts * spacing * weights[drawn] / chances[drawn])
        if is_last:
            break
        centers, foretold = seeded(sample, k, seed)
        foretold *= sample.row_weight
    return sample


def seeded(features: CFTable, k: int, seed: int) -> tuple[Floats, float]:
    """Up to k centers and their error, by greedy k-means++: the best of a few draws for each."""
    draws, n = np.sort(np.random.default_rng(seed).random((k, _N_DRAWS))), len(features)
    scratch = np.empty((n, _N_DRAWS)), np.empty(_N_DRAWS), np.empty(_N_DRAWS, np.int32)
    least_sq, chosen = np.ones(n), np.empty(k, np.int32)
    n_chosen = kernels.kmeans.seed(features.table, draws, least_sq, *scratch, chosen)
    return features.mean[chosen[:n_chosen]], float((features.weight * least_sq).sum())


def converged(
    source: ValidatedRows, centers: Floats, steps: int, tolerance: float, threads: ThreadPool
) -> CFTable:
    """Lloyd's algorithm on all the rows. Cluster i grows from center i, and may be empty."""
    return lloyd(partial(_step, source, threads), centers, steps, tolerance).clusters


def _step(source: ValidatedRows, threads: ThreadPool, centers: Floats) -> Solution:
    """One pass. Centers that get no row move to the costliest rows, for another pass."""
    centers, weights, costs = centers.copy(), _weights(source), np.empty(source.n_rows)
    for _ in centers:
        clusters = CFTable(np.zeros((len(centers), centers.shape[1] + 2)))
        for run, rows, labels, distances_sq in _labeled(source, centers, threads):
            costs[run] = weights[run] * distances_sq
            kernels.hartigan.add_rows(rows, weights[run], labels, clusters.table)
        if not (len(empty := np.flatnonzero(clusters.weight == 0)) and costs.any()):
            break
        distinct, firsts = np.unique(costs, return_index=True)  # so that repeats take one center
        for center, row in zip(empty, firsts[distinct > 0][::-1], strict=False):
            centers[center] = source.read(slice(row, row + 1))
    clusters.mean[empty] = centers[empty]
    return Solution(clusters, _NO_LABELS, _NO_LABELS, float(clusters.scatter.sum()))


def _labeled(
    source: ValidatedRows, centers: Floats, threads: ThreadPool
) -> Iterator[tuple[slice, Rows, Ids, Floats]]:
    index, start = index_for(centers), 0
    for rows, *_ in source:
        yield slice(start, start := start + len(rows)), rows, *index.nearest(rows, threads)


def _weights(source: ValidatedRows) -> Floats:
    return np.ones(source.n_rows) if source.weights is None else source.weights.copy()


def _features(rows: np.ndarray, weights: Floats) -> CFTable:
    """Their weights are relative to the heaviest, whose own is the table's `row_weight`."""
    unit = float(weights.max())
    return CFTable(CFTable.of(rows, np.maximum(weights / unit, _LIGHTEST)).table, unit)
