"""`--method mixture`: Gaussians with full covariances, fitted to a sample or to the summary."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

import numpy as np

from birchdisk.algorithms.choose_k import MAX_AUTO_CLUSTERS, Choice
from birchdisk.algorithms.cut_silhouette import CutSilhouette
from birchdisk.algorithms.em import EM, Points
from birchdisk.algorithms.far_groups import RARE_SHARE, Trim
from birchdisk.algorithms.granularity import least_step
from birchdisk.algorithms.kmeans import KMeans, pooled, pooled_all
from birchdisk.algorithms.new_groups import FEW_ROWS, summed
from birchdisk.algorithms.outliers import systematic_sample
from birchdisk.data.arrays import Flags, Floats
from birchdisk.data.cf_table import CFTable, largest_first
from birchdisk.data.gaussians import Gaussians
from birchdisk.data.paging import pieces
from birchdisk.data.projection import Projection
from birchdisk.data.summary import Summary
from birchdisk.methods.growth import emerging_rows, small_size
from birchdisk.methods.kmeans import KMeansMethod
from birchdisk.methods.method import Clustering, Footprint, Method, Needs, Problem, Proposal, Update
from birchdisk.methods.round import Search, shortfall
from birchdisk.model.clusters import Clusters, MixtureClusters
from birchdisk.model.outlier_rule import normal_reach
from birchdisk.scratch.sample_file import Sample
from birchdisk.search import two_nearest
from birchdisk.search.likeliest import likeliest, runs, terms_of
from birchdisk.system.blas import one_blas_thread
from birchdisk.system.threads import ThreadPool

_CRITERION = "integrated completed likelihood"
_MAX_AXES = 40  # wider rows are taken along so many principal axes
_ENTRIES, _SEARCHED_ROWS, _SEARCHED_EACH = 4096, 8192, 50
_SAMPLED_ROWS, _SAMPLED_EACH = 2**15, 400
_N_STARTS, _POLISHING_STEPS = 6, 10
_STARTS_EFFORT = 3e8  # multiplications for one step of every start. There are at least two.
_PROPOSING_POINTS = 1024
_N_CELLS = 32  # the prior is the covariance within so many
_NOVEL_DEVIATIONS = 2.5  # added to the root of the mean squared Mahalanobis distance


class Mixture(Method):
    @property
    def _n_sampled(self) -> int:
        return max(_SAMPLED_ROWS, _SAMPLED_EACH * self.given_k)

    def needs(self, n_rows: int, n_to_summarize: int) -> Needs:
        useful = max(_ENTRIES, 4 * self.given_k)
        return Needs(
            useful, 2 * self.given_k, MAX_AUTO_CLUSTERS, self._n_sampled, can_approximate=False
        )

    def peak_bytes(self, held: Footprint) -> int:
        d = min(self.width, _MAX_AXES) + 1
        # The sample's coordinates while they are joined, and a dozen matrices for each component.
        k = self.given_k or MAX_AUTO_CLUSTERS
        own = 2 * 8 * (d + 1) * self._n_sampled + 12 * 8 * d * d * k
        return super().peak_bytes(held) + own + 2 * held.entries

    @one_blas_thread()
    def fit(self, problem: Problem, threads: ThreadPool) -> Clustering:
        round_groups = self._round_groups(self.given_k, problem, threads)
        rows, seed = self._rows(problem, round_groups, threads), self.options.seed
        centers = round_groups.mean
        k, is_flat = self.given_k or len(centers), problem.preparation.space.is_flat
        entries = problem.summary.features.in_rows()
        frame, points = _frame(entries[rows.keeps(entries)], rows, k, is_flat, seed, threads)
        em = EM(frame, few := _thinned(points, max(_SEARCHED_ROWS, _SEARCHED_EACH * k)), threads)
        k_choice: dict[str, Any] | None = None
        if self.given_k:
            n_starts = _STARTS_EFFORT / (k * few.coordinates.size * len(frame.floors) / 2)
            found = em.best(k, seed, int(np.clip(n_starts, 2, _N_STARTS))).gaussians
        else:
            groups = two_nearest(frame.coordinates(centers), few.coordinates).best if k else None
            found, scores = em.choose(seed, groups)
            k, curve = len(found.sums), [{"k": k, "score": scores[k]} for k in sorted(scores)]
            k_choice = {"k": k, "structure": k > 1, "criterion": _CRITERION, "curve": curve}
        if few is not points:
            found = (em := EM(frame, points, threads)).converge(found, _POLISHING_STEPS).gaussians
        clusters = _ordered(em.sharpened(found), rows, problem, threads)
        notes = shortfall(clusters.as_features(), self.given_k, bool(points.variances.any()))
        return Clustering(clusters, notes, k_choice)

    def _round_groups(self, k: int, problem: Problem, threads: ThreadPool) -> CFTable:
        """k-means' clusters. With a k of 0 it counts them, and gives none if they are chance."""
        kmeans = KMeansMethod(replace(self.options, n_clusters=k or "auto"), self.width)
        clusters, _, _, k_choice, _ = kmeans.solve(problem.summary, threads, Search(None, 0))
        return clusters[:0] if k_choice and not k_choice["structure"] else clusters

    @one_blas_thread()
    def propose(self, features: CFTable, problem: Problem, threads: ThreadPool) -> Proposal:
        """Look for long, thin groups side by side, which Euclidean distances do not show.

        The mixture with the best ICL is judged by the Mahalanobis distance, on held-out entries.
        """
        step, seed = max(-(-len(features) // _PROPOSING_POINTS), 2), self.options.seed
        (few := features[np.arange(0, len(features), step)]).reweight(step)
        em = EM(*_frame(few, [few], 0, problem.preparation.space.is_flat, seed, threads), threads)
        rough = max(em.descent(em.pieces(2, seed)), key=lambda found: found[0])[1]
        others = features[np.arange(1, len(features), step)]
        whitening = np.linalg.inv(np.linalg.cholesky(rough.mean_covariance())).T
        whitened = CFTable.of(rough.coordinates(others.table) @ whitening, others.weight)
        criterion = CutSilhouette(whitened, seed, threads)
        coefficients = rough.coefficients(whole_prior=True)
        labels = likeliest(rough, coefficients, others.table, 1, threads).ranked.ravel()
        k, score = len(rough.sums), criterion.score(labels)
        choice = Choice(k, score, criterion.beats_chance(labels), labels)

        @one_blas_thread()
        def finish() -> Clustering:
            rows = self._rows(problem, self._round_groups(k, problem, threads), threads)
            em = EM(rough, _thinned(_points(rows, rough), self._n_sampled), threads)
            found = em.sharpened(em.converge(rough, _POLISHING_STEPS).gaussians)
            clusters = _ordered(found, rows, problem, threads)
            return Clustering(clusters, k_choice=choice.facts(len(clusters)))

        return Proposal(choice, finish)

    def _rows(self, problem: Problem, groups: CFTable, threads: ThreadPool) -> "_Rows":
        """The rows, without far ones that lie in none of k-means' `groups`."""
        summary, groups = problem.summary, groups[groups.weight >= FEW_ROWS]
        excludes = self.options.outliers == "exclude"
        trim = Trim.of(summary.features.in_rows(), 1 - RARE_SHARE, threads) if excludes else None

        def keeps(features: CFTable) -> Flags:
            kept = ~trim.drops(features, threads) if trim else np.ones(len(features), bool)
            if len(groups) and not kept.all():
                own, _, distances_sq = two_nearest(groups.mean, features.table[~kept])
                kept[~kept] = distances_sq <= (normal_reach(self.width) * groups.radius[own]) ** 2
            return kept

        # A sample of the new rows cannot stand for the earlier ones.
        return _Rows(summary, None if problem.earlier else problem.sample, _unit(summary), keeps)

    @one_blas_thread()
    def update(self, problem: Problem, update: Update, threads: ThreadPool) -> Clustering | None:
        """The earlier components with the new rows, and more for large groups that fit none.

        None if no component is left with rows.
        """
        earlier = update.model.clusters
        assert isinstance(earlier, MixtureClusters)
        start = self._with_new_groups(earlier.gaussians, problem, update, threads)
        n_added, unit = len(start.sums) - len(earlier), _unit(problem.summary)
        rows, fade = _Rows(problem.summary, None, unit, partial(_fit_any, start)), 0.0
        # Otherwise only the summary knows the rows that are left, or those of a new group.
        if problem.new and update.fade and not n_added:
            rows, fade = replace(rows, summary=problem.new, sample=problem.sample), update.fade
        if not len((points := _points(rows, start)).weights) and not fade:
            return None
        held = start.sums * (fade * _unit(update.model.summary) / unit)
        found, _, _, kept = EM(start, points, threads).converge(start, _POLISHING_STEPS, held)
        features = rows.pooled(found, threads)
        if fade:
            (before := earlier.as_features(kept)).reweight(fade / unit)
            features = summed(features, before)
        ids = np.r_[earlier.ids, update.model.next_id + np.arange(n_added)].astype(np.int32)
        clusters = _clusters(found, features, problem)
        return Clustering(replace(clusters, ids=ids[kept[clusters.ids]]))

    def _with_new_groups(
        self, earlier: Gaussians, problem: Problem, update: Update, threads: ThreadPool
    ) -> Gaussians:
        if not len(rows := emerging_rows(problem, update, threads)):
            return earlier
        weights, variances = rows.weight / _unit(problem.summary), rows.radius**2 / rows.n_features
        novel = Points(earlier.coordinates(rows.table), weights, variances)
        fitting = EM(earlier, _thinned(novel, _SEARCHED_ROWS), threads)
        groups = fitting.choose(self.options.seed)[0]
        least = min(small_size(earlier.sizes), groups.sizes.max() / 2)
        return earlier._replace(sums=np.r_[earlier.sums, groups.sums[groups.sizes >= least]])


METHOD = Mixture


@dataclass(frozen=True)
class _Rows:
    """The sampled rows, or else a summary's entries, as features that are weighed in rows."""

    summary: Summary
    sample: Sample | None
    unit: float  # the weight of one row
    keeps: Callable[[CFTable], Flags]

    def __iter__(self) -> Iterator[CFTable]:
        return (features[self.keeps(features)] for features in self._all())

    def _all(self) -> Iterator[CFTable]:
        if sample := self.sample:
            for records, weights in sample.weighted_blocks():
                for run, piece in pieces(records[:, : sample.record_type.n_features]):
                    yield CFTable.of(piece, weights[run] / self.unit)
        else:
            for one in self.summary.entries, self.summary.outliers:
                yield CFTable.of(one.mean, one.weight / self.unit, one.scatter / self.unit)

    def pooled(self, gaussians: Gaussians, threads: ThreadPool) -> CFTable:
        """The rows of each component, where each goes to its likeliest."""
        coefficients, k = gaussians.coefficients(), len(gaussians.sums)
        parts = (
            pooled(one, likeliest(gaussians, coefficients, one.table, 1, threads)[0].ravel(), k)
            for one in self
        )
        return reduce(summed, parts)


def _unit(summary: Summary) -> float:
    """The weight that tells as much as one row of even weight."""
    return summary.row_weight * summary.design_effect


def _points(rows: Iterable[CFTable], frame: Gaussians) -> Points:
    parts = [
        (frame.coordinates(one.table), one.weight.copy(), one.radius**2 / one.n_features)
        for one in rows
    ]
    return Points(*(map(np.concatenate, zip(*parts, strict=True))))


def _frame(
    entries: CFTable, rows: Iterable[CFTable], k: int, is_flat: bool, seed: int, threads: ThreadPool
) -> tuple[Gaussians, Points]:
    """Coordinates with a mean variance of 1, their floors, and the rows in them."""
    origin, axes = Projection.principal(entries.mean, entries.weight, _MAX_AXES, seed)
    axes = axes if axes.size else np.eye(len(origin))
    axes /= float(pooled_all(entries).radius[0] / len(origin) ** 0.5) or 1
    none = np.zeros((axes.shape[1],) * 2)
    points = _points(rows, frame := Gaussians(origin, axes, none, none, np.empty((0, 0))))
    few = _thinned(points, _SEARCHED_ROWS)
    within = _covariance_in_cells(few, k, seed, threads)
    # With less than half a step, such as Sheppard's twelfth of its square, halving every component
    # by a random flag would pay.
    least = np.array([least_step(column) for column in few.coordinates.T]) ** 2 / 4
    # A covariance is a difference of sums, so it is only as exact as the largest of them.
    least += 1e-12 * (few.coordinates**2).max() + 1e-9
    if not is_flat:  # or flat patches of a sphere would be likelier than whole clusters
        least += within.trace() / len(within)
    # An inverse Wishart prior with the least weight that has a mean (Fraley and Raftery).
    return frame._replace(floors=np.diag(least), priors=(len(none) + 2) * within), points


def _covariance_in_cells(points: Points, k: int, seed: int, threads: ThreadPool) -> Floats:
    """That within at least k cells of k-means, which is about what a small cluster has."""
    features = CFTable.of(points.coordinates, points.weights)
    kmeans = KMeans(features, seed, threads)
    cells = kmeans.resized(kmeans.single(), max(min(max(_N_CELLS, 2 * k), len(features) // 8), 1))
    offsets = features.mean - cells.clusters.mean[cells.labels]
    return offsets.T * (points.weights / points.weights.sum()) @ offsets


def _thinned(points: Points, n_points: int) -> Points:
    """Draw at most `n_points` by weight, and reweight them to the same total."""
    if len(points.weights) <= n_points:
        return points
    drawn, counts = np.unique(systematic_sample(points.weights, n_points), return_counts=True)
    return points.only(drawn)._replace(weights=counts * (points.weights.sum() / n_points))


def _fit_any(gaussians: Gaussians, features: CFTable) -> Flags:
    """Whether each lies as near to some component as nearly all of its rows do."""
    coordinates = gaussians.coordinates(features.table)
    coefficients = gaussians.distance_coefficients(whole_prior=True)
    found = np.empty(len(coordinates))
    for run in runs(len(found), coefficients):
        found[run] = (terms_of(coordinates[run]) @ coefficients).min(axis=1)
    return found <= (len(gaussians.floors) ** 0.5 + _NOVEL_DEVIATIONS) ** 2


def _ordered(
    gaussians: Gaussians, rows: _Rows, problem: Problem, threads: ThreadPool
) -> MixtureClusters:
    clusters = _clusters(gaussians, rows.pooled(gaussians, threads), problem)
    ordered = clusters.in_order(largest_first(clusters.as_features()))
    return replace(ordered, ids=np.arange(len(ordered), dtype=np.int32))


def _clusters(gaussians: Gaussians, features: CFTable, problem: Problem) -> MixtureClusters:
    """The components that are the likeliest for some row, with their positions as ids."""
    filled = np.flatnonzero(features.weight)
    own = Clusters.of(features[filled], problem.preparation.space, _unit(problem.summary))
    return MixtureClusters(
        **vars(replace(own, ids=filled.astype(np.int32))), gaussians=gaussians.only(filled)
    )
