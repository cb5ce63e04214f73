"""How an input is partitioned, and the results merged. Neither depends on the workers."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import TypeVar

from birchdisk.engine.plan import MERGE_FAN_IN

Item = TypeVar("Item")

_MIN_CELLS, _MAX_CELLS = 2**20, 2**28
# A range within a row group decodes all that comes before it, so more would gain nothing.
_MAX_RANGES_IN_A_STRIPE = 8


def default_rows(n_rows: int, n_features: int) -> int:
    """Each partition costs a tree, so their number grows only as the input's square root."""
    cells = min(math.isqrt(n_rows * n_features * _MIN_CELLS), _MAX_CELLS)
    return max(cells, _MIN_CELLS) // n_features


def partition(n_rows: int, boundaries: Sequence[int], rows_each: int) -> list[range]:
    """Runs of about `rows_each` rows, which start at `boundaries` where those are near enough."""
    edges = [0]
    for start, stop in pairwise([*boundaries, n_rows]):
        n_ranges = min(max((stop - start) // rows_each, 1), _MAX_RANGES_IN_A_STRIPE)
        ends = [start + (stop - start) * i // n_ranges for i in range(n_ranges + 1)]
        for first, last in pairwise(ends):
            # Cut before this range if the partition is then nearer its size than after it.
            if first > edges[-1] and (first + last) / 2 - edges[-1] > rows_each:
                edges.append(first)
    return [range(first, last) for first, last in pairwise([*edges, n_rows])]


def fold(items: Sequence[Item], merge: Callable[[Sequence[Item]], Item]) -> Item:
    """Merge neighbors, a few at a time, in a tree whose form follows from the count alone."""
    while len(items) > 1:
        n_groups = math.ceil(len(items) / MERGE_FAN_IN)
        edges = [len(items) * i // n_groups for i in range(n_groups + 1)]
        items = [merge(items[first:last]) for first, last in pairwise(edges)]
    return items[0]
