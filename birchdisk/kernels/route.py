"""Routing a block of rows through an unchanged tree, by float32 copies of its features.

These keys only choose a row's entry. Whether the row fits there is decided in float64.
"""

from typing import Annotated, Any, NamedTuple

import numpy as np

from birchdisk.kernels.constants import KEY_LANES as LANES
from birchdisk.kernels.features import D0, D1, D2, D3, D4, SCATTER, WEIGHT
from birchdisk.kernels.jit import COMPILING, inlined, kernel, subroutine
from birchdisk.kernels.nodes import Nodes
from birchdisk.kernels.target import instruction_set
from birchdisk.kernels.types import Array, Floats, Ids, Rows, Singles, SingleTable

if COMPILING:
    from birchdisk.kernels.lanes import absolute, add, load, multiply_add, splat, subtract, zeros
    from birchdisk.kernels.tags import TAGS, four_minima, lesser, tagged_minimum, with_tags

_REGISTER_LANES = 16 if instruction_set() == "x86-64-v4" else 8
_TWO_REGISTERS = 2 * _REGISTER_LANES
_FAN_OUT_BITS = 4  # a level has about 16 times the nodes of the one above
_MIN_POINTS_PER_NODE = 3  # `_step_down_by_node` takes four at a time, and would mostly idle
# Scaled coordinates stay below this, so that sums of their squares are finite in float32.
_FARTHEST = 1e16
_Slots = Annotated[np.ndarray, Array("float32", 4)]


class Keys(NamedTuple):
    """The children's means in float32, laid out so that a row is compared with many at once.

    For one row, every measure but D1 is `a * distance_sq + b`, where the child fixes a and b.
    """

    slots: _Slots  # (n_nodes, groups of slots, n_features + 2, LANES): the mean, a and b
    origin: Floats  # (n_features,)
    scale: float


class Descent(NamedTuple):
    """Scratch for the rows that descend together, with a linked list of those at each node."""

    points: SingleTable  # (n, n_features) the rows, scaled
    heads: Ids  # (n_nodes,) the first point of each list. All are -1 between calls.
    links: Ids  # (n,) the next point; the last is its own next
    reached: Ids  # (n,) the nodes that have points


@inlined
def _scaled(keys: Keys, value: float, axis: int) -> float:
    return min(max((value - keys.origin[axis]) * keys.scale, -_FARTHEST), _FARTHEST)


@kernel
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
            tree.stale[child] = child >= capacity  # a node's own children may still need new keys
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
def _add_axis(total: Any, means: Any, coordinate: float) -> Any:
    """Add the squared difference along one axis, with a child in each lane."""
    step = subtract(splat(means, coordinate), means)
    return multiply_add(step, step, total)


@inlined
def _squared_distances(slots: _Slots, start: int, point: Singles) -> Any:
    zero, n_features = zeros(LANES), len(point)
    even, odd = _add_axis(zero, load(zero, slots, start), point[0]), zero
    # Two sums, so that one multiplication need not wait for the last.
    for pair in range((n_features - 1) >> 1):
        at, axis = start + 2 * pair * LANES, 2 * pair
        odd = _add_axis(odd, load(zero, slots, at + LANES), point[axis + 1])
        even = _add_axis(even, load(zero, slots, at + 2 * LANES), point[axis + 2])
    if not n_features & 1:
        at, last = start + (n_features - 1) * LANES, np.uint64(n_features - 1)
        odd = _add_axis(odd, load(zero, slots, at), point[last])
    return add(even, odd)


@inlined
def _absolute_distances(slots: _Slots, start: int, point: Singles) -> Any:
    total = zeros(LANES)
    for axis in range(len(point)):
        step = subtract(load(total, slots, start + axis * LANES), splat(total, point[axis]))
        total = add(total, absolute(step))
    return total


@inlined
def _closest_lane(slots: _Slots, start: int, distances_sq: Any, n_features: int) -> int:
    at = start + n_features * LANES
    a, b = load(distances_sq, slots, at), load(distances_sq, slots, at + LANES)
    return tagged_minimum(multiply_add(a, distances_sq, b), LANES)


@inlined
def _step_down(tree: Nodes, slots: _Slots, points: SingleTable, ids: Ids) -> None:
    """Move each point from its node to the closest child, if there is a lane for each child."""
    capacity, n_features = tree.state[0].capacity, points.shape[1]
    for i in range(len(ids)):
        node = np.uint32(ids[i] - capacity)
        start = node * (n_features + 2) * LANES
        distances_sq = _squared_distances(slots, start, points[i])
        lane = _closest_lane(slots, start, distances_sq, n_features) & (LANES - 1)
        ids[i] = tree.children[node, lane]


@inlined
def _add_all_axes(total: Any, slots: _Slots, start: int, point: Singles, n_features: int) -> Any:
    for axis in range(n_features):
        total = _add_axis(total, load(total, slots, start + axis * LANES), point[axis])
    return total


@inlined
def _step_down_narrow(
    tree: Nodes, slots: _Slots, points: SingleTable, ids: Ids, n_features: int, zero: Any
) -> None:
    """Do `_step_down` for a constant `n_features`, and as many children as `zero` has lanes."""
    capacity, has_factors = tree.state[0].capacity, tree.state[0].distance != D0
    for i in range(len(ids)):
        node = np.uint32(ids[i] - capacity)
        start = node * (n_features + 2) * LANES
        b = load(zero, slots, start + (n_features + 1) * LANES)
        if has_factors:
            a = load(zero, slots, start + n_features * LANES)
            total = multiply_add(a, _add_all_axes(zero, slots, start, points[i], n_features), b)
        else:
            total = _add_all_axes(b, slots, start, points[i], n_features)
        ids[i] = tree.children[node, tagged_minimum(total, LANES) & (LANES - 1)]


@inlined
def _step_down_any(tree: Nodes, slots: _Slots, points: SingleTable, ids: Ids) -> None:
    """Do `_step_down` for any number of children and any distance, up to a quarter slower."""
    state, n_features = tree.state[0], points.shape[1]
    for i in range(len(ids)):
        node, least, slot = ids[i] - state.capacity, 1 << 32, 0
        for group in range((tree.n_children[node] - 1) // LANES + 1):
            start = (node * slots.shape[1] + group) * (n_features + 2) * LANES
            if state.distance == D1:
                measures = _absolute_distances(slots, start, points[i])
            else:
                measures = _squared_distances(slots, start, points[i])
            tagged = _closest_lane(slots, start, measures, n_features)
            if tagged < least:
                least, slot = tagged, group * LANES + (tagged & (LANES - 1))
        ids[i] = tree.children[node, slot]


@inlined
def _closest_so_far(
    closest: Any, slots: _Slots, start: int, first: int, four: Any, zero: Any
) -> Any:
    """Update four points' `closest` by as many children as `zero` has lanes, from slot `first`."""
    at = start + first
    w = x = y = z = zero
    for axis in range(len(four[0])):
        means = load(zero, slots, at)
        w, x = _add_axis(w, means, four[0][axis]), _add_axis(x, means, four[1][axis])
        y, z = _add_axis(y, means, four[2][axis]), _add_axis(z, means, four[3][axis])
        at += LANES
    a, b, tags = load(zero, slots, at), load(zero, slots, at + LANES), load(zero, TAGS, first)
    return (
        lesser(closest[0], with_tags(multiply_add(a, w, b), tags, LANES)),
        lesser(closest[1], with_tags(multiply_add(a, x, b), tags, LANES)),
        lesser(closest[2], with_tags(multiply_add(a, y, b), tags, LANES)),
        lesser(closest[3], with_tags(multiply_add(a, z, b), tags, LANES)),
    )


@inlined
def _closest_to_four(slots: _Slots, start: int, n_children: int, four: Any) -> Any:
    """Do `_closest_lane` for four points in one node, which then share each load of a key."""
    one, two = zeros(_REGISTER_LANES), zeros(_TWO_REGISTERS)
    none = splat(one, np.inf)
    closest, first = (none, none, none, none), np.int64(0)
    while n_children - first > _REGISTER_LANES:  # eight sums keep the multipliers busy
        closest = _closest_so_far(closest, slots, start, first, four, two)
        first += _TWO_REGISTERS
    if first < n_children:
        closest = _closest_so_far(closest, slots, start, first, four, one)
    return four_minima(closest)


@inlined
def _list_by_node(tree: Nodes, descent: Descent, ids: Ids, level: int) -> int:
    """Link the points that are at the same node. Returns how many nodes have any."""
    _, heads, links, reached = descent
    capacity, root, n_reached = tree.state[0].capacity, tree.state[0].root, 0
    if not level:  # all are at the root, and the loop below would stall on its one list
        for i in range(len(ids)):
            links[i] = min(i + 1, len(ids) - 1)
        reached[0], heads[root] = root, 0
        return 1
    for i in range(len(ids)):
        node = np.uint32(ids[i] - capacity)
        head = heads[node]
        links[i], heads[node] = (i if head < 0 else head), i
        reached[np.uint32(n_reached)] = node
        n_reached += head < 0
    return n_reached


@subroutine
def _step_down_by_node(tree: Nodes, slots: _Slots, descent: Descent, ids: Ids, level: int) -> None:
    """Do `_step_down` a node at a time, which keeps its keys cached and skips its empty slots."""
    points, heads, links, reached = descent
    for at in range(_list_by_node(tree, descent, ids, level)):
        node = np.uint32(reached[at])
        start, children = node * (points.shape[1] + 2) * LANES, tree.children[node]
        a, heads[node] = np.uint32(heads[node]), -1
        while True:
            b = np.uint32(links[a])
            c = np.uint32(links[b])
            d = np.uint32(links[c])
            four = points[a], points[b], points[c], points[d]
            tagged = _closest_to_four(slots, start, tree.n_children[node], four)
            ids[a], ids[b] = (children[tagged[0] & (LANES - 1)], children[tagged[1] & (LANES - 1)])
            ids[c], ids[d] = (children[tagged[2] & (LANES - 1)], children[tagged[3] & (LANES - 1)])
            a = np.uint32(links[d])
            if a == d:
                break


@subroutine
def _descend(tree: Nodes, slots: _Slots, descent: Descent, ids: Ids) -> None:
    """Move all the points down a level at a time, so that the processor overlaps their descents.

    The ways of stepping down may round differently. So the choice among them depends on the size
    of the scratch, and not on how many points it holds, or a row's entry would depend on others.
    """
    state, points = tree.state[0], descent.points
    for i in range(len(ids)):
        ids[i] = state.capacity + state.root
    for level in range(state.height):
        n_nodes = state.n_nodes >> min(_FAN_OUT_BITS * (state.height - 1 - level), 63)
        if slots.shape[1] > 1 or state.distance == D1:
            _step_down_any(tree, slots, points, ids)
        # With so few features, a loop over them would cost more than its body.
        elif points.shape[1] == 2 and not level and tree.n_children[state.root] <= _REGISTER_LANES:
            _step_down_narrow(tree, slots, points, ids, np.int64(2), zeros(_REGISTER_LANES))
        elif points.shape[1] == 2:
            _step_down_narrow(tree, slots, points, ids, np.int64(2), zeros(LANES))
        elif points.shape[1] == 3:
            _step_down_narrow(tree, slots, points, ids, np.int64(3), zeros(LANES))
        elif len(points) >= _MIN_POINTS_PER_NODE * n_nodes:
            _step_down_by_node(tree, slots, descent, ids, level)
        else:
            _step_down(tree, slots, points, ids)


@inlined
def _scale(keys: Keys, rows: Rows, points: SingleTable, n_features: int) -> None:
    for i in range(len(rows)):
        for axis in range(n_features):
            points[i, axis] = _scaled(keys, rows[i, axis], axis)


@kernel
def route(tree: Nodes, keys: Keys, rows: Rows, descent: Descent, entries: Ids) -> None:
    """Find the entry that each row descends to."""
    points = descent.points
    for first in range(0, len(rows), len(points)):
        end = first + len(points)
        if rows.shape[1] == 2 and points.shape[1] == 2:  # then it is one flat loop
            _scale(keys, rows[first:end], points, np.int64(2))
        else:
            _scale(keys, rows[first:end], points, rows.shape[1])
        _descend(tree, keys.slots, descent, entries[first:end])
