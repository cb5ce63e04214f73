"""Fitting Gaussian mixtures by expectation-maximization, and choosing their number."""

import math
from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from birchdisk import kernels
from birchdisk.algorithms.kmeans import KMeans
from birchdisk.data.arrays import Floats, Ids, Indices
from birchdisk.data.cf_table import CFTable
from birchdisk.data.gaussians import Gaussians
from birchdisk.search import index_for
from birchdisk.search.likeliest import runs, terms_of
from birchdisk.system.threads import ThreadPool

_TOLERANCE = 5e-5  # of the log-likelihood of an average row, for each coordinate
_SHORT_STEPS, _MAX_STEPS = 15, 100
_KMEANS_EFFORT = 1e9
# A start that is merged down to k has this many times as many, and enough to follow thin groups.
_SURPLUS, _FEWEST_MERGED = 3, 48
_STEPS_PER_MERGE, _N_NEIGHBORS = 2, 12
_LANES = 4  # of sums, a fixed number so that the threads change no bit


class Points(NamedTuple):
    """Rows, or clustering features, in a mixture's coordinates."""

    coordinates: Floats  # (n, d)
    weights: Floats  # in rows
    variances: Floats  # (n,) of a feature's rows along each axis of the prepared space

    def only(self, which: slice | np.ndarray) -> Self:
        return type(self)(self.coordinates[which], self.weights[which], self.variances[which])


class Fit(NamedTuple):
    gaussians: Gaussians
    likelihood: float  # the logarithm, for an average row
    entropy: float  # of an average row's most probable component
    kept: Indices  # the position of each component in the mixture that EM began with


class EM:
    def __init__(self, frame: Gaussians, points: Points, threads: ThreadPool) -> None:
        """`frame` has the coordinates and the floors. Its sums are ignored."""
        self._frame, self._points, self._threads = frame, points, threads
        lifted = np.pad(frame.axes.T @ frame.axes, ((1, 0), (1, 0)))
        self._unit_variance_terms = lifted[np.triu_indices(len(lifted))]

    def converge(
        self, start: Gaussians, steps: int = _MAX_STEPS, earlier: Floats | None = None
    ) -> Fit:
        """Alternate the two steps. `earlier` has the sums of the components' other rows."""
        fit = Fit(start, -math.inf, 0, np.arange(len(start.sums)))
        for _ in range(steps):
            sums, likelihood, entropy = self._expect(fit.gaussians, whole_prior=True)
            sums += 0 if earlier is None else earlier[fit.kept]
            is_alive, gain = sums[:, 0] > 1e-12 * sums[:, 0].sum(), likelihood - fit.likelihood
            fit = Fit(self._of_sums(sums[is_alive]), likelihood, entropy, fit.kept[is_alive])
            if abs(gain) < _TOLERANCE * len(start.floors):
                break
        return fit

    def sharpened(self, fitted: Gaussians) -> Gaussians:
        """One last step with the faded prior. More would trade the groups for likelihood."""
        sums = self._expect(fitted, whole_prior=False)[0]
        return self._of_sums(np.where(sums[:, :1] > 0, sums, fitted.sums))

    def best(self, k: int, seed: int, n_starts: int) -> Fit:
        """The best of short runs from several starts, run to its end (Biernacki's emEM)."""
        short = (self.converge(start, _SHORT_STEPS) for start in self._starts(k, seed, n_starts))
        return self.converge(max(short, key=lambda fit: (len(fit.kept), fit.likelihood)).gaussians)

    def choose(self, seed: int, groups: Ids | None = None) -> tuple[Gaussians, dict[int, float]]:
        """The mixture with the best integrated completed likelihood (Biernacki), and each k's.

        Many small groups cannot each pay for a covariance, and no k short of theirs gains. So any
        `groups` that were found otherwise also compete, with one covariance for all (mclust's EEE).
        """
        tried = list(self.descent(self.pieces(2, seed), is_quick=False))
        scores = {len(one.sums): icl for icl, one in tried}
        # Take the fewest within a standard error. A normal log density has the variance d / 2.
        least = max(scores.values()) - math.sqrt(len(self._frame.floors) / 2 / self._n_rows)
        icl, best = [one for one in tried if one[0] >= least][-1]
        start = None if groups is None else self.of_labels(groups)
        if start and (own := self._shared_score(start)) > icl:
            best, scores[len(start.sums)] = start, own
        return self.converge(best).gaussians, scores

    def _shared_score(self, groups: Gaussians) -> float:
        """The integrated completed likelihood of these groups, if they share their covariance."""
        shares, d = groups.sizes / groups.sizes.sum(), len(groups.floors)
        covariance = groups._replace(priors=0 * groups.priors).mean_covariance()
        spread = np.linalg.slogdet(2 * math.pi * math.e * covariance).logabsdet / 2
        return float(shares @ np.log(shares) - spread) - self._penalty(
            (d + 1) * (len(shares) + d / 2)
        )

    @property
    def _n_rows(self) -> float:
        """Uneven weights count by Kish's effective size."""
        weights = self._points.weights
        return float(min(weights.sum(), weights.sum() ** 2 / (weights @ weights)))

    def _penalty(self, n_parameters: float) -> float:
        """Schwarz's, for an average row."""
        return (n_parameters - 1) * math.log(max(self._n_rows, 2)) / 2 / self._n_rows

    def descent(self, labels: Ids, is_quick: bool = True) -> Iterator[tuple[float, Gaussians]]:
        """Rough mixtures of ever fewer components, from these groups on, each with its ICL.

        A quick one leaves out some numbers, and ends at two.
        """
        gaussians = self.of_labels(labels)
        while True:
            gaussians, likelihood, entropy, _ = self.converge(gaussians, _STEPS_PER_MERGE)
            yield likelihood - entropy - self._penalty(gaussians.sums.size), gaussians
            if (k := len(gaussians.sums)) <= (2 if is_quick else 1):
                return
            gaussians = self._merged(gaussians, k // 2 if is_quick else k - 1)

    def of_labels(self, labels: Ids) -> Gaussians:
        sums = np.zeros((labels.max() + 1, len(self._unit_variance_terms)))
        for run in runs(len(labels), sums):
            shares = (labels[run, None] == np.arange(len(sums))) * self._points.weights[run, None]
            sums += shares.T @ self._terms(run)
        return self._of_sums(sums[sums[:, 0] > 0])

    def _of_sums(self, sums: Floats) -> Gaussians:
        return self._frame._replace(sums=sums)

    def pieces(self, k: int, seed: int) -> Ids:
        """Many more than k cells of k-means, which can be merged into k long groups."""
        n_points, d = self._points.coordinates.shape
        return self._cells(max(_SURPLUS * k, min(_FEWEST_MERGED, n_points // (4 * d))), seed)

    def _cells(self, k: int, seed: int, effort: float = 0) -> Ids:
        features = CFTable.of(self._points.coordinates, self._points.weights)
        kmeans = KMeans(features, seed, self._threads)
        return kmeans.search(kmeans.resized(kmeans.single(), k), effort, 5).labels

    def _starts(self, k: int, seed: int, n_starts: int) -> Iterator[Gaussians]:
        """By turns k-means' clusters, and merged `pieces`."""
        for start in range(n_starts if k > 1 else 1):
            effort = 0 if start else _KMEANS_EFFORT  # searched, they would all be much alike
            gaussians = self.of_labels(
                self.pieces(k, seed + start) if start % 2 else self._cells(k, seed + start, effort)
            )
            while len(gaussians.sums) > k:
                gaussians = self._merged(self.converge(gaussians, _STEPS_PER_MERGE).gaussians, k)
            yield gaussians

    def _merged(self, gaussians: Gaussians, k: int) -> Gaussians:
        """Merge the neighbors that lose least likelihood (Runnalls), a part of the way to k."""

        def spread(sums: Floats) -> Floats:
            covariances = self._of_sums(sums).normals(whole_prior=True)[1]
            return sums[:, 0] * (np.linalg.slogdet(covariances).logabsdet - 2 * np.log(sums[:, 0]))

        sums, means = gaussians.sums.copy(), gaussians.normals()[0].copy()
        near, own = index_for(means).top(means, _N_NEIGHBORS), spread(sums)
        costs = np.column_stack([spread(sums + sums[other]) - own - own[other] for other in near.T])
        costs[near == np.arange(len(near))[:, None]] = np.inf
        is_taken = np.zeros(len(sums), bool)
        for one in np.argsort(costs.min(axis=1), kind="stable")[: max(len(sums) - k + 1, 0) // 2]:
            if not is_taken[pair := [one, near[one, costs[one].argmin()]]].any():
                is_taken[pair], sums[pair] = True, [sums[pair].sum(axis=0), 0 * sums[one]]
        return self._of_sums(sums[sums[:, 0] > 0])

    def _terms(self, run: slice) -> Floats:
        terms = terms_of(self._points.coordinates[run])
        if (variances := self._points.variances[run]).any():
            terms += variances[:, None] * self._unit_variance_terms
        return terms

    def _expect(self, gaussians: Gaussians, whole_prior: bool) -> tuple[Floats, float, float]:
        """Each component's sums of terms, the mean log-likelihood, and the mean entropy."""
        coefficients, weights = gaussians.coefficients(whole_prior), self._points.weights
        pieces = runs(len(weights), coefficients)
        sums, totals = np.zeros((_LANES, *gaussians.sums.shape)), np.zeros((_LANES, 2))

        def add(lane: slice) -> None:
            for run in pieces[lane]:
                shares = (terms := self._terms(run)) @ coefficients
                totals[lane.start] += kernels.mixture.share_out(shares, weights[run])
                sums[lane.start] += shares.T @ terms

        self._threads.for_each(
            add, [slice(lane, None, _LANES) for lane in range(min(_LANES, len(pieces)))]
        )
        return sums.sum(axis=0), *(totals.sum(axis=0) / (weights.sum() or 1)).tolist()
