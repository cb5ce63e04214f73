"""Keeping a uniform sample of the rows during the first scan, to polish the centers on."""

import uuid
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Generic, Self

import numpy as np

from birchdisk.collectors.passes import Pass, SavedArrays, ScanContext, Total
from birchdisk.data.arrays import Indices, Rows
from birchdisk.data.preparation import Preparation, Prepared
from birchdisk.data.source import Block, Source
from birchdisk.filesystem import locations, objects
from birchdisk.methods import method_for
from birchdisk.options.declaration import ClusteringOptions
from birchdisk.scratch.checkpoints import Facts, Snapshot
from birchdisk.scratch.sample_file import RecordType, Sample, SampleWriter

# The mean of m sampled rows adds 1/m to their cluster's SSE; faiss takes 256.
_ROWS_PER_CLUSTER = 400
_LEAST_ROWS, _LEAST_CELLS = 2**16, 2**24  # few clusters can afford more: the lesser of these
_MOST_CELLS, _LEAST_ROWS_PER_CLUSTER = 2**30, 32  # 4 GiB of float32, unless that is too few rows
_PIECE_CELLS = 2**16  # copied at a time


@dataclass(frozen=True)
class Sampler:
    """Takes `share` of the rows, evenly spread. Only the row numbers and the seed decide which."""

    record_type: RecordType
    share: float
    seed: int

    @classmethod
    def of(
        cls, source: Source, preparation: Preparation, options: ClusteringOptions, n_entries: int
    ) -> Self | None:
        """None if the rows could tell no more than a tree with room for `n_entries`."""
        width = len(source.features)
        if source.n_rows <= n_entries or not method_for(options, preparation.width).polishes:
            return None
        k = options.n_clusters if isinstance(options.n_clusters, int) else 1
        n_rows = max(_ROWS_PER_CLUSTER * k, min(_LEAST_ROWS, _LEAST_CELLS // width))
        n_rows = max(min(n_rows, _MOST_CELLS // width), _LEAST_ROWS_PER_CLUSTER * k)
        # Exactly the prepared rows, so that the input's type changes nothing; but float32 is
        # ample for a unit vector.
        as_read = not preparation.steps and preparation.missing != "mean"
        itemsize = source.itemsize if as_read else 8 if preparation.space.keeps_magnitudes else 4
        return cls(RecordType(width, itemsize), min(n_rows / source.n_rows, 1), options.seed)

    def sample_in(self, files: list[str]) -> Sample:
        return Sample(self.record_type, files, self.share)

    def chosen(self, rows: range) -> Indices:
        """Positions in `rows`: at most one from each stratum, so that few numbers are drawn."""
        stride = int(1 / self.share)
        strata = np.arange(rows.start // stride, -(-rows.stop // stride))
        # Philox is counter-based, so it can start at any stratum. A counter gives four numbers.
        counter, n_before = divmod(rows.start // stride, 4)
        random = np.random.Generator(np.random.Philox(self.seed, counter=counter))
        offsets = (random.random(n_before + len(strata))[n_before:] / self.share).astype(np.int64)
        positions = (strata * stride + offsets)[offsets < stride]
        return positions[(positions >= rows.start) & (positions < rows.stop)] - rows.start

    def records(self, block: Prepared, first_row: int) -> Iterator[Rows]:
        """The block's sampled rows, less those that are skipped or weigh nothing."""
        chosen = self.chosen(range(first_row, first_row + len(block.raw)))
        if block.usable is not None:
            chosen = (np.cumsum(block.usable) - 1)[chosen[block.usable[chosen]]]
        if weighted := len(block.weights):
            chosen = chosen[block.weights[chosen] > 0]
        step = _PIECE_CELLS // self.record_type.n_features + 1
        for start in range(0, len(chosen), step):
            at = chosen[start : start + step]
            yield self.record_type.pack(block.rows[at], block.weights[at] if weighted else 1.0)


class KeepingSample(Pass[tuple[Total, list[str]]], Generic[Total]):
    """Runs another pass, and writes any sample into `folder`. The total also lists its files."""

    def __init__(
        self,
        scan: Pass[Total],
        sampler: Sampler | None,
        folder: str,
        stage: str = "",
        shared: bool = False,
    ) -> None:
        """In a folder that is `shared` by Dask's workers, each attempt writes its own file."""
        super().__init__(scan.phase, scan.preparation, stage or scan.stage)
        self._files: list[str] = []
        self._written = (0, 0)
        self._scan, self._sampler, self._folder, self._shared = scan, sampler, folder, shared

    def prepare(self, block: Block, first_row: int) -> tuple[Prepared, tuple[int, int]]:
        """The reading thread writes ahead. A checkpoint covers only what `add` has been given."""
        prepared = self._scan.prepare(block, first_row)
        if not self._sampler:
            return prepared, self._written
        for records in self._sampler.records(prepared, first_row):
            self._writer.append(records)
        return prepared, self._writer.save()

    def status(self) -> dict[str, float]:
        return self._scan.status()

    def start(self, context: ScanContext) -> None:
        self._scan.start(context)
        if not self._sampler:
            return
        name = f"sample-{self.stage}-{context.rows.start}" + f"-{uuid.uuid4().hex}" * self._shared
        self._files, resources = [locations.join(self._folder, (name,))], context.resources
        path = resources.enter_context(objects.writing(self._files[0], context.temp_folder))
        self._writer = SampleWriter(path, resources)

    def add(self, prepared: tuple[Prepared, tuple[int, int]], first_row: int) -> None:
        self._scan.add(prepared[0], first_row)
        self._written = prepared[1]

    def snapshot(self) -> Snapshot:
        facts, arrays = self._scan.snapshot()
        return facts | {"sample": self._written}, arrays

    def restore(self, facts: Facts, arrays: SavedArrays) -> bool:
        if not self._sampler:
            return self._scan.restore(facts, arrays)
        if self._writer.resume(*facts["sample"]) and self._scan.restore(facts, arrays):
            self._written = self._writer.save()
            return True
        self._writer.resume(0, 0)
        return False

    def finish(self) -> tuple[Total, list[str]]:
        return self._scan.finish(), self._files

    def merge(
        self, totals: Iterable[tuple[Total, list[str]]], context: ScanContext
    ) -> tuple[Total, list[str]]:
        files: list[str] = []

        def without_files() -> Iterator[Total]:
            for total, more_files in totals:
                files.extend(more_files)
                yield total

        return self._scan.merge(without_files(), context), files
