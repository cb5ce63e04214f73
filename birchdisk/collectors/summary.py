"""The first scan's collector, which turns rows into a summary."""

from birchdisk.algorithms.summarizer import Summarizer
from birchdisk.algorithms.tree_shape import TreeShape
from birchdisk.collectors.collector import Batch, Collector, ScanContext
from birchdisk.data.prepare.preparation import SkippedRows
from birchdisk.data.summary import Summary
from birchdisk.options.settings import Settings
from birchdisk.scratch.checkpoints import Facts, SavedArrays, Snapshot


class SummaryCollector(Collector[tuple[Summary, SkippedRows]]):
    """Summarizes rows of `n_features` as read, together with an `earlier` summary."""

    def __init__(
        self, n_features: int, shape: TreeShape, settings: Settings, earlier: Summary | None = None
    ) -> None:
        self._shape, self._options, self._earlier = shape, settings.tree, earlier
        self._n_features, self._spills = n_features, settings.clustering.outliers != "off"

    def start(self, context: ScanContext) -> None:
        self._skipped = SkippedRows.none(self._n_features)
        self._summarizer: Summarizer = context.resources.enter_context(
            Summarizer(
                self._shape, self._options, context.threads, self._spills, context.temp_folder
            )
        )
        if self._earlier is not None and context.rows.start == 0:
            self._add_earlier(self._earlier)

    def _add_earlier(self, earlier: Summary) -> None:
        self._summarizer.add_summary(earlier)

    def add(self, batch: Batch) -> None:
        self._summarizer.add_rows(*batch.prepared.with_positive_weight())
        self._skipped.counts[:] += batch.prepared.skipped.counts

    def merge(self, result: tuple[Summary, SkippedRows]) -> None:
        summary, skipped = result
        self._summarizer.add_summary(summary)
        self._summarizer.history.count_in(summary.history)
        self._skipped.counts[:] += skipped.counts

    def result(self) -> tuple[Summary, SkippedRows]:
        return self._summarizer.finish(), self._skipped

    def snapshot(self) -> Snapshot:
        facts, arrays = self._summarizer.snapshot()
        return facts, arrays | {"skipped": [self._skipped.counts]}

    def restore(self, facts: Facts, arrays: SavedArrays) -> None:
        self._summarizer.restore(facts, arrays)
        self._skipped = SkippedRows(next(arrays["skipped"]))

    def status(self) -> dict[str, float]:
        tree, history = self._summarizer.tree, self._summarizer.history
        figures = {"entries": tree.n_entries, "threshold": tree.threshold_sq**0.5}
        return figures | {"rebuilds": history.rebuilds, "spilled": history.written}
