"""Drawing an evenly spread sample of the rows as they are read."""

from collections.abc import Sequence

import numpy as np

from birchdisk.collectors.collector import Batch, Collector, ScanContext
from birchdisk.data.arrays import Floats, Rows
from birchdisk.data.row_sample import RowSample
from birchdisk.scratch.checkpoints import Facts, SavedArrays, Snapshot

Piece = tuple[Rows, Floats]  # rows as read, and their weights


class RowSampleCollector(Collector[list[Piece]]):
    """Cuts each span of rows into `n_each` equal runs, and draws one row of each.

    Only the rows' numbers decide which, so no layout or partition changes a sample.
    """

    def __init__(self, spans: Sequence[int], n_each: int) -> None:
        starts, cuts = np.cumsum([0, *spans]), [np.zeros(1, np.int64)]
        for start, n_rows in zip(starts, spans, strict=False):
            n_runs = min(n_each, n_rows)
            cuts.append(start + np.arange(1, n_runs + 1) * n_rows // max(n_runs, 1))
        self._edges = edges = np.concatenate(cuts)
        self._positions = np.random.default_rng(0).integers(edges[:-1], edges[1:])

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

    def sample(self, result: list[Piece], file_rows: Sequence[int]) -> RowSample:
        """The rows of a whole scan. A row's file is its position among these lengths."""
        rows, weights = map(np.concatenate, zip(*result, strict=True))
        result.clear()  # which frees the pieces
        files = np.searchsorted(np.cumsum(file_rows), self._positions, "right")
        return RowSample(rows, weights, np.diff(self._edges).astype(np.float64), files)
