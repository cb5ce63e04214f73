"""A sample of each cluster's rows, from which its medians and other quantiles are taken.

This is priority sampling (Duffield, Lund and Thorup). A row's priority follows from its number and
its weight, so the sample is the same however the rows are divided among files or workers.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from birchdisk.data.arrays import Floats, Indices
from birchdisk.data.prepare.globe import nearest_turn

_USUAL_ROWS = 2**15  # of all clusters together. Each replacement in the sample costs time.
_MAX_CELLS = 2**19  # which take 4 MiB
_USEFUL_SIZE, _MIN_SIZE = 64, 8  # of one cluster's sample
_BOOKKEEPING_CELLS = 4  # for each row: its key, slot and weight, and a mark when it is replaced


def sample_size(k: int, n_columns: int, n_rows: int, is_small: bool) -> int:
    """The slots for each cluster, or 0 if too few would fit. One only sets the threshold."""
    usual_rows = _USUAL_ROWS // 4 if is_small else _USUAL_ROWS
    size = min(max(usual_rows // k, _USEFUL_SIZE), _MAX_CELLS // (k * _row_cells(n_columns)))
    return min(size, n_rows + 1) if n_columns and n_rows and size >= _MIN_SIZE else 0


def sample_bytes(most_k: int, n_columns: int, n_rows: int) -> int:
    """The most that a sample takes, for any k up to `most_k`."""
    n_slots = min(max(_USUAL_ROWS, most_k * _USEFUL_SIZE), most_k * (n_rows + 1))
    return 8 * min(n_slots * _row_cells(n_columns), _MAX_CELLS) * bool(n_columns)


def _row_cells(n_columns: int) -> int:
    return n_columns + _BOOKKEEPING_CELLS


@dataclass
class ClusterSample:
    keys: Floats  # (k, size): a max-heap for each cluster; infinite where a slot is empty
    slots: Indices  # (k, size): where each key's row is in `weights` and `cells`
    weights: Floats  # (k, size)
    cells: Floats  # (k, size, n_columns)

    @classmethod
    def none(cls, k: int, size: int, n_columns: int) -> Self:
        keys, slots = np.full((k, size), np.inf), np.tile(np.arange(size), (k, 1))
        return cls(keys, slots, np.zeros((k, size)), np.zeros((k, size, n_columns)))

    def absorb(self, other: Self) -> None:
        size, clusters = self.keys.shape[1], np.arange(len(self.keys))[:, None]
        keys = np.hstack([self.keys, other.keys])
        kept = clusters, np.argsort(keys, kind="stable")[:, :size][:, ::-1]  # descending: a heap
        slots = clusters, np.hstack([self.slots, other.slots + size])[kept]
        self.weights = np.hstack([self.weights, other.weights])[slots]
        self.cells = np.hstack([self.cells, other.cells])[slots]
        self.keys = np.ascontiguousarray(keys[kept])
        self.slots[:] = np.arange(size)

    def quantiles(
        self, column: int, levels: Sequence[float], around: Floats | None = None
    ) -> Floats:
        """(k, len(levels)), exact for a cluster smaller than its sample; NaN if it has no value.

        Longitudes are ordered `around` one of each cluster's own, which is a (k, 1) array.
        """
        clusters = np.arange(len(self.keys))[:, None]
        # In the order of the keys, so that rounding does not depend on that of the slots.
        n_filled = np.isfinite(self.keys).sum(axis=1).max(initial=1)
        slots = clusters, self.slots[clusters, np.argsort(self.keys)[:, :-1][:, :n_filled]]
        values, weights, threshold = self.cells[..., column][slots], self.weights[slots], self.keys
        values = values if around is None else nearest_turn(values, around)
        # A light row that got in stands for all those like it that did not.
        least = np.where(np.isfinite(threshold[:, :1]), 1 / threshold[:, :1], 0)
        weights = np.maximum(weights, least) / np.where(least > 0, least, 1)
        weights[~np.isfinite(values)] = 0
        order = clusters, np.argsort(values)
        values, below = values[order], np.cumsum(weights[order], axis=1)
        found = np.full((len(values), len(levels)), np.nan)
        known = np.flatnonzero(below[:, -1])
        for at, level in enumerate(levels):
            target = level * below[:, -1:]
            low, high = (
                np.argmax(side, axis=1)[known] for side in (below >= target, below > target)
            )
            found[known, at] = values[known, low] / 2 + values[known, high] / 2
        return found
