"""How a sample of new rows differs from the one that a model keeps."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from birchdisk.algorithms.ranks import Column, Gap, gap
from birchdisk.data.arrays import Flags, Floats, Ids, Indices, Rows
from birchdisk.data.profiles import profiled_features
from birchdisk.data.row_sample import MADE_UP, RowSample
from birchdisk.model.calibration import rule_of, sample_of
from birchdisk.model.model import Model
from birchdisk.nightly.sampling import N_RECENT_FILES
from birchdisk.search import two_nearest
from birchdisk.system.threads import ThreadPool

_TELLING_ROWS = 10  # sampled from a file; fewer may share a value by chance


class Judged(NamedTuple):
    """Those rows of a sample that count, as the model sees them."""

    points: Rows  # in the prepared space
    values: Rows  # in the input's units, and then the score
    clusters: Ids
    is_outlier: Flags
    counts: Floats
    files: Indices

    def where(self, chosen: Flags) -> "Judged":
        arrays: tuple[np.ndarray, ...] = self
        return Judged(*(array[chosen] for array in arrays))

    def column(self, axis: int, by_cluster: bool) -> Column:
        values = self.values[:, axis].astype(np.float64)
        known = np.isfinite(values)
        return Column(values[known], self.clusters[known] * by_cluster, self.counts[known])


class Comparison:
    """Gaps come as a list: one for each of `axes`, the last of which is the score's."""

    def __init__(self, model: Model, threads: ThreadPool) -> None:
        self._model, self._threads, self.sample = model, threads, sample_of(model)
        self._rule = rule_of(model, None, threads)
        self._reaches = self._rule.reaches(model.clusters, model.summary.row_weight)
        self._labeler = model.clusters.labeler(len(self.sample), threads)
        self.usual = self.judged(self.sample)
        spans = profiled_features(model.features, model.preparation.categories).values()
        self.axes = [*(axis for span in spans for axis in range(span.start, span.stop)), -1]

    def judged(self, sample: RowSample) -> Judged:
        preparation = self._model.preparation
        sample, block = sample.prepared(preparation)
        labels, scores = (
            self._labeler.assign(block.rows),
            self._rule.neighborhoods.scores(block.rows),
        )
        is_outlier = self._rule.is_high(scores)
        is_outlier |= labels.distance_sq > self._reaches[labels.prototype] ** 2
        values = np.column_stack(
            [sample.rows if preparation.space.keeps_magnitudes else block.rows, scores]
        )
        return Judged(block.rows, values, labels.position, is_outlier, sample.counts, sample.files)

    def are_news(self, rows: Judged) -> Flags:
        """Which rows are outliers that are in no emerging group, nor among a density's noise."""
        news, groups = rows.is_outlier.copy(), self._model.emerging
        known: Rows = groups.mean if groups else np.empty((0, 0))
        if self._model.clusters.leaves_noise:
            known = self.usual.points[self.usual.is_outlier]
        if news.any() and len(known):
            gaps_sq = two_nearest(known.astype(np.float64), rows.points[news]).distance_sq
            news[news] = gaps_sq > np.median(self._reaches) ** 2
        return news

    def gone_constant(self, rows: Judged) -> dict[int, float]:
        """For each feature with one value in these rows, the share of the model's with another.

        A feature that has one value in some file of the model's, as a day may, is not listed.
        """
        usual, found = self.usual.where(self.usual.files != MADE_UP), {}
        for axis in self.axes[:-1] if len(usual.counts) else ():
            if len(values := np.unique(rows.column(axis, False).values)) != 1:
                continue
            by_file = (usual.values[usual.files == one, axis] for one in np.unique(usual.files))
            if all(len(np.unique(own)) > 1 for own in by_file if len(own) >= _TELLING_ROWS):
                found[axis] = np.average(usual.values[:, axis] != values[0], weights=usual.counts)
        return found

    def gaps(self, rows: Judged, without: Sequence[int] = ()) -> list[Gap]:
        """From the model's rows, `without` some files. A column's gap leaves out the outliers."""
        usual = self.usual.where(~np.isin(self.usual.files, [MADE_UP, *without]))
        new, old = (one.where(~one.is_outlier) for one in (rows, usual))
        found = [gap(new.column(axis, True), old.column(axis, True)) for axis in self.axes[:-1]]
        return [*found, gap(rows.column(-1, True), usual.column(-1, True), only_upward=True)]

    @cached_property
    def variation(self) -> Floats:
        """The largest gaps that one of the model's newest files surely has from its others."""
        files, largest = self.usual.files, np.zeros(len(self.axes))
        for file in np.unique(files[files >= 0])[-N_RECENT_FILES:].tolist():
            gaps = self.gaps(self.usual.where(files == file), without=[file])
            largest = np.maximum(largest, [gap.least for gap in gaps])
        return largest

    def suspects(self, rows: Judged) -> list[int]:
        """The features in which these rows differ most from the model's, the worst first.

        One wrong feature can send rows to a far cluster, from which the sound ones differ too. So
        a suspect must also differ from the model's rows as a whole.
        """

        def least(axis: int, by_cluster: bool) -> float:
            return gap(rows.column(axis, by_cluster), self.usual.column(axis, by_cluster)).least

        gaps = {axis: min(least(axis, True), least(axis, False)) for axis in self.axes[:-1]}
        bar = max(gaps.values(), default=0) / 2
        return sorted((axis for axis in gaps if gaps[axis] > bar), key=lambda axis: -gaps[axis])
