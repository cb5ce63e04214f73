"""Drawing the model's sample of rows during the first scan."""

from collections.abc import Sequence

import numpy as np

from birchdisk.collectors.collector import Batch, Collector, ScanContext
from birchdisk.data.arrays import Floats, Indices, Rows
from birchdisk.data.row_sample import RowSample
from birchdisk.scratch.checkpoints import Facts, SavedArrays, Snapshot

Piece = tuple[Rows, Floats]  # rows as read, and their weights


def stratified(spans: Sequence[int], n_each: int) -> tuple[Indices, Indices]:
    """Cut each span into equal runs, and return their edges and the position of one row of each.

    Only the rows' numbers decide which, so no layout or partition changes a sample.
    """
    starts, cuts = np.cumsum([0, *spans]), [np.zeros(1, np.int64)]
    for start, n_rows in zip(starts, spans, strict=False):
        n_runs = min(n_each, n_rows)
        cuts.append(start + np.arange(1, n_runs + 1) * n_rows // max(n_runs, 1))
    edges = np.concatenate(cuts)
    return edges, np.random.default_rng(0).integers(edges[:-1], edges[1:])


class RowSampleCollector(Collector[list[Piece]]):
    """Draws `n_each` rows from each span of rows, or all of a shorter one."""

    def __init__(self, spans: Sequence[int], n_each: int) -> None:
        self._edges, self._positions = stratified(spans, n_each)

    def start(self, context: ScanContext) -> None:
        self._pieces: list[Piece] = []

    def add(self, batch: Batch) -> None:
        block, first = batch.block, batch.first_row
        start, stop = np.searchsorted(self._positions, [first, first + len(block.rows)])
        if len(here := self._positions[start:stop] - first):
            weights = np.ones(len(here)) if block.weights is None else block.weights[here]
            self._pieces.append((block.rows[here], weights))

    def merge(self, result: list[Piece]) -> None:
        self._pieces += result

    def result(self) -> list[Piece]:
        return self._pieces

    def snapshot(self) -> Snapshot:
        rows, weights = ([piece[at] for piece in self._pieces] for at in (0, 1))
        return {}, {"rows": rows, "weights": weights} if rows else {}

    def restore(self, facts: Facts, arrays: SavedArrays) -> None:
        self._pieces = list(zip(arrays.get("rows", ()), arrays.get("weights", ()), strict=True))

    def keep(self, result: list[Piece]) -> None:
        """Take the result of the whole scan, which may have run elsewhere."""
        self._pieces = result

    def sample(self, file_rows: Sequence[int]) -> RowSample:
        """Give up what is kept. A row's file is its position among these lengths."""
        rows, weights = map(np.concatenate, zip(*self._pieces, strict=True))
        self._pieces = []
        files = np.searchsorted(np.cumsum(file_rows), self._positions, "right")
        return RowSample(rows, weights, np.diff(self._edges).astype(np.float64), files)
