"""Merging clustering features, and the distances between them."""

from birchdisk.kernels.jit import inlined
from birchdisk.kernels.types import Floats, Row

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
def dissimilarity(measure: int, a: Floats, b: Floats) -> float:
    """How far apart two features are by `measure`: D1 itself, or the square of any other."""
    if measure == D1:
        total = 0.0
        for axis in range(len(a) - 2):
            total += abs(a[axis] - b[axis])
        return total
    distance_sq = squared_distance(a, b, len(a) - 2)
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
