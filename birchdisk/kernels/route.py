"""Routing a block of rows through an unchanged tree, by float32 copies of its features.

These keys only choose a row's entry. Whether the row fits there is decided in float64.
"""

from typing import Any, NamedTuple

import numpy as np

from birchdisk.data.arrays import Floats, Ids, Rows, Singles
from birchdisk.kernels import types
from birchdisk.kernels.features import D1, D2, D3, D4, SCATTER, WEIGHT
from birchdisk.kernels.jit import (
    COMPILING,
    FLOAT,
    FLOATS,
    IDS,
    ROW_TYPES,
    inlined,
    kernel,
    subroutine,
)
from birchdisk.kernels.nodes import NODES, Nodes

if COMPILING:
    from birchdisk.kernels.lanes import (
        absolute,
        add,
        count_of,
        load,
        multiply_add,
        splat,
        subtract,
        tagged_minimum,
        zeros,
    )

LANES, _HALF_LANES = 32, 16
# Scaled coordinates stay below this, so that sums of their squares are finite in float32.
_FARTHEST = 1e16


class Keys(NamedTuple):
    """For one row, every measure but D1 is `a * distance_sq + b`; the child fixes a and b."""

    slots: Singles  # (n_nodes, groups of slots, n_features + 2, LANES): the mean, a and b
    origin: Floats  # (n_features,)
    scale: float


KEYS = types.NamedTuple((types.float32[:, :, :, ::1], FLOATS, FLOAT), Keys)


@inlined
def _scaled(keys: Keys, value: float, axis: int) -> float:
    return min(max((value - keys.origin[axis]) * keys.scale, -_FARTHEST), _FARTHEST)


@kernel((NODES, KEYS))
def refresh_keys(tree: Nodes, keys: Keys) -> None:
    """Recompute the keys of changed features. Only a stale node can have such a child."""
    capacity, distance = tree.state[0].capacity, tree.state[0].distance
    n_features = len(keys.origin)
    for node in range(len(tree.n_children)):
        if not tree.stale[capacity + node] or not tree.n_children[node]:
            continue
        for slot in range(keys.slots.shape[1] * LANES):
            key = keys.slots[node, slot // LANES, :, slot % LANES]
            if slot >= tree.n_children[node]:
                key[n_features + 1] = np.inf
                continue
            child = tree.children[node, slot]
            if not tree.stale[child]:
                continue
            tree.stale[child] = child >= capacity  # a node may not have had its own turn yet
            feature = tree.features[child]
            for axis in range(n_features):
                key[axis] = _scaled(keys, feature[axis], axis)
            weight = feature[WEIGHT]
            spread = min(feature[SCATTER] / weight * keys.scale * keys.scale, _FARTHEST**2)
            a, b = 1.0, 0.0
            if distance == D2:
                b = spread
            elif distance == D3:
                a, b = 2 / (weight + 1), 2 * spread
            elif distance == D4:
                a = weight / (weight + 1)
            key[n_features], key[n_features + 1] = a, b
    for member in range(capacity, len(tree.stale)):
        tree.stale[member] = False


@inlined
def _squared_distances(
    slots: Singles, start: int, point: Singles, n_features: int, zero: Any
) -> Any:
    """From the point to as many slots as `zero` has lanes."""
    step = subtract(load(zero, slots, start), splat(zero, point[0]))
    even, odd = multiply_add(step, step, zero), zero
    # Two sums, so that one multiplication need not wait for the last.
    for pair in range((n_features - 1) >> 1):
        at, axis = start + 2 * pair * LANES, 2 * pair
        step = subtract(load(zero, slots, at + LANES), splat(zero, point[axis + 1]))
        odd = multiply_add(step, step, odd)
        step = subtract(load(zero, slots, at + 2 * LANES), splat(zero, point[axis + 2]))
        even = multiply_add(step, step, even)
    if not n_features & 1:
        at, last = start + (n_features - 1) * LANES, np.uint64(n_features - 1)
        step = subtract(load(zero, slots, at), splat(zero, point[last]))
        odd = multiply_add(step, step, odd)
    return add(even, odd)


@inlined
def _absolute_distances(slots: Singles, start: int, point: Singles) -> Any:
    total = zeros(LANES)
    for axis in range(len(point)):
        step = subtract(load(total, slots, start + axis * LANES), splat(total, point[axis]))
        total = add(total, absolute(step))
    return total


@inlined
def _closest_lane(slots: Singles, start: int, distances_sq: Any, n_features: int) -> int:
    at = start + n_features * LANES
    a, b = load(distances_sq, slots, at), load(distances_sq, slots, at + LANES)
    return tagged_minimum(multiply_add(a, distances_sq, b))


@inlined
def _step_down(
    tree: Nodes, slots: Singles, points: Singles, ids: Ids, n_features: int, zero: Any
) -> None:
    """Move each point from its node to the closest child, if `zero` has a lane for each child."""
    capacity, stride = tree.state[0].capacity, (n_features + 2) * LANES
    for i in range(len(ids)):
        node = np.uint32(ids[i] - capacity)
        distances_sq = _squared_distances(slots, node * stride, points[i], n_features, zero)
        lane = _closest_lane(slots, node * stride, distances_sq, n_features) & (count_of(zero) - 1)
        ids[i] = tree.children[node, lane]


@inlined
def _step_down_any(tree: Nodes, slots: Singles, points: Singles, ids: Ids) -> None:
    state, n_features = tree.state[0], points.shape[1]
    for i in range(len(ids)):
        node, least, slot = ids[i] - state.capacity, 1 << 32, 0
        for group in range((tree.n_children[node] - 1) // LANES + 1):
            start = (node * slots.shape[1] + group) * (n_features + 2) * LANES
            if state.distance == D1:
                distances_sq = _absolute_distances(slots, start, points[i])
            else:
                distances_sq = _squared_distances(slots, start, points[i], n_features, zeros(LANES))
            tagged = _closest_lane(slots, start, distances_sq, n_features)
            if tagged < least:
                least, slot = tagged, group * LANES + (tagged & (LANES - 1))
        ids[i] = tree.children[node, slot]


@subroutine
def _descend(tree: Nodes, slots: Singles, points: Singles, ids: Ids) -> None:
    """A level at a time over all the points, so that their descents overlap in the processor."""
    state, n_features = tree.state[0], points.shape[1]
    for i in range(len(ids)):
        ids[i] = state.capacity + state.root
    for level in range(state.height):
        if slots.shape[1] > 1 or state.distance == D1:
            _step_down_any(tree, slots, points, ids)
        # With so few features, a loop over them would cost more than its body.
        elif n_features == 2:
            _step_down(tree, slots, points, ids, np.int64(2), zeros(LANES))
        elif n_features == 3:
            _step_down(tree, slots, points, ids, np.int64(3), zeros(LANES))
        elif level == 0 and tree.n_children[state.root] <= _HALF_LANES:
            _step_down(tree, slots, points, ids, n_features, zeros(_HALF_LANES))
        else:
            _step_down(tree, slots, points, ids, n_features, zeros(LANES))


@kernel(*[(NODES, KEYS, rows, types.float32[:, ::1], IDS) for rows in ROW_TYPES])
def route(tree: Nodes, keys: Keys, rows: Rows, points: Singles, entries: Ids) -> None:
    """The entry that each row descends to. `points` is scratch for a run of rows."""
    for first in range(0, len(rows), len(points)):
        run = rows[first : first + len(points)]
        for i in range(len(run)):
            for axis in range(rows.shape[1]):
                points[i, axis] = _scaled(keys, run[i, axis], axis)
        _descend(tree, keys.slots, points, entries[first : first + len(run)])
