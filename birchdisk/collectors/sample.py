"""Keeping a uniform sample of the rows during the first scan, to polish the centers on."""

import uuid
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from birchdisk.collectors.collector import Batch, Collector, ScanContext
from birchdisk.data.arrays import Indices, Rows
from birchdisk.data.prepare.preparation import Preparation, Prepared
from birchdisk.data.source import Source
from birchdisk.filesystem import locations, objects
from birchdisk.scratch.checkpoints import Facts, SavedArrays, Snapshot
from birchdisk.scratch.sample_file import RecordType, Sample, SampleWriter

_PIECE_CELLS = 2**16  # copied at a time


@dataclass(frozen=True)
class Sampler:
    """Takes `share` of the rows, evenly spread. Only the row numbers and the seed decide which."""

    record_type: RecordType
    share: float
    seed: int

    @classmethod
    def of(cls, source: Source, preparation: Preparation, n_rows: int, seed: int) -> Self:
        # Exactly the prepared rows, so that the input's type changes nothing; but float32 is
        # ample for a unit vector.
        as_read = not preparation.steps and preparation.missing != "mean"
        itemsize = source.itemsize if as_read else 8 if preparation.space.keeps_magnitudes else 4
        return cls(RecordType(preparation.width, itemsize), min(n_rows / source.n_rows, 1), seed)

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


class SampleCollector(Collector[Sample]):
    """Writes the sample in `folder`. Where Dask's workers share it, each attempt has a file."""

    def __init__(self, sampler: Sampler, folder: str, stage: str, is_shared: bool) -> None:
        self._sampler, self._folder = sampler, folder
        self._stage, self._is_shared = stage, is_shared

    def start(self, context: ScanContext) -> None:
        self._files: list[str] = []
        self._ends = deque[tuple[int, int]]()  # of each batch that is written and not yet added
        self._added = 0, 0
        if context.rows:
            attempt = f"-{uuid.uuid4().hex}" if self._is_shared else ""
            name = f"sample-{self._stage}-{context.rows.start}{attempt}"
            self._files.append(location := locations.join(self._folder, (name,)))
            path = context.resources.enter_context(objects.writing(location, context.temp_folder))
            self._writer = SampleWriter(path, context.resources)

    def prepare(self, batch: Batch) -> None:
        for records in self._sampler.records(batch.prepared, batch.first_row):
            self._writer.append(records)
        self._ends.append(self._writer.save())

    def add(self, batch: Batch) -> None:
        self._added = self._ends.popleft()

    def merge(self, result: Sample) -> None:
        self._files += result.files

    def result(self) -> Sample:
        return Sample(self._sampler.record_type, self._files, self._sampler.share)

    def snapshot(self) -> Snapshot:
        return {"end": self._added}, {}

    def can_restore(self, facts: Facts) -> bool:
        return self._writer.holds(*facts["end"])

    def restore(self, facts: Facts, arrays: SavedArrays) -> None:
        self._writer.resume(*facts["end"])
        self._added = self._writer.save()
