import numpy as np
import pytest

from birchdisk import kernels
from birchdisk.algorithms.tree import CFTree
from birchdisk.algorithms.tree_shape import TreeShape
from birchdisk.data.cf_table import CFTable


def grown(n_features, distance):
    random = np.random.default_rng(n_features)
    tree = CFTree(TreeShape(n_features, 2000), distance=distance)
    entries = CFTable.of(random.normal(size=(1500, n_features)), random.uniform(1, 4, 1500))
    assert not len(tree.insert(entries)) and tree.height == 3
    kernels.route.refresh_keys(tree.nodes, tree.keys)
    return tree, random.normal(size=(301, n_features))


def routed(tree, rows, n_points):
    points, heads = np.empty((n_points, rows.shape[1]), "f4"), np.full(tree.shape.n_nodes, -1, "i4")
    descent = kernels.route.Descent(points, heads, *np.empty((2, n_points), "i4"))
    kernels.route.route(tree.nodes, tree.keys, rows, descent, entries := np.empty(len(rows), "i4"))
    assert (heads == -1).all()
    return entries


def descended(tree, row, distance):
    nodes, capacity = tree.nodes, tree.shape.capacity
    member = capacity + nodes.state["root"][0]
    while member >= capacity:
        children = nodes.children[member - capacity, : nodes.n_children[member - capacity]]
        table = CFTable(nodes.features[children])
        factor = table.weight / (table.weight + 1) if distance == "d4" else 1
        member = children[np.argmin(factor * ((table.mean - row) ** 2).sum(axis=1))]
    return member


@pytest.mark.parametrize("distance", ["d0", "d4"])
@pytest.mark.parametrize("n_features", [1, 2, 3, 4, 17])
def test_rows_reach_the_closest_child_at_each_level_however_many_go_together(n_features, distance):
    tree, rows = grown(n_features, distance)
    expected = [descended(tree, row, distance) for row in rows]
    for n_points in (1, 30, 512):
        assert routed(tree, rows, n_points).tolist() == expected


@pytest.mark.parametrize("n_features", [2, 5])
def test_a_near_tie_falls_the_same_way_whatever_rows_come_with_it(n_features):
    tree, _ = grown(n_features, "d0")
    means = tree.entries().mean
    rows = (means[1:] + means[:-1]) / 2
    alone = [routed(tree, row[None], 512)[0] for row in rows]
    assert routed(tree, rows, 512).tolist() == alone
