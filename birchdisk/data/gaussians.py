"""The components of a Gaussian mixture, held as sums so that both steps of EM are products.

A point's *terms* are the products of each pair among 1 and its coordinates. A component is the
sum of its points' terms, and its log density is a weighted sum of a point's terms.
"""

from typing import NamedTuple

import numpy as np

from birchdisk.data.arrays import Floats, Rows

PIECE_VALUES = 2**16  # of terms or densities at a time, which then stay in the cache


class Gaussians(NamedTuple):
    origin: Floats
    axes: Floats  # (width, d): a row's coordinates are (row - origin) @ axes
    floors: Floats  # (d, d) added to each covariance
    priors: Floats  # (d, d) added to each component's scatter, which steadies one of few rows
    sums: Floats  # (k, n_terms), in rows

    @property
    def sizes(self) -> Floats:
        return self.sums[:, 0]

    def only(self, which: np.ndarray) -> "Gaussians":
        return self._replace(sums=self.sums[which])

    def coordinates(self, rows: Rows) -> Floats:
        """(d, n). Any columns after the features, such as a weight, are ignored."""
        return self.axes.T @ (rows[:, : len(self.origin)] - self.origin).T

    def normals(self) -> tuple[Floats, Floats]:
        """The means and the covariances, in coordinates."""
        d, sizes = len(self.floors), self.sums[:, :1]
        products, (first, second) = np.empty((len(sizes), d + 1, d + 1)), np.triu_indices(d + 1)
        products[:, first, second] = products[:, second, first] = self.sums / sizes
        means, added = products[:, 0, 1:], self.floors + self.priors / np.maximum(sizes, 1)[:, None]
        return means, products[:, 1:, 1:] - means[:, :, None] * means[:, None] + added

    def coefficients(self) -> Floats:
        """(n_terms, k): of the log of each density times its share."""
        found = self.distance_coefficients()
        found[0] += np.linalg.slogdet(2 * np.pi * self.normals()[1]).logabsdet
        found[0] -= 2 * np.log(self.sizes / self.sizes.sum())
        return found / -2

    def log_densities(self, rows: Rows) -> Floats:
        """The mixture's, at each row. Of wide rows, it is that along the principal axes."""
        coefficients, found = self.coefficients(), np.empty(len(rows))
        for run in runs(len(rows), coefficients):
            logs = terms_of(self.coordinates(rows[run])).T @ coefficients
            found[run] = np.logaddexp.reduce(logs, axis=1)
        return found + np.linalg.slogdet(self.axes.T @ self.axes).logabsdet / 2

    def distance_coefficients(self) -> Floats:
        """(n_terms, k): of the squared Mahalanobis distances."""
        (means, covariances), d = self.normals(), len(self.floors)
        offsets = np.concatenate(
            [-means[:, :, None], np.broadcast_to(np.eye(d), covariances.shape)], 2
        )
        forms = offsets.mT @ np.linalg.solve(covariances, offsets)
        first, second = np.triu_indices(d + 1)
        return (forms[:, first, second] * np.where(first == second, 1, 2)).T


def terms_of(coordinates: Floats) -> Floats:
    """(n_terms, n), in the order of `np.triu_indices`."""
    d, n = coordinates.shape
    terms, at = np.empty(((d + 1) * (d + 2) // 2, n)), d + 1
    terms[0], terms[1:at] = 1, coordinates
    for axis in range(d):
        np.multiply(coordinates[axis], coordinates[axis:], out=terms[at : at + d - axis])
        at += d - axis
    return terms


def runs(n_points: int, coefficients: Floats) -> list[slice]:
    """Fixed pieces of the points, so that no result depends on the threads."""
    step = max(PIECE_VALUES // max(coefficients.shape), 64)
    return [slice(start, start + step) for start in range(0, n_points, step)]


def relative_densities(logs: Floats, best: Floats) -> np.ndarray:
    """Each density over the best of its row. Single precision is ample, and far quicker."""
    relative = np.empty(logs.shape, np.float32)
    np.maximum(logs - best[:, None], -60, out=relative, casting="unsafe")
    return np.exp(relative, out=relative)
