"""Dividing centers into cells of equal size, by halving them along their principal axis."""

from typing import NamedTuple

import numpy as np

from birchdisk import kernels
from birchdisk.data.arrays import Floats, Ids

_POWER_STEPS = 3


class Cells(NamedTuple):
    order: Ids  # the centers, cell after cell; only the last may be short
    pivots: Floats  # their means


def cells_of(centers: Floats, size: int) -> Cells:
    order, direction = np.arange(len(centers), dtype=np.int32), np.empty(centers.shape[1])
    waiting = [order]
    while waiting:
        members = waiting.pop()
        if (n_cells := -(-len(members) // size)) == 1:
            continue
        positions = np.empty(len(members))
        for _ in range(_POWER_STEPS):
            kernels.nearest.project(centers, members, direction, positions)
            members[:] = members[positions.argsort(kind="stable")]
        waiting += [members[: n_cells // 2 * size], members[n_cells // 2 * size :]]
    # In a random order, the nearest pivots take fewer steps to select.
    np.random.default_rng(0).shuffle(order[: len(order) // size * size].reshape(-1, size))
    starts = range(0, len(centers), size)
    return Cells(order, np.array([centers[order[at : at + size]].mean(0) for at in starts]))
