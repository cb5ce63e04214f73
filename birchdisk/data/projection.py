"""Taking rows along a few principal axes, which keeps their topics and drops much of the noise."""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from birchdisk.data.arrays import Floats

SPARE_AXES, _POWER_STEPS = 16, 4
_FORMED_WIDTH = 16  # up to this many features for each axis, forming the scatter matrix is quicker


def principal_axes(
    times_scatter: Callable[[Floats], Floats],
    width: int,
    n_axes: int,
    seed: int,
    n_steps: int = _POWER_STEPS,
) -> Floats:
    """Orthonormal columns, the most important last, from products with the scatter matrix.

    This is randomized subspace iteration (Halko, Martinsson and Tropp), which never forms it.
    """
    basis = np.random.default_rng(seed).normal(size=(width, min(n_axes + SPARE_AXES, width)))
    for _ in range(n_steps):
        basis = times_scatter(basis)
        basis = np.linalg.qr(basis).Q
    return basis @ np.linalg.eigh(basis.T @ times_scatter(basis)).eigenvectors[:, -n_axes:]


def axes_of(
    offsets: Floats, weights: Floats, n_axes: int, seed: int, n_steps: int = _POWER_STEPS
) -> Floats:
    """The `principal_axes` of points that are centered already."""
    scaled = offsets * np.sqrt(weights / weights.sum())[:, None]
    scaled /= max(scaled.max(), -scaled.min()) or 1
    width = offsets.shape[1]
    if width < min(len(scaled), _FORMED_WIDTH * n_axes):
        return principal_axes((scaled.T @ scaled).dot, width, n_axes, seed, n_steps)
    return principal_axes(lambda basis: scaled.T @ (scaled @ basis), width, n_axes, seed, n_steps)


class Projection(NamedTuple):
    origin: Floats
    axes: Floats  # (width, n_axes), orthonormal. With none, rows are left as they are.

    @classmethod
    def principal(cls, points: Floats, weights: Floats, n_axes: int, seed: int) -> Self:
        origin, width = weights @ points / weights.sum(), points.shape[1]
        if width <= n_axes:
            return cls(origin, np.empty((width, 0)))
        return cls(origin, axes_of(points - origin, weights, n_axes, seed))

    def apply(self, rows: np.ndarray) -> np.ndarray:
        """Any columns after the features, such as a weight, are ignored."""
        if not self.axes.shape[1]:
            return rows
        return (rows[:, : len(self.origin)] - self.origin) @ self.axes
