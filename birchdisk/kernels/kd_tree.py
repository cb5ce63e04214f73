"""The exact nearest center through a k-d tree. The root is node 1, and n has 2n and 2n + 1."""

from typing import NamedTuple

import numpy as np

from birchdisk.data.arrays import Floats, Ids, Rows
from birchdisk.kernels import types
from birchdisk.kernels.features import squared_distance
from birchdisk.kernels.jit import FLOATS, IDS, ROW_TYPES, TABLE, inlined, kernel

GROUP = 8  # neighbors that are compared between two checks of the bound
_BATCH = 256  # rows that descend together, so that their loads overlap


class Tree(NamedTuple):
    centers: Floats
    axes: Ids  # for each inner node
    cuts: Floats
    boxes: Floats  # for each node, the low corner and then the high one
    members: Ids  # for each leaf, its centers
    pivots: Floats  # a point in it, and the distance to the first center after each GROUP
    neighbors: Ids  # the centers nearest to that point


_ID_TABLE = types.int32[:, ::1]
_TREE = types.NamedTuple((TABLE, IDS, FLOATS, TABLE, _ID_TABLE, TABLE, _ID_TABLE), Tree)


@inlined
def _nearer(tree: Tree, row: Rows, center: int, best: int, best_sq: float) -> tuple[int, float]:
    distance_sq = squared_distance(row, tree.centers[np.uint32(center)], tree.centers.shape[1])
    wins = (distance_sq < best_sq) | ((distance_sq == best_sq) & (center < best))
    return center if wins else best, min(distance_sq, best_sq)


@inlined
def _box_sq(box: Floats, row: Rows) -> float:
    n_features, total = len(box) // 2, 0.0
    for axis in range(n_features):
        total += max(box[axis] - row[axis], row[axis] - box[n_features + axis], 0.0) ** 2
    return total * (1 - 1e-12)


@inlined
def _backtrack(tree: Tree, row: Rows, leaf: int, best: int, best_sq: float) -> tuple[int, float]:
    """Search the row's leaf, and then the sibling of each node above it."""
    n_leaves, top, above = len(tree.members), leaf, leaf
    while top:
        node = top
        while True:
            if _box_sq(tree.boxes[node], row) <= best_sq:
                if node < n_leaves:
                    node = 2 * node + (row[tree.axes[node]] > tree.cuts[node])
                    continue
                for center in tree.members[node - n_leaves]:
                    best, best_sq = _nearer(tree, row, center, best, best_sq)
            # The side of a cut that the row is on came first, so climb while on the other.
            while node != top and (node & 1) != (row[tree.axes[node >> 1]] > tree.cuts[node >> 1]):
                node >>= 1
            if node == top:
                break
            node ^= 1
        top, above = above ^ 1, above >> 1
    return best, best_sq


@kernel(*[(_TREE, rows, IDS, FLOATS) for rows in ROW_TYPES])
def nearest(tree: Tree, rows: Rows, found: Ids, distances_sq: Floats) -> None:
    n_leaves, n_features = len(tree.members), tree.centers.shape[1]
    for start in range(0, len(rows), _BATCH):
        batch, nodes = rows[start : start + _BATCH], found[start : start + _BATCH]
        for i in range(len(batch)):
            nodes[i] = 1
        while nodes[0] < n_leaves:
            for i in range(len(batch)):
                node = np.uint32(nodes[i])
                nodes[i] = 2 * node + (batch[i, np.uint32(tree.axes[node])] > tree.cuts[node])
        for i in range(len(batch)):
            row, leaf = batch[i], np.uint32(nodes[i] - n_leaves)
            pivot, neighbors = tree.pivots[leaf], tree.neighbors[leaf]
            to_pivot = np.sqrt(squared_distance(row, pivot, n_features))
            best, best_sq = np.int32(0), np.inf
            for group in range(len(neighbors) // GROUP):
                for at in range(GROUP):
                    center = neighbors[np.uint32(group * GROUP + at)]
                    best, best_sq = _nearer(tree, row, center, best, best_sq)
                # By the triangle inequality, no later neighbor is nearer.
                if to_pivot + np.sqrt(best_sq) < pivot[np.uint32(n_features + group)]:
                    break
            else:
                best, best_sq = _backtrack(tree, row, np.int64(nodes[i]), best, best_sq)
            nodes[i], distances_sq[start + i] = best, best_sq
