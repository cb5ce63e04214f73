"""`KMeans`, with the parameters, methods and attributes of scikit-learn's two k-means."""

import warnings
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from sklearn import cluster
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_array, check_random_state
from sklearn.utils._param_validation import StrOptions
from sklearn.utils.validation import check_is_fitted

from birchdisk.algorithms.kmeans import pass_cost
from birchdisk.algorithms.kmeans_solvers import MAX_MERGED, solve_kmeans
from birchdisk.data.arrays import Floats, Indices
from birchdisk.data.cf_table import CFTable, largest_first
from birchdisk.data.prepare.preparation import Preparation
from birchdisk.engine.plan import Workload
from birchdisk.engine.summarize import sampler_for, scan_summary, summary_collector
from birchdisk.errors import BudgetError, InputError
from birchdisk.estimator import passes
from birchdisk.estimator.shell import Shell, global_step, started
from birchdisk.estimator.sparse import TABLE_COPIES
from birchdisk.estimator.streaming import fit_well, with_rows
from birchdisk.estimator.validated import ValidatedRows
from birchdisk.methods.effort import EFFORTS
from birchdisk.methods.method import Problem
from birchdisk.options.settings import Settings, parse_options
from birchdisk.system.container import default_budget_bytes, usable_cores
from birchdisk.system.threads import ThreadPool
from birchdisk.text import MIB

# An estimator is called in loops, so its search spends only about what scikit-learn's fit does:
# min((k - 1) / 2, _MAX_SEARCHED_PASSES) passes over the rows, plus k * _EFFORT_PER_CLUSTER.
_MAX_SEARCHED_PASSES, _EFFORT_PER_CLUSTER = 8, 3e6
# A tree and its polishing take tens of milliseconds however few the rows are. So up to this many
# multiplications in a pass, the search takes a sample of the rows, and passes over all follow.
_MIN_TREE_WORK, _MAX_SAMPLED_ROWS, _MAX_SAMPLED_VALUES = 2**27, 8192, 2**22
_SAMPLED_PER_CLUSTER, _MIN_SAMPLED_VALUES = 128, 2**15
# What a fit without a tree holds: copies of the sample and of the centers, and bytes for each row.
_SAMPLE_COPIES, _CENTER_COPIES, _ROW_BYTES, _FIXED_BYTES = 4, 10, 80, 64 * MIB
_MAX_PASSES, _MIN_GAIN = 12, 5e-4  # after the search; the gain is a share of the SSE
_CONVERGED = 100, 1e-5  # likewise, for a start that comes from elsewhere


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
        start = self._start(X, source)
        source, columns = source.narrowed(start, self._budget_bytes())
        start = None if start is None else np.ascontiguousarray(start[:, columns])
        self._preparation = Preparation(source.features, "error")
        with ThreadPool(usable_cores()) as threads:
            if source.wide_matrix:
                clusters = self._sparse(source, start, threads)
            elif self._needs_tree(source):
                clusters = self._by_tree(source, start)
            elif start is None:
                clusters = self._by_sample(source, threads)
            else:
                clusters = passes.converged(source, start, *_CONVERGED, threads)
        self.n_steps_ = 0
        return self._fitted(clusters, source.dtype, source, columns)

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Move the centers to fit the rows of `X` together with all the earlier ones."""
        if not hasattr(self, "_weights"):
            return self.fit(X, sample_weight=sample_weight)
        source, centers = self._source(X, False, sample_weight), self.cluster_centers_
        source, columns = source.narrowed(centers, self._budget_bytes())
        self._preparation = Preparation(source.features, "error")
        clusters = CFTable.of(centers[: len(self._weights), columns], self._weights, self._scatters)
        clusters = clusters[clusters.weight > 0]
        if source.wide_matrix and len(clusters) == self.n_clusters:
            self._require_room(source)
            if fit_well(clusters, grown := source.wide_matrix.grown(clusters)):
                return self._fitted(grown, centers.dtype, source, columns)
        with ThreadPool(usable_cores()) as threads:
            for block in source:
                rows = CFTable.of(block.rows, 1.0 if block.weights is None else block.weights)
                seed, effort = (self._seed() or 0) + self.n_steps_, self._search_effort(len(rows))
                clusters = with_rows(clusters, rows, self.n_clusters, seed, effort, threads)
        return self._fitted(clusters, centers.dtype, source, columns)

    def predict(self, X: Any) -> np.ndarray:
        """The cluster of each row's nearest center."""
        check_is_fitted(self)
        return self._assigned(self._source(X, reset=False), self.cluster_centers_)[0]

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the weighted sum of the rows' squared distances to their nearest centers."""
        check_is_fitted(self)
        return -self._assigned(self._source(X, False, sample_weight), self.cluster_centers_)[1]

    def transform(self, X: Any) -> np.ndarray:
        """The distance from each row to each center: (n_samples, n_clusters)."""
        check_is_fitted(self)
        return self._distances(self._source(X, reset=False), self.cluster_centers_)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "cluster_centers_")

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    def _n_sampled(self, source: ValidatedRows) -> int:
        least = _MIN_SAMPLED_VALUES // (len(source.features) + 10)
        wanted = max(_SAMPLED_PER_CLUSTER * int(self.n_clusters), least)
        return source.n_rows if 2 * source.n_rows <= 3 * wanted else wanted

    def _needs_tree(self, source: ValidatedRows) -> bool:
        n_sampled, width = self._n_sampled(source), len(source.features)
        work = source.n_rows * (width + 10) * max(int(self.n_clusters), 2)
        n_copied = _SAMPLE_COPIES * n_sampled + _CENTER_COPIES * int(self.n_clusters)
        n_bytes = 8 * width * n_copied + _ROW_BYTES * source.n_rows + _FIXED_BYTES
        return (
            n_sampled > min(_MAX_SAMPLED_ROWS, _MAX_SAMPLED_VALUES // width)
            or (work > _MIN_TREE_WORK and source.n_rows > _MAX_SAMPLED_ROWS)
            or n_bytes > self._budget_bytes()
        )

    def _by_tree(self, source: ValidatedRows, start: Floats | None) -> CFTable:
        options = {"k": int(self.n_clusters), "memory": self.memory, "effort": self.effort}
        options |= {"seed": self._seed(), "outliers": "off", "missing": "error"}
        settings, preparation = Settings(parse_options(options)), self._preparation
        with started(source, settings, Workload(source.n_rows)) as (task, runtime):
            collectors = summary_collector(task), sampler_for(task, preparation)
            summary, _, sample, _ = scan_summary(task, runtime, preparation, *collectors)
            effort = self._search_effort(source.n_rows) if start is None else 0
            problem = Problem(summary, preparation, sample, start, start is not None, effort)
            return global_step(task, runtime, problem).clusters.as_features()

    def _by_sample(self, source: ValidatedRows, threads: ThreadPool) -> CFTable:
        k, seed, n_sampled = int(self.n_clusters), self._seed() or 0, self._n_sampled(source)
        if is_whole := n_sampled == source.n_rows:
            rows = passes.distinct_rows(source)
        else:
            rows = passes.coreset(source, k, n_sampled, seed, threads)
        start = passes.seeded(rows, k, seed)[0] if len(rows) > MAX_MERGED * k else None
        found = solve_kmeans(rows, k, seed, threads, start, self._search_effort(source.n_rows))
        found = found[largest_first(found)]
        if is_whole:
            found.reweight(rows.row_weight)
            return found
        start = found.mean[np.arange(k) % len(found)]
        return passes.converged(source, start, min(k, _MAX_PASSES), _MIN_GAIN, threads)

    def _budget_bytes(self) -> int:
        if self.memory is None:
            return default_budget_bytes()
        return parse_options({"memory": self.memory})["memory"]

    def _require_room(self, source: ValidatedRows) -> None:
        n_bytes = 8 * TABLE_COPIES * int(self.n_clusters) * len(source.features)
        n_bytes += 2 * _ROW_BYTES * source.n_rows
        if self.memory is not None and n_bytes > self._budget_bytes():
            raise BudgetError(
                f"{self.n_clusters:,} centers in {len(source.features):,} columns need "
                f"memory='{n_bytes // MIB + 1}MiB' or more. Give that, or fewer columns."
            )

    def _sparse(self, source: ValidatedRows, start: Floats | None, threads: ThreadPool) -> CFTable:
        self._require_room(source)
        matrix, k, first = source.wide_matrix, int(self.n_clusters), self._seed() or 0
        assert matrix
        if start is not None:
            return matrix.grown(CFTable.of(start, 0.0))
        seeds = range(first, first + self._n_searches)
        found = (matrix.clustered(k, seed, threads) for seed in seeds)
        return min(found, key=lambda clusters: clusters.scatter.sum())

    @property
    def _n_searches(self) -> int:
        return 1 if self.n_init == "auto" else int(self.n_init)

    def _search_effort(self, n_rows: int) -> float:
        k = int(self.n_clusters)
        one_pass = pass_cost(n_rows, k, self._preparation.width)
        effort = min((k - 1) / 2, _MAX_SEARCHED_PASSES) * one_pass + k * _EFFORT_PER_CLUSTER
        return self._n_searches * min(effort, EFFORTS[self.effort].search)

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

    def _fitted(
        self, clusters: CFTable, dtype: np.dtype, source: ValidatedRows, columns: Indices | slice
    ) -> Self:
        """Hold on to a clustering feature for each cluster, and to nothing larger."""
        n_lacking, n_found = self.n_clusters - len(clusters), np.count_nonzero(clusters.weight)
        if n_found < self.n_clusters:
            warnings.warn(
                f"Number of distinct clusters ({n_found}) found smaller than n_clusters "
                f"({self.n_clusters}). Possibly due to duplicate points in X.",
                ConvergenceWarning,
                stacklevel=3,
            )
        centers = np.concatenate([clusters.mean, clusters.mean[[0] * n_lacking]], dtype=dtype)
        self.cluster_centers_: np.ndarray = np.zeros((len(centers), self.n_features_in_), dtype)
        self.cluster_centers_[:, columns] = centers
        self._weights: Floats = clusters.weight.copy()
        self._scatters: Floats = clusters.scatter.copy()
        for stale in ("labels_", "inertia_"):
            self.__dict__.pop(stale, None)
        if self.compute_labels:
            self.labels_, self.inertia_ = self._assigned(source, centers)
        self.n_steps_ += 1
        self.n_iter_ = source.n_passes + (source.wide_matrix.n_passes if source.wide_matrix else 0)
        return self

    def _assigned(self, source: ValidatedRows, centers: np.ndarray) -> tuple[np.ndarray, float]:
        if matrix := source.wide_matrix:
            labels, costs = matrix.nearest(centers)
            return labels, float(costs.sum() if source.weights is None else source.weights @ costs)
        ids = np.arange(len(centers), dtype=np.int32)
        return self._labeled(source, self._nearest_of(centers, ids))
