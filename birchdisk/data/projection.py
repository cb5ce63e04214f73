"""Taking rows along a few principal axes, which keeps their topics and drops much of the noise."""

from typing import NamedTuple, Self

import numpy as np

from birchdisk.data.arrays import Floats

_SPARE_AXES, _POWER_STEPS = 16, 4


class Projection(NamedTuple):
    origin: Floats
    axes: Floats  # (width, n_axes), orthonormal. With none, rows are left as they are.

    @classmethod
    def principal(cls, points: Floats, weights: Floats, n_axes: int, seed: int) -> Self:
        """By randomized subspace iteration (Halko, Martinsson and Tropp)."""
        origin, width = weights @ points / weights.sum(), points.shape[1]
        if width <= n_axes:
            return cls(origin, np.empty((width, 0)))
        offsets = (points - origin) * np.sqrt(weights / weights.sum())[:, None]
        offsets /= np.abs(offsets).max() or 1
        basis = np.random.default_rng(seed).normal(size=(width, min(n_axes + _SPARE_AXES, width)))
        for _ in range(_POWER_STEPS):
            basis = np.linalg.qr(offsets.T @ (offsets @ basis)).Q
        within = offsets @ basis
        rotation = np.linalg.eigh(within.T @ within).eigenvectors
        return cls(origin, basis @ rotation[:, -n_axes:])

    def apply(self, rows: np.ndarray) -> np.ndarray:
        """Any columns after the features, such as a weight, are ignored."""
        if not self.axes.shape[1]:
            return rows
        return (rows[:, : len(self.origin)] - self.origin) @ self.axes
