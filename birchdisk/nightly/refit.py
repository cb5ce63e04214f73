"""The ledger of a fit from scratch: its copies, and what it keeps of a nightly OUT."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from birchdisk.engine.job import Job
from birchdisk.engine.opening import open_source
from birchdisk.errors import InputError
from birchdisk.model.seen import BASE, SeenFile
from birchdisk.nightly.changes import find_changes
from birchdisk.nightly.copies import find_copies, repetition_notes
from birchdisk.nightly.earlier import EarlierResult
from birchdisk.nightly.identities import Identities
from birchdisk.nightly.labels import EarlierLabels
from birchdisk.nightly.recognition import recognize
from birchdisk.options.settings import Settings
from birchdisk.read import FoundFile, InputSource, PythonObject
from birchdisk.scratch.hash_join import RowMask


class Inventory(NamedTuple):
    """The files that the new model will list. It is fitted to those that are "counted"."""

    seen: list[SeenFile]
    notes: list[str]
    thinned: dict[int, RowMask]  # as in `Changes`

    def applied_to(self, job: Job) -> Job:
        """The job without the copies."""
        copies = {file.path for file in self.seen if file.state == "copy"}
        if not (copies := copies & {file.path for file in job.source.files}):
            return job
        paths = {file.path for file in job.source.files} - copies
        return replace(job.over(paths), attempt="-without-copies")


def with_copies(
    job: Job, seen: Sequence[SeenFile], labels: EarlierLabels, work_folder: Path
) -> Inventory:
    """A first run's files. They are read for this only if `labels` lacks their hashes."""
    with closing(_identities(job, (), labels, work_folder, 0)) as identities:
        copies = find_copies((), seen, identities)
        notes = repetition_notes(copies, (), sorted({*seen} - {*copies}), identities)
    marked = {file.number: file for file in job.seen} | {f.number: f.as_copy() for f in copies}
    return Inventory(list(marked.values()), notes, {})


def for_refit(
    job: Job, files: Sequence[FoundFile] | PythonObject, earlier: EarlierResult, work_folder: Path
) -> Inventory:
    """The input's files, and the earlier ones whose labels stay though the refit lacks the rows."""
    if isinstance(files, PythonObject):
        raise InputError(
            f"{earlier.folder} holds a nightly job's labels, and the next update could not tell "
            "which of its files a Python object stands for. Pass the files, or use another output."
        )
    identities = _identities(job, files, earlier.labels, work_folder, earlier.model.n_bytes)
    with closing(identities):
        found = recognize(files, earlier.seen, job.settings, identities, earlier.next_number)
        changes = find_changes(files, earlier.seen, found, job.settings, identities)
    named, seen = {file.path: file.n_rows for file in job.source.files}, []
    for file in (*changes.staying, *changes.taken):
        file = file._replace(held_in=BASE, fade=1.0, is_stale=file.labeled_in is not None)
        if file.path in named and not file.gone:
            state = "copy" if file.state == "copy" else "counted"
            seen.append(file._replace(state=state, n_rows=named[file.path]))  # type: ignore[arg-type]
        elif file.labeled_in is not None:
            seen.append(file._replace(state="expired", compaction=None))
    outside = [file for file in changes.staying if file.gone or file.path not in named]
    notes = changes.notes + earlier.name_losses(outside)
    n_others = sum(file.n_rows or 0 for file in seen if file.state == "expired")
    if n_others and set(earlier.model.features).isdisjoint(job.source.features):
        raise InputError(
            f"{earlier.folder} holds the labels of rows that this input lacks, and a model of "
            "other features cannot take them over. Use another -o, or move labels/ away."
        )
    if n_others:
        notes.append(
            f"labels/ keeps the labels of {n_others:,} earlier rows that this input lacks. To "
            "start afresh without them, use another -o."
        )
    return Inventory(seen, notes, changes.thinned)


def _identities(
    job: Job, files: Sequence[FoundFile], labels: EarlierLabels, folder: Path, held_bytes: int
) -> Identities:
    def open_files(others: Sequence[FoundFile]) -> InputSource:
        same = Settings({**job.settings.given, "columns": job.source.columns})
        return open_source(others, same, folder, match=job.id_reference)

    identities = Identities(files, open_files, labels, job.settings, folder, held_bytes)
    identities.adopt(job.source)
    return identities
