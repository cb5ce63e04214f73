"""Measuring weights in average rows, so that their unit changes no result."""

import math
from dataclasses import dataclass

import numpy as np

from birchdisk.data.arrays import Floats
from birchdisk.data.cf_table import in_units
from birchdisk.data.summary import Summary

# In average rows. The product of two lighter weights could underflow to 0, the mark of no entry.
_LIGHTEST = 1e-150


@dataclass
class WeightScale:
    """The weight of an average row so far, which the tree counts as 1, and how weights vary."""

    unit: float = 0.0  # within a factor of sqrt(2) of the mean weight; 0 before the first row
    n_rows: int = 0
    total: float = 0.0  # in units
    total_sq: float = 0.0  # the sum of the squared weights, in units

    @property
    def design_effect(self) -> float:
        """Kish's design effect: 1 for equal weights, and larger the more they vary."""
        return self.n_rows * self.total_sq / self.total**2 if self.total else 1.0

    def add_rows(self, weights: Floats, n_rows: int) -> float:
        """Count rows, of weight 1 if `weights` is empty. Returns the old unit over the new."""
        if not len(weights):
            return self._add(n_rows, 1.0, n_rows, n_rows)
        # With the lightest weight as the first unit, equal weights and counts stay exact.
        self.unit = self.unit or max(float(weights.min()), _LIGHTEST * float(weights.max()))
        relative = weights / (heaviest := float(weights.max()))
        return self._add(n_rows, heaviest, relative.sum(), np.square(relative).sum())

    def add_summary(self, summary: Summary) -> float:
        # Rounded, so that rows without weights still count as exactly 1 after a decay.
        unit, n_rows = float(f"{summary.row_weight:.3g}"), max(summary.n_rows, 1)
        return self._add(n_rows, unit, summary.weight / unit, n_rows * summary.design_effect)

    def in_units(self, weights: Floats, n_rows: int) -> Floats:
        if not len(weights):
            return weights if self.unit == 1 else np.full(n_rows, 1 / self.unit)
        return np.maximum(in_units(weights, self.unit), _LIGHTEST)

    def _add(self, n_rows: int, unit: float, total: float, total_sq: float) -> float:
        old_unit = self.unit or unit
        self.n_rows += n_rows
        mean = (self.total * old_unit + total * unit) / self.n_rows
        # Only powers of two, which rescale what the tree holds without rounding.
        self.unit = math.ldexp(old_unit, round(math.log2(mean) - math.log2(old_unit)))
        old, new = old_unit / self.unit, unit / self.unit
        self.total = float(self.total * old + total * new)
        self.total_sq = float(self.total_sq * old * old + total_sq * new * new)
        return old
