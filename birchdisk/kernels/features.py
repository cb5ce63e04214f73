"""Merging clustering features, and the distances between them."""

import numpy as np

from birchdisk.kernels.jit import inlined
from birchdisk.kernels.types import Floats, Ids, Row, Table

# Stated here as well as in birchdisk.data.cf_table, since the cache key covers only this folder.
WEIGHT, SCATTER = -2, -1
# The BIRCH paper's distances: Euclidean and Manhattan between means, average between the sets,
# diameter of the union, and increase in variance (Ward's).
D0, D1, D2, D3, D4, RADIUS = range(6)
MEASURES = {
    **{f"d{number}": number for number in (D0, D1, D2, D3, D4)},
    "variance": D4,
    "diameter": D3,
    "radius": RADIUS,
}
_MIN_SHARED_FEATURES = 3  # from which `dissimilarities` gains by taking four at a time


@inlined
def squared_distance(a: Row, b: Row, n_features: int) -> float:
    if n_features == 2:  # a loop would cost more than its body
        first, second = a[0] - b[0], a[1] - b[1]
        return first * first + second * second
    total = 0.0
    for axis in range(n_features):
        step = a[axis] - b[axis]
        total += step * step
    return total


@inlined
def spread(feature: Floats) -> float:
    """The feature's squared radius: the mean squared distance of its rows from their mean."""
    return feature[SCATTER] / feature[WEIGHT]


@inlined
def extent_sq(measure: int, weight: float, scatter: float) -> float:
    """The squared radius (for RADIUS) or diameter (for D3) of a set."""
    if measure == RADIUS:
        return scatter / weight
    # Whatever has a scatter holds at least two rows, however light they are.
    return 2 * scatter / max(weight - 1, weight / 2)


@inlined
def _by_distance(measure: int, distance_sq: float, a: Floats, b: Floats) -> float:
    """Any measure but D1, from the squared distance between the means."""
    if measure == D0:
        return distance_sq
    if measure == D2:
        return distance_sq + spread(a) + spread(b)
    weight = a[WEIGHT] + b[WEIGHT]
    increase = distance_sq * (a[WEIGHT] * b[WEIGHT] / weight)
    if measure == D4:
        return increase
    return extent_sq(measure, weight, a[SCATTER] + b[SCATTER] + increase)


@inlined
def dissimilarity(measure: int, a: Floats, b: Floats) -> float:
    """How far apart two features are by `measure`: D1 itself, or the square of any other."""
    if measure == D1:
        total = 0.0
        for axis in range(len(a) - 2):
            total += abs(a[axis] - b[axis])
        return total
    return _by_distance(measure, squared_distance(a, b, len(a) - 2), a, b)


@inlined
def dissimilarities(measure: int, table: Table, ids: Ids, feature: Floats, values: Floats) -> None:
    """Fill `values` with the dissimilarity of each of `table[ids]` to a feature."""
    n_features, last = len(feature) - 2, len(ids) - 1
    if measure == D1 or n_features < _MIN_SHARED_FEATURES:
        for at in range(len(ids)):
            values[at] = dissimilarity(measure, table[np.uint32(ids[at])], feature)
        return
    # Four at a time share each read of the feature, and wait for memory together.
    for first in range(0, len(ids), 4):
        places = first, min(first + 1, last), min(first + 2, last), min(first + 3, last)
        a, b = table[np.uint32(ids[places[0]])], table[np.uint32(ids[places[1]])]
        c, d = table[np.uint32(ids[places[2]])], table[np.uint32(ids[places[3]])]
        to_a = to_b = to_c = to_d = 0.0
        for axis in range(n_features):
            x = feature[axis]
            to_a += (a[axis] - x) * (a[axis] - x)
            to_b += (b[axis] - x) * (b[axis] - x)
            to_c += (c[axis] - x) * (c[axis] - x)
            to_d += (d[axis] - x) * (d[axis] - x)
        values[places[0]], values[places[1]] = to_a, to_b
        values[places[2]], values[places[3]] = to_c, to_d
    if measure != D0:
        for at in range(len(ids)):
            values[at] = _by_distance(measure, values[at], table[np.uint32(ids[at])], feature)


@inlined
def copy(into: Floats, feature: Floats) -> None:
    for position in range(len(into)):
        into[position] = feature[position]


@inlined
def clear(feature: Floats) -> None:
    for position in range(len(feature)):
        feature[position] = 0.0


@inlined
def merge(into: Floats, feature: Floats) -> None:
    """Add `feature` to `into`, which may be cleared."""
    weight = into[WEIGHT] + feature[WEIGHT]
    share = feature[WEIGHT] / weight
    distance_sq = 0.0
    for axis in range(len(into) - 2):
        step = feature[axis] - into[axis]
        distance_sq += step * step
        into[axis] += share * step
    into[SCATTER] += feature[SCATTER] + distance_sq * share * into[WEIGHT]
    into[WEIGHT] = weight
