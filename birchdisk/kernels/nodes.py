"""The arrays of a CF tree, and the splits that keep it balanced.

Entries and nodes share one table of features. Ids below `capacity` are leaf entries (weight 0
when free); node `n` has the id `capacity + n` (no children when free).
"""

from typing import Annotated, NamedTuple

import numpy as np

from birchdisk.kernels.features import clear, dissimilarities, dissimilarity, merge
from birchdisk.kernels.jit import inlined, subroutine
from birchdisk.kernels.types import Array, Flags, Floats, Ids, IdTable, Table

# Each side of a split gets this share, or in many dimensions one side would get a single entry.
MIN_SHARE = 0.3
NO_PARENT = -1

STATE = np.dtype(
    [
        ("threshold_sq", "f8"),
        # No merge may pass `limit_sq` by `limit_measure`, however high the threshold is.
        ("limit_sq", "f8"),
        ("limit_measure", "i8"),
        *[(name, "i8") for name in ("capacity", "branching_factor", "leaf_size")],
        *[(name, "i8") for name in ("distance", "criterion", "merge_refinement")],
        *[(name, "i8") for name in ("root", "height", "n_entries", "n_nodes")],
        # No entry or node before these is free.
        *[(name, "i8") for name in ("entry_cursor", "node_cursor")],
    ]
)


class Nodes(NamedTuple):
    features: Table  # (n_ids, n_features + 2)
    parent: Ids  # (n_ids,) the node that holds each id
    stale: Flags  # (n_ids,) whether the routing key lags behind the feature
    children: IdTable  # (n_nodes, max(B, L)) ids
    n_children: Ids  # (n_nodes,)
    members: Ids  # (2 max(B, L),) the ids that a split is dividing
    values: Floats  # (2 max(B, L),) scratch for a measure of each of those, or of a node's children
    state: Annotated[np.ndarray, Array(STATE, 1)]  # one record


@inlined
def add_upward(tree: Nodes, first: int, feature: Floats) -> None:
    """Merge `feature` into the id `first` and all of its ancestors."""
    member = first
    while True:
        merge(tree.features[member], feature)
        tree.stale[member] = True
        if tree.parent[member] == NO_PARENT:
            return
        member = tree.state[0].capacity + tree.parent[member]


@inlined
def within_limit(tree: Nodes, a: Floats, b: Floats) -> bool:
    state = tree.state[0]
    return state.limit_sq == np.inf or dissimilarity(state.limit_measure, a, b) <= state.limit_sq


@inlined
def _adopt(tree: Nodes, node: int, member: int) -> None:
    tree.children[node, tree.n_children[node]] = member
    tree.n_children[node] += 1
    tree.parent[member] = node
    tree.stale[member] = True


@inlined
def _free_node(tree: Nodes) -> int:
    state = tree.state[0]
    state.n_nodes += 1
    while tree.n_children[state.node_cursor]:
        state.node_cursor += 1
    return state.node_cursor


@inlined
def _collect(tree: Nodes, node: int, n_members: int) -> int:
    for slot in range(tree.n_children[node]):
        tree.members[n_members + slot] = tree.children[node, slot]
    return n_members + tree.n_children[node]


@subroutine
def _extreme_pair(
    features: Table, ids: Ids, values: Floats, measure: int, sign: float
) -> tuple[int, int]:
    """Positions in `ids` of the farthest pair (`sign` 1) or the closest (`sign` -1)."""
    first, second, extreme = 0, 1, -np.inf
    for i in range(len(ids) - 1):
        later = ids[i + 1 :]
        dissimilarities(measure, features, later, features[ids[i]], values)
        for j in range(len(later)):
            if sign * values[j] > extreme:
                first, second, extreme = i, i + 1 + j, sign * values[j]
    return first, second


@subroutine
def _assign_sides(features: Table, ids: Ids, side: Floats, measure: int, limit: int) -> None:
    """Split around the two farthest ids: `side` is positive for those with the second."""
    n = len(ids)
    first, second = _extreme_pair(features, ids, side, measure, 1.0)
    n_second = 0
    for i in range(n):
        to_first = dissimilarity(measure, features[ids[i]], features[ids[first]])
        to_second = dissimilarity(measure, features[ids[i]], features[ids[second]])
        side[i] = -np.inf if i == first else np.inf if i == second else to_first - to_second
        n_second += side[i] > 0
    least = max(int(MIN_SHARE * n), n - limit)
    while min(n_second, n - n_second) < least:
        to_second_side = n_second < least
        mover = -1
        for i in range(n):
            crowded = (side[i] > 0) != to_second_side
            if crowded and (mover < 0 or abs(side[i]) < abs(side[mover])):
                mover = i
        side[mover] = np.inf if to_second_side else -np.inf
        n_second += 1 if to_second_side else -1


@subroutine
def _distribute(tree: Nodes, n_members: int, first: int, second: int, limit: int) -> None:
    """Put `tree.members` into the node `first`, or into both nodes if they exceed `limit`."""
    state = tree.state[0]
    divided = n_members > limit
    if divided:
        _assign_sides(tree.features, tree.members[:n_members], tree.values, state.distance, limit)
    for node in (first, second):
        tree.n_children[node] = 0
        clear(tree.features[state.capacity + node])
        tree.stale[state.capacity + node] = True
    for i in range(n_members):
        node = second if divided and tree.values[i] > 0 else first
        _adopt(tree, node, np.int64(tree.members[i]))
        merge(tree.features[state.capacity + node], tree.features[tree.members[i]])


@subroutine
def attach(tree: Nodes, leaf: int, entry: int) -> None:
    """Add `entry`, which the ancestors already count, to `leaf`, splitting upward as needed."""
    state = tree.state[0]
    node, member, limit = leaf, entry, state.leaf_size
    split, split_limit = -1, limit
    while tree.n_children[node] == limit:
        n_members = _collect(tree, node, np.int64(0))
        tree.members[n_members] = member
        sibling = _free_node(tree)
        _distribute(tree, n_members + 1, node, sibling, limit)
        split, split_limit, member = state.capacity + node, limit, state.capacity + sibling
        if node == state.root:
            state.root = _free_node(tree)
            state.height += 1
            tree.members[0], tree.members[1] = split, member
            tree.parent[state.capacity + state.root] = NO_PARENT
            _distribute(tree, np.int64(2), state.root, state.root, state.branching_factor)
            return
        node, limit = int(tree.parent[split]), state.branching_factor
    _adopt(tree, node, member)
    if split < 0 or not state.merge_refinement:
        return

    # The paper's merging refinement: where the splits end, merge or redivide the closest children.
    ids = tree.children[node, : tree.n_children[node]]
    i, j = _extreme_pair(tree.features, ids, tree.values, state.distance, -1.0)
    if ids[i] == split and ids[j] == member:
        return
    first, second = ids[i] - state.capacity, ids[j] - state.capacity
    n_members = _collect(tree, second, _collect(tree, first, np.int64(0)))
    _distribute(tree, n_members, first, second, split_limit)
    if not tree.n_children[second]:
        state.n_nodes -= 1
        state.node_cursor = min(state.node_cursor, second)
        tree.n_children[node] -= 1
        ids[j] = ids[-1]
        tree.stale[ids[j]] = True
