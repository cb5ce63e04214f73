"""HDBSCAN's mutual reachability between clustering features, and its minimum spanning tree.

A feature stands for rows spread around its mean, as a data bubble does (Breunig et al., 2001).
"""

import math
from typing import NamedTuple

import numpy as np

from birchdisk import kernels
from birchdisk.data.arrays import Floats, Ids
from birchdisk.data.cf_table import CFTable
from birchdisk.search import index_for
from birchdisk.system.threads import ThreadPool

_N_NEIGHBORS = 24  # searched; the radius of a heavier neighborhood is extrapolated from them
_PIECE = 2048  # features whose neighbors are held at once
_MIN_CORE = 1e-3  # of a typical core distance, so that a repeated row is not infinitely dense


class Neighborhoods(NamedTuple):
    cores: Floats  # core distances: the radius around each feature that holds a given weight
    spacings: Floats  # from each feature to the nearest other one
    dimension: float  # of the data at that scale: 1 along a curve, 2 on a surface


class SpanningTree(NamedTuple):
    """The edges of a minimum spanning tree over the features, the shortest first."""

    ends: Ids  # (n - 1, 2)
    lengths: Floats
    cores: Floats  # the length of each feature's edge to itself


def neighborhoods(features: CFTable, weight: float, threads: ThreadPool) -> Neighborhoods:
    """Find the core distances at which each feature's neighborhood holds `weight`."""
    n, index, radii = len(features), index_for(features.mean), features.radius
    sample = features.table[:: n // _PIECE + 1].copy()
    sampled = np.sqrt(index.ranked(sample, _N_NEIGHBORS, threads)[1]).clip(1e-100)
    dimension = min(_dimension(sampled), features.n_features)
    extents, across_sq = _spreads(features, dimension)
    cores, spacings = np.empty(n), np.empty(n)
    for start in range(0, n, _PIECE):
        run = slice(start, start + _PIECE)
        nearest, distances_sq = index.ranked(features.table[run], _N_NEIGHBORS, threads)
        reach = np.sqrt(distances_sq + radii[nearest] ** 2 + across_sq[run, None])
        cores[run] = _radii_holding(weight, reach, features.weight[nearest], dimension)
        spacings[run] = np.sqrt(distances_sq[:, min(n - 1, 1)])
    # Nothing is known of the density within a feature, so no core is less than its width.
    cores = np.maximum(cores, 2 * extents)
    least = _MIN_CORE * np.median(sampled[:, -1])
    return Neighborhoods(np.maximum(cores, least), spacings, dimension)


def spanning_tree(features: CFTable, cores: Floats, dimension: float) -> SpanningTree:
    """Prim's algorithm, in quadratic time and linear memory."""
    n, spreads = len(features), _spreads(features, dimension)
    lengths, sources = np.full(n, np.inf), np.zeros(n, np.int32)
    outside, newest = np.arange(1, n, dtype=np.int32), 0
    for n_outside in range(n - 1, 0, -1):
        place = kernels.linkage.extend_spanning_tree(
            features.table, outside[:n_outside], newest, *spreads, cores, lengths, sources
        )
        newest, outside[place] = int(outside[place]), outside[n_outside - 1]
    order = np.argsort(lengths[1:], kind="stable").astype(np.int32) + 1
    return SpanningTree(np.column_stack([order, sources[order]]), lengths[order], cores)


def _spreads(features: CFTable, dimension: float) -> tuple[Floats, Floats]:
    """The two corrections that turn a distance between means into one between the nearest rows.

    The first is subtracted: the rows' deviation along the line between the means. The second is
    added to the square: in more than two dimensions, the rows also stay apart across that line.
    """
    dimension = max(dimension, 2)
    return features.radius / math.sqrt(dimension), features.radius**2 * (1 - 2 / dimension)


def _radii_holding(weight: float, reach: Floats, weights: Floats, dimension: float) -> Floats:
    """Estimate the radius around each feature that holds `weight`.

    `reach` and `weights` have a line for each feature: its neighbors' RMS distances and weights.
    """
    each = np.arange(len(reach))
    order = each[:, None], np.argsort(reach, kind="stable")
    reach, weights = reach[order], weights[order]
    held = weights.cumsum(axis=1) - weights / 2  # about half of a neighbor is within its reach
    outer = np.minimum((held < weight).sum(axis=1), held.shape[1] - 1)
    radii = reach[each, outer] * (weight / held[each, outer]) ** (1 / dimension)
    return np.maximum(radii, np.where(outer > 0, reach[each, outer - 1], 0))


def _dimension(distances: Floats) -> float:
    """Estimate the intrinsic dimension from the neighbors' distances (Farahmand et al., 2007)."""
    last = distances.shape[1] - 1
    if not (middle := last // 2):
        return 1.0
    growth = float(np.median(np.log(distances[:, last] / distances[:, middle])))
    return max(math.log(last / middle) / max(growth, 1e-9), 1.0)
