"""How coarse the rows themselves are. Seen closer, rounded or repeated rows look like clusters."""

import numpy as np

from birchdisk.data.arrays import Floats
from birchdisk.data.cf_table import CFTable
from birchdisk.data.prepare.preparation import Preparation

# Up to this many heavy features are real dense spots. More mean that the rows come in repeats.
_FEW_HEAVY = 16
# Evenly spaced values are rounded, and not groups, if there are this many. Where every feature
# takes only some values, fewer will do.
_MANY_VALUES, _SOME_VALUES = 12, 5
# A discrete column's value is that of so many features, and of one in so many.
_MIN_REPEATS, _LEVEL_SHARES = 4, 500
_MIN_DIP = 0.1  # of the features of the commonest value on each side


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
    steps, n_values, shares = np.transpose(
        [_grid(values, features.weight, least_weight) for values in places.T]
    )
    is_discrete = (shares > 0.5).all() and len(features) >= _MANY_VALUES
    steps[n_values < (_SOME_VALUES if is_discrete else _MANY_VALUES)] = 0
    if not steps.any():
        return np.zeros(len(features))
    moves = np.abs(preparation.to_space(places + steps) - preparation.to_space(places))
    mixes_axes = preparation.space.takes_coordinates
    lengths = np.linalg.norm(moves, axis=1) if mixes_axes else moves.max(axis=1)
    return np.asarray(lengths, np.float64)


def _grid(values: Floats, weights: Floats, least_weight: float) -> tuple[float, int, float]:
    """Describe the distinct values of a column that have at least `least_weight`.

    Returns their step (0 unless mostly even), their number, and their share of the weight.
    """
    order = np.argsort(values)
    values = values[order]
    rounding = 1e-5 * (values[-1 - len(values) // 10] - values[len(values) // 10])
    starts = np.flatnonzero(np.diff(values, prepend=-np.inf) > rounding)
    totals = np.add.reduceat(weights[order], starts)
    is_heavy = totals >= least_weight
    gaps, share = np.diff(values[starts[is_heavy]]), totals[is_heavy].sum() / totals.sum()
    step = float(np.median(gaps)) if len(gaps) else 0.0
    is_even = 2 * np.count_nonzero(np.abs(gaps - step) < 0.01 * step) > len(gaps)
    return step * is_even, len(gaps) + 1, share


def dequantized(means: Floats, seed: int) -> Floats:
    """Spread each value of a discrete column evenly, up to halfway to the next values.

    A flag or a rating then has no gaps of its own, and only columns that vary together leave any.
    """
    means, random = means.copy(), np.random.default_rng([seed, 1])
    for column in means.T:
        span = np.ptp(column) or 1
        rounded = ((column - column.min()) / span).round(9)  # a mean of equal values may stray
        levels, places, counts = np.unique(rounded, return_inverse=True, return_counts=True)
        is_level = counts >= max(_MIN_REPEATS, len(column) / _LEVEL_SHARES)
        # Entries that mix two values give rare ones between them.
        sides = np.maximum.accumulate(counts), np.maximum.accumulate(counts[::-1])[::-1]
        is_level &= counts >= _MIN_DIP * np.minimum(*sides)
        if is_level.sum() < 2 or 2 * counts[is_level].sum() < len(column):
            continue
        steps = np.diff(levels[is_level]) * span
        below, above = np.r_[steps[0], steps] / 2, np.r_[steps, steps[-1]] / 2
        own = (np.cumsum(is_level) - 1)[places[is_on := is_level[places]]]
        column[is_on] += random.uniform(-below[own], above[own])
    return means
