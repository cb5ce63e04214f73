"""Finding and making the cheapest merges among the entries of each leaf."""

import numpy as np

from birchdisk.kernels.features import WEIGHT, dissimilarity, merge
from birchdisk.kernels.jit import kernel
from birchdisk.kernels.nodes import Nodes, within_limit
from birchdisk.kernels.types import Floats, Ids, Indices


@kernel
def cheapest_siblings(tree: Nodes, partner: Ids, cost: Floats) -> None:
    """For each entry, the sibling that it merges with most cheaply. `cost` starts infinite."""
    state = tree.state[0]
    for node in range(len(tree.n_children)):
        if not tree.n_children[node] or tree.children[node, 0] >= state.capacity:
            continue
        for i in range(tree.n_children[node]):
            a = tree.children[node, i]
            for j in range(i):
                b = tree.children[node, j]
                one, other = tree.features[a], tree.features[b]
                if one[WEIGHT] > 0 and other[WEIGHT] > 0 and within_limit(tree, one, other):
                    value = dissimilarity(state.criterion, one, other)
                    if value < cost[a]:
                        partner[a], cost[a] = b, value
                    if value < cost[b]:
                        partner[b], cost[b] = a, value


@kernel
def merge_siblings(tree: Nodes, order: Indices, partner: Ids, cutoff: float, quota: int) -> int:
    """Merge entries into their partners while that costs at most `cutoff`, raising the threshold.

    The first merge is always made. A merged entry has weight 0 until the tree is relinked.
    """
    state = tree.state[0]
    n_merged = 0
    for position in range(len(order)):
        entry = order[position]
        survivor = np.int64(partner[entry])
        while tree.features[survivor, WEIGHT] == 0:
            survivor = np.int64(partner[survivor])
        if survivor == entry or not within_limit(
            tree, tree.features[survivor], tree.features[entry]
        ):
            continue
        value = dissimilarity(state.criterion, tree.features[survivor], tree.features[entry])
        if value <= cutoff or not n_merged:
            merge(tree.features[survivor], tree.features[entry])
            tree.features[entry, WEIGHT] = 0.0
            partner[entry] = survivor
            state.threshold_sq = max(state.threshold_sq, value)
            n_merged += 1
            if n_merged == quota:
                break
    return n_merged
