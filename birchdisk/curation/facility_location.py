"""Picking the rows of a bucket in order of how much each lowers the squared distances to a pick."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from birchdisk import kernels
from birchdisk.data.arrays import Floats, Ids, Indices, Rows

MAX_GROUP_ROWS = 1536  # whose distances from each other are held at once
_TRIED_ROWS = 64  # among which two far ones are sought


class Picks(NamedTuple):
    gains: Floats
    rows: Indices
    buckets: Ids

    @classmethod
    def joined(cls, parts: "list[Picks]") -> "Picks":
        none = cls(np.empty(0), np.empty(0, np.int64), np.empty(0, np.int32))
        return cls._make(np.concatenate(arrays) for arrays in zip(none, *parts, strict=True))

    def best(self, n: int) -> "Picks":
        kept = np.argsort(-self.gains, kind="stable")[:n]
        return Picks(self.gains[kept], self.rows[kept], self.buckets[kept])


class Bucket:
    """Its first pick is a medoid, which gains `first_gain` for each row. Later ones add to that."""

    def __init__(self, number: int, first_gain: float) -> None:
        self._number, self._first_gain = number, first_gain
        self._first: Rows | None = None

    def pick(self, rows: Rows, numbers: Indices, members: Indices, least_gain: float) -> Picks:
        """The picks among some of its `members` that gain at least so much."""
        found = []
        for group in _groups(rows, members):
            picks, gains = _greedy(rows[group], self._first, least_gain)
            if self._first is None:
                self._first = rows[group[picks[0]]].copy()
                gains[0] = self._first_gain * len(members)
            found.append(Picks(gains, numbers[group[picks]], np.full_like(picks, self._number)))
        return Picks.joined(found)


def _groups(rows: Rows, members: Indices) -> Iterator[Indices]:
    """Halve many rows, across the line between two far ones, until the parts are small."""
    if len(members) <= MAX_GROUP_ROWS:
        yield members
        return
    tried = rows[members[:: len(members) // _TRIED_ROWS]].astype(np.float64)
    one = tried[((tried - tried[0]) ** 2).sum(axis=1).argmax()]
    line = tried[((tried - one) ** 2).sum(axis=1).argmax()] - one
    pieces = np.array_split(members, len(members) // _TRIED_ROWS)
    places = np.concatenate([rows[piece] @ line for piece in pieces])
    for half in np.array_split(np.argsort(places, kind="stable"), 2):
        yield from _groups(rows, members[np.sort(half)])


def _greedy(rows: Rows, first: Rows | None, least_gain: float) -> tuple[Ids, Floats]:
    """Picks and their gains, given the `first` pick. Without one, the medoid comes first."""
    mean = rows.mean(axis=0, dtype=np.float64).astype(rows.dtype)
    offsets = np.vstack([rows, mean if first is None else first])
    offsets -= mean
    unit = float(max(offsets.max(), -offsets.min())) or 1.0  # so that squares fit a float32
    offsets /= unit
    points, other = np.split(offsets.astype(np.float32, copy=False), [len(rows)])
    lengths_sq = np.einsum("ij,ij->i", points, points)
    distances_sq = points @ points.T
    distances_sq *= -2
    distances_sq += lengths_sq
    distances_sq += lengths_sq[:, None]
    nearest_sq = lengths_sq - 2 * points @ other[0] + other[0] @ other[0]
    if first is None:
        nearest_sq[:], least_gain = 4 * lengths_sq.max(), 0.0  # farther than any two rows are
    picks, (bounds, gains) = np.empty(len(rows), np.int32), np.empty((2, len(rows)), np.float32)
    n = kernels.coverage.pick(
        distances_sq, nearest_sq, least_gain / unit / unit, bounds, picks, gains
    )
    return picks[:n], gains[:n].astype(np.float64) * unit * unit
