"""Finding and making the cheapest merges among the entries of each leaf."""

import numpy as np

from birchdisk.kernels.features import WEIGHT, dissimilarities, dissimilarity, merge
from birchdisk.kernels.jit import kernel
from birchdisk.kernels.nodes import Nodes, within_limit
from birchdisk.kernels.types import Floats, Ids, Indices


@kernel
def cheapest_siblings(
    tree: Nodes, first: int, end: int, values: Floats, partner: Ids, cost: Floats
) -> None:
    """For each entry in a run of nodes, the sibling that it merges with most cheaply.

    `cost` starts infinite, and `values` is scratch as long as a node.
    """
    state, features = tree.state[0], tree.features
    for node in range(first, end):
        if not tree.n_children[node] or tree.children[node, 0] >= state.capacity:
            continue
        for i in range(tree.n_children[node]):
            a, earlier = tree.children[node, i], tree.children[node, :i]
            if not features[a, WEIGHT] > 0:
                continue
            dissimilarities(state.criterion, features, earlier, features[a], values)
            for j, b in enumerate(earlier):
                if features[b, WEIGHT] > 0 and within_limit(tree, features[a], features[b]):
                    if values[j] < cost[a]:
                        partner[a], cost[a] = b, values[j]
                    if values[j] < cost[b]:
                        partner[b], cost[b] = a, values[j]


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
