"""`KMeans`, with the parameters, methods and attributes of scikit-learn's two k-means."""

import warnings
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from sklearn import cluster
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_array, check_random_state
from sklearn.utils._param_validation import StrOptions
from sklearn.utils.validation import check_is_fitted

from birchdisk.data.arrays import Floats
from birchdisk.data.cf_table import CFTable
from birchdisk.data.preparation import Preparation
from birchdisk.engine.plan import Workload
from birchdisk.engine.summarize import sampler_for, scan_summary, summary_collector
from birchdisk.errors import InputError
from birchdisk.estimator import wide
from birchdisk.estimator.few_rows import summary_of_rows
from birchdisk.estimator.shell import Shell, global_step, started
from birchdisk.estimator.streaming import with_rows
from birchdisk.estimator.validated import ValidatedRows
from birchdisk.methods.effort import EFFORTS
from birchdisk.methods.method import Problem
from birchdisk.options.settings import Settings, parse_options
from birchdisk.system.container import usable_cores
from birchdisk.system.threads import ThreadPool

# The command searches for about as long as a process takes to start. An estimator is called in
# loops, so it searches no longer than this many passes over its rows would take.
_SEARCHED_PASSES = 8
_LEAST_EFFORT = 1e8  # about ten steps of k-means on a few rows
# Rows are clustered as they are up to this many for each entry that the plan has room for.
_ROWS_PER_ENTRY = 2
_EXTRA_EFFORT_PER_ROW = 60_000  # multiplications that the search then gets: what a tree would cost
# On a sparse matrix: the fewest and the most components, and the searches that their cost warrants.
_SPARSE_AXES, _SPARSE_SEARCHES = (16, 256), 4


class KMeans(Shell):
    """k-means within a memory budget, in place of scikit-learn's `KMeans` and `MiniBatchKMeans`.

    `X` may be an array, a memory map, an h5py dataset, a data frame or a sparse matrix. It is
    read a block at a time. docs/estimator.md lists the differences from scikit-learn.

    Parameters
    ----------
    n_clusters : int, default=8
    init : {"k-means++", "random"}, callable or array of shape (n_clusters, n_features)
        With an array, or a callable that returns one, cluster i grows from its row i.
    n_init : "auto" or int, default="auto"
        Multiplies the effort of the search for better centers.
    random_state : int, RandomState or None, default=None
        None is 0, so that results repeat.
    compute_labels : bool, default=True
        Whether fitting sets `labels_` and `inertia_`.
    memory : str, int or None, default=None
        What a fit may add to the process, such as "256MiB", beside `labels_`. None is 1 GiB.
    effort : {"best", "fast"}, default="best"
        Time against error, as the command's `--effort`.
    max_iter, tol, verbose, copy_x, algorithm, batch_size, max_no_improvement, init_size, \
reassignment_ratio
        They tune scikit-learn's own algorithms, and have no effect here.

    Attributes
    ----------
    cluster_centers_ : ndarray of shape (n_clusters, n_features)
    labels_ : ndarray of shape (n_samples,)
        After `partial_fit`, those of the last batch.
    inertia_ : float
        The weighted sum of those rows' squared distances to their centers.
    n_iter_ : int
        The passes over `X`.
    n_steps_ : int
        The calls of `fit` and `partial_fit` that have made the centers.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Only when `X` has column names that are all strings.
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **cluster.KMeans._parameter_constraints,
        **cluster.MiniBatchKMeans._parameter_constraints,
        "memory": [None, str, Integral],
        "effort": [StrOptions(set(EFFORTS))],
    }

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means++",
        n_init: int | str = "auto",
        random_state: Any = None,
        compute_labels: bool = True,
        memory: str | int | None = None,
        effort: str = "best",
        max_iter: int = 300,
        tol: float = 1e-4,
        verbose: int = 0,
        copy_x: bool = True,
        algorithm: str = "lloyd",
        batch_size: int = 1024,
        max_no_improvement: int | None = 10,
        init_size: int | None = None,
        reassignment_ratio: float = 0.01,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.random_state = random_state
        self.compute_labels = compute_labels
        self.memory = memory
        self.effort = effort
        self.max_iter = max_iter
        self.tol = tol
        self.verbose = verbose
        self.copy_x = copy_x
        self.algorithm = algorithm
        self.batch_size = batch_size
        self.max_no_improvement = max_no_improvement
        self.init_size = init_size
        self.reassignment_ratio = reassignment_ratio

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Find the centers of the rows of `X`."""
        self._validate_params()
        source, k = self._source(X, True, sample_weight), int(self.n_clusters)
        if source.n_rows < k:
            raise InputError(f"n_samples={source.n_rows} should be >= n_clusters={k}.")
        options = {"k": k, "memory": self.memory, "effort": self.effort, "seed": self._seed()}
        settings = Settings(parse_options(options | {"outliers": "off", "missing": "error"}))
        self._preparation = preparation = Preparation(source.features, "error")
        start = self._start(X, source)
        if source.wide_matrix is not None:
            self.n_steps_ = 0
            return self._fitted(self._sparse_clusters(source, start), source.dtype, source)
        with started(source, settings, Workload(source.n_rows)) as (task, runtime):
            if source.n_rows <= _ROWS_PER_ENTRY * task.plan.shape.capacity:
                summary, sample = summary_of_rows(source), None
                extra = _EXTRA_EFFORT_PER_ROW * source.n_rows
            else:
                collectors, extra = (summary_collector(task), sampler_for(task, preparation)), 0
                summary, _, sample = scan_summary(task, runtime, preparation, *collectors)
            effort = self._search_effort(source.n_rows, extra) if start is None else 0
            problem = Problem(summary, preparation, sample, start, start is not None, effort)
            clusters = global_step(task, runtime, problem).clusters
        self.n_steps_ = 0
        return self._fitted(clusters.as_features(), source.dtype, source)

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Move the centers to fit the rows of `X` together with all the earlier ones."""
        if not hasattr(self, "_weights"):
            return self.fit(X, sample_weight=sample_weight)
        source, centers = self._source(X, False, sample_weight), self.cluster_centers_
        clusters = CFTable.of(centers[: len(self._weights)], self._weights, self._scatters)
        with ThreadPool(usable_cores()) as threads:
            for block in source:
                rows = CFTable.of(block.rows, 1.0 if block.weights is None else block.weights)
                seed, effort = (self._seed() or 0) + self.n_steps_, self._search_effort(len(rows))
                clusters = with_rows(clusters, rows, self.n_clusters, seed, effort, threads)
        return self._fitted(clusters, centers.dtype, source)

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> np.ndarray:
        """Fit, and return the cluster of each row."""
        self.fit(X, sample_weight=sample_weight)
        return self.labels_ if self.compute_labels else self.predict(X)

    def predict(self, X: Any) -> np.ndarray:
        """The cluster of each row's nearest center."""
        check_is_fitted(self)
        return self._assigned(self._source(X, reset=False))[0]

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the weighted sum of the rows' squared distances to their nearest centers."""
        check_is_fitted(self)
        return -self._assigned(self._source(X, False, sample_weight))[1]

    def transform(self, X: Any) -> np.ndarray:
        """The distance from each row to each center: (n_samples, n_clusters)."""
        check_is_fitted(self)
        return self._distances(self._source(X, reset=False), self.cluster_centers_)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "cluster_centers_")

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    def _sparse_clusters(self, source: ValidatedRows, start: Floats | None) -> CFTable:
        """Search along the principal components, and then converge on the rows themselves."""
        matrix, weights = source.wide_matrix, source.weights
        if start is None:
            options = {"memory": self.memory, "seed": self._seed(), "metric": "euclidean"}
            n_axes = int(np.clip(2 * self.n_clusters, *_SPARSE_AXES))
            components = wide.learned_components(matrix, **options, project=n_axes)
            assert components
            rows, search = wide.ProjectedRows(matrix, components), clone(self)
            search.n_init = _SPARSE_SEARCHES * (1 if self.n_init == "auto" else int(self.n_init))
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                search.set_params(compute_labels=False).fit(rows, sample_weight=weights)
            start = components.invert(search.cluster_centers_)
        return wide.converged(matrix, weights, start)

    def _search_effort(self, n_rows: int, extra: float = 0) -> float:
        one_pass = n_rows * (self.n_clusters + 200) * (self.n_features_in_ + 8)
        effort = max(_SEARCHED_PASSES * one_pass + extra, _LEAST_EFFORT)
        effort = min(effort, EFFORTS[self.effort].search)
        return effort if self.n_init == "auto" else effort * int(self.n_init)

    def _start(self, X: Any, source: ValidatedRows) -> Floats | None:
        if isinstance(init := self.init, str):
            return None
        if callable(init):
            init = init(X, self.n_clusters, random_state=check_random_state(self._seed() or 0))
        centers = check_array(init, dtype=np.float64, order="C", input_name="init")
        if centers.shape != (self.n_clusters, len(source.features)):
            raise InputError(
                f"The shape of the initial centers {centers.shape} does not match the number of "
                f"clusters {self.n_clusters} and of features {len(source.features)}."
            )
        return centers

    def _fitted(self, clusters: CFTable, dtype: np.dtype, source: ValidatedRows) -> Self:
        """Hold on to a clustering feature for each cluster, and to nothing larger."""
        if n_lacking := self.n_clusters - len(clusters):
            warnings.warn(
                f"Number of distinct clusters ({len(clusters)}) found smaller than n_clusters "
                f"({self.n_clusters}). Possibly due to duplicate points in X.",
                ConvergenceWarning,
                stacklevel=3,
            )
        centers = np.concatenate([clusters.mean, clusters.mean[[0] * n_lacking]], dtype=dtype)
        self.cluster_centers_: np.ndarray = centers
        self._weights: Floats = clusters.weight.copy()
        self._scatters: Floats = clusters.scatter.copy()
        self.n_steps_, self.n_iter_ = self.n_steps_ + 1, 1 + bool(self.compute_labels)
        for stale in ("labels_", "inertia_"):
            self.__dict__.pop(stale, None)
        if self.compute_labels:
            self.labels_, self.inertia_ = self._assigned(source)
        return self

    def _assigned(self, source: ValidatedRows) -> tuple[np.ndarray, float]:
        if source.wide_matrix is not None:
            return wide.assigned(source.wide_matrix, source.weights, self.cluster_centers_)
        ids = np.arange(len(self.cluster_centers_), dtype=np.int32)
        return self._labeled(source, self._nearest_of(self.cluster_centers_, ids))
