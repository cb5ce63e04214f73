"""The sums behind k-means: over the tree's entries, and over labeled rows."""

import numpy as np

from birchdisk.kernels.features import (
    D0,
    D4,
    SCATTER,
    WEIGHT,
    clear,
    dissimilarities,
    merge,
    squared_distance,
)
from birchdisk.kernels.jit import inlined, kernel
from birchdisk.kernels.types import (
    Flags,
    Floats,
    Ids,
    IdTable,
    IndexTable,
    Indices,
    ReadFloats,
    Rows,
    Table,
)

# A cluster merges once in a round, but one that is so many times heavier than its partners hardly
# moves. It takes them all, or a star of n light ones would need n rounds.
_HUB_WEIGHTS = 32
_MAX_SWEEPS = 6


@kernel
def pool(table: Table, labels: Ids, pooled: Table) -> None:
    """Merge the features that share a label."""
    for label in range(len(pooled)):
        clear(pooled[label])
    for i in range(len(table)):
        if table[i, WEIGHT] > 0:
            merge(pooled[labels[i]], table[i])


@kernel
def distances_sq_to(table: Table, labels: Ids, centers: Table, distances_sq: Floats) -> None:
    """Measure the squared distance from each feature to the center that its label names."""
    for i in range(len(table)):
        distances_sq[i] = squared_distance(table[i], centers[labels[i]], table.shape[1] - 2)


@kernel
def merge_costs(table: Table, first: int, neighbors: IdTable, costs: Table) -> None:
    """What merging with each of its neighbors adds to the error, for features from `first` on."""
    for i in range(len(neighbors)):
        dissimilarities(np.int64(D4), table, neighbors[i], table[first + i], costs[i])


@kernel
def pair_up(order: Indices, partners: Ids, table: Table, taken: Flags, into: Indices) -> None:
    """Set `into` to the heavier of each feature of `order` and its partner, if both are free."""
    for one in order:
        other = np.int64(partners[one])
        weight, other_weight = table[one, WEIGHT], table[other, WEIGHT]
        is_hub = into[other] == other and other_weight >= _HUB_WEIGHTS * weight
        if not taken[one] and (is_hub or not taken[other]):
            taken[one] = taken[other] = True
            into[one] = into[other] = one if weight >= other_weight else other


@kernel
def seed(
    table: Table,
    draws: Table,
    least_sq: Floats,
    tried_sq: Table,
    errors: Floats,
    tried: Ids,
    chosen: Ids,
) -> int:
    """Choose features by greedy k-means++. Returns how many, which is fewer if no others differ.

    Each line of `draws` is uniform and ascending. `least_sq` starts as ones. The rest is scratch.
    """
    for number in range(len(chosen)):
        total = running = 0.0
        for i in range(len(table)):
            total += table[i, WEIGHT] * least_sq[i]
        if not total > 0:
            return number
        at = -1
        for draw in range(len(tried)):
            while running <= draws[number, draw] * total and at < len(table) - 1:
                at += 1
                running += table[at, WEIGHT] * least_sq[at]
            tried[draw], errors[draw] = at, 0.0
        for i in range(len(table)):
            dissimilarities(np.int64(D0), table, tried, table[i], tried_sq[i])
            for draw in range(len(tried)):
                tried_sq[i, draw] = min(tried_sq[i, draw], least_sq[i] if number else np.inf)
                errors[draw] += table[i, WEIGHT] * tried_sq[i, draw]
        best = 0
        for draw in range(len(tried)):
            best = draw if errors[draw] < errors[best] else best
        chosen[number] = tried[best]
        for i in range(len(table)):
            least_sq[i] = tried_sq[i, best]
    return len(chosen)


@inlined
def _move_if_better(feature: Floats, source: Floats, target: Floats) -> float:
    """Hartigan's rule. Unlike Lloyd's, it allows for a feature's pull on its own center.

    Returns how much the scatter has fallen.
    """
    weight, n_features = feature[WEIGHT], len(feature) - 2
    rest = source[WEIGHT] - weight
    if rest <= 1e-9 * weight or target[WEIGHT] == 0:
        return 0.0
    saved = squared_distance(feature, source, n_features) * weight * source[WEIGHT] / rest
    added = squared_distance(feature, target, n_features) * weight * target[WEIGHT]
    gain = saved - added / (target[WEIGHT] + weight)
    if not gain > 0:
        return 0.0
    for axis in range(n_features):
        source[axis] -= weight / rest * (feature[axis] - source[axis])
    source[WEIGHT] = rest
    source[SCATTER] = max(source[SCATTER] - feature[SCATTER] - saved, 0.0)
    merge(target, feature)
    return gain


@kernel
def transfer(
    table: Table, labels: Ids, second: Ids, clusters: Table, changed: Indices, least_gain: float
) -> int:
    """Move features between their two best clusters: Hartigan and Wong's quick-transfer stage.

    It ends after a sweep that gains under `least_gain`, and returns how many moves it tried.
    `changed` starts as zeros, and gets the time of each cluster's last change.
    """
    n_tried = 0
    for sweep in range(_MAX_SWEEPS):
        gained = 0.0
        for i in range(len(table)):
            own, other, now = np.uint32(labels[i]), np.uint32(second[i]), sweep * len(table) + i
            if own == other or max(changed[own], changed[other]) <= now - len(table):
                continue
            n_tried += 1
            gain = _move_if_better(table[i], clusters[own], clusters[other])
            if gain > 0:
                labels[i], second[i], gained = other, own, gained + gain
                changed[own] = changed[other] = now
        if gained <= least_gain:
            break
    return n_tried


@kernel
def tally(
    rows: Rows,
    weights: ReadFloats,
    labels: Ids,
    distances_sq: Floats,
    centers: Table,
    limits_sq: Floats,
    flagged: Flags,
    sums: Table,
    counts: Indices,
) -> None:
    """Flag also the rows beyond their cluster's limit, and sum offsets from the centers.

    Row 2c of `sums` and `counts` takes cluster c's ordinary rows, and row 2c + 1 its outliers.
    """
    for i in range(len(rows)):
        flagged[i] |= distances_sq[i] > limits_sq[np.uint32(labels[i])]
    for i in range(len(rows)):  # a second loop, so that no sum's address waits for a comparison
        label, weight = np.uint32(labels[i]), weights[i] if len(weights) else 1.0
        at = np.uint32(2 * label + flagged[i])
        if rows.shape[1] == 2:  # a loop would cost more than its body
            sums[at, 0] += weight * (rows[i, 0] - centers[label, 0])
            sums[at, 1] += weight * (rows[i, 1] - centers[label, 1])
        else:
            for axis in range(rows.shape[1]):
                sums[at, axis] += weight * (rows[i, axis] - centers[label, axis])
        sums[at, WEIGHT] += weight
        sums[at, SCATTER] += weight * distances_sq[i]
        counts[at] += 1


@kernel
def keep_closest(
    labels: Ids, distances_sq: Floats, first: int, held_sq: Table, held: IndexTable
) -> None:
    """Keep the closest few rows of each cluster, numbered from `first`.

    The last column of `held_sq` has the largest distance held, which a new row must beat.
    """
    n_held = held.shape[1]
    for i in range(len(labels)):
        label = np.uint32(labels[i])
        if distances_sq[i] < held_sq[label, n_held]:
            place = 0
            while held_sq[label, place] != held_sq[label, n_held]:
                place += 1
            held_sq[label, place], held[label, place] = distances_sq[i], first + i
            held_sq[label, n_held] = 0.0
            for place in range(n_held):
                held_sq[label, n_held] = max(held_sq[label, n_held], held_sq[label, place])
