"""The optional scan before the first: it measures the features, and fits the steps to them."""

import math
from dataclasses import dataclass, replace

import numpy as np

from birchdisk import kernels
from birchdisk.collectors.collector import Batch, Collector, ScanContext
from birchdisk.data.arrays import Flags, Floats, Rows
from birchdisk.data.moments import Moments
from birchdisk.data.prepare.filling import donors_from
from birchdisk.data.prepare.gross_errors import gross_errors
from birchdisk.data.prepare.preparation import FILLING_RULES, Preparation
from birchdisk.data.prepare.steps import Logarithm, Standardization, Step, joined_rows, log_unit
from birchdisk.data.row_sample import RowSample
from birchdisk.data.source import Block, block_rows
from birchdisk.errors import InputError
from birchdisk.scratch.checkpoints import Facts, SavedArrays, Snapshot

_FEWEST_VARIED = 10  # sampled cells away from the median, for part of a column to tell its scale
_PIECE_CELLS = 2**17  # of rows with weights or gaps, whose moments take several copies
_KEPT_BITS = 30  # of a scale. The rest depend on the order in which partitions were added up.
_MIN_DEVIATION = 1e-40  # of a column's largest magnitude, so that squared distances stay finite
# A longer input of single precision stays so, which makes the later scans faster.
_LONG_INPUT_ROWS, _LARGEST_SINGLE = 2**20, 1e30


@dataclass
class Measures:
    """The moments of all rows, and a sample that shows whether gross errors have distorted them."""

    moments: Moments
    sample: RowSample
    n_rows: int  # of the input

    def fitted(self, preparation: Preparation, logged: Flags, standardize: bool) -> Preparation:
        """`preparation`, with the means, and with the measured steps ahead of its own."""
        has_values = self.moments.weight > 0
        if preparation.missing in FILLING_RULES and has_values.any() and not has_values.all():
            raise InputError(
                f"{preparation.columns[np.argmin(has_values)]!r} has no value in any row. "
                "Leave it out with --exclude."
            )
        screened, usable, _ = preparation.screen(Block(self.sample.rows, self.sample.weights), 0)
        usable &= self.sample.weights > 0
        rows = donors = screened.rows[usable].astype(np.float64, copy=False)
        weights = self.sample.weights[usable]
        steps: list[Step] = []
        mean = self.moments.mean.copy()
        if logged.any():
            units = np.zeros(len(logged))
            units[logged] = [log_unit(rows[:, axis]) for axis in np.flatnonzero(logged)]
            steps.append(Logarithm(units))
            rows = np.asarray(steps[0].apply(rows), np.float64)
        if standardize:
            # Flags and categories stay 0 or 1. Standardized, a rare one would outweigh all else.
            origin, deviation = np.zeros(len(logged)), np.ones(len(logged))
            exact = zip(self.moments.mean.tolist(), self.moments.deviation.tolist(), strict=True)
            for axis, (of_all, is_category) in enumerate(
                zip(exact, preparation.in_category, strict=True)
            ):
                if not (is_category or _is_flag(rows[:, axis], *of_all)):
                    scale = self._scale(rows[:, axis], weights, None if logged[axis] else of_all)
                    origin[axis], deviation[axis] = _rounded(*scale)
                    if not logged[axis]:  # or gross errors would make outliers of the filled ones
                        mean[axis] = scale[0]
            is_plain = not steps and preparation.missing != "mean"  # both make doubles
            is_single = is_plain and self.n_rows > _LONG_INPUT_ROWS and _are_singles(rows)
            steps.append(Standardization(origin.astype("f4" if is_single else "f8"), deviation))
        preparation = replace(preparation, steps=(*steps, *preparation.steps), mean=mean)
        return with_donors(preparation, donors)

    def _scale(
        self, values: Floats, weights: Floats, of_all: tuple[float, float] | None
    ) -> tuple[float, float]:
        """A column's mean and deviation: of all its rows, unless gross errors inflate that."""
        present = np.isfinite(values)
        if not present.any():
            return of_all or (0, 0)
        values, weights = values[present], weights[present]
        sound = ~gross_errors(values)
        moments = Moments.of(values[sound][:, None], weights[sound])
        mean, deviation = float(moments.mean[0]), float(moments.deviation[0])
        if of_all is None:
            return mean, deviation
        if self.n_rows > block_rows(len(self.moments.mean)):  # or else all are in the sample
            n_varied = np.count_nonzero(values != np.median(values))
            # Three standard errors of a skewed sample's deviation.
            if n_varied < _FEWEST_VARIED or of_all[1] <= deviation * (1 + 6 / math.sqrt(n_varied)):
                return of_all
        return mean, max(deviation, _MIN_DEVIATION * of_all[1])


def with_donors(preparation: Preparation, sample: Rows) -> Preparation:
    """`preparation`, able to fill gaps from these rows until there are centers."""
    if preparation.missing != "partial":
        return preparation
    mean = np.zeros(sample.shape[1]) if preparation.mean is None else preparation.mean
    fallback = np.asarray(preparation.to_space(mean[None])[0], np.float64)
    return replace(preparation, donors=donors_from(preparation.to_space(sample), fallback))


def _is_flag(sample: Floats, mean: float, deviation: float) -> bool:
    """Whether the sample has only 0 and 1, and the moments of all rows bear that out."""
    are_bits = np.isin(sample[np.isfinite(sample)], (0, 1)).all()
    return bool(are_bits) and math.isclose(deviation**2, mean * (1 - mean), rel_tol=1e-6)


def _are_singles(rows: Floats) -> bool:
    """By value, and not by stored type, so that every format gives the same result."""
    sizes = np.abs(rows)
    in_range = sizes.max(initial=0) < _LARGEST_SINGLE
    in_range &= sizes.min(where=sizes > 0, initial=1) > 1 / _LARGEST_SINGLE
    return bool(in_range) and np.array_equal(rows, rows.astype(np.float32))


def _rounded(mean: float, deviation: float) -> tuple[float, float]:
    if not deviation:
        return mean, 1.0
    grain = 2.0 ** (math.frexp(deviation)[1] - _KEPT_BITS)
    return round(mean / grain) * grain, round(deviation / grain) * grain


def _moments_of_complete(rows: Rows) -> Moments:
    """As `Moments.of`, many times as fast, for rows of weight 1 with no missing cell."""
    (joined, n_joined), anchor = joined_rows(rows), rows[0].astype(np.float64)
    totals = np.zeros((2, joined.shape[1]))
    kernels.moments.add_offsets(joined, np.tile(anchor, n_joined), *totals)
    sums, squares = totals.reshape(2, n_joined, -1).sum(axis=1)
    weight = np.full(len(anchor), float(len(rows)))
    return Moments(weight, anchor + sums / weight, np.maximum(squares - sums**2 / weight, 0))


class MomentsCollector(Collector[Moments]):
    """It takes the rows as they were read, since it is to find out how to prepare them."""

    def __init__(self, preparation: Preparation) -> None:
        self._preparation = preparation

    def start(self, context: ScanContext) -> None:
        self._total = Moments(*np.zeros((3, len(self._preparation.features))))

    def add(self, batch: Batch) -> None:
        block, first_row = batch.block, batch.first_row
        (rows, _, is_complete, _), usable, _ = self._preparation.screen(block, first_row)
        weights: Floats = np.where(usable, 1.0 if block.weights is None else block.weights, 0.0)
        plain = np.full(len(rows), block.weights is None)  # of weight 1, and with no gap
        if not is_complete:
            plain &= np.isfinite(rows).all(axis=1)
        if plain.any():
            self._total += _moments_of_complete(rows if plain.all() else rows[plain])
        others, step = np.flatnonzero(usable & ~plain), _PIECE_CELLS // rows.shape[1] + 1
        for at in (others[start : start + step] for start in range(0, len(others), step)):
            self._total += Moments.of(rows[at], weights[at])

    def snapshot(self) -> Snapshot:
        return {}, {name: [array] for name, array in vars(self._total).items()}

    def restore(self, facts: Facts, arrays: SavedArrays) -> None:
        self._total = Moments(*(next(arrays[name]) for name in ("weight", "mean", "scatter")))

    def merge(self, result: Moments) -> None:
        self._total += result

    def result(self) -> Moments:
        return self._total
