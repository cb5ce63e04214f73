"""What a job runs on: its threads, its folders and checkpoints, and any Dask cluster."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from birchdisk import kernels
from birchdisk.collectors.scan import Results, Scan
from birchdisk.engine.held_rows import HELD_ROWS, HeldRows
from birchdisk.engine.job import Job, Task, slow_labeling_notice
from birchdisk.engine.scanner import Scanner
from birchdisk.errors import InputError, require
from birchdisk.filesystem.locations import real_path
from birchdisk.filesystem.result_files import (
    CLUSTERS,
    EXAMPLES,
    FOLDERS,
    LABELS,
    MODEL,
    PROFILES,
    REPORT,
)
from birchdisk.scratch.checkpoints import Checkpoints
from birchdisk.system.progress import Progress
from birchdisk.system.threads import ThreadPool
from birchdisk.write.workspace import Workspace

if TYPE_CHECKING:
    from birchdisk.engine.dask.scanner import DaskScanner


@dataclass(frozen=True)
class Runtime:
    threads: ThreadPool
    temp_folder: Path
    checkpoints: Checkpoints
    progress: Progress
    dask: "DaskScanner | None" = None
    held: HeldRows | None = None

    def scan(self, scan: Scan, task: Task) -> Results:
        if self.dask and task.source.n_rows:
            return self.dask.run(scan, task)
        resources = self.threads, self.temp_folder, self.progress, self.checkpoints
        source = self.held if self.held and self.held.source is task.source else task.source
        return Scanner(source, task.plan, *resources).run(scan)

    def workers_folder(self, task: Task) -> str | None:
        """Where Dask's workers write, if they are the ones to scan these rows."""
        return self.dask.parts_folder if self.dask and task.source.n_rows else None


@contextmanager
def start(
    job: Job,
    workspace: Workspace,
    progress: Progress,
    names: Sequence[str] = (),
    keeps_ledger: bool = False,
) -> Iterator[Runtime]:
    """Check that the job's result can be published, load the kernels, and start its threads.

    `names` are the result's files, if they are not those of a model.
    """
    options = job.settings.run
    names = names or [LABELS[options.labels_format], CLUSTERS, PROFILES, EXAMPLES, MODEL, REPORT]
    workspace.check_publishable([*names, *(FOLDERS if keeps_ledger else ())])
    _refuse_to_replace_input(job, workspace)
    if notice := slow_labeling_notice(job):
        progress.say(notice)
    peak_bytes = kernels.load(job.plan.compilers, lambda: progress.say("compiling, first run only"))
    progress.end_start(max(peak_bytes, job.source.conversion_bytes))
    name = job.fingerprint + job.attempt
    checkpoints = Checkpoints(
        workspace.checkpoints, name, options.resume, options.checkpoint_seconds
    )
    if checkpoints.discarded:
        progress.say("the checkpoint is of other inputs or settings; starting over")
    with ExitStack() as resources:
        threads, dask = resources.enter_context(ThreadPool(job.plan.threads(options.threads))), None
        job.source.prepare(threads, progress)
        if options.scheduler is not None and job.source.n_rows:
            require("distributed", "dask")
            from birchdisk.engine.dask.scanner import dask_scanner

            folder = workspace.make_parts_folder()
            dask = resources.enter_context(dask_scanner(job, folder, progress))
        temp_folder = Path(options.spill_dir or workspace.folder)
        held = HeldRows(job.source) if HELD_ROWS in job.plan.parts else None
        yield Runtime(threads, temp_folder, checkpoints, progress, dask, held)


def _refuse_to_replace_input(job: Job, workspace: Workspace) -> None:
    held = set(map(real_path, workspace.held_files().values()))
    for own in filter(None, [job, job.reference]) if held else ():
        for file in own.seen:
            if real_path(file.path) in held:
                raise InputError(
                    f"{file.path} is an input, and part of the result that this run would "
                    "replace. Use another -o."
                )
