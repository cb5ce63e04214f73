"""The components of a Gaussian mixture, held as sums so that both steps of EM are products.

A point's *terms* are the products of each pair among 1 and its coordinates. A component is the
sum of its points' terms, and its log density is a weighted sum of a point's terms.
"""

import functools
from typing import NamedTuple

import numpy as np

from birchdisk.data.arrays import Floats, Rows

_MAX_PRIOR_ROWS = 1000  # for each axis; beyond them, the prior falls no further
_pairs = functools.cache(np.triu_indices)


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
        """(n, d). Any columns after the features, such as a weight, are ignored."""
        return (rows[:, : len(self.origin)] - self.origin) @ self.axes

    def normals(self, whole_prior: bool = False) -> tuple[Floats, Floats]:
        """The means and the covariances, in coordinates.

        The whole prior keeps EM from poor optima. Otherwise it fades once a component has twice as
        many rows as axes, so that the covariances are nearly the likeliest.
        """
        d, sizes = len(self.floors), self.sums[:, :1]
        products, (first, second) = np.empty((len(sizes), d + 1, d + 1)), _pairs(d + 1)
        products[:, first, second] = products[:, second, first] = self.sums / sizes
        means, n = products[:, 0, 1:], np.maximum(sizes, 1)[:, None]
        shares = 1 / n.clip(max=_MAX_PRIOR_ROWS * d)
        added = self.floors + self.priors * (
            shares if whole_prior else np.fmin(2 * d / n, 1) ** 2 / n
        )
        return means, products[:, 1:, 1:] - means[:, :, None] * means[:, None] + added

    def mean_covariance(self) -> Floats:
        return np.tensordot(self.sizes / self.sizes.sum(), self.normals(whole_prior=True)[1], 1)

    def coefficients(self, whole_prior: bool = False) -> Floats:
        """(n_terms, k): of the log of each density times its share."""
        found = self.distance_coefficients(whole_prior)
        found[0] += np.linalg.slogdet(2 * np.pi * self.normals(whole_prior)[1]).logabsdet
        found[0] -= 2 * np.log(self.sizes / self.sizes.sum())
        return found / -2

    def distance_coefficients(self, whole_prior: bool = False) -> Floats:
        """(n_terms, k): of the squared Mahalanobis distances."""
        (means, covariances), d = self.normals(whole_prior), len(self.floors)
        offsets = np.concatenate(
            [-means[:, :, None], np.broadcast_to(np.eye(d), covariances.shape)], 2
        )
        forms = offsets.mT @ np.linalg.solve(covariances, offsets)
        first, second = _pairs(d + 1)
        return (forms[:, first, second] * np.where(first == second, 1, 2)).T
