"""Labeling that also gathers what explains the clusters: example rows, and the profiles."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np

from birchdisk import kernels
from birchdisk.collectors.file_tallies import FileTallies
from birchdisk.collectors.label import Labeled, LabeledRows, LabelPass
from birchdisk.collectors.passes import Pass, SavedArrays, ScanContext
from birchdisk.collectors.profile import ColumnSums, Profiler
from birchdisk.data.arrays import Rows
from birchdisk.data.cluster_sample import ClusterSample
from birchdisk.data.examples import N_FARTHEST, Examples
from birchdisk.data.preparation import Prepared
from birchdisk.data.source import Block
from birchdisk.read import TableSource
from birchdisk.scratch.checkpoints import Facts, Snapshot
from birchdisk.write.kept_cache import KeptCache

_MOST_CACHED_CLUSTERS = 1000  # the examples of more would not fit the cache


@dataclass
class Evidence:
    examples: Examples
    sums: ColumnSums
    sample: ClusterSample
    kept: KeptCache
    files: FileTallies | None

    def absorb(self, other: Self) -> None:
        self.examples.absorb(other.examples)
        self.sums.absorb(other.sums)
        self.sample.absorb(other.sample)
        self.kept.absorb(other.kept, self.examples.rows)
        if self.files and other.files:
            self.files.sums += other.files.sums

    def arrays(self) -> Iterator[tuple[str, Any, str]]:
        """Each array's name in a checkpoint, its owner, and its name there."""
        for kind in ("examples", "sums", "sample"):
            owner = getattr(self, kind)
            yield from ((f"{kind}.{array.name}", owner, array.name) for array in fields(owner))
        if self.files:
            yield "files.sums", self.files, "sums"


class ExplainPass(Pass[tuple[Labeled, Evidence]]):
    def __init__(
        self, inner: LabelPass, source: TableSource, k: int, tallies_files: bool = False
    ) -> None:
        super().__init__(inner.phase, inner.preparation, inner.stage)
        self._inner, self._source, self._k = inner, source, k
        self._tallies_files = tallies_files
        self._profiler = Profiler(source, inner.preparation)

    def prepare(self, block: Block, first_row: int) -> Prepared:
        return self._inner.prepare(block, first_row)

    def start(self, context: ScanContext) -> None:
        self._context = context
        self._described: Iterator[tuple[Rows, Rows]] | None = None
        examples = Examples.none(self._k, len(self.preparation.features))
        points = self._inner.prototypes.points
        threads = context.threads
        files = FileTallies.none(self._source, points, threads) if self._tallies_files else None
        self._inner.file_tallies = files
        self._evidence = Evidence(examples, *self._profiler.start(self._k), KeptCache(), files)
        self._inner.observe, self._inner.kept_cache = self._observe, self._evidence.kept
        self._inner.start(context)

    def add(self, block: Prepared, first_row: int) -> None:
        self._inner.add(block, first_row)

    def _observe(self, block: Prepared, labeled: LabeledRows, first_row: int) -> None:
        if self._described is None:  # only now is it known where a resumed scan starts
            rows = range(first_row, self._context.rows.stop)
            blocks = self._source.described_blocks(rows, len(block.raw))
            self._described = self._context.resources.enter_context(closing(blocks))
        evidence, described = self._evidence, next(self._described)
        _keep_examples(evidence.examples, block, labeled, first_row)
        if self._source.kept and self._k <= _MOST_CACHED_CLUSTERS:
            evidence.kept.wanted = evidence.examples.rows
        gathered = evidence.sums, evidence.sample
        self._profiler.add(gathered, block, described, labeled.centers, first_row)

    def snapshot(self) -> Snapshot:
        facts, arrays = self._inner.snapshot()
        own = {key: [getattr(owner, name)] for key, owner, name in self._evidence.arrays()}
        return facts, arrays | own

    def restore(self, facts: Facts, arrays: SavedArrays) -> bool:
        if restored := self._inner.restore(facts, arrays):
            for key, owner, name in self._evidence.arrays():
                setattr(owner, name, next(arrays[key]))
        return restored

    def finish(self) -> tuple[Labeled, Evidence]:
        labeled = self._inner.finish()
        self._inner.observe = None  # or the two passes would keep each other's arrays alive
        return labeled, self._evidence

    def merge(
        self, totals: Iterable[tuple[Labeled, Evidence]], context: ScanContext
    ) -> tuple[Labeled, Evidence]:
        first, merged = next(totals := iter(totals))

        def inner_totals() -> Iterator[Labeled]:
            yield first
            for labeled, evidence in totals:
                merged.absorb(evidence)
                yield labeled

        return self._inner.merge(inner_totals(), context), merged


def _keep_examples(kept: Examples, block: Prepared, labeled: LabeledRows, first_row: int) -> None:
    centers, distances_sq, flagged, typical = labeled
    rivals_sq = distances_sq if typical is None else np.where(typical, distances_sq, np.inf)
    kernels.kmeans.keep_closest(centers, rivals_sq, first_row, kept.closest_sq, kept.closest_rows)
    if (fresh := kept.closest_rows >= first_row).any():
        positions = block.raw_positions(kept.closest_rows[fresh] - first_row)
        kept.closest_rows[fresh] = first_row + positions
        kept.closest_cells[fresh] = block.raw[positions, : kept.closest_cells.shape[2]]

    far = np.flatnonzero(flagged)
    if len(kept.far_sq) == N_FARTHEST:
        far = far[distances_sq[far] > kept.far_sq[-1]]
    if len(far):
        far = far[np.argsort(-distances_sq[far], kind="stable")[:N_FARTHEST]]
        at = block.raw_positions(far)
        kept.add_outliers(distances_sq[far], first_row + at, centers[far], block.raw[at])
