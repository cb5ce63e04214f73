"""The estimator's public face: scikit-learn's parameters, methods and attributes."""

import math
import warnings
from dataclasses import replace
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClusterMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import check_is_fitted

from birchdisk.algorithms.kmeans import pooled
from birchdisk.algorithms.tree_shape import Limit
from birchdisk.collectors.summary import SummaryCollector
from birchdisk.data.arrays import Floats
from birchdisk.data.cf_table import CFTable
from birchdisk.data.components import Components
from birchdisk.data.prepare.preparation import Preparation
from birchdisk.data.summary import Summary
from birchdisk.engine.job import Task, used_method
from birchdisk.engine.plan import Workload
from birchdisk.engine.runtime import Runtime
from birchdisk.engine.summarize import merged, sampler_for, scan_summary
from birchdisk.errors import InputError
from birchdisk.estimator.compatible import (
    MAX_FOR_WARD,
    SCIKIT_LEARN_SLOTS,
    FixedThresholdCollector,
    ward,
)
from birchdisk.estimator.projected import learned_components
from birchdisk.estimator.shell import Shell, global_step, started
from birchdisk.estimator.validated import ValidatedRows
from birchdisk.methods.method import Problem, Update
from birchdisk.model.clusters import Clusters
from birchdisk.model.model import Model
from birchdisk.model.stable_ids import closest_numbering
from birchdisk.options.declaration import MAX_SLOTS
from birchdisk.options.methods import METHODS, OPEN_METHOD
from birchdisk.options.settings import Settings, parse_options
from birchdisk.read import empty_source
from birchdisk.scratch.sample_file import Sample


class Birch(Shell):
    """BIRCH within a memory budget, in place of `sklearn.cluster.Birch`.

    `X` may be an array, a memory map, an h5py dataset, a data frame or a sparse matrix. It is
    read a block at a time. docs/estimator.md lists the differences from scikit-learn.

    Parameters
    ----------
    threshold : float or None, default=None
        The largest radius of a subcluster. With None, the clusters are those of the command.
    branching_factor : int or None, default=None
        The most subclusters in a node. None is 50 with a threshold, and otherwise 32.
    n_clusters : int, "auto", clustering estimator or None, default=3
        How the subclusters are grouped. With None, each is a cluster.
    method : str or None, default=None
        The command's `--method`, such as "graph". None is its default for `n_clusters`.
    compute_labels : bool, default=True
        Whether fitting sets `labels_`.
    memory : str, int or None, default=None
        What a fit may add to the process, such as "256MiB", beside `labels_`. None is 1 GiB.
    metric : {"euclidean", "cosine"}, default="euclidean"
    project : int, "auto" or None, default=None
        The command's `--project`. The subclusters are then along the principal components.
    counts : {"tfidf", "lognorm"} or None, default=None
        The command's `--counts`.
    random_state : int, RandomState or None, default=None
        The seed of the global step. None is 0, so that results repeat.

    Attributes
    ----------
    cluster_centers_ : ndarray of shape (n_clusters, n_features)
    subcluster_centers_ : ndarray of shape (n_subclusters, n_features)
    subcluster_labels_ : ndarray of shape (n_subclusters,)
    subcluster_weights_ : ndarray of shape (n_subclusters,)
        Their rows, or the sum of those rows' weights.
    subcluster_radii_ : ndarray of shape (n_subclusters,)
    threshold_ : float
        The radius that no subcluster exceeds.
    labels_ : ndarray of shape (n_samples,)
        After `partial_fit`, those of the last batch.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Only when `X` has column names that are all strings.
    """

    cluster_centers_: np.ndarray
    # What `partial_fit` goes on from: with a method a model, and otherwise the centers by id.
    _model: Model | None
    _numbered: Floats | None
    _clusters: Clusters  # which label the rows
    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "threshold": [None, Interval(Real, 0.0, 1e100, closed="right")],
        "branching_factor": [None, Interval(Integral, 2, None, closed="left")],
        "n_clusters": [
            None,
            ClusterMixin,
            Interval(Integral, 1, None, closed="left"),
            StrOptions({"auto"}),
        ],
        "method": [None, StrOptions(set(METHODS))],
        "compute_labels": ["boolean"],
        "memory": [None, str, Integral],
        "metric": [StrOptions({"euclidean", "cosine"})],
        "project": [None, Interval(Integral, 1, None, closed="left"), StrOptions({"auto", "none"})],
        "counts": [None, StrOptions({"tfidf", "lognorm"})],
        "random_state": ["random_state"],
    }

    def __init__(
        self,
        *,
        threshold: float | None = None,
        branching_factor: int | None = None,
        n_clusters: Any = 3,
        method: str | None = None,
        compute_labels: bool = True,
        memory: str | int | None = None,
        metric: str = "euclidean",
        project: int | str | None = None,
        counts: str | None = None,
        random_state: Any = None,
    ) -> None:
        self.threshold = threshold
        self.branching_factor = branching_factor
        self.n_clusters = n_clusters
        self.method = method
        self.compute_labels = compute_labels
        self.memory = memory
        self.metric = metric
        self.project = project
        self.counts = counts
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Build a new tree from the rows of `X`, and cluster its subclusters."""
        return self._fit(X, sample_weight, None)

    def partial_fit(self, X: Any = None, y: Any = None, sample_weight: Any = None) -> Self:
        """Add the rows of `X` to the tree, and cluster again. Without `X`, only cluster again."""
        if X is not None:
            return self._fit(X, sample_weight, getattr(self, "_summary", None))
        check_is_fitted(self)
        no_rows = empty_source(self._preparation.features, ())
        with started(no_rows, self._settings(), self._workload(0, self._summary)) as engine:
            self._cluster(*engine)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Each row's cluster, found as for `labels_`."""
        check_is_fitted(self)
        return self._labeled(self._source(X, reset=False), self._clusters)[0]

    def transform(self, X: Any) -> np.ndarray:
        """The distance from each row to each subcluster: (n_samples, n_subclusters)."""
        check_is_fitted(self)
        return self._distances(self._source(X, reset=False), self.subcluster_centers_)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "subcluster_labels_")

    @property
    def _uses_engine_defaults(self) -> bool:
        """Whether outliers are set aside and centers polished, as by the command."""
        return self.threshold is None and isinstance(self.n_clusters, Integral | str)

    @property
    def _has_method(self) -> bool:
        """Whether the clusters are a model of the command's, with its ids."""
        return self.method is not None or isinstance(self.n_clusters, str)

    def _fit(self, X: Any, sample_weight: Any, earlier: Summary | None) -> Self:
        settings = self._settings()
        if earlier is None:
            self._components = self._learned_components(X)
        source = self._source(X, earlier is None, sample_weight)
        if earlier is None:
            missing = settings.input.missing
            self._preparation = Preparation.unmeasured(source.features, self.metric, missing, {})
            self._dtype: np.dtype = source.dtype
            self._model = self._numbered = None
        elif self._criterion != settings.tree.criterion:
            earlier = replace(earlier, threshold_sq=0.0)  # it was of another criterion
        with started(source, settings, self._workload(source.n_rows, earlier)) as (task, runtime):
            new = None
            if earlier and self._has_method:  # a method takes in the new rows by themselves
                new, sample = self._summarize(task, runtime, None)
                summary = merged(task, runtime, [earlier, new])
            else:
                summary, sample = self._summarize(task, runtime, earlier)
            self._keep(summary)
            self._criterion: str = settings.tree.criterion
            self._cluster(task, runtime, sample, new)
        if self.compute_labels:
            self.labels_ = self._labeled(source, self._clusters)[0]
        return self

    def _learned_components(self, X: Any) -> Components | None:
        if not (self.project or self.counts):
            return None
        options = {"project": self.project or "none", "counts": self.counts, "metric": self.metric}
        return learned_components(X, **options, memory=self.memory, seed=self._seed())

    def _settings(self) -> Settings:
        if self.metric == "haversine":  # which in scikit-learn means radians, in and out
            raise InputError(
                "Birch has no haversine metric. Use birchdisk.cluster(X, metric='haversine'), "
                "which takes degrees and gives kilometers."
            )
        self._validate_params()
        if self.method and not isinstance(self.n_clusters, Integral | str):
            raise InputError("With a method, give n_clusters a number or 'auto'.")
        slots = self.branching_factor or (SCIKIT_LEARN_SLOTS if self.threshold else None)
        slots = slots and min(slots, MAX_SLOTS)
        options = {
            "n_clusters": self.n_clusters if isinstance(self.n_clusters, Integral | str) else 1,
            "method": self.method,
            "memory": self.memory,
            "metric": self.metric,
            "seed": self._seed(),
            "threshold": self.threshold,
            "branching_factor": slots,
            "leaf_size": slots,
            "distance": "d0" if self.threshold else None,
            "outliers": "exclude" if self._uses_engine_defaults else "off",
            # NaN is refused earlier, so this skips only zero rows, which have no direction.
            "missing": "skip" if self.metric == "cosine" else "error",
        }
        return Settings(parse_options(options))

    def _workload(self, n_rows: int, earlier: Summary | None) -> Workload:
        limit = Limit("radius", self.threshold, strict=False) if self.threshold else None
        return Workload(n_rows + (earlier.n_entries if earlier else 0), limit=limit)

    def _summarize(
        self, task: Task, runtime: Runtime, earlier: Summary | None
    ) -> tuple[Summary, Sample | None]:
        kind = FixedThresholdCollector if self.threshold else SummaryCollector
        settings = task.settings
        summarizing = kind(len(task.source.features), task.plan.shape, settings, earlier)
        polishes = self._uses_engine_defaults and earlier is None
        sampler = sampler_for(task, self._preparation) if polishes else None
        summary, _, sample, _ = scan_summary(task, runtime, self._preparation, summarizing, sampler)
        if not summary.n_rows:
            raise InputError("Every row of X is zero, so none has a direction for metric='cosine'.")
        allowed_sq = max(settings.tree.threshold**2, earlier.threshold_sq if earlier else 0)
        if self.threshold and summary.threshold_sq > allowed_sq:
            warnings.warn(
                f"The subclusters of threshold={self.threshold:g} do not fit in memory, so the "
                f"threshold rose to {math.sqrt(summary.threshold_sq):g}. Give a larger memory.",
                ConvergenceWarning,
                stacklevel=4,
            )
        return summary, sample

    def _keep(self, summary: Summary) -> None:
        subclusters = summary.entries.joined(summary.outliers)
        if self.threshold is None:
            # Sorted, so that small data gives one result in whatever order its rows come.
            subclusters = subclusters[np.lexsort(subclusters.mean.T[::-1])]
        self._summary, self._subclusters = summary, subclusters
        self._n_features_out = len(subclusters)
        self.subcluster_centers_ = subclusters.mean.astype(self._dtype, order="C")
        self.subcluster_weights_ = subclusters.weight.copy()
        self.subcluster_radii_ = subclusters.radius
        bound = math.sqrt(summary.threshold_sq) if self.threshold else 0.0
        self.threshold_ = max(bound, float(subclusters.radius.max()))

    def _cluster(
        self, task: Task, runtime: Runtime, sample: Sample | None = None, new: Summary | None = None
    ) -> None:
        """Group the subclusters, and make the clusters that label rows."""
        k, means = self.n_clusters, self._subclusters.mean
        problem = Problem(self._summary, self._preparation, sample)
        if self._has_method:
            self._model, self._numbered = self._modeled(task, runtime, problem, new), None
            self._clusters, centers = self._model.clusters, self._model.clusters.centers
            labels = self._subcluster_labels(self._clusters)
        elif isinstance(k, Integral) and k <= len(means):
            labels, centers = self._k_groups(task, runtime, problem)
            points = (means, labels) if self.threshold else (centers, np.arange(len(centers)))
            self._model, self._numbered, self._clusters = None, centers, self._nearest_of(*points)
        else:
            labels, self._model, self._numbered = self._labels_without_k(), None, None
            self._clusters, centers = self._nearest_of(means, labels), self._centers_of(labels)
        self.subcluster_labels_ = labels
        centers = self._components.invert(centers) if self._components else centers
        self.cluster_centers_ = centers.astype(self._dtype)

    def _modeled(
        self, task: Task, runtime: Runtime, problem: Problem, new: Summary | None
    ) -> Model:
        """Cluster as the command does, or as `update` does if there is an earlier model."""
        if earlier := self._model:
            start = earlier.clusters.centers if earlier.clusters.is_round else None
            if task.settings.clustering.method == OPEN_METHOD:
                given = {**task.settings.given, "method": earlier.settings["method"]}
                task = replace(task, settings=Settings(given))
            is_as_before = task.settings.clustering.method == earlier.settings["method"]
            # Round clusters are found anew from their `start`. Others grow, if their method stays.
            grows = bool(new) and self.n_clusters == "auto" and start is None and is_as_before
            fade = 1.0 if is_as_before else None
            update = Update(earlier, new, fade, keeps_clusters=grows, may_add=grows)
            problem = problem._replace(start=start, update=update)
        model = global_step(task, runtime, problem)
        recorded = task.settings.recorded() | {"method": used_method(model, task)}
        return replace(model, settings=recorded)

    def _k_groups(
        self, task: Task, runtime: Runtime, problem: Problem
    ) -> tuple[np.ndarray, Floats]:
        """The subclusters' labels and the centers, numbered like any earlier ones."""
        means, earlier = self._subclusters.mean, self._numbered
        if self.threshold and len(means) <= MAX_FOR_WARD:
            # Ward's method ignores the subclusters' weights, as in scikit-learn.
            labels = ward(CFTable.of(means), self.n_clusters)
            centers = self._centers_of(labels)
        else:
            found = global_step(task, runtime, problem._replace(start=earlier)).clusters
            labels, centers = self._subcluster_labels(found), found.centers
        if earlier is None:
            return labels, centers
        ids = closest_numbering(centers, earlier)
        return ids[labels], centers[np.argsort(ids)]

    def _subcluster_labels(self, clusters: Clusters) -> np.ndarray:
        return self._labeled(ValidatedRows(self._subclusters.mean, None, "Birch"), clusters)[0]

    def _labels_without_k(self) -> np.ndarray:
        """Those of a given estimator; otherwise each subcluster is a cluster."""
        k, n_subclusters = self.n_clusters, len(self._subclusters)
        if isinstance(k, ClusterMixin):
            return np.asarray(k.fit_predict(self.subcluster_centers_))
        if k is not None:
            remedy = "Decrease the threshold." if self.threshold else "Ask for fewer clusters."
            warnings.warn(
                f"Number of subclusters found ({n_subclusters}) by BIRCH is less than ({k}). "
                + remedy,
                ConvergenceWarning,
                stacklevel=5,
            )
        return np.arange(n_subclusters)

    def _centers_of(self, labels: np.ndarray) -> Floats:
        grouped = labels >= 0  # a given estimator may call some subclusters noise
        sums = pooled(
            self._subclusters[grouped], labels[grouped].astype(np.int32), labels.max() + 1
        )
        return self._preparation.space.centers_and_radii(sums)[0]
