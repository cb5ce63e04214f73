"""Taking rows out of a table of clustering features, given coarser features of those rows."""

import numpy as np

from birchdisk.data.cf_table import CFTable

_ROUNDING = 1e-9  # a share of an entry's weight; less than this is what subtraction leaves of none


def subtracted(features: CFTable, removed: CFTable) -> CFTable:
    """`features` with the weight of `removed` taken from where its rows lay.

    Which entries took those rows is not known. So each removed feature draws evenly on the largest
    ball of entries around its mean that is no more spread than itself, and that can supply its
    weight. What remains of the ball then moves by the small step that makes its sum exact.
    The result has the same entries in the same order, and some may have no weight left.
    """
    left = CFTable(features.table.copy(), features.row_weight)
    for at in np.argsort(removed.radius, kind="stable").tolist():  # the best located first
        mean, weight = removed.mean[at], removed.weight[at]
        offsets = left.mean - mean
        spread_sq = np.einsum("ij,ij->i", offsets, offsets) + left.radius**2
        order = np.argsort(spread_sq, kind="stable")
        weights = np.cumsum(left.weight[order])
        if weight <= 0 or weights[-1] <= 0:
            continue
        scatters = np.cumsum((left.weight * spread_sq)[order])
        n_within = np.count_nonzero(scatters <= weights * (removed.scatter[at] / weight))
        n_needed = np.searchsorted(weights, weight * (1 - _ROUNDING)) + 1
        ball = order[: max(n_within, n_needed)]
        ball_weight = weights[len(ball) - 1]
        if (share_left := 1 - weight / ball_weight) < _ROUNDING:
            left.table[ball, -2:] = 0
            continue
        step = left.weight[ball] @ offsets[ball] / ball_weight * (1 / share_left - 1)
        # A longer step would only magnify the noise in a small remainder.
        if step @ step <= scatters[len(ball) - 1] / ball_weight:
            left.mean[ball] += step
        left.table[ball, -2:] *= share_left
    return left
