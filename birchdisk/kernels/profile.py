"""What the profiles gather from labeled rows: sums of their cells, and a sample of each cluster.

`positions` has each labeled row's place in the block as read. It is empty if none was skipped.
"""

import numpy as np

from birchdisk.kernels.jit import kernel
from birchdisk.kernels.types import Ids, IndexTable, Indices, ReadFloats, Rows, Table


@kernel
def sum_cells(
    rows: Rows, positions: Indices, weights: ReadFloats, labels: Ids, sums: Table, missing: Table
) -> None:
    """Add each cell to its cluster's sum, or if it is not finite, its row's weight to `missing`."""
    for i in range(len(labels)):
        label, at = np.uint32(labels[i]), np.uint32(positions[i] if len(positions) else i)
        weight = weights[i] if len(weights) else 1.0
        for axis in range(rows.shape[1]):
            is_present = abs(rows[at, axis]) < np.inf
            sums[label, axis] += weight * rows[at, axis] if is_present else 0.0
            missing[label, axis] += 0.0 if is_present else weight


@kernel
def sample_rows(
    first_row: int,
    positions: Indices,
    weights: ReadFloats,
    labels: Ids,
    keys: Table,
    slots: IndexTable,
    taken: IndexTable,
) -> None:
    """Keep each cluster's rows of the least key: a hash of the row's number, over its weight.

    Each row of `keys` is a max-heap, and `slots` moves with it. `taken[cluster, slot]` is set to
    the index of the row that now belongs in that slot.
    """
    size = keys.shape[1]
    for i in range(len(labels)):
        label = np.uint32(labels[i])
        bits = np.uint64(first_row + 1 + (positions[i] if len(positions) else i))
        bits *= np.uint64(0x9E3779B97F4A7C15)  # SplitMix64
        bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        key = float(np.int64(bits >> np.uint64(11)) + 1) * 2.0**-53
        if len(weights):
            key = key / weights[i] if weights[i] > 0 else np.inf
        if key < keys[label, 0]:
            slot, at, child = slots[label, 0], 0, 1
            while child < size:
                child += keys[label, min(child + 1, size - 1)] > keys[label, child]
                if keys[label, child] <= key:
                    break
                keys[label, at], slots[label, at] = keys[label, child], slots[label, child]
                at, child = child, 2 * child + 1
            keys[label, at], slots[label, at], taken[label, slot] = key, slot, i
