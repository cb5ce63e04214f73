"""Choosing the rows that best stand for a group: greedy facility location."""

import numpy as np

from birchdisk.kernels.jit import inlined, kernel
from birchdisk.kernels.types import Ids, Singles, SingleTable


@inlined
def _gain(distances: Singles, nearest: Singles) -> np.float32:
    total = np.float32(0)
    for at in range(len(nearest)):
        total += max(nearest[at] - distances[at], np.float32(0))
    return total


@kernel
def pick(
    distances: SingleTable,
    nearest: Singles,
    least_gain: float,
    bounds: Singles,
    picks: Ids,
    gains: Singles,
) -> int:
    """Pick one row after another, each the one that most lowers the sum of `nearest`.

    A row's gain only falls, so its last one is a bound that spares most sums (Minoux's lazy
    greedy). Returns the number of picks that gain at least `least_gain`.
    """
    bits = bounds.view(np.int32)  # which are in the same order, and quicker to compare
    for row in range(len(bounds)):
        bounds[row] = _gain(distances[row], nearest)
    n_picks = 0
    while n_picks < len(picks):
        best = np.int64(-1)
        for row in range(len(bits)):
            best = max(best, np.int64(bits[row]) << 32 | (len(bits) - row))
        row = len(bits) - int(best & 0xFFFFFFFF)
        if bounds[row] < least_gain:
            break
        gain = _gain(distances[row], nearest)
        if gain < bounds[row]:
            bounds[row] = gain
            continue
        picks[n_picks], gains[n_picks], bounds[row] = row, gain, -1
        n_picks += 1
        for at in range(len(nearest)):
            nearest[at] = min(nearest[at], distances[row, at])
    return n_picks
