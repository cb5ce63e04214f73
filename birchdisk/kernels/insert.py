"""The textbook insertion, in float64: descend, then merge or add an entry."""

import numpy as np

from birchdisk.kernels.constants import ADD_OR_PASS, PASS, RELINK
from birchdisk.kernels.features import WEIGHT, copy, dissimilarities, dissimilarity
from birchdisk.kernels.jit import inlined, kernel
from birchdisk.kernels.nodes import Nodes, add_upward, attach, within_limit
from birchdisk.kernels.types import Floats, Ids, Table


@inlined
def _descend(tree: Nodes, feature: Floats) -> tuple[int, int]:
    """The leaf that `feature` belongs in, and its closest entry (-1 in an empty tree)."""
    state = tree.state[0]
    node, closest = -1, state.capacity + state.root
    for _ in range(state.height):
        node, closest, least = closest - state.capacity, -1, np.inf
        children = tree.children[node, : tree.n_children[node]]
        dissimilarities(state.distance, tree.features, children, feature, tree.values)
        for slot in range(len(children)):
            if tree.values[slot] < least or closest < 0:
                closest, least = np.int64(children[slot]), tree.values[slot]
    return node, closest


@kernel
def insert(tree: Nodes, table: Table, order: Ids, mode: int, max_merges: int) -> int:
    """Insert `table[order]`, zeroing the weight of each feature that the tree has copied.

    Under RELINK the table is the tree's own and its entries keep their ids. At most
    `max_merges` features merge. Returns the position in `order` at which the tree was full,
    or its length.
    """
    state = tree.state[0]
    for position in range(len(order)):
        entry = np.int64(order[position])
        feature = table[entry]
        leaf, closest = _descend(tree, feature)
        if (
            closest >= 0
            and max_merges > 0
            and dissimilarity(state.criterion, tree.features[closest], feature)
            <= state.threshold_sq
            and within_limit(tree, tree.features[closest], feature)
        ):
            add_upward(tree, closest, feature)
            feature[WEIGHT] = 0.0
            max_merges -= 1
            continue
        splits = tree.n_children[leaf] == state.leaf_size
        full = state.n_entries == state.capacity or (
            splits and state.n_nodes + state.height + 1 > len(tree.n_children)
        )
        if mode == PASS or (full and mode == ADD_OR_PASS):
            continue
        if full:
            return position
        if mode != RELINK:
            while tree.features[state.entry_cursor, WEIGHT] > 0:
                state.entry_cursor += 1
            entry = state.entry_cursor
            copy(tree.features[entry], feature)
            feature[WEIGHT] = 0.0
        state.n_entries += 1
        add_upward(tree, state.capacity + leaf, tree.features[entry])
        attach(tree, leaf, entry)
    return len(order)
