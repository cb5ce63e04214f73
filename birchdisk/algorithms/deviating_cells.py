"""Finding a broken column by a conformal test of each cell, given the other cells of its row.

A cell deviates if its residual is beyond nearly all of the known rows', as in Rousseeuw and Van den
Bossche's DetectDeviatingCells. A fault strikes rows of every kind, so a permutation of the column
leaves about as many deviating cells in each part of the data. A new group lies in one part only.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from birchdisk.data.arrays import Flags, Floats, Indices, Rows
from birchdisk.data.quantiles import quantile

_DEVIATING, _REMOTE = 0.01, 0.1  # the shares of the known cells, and rows, that count as such
ALIKE = 2  # two shares, or two widths, are alike within this factor
_N_PREDICTORS = 8  # the most correlated columns


class Cells(NamedTuple):
    """Each array has a line for each tested column, with an item for each row."""

    errors: Floats  # a cell less its prediction
    values: Floats
    strata: Indices
    is_remote: Flags  # whether the row's other cells are unusual
    is_new: Flags  # whether the cell is beyond all the known ones

    @property
    def is_novel(self) -> Flags:
        """The rows that stay unusual whichever column is left out."""
        return np.asarray(self.is_remote.all(axis=0))


class Deviation(NamedTuple):
    factor: int  # by which the cells exceed the bound of the known ones
    is_beyond: Flags
    share: float


class CellTest:
    """Predicts each of the `axes` from the other columns: linearly, within strata of those.

    A row's stratum is the nearest of a few `centers`. `offsets` are the `known` rows less the
    centers of their clusters.
    """

    def __init__(self, known: Rows, offsets: Rows, centers: Floats, axes: list[int]) -> None:
        self.axes, self._origin = axes, known.mean(axis=0, dtype=np.float64)
        self._factors = 1 / np.where(np.ptp(known, axis=0) > 0, known.std(axis=0), np.inf)
        self._centers, standard = self._standard(centers).T, self._standard(known)
        self._range = standard.min(axis=1, keepdims=True), standard.max(axis=1, keepdims=True)
        self._widths = [_width(offsets[:, axis] * self._factors[axis]) for axis in axes]
        strata, distances_sq = self._nearest(standard)
        self._reaches_sq = np.quantile(distances_sq, 1 - _REMOTE, axis=1, keepdims=True)
        self._fits = [_Fit(standard, *one, len(centers)) for one in zip(axes, strata, strict=True)]

    def cells(self, rows: Rows) -> Cells:
        standard = self._standard(rows)
        values, is_new = standard[self.axes], standard != standard.clip(*self._range)
        standard = self._without_gross_errors(standard, is_new)
        (strata, distances_sq), bounded = self._nearest(standard), standard.clip(*self._range)
        expected = [fit.expected(bounded, own) for fit, own in zip(self._fits, strata, strict=True)]
        return Cells(
            values - expected, values, strata, distances_sq > self._reaches_sq, is_new[self.axes]
        )

    def are_beyond(self, cells: Cells, at: int, factor: int) -> Flags:
        return np.abs(cells.errors[at]) > factor * self._fits[at].bounds[cells.strata[at]]

    def deviations(
        self, cells: Cells, at: int, counts: Floats, least_share: float
    ) -> Iterator[Deviation]:
        """Yield the cells of one column that seem broken, as the bounds are doubled."""
        fit, errors, values, strata = self._fits[at], *(one[at] for one in cells[:3])
        # No stratum counts for more than it did, so that a large new group cannot outvote the rest.
        totals = np.bincount(strata, counts, len(fit.shares)) / counts.sum()
        weights = counts / np.maximum(totals / fit.shares, 1)[strata]
        weights /= weights.sum()
        if weights @ self.are_beyond(cells, at, 1) <= least_share:
            return
        # A shift of the whole column, as of a date or with the season, is left to the ranks.
        shift, expected, order = quantile(errors, weights, 0.5), values - errors, values.argsort()
        ascending, width = values[order], self._widths[at]
        # Beside a permutation of all the cells, a sentinel near the known values would seem mild.
        for is_judged in (np.ones(len(values), np.bool_), cells.is_new[at]):
            below = np.r_[0, (weights * is_judged)[order].cumsum()]
            for factor in (2**power for power in range(20)):
                low = expected + min(shift, 0) - factor * fit.bounds[strata]
                high = expected + max(shift, 0) + factor * fit.bounds[strata]
                is_beyond = is_judged & ((values < low) | (values > high))
                if (share := float(weights @ is_beyond)) <= least_share:
                    break
                within = below[ascending.searchsorted(high)] - below[ascending.searchsorted(low)]
                found = np.bincount(strata, weights * is_beyond)
                permuted = np.bincount(strata, weights * (below[-1] - within))
                # Cells that lie together as a cluster's do are a group, though of one column only.
                is_group = width / ALIKE < _width(values[is_beyond]) < width * ALIKE
                if ALIKE * np.minimum(found, permuted).sum() > permuted.sum() and not is_group:
                    yield Deviation(factor, is_beyond, share)

    def _standard(self, rows: Rows) -> Floats:
        """The columns in standard units."""
        return ((rows - self._origin) * self._factors).T.copy()

    def _without_gross_errors(self, standard: Floats, is_new: Flags) -> Floats:
        """Fill them with other rows' cells, or two that are broken in one row would seem a group.

        No group has new values that are all equal, or more spread out than all the known ones.
        """
        (low, high), is_gross = self._range, np.ones(standard.shape[1], np.bool_)
        for axis in np.flatnonzero(is_new.any(axis=1)):
            if 0 < _width(np.abs(standard[axis, is_new[axis]])) < high[axis] - low[axis]:
                is_gross &= ~is_new[axis]
        if not len(donors := np.flatnonzero(~is_new.any(axis=0))):
            return standard
        drawn = np.random.default_rng(0).choice(donors, len(is_gross))
        return np.where(is_new & is_gross, standard[:, drawn], standard)

    def _nearest(self, standard: Floats) -> tuple[Indices, Floats]:
        """Without each tested column in turn: the rows' strata, and their squared distances."""
        standard = standard.clip(-1e4, 1e4)  # or one square would swallow the digits of the sum
        strata = np.zeros((len(self.axes), standard.shape[1]), np.int64)
        least = np.full(strata.shape, np.inf)
        for at, center in enumerate(self._centers):
            squares = (standard - center[:, None]) ** 2
            distances_sq = squares.sum(axis=0) - squares[self.axes]
            np.putmask(strata, distances_sq < least, at)
            np.minimum(least, distances_sq, out=least)
        return strata, least


class _Fit:
    """A ridge regression of one column, with an intercept and a bound for each stratum."""

    def __init__(self, standard: Floats, axis: int, strata: Indices, n_strata: int) -> None:
        values, sizes = standard[axis], np.bincount(strata, minlength=n_strata) + 1

        def means(column: Floats) -> Floats:
            """One more row, with the mean of all, steadies those of a small stratum."""
            return (np.bincount(strata, column, n_strata) + column.mean()) / sizes

        order = np.argsort(-np.abs(np.einsum("ij,j->i", standard, values)), kind="stable")
        self._predictors = order[order != axis][:_N_PREDICTORS]
        within = np.array([one - means(one)[strata] for one in standard[[axis, *self._predictors]]])
        products = np.einsum("ij,kj->ik", within, within) + np.eye(len(within))
        self._slopes = np.linalg.solve(products[1:, 1:], products[0, 1:])
        self._intercepts = means(values - self._slopes @ standard[self._predictors])
        errors = np.abs(values - (expected := self.expected(standard, strata)))
        scales = means(errors) + errors.mean()
        # The known rows lie nearer to a fit that was made to them than the next ones will.
        inflation = len(values) / max(len(values) - n_strata - len(within), 1)
        self.bounds = scales * inflation * np.quantile(errors / scales[strata], 1 - _DEVIATING)
        self.shares = sizes / sizes.sum()
        # If the others tell little of a column, only a gross error is more than a wider spread.
        shuffled = np.abs(np.random.default_rng(0).permutation(values) - expected)
        if np.mean(shuffled > self.bounds[strata]) < _REMOTE / ALIKE:
            self.bounds *= ALIKE

    def expected(self, standard: Floats, strata: Indices) -> Floats:
        return self._intercepts[strata] + self._slopes @ standard[self._predictors]


def _width(values: Floats) -> float:
    return float(np.ptp(np.quantile(values, (0.25, 0.75))))
