"""Clustering features in their numerically stable form: mean, weight and scatter.

A feature is a float64 vector: its mean, then its weight, then its scatter (the sum of squared
deviations from the mean). Stacked, they make a table, which is what the tree, the spill file
and the kernels hold. A row of data is a feature of weight 1 and scatter 0.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from birchdisk.data.arrays import Floats, Indices

WEIGHT, SCATTER = -2, -1


def in_units(weights: Floats, unit: float) -> Floats:
    """The quotients, rounded to 44 bits so that ties fall the same way whatever the unit was."""
    quotients = weights / unit
    bits = quotients.view(np.int64)
    bits += 2**8
    bits &= -(2**9)
    return quotients


@dataclass(frozen=True)
class CFTable:
    table: Floats  # (n, n_features + 2)
    row_weight: float = 1.0  # of an average row; the diameter needs to know how many rows there are

    @classmethod
    def of(cls, mean: ArrayLike, weight: ArrayLike = 1.0, scatter: ArrayLike = 0.0) -> Self:
        n, width = np.shape(mean)
        table = np.empty((n, width + 2))
        table[:, :WEIGHT], table[:, WEIGHT], table[:, SCATTER] = mean, weight, scatter
        return cls(table)

    @classmethod
    def none(cls, n_features: int) -> Self:
        return cls(np.empty((0, n_features + 2)))

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, which: slice | NDArray[np.integer] | NDArray[np.bool_]) -> Self:
        return type(self)(self.table[which], self.row_weight)

    def joined(self, other: Self) -> Self:
        if not len(other):
            return self
        return replace(self, table=np.concatenate([self.table, other.table]))

    def reweight(self, factor: float) -> None:
        """Multiply the weight of every row by `factor`, in place."""
        self.table[:, WEIGHT:] *= factor

    def in_rows(self) -> Self:
        """The same features, with an average row's weight as the unit of weight."""
        if self.row_weight == 1:
            return self
        table = self.table.copy()
        table[:, WEIGHT:] = in_units(table[:, WEIGHT:], self.row_weight)
        return type(self)(table)

    @property
    def n_features(self) -> int:
        return self.table.shape[1] - 2

    @property
    def mean(self) -> Floats:
        return self.table[:, :WEIGHT]

    @property
    def weight(self) -> Floats:
        return self.table[:, WEIGHT]

    @property
    def scatter(self) -> Floats:
        return self.table[:, SCATTER]

    @property
    def linear_sum(self) -> Floats:
        """The paper's LS."""
        return self.mean * self.weight[:, None]

    @property
    def square_sum(self) -> Floats:
        """The paper's SS, over all axes."""
        return self.scatter + self.weight * np.einsum("ij,ij->i", self.mean, self.mean)

    @property
    def radius(self) -> Floats:
        return np.sqrt(self.scatter / np.where(self.weight > 0, self.weight, np.inf))

    @property
    def diameter(self) -> Floats:
        # Whatever has a scatter holds at least two rows, however light they are.
        others = np.maximum(self.weight - self.row_weight, self.weight / 2)
        return np.sqrt(2 * self.scatter / np.where(others > 0, others, np.inf))


def largest_first(clusters: CFTable) -> Indices:
    """In single precision, so that rounding does not decide between equal sizes."""
    return np.argsort(-clusters.weight.astype(np.float32), kind="stable")
