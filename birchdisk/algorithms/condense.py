"""Phase 2 of the paper: condensing features into fewer that hold the same rows."""

import numpy as np

from birchdisk.algorithms.tree import CFTree
from birchdisk.algorithms.tree_shape import TreeShape
from birchdisk.data.cf_table import CFTable


def condensed(features: CFTable, most: int) -> CFTable:
    """Summarize the features in at most `most`, by inserting them into a smaller tree."""
    if len(features) <= most:
        return features
    tree = CFTree(TreeShape(features.n_features, most))
    # Shuffled, since the first leaves alone would set a poor threshold for the rest.
    order = np.random.default_rng(0).permutation(len(features))
    for start in range(0, len(order), 1024):
        waiting = features[order[start : start + 1024]]
        while len(waiting := tree.insert(waiting)):
            tree.rebuild()
    return tree.entries()
