"""Each feature's weight, mean and scatter over its present cells."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from birchdisk.data.arrays import Floats, Rows


@dataclass(frozen=True)
class Moments:
    """Moments add up. Offsets from one of its own values keep a constant feature constant."""

    weight: Floats
    mean: Floats
    scatter: Floats

    @classmethod
    def of(cls, rows: Rows, row_weights: Floats) -> Self:
        values = np.array(rows.T, np.float64, order="C")
        weights = np.isfinite(values) * row_weights
        values[weights == 0] = 0
        anchor = values[np.arange(len(values)), weights.argmax(axis=1)]
        values -= anchor[:, None]
        weight = weights.sum(axis=1)
        offset = np.einsum("ij,ij->i", weights, values) / np.where(weight > 0, weight, 1)
        values -= offset[:, None]
        return cls(weight, anchor + offset, np.einsum("ij,ij,ij->i", weights, values, values))

    def __add__(self, other: Self) -> Self:
        weight = self.weight + other.weight
        share, step = other.weight / np.where(weight > 0, weight, 1), other.mean - self.mean
        scatter = self.scatter + other.scatter + step**2 * share * self.weight
        return type(self)(weight, self.mean + share * step, scatter)

    @property
    def deviation(self) -> Floats:
        return np.sqrt(self.scatter / np.where(self.weight > 0, self.weight, 1))
