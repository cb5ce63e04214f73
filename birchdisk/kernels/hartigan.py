"""Hartigan's rule on rows: move a row to another cluster if the total error then falls.

Row i is in cluster `candidates[i, 0]`, and may go to any other of `candidates[i]`.
A `slack` above 0 also allows moves that cost up to that share of the row's error.
Columns of `rows` beyond the clusters' features are ignored.
"""

import math
from typing import NamedTuple

import numpy as np

from birchdisk.kernels.features import SCATTER, WEIGHT, squared_distance
from birchdisk.kernels.jit import COMPILING, inlined, kernel
from birchdisk.kernels.types import Floats, Ids, IdTable, Row, Rows, Singles, SingleTable, Table

if COMPILING:
    from birchdisk.kernels.lanes import prefer_wide_vectors

GROUP = 4  # candidates that share one read of a row


class State(NamedTuple):
    clusters: Table  # a table of features. The rest repeats it, in a form that is quick to read.
    means: SingleTable  # less the origin, times the scale
    totals: Floats  # the weights
    norms_sq: Floats  # of the means
    prices: Floats  # what each cluster's errors count for: its weight to the power `size_penalty`
    size_penalty: float
    origin: Floats
    scale: float
    cosine: bool


@inlined
def _added_error(state: State, label: int, weight: float, sq: float) -> float:
    """The error that a row at squared distance `sq` adds to a cluster, or removes if weight < 0."""
    total, norm_sq, price = state.totals[label], state.norms_sq[label], state.prices[label]
    if not state.cosine:
        return price * weight * total / (total + weight) * sq
    # Around a center of length 1, the error is twice the weight less the length of the rows' sum.
    sum_sq = (total + weight) * (total * norm_sq + weight) - total * weight * sq
    return price * 2 * (weight + total * math.sqrt(norm_sq) - math.sqrt(max(sum_sq, 0.0)))


@inlined
def _add_row(cluster: Floats, row: Row, weight: float) -> float:
    """Add a row to a cluster, or remove it. Returns the squared length of the new mean."""
    total = cluster[WEIGHT] + weight
    share, distance_sq, norm_sq = weight / total, 0.0, 0.0
    for axis in range(len(cluster) - 2):
        step = row[axis] - cluster[axis]
        distance_sq += step * step
        cluster[axis] += share * step
        norm_sq += cluster[axis] * cluster[axis]
    cluster[SCATTER] = max(cluster[SCATTER] + distance_sq * share * cluster[WEIGHT], 0.0)
    cluster[WEIGHT] = total
    return norm_sq


@kernel
def add_rows(rows: Rows, weights: Floats, labels: Ids, clusters: Table) -> None:
    """Add each row to the cluster that its label names."""
    for i in range(len(rows)):
        if weights[i] > 0:
            _add_row(clusters[labels[i]], rows[i], weights[i])


@inlined
def _store_scaled(into: Singles, point: Row, state: State) -> None:
    for axis in range(len(into)):
        into[axis] = (point[axis] - state.origin[axis]) * state.scale


@kernel
def propose(
    state: State,
    rows: Rows,
    weights: Floats,
    candidates: IdTable,
    slack: float,
    scratch: Singles,
    proposals: Ids,
) -> None:
    """Find the column of each row's best candidate, judged in float32. No cluster changes.

    `scratch` has room for a row, a distance for each candidate, and GROUP values more.
    """
    prefer_wide_vectors()
    means, last, unit_sq = state.means, candidates.shape[1] - 1, state.scale**-2
    row, distances_sq = scratch[: means.shape[1]], scratch[means.shape[1] :]
    for i in range(len(rows)):
        own, weight = candidates[i], weights[i]
        _store_scaled(row, rows[i], state)
        for at in range(0, last + 1, GROUP):
            a, b = means[own[at]], means[own[min(at + 1, last)]]
            c, d = means[own[min(at + 2, last)]], means[own[min(at + 3, last)]]
            to_a = to_b = to_c = to_d = np.float32(0)
            for axis in range(len(row)):
                x = row[axis]
                to_a += (x - a[axis]) * (x - a[axis])
                to_b += (x - b[axis]) * (x - b[axis])
                to_c += (x - c[axis]) * (x - c[axis])
                to_d += (x - d[axis]) * (x - d[axis])
            distances_sq[at], distances_sq[at + 1] = to_a, to_b
            distances_sq[at + 2], distances_sq[at + 3] = to_c, to_d
        least = -(1 + slack) * _added_error(state, own[0], -weight, distances_sq[0] * unit_sq)
        proposals[i] = 0
        for at in range(1, last + 1):
            added = _added_error(state, own[at], weight, distances_sq[at] * unit_sq)
            if added < least:
                least, proposals[i] = added, at


@kernel
def move(
    state: State, rows: Rows, weights: Floats, candidates: IdTable, slack: float, proposals: Ids
) -> None:
    """Make the proposed moves that still pay, in order and in float64."""
    prefer_wide_vectors()
    clusters, n_features = state.clusters, len(state.origin)
    for i in range(len(rows)):
        row, weight = rows[i], weights[i]
        home, away = candidates[i, 0], candidates[i, proposals[i]]
        if home == away or state.totals[home] <= weight * (1 + 1e-6):
            continue
        home_sq = squared_distance(row, clusters[home], n_features)
        away_sq = squared_distance(row, clusters[away], n_features)
        saved = -(1 + slack) * _added_error(state, home, -weight, home_sq)
        if _added_error(state, away, weight, away_sq) < saved:
            candidates[i, 0], candidates[i, proposals[i]] = away, home
            for label, signed in ((home, -weight), (away, weight)):
                state.norms_sq[label] = _add_row(clusters[label], row, signed)
                state.totals[label] = clusters[label, WEIGHT]
                state.prices[label] = state.totals[label] ** state.size_penalty
                _store_scaled(state.means[label], clusters[label], state)
