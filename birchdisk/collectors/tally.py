"""The collector that labels each batch for those after it, and totals up the clusters."""

from functools import cached_property

import numpy as np

from birchdisk import kernels
from birchdisk.collectors.collector import ArrayCollector, Batch, ScanContext
from birchdisk.collectors.file_tallies import FileTallies
from birchdisk.model.labeler import Labeler
from birchdisk.model.model import Model
from birchdisk.model.outlier_rule import OutlierRule
from birchdisk.model.tally import Tally
from birchdisk.scratch.checkpoints import Facts, SavedArrays, Snapshot


class TallyCollector(ArrayCollector[tuple[Tally, FileTallies | None]]):
    """Tallies the rows of each prototype; with `file_rows`, the files' lengths, also by file."""

    def __init__(
        self,
        model: Model,
        rule: OutlierRule,
        approximate: bool,
        top: int = 0,
        file_rows: tuple[int, ...] = (),
    ) -> None:
        self._clusters, self._preparation = model.clusters, model.preparation
        self._rule = rule
        self._limits_sq = rule.distance_limits(model.clusters, model.summary.row_weight) ** 2
        self._approximate, self._top, self._file_rows = approximate, top, file_rows

    def start(self, context: ScanContext) -> None:
        self._context, self._points = context, self._clusters.prototypes.points
        files = FileTallies.none(self._file_rows, self._points, context.threads)
        self.totals = Tally.none(len(self._points), self._preparation), files

    @cached_property
    def _labeler(self) -> Labeler:
        """Made late, since merging partitions needs no index."""
        n_rows, threads = len(self._context.rows), self._context.threads
        return self._clusters.labeler(n_rows, threads, self._top, self._approximate)

    def add(self, batch: Batch) -> None:
        (tally, files), block, points = self.totals, batch.prepared, self._points
        batch.labels = labels = self._labeler.assign(block.rows, batch.first_row)
        labels.score = self._rule.neighborhoods.scores(block.rows, self._context.threads)
        labels.outlier = self._rule.is_high(labels.score)
        stop = self._context.rows.stop
        runs = files.runs(block, batch.first_row, stop, tally, points) if files else [slice(None)]
        for run in runs:
            kernels.kmeans.tally(
                block.rows[run], block.weights[run], labels.prototype[run], labels.distance_sq[run],
                points, self._limits_sq, labels.outlier[run], tally.sums, tally.counts,
            )  # fmt: skip
        tally.skip_counts += block.skipped.counts
        tally.n_weighted += len(block.rows) - int((block.weights == 0).sum())
        tally.audited += labels.audited

    def snapshot(self) -> Snapshot:
        return {"calibration": self._labeler.index.calibration.tolist()}, super().snapshot()[1]

    def restore(self, facts: Facts, arrays: SavedArrays) -> None:
        super().restore(facts, arrays)
        self._labeler.index.calibration = np.array(facts["calibration"])
