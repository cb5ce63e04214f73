"""What the estimators share: checking `X`, starting the engine, and going over the labels."""

import math
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    ClusterMixin,
    TransformerMixin,
)
from sklearn.metrics import euclidean_distances
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import validate_data

from birchdisk import kernels
from birchdisk.data.components import Components
from birchdisk.data.prepare.preparation import Preparation
from birchdisk.data.source import Source
from birchdisk.engine.fit import fit
from birchdisk.engine.job import Task
from birchdisk.engine.plan import Workload, make_plan
from birchdisk.engine.runtime import Runtime
from birchdisk.engine.summarize import Summarized
from birchdisk.errors import BudgetError
from birchdisk.estimator.projected import ProjectedRows
from birchdisk.estimator.validated import ValidatedRows
from birchdisk.methods.method import Problem
from birchdisk.model.clusters import Clusters
from birchdisk.model.labeler import label_blocks
from birchdisk.model.model import Model
from birchdisk.options.settings import Settings
from birchdisk.scratch.checkpoints import Checkpoints
from birchdisk.system.progress import Progress
from birchdisk.system.threads import ThreadPool
from birchdisk.text import MIB, format_size


class Shell(ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin, BaseEstimator):
    _preparation = Preparation(())  # which leaves rows as they are, until a fit replaces it
    _components: Components | None = None  # onto which `X` is projected
    random_state: Any

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        tags.input_tags.sparse = True
        return tags

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> np.ndarray:
        """Fit, and return the cluster of each row."""
        self.fit(X, sample_weight=sample_weight)
        return self.labels_ if self.compute_labels else self.predict(X)

    def _seed(self) -> int | None:
        if isinstance(self.random_state, Integral | None):
            return None if self.random_state is None else int(self.random_state)
        return check_random_state(self.random_state).randint(2**31)

    def _source(self, X: Any, reset: bool, sample_weight: Any = None) -> ValidatedRows:
        rows = ProjectedRows(X, self._components) if self._components else X
        source = ValidatedRows(rows, sample_weight, type(self).__name__)
        width = self._components.recipe.width if self._components else len(source.features)
        shaped = X if hasattr(X, "shape") else np.empty((0, width))
        validate_data(self, shaped, reset=reset, skip_check_array=True)
        return source

    def _nearest_of(self, points: np.ndarray, ids: np.ndarray) -> Clusters:
        """Clusters that give a row the id of the nearest point."""
        zeros = np.zeros(len(ids))
        return Clusters(self._preparation.space, points, zeros, zeros, ids)

    def _labeled(self, source: ValidatedRows, clusters: Clusters) -> tuple[np.ndarray, float]:
        """Each row's id, and the weighted sum of the squared distances to their prototypes."""
        found, position, sse = np.empty(source.n_rows, clusters.ids.dtype), 0, 0.0
        for block, labels in label_blocks(source, self._preparation, clusters, len(found)):
            found[position : position + len(block.raw)] = block.padded(labels.cluster, -1)
            position += len(block.raw)
            sse += float((labels.distance_sq * (block.weights if len(block.weights) else 1)).sum())
        return found, sse

    def _distances(self, source: ValidatedRows, points: np.ndarray) -> np.ndarray:
        """From each row to each of the points."""
        distances = np.empty((source.n_rows, len(points)), np.result_type(source.dtype, points))
        origin = points.mean(axis=0, dtype=np.float64)
        centers = points - origin
        step, position = max(2**20 // len(centers), 1), 0
        for block in source:
            for start in range(0, len(block.rows), step):
                rows = self._preparation.to_space(block.rows[start : start + step]) - origin
                found = euclidean_distances(rows, centers)
                # The matrix product loses the digits of a distance near 0.
                best = found.argmin(axis=1)
                found[np.arange(len(rows)), best] = np.linalg.norm(rows - centers[best], axis=1)
                distances[position : position + len(rows)] = found
                position += len(rows)
        return distances


def global_step(task: Task, runtime: Runtime, problem: Problem) -> Model:
    """Cluster as the command does, or as `update` does if the problem has an earlier model."""
    task = replace(task, id_reference=problem.earlier)
    return fit(task, runtime, lambda: Summarized(problem, base=problem.earlier))[0]


@contextmanager
def started(source: Source, settings: Settings, work: Workload) -> Iterator[tuple[Task, Runtime]]:
    """Plan for what a fit adds to the process, and start its threads."""
    work.process_bytes = 0
    try:
        plan = make_plan(source, work, settings)
    except BudgetError as error:  # its message names the command's flag
        raise BudgetError(
            f"A memory of {format_size(settings.run.memory)} is too small: this fit needs "
            f"memory='{math.ceil(error.needed_bytes / MIB)}MiB' or more."
        ) from None
    kernels.load(plan.compilers)
    with (
        tempfile.TemporaryDirectory(prefix="birchdisk-") as name,
        ThreadPool(plan.threads(settings.run.threads)) as threads,
    ):
        never_saved = Checkpoints(folder := Path(name), "fit", resume=False, seconds=math.inf)
        yield Task(source, settings, plan), Runtime(threads, folder, never_saved, Progress())
