"""Choosing how many features to compare first, as in the partial distance search of Bei and Gray.

Two rows that are already too far apart in their leading features cannot match. The stricter the
threshold, the fewer features it takes to rule out nearly every pair.
"""

import numpy as np

from birchdisk.curation.buckets import Router
from birchdisk.curation.matching import Radius
from birchdisk.data.arrays import Indices, Rows
from birchdisk.system.threads import ThreadPool

_STEP = 16  # features, between the widths that are tried
_N_ROWS, _N_PAIRS, _PIECE_VALUES = 1024, 4096, 2**16
# These two estimates affect only the time. A pair that is not ruled out is fetched from a random
# place in memory, and measured in float64, for about as much as this many rounded pairs cost.
_MEASURING_COST = 100
# A vector's bytes are off by about 2% of its length, and a bound allows for four such errors.
_BYTE_ERROR = 0.08


def quickest_width(sample: Rows, router: Router, radius: Radius, threads: ThreadPool) -> int:
    """The number of leading features that takes the least work, on pairs that would be compared."""
    origin, _, _, has_bytes = radius.rounding
    widths = np.r_[np.arange(_STEP, len(origin), _STEP), len(origin)]
    rows = sample[:: len(sample) // _N_ROWS + 1]
    pairs, n_close = _compared_pairs(rows, router, threads), np.zeros(len(widths))
    for piece in np.array_split(pairs, len(pairs) * len(origin) // _PIECE_VALUES + 1):
        one, other = rows[piece[:, 0]] - origin, rows[piece[:, 1]] - origin
        bounds = (one - other) ** 2 - has_bytes * _BYTE_ERROR * (one**2 + other**2) / 2
        bounds = np.add.reduceat(bounds, np.r_[0, widths[:-1]], axis=1).cumsum(axis=1)
        n_close += (bounds <= radius.squared).sum(axis=0)
    # One more than were seen, so that a few pairs do not pass for proof.
    close_shares = (n_close + 1) / (len(pairs) + 1)
    return int(widths[np.argmin(widths + _MEASURING_COST * len(origin) * close_shares)])


def _compared_pairs(rows: Rows, router: Router, threads: ThreadPool) -> Indices:
    """Some of the pairs in which one row visits a home of the other."""
    buckets = router.nearest(np.ascontiguousarray(rows), router.n_visits, threads)
    homes = buckets[:, : router.n_homes]
    are_compared = [np.isin(homes, visited).any(axis=1) for visited in buckets]
    pairs = np.flatnonzero(np.tril(are_compared, -1))
    return np.column_stack(np.divmod(pairs[:: len(pairs) // _N_PAIRS + 1], len(rows)))
