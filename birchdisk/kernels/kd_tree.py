"""The exact nearest center through a k-d tree. The root is node 1, and n has 2n and 2n + 1."""

from typing import NamedTuple

import numpy as np

from birchdisk.kernels.features import squared_distance
from birchdisk.kernels.jit import COMPILING, inlined, kernel, subroutine
from birchdisk.kernels.types import Floats, Ids, IdTable, Row, Rows, SingleTable, Table, Tiles

if COMPILING:
    from birchdisk.kernels.lanes import add, any_less, load, multiply_add, splat, subtract, zeros
    from birchdisk.kernels.tags import tagged_minimum

LANES = 32
_ROUNDING = 1e-5  # a bound on float32's error in a squared distance between scaled points
_BATCH = 256  # rows that descend together, so that their loads overlap


class Tree(NamedTuple):
    centers: Table
    axes: Ids  # for each inner node
    cuts: Floats
    boxes: Table  # for each node, the low corner and then the high one
    members: IdTable  # for each leaf, its centers
    pivots: Table  # for each leaf, its middle, then 1 / the distance to the nearest non-neighbor
    neighbors: IdTable  # for each leaf, the LANES centers nearest to its middle
    offsets: Tiles  # (leaves, n_features, LANES) each neighbor less the middle, times that scale
    masks: SingleTable  # (LANES, LANES) infinite on the diagonal; adding a line hides that lane


@inlined
def _nearer(tree: Tree, row: Row, center: int, best: int, best_sq: float) -> tuple[int, float]:
    distance_sq = squared_distance(row, tree.centers[np.uint32(center)], tree.centers.shape[1])
    wins = (distance_sq < best_sq) | ((distance_sq == best_sq) & (center < best))
    return center if wins else best, min(distance_sq, best_sq)


@inlined
def _box_sq(box: Floats, row: Row) -> float:
    """A lower bound on the squared distance from the row to any point of the box."""
    n_features, total = len(box) // 2, 0.0
    for axis in range(n_features):
        total += max(box[axis] - row[axis], row[axis] - box[n_features + axis], 0.0) ** 2
    return total * (1 - 1e-12)


@subroutine
def _backtrack(tree: Tree, row: Row, leaf: int, best: int, best_sq: float) -> tuple[int, float]:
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
            # The row's own side of a cut is searched first, so climb while both sides are done.
            while node != top and (node & 1) != (row[tree.axes[node >> 1]] > tree.cuts[node >> 1]):
                node >>= 1
            if node == top:
                break
            node ^= 1
        top, above = above ^ 1, above >> 1
    return best, best_sq


@inlined
def _descend(tree: Tree, rows: Rows, nodes: Ids) -> None:
    for i in range(len(rows)):
        nodes[i] = 1
    while nodes[0] < len(tree.members):
        for i in range(len(rows)):
            node = np.uint32(nodes[i])
            nodes[i] = 2 * node + (rows[i, np.uint32(tree.axes[node])] > tree.cuts[node])


@inlined
def _search(tree: Tree, rows: Rows, found: Ids, distances_sq: Floats, n_features: int) -> None:
    """Replace each row's leaf in `found` by its nearest center, trying the neighbors first."""
    for i in range(len(rows)):
        row, leaf = rows[i], np.uint32(found[i] - len(tree.members))
        pivot, lanes_sq, pivot_sq = tree.pivots[leaf], zeros(LANES), 0.0
        scale = pivot[n_features]
        for axis in range(n_features):
            offset = (row[axis] - pivot[axis]) * scale
            offsets = load(lanes_sq, tree.offsets, (leaf * n_features + axis) * LANES)
            steps = subtract(offsets, splat(lanes_sq, offset))
            lanes_sq, pivot_sq = multiply_add(steps, steps, lanes_sq), pivot_sq + offset * offset
        lane = tagged_minimum(lanes_sq, LANES) & (LANES - 1)
        best = tree.neighbors[leaf, lane]
        best_sq = squared_distance(row, tree.centers[np.uint32(best)], n_features)
        scaled_sq = best_sq * scale * scale + _ROUNDING
        others_sq = add(lanes_sq, load(lanes_sq, tree.masks, lane * LANES))
        # By the triangle inequality, no center beyond the neighbors is nearer.
        is_within = np.sqrt(pivot_sq) + np.sqrt(scaled_sq) < 1
        if not is_within or any_less(others_sq, splat(lanes_sq, scaled_sq)):
            best, best_sq = _backtrack(tree, row, np.int64(found[i]), best, best_sq)
        found[i], distances_sq[i] = best, best_sq


@kernel
def nearest(tree: Tree, rows: Rows, found: Ids, distances_sq: Floats) -> None:
    """Find each row's nearest center, the first of any that tie, and its squared distance."""
    for start in range(0, len(rows), _BATCH):
        end = start + _BATCH
        batch, nodes, batch_sq = rows[start:end], found[start:end], distances_sq[start:end]
        _descend(tree, batch, nodes)
        if tree.centers.shape[1] == 2:  # a loop over the features would cost more than its body
            _search(tree, batch, nodes, batch_sq, np.int64(2))
        elif tree.centers.shape[1] == 3:
            _search(tree, batch, nodes, batch_sq, np.int64(3))
        else:
            _search(tree, batch, nodes, batch_sq, tree.centers.shape[1])
