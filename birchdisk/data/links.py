"""The graph of `--method graph`: how often two entries are among the same row's nearest."""

from typing import NamedTuple, Self

import numpy as np

from birchdisk.data.arrays import Floats, Ids, Singles

MOST_LINKS = 32  # of an entry. Its weaker ones change no community, and would slow the search.


class Links(NamedTuple):
    """Each entry's strongest links. Those of separate rows add up."""

    ends: Ids  # (n_entries, MOST_LINKS)
    strengths: Floats  # in units of weight; 0 where there is no link

    @classmethod
    def of_rows(cls, neighbors: Ids, weights: Singles, row_weights: Floats, n_entries: int) -> Self:
        """Each row links each pair of its neighbors, by the product of their weights."""
        links = cls._none(n_entries)
        order = np.argsort(neighbors, axis=None, kind="stable")
        bounds = np.cumsum(np.bincount(neighbors.ravel(), minlength=n_entries))
        for entry, own in enumerate(np.split(order, bounds[:-1])):
            rows = own // neighbors.shape[1]
            factors = row_weights[rows] * weights.take(own)
            links._set(entry, neighbors[rows], weights[rows] * factors[:, None])
        return links

    def plus(self, other: "Links", successors: Ids, factors: Floats) -> Self:
        """With the links of other entries, each faded by its factor and moved to its successor."""
        links, order = self._none(len(self.ends)), np.argsort(successors, kind="stable")
        ends = successors[other.ends]
        strengths = other.strengths * np.minimum(factors[:, None], factors[other.ends])
        bounds = np.cumsum(np.bincount(successors, minlength=len(self.ends)))
        for entry, own in enumerate(np.split(order, bounds[:-1])):
            both = np.vstack([self.strengths[entry], strengths[own]])
            links._set(entry, np.vstack([self.ends[entry], ends[own]]), both)
        return links

    @classmethod
    def _none(cls, n_entries: int) -> Self:
        shape = n_entries, MOST_LINKS
        return cls(np.zeros(shape, np.int32), np.zeros(shape))

    def _set(self, entry: int, ends: Ids, strengths: np.ndarray) -> None:
        sums = np.bincount(ends.ravel(), strengths.ravel())
        linked = np.flatnonzero(sums > 0)
        linked = linked[linked != entry]
        kept = linked[np.argsort(-sums[linked], kind="stable")[:MOST_LINKS]]
        self.ends[entry, : len(kept)], self.strengths[entry, : len(kept)] = kept, sums[kept]
