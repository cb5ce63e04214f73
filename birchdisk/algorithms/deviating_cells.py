"""Finding a broken column by testing each cell against the other cells of its row.

A cell deviates if its residual is beyond nearly all of the known rows', as in Rousseeuw and Van den
Bossche's DetectDeviatingCells. A fault strikes rows of every kind, so a permutation of the column
leaves about as many deviating cells in each part of the data. A new group lies in one part only.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from birchdisk.data.arrays import Flags, Floats, Indices
from birchdisk.data.quantiles import quantile

_DEVIATING, _REMOTE = 0.01, 0.1  # the shares of the known cells, and rows, that count as such
MARGIN = 2  # a share or a distance must differ by this factor to count as another
_N_PREDICTORS = 8  # the most correlated columns


class Cells(NamedTuple):
    """Each array has a line for each tested column, with an item for each row."""

    errors: Floats  # a cell less its prediction
    values: Floats
    strata: Indices
    is_remote: Flags  # whether the row's other cells are unusual
    is_known: Flags  # whether the cell is within the range of the known ones
    is_gross: Flags  # whether it is beyond that, and no new group's

    @property
    def is_novel(self) -> Flags:
        """The rows that stay unusual whichever column is left out."""
        return np.asarray(self.is_remote.all(axis=0))


class Deviation(NamedTuple):
    share: float
    is_gross: bool
    new: Flags  # the rows that have such a cell
    earlier: Flags


class CellTest:
    """Predicts each of the `axes` from the other columns: linearly, within strata of those.

    A row's stratum is the nearest of a few `centers`. Cells that were filled in are not `present`.
    """

    def __init__(self, known: Floats, present: Flags, centers: Floats, axes: list[int]) -> None:
        self.axes, self._origin = axes, known.mean(axis=0)
        deviations = np.where(np.ptp(known, axis=0) > 0, known.std(axis=0), np.inf)
        deviations[axes] = np.nan_to_num(deviations[axes], posinf=1)  # these may be constant too
        self._factors = 1 / deviations
        self._centers, standard = self._standard(centers).T, self._standard(known)
        self._range = standard.min(axis=1, keepdims=True), standard.max(axis=1, keepdims=True)
        strata, distances_sq = self._nearest(standard)
        self._reaches_sq = np.quantile(distances_sq, 1 - _REMOTE, axis=1, keepdims=True)
        self._fits = [
            _Fit(standard[:, present[:, axis]], axis, own[present[:, axis]], len(centers))
            for axis, own in zip(axes, strata, strict=True)
        ]

    def cells(self, rows: Floats) -> Cells:
        standard = self._standard(rows)
        values, ends = standard[self.axes], np.array([fit.ends for fit in self._fits])
        is_known = (ends[:, :1] <= values) & (values <= ends[:, 1:])
        is_gross = _gross_errors(values, is_known, ends)
        # Other rows' cells replace those, or two errors in one row would make it seem a new kind.
        if len(donors := np.flatnonzero(~is_gross.any(axis=0))):
            drawn = np.random.default_rng(0).choice(donors, len(rows))
            standard[self.axes] = np.where(is_gross, values[:, drawn], values)
        (strata, distances_sq), bounded = self._nearest(standard), standard.clip(*self._range)
        expected = [fit.expected(bounded, own) for fit, own in zip(self._fits, strata, strict=True)]
        is_remote = distances_sq > self._reaches_sq
        return Cells(values - expected, values, strata, is_remote, is_known, is_gross)

    def deviations(
        self, cells: Cells, earlier: Cells, at: int, counts: Floats, least_share: float
    ) -> Iterator[Deviation]:
        """Yield one column's gross errors, and its known values that stand in the wrong rows."""
        fit, errors, values, strata = self._fits[at], *(one[at] for one in cells[:3])
        # No stratum counts for more than it did, so that a large new group cannot outvote the rest.
        totals = np.bincount(strata, counts, len(fit.shares)) / counts.sum()
        weights, bounds = counts / np.maximum(totals / fit.shares, 1)[strata], fit.bounds[strata]
        weights /= weights.sum()
        if weights @ (np.abs(errors) > bounds) <= least_share:
            return
        # A shift of the whole column, as of a date or with the season, is left to the ranks.
        shift, order = quantile(errors, weights, 0.5), values.argsort()
        low = values - errors + min(shift, 0) - bounds
        high = values - errors + max(shift, 0) + bounds
        starts, stops = values[order].searchsorted([low, high])
        deviated = np.abs(earlier.errors[at]) > fit.bounds[earlier.strata[at]]
        kinds = [(True, cells.is_gross[at], ~earlier.is_known[at])]
        if fit.is_dependent:  # or else any known value fits any row
            kinds.append((False, cells.is_known[at], earlier.is_known[at]))
        for is_gross, is_judged, was_judged in kinds:
            deviates = is_judged & (counts > 0) & ((values < low) | (values > high))
            below = np.r_[0, (weights * is_judged)[order].cumsum()]
            found = np.bincount(strata, weights * deviates)
            permuted = np.bincount(strata, weights * (below[-1] - below[stops] + below[starts]))
            if MARGIN * np.minimum(found, permuted).sum() > permuted.sum():
                yield Deviation(float(found.sum()), is_gross, deviates, deviated & was_judged)

    def _standard(self, rows: Floats) -> Floats:
        """The columns in standard units."""
        return ((rows - self._origin) * self._factors).T.copy()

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
        scales = means(errors) + (errors.mean() or 1)
        # The known rows lie nearer to a fit that was made to them than the next ones will.
        inflation = len(values) / max(len(values) - n_strata - len(within), 1)
        self.bounds = scales * inflation * np.quantile(errors / scales[strata], 1 - _DEVIATING)
        shuffled = np.abs(np.random.default_rng(0).permutation(values) - expected)
        self.is_dependent = np.mean(shuffled > self.bounds[strata]) > _REMOTE / MARGIN
        self.shares, levels = sizes / sizes.sum(), np.unique(values)
        # Of many distinct values the outermost, if rare, may be sentinels that passed before.
        n_outer, common = len(levels) // 500, np.quantile(values, (_DEVIATING, 1 - _DEVIATING))
        low, high = min(levels[n_outer], common[0]), max(levels[-1 - n_outer], common[1])
        levels = levels[(low <= levels) & (levels <= high)]
        # The range takes in the next steps at either end, as of a count or a list of prices.
        self.ends = levels[[0, -1]] + MARGIN * (
            levels[[0, -1]] - levels.take([1, len(levels) - 2], mode="clip")
        )

    def expected(self, standard: Floats, strata: Indices) -> Floats:
        return self._intercepts[strata] + self._slopes @ standard[self._predictors]


def _gross_errors(values: Floats, is_known: Flags, ends: Floats) -> Flags:
    """The new values of the rows that have none of a group's.

    A group's vary, unlike a sentinel, but less than the known range, unlike those in another unit.
    """
    is_new, is_gross = ~is_known, np.ones(values.shape[1], np.bool_)
    is_new[is_new.mean(axis=1) > 0.5] = False  # the whole column has moved
    for at in np.flatnonzero(is_new.any(axis=1)):
        if 0 < np.ptp(np.quantile(abs(values[at, is_new[at]]), (0.25, 0.75))) < np.ptp(ends[at]):
            is_gross &= ~is_new[at]
    return is_new & is_gross
