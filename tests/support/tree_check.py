"""The invariants of a CF tree."""

import math

import numpy as np

from birchdisk import kernels
from birchdisk.data.cf_table import SCATTER, WEIGHT, CFTable


def check_tree(tree):
    """Raise AssertionError, naming the invariant, if one is broken."""
    nodes, capacity = tree.nodes, tree.shape.capacity
    level = [capacity + int(tree._state["root"])]
    assert nodes.parent[level[0]] == kernels.nodes.NO_PARENT, "the root has a parent"
    n_nodes = 0
    for depth in range(1, tree.height + 1):
        at_leaves, below = depth == tree.height, []
        limit = tree.shape.leaf_size if at_leaves else tree.shape.branching_factor
        for node in (member - capacity for member in level):
            assert nodes.n_children[node] <= limit, "a node is overfull"
            children = nodes.children[node, : nodes.n_children[node]]
            assert len(children) or not tree.n_entries, "a node is empty"
            assert np.all((children < capacity) == at_leaves), "the leaves differ in depth"
            assert np.all(nodes.parent[children] == node), "a parent link is wrong"
            assert not len(children) or _is_sum(
                nodes.features[capacity + node], CFTable(nodes.features[children])
            ), "a node is not the sum of its children"
            below += children.tolist()
        n_nodes, level = n_nodes + len(level), below
    assert sorted(level) == np.flatnonzero(tree.pool.weight).tolist(), "an entry is not linked"
    assert len(level) == tree.n_entries, "the count of entries is wrong"
    assert n_nodes == tree._state["n_nodes"], "the count of nodes is wrong"
    entries = tree.entries()
    assert np.all(entries.scatter >= 0), "a scatter is negative"
    if tree.criterion != "variance":
        extent = entries.radius if tree.criterion == "radius" else entries.diameter
        assert np.all(extent <= math.sqrt(tree.threshold_sq) * (1 + 1e-6)), "T is exceeded"


def _is_sum(total, parts):
    weight = parts.weight.sum()
    offsets = parts.mean - total[:WEIGHT]
    scatter = parts.scatter.sum() + parts.weight @ (offsets**2).sum(axis=1)
    slack = 1e-6 * math.sqrt(scatter / weight) + 1e-12 * np.abs(parts.mean).max()
    return (
        math.isclose(total[WEIGHT], weight)
        and np.abs(parts.weight @ offsets / weight).max() <= slack
        and abs(math.sqrt(total[SCATTER] / weight) - math.sqrt(scatter / weight)) <= slack
    )
