"""Drawing an evenly spread sample of the rows, with their numbers, in one scan."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from birchdisk.collectors.collector import ArrayCollector, Batch, ScanContext
from birchdisk.collectors.sample import SampleCollector, Sampler
from birchdisk.collectors.scan import Scan
from birchdisk.data.arrays import Indices, Rows
from birchdisk.data.numbered_rows import NumberedRows
from birchdisk.data.prepare.preparation import Preparation, Prepared
from birchdisk.data.source import Source
from birchdisk.engine.job import Job
from birchdisk.engine.runtime import Runtime
from birchdisk.options.settings import Settings
from birchdisk.scratch.sample_file import RecordType, Sample

_PIECE_VALUES, _MAX_PIECE_ROWS = 2**22, 2**16


def record_type(settings: Settings, n_features: int, *sources: Source) -> RecordType:
    """The narrowest type that holds the prepared rows of all these sources exactly."""
    options, space = settings.input, settings.space
    as_read = space.is_flat and options.scale != "standard" and not options.log
    are_singles = as_read and all(source.itemsize == 4 for source in sources)
    width = space.width(n_features)
    return RecordType(width, 4 if are_singles or space.holds_singles(width) else 8)


def piece_rows(width: int) -> int:
    """Rows that are read from the buckets, or gathered from a scan, to be compared at once."""
    return min(_PIECE_VALUES // width, _MAX_PIECE_ROWS)


class _NumberingSampler(Sampler):
    """Stores a row's number, plus 1, in the place of its weight."""

    def records(self, block: Prepared, first_row: int) -> Iterator[Rows]:
        numbers = first_row + block.raw_positions(np.arange(len(block.rows)))
        return super().records(block._replace(weights=numbers.astype(np.float64) + 1), first_row)


@dataclass
class _Skipped:
    n_rows: Indices  # one number

    def absorb(self, other: Self) -> None:
        self.n_rows += other.n_rows


class _SkippedCollector(ArrayCollector[tuple[_Skipped]]):
    def start(self, context: ScanContext) -> None:
        self.totals = (_Skipped(np.zeros(1, np.int64)),)

    def add(self, batch: Batch) -> None:
        self.totals[0].n_rows += batch.prepared.skipped.n_rows


def draw(
    job: Job,
    runtime: Runtime,
    preparation: Preparation,
    kind: RecordType,
    share: float,
    folder: Path,
    stage: str = "draw",
) -> tuple[Sample, int]:
    """A share of the rows, to read with `numbered`, and the number of all that are skipped."""
    sampler = _NumberingSampler(kind, share, job.settings.clustering.seed)
    shared, counting = runtime.workers_folder(job), _SkippedCollector()
    drawing = SampleCollector(sampler, shared or str(folder), stage, bool(shared))
    results = runtime.scan(
        Scan("draw", [drawing, counting], preparation, stage, saves_its_end=True), job
    )
    return results.of(drawing), int(results.of(counting)[0].n_rows[0])


def numbered(sample: Sample) -> Iterator[NumberedRows]:
    for records in sample.blocks():
        numbers = sample.record_type.weights(records).astype(np.int64) - 1
        yield NumberedRows(records[:, : sample.record_type.n_features].copy(), numbers)
