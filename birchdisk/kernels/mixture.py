"""The loops of a Gaussian mixture around its matrix products. See `data/gaussians.py`."""

import math

import numpy as np

from birchdisk.kernels.jit import inlined, kernel
from birchdisk.kernels.types import Floats, Ids, ReadFloats, ReadTable, Table

_NEGLIGIBLE = -16  # the log of a density over the best one, which single precision would lose


@kernel
def fill_terms(coordinates: ReadTable, terms: Table) -> None:
    d = coordinates.shape[1]
    for i in range(len(coordinates)):
        point, own, at = coordinates[i], terms[i], d + 1
        own[0] = 1
        for axis in range(d):
            value = own[1 + axis] = point[axis]
            for other in range(np.uint64(d - axis)):
                own[np.uint64(at) + other] = value * point[np.uint64(axis) + other]
            at += d - axis


@inlined
def _relative(logs: Floats) -> tuple[int, float, float]:
    """Turn logs into densities over the best. Returns its place, its log, and their sum."""
    best, most, total = 0, logs[0], 0.0
    for at in range(1, len(logs)):
        if logs[at] > most:
            best, most = at, logs[at]
    for at in range(len(logs)):
        logs[at] = math.exp(logs[at] - most) if logs[at] - most > _NEGLIGIBLE else 0.0
        total += logs[at]
    return best, most, total


@kernel
def posteriors(logs: Table, best: Ids, probabilities: Floats, densities: Floats) -> None:
    """Find each point's likeliest component, its probability, and the mixture's log density."""
    for i in range(len(logs)):
        best[i], most, total = _relative(logs[i])
        probabilities[i], densities[i] = 1 / total, most + math.log(total)


@kernel
def share_out(logs: Table, weights: ReadFloats) -> tuple[float, float]:
    """Turn logs into each point's weight in each component.

    Returns the weighted sums of the log-likelihood and of the entropy.
    """
    likelihood = entropy = 0.0
    for i in range(len(logs)):
        _, most, total = _relative(logs[i])
        likelihood += weights[i] * most
        entropy += weights[i] * math.log(total)
        share = weights[i] / total
        for component in range(logs.shape[1]):
            logs[i, component] *= share
    return likelihood + entropy, entropy
