"""The steps of agglomeration by nearest-neighbor chains, and of a minimum spanning tree."""

import numpy as np

from birchdisk.kernels.features import D3, WEIGHT, dissimilarity, merge, squared_distance
from birchdisk.kernels.jit import kernel
from birchdisk.kernels.types import Floats, Ids, Table


@kernel
def nearest_feature(table: Table, tip: int, previous: int, measure: int) -> tuple[int, float]:
    """Find the unmerged feature that is closest to `tip`, the end of the chain.

    `previous`, the one before it in the chain, wins a tie, so that the chain cannot loop.
    """
    closest, least = -1, np.inf
    for other in range(len(table)):
        if other != tip and table[other, WEIGHT] > 0:
            # One order of operands, so that rounding is the same from both ends.
            value = dissimilarity(measure, table[min(tip, other)], table[max(tip, other)])
            if value < least or (value == least and other == previous):
                closest, least = other, value
    return closest, least


@kernel
def join(table: Table, survivor: int, other: int) -> float:
    """Merge two features of the table. Returns the squared diameter of their union."""
    diameter_sq = dissimilarity(np.int64(D3), table[survivor], table[other])
    merge(table[survivor], table[other])
    table[other, WEIGHT] = 0.0
    return diameter_sq


@kernel
def extend_spanning_tree(
    table: Table,
    outside: Ids,
    newest: int,
    extents: Floats,
    across_sq: Floats,
    cores: Floats,
    lengths: Floats,
    sources: Ids,
) -> int:
    """A step of Prim's algorithm, by mutual reachability. Returns the place in `outside` to add.

    `lengths` and `sources` hold each feature's shortest edge to the tree, which `newest` joins.
    """
    place, least = 0, np.inf
    for at in range(len(outside)):
        other = np.uint32(outside[at])
        distance_sq = squared_distance(table[newest], table[other], table.shape[1] - 2)
        extent = extents[newest] + extents[other]
        if distance_sq < (lengths[other] + extent) ** 2:
            gap_sq = max(np.sqrt(distance_sq) - extent, 0.0) ** 2
            gap_sq += across_sq[newest] + across_sq[other]
            length = max(np.sqrt(gap_sq), cores[newest], cores[other])
            if length < lengths[other]:
                lengths[other], sources[other] = length, newest
        if lengths[other] < least:
            place, least = at, lengths[other]
    return place
