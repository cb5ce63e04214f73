"""Telling from their values whether columns share a unit or are skewed, for `--scale auto`."""

import math
from collections.abc import Sequence

import numpy as np

from birchdisk.data.arrays import Floats
from birchdisk.data.prepare.steps import log_unit

_ALIKE = 3  # deviations within this ratio
_CLUMP_GAP, _CLUMP_SPACINGS = 0.01, 10  # a share of the range, and a number of mean spacings
_MOST = 0.8  # of a column's cells, or of the columns
_MANY, _FEWEST_COMPONENTS = 16, 4  # columns
_NEAR_ZERO = 0.25  # deviations, for the mean of a sample of centered values
_SAMPLING_SLACK = 1.25  # by which a sample may show a later component wider than an earlier one
_VERY_SKEWED = 2  # the skewness of an exponential distribution
_SKEW_LEFT = 0.5  # the most of it that may remain after the logarithm


def share_a_unit(columns: Sequence[Floats]) -> bool:
    """Whether samples of columns, without gaps and gross errors, look measured in one unit.

    Coordinates spread alike, as a whole or within separate clumps.
    """
    varied = [one for one in columns if np.ptp(one)]
    return (
        len(varied) < 2
        or _are_alike([one.std() for one in varied])
        or _are_alike([_deviation_within_clumps(one) for one in varied])
        or _are_an_embedding(varied)
        or _are_pixels(varied)
        or _are_components(varied)
    )


def _are_alike(deviations: Sequence[float]) -> bool:
    return bool(0 < max(deviations) <= _ALIKE * min(deviations))


def _deviation_within_clumps(values: Floats) -> float:
    """A clump ends at a stretch without values that is too long to be an accident.

    Among a few distinct values, such as codes or prices, no stretch is.
    """
    gaps = np.diff(ranked := np.sort(values))
    ends = gaps > np.ptp(ranked) * max(_CLUMP_GAP, _CLUMP_SPACINGS / np.count_nonzero(gaps))
    clumps = np.split(ranked, np.flatnonzero(ends) + 1)
    return math.sqrt(sum(len(clump) * np.var(clump - clump[0]) for clump in clumps) / len(ranked))


def _are_an_embedding(columns: Sequence[Floats]) -> bool:
    """Whether many columns take both signs, and none stands out, though a few may be narrow."""
    deviations = [one.std() for one in columns]
    n_signed = sum(one.min() < 0 < one.max() for one in columns)
    is_even = max(deviations) <= _ALIKE * np.median(deviations)
    return bool(len(columns) >= _MANY and n_signed >= _MOST * len(columns) and is_even)


def _are_pixels(columns: Sequence[Floats]) -> bool:
    """Whether they fill one range, apart from those that seldom leave its lower end."""
    low, high = min(one.min() for one in columns), max(one.max() for one in columns)
    used = [np.ptp(one) for one in columns if (one == low).mean() < _MOST]
    return len(used) >= _MANY and _are_alike([*used, high - low])


def _are_components(columns: Sequence[Floats]) -> bool:
    """Whether they are centered, and ever narrower."""
    means, deviations = np.array([(one.mean(), one.std()) for one in columns]).T
    are_centered = np.abs(means) <= _NEAR_ZERO * deviations
    narrow = deviations <= _SAMPLING_SLACK * np.minimum.accumulate(deviations)
    return len(columns) >= _FEWEST_COMPONENTS and bool((are_centered & narrow).all())


def is_very_skewed(values: Floats) -> bool:
    """Whether an amount has a long tail that a logarithm would pull in."""
    if values.min() < 0 or not np.ptp(values) or (skewness := _skewness(values)) <= _VERY_SKEWED:
        return False
    return abs(_skewness(np.log1p(values / log_unit(values)))) < _SKEW_LEFT * skewness


def _skewness(values: Floats) -> float:
    scores = (values - values.mean()) / (values.std() or 1)
    return float((scores * scores * scores).mean())
