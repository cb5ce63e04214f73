"""Collecting example rows: each cluster's most typical, and the most unusual outliers."""

import numpy as np

from birchdisk import kernels
from birchdisk.collectors.collector import ArrayCollector, Batch, ScanContext
from birchdisk.data.examples import N_FARTHEST, Examples
from birchdisk.model.clusters import Clusters
from birchdisk.write.kept_cache import KeptCache

_MAX_CACHED_CLUSTERS = 1000  # the examples of more would not fit the cache


class ExampleCollector(ArrayCollector[tuple[Examples, KeptCache]]):
    """It tells its `cache` which rows' kept columns to catch on their way to the labels."""

    def __init__(self, clusters: Clusters, n_features: int, has_kept: bool) -> None:
        self._k, self._n_features = len(clusters), n_features
        self._typical = None if clusters.is_round else clusters.prototypes.typical
        self._caches, self.cache = has_kept and self._k <= _MAX_CACHED_CLUSTERS, KeptCache()

    def start(self, context: ScanContext) -> None:
        self.totals = Examples.none(self._k, self._n_features), self.cache

    def add(self, batch: Batch) -> None:
        self._add_closest(batch)
        self._add_farthest(batch)
        if self._caches:
            self.cache.wanted = self.totals[0].rows

    def merge(self, result: tuple[Examples, KeptCache]) -> None:
        self.totals[0].absorb(result[0])
        self.cache.absorb(result[1], self.totals[0].rows)

    def _add_closest(self, batch: Batch) -> None:
        kept, block, labels, first = self.totals[0], batch.prepared, batch.labels, batch.first_row
        rivals_sq = labels.shown_sq
        if self._typical is not None:
            rivals_sq = np.where(self._typical.take(labels.prototype), rivals_sq, np.inf)
        kernels.kmeans.keep_closest(
            labels.position, rivals_sq, first, kept.closest_sq, kept.closest_rows
        )
        if (fresh := kept.closest_rows >= first).any():
            kept.closest_scores[fresh] = labels.score[kept.closest_rows[fresh] - first]
            positions = block.raw_positions(kept.closest_rows[fresh] - first)
            kept.closest_rows[fresh] = first + positions
            kept.closest_cells[fresh] = block.raw[positions, : kept.closest_cells.shape[2]]

    def _add_farthest(self, batch: Batch) -> None:
        kept, block, labels = self.totals[0], batch.prepared, batch.labels
        far, scores = np.flatnonzero(labels.outlier), labels.score
        if len(kept.far_scores) == N_FARTHEST:
            far = far[scores[far] > kept.far_scores[-1]]
        if len(far):
            far = far[np.argsort(-scores[far], kind="stable")[:N_FARTHEST]]
            at = block.raw_positions(far)
            rows, centers = batch.first_row + at, labels.position[far]
            kept.add_outliers(scores[far], labels.shown_sq[far], rows, centers, block.raw[at])
