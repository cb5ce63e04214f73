"""Two faults of a column that its ranks do not show: a sentinel, and cells in the wrong rows."""

from typing import NamedTuple

import numpy as np

from birchdisk.algorithms.ranks import Column
from birchdisk.data.arrays import Floats, Rows
from birchdisk.data.quantiles import quantile

_ISOLATED_STEPS = 10  # a new code, price or date lies a few steps from the known ones
_MIN_EXPLAINED = 0.1  # of the variance within cells; a column with less hardly depends on them
_DEVIATIONS = 6  # by which the expected variance between cells must exceed that of chance
_NEAR = 1 / 3  # new means match a fault within this share of its distance from the known means


def isolated_atoms(new: Column, known: Column) -> Floats:
    """The repeated new values that lie beyond all the known ones, and far from any other value.

    A sentinel, such as -999, is such an atom. A true group has values next to its commonest, unless
    the column's known values are far apart too.
    """
    values, lengths = np.unique(new.values, return_counts=True)
    low, high = known.values.min(initial=np.inf), known.values.max(initial=-np.inf)
    is_candidate = (lengths > 1) & ((values < low) | (values > high))
    if low >= high or not is_candidate.any():
        return values[:0]
    levels, places = np.unique(known.values, return_inverse=True)
    step = quantile(_spacings(levels)[places], known.counts, 0.5)
    both = np.union1d(values, levels)
    is_isolated = _spacings(both)[both.searchsorted(values)] > _ISOLATED_STEPS * step
    return values[is_candidate & is_isolated]


def _spacings(levels: Floats) -> Floats:
    """From each of the ascending values to its nearest neighbor."""
    gaps = np.diff(levels, prepend=-np.inf, append=np.inf)
    return np.minimum(gaps[:-1], gaps[1:])


class _CellMeans(NamedTuple):
    n_rows: Floats
    means: Floats
    within: float  # the variance about them


class Dependence:
    """How one feature goes with the others: its mean rank in each of a few cells of those.

    Those are the means of Kruskal and Wallis's statistic. A shuffle makes them equal and another
    sign reverses them, while another mix of segments, or a new one, leaves most of the pattern.
    """

    def __init__(self, known: Rows, centers: Floats, axis: int, own: slice) -> None:
        """The cells are those of the `centers`, without the `own` features of the axis's column."""
        self._centers, self._axis, self._sorted = centers.copy(), axis, np.sort(known[:, axis])
        self._origin = centers.mean(axis=0)
        self._centers -= self._origin
        self._centers[:, own] = 0
        self._known = self._cell_means(known)

    def is_broken(self, rows: Rows) -> bool:
        """Whether these rows vary as the known ones do, but with equal or reversed means."""
        new, known = self._cell_means(rows), self._known
        n_rows = new.n_rows * (known.n_rows > 0)
        if (n_free := np.count_nonzero(n_rows) - 1) < 1:
            return False
        shares, noise = n_rows / n_rows.sum(), new.within / n_rows.sum()
        found, usual = (one.means - shares @ one.means for one in (new, known))
        between = shares @ (usual**2 - known.within / np.maximum(known.n_rows, 1))
        if between <= max(_MIN_EXPLAINED * known.within, _DEVIATIONS * noise * (2 * n_free) ** 0.5):
            return False
        if new.within + shares @ found**2 < known.within + between / 2:
            return False  # the rows of one segment have equal means too, but vary less
        return any(
            shares @ (found - factor * usual) ** 2 - n_free * noise
            < (_NEAR * (1 - factor)) ** 2 * between
            for factor in (0, -1)
        )

    def _cell_means(self, rows: Rows) -> _CellMeans:
        centers, values = self._centers, rows[:, self._axis]
        products = np.einsum("ij,kj->ik", rows, centers) - centers @ self._origin
        cells = ((centers**2).sum(axis=1) - 2 * products).argmin(axis=1)
        ranks = sum(self._sorted.searchsorted(values, side) for side in ("left", "right"))
        n_rows = np.bincount(cells, minlength=len(centers)).astype(np.float64)
        means = np.bincount(cells, ranks, len(centers)) / np.maximum(n_rows, 1)
        n_free = max(len(rows) - np.count_nonzero(n_rows), 1)
        return _CellMeans(n_rows, means, float(((ranks - means[cells]) ** 2).sum() / n_free))
