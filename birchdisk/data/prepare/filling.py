"""Filling a row's gaps from the donor that is nearest by the cells that the row has.

With the clusters' centers as donors, the filled cells add nothing to a row's distance from its
center, and do not move that center. Before there are centers, the donors are sampled rows: this is
nearest-neighbor hot-deck imputation.
"""

import numpy as np

from birchdisk.data.arrays import Flags, Floats, Indices, Rows

_MAX_DONORS, _MAX_LENDERS = 256, 2048  # sampled rows, and those that fill the gaps of the first
_PIECE_CELLS = 2**16  # of each temporary table


def fill_gaps(rows: Rows, donors: Floats) -> None:
    """Replace each cell that is not finite, in place."""
    incomplete = np.flatnonzero(~np.isfinite(rows).all(axis=1))
    step = _PIECE_CELLS // max(rows.shape[1], min(len(donors), _MAX_DONORS)) + 1
    origin = np.median(donors[:_MAX_DONORS], axis=0)  # offsets from it keep their digits
    for start in range(0, len(incomplete), step):
        piece = rows[at := incomplete[start : start + step]]
        present = np.isfinite(piece)
        rows[at] = np.where(present, piece, donors[_nearest(piece, present, donors, origin)])


def _nearest(rows: Rows, present: Flags, donors: Floats, origin: Floats) -> Indices:
    # The squared distance over the present cells, less the row's own square, is one product.
    factors = np.hstack([np.where(present, rows - origin, 0), present])
    best, least = np.zeros(len(rows), np.intp), np.full(len(rows), np.inf)
    for start in range(0, len(donors), _MAX_DONORS):
        offsets = donors[start : start + _MAX_DONORS] - origin
        costs = factors @ np.hstack([-2 * offsets, offsets**2]).T
        nearest = costs.argmin(axis=1)
        cost = costs[np.arange(len(rows)), nearest]
        best, least = np.where(cost < least, start + nearest, best), np.minimum(cost, least)
    return best


def donors_from(sample: Rows, fallback: Floats) -> Floats:
    """Rows spread over `sample`, with each gap filled from the nearest row that has that cell."""
    lenders = sample[:: len(sample) // _MAX_LENDERS + 1].astype(np.float64)
    present = np.isfinite(lenders)
    plain, step = np.where(present, lenders, fallback), len(lenders) // _MAX_DONORS + 1
    donors, own = plain[::step].copy(), present[::step]
    for at in np.flatnonzero(~own.all(axis=1)):
        ranked = np.argsort(((plain[:, own[at]] - donors[at, own[at]]) ** 2).sum(axis=1))
        gaps = np.flatnonzero(~own[at])
        donors[at, gaps] = plain[ranked[present[:, gaps][ranked].argmax(axis=0)], gaps]
    return donors if len(donors) else fallback[None]
