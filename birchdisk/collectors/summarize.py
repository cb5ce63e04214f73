"""The first scan: from rows to a summary."""

from collections.abc import Iterable

from birchdisk.algorithms.tree_shape import TreeShape
from birchdisk.collectors.passes import Pass, SavedArrays, ScanContext
from birchdisk.collectors.summarizer import Summarizer
from birchdisk.data.preparation import Preparation, Prepared, SkippedRows
from birchdisk.data.summary import Summary
from birchdisk.options.declaration import TreeOptions
from birchdisk.scratch.checkpoints import Facts, Snapshot

Summarized = tuple[Summary, SkippedRows]


class SummarizePass(Pass[Summarized]):
    """Summarizes the input together with `earlier`, a model's summary."""

    def __init__(
        self,
        preparation: Preparation,
        shape: TreeShape,
        options: TreeOptions,
        spills: bool,
        earlier: Summary | None = None,
    ) -> None:
        super().__init__("summarize", preparation)
        self._shape, self._options, self._spills, self._earlier = shape, options, spills, earlier

    def start(self, context: ScanContext) -> None:
        self._open(context)
        if self._earlier is not None and context.rows.start == 0:
            self._summarizer.add_summary(self._earlier)

    def add(self, prepared: Prepared, first_row: int) -> None:
        self._summarizer.add_rows(*prepared.with_positive_weight())
        self._skipped.counts[:] += prepared.skipped.counts

    def status(self) -> dict[str, float]:
        tree, history = self._summarizer.tree, self._summarizer.history
        figures = {"entries": tree.n_entries, "threshold": tree.threshold_sq**0.5}
        return figures | {"rebuilds": history.rebuilds, "spilled": history.written}

    def snapshot(self) -> Snapshot:
        facts, arrays = self._summarizer.snapshot()
        return facts, arrays | {"skipped": [self._skipped.counts]}

    def restore(self, facts: Facts, arrays: SavedArrays) -> bool:
        self._summarizer.restore(facts, arrays)
        self._skipped = SkippedRows(next(arrays["skipped"]))
        return True

    def finish(self) -> Summarized:
        return self._summarizer.finish(), self._skipped

    def merge(self, totals: Iterable[Summarized], context: ScanContext) -> Summarized:
        """The counters of the result are totals; its trace is of this merge alone."""
        self._open(context)
        histories = []
        for summary, skipped in totals:
            self._summarizer.add_summary(summary)
            self._skipped.counts[:] += skipped.counts
            histories.append(summary.history)
        merged = self._summarizer.finish()
        for history in histories:
            merged.history.rebuilds += history.rebuilds
            merged.history.written += history.written
            merged.history.reabsorbed += history.reabsorbed
        return merged, self._skipped

    def _open(self, context: ScanContext) -> None:
        self._skipped = SkippedRows.none(len(self.preparation.features))
        self._summarizer: Summarizer = context.resources.enter_context(
            Summarizer(
                self._shape, self._options, context.threads, self._spills, context.temp_folder
            )
        )
