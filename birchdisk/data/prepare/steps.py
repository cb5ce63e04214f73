"""The steps from the input's units to the space that is clustered.

Each applies itself, inverts itself and stores itself. The last may be a `Space`.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from birchdisk.data.arrays import Flags, Floats, Rows

_LARGEST_EXPONENT = 700  # e to a larger power would overflow
# The logarithm is nearly linear below this quantile of a column's magnitudes, whatever its unit.
_LOG_UNIT_QUANTILE, _MIN_LOG_UNIT = 0.01, 1e-100
_MAX_JOINED_ROWS = 512  # NumPy copies a line of under 8,192 cells to a buffer
_JOINED_BELOW_FEATURES = 64
_CACHED_CELLS = 2**16  # worked on at a time, so that they stay in the processor's cache


class Step(ABC):
    """A dataclass whose fields are arrays, with a value for each feature."""

    name: ClassVar[str]  # in model.h5

    @abstractmethod
    def apply(self, rows: Rows) -> Rows:
        """A new array, since `rows` may be the caller's."""

    @abstractmethod
    def invert(self, points: Floats) -> Floats: ...

    def slope(self, point: Floats) -> Floats:
        """For each feature, the units before this step in one unit after it, near `point`."""
        return np.ones(len(point))

    def arrays(self) -> dict[str, np.ndarray]:
        """By their names in model.h5, which no two kinds of step share."""
        return dict(vars(self))


@dataclass(frozen=True)
class Logarithm(Step):
    """sign(x) log(1 + |x| / unit), which is defined for zero and for negative values."""

    name = "log"
    log_unit: Floats  # 0 for a feature that is left alone

    @property
    def logged(self) -> Flags:
        return self.log_unit > 0

    def apply(self, rows: Rows) -> Rows:
        result, axes = rows.astype(np.float64), np.flatnonzero(self.logged)
        step = _CACHED_CELLS // rows.shape[1] + 1
        for start in range(0, len(rows), step):
            values = result[start : start + step].T[axes]
            magnitudes = np.log1p(np.abs(values) / self.log_unit[axes, None])
            result[start : start + step, axes] = np.copysign(magnitudes, values).T
        return result

    def invert(self, points: Floats) -> Floats:
        result, values = points.copy(), points[..., self.logged]
        magnitudes = np.expm1(np.minimum(np.abs(values), _LARGEST_EXPONENT))
        result[..., self.logged] = np.copysign(magnitudes * self.log_unit[self.logged], values)
        return result

    def slope(self, point: Floats) -> Floats:
        return np.where(self.logged, self.log_unit + np.abs(self.invert(point)), 1)


@dataclass(frozen=True)
class Standardization(Step):
    name = "standardize"
    origin: Rows  # its type is the precision of the result
    deviation: Floats

    def apply(self, rows: Rows) -> Rows:
        try:
            with np.errstate(over="raise"):
                return self._computed(rows, self.origin.dtype)
        except FloatingPointError:  # a gross error has outgrown single precision
            return self._computed(rows, np.dtype(np.float64))

    def _computed(self, rows: Rows, dtype: np.dtype) -> Rows:
        joined, n_joined = joined_rows(rows)
        origins = np.tile(self.origin, n_joined).astype(dtype)
        factors = np.tile(1 / self.deviation, n_joined).astype(dtype)
        result, step = np.empty(joined.shape, dtype), max(_CACHED_CELLS // len(origins), 1)
        for start in range(0, len(joined), step):
            piece = result[start : start + step]
            np.subtract(joined[start : start + step], origins, out=piece, dtype=dtype)
            piece *= factors
        return result.reshape(rows.shape)

    def invert(self, points: Floats) -> Floats:
        return points * self.deviation + self.origin

    def slope(self, point: Floats) -> Floats:
        return self.deviation


def log_unit(values: Floats) -> float:
    magnitudes = np.abs(values[np.isfinite(values) & (values != 0)])
    if not len(magnitudes):
        return 1.0
    return max(float(np.quantile(magnitudes, _LOG_UNIT_QUANTILE, method="lower")), _MIN_LOG_UNIT)


def joined_rows(rows: Rows) -> tuple[Rows, int]:
    """The cells with several rows to a line, and how many. A loop over a short line is slow."""
    n_rows, width = rows.shape
    n_joined = math.gcd(n_rows, _MAX_JOINED_ROWS) if width < _JOINED_BELOW_FEATURES else 1
    return rows.reshape(n_rows // n_joined, n_joined * width), n_joined
