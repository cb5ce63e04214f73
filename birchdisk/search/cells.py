"""Dividing centers into cells of equal size, by halving them along their principal axis."""

import numpy as np

from birchdisk import kernels
from birchdisk.data.arrays import Floats, Ids
from birchdisk.search.quantized import Cells, QuantizedIndex
from birchdisk.system.threads import ThreadPool

_POWER_STEPS = 3
_MOST_ROUNDS = 16  # of choosing a cell; real centers take about ten
_PIECE_VALUES = 2**18  # of the centers that are copied at a time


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
    return _with_pivots(centers, order, size)


def regrouped(
    centers: Floats, cells: Cells, size: int, itemsize: int, threads: ThreadPool
) -> Cells:
    """A step of k-means that keeps the cells' sizes. It halves the rows that a few probes miss.

    In rounds, each center chooses the nearest cell with room, and a cell takes its nearest.
    """
    room = np.bincount(np.arange(len(centers)) // size)
    homes, waiting = np.empty(len(centers), np.int64), np.arange(len(centers))
    for _ in range(_MOST_ROUNDS):
        if not len(free := np.flatnonzero(room)):
            break
        index = QuantizedIndex(cells.pivots[free], itemsize)
        pieces = np.array_split(waiting, len(waiting) * centers.shape[1] // _PIECE_VALUES + 1)
        found = [index.nearest(centers[piece], threads) for piece in pieces]
        chosen, distances_sq = map(np.concatenate, zip(*found, strict=True))
        order = np.lexsort((distances_sq, chosen))
        waiting, chosen = waiting[order], free[chosen[order]]
        fits = np.arange(len(chosen)) - np.searchsorted(chosen, chosen) < room[chosen]
        homes[waiting[fits]], waiting = chosen[fits], waiting[~fits]
        room -= np.bincount(chosen[fits], minlength=len(room))
    homes[waiting] = np.repeat(np.arange(len(room)), room)
    return _with_pivots(centers, np.argsort(homes, kind="stable").astype(np.int32), size)


def _with_pivots(centers: Floats, order: Ids, size: int) -> Cells:
    starts = range(0, len(centers), size)
    return Cells(order, np.array([centers[order[at : at + size]].mean(0) for at in starts]))
