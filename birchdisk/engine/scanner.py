"""The one loop over the input: it reads ahead, feeds a scan's collectors, and saves them."""

from collections.abc import Generator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from pathlib import Path

from birchdisk import kernels
from birchdisk.collectors.collector import Batch, ScanContext
from birchdisk.collectors.scan import Results, Scan
from birchdisk.data.source import Source
from birchdisk.engine.plan import Plan
from birchdisk.scratch.checkpoints import Checkpoints
from birchdisk.system.progress import Progress
from birchdisk.system.threads import ThreadPool, read_ahead


@dataclass(frozen=True)
class Scanner:
    source: Source
    plan: Plan
    threads: ThreadPool
    temp_folder: Path | None = None
    progress: Progress = field(default_factory=Progress)
    checkpoints: Checkpoints | None = None

    def run(self, scan: Scan, rows: range | None = None) -> Results:
        """Scan `rows`, or all, from the scan's checkpoint if there is one."""
        rows, checkpoints = range(self.source.n_rows) if rows is None else rows, self.checkpoints
        with ExitStack() as resources:
            scan.start(ScanContext(rows, self.threads, self.temp_folder, resources))
            position, stage = rows.start, scan.stage or scan.phase
            if checkpoints and (saved := checkpoints.resume(stage, scan.restore)):
                position = saved["row"]
            with (
                self.progress.phase(scan.phase, len(rows), position - rows.start),
                closing(self.batches(scan, range(position, rows.stop))) as prepared,
                closing(read_ahead(prepared, self.plan.read_ahead, self.threads)) as batches,
            ):
                for batch in batches:
                    scan.add(batch)
                    position += len(batch.block.rows)
                    self.progress.advance(len(batch.block.rows), **scan.status())
                    if checkpoints and checkpoints.due:
                        checkpoints.save(stage, scan.snapshot, position)
                if checkpoints and scan.saves_its_end:
                    checkpoints.save_when_due(stage, scan.snapshot, position)
                return scan.results()

    def batches(self, scan: Scan, rows: range) -> Generator[Batch, None, None]:
        """Read and prepare these rows, on the caller's thread."""
        quick_copy, position = kernels.transpose.copy_to_rows, rows.start
        reading = replace(self.plan.reading, staging_dir=self.temp_folder, quick_copy=quick_copy)
        for block in self.source.blocks(reading, rows):
            yield scan.prepare(block, position)
            position += len(block.rows)
