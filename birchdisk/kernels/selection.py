"""Picking the least of a run of float32 values, by counting a vector of them at a time.

A run is as long as a whole number of vectors, and infinity fills it up.
"""

from typing import Any

import numpy as np

from birchdisk.kernels.jit import COMPILING, inlined
from birchdisk.kernels.nearest import PANEL as LANES
from birchdisk.kernels.types import Ids, Singles

if COMPILING:
    from birchdisk.kernels.integers import count_bits, less_bits, lowest_bit
    from birchdisk.kernels.lanes import least_lane, load, minimum, splat, zeros

NO_LIMIT = 3e38  # above every value, but for those that fill up a run
_MIN_SKIPPING = 1024  # values, among which it pays to pass over four vectors at a time


@inlined
def count_below(values: Singles, limit: float) -> int:
    limits, n_below = splat(zeros(LANES), limit), 0
    for first in range(0, len(values), LANES):
        n_below += count_bits(less_bits(load(limits, values, first), limits))
    return n_below


@inlined
def nth_least(values: Singles, n: int) -> Any:
    """The least limit that `n` values are within. This is quickselect, without moving a value."""
    low, high = np.float32(-np.inf), np.float32(NO_LIMIT)
    for first in range(0, len(values), LANES):
        lanes = load(zeros(LANES), values, first)
        while True:
            bits = less_bits(splat(lanes, low), lanes) & less_bits(lanes, splat(lanes, high))
            if not bits:
                break
            value = values[np.uint64(first + lowest_bit(bits))]
            is_low = count_below(values, value) < n
            low, high = (value if is_low else low), (high if is_low else value)
    return low if count_below(values, NO_LIMIT) >= n else NO_LIMIT


@inlined
def place_of_least(values: Singles) -> int:
    least = load(zeros(LANES), values, 0)
    for first in range(LANES, len(values), LANES):
        least = minimum(least, load(least, values, first))
    limits, place = splat(least, least_lane(least)), 0
    for first in range(0, len(values), LANES):  # to stop early would mispredict a branch
        bits = _bits_within(load(limits, values, first), limits)
        place = first + lowest_bit(bits) if bits else place
    return place


@inlined
def _bits_within(lanes: Any, limits: Any) -> int:
    return less_bits(limits, lanes) ^ (2**LANES - 1)


@inlined
def list_within(values: Singles, limit: float, places: Ids) -> int:
    """List the places of the values up to `limit`. Returns how many; `places` needs one more."""
    limits, n_listed = splat(zeros(LANES), limit), 0
    last_skipped = len(values) - 4 * LANES if len(values) >= _MIN_SKIPPING else -1
    for group in range(0, len(values), 4 * LANES):
        if group <= last_skipped:
            a = minimum(load(limits, values, group), load(limits, values, group + LANES))
            at = group + 2 * LANES
            b = minimum(load(limits, values, at), load(limits, values, at + LANES))
            if not _bits_within(minimum(a, b), limits):
                continue
        for first in range(group, min(group + 4 * LANES, len(values)), LANES):
            bits = _bits_within(load(limits, values, first), limits)
            while True:  # most vectors have one or none, which takes no branch
                places[np.uint64(n_listed)] = first + lowest_bit(bits)
                n_listed += bits != 0
                bits &= bits - 1
                if not bits:
                    break
    return n_listed


@inlined
def sort_least(keys: Singles, items: Ids, into: Ids) -> None:
    """Fill `into` with the items of the least keys, in order. `keys` has room to be filled up."""
    for at in range(len(items), len(items) + LANES):
        keys[at] = np.inf
    for at in range(len(into)):
        into[at] = -1
    for at in range(len(items)):
        rank = count_below(keys[: len(items)], keys[at])
        while rank < len(into) and into[rank] >= 0:  # an equal key has it
            rank += 1
        if rank < len(into):
            into[rank] = items[at]
