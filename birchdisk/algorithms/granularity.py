"""How coarse the rows themselves are. Seen closer, rounded or repeated rows look like clusters."""

from typing import NamedTuple

import numpy as np

from birchdisk.data.arrays import Floats, Indices
from birchdisk.data.cf_table import CFTable
from birchdisk.data.prepare.preparation import Preparation

# Up to this many heavy features are real dense spots. More mean that the rows come in repeats.
_FEW_HEAVY = 16
# Evenly spaced values are rounded, and not groups, if there are this many. Where every feature
# takes only some values, fewer will do.
_MANY_VALUES, _SOME_VALUES = 12, 5
# A discrete column's value is that of so many features, and of one in so many.
_MIN_REPEATS, _LEVEL_SHARES = 4, 500
_MIN_SPREAD = 1024  # points; a few dozen would leave gaps by chance
_MIN_MASS = 0.1  # of the features, that share one value of an amount, such as 0
_MIN_DIP = 0.1  # of the weight of the commonest value on each side


class Levels(NamedTuple):
    """The values that repeat in a column of features, which show it to be rounded or discrete."""

    values: Floats  # ascending
    places: Indices  # each cell's among them, or -1
    share: float  # of the weight, that has one of them

    @classmethod
    def of(cls, cells: Floats, weights: Floats | None = None, least_weight: float = 0) -> "Levels":
        """A level has `least_weight`, or by default a few cells and a small share of them."""
        ranked = cells[order := np.argsort(cells)]
        middle = ranked[-1 - len(cells) // 10] - ranked[len(cells) // 10]
        # A mean of equal values may stray.
        is_new = np.diff(ranked, prepend=-np.inf) > max(1e-5 * middle, 1e-9 * np.ptp(ranked))
        runs = np.empty(len(cells), np.intp)
        runs[order] = np.cumsum(is_new) - 1
        totals = np.bincount(runs, weights)
        is_level = totals >= (least_weight or max(_MIN_REPEATS, len(cells) / _LEVEL_SHARES))
        if not least_weight:  # entries that mix two values give rare ones between them
            sides = np.maximum.accumulate(totals), np.maximum.accumulate(totals[::-1])[::-1]
            is_level &= totals >= _MIN_DIP * np.minimum(*sides)
        places = np.where(is_level, np.cumsum(is_level) - 1, -1)[runs]
        return cls(ranked[is_new][is_level], places, float(totals[is_level].sum() / totals.sum()))

    @property
    def are_discrete(self) -> bool:
        return len(self.values) > 1 and self.share >= 0.5

    @property
    def step(self) -> float:
        """The usual gap if the levels are mostly evenly spaced, or else 0."""
        step = float(np.median(gaps)) if len(gaps := np.diff(self.values)) else 0.0
        return step if 2 * np.count_nonzero(np.abs(gaps - step) < 0.01 * step) > len(gaps) else 0.0


def observation_weight(features: CFTable, design_effect: float) -> float:
    """The typical weight of one independent observation, in rows: above 1 if rows repeat."""
    if len(features) <= _FEW_HEAVY:
        return 1.0

    def usual(repeats: Floats) -> float:
        """The weighted mean of `repeats`, winsorized so that the few largest cannot sway it."""
        most = np.partition(repeats, -_FEW_HEAVY)[-_FEW_HEAVY]
        weights = np.minimum(features.weight, np.where(repeats > most, most, np.inf))
        return float(np.average(np.minimum(repeats, most), weights=weights))

    is_point = features.radius <= 1e-9 * np.abs(features.mean).max(axis=1)
    repeated = usual(np.where(is_point, features.weight, 1))
    return max(repeated, min(design_effect, usual(features.weight)), 1.0)


def rounding_steps(features: CFTable, preparation: Preparation, least_weight: float) -> Floats:
    """Measure the input's coarsest rounding step at each feature, in the clustered space, or 0.

    Values with less than `least_weight` are passed over.
    """
    places = preparation.to_input_units(features.mean)
    columns = [Levels.of(cells, features.weight, least_weight) for cells in places.T]
    is_discrete = all(one.share >= 0.5 for one in columns) and len(features) >= _MANY_VALUES
    fewest = _SOME_VALUES if is_discrete else _MANY_VALUES
    steps = np.array([one.step if len(one.values) >= fewest else 0 for one in columns])
    if not steps.any():
        return np.zeros(len(features))
    moves = np.abs(preparation.to_space(places + steps) - preparation.to_space(places))
    mixes_axes = preparation.space.takes_coordinates
    lengths = np.linalg.norm(moves, axis=1) if mixes_axes else moves.max(axis=1)
    return np.asarray(lengths, np.float64)


def with_copies(features: CFTable) -> CFTable:
    """Split the heavy points of a grid, such as pairs of ratings, so that they can be spread."""
    counts = features.weight * min(_MIN_SPREAD / features.weight.sum(), 1)
    if counts.max() < 2:
        return features
    is_on_grid = np.all([_spreads(one, Levels.of(one))[0] > 0 for one in features.mean.T], axis=0)
    counts = np.where(is_on_grid, counts.clip(1), 1).astype(np.intp)
    weights, scatters = (
        (one / counts).repeat(counts) for one in (features.weight, features.scatter)
    )
    return CFTable.of(features.mean.repeat(counts, 0), weights, scatters)


def dequantized(means: Floats, seed: int) -> Floats:
    """Spread each repeated value evenly, so that only columns that vary together leave gaps.

    A rounded column also gets normal noise of half a step, which merges neighboring values. Or
    else it would make a staircase with a column that it nearly copies.
    """
    means, random = means.copy(), np.random.default_rng([seed, 1])
    for column in means.T:
        below, above = _spreads(column, levels := Levels.of(column))
        deviation = column.std()
        column[below > 0] += random.uniform(-below[below > 0], above[below > 0])
        if below.any() and not levels.are_discrete:  # or the long spread would outweigh the rest
            column *= deviation / column.std()
        if levels.are_discrete and len(levels.values) >= _SOME_VALUES:
            column += random.normal(0, levels.step / 2, len(column))
    return means


def least_step(column: Floats) -> float:
    """The least gap between the values of a discrete column, or 0 for any other."""
    levels = Levels.of(column)
    return float(np.diff(levels.values).min()) if levels.are_discrete else 0.0


def _spreads(column: Floats, levels: Levels) -> Floats:
    """How far each cell is spread down and up, or 0."""
    spreads, is_on = np.zeros((2, len(column))), levels.places >= 0
    if levels.are_discrete:  # halfway to the next values
        steps, own = np.diff(levels.values) / 2, levels.places[is_on]
        spreads[:, is_on] = np.r_[steps[0], steps][own], np.r_[steps, steps[-1]][own]
    elif is_on.any():
        is_mode = levels.places == (mode := np.bincount(levels.places[is_on]).argmax())
        if _MIN_MASS <= is_mode.mean() < 1:
            # An amount's zeros reach halfway to its median, and below 0 until they are no denser.
            offsets = column[~is_mode] - levels.values[mode]
            median = np.median(abs(offsets))
            sides = 2 * median * is_mode.sum() / len(offsets), median / 2
            spreads.T[is_mode] = sides if np.median(offsets) >= 0 else sides[::-1]
    return spreads
