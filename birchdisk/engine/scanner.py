"""The one loop over the input: it reads ahead, feeds a pass, and checkpoints it."""

from collections.abc import Generator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from birchdisk import kernels
from birchdisk.collectors.passes import Pass, ScanContext, Total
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

    def run(self, scan: Pass[Total], rows: range | None = None) -> Total:
        """Run a pass over `rows`, or all, from its checkpoint if there is one."""
        rows, checkpoints = range(self.source.n_rows) if rows is None else rows, self.checkpoints
        with ExitStack() as resources:
            scan.start(ScanContext(rows, self.threads, self.temp_folder, resources))
            position = rows.start
            if checkpoints and (saved := checkpoints.resume(scan.stage, scan.restore)):
                position = saved["row"]
            with (
                self.progress.phase(scan.phase, len(rows), position - rows.start),
                closing(self._prepared(scan, range(position, rows.stop))) as prepared,
                closing(read_ahead(prepared, self.plan.read_ahead, self.threads)) as blocks,
            ):
                for n_rows, block in blocks:
                    scan.add(block, position)
                    position += n_rows
                    self.progress.advance(n_rows, **scan.status())
                    if checkpoints and checkpoints.due:
                        checkpoints.save(scan.stage, scan.snapshot, position)
                if checkpoints and scan.saves_its_end:
                    checkpoints.save_when_due(scan.stage, scan.snapshot, position)
                return scan.finish()

    def _prepared(self, scan: Pass[Any], rows: range) -> Generator[tuple[int, Any], None, None]:
        quick_copy, position = kernels.transpose.copy_transposing, rows.start
        reading = replace(self.plan.reading, staging_dir=self.temp_folder, quick_copy=quick_copy)
        for block in self.source.blocks(reading, rows):
            yield len(block.rows), scan.prepare(block, position)
            position += len(block.rows)
