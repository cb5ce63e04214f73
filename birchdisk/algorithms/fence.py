"""Where the usual values end, and the outliers begin."""

from typing import NamedTuple

import numpy as np

from birchdisk.data.arrays import Floats

_MAX_GROWTH = 1e30  # so that no power of it overflows


class Fence(NamedTuple):
    """Finds where the tail of the usual values ends, by a forward search (Atkinson and Riani).

    The top share `tail` of the usual values is extrapolated like a power law, to a share that is
    `n_decades` powers of ten smaller (Weissman). Any values within that limit join the usual ones,
    until there is a gap.
    """

    tail: float
    n_decades: float
    least: float = 0.0  # limit

    def limit(self, values: Floats, counts: Floats, start: float = 1.0) -> float:
        """At first, the lowest share `start` of the values are the usual ones."""
        order = np.argsort(values, kind="stable")
        values, below = values[order], np.cumsum(counts[order])
        n_usual, n_within = 0, int(np.searchsorted(below[:-1], start * below[-1])) + 1
        while n_within > n_usual:
            n_usual, levels = n_within, np.array([1 - 10 * self.tail, 1 - self.tail])
            low, high = values[np.searchsorted(below, levels * below[n_usual - 1])].tolist()
            low = low or float(values[values > 0].min(initial=high))
            # Hill's estimate of its slope errs by one part in the root of the tail's length.
            power = self.n_decades * (1 + 1 / max(self.tail * n_usual, 0.5) ** 0.5)
            growth = min(high / low, _MAX_GROWTH) ** power if 0 < low < high else 1
            limit = max(high * growth, self.least)
            n_within = int(np.searchsorted(values, limit, "right"))
        return limit

    def limit_of_distinct(
        self, values: Floats, counts: Floats, start: float, accepted: float = np.inf
    ) -> float:
        """A row that repeats, such as all zeros, counts once, or all the others could seem far.

        `start` is a share of the values up to `accepted`.
        """
        values, first = np.unique(values, return_index=True)
        counts = counts[first]
        return self.limit(values, counts, start * counts[values <= accepted].sum() / counts.sum())


# They leave out 0.25% and 0.06% of a power law, and less of any lighter tail.
SCORE_FENCE, REACH_FENCE = Fence(tail=0.01, n_decades=0.6), Fence(tail=0.02, n_decades=1.5)
