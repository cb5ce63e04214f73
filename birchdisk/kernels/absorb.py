"""Adding a block of rows to the entries that they were routed to.

The rows of each entry are summed in a group first, so that its ancestors are updated only once.
"""

from typing import NamedTuple

import numpy as np

from birchdisk.kernels.features import D4, SCATTER, WEIGHT, clear, copy, extent_sq
from birchdisk.kernels.jit import COMPILING, inlined, kernel
from birchdisk.kernels.nodes import Nodes, add_upward
from birchdisk.kernels.types import Floats, Ids, Indices, ReadFloats, Rows, Table

if COMPILING:
    from birchdisk.kernels.prefetch import prefetch_row

# The offsets of rows from their entry cancel, so merging a group costs about as much as one row.
# A group that costs this many squared thresholds has drifted, as into the next cluster of sorted
# input, and is inserted on its own.
DRIFT_THRESHOLDS = 2.0
_ROWS_AHEAD = 4  # prefetched; so many rows take about as long as a cache miss


class Groups(NamedTuple):
    sums: Table  # (n_groups, n_features + 2) offsets from the entry, weight, squared offsets
    offset_sq: Floats  # (n_groups,) squared length of the summed offsets
    entry: Ids  # (n_groups,)
    of_entry: Ids  # (capacity,) each entry's group, or -1
    counts: Indices  # (3,) of the rows taken, the groups, and the features in `unabsorbed`


@inlined
def _to_feature(sums: Floats, offset_sq: float, entry: Floats) -> None:
    """Turn a group's sums of offsets from `entry` into a clustering feature, in place."""
    for axis in range(len(sums) - 2):
        sums[axis] = entry[axis] + sums[axis] / sums[WEIGHT]
    sums[SCATTER] = max(sums[SCATTER] - offset_sq / sums[WEIGHT], 0.0)


@inlined
def _gather(
    tree: Nodes,
    groups: Groups,
    rows: Rows,
    weights: Floats,
    entries: Ids,
    unabsorbed: Table,
    n_features: int,
    is_plain: bool,
) -> None:
    """Add each row that fits its entry to that entry's group, and the others to `unabsorbed`.

    `is_plain` promises the default criterion, no limit and no weights.
    """
    criterion, threshold_sq = (
        D4 if is_plain else tree.state[0].criterion,
        tree.state[0].threshold_sq,
    )
    limit_measure, limit_sq = tree.state[0].limit_measure, tree.state[0].limit_sq
    # A limit on D4 is the threshold itself, so it needs no check of its own.
    limited = not is_plain and limit_sq < np.inf and limit_measure != D4
    n_rows, n_groups, n_unabsorbed = 0, groups.counts[1], groups.counts[2]
    while n_rows < len(rows) and n_unabsorbed < len(unabsorbed):
        row, index = rows[np.uint64(n_rows)], np.uint32(entries[np.uint64(n_rows)])
        weight = weights[n_rows] if len(weights) and not is_plain else 1.0
        n_rows += 1
        if n_features > 2:  # narrower entries all stay in the processor's cache
            coming = np.uint32(entries[np.uint64(min(n_rows + _ROWS_AHEAD, len(rows) - 1))])
            prefetch_row(tree.features, coming)
            prefetch_row(groups.sums, groups.of_entry[coming])
        if groups.of_entry[index] < 0:
            groups.of_entry[index], groups.entry[n_groups] = n_groups, index
            groups.offset_sq[n_groups] = 0.0
            clear(groups.sums[n_groups])
            n_groups += 1
        group = np.uint32(groups.of_entry[index])
        entry, sums = tree.features[index], groups.sums[group]
        distance_sq = dot = 0.0
        for axis in range(n_features):
            step = row[axis] - entry[axis]
            distance_sq += step * step
            dot += step * sums[axis]
        entry_weight, gathered = entry[WEIGHT], sums[WEIGHT] + weight
        offset_sq = groups.offset_sq[group] + weight * (2 * dot + weight * distance_sq)
        fits = criterion != D4 or distance_sq * entry_weight * weight <= threshold_sq * (
            entry_weight + weight
        )
        if criterion != D4 or limited:
            scatter = (
                entry[SCATTER]
                + sums[SCATTER]
                + weight * distance_sq
                - offset_sq / (entry_weight + gathered)
            )
            if criterion != D4:
                fits = extent_sq(criterion, entry_weight + gathered, scatter) <= threshold_sq
            if limited:
                fits &= extent_sq(limit_measure, entry_weight + gathered, scatter) <= limit_sq
        if not fits:
            for axis in range(n_features):
                unabsorbed[n_unabsorbed, axis] = row[axis]
            unabsorbed[n_unabsorbed, WEIGHT], unabsorbed[n_unabsorbed, SCATTER] = weight, 0.0
            n_unabsorbed += 1
            continue
        for axis in range(n_features):
            sums[axis] += weight * (row[axis] - entry[axis])
        sums[WEIGHT] = gathered
        sums[SCATTER] += weight * distance_sq
        groups.offset_sq[group] = offset_sq
        drift_limit = DRIFT_THRESHOLDS * threshold_sq * gathered * (entry_weight + gathered)
        if criterion == D4 and offset_sq * entry_weight > drift_limit:
            own_scatter = sums[SCATTER] - offset_sq / gathered
            if limited and extent_sq(limit_measure, gathered, own_scatter) > limit_sq:
                continue
            _to_feature(sums, offset_sq, entry)
            copy(unabsorbed[n_unabsorbed], sums)
            n_unabsorbed += 1
            clear(sums)
            groups.offset_sq[group] = 0.0
    groups.counts[0] += n_rows
    groups.counts[1], groups.counts[2] = n_groups, n_unabsorbed


@kernel
def gather(
    tree: Nodes, groups: Groups, rows: Rows, weights: ReadFloats, entries: Ids, unabsorbed: Table
) -> None:
    """Add the next rows to the groups, until `unabsorbed` is full. `weights` may be empty."""
    state, given = tree.state[0], (tree, groups, rows, weights, entries, unabsorbed)
    is_plain = state.criterion == D4 and state.limit_sq == np.inf and not len(weights)
    # The usual cases get loops of their own, from which the compiler drops what they do not need.
    if is_plain and rows.shape[1] == 2:
        _gather(*given, np.int64(2), np.bool_(True))
    elif is_plain:
        _gather(*given, rows.shape[1], np.bool_(True))
    else:
        _gather(*given, rows.shape[1], np.bool_(False))


@kernel
def absorb(tree: Nodes, groups: Groups) -> tuple[int, int]:
    """Add the groups to their entries. Returns the counts of taken and unabsorbed rows."""
    n_rows, n_groups, n_unabsorbed = groups.counts[0], groups.counts[1], groups.counts[2]
    groups.counts[0] = groups.counts[1] = groups.counts[2] = 0
    for opened in range(n_groups):
        owner, sums = np.int64(groups.entry[opened]), groups.sums[opened]
        groups.of_entry[owner] = -1
        if sums[WEIGHT] > 0:
            _to_feature(sums, groups.offset_sq[opened], tree.features[owner])
            add_upward(tree, owner, sums)
    return n_rows, n_unabsorbed
