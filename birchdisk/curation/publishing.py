"""What `dedup` and `sample` share around their work: scratch space, rows.parquet and the report."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from birchdisk.data.arrays import Flags
from birchdisk.data.prepare.preparation import Preparation
from birchdisk.data.report import Report
from birchdisk.engine.job import Job
from birchdisk.engine.results import how_it_ran
from birchdisk.engine.run_facts import RunFacts
from birchdisk.engine.runtime import Runtime
from birchdisk.errors import InputError
from birchdisk.filesystem.result_files import REPORT, ROWS, write_report
from birchdisk.read import InputSource
from birchdisk.scratch.scratch_folder import scratch_folder
from birchdisk.text import MIB, format_size
from birchdisk.write.curated import write_rows
from birchdisk.write.workspace import Workspace

_NOTABLE_BYTES = 64 * MIB  # of scratch space, from which a run says so as it starts


class Curated(NamedTuple):
    """What a command has found, and written in the staging folder."""

    facts: Any  # its own part of the report
    checksums: dict[str, int]
    preparation: Preparation
    survive: Callable[[int, int], Flags]  # which rows do, from a start to a stop
    n_surviving: int
    n_skipped: int
    n_scans: int
    notes: Sequence[str] = ()


def copied_source(source: InputSource, copies_rows: bool) -> InputSource | None:
    if not copies_rows:
        return None
    for part in source.parts:
        for name in (column.name for column in part.columns if column.type is None):
            raise InputError(
                f"--copy-rows cannot write the column {name!r} of {part.file.path} as Parquet. "
                "Leave the option out, and take the rows by their numbers in the result."
            )
    return source.keeping()


def file_names(table: str, copied: InputSource | None) -> list[str]:
    return [table, REPORT, *([ROWS] if copied else [])]


@contextmanager
def scratch(job: Job, runtime: Runtime, workspace: Workspace, n_bytes: int) -> Iterator[Path]:
    spill_dir = job.settings.run.spill_dir
    with scratch_folder(spill_dir, workspace.location, runtime.checkpoints, n_bytes) as folder:
        if n_bytes > _NOTABLE_BYTES:
            place = f"in {spill_dir}" if spill_dir else "beside OUT"
            runtime.progress.say(f"using up to {format_size(n_bytes)} of scratch space {place}")
        yield folder


def publish(
    job: Job,
    runtime: Runtime,
    workspace: Workspace,
    curated: Curated,
    copied: InputSource | None,
    scratch_bytes: int,
) -> Report:
    source, progress, checksums = job.source, runtime.progress, dict(curated.checksums)
    if copied:
        with progress.phase("copy", source.n_rows):
            path = workspace.staging / ROWS
            checksums[ROWS] = write_rows(path, copied, curated.survive, progress.advance)
    source.check_unchanged()
    counts = {"total": source.n_rows, "skipped": curated.n_skipped}
    settings = job.settings.recorded(lambda option: job.command in option.commands)
    facts = RunFacts(curated.notes, curated.n_scans + bool(copied))
    report: Any = {
        job.command: curated.facts,
        "rows": counts | {"surviving": curated.n_surviving},
        "text": source.text.name if source.text else None,
        "scratch_bytes": scratch_bytes,
        **how_it_ran(job, runtime, curated.preparation, facts, settings, checksums),
    }
    report = write_report(workspace.staging, report)
    workspace.publish()
    return report
