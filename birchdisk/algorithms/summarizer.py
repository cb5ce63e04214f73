"""Feeding rows to a CF tree within its budget: when it is full, spill outliers and rebuild."""

import math
from collections import deque
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Self

import numpy as np

from birchdisk.algorithms.outliers import flag_outliers, flag_sparse
from birchdisk.algorithms.tree import UNWEIGHTED, CFTree, TreeFullError
from birchdisk.algorithms.tree_shape import TreeShape, max_unabsorbed
from birchdisk.algorithms.weight_scale import WeightScale
from birchdisk.data.arrays import Floats, Rows
from birchdisk.data.cf_table import CFTable
from birchdisk.data.paging import pieces
from birchdisk.data.source import block_rows
from birchdisk.data.summary import History, Summary
from birchdisk.kernels.constants import ADD_OR_PASS, PASS
from birchdisk.options.declaration import TreeOptions
from birchdisk.scratch.checkpoints import Facts, SavedArrays, Snapshot
from birchdisk.scratch.spill import PIECE_BYTES, SpillFile
from birchdisk.system.threads import ThreadPool

_MAX_TRACE_STEPS = 2000
# A tree has filled quickly if more than one row in 8 started an entry. Steady data does that a few
# times at the start, or in a burst of noise. After 24 times, the data's range must be growing.
_QUICK_ROWS_PER_ENTRY, _MAX_QUICK_FILLS = 8, 24


class Summarizer:
    """Between calls, the weight in the tree and the two spill files equals the weight added."""

    def __init__(
        self,
        shape: TreeShape,
        options: TreeOptions,
        threads: ThreadPool,
        spills: bool = True,
        folder: Path | None = None,
    ) -> None:
        self.tree = CFTree(
            shape,
            options.threshold**2,
            options.criterion,
            options.distance,
            options.merge_refinement,
        )
        self._delays_splits, self._threads = options.delay_split, threads
        self.outliers = SpillFile(folder, shape.n_features + 2)
        self.delayed = SpillFile(folder, shape.n_features + 2)
        self._allowance = options.spill_limit // shape.feature_bytes if spills else 0
        self._piece = max(PIECE_BYTES // shape.feature_bytes, 1)
        self.history = History()
        self.n_rows = 0
        self._stride = 1  # how many rows are routed at once
        self._scale = WeightScale()
        self._n_quick_fills = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if isinstance(error, TreeFullError):
            error.n_rows, error.n_entries = self.n_rows, self.tree.n_entries
        self.outliers.close()
        self.delayed.close()

    def add_rows(self, rows: Rows, weights: Floats = UNWEIGHTED) -> None:
        """Add a block of finite rows, with positive weights if any."""
        n_features = self.tree.shape.n_features
        if len(rows):
            self._reweight(self._scale.add_rows(weights, len(rows)))
            weights = self._scale.in_units(weights, len(rows))
        start = 0
        while start < len(rows):
            run = slice(start, start + self._stride)
            n_taken, unabsorbed = self.tree.absorb_rows(rows[run], weights[run], self._threads)
            start += n_taken
            self.n_rows += n_taken
            # Route about as many rows at once as the tree can take before it must change.
            if len(unabsorbed) == max_unabsorbed(n_features):
                self._stride = n_taken
            elif 2 * len(unabsorbed) < max_unabsorbed(n_features):
                self._stride = min(2 * self._stride, block_rows(n_features))
            self._add(unabsorbed)

    def add_summary(self, summary: Summary) -> None:
        """Add another summary. Its outliers get a new chance to be absorbed."""
        self.n_rows += summary.n_rows
        if summary.weight:
            self._reweight(self._scale.add_summary(summary))
        if self.tree.criterion != "variance":
            self.tree.raise_threshold(summary.threshold_sq)
        for features in (summary.entries, summary.outliers):
            for start in range(0, len(features), self._piece):
                piece = features.table[start : start + self._piece].copy()
                self._add(CFTable(piece, self._scale.unit).in_rows())

    def finish(self) -> Summary:
        """Reabsorb what fits, and set the outliers apart. No rows can be added afterwards."""
        entries, outliers, threshold_sq = self._entries_and_outliers()
        for features in (entries, outliers):
            features.reweight(self._scale.unit)
        design_effect = self._scale.design_effect
        return Summary(entries, outliers, threshold_sq, self.n_rows, self.history, design_effect)

    def _entries_and_outliers(self) -> tuple[CFTable, CFTable, float]:
        tree = self.tree
        self._place_delayed()
        self._reabsorb()
        self._record()
        self.history.height = tree.height
        # At large k these tables are most of the budget, so one of them is changed in place.
        n_entries, threshold_sq, shape = tree.n_entries, tree.threshold_sq, tree.shape
        n_spilled = min(len(self.outliers), shape.fully_grown.capacity)
        table = np.empty((n_entries + n_spilled, shape.n_features + 2))
        tree.move_entries(table)
        if not self._allowance or not n_entries:
            return CFTable(table[:n_entries]), CFTable.none(shape.n_features), threshold_sq

        # The leftovers may be too many for memory, so they pass through the emptied tree.
        tree.clear(0.0 if tree.criterion == "variance" else threshold_sq)
        for piece in self.outliers.drain():
            self._insert_all(CFTable(piece))
        table = table[: n_entries + tree.n_entries]
        tree.move_entries(table[n_entries:])
        outlying = flag_outliers(
            CFTable(table), self.n_rows, self._scale.design_effect, self._threads
        )
        if not outlying[n_entries:].all():
            threshold_sq = max(threshold_sq, tree.threshold_sq)
        outliers, kept = CFTable(table[outlying]), np.flatnonzero(~outlying)
        runs = [run for run, _ in pieces(table[: len(kept)])]
        if len(kept) <= tree.shape.capacity:
            for run in runs:
                table[run] = table[kept[run]]
            return CFTable(table[: len(kept)]), outliers, threshold_sq
        for run in runs:
            self.outliers.append(table[kept[run]])
        del table
        tree.clear(threshold_sq)
        for piece in self.outliers.drain():
            self._insert_all(CFTable(piece))
        tree.move_entries(table := np.empty((tree.n_entries, shape.n_features + 2)))
        return CFTable(table), outliers, tree.threshold_sq

    def snapshot(self) -> Snapshot:
        """Plain facts and pieces of arrays, from which `restore` goes on exactly."""
        facts = {"n_rows": self.n_rows, "stride": self._stride, "history": asdict(self.history)}
        facts |= {"scale": asdict(self._scale), "n_quick_fills": self._n_quick_fills}
        arrays: dict[str, Iterable[np.ndarray]] = {
            name: [array] for name, array in self.tree.snapshot().items()
        }
        return facts, arrays | {
            "outliers": self.outliers.pieces(),
            "delayed": self.delayed.pieces(),
        }

    def restore(self, facts: Facts, arrays: SavedArrays) -> None:
        self.n_rows, self._stride = facts["n_rows"], facts["stride"]
        self._n_quick_fills = facts["n_quick_fills"]
        self.history, self._scale = History(**facts["history"]), WeightScale(**facts["scale"])
        self.tree.restore(lambda name: next(arrays[name]))
        for name, file in (("outliers", self.outliers), ("delayed", self.delayed)):
            deque(file.drain(), maxlen=0)  # what an earlier summary put there is in the snapshot
            for piece in arrays[name]:
                file.append(piece)

    def _reweight(self, factor: float) -> None:
        if factor != 1:
            self.tree.reweight(factor)
            for file in (self.outliers, self.delayed):
                for piece in file.drain():
                    CFTable(piece).reweight(factor)
                    file.append(piece)

    def _add(self, features: CFTable) -> None:
        if self._delays_splits and self._allowance:
            features = self.tree.insert(features, ADD_OR_PASS)
            # More than a treeful of delayed rows would only be a second copy of the input.
            room = min(self._allowance - len(self.outliers), self.tree.shape.capacity)
            if len(self.delayed) + len(features) <= room:
                self._spill(self.delayed, features)
                return
            self._place_delayed()
        self._place(features)

    def _place_delayed(self) -> None:
        self.history.reabsorbed += len(self.delayed)
        for piece in self.delayed.drain():
            self._place(CFTable(piece))

    def _place(self, features: CFTable) -> None:
        while len(features := self.tree.insert(features)):
            self._make_room()

    def _make_room(self) -> None:
        self._n_quick_fills += (quickly := self._filled_quickly())
        if self._n_quick_fills > _MAX_QUICK_FILLS:
            # The data keeps outgrowing the tree, so its newest rows only seem sparse: spill none.
            self._rebuild(range_is_growing=quickly)
            return
        all_spilled = self._spill_sparse_entries() if self._allowance else True
        self._rebuild()
        if all_spilled:
            return
        self._reabsorb()
        if 2 * len(self.outliers) > self._allowance:
            # They are too many to be outliers at this threshold, so the tree takes them back.
            self.history.reabsorbed += len(self.outliers)
            for piece in self.outliers.drain():
                self._insert_all(CFTable(piece), recorded=True)
            self._rebuild()

    def _filled_quickly(self) -> bool:
        last = self.history.trace[-1] if self.history.trace else {"row": 0, "entries": 0}
        n_new_entries = self.tree.n_entries - last["entries"]
        return 0 < self.n_rows - last["row"] < _QUICK_ROWS_PER_ENTRY * n_new_entries

    def _spill_sparse_entries(self) -> bool:
        """False if the allowance has no room for them all."""
        pool = self.tree.pool
        flags = flag_sparse(pool, self.tree.entry_ids(), self._scale.design_effect, self._threads)
        sparse = np.flatnonzero(flags)[: self.tree.n_entries // 2]
        leaving = sparse[: max(self._allowance - len(self.outliers) - len(self.delayed), 0)]
        # In small pieces, since the copies count toward the tree's bytes.
        step = min(self._piece, max(len(pool) // (pool.n_features + 2), 1))
        for start in range(0, len(leaving), step):
            self._spill(self.outliers, pool[leaving[start : start + step]])
        self.tree.remove(leaving)
        return len(leaving) == len(sparse)

    def _insert_all(self, features: CFTable, recorded: bool = False) -> None:
        while len(features := self.tree.insert(features)):
            if recorded:
                self._rebuild()
            else:
                self.tree.rebuild(threads=self._threads)

    def _rebuild(self, range_is_growing: bool = False) -> None:
        n_before = self.tree.n_entries
        self.tree.rebuild(range_is_growing, self._threads)
        self.history.rebuilds += 1
        self._record(n_before)

    def _spill(self, file: SpillFile, features: CFTable) -> None:
        file.append(features.table)
        self.history.written += len(features)

    def _reabsorb(self) -> None:
        for piece in self.outliers.drain():
            left = self.tree.insert(CFTable(piece), PASS)
            self.history.reabsorbed += len(piece) - len(left)
            self.outliers.append(left.table)

    def _record(self, n_before: int | None = None) -> None:
        trace = self.history.trace
        if len(trace) == _MAX_TRACE_STEPS:
            del trace[1::2]
        trace.append(
            {
                "row": self.n_rows,
                "threshold": math.sqrt(self.tree.threshold_sq),
                "entries_before": n_before or self.tree.n_entries,
                "entries": self.tree.n_entries,
                "on_disk": len(self.outliers) + len(self.delayed),
            }
        )
