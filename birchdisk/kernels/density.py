"""How much weight lies around a feature, for finding outliers. Weight 0 marks a free row."""

import numpy as np

from birchdisk.kernels.features import WEIGHT, spread, squared_distance
from birchdisk.kernels.jit import inlined, kernel
from birchdisk.kernels.types import Flags, Floats, Ids, Table

_GROWTH = 1.3  # of the squared radius, from one ball to the next
# A small cluster is separate if its margin, a ball of twice its radius, holds at most 1.5 times
# its weight. The lightest clusters could arise by chance, so their margin is up to twice as wide.
_MARGIN_RADII, _MARGIN_WEIGHT = 2.0, 1.5
# Squared distances are binned by their exponent and two bits more: four bins to a doubling.
_BIN_SHIFT = 50
N_BINS = 2**13


@inlined
def _measure_distances(table: Table, center: int, distances_sq: Floats) -> None:
    for other in range(len(table)):
        distances_sq[other] = squared_distance(table[center], table[other], table.shape[1] - 2)


@inlined
def _bin(value_sq: float) -> int:
    return int(np.float64(value_sq).view(np.int64) >> _BIN_SHIFT) & (N_BINS - 1)


@kernel
def neighborhood_sq(table: Table, center: int, weight: float, distances_sq: Floats) -> float:
    """The squared radius of the ball around a feature that holds `weight`."""
    radius_sq = spread(table[center])
    if table[center, WEIGHT] >= weight:
        return radius_sq
    _measure_distances(table, center, distances_sq)
    while True:
        inside, beyond_sq = 0.0, np.inf
        for other in range(len(table)):
            if distances_sq[other] <= beyond_sq and table[other, WEIGHT] > 0:
                other_sq = distances_sq[other] + spread(table[other])
                if other_sq <= radius_sq:
                    inside += table[other, WEIGHT]
                else:
                    beyond_sq = min(beyond_sq, other_sq)
        if inside >= weight or beyond_sq == np.inf:
            return radius_sq
        radius_sq = max(beyond_sq, _GROWTH * radius_sq)


@kernel
def flag_sparse(
    table: Table,
    order: Ids,
    start: int,
    stop: int,
    window: int,
    weight: float,
    radius_sq: float,
    sparse: Flags,
) -> None:
    """Flag those of `order[start:stop]` that have less than `weight` within the radius.

    Neighbors are sought only `window` places either way, around the ends of the order.
    """
    n_features = table.shape[1] - 2
    n_first = n_features // 64 * 16  # a quarter, in whole steps of the vectorized loop
    for place in range(start, stop):
        center = table[order[place]]
        inside = center[WEIGHT]
        for step in range(1, min(len(order), 2 * window)):
            if inside >= weight:
                break
            away = (step + 1) // 2 - len(order) if step & 1 else -(step // 2)
            other = table[order[place + away]]  # a negative place counts from the end
            # Around a sparse feature, most others are out of reach along the first few axes.
            if n_first and squared_distance(center, other, n_first) > radius_sq:
                continue
            if squared_distance(center, other, n_features) <= radius_sq:
                inside += other[WEIGHT]
        sparse[order[place]] = inside < weight


@kernel
def small_cluster_sq(
    table: Table, center: int, least: float, most: float, distances_sq: Floats, bins: Table
) -> float:
    """The squared margin of a separate cluster around a feature, or -1 if there is none.

    The cluster weighs between `least` and `most`. `distances_sq` is left holding each feature's
    squared distance. `bins` is (2, N_BINS) of zeros, for two histograms of weight: by the distance
    of a feature's rows, and by that of its mean.
    """
    _measure_distances(table, center, distances_sq)
    for other in range(len(table)):
        bins[0, _bin(distances_sq[other] + spread(table[other]))] += table[other, WEIGHT]
        bins[1, _bin(distances_sq[other])] += table[other, WEIGHT]
    for at in range(1, N_BINS):
        bins[1, at] += bins[1, at - 1]
    inside, found = 0.0, -1.0
    for at in range(N_BINS):
        inside += bins[0, at]
        if bins[0, at] > 0 and least <= inside <= most:
            radius_sq = np.int64((at + 1) << _BIN_SHIFT).view(np.float64)
            margin_sq = (_MARGIN_RADII * (1 + least / inside)) ** 2 * radius_sq
            if bins[1, _bin(margin_sq)] <= min(_MARGIN_WEIGHT * inside, most):
                found = margin_sq
    return found
