"""Weighted quantiles, of one group or of several at once."""

import numpy as np

from birchdisk.data.arrays import Floats, Ids


def quantiles_by_label(
    values: Floats, weights: Floats, labels: Ids, k: int, share: float
) -> Floats:
    """For each of k labels, the value that has this share of the label's weight below it."""
    order, totals = np.lexsort((values, labels)), np.bincount(labels, weights, k)
    places = np.searchsorted(np.cumsum(weights[order]), np.cumsum(totals) - totals * (1 - share))
    return values[order[np.minimum(places, len(order) - 1)]]


def quantile(values: Floats, weights: Floats, share: float) -> float:
    return float(quantiles_by_label(values, weights, np.zeros(len(values), np.int32), 1, share)[0])
