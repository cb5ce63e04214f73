"""Planning an update, before anything changes."""

from collections.abc import Callable, Collection, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from birchdisk.engine.job import Job, plan_job
from birchdisk.engine.opening import open_source
from birchdisk.engine.plan import OBJECT_STORAGE_BYTES, Workload, limit_of
from birchdisk.errors import BudgetError, InputError, NoRowsError
from birchdisk.methods import method_for
from birchdisk.model.model import Model
from birchdisk.model.seen import SeenFile
from birchdisk.nightly.changes import Changes, find_changes
from birchdisk.nightly.earlier import EarlierResult
from birchdisk.nightly.identities import Identities
from birchdisk.nightly.recognition import is_unchanged, recognize
from birchdisk.nightly.schedule import Schedule, make_schedule
from birchdisk.options.settings import Settings
from birchdisk.read import FoundFile, InputSource, empty_source
from birchdisk.text import MIB, name_list

# A partition's own summary has at least these entries, and as many for each cluster. The
# summaries of a short window share a usual tree's worth.
_MIN_ENTRIES, _ENTRIES_PER_CLUSTER, _USUAL_ENTRIES = 256, 8, 4096
_MAX_SUMMARY_BYTES = 16 * MIB  # unless that leaves under two entries for each cluster


@dataclass(frozen=True)
class UpdatePlan:
    job: Job  # its source has every file that is read
    earlier: EarlierResult
    schedule: Schedule
    new: frozenset[str]  # the files whose rows are this update's own
    relabeled: frozenset[str]  # seen files whose labels are made again
    changes: Changes
    partition_entries: int | None  # the most in a partition's own summary
    changes_model: bool
    changes_labels: bool
    n_scans: int  # that planning took
    notes: list[str]
    # Plans to label those of these files, by their numbers, that stay and are not `relabeled`.
    relabeling: Callable[[Collection[int]], Job | None]
    may_add: bool = True  # clusters, unless this update was given a -k of its own

    @property
    def number(self) -> int:
        """Of this update, and of the parts that it writes."""
        return self.earlier.next_number


def plan_update(
    earlier: EarlierResult,
    files: Sequence[FoundFile],
    settings: Settings,
    work_folder: Path,
    remote: bool,
    held: Collection[str] = (),
) -> UpdatePlan:
    """Plan to take in all of the new `files` but those at the `held` paths."""
    model, window, number = earlier.model, settings.clustering.window, earlier.next_number
    # While files are held, a seen one may have been rewritten or moved, and still be listed.
    named = set() if held else {file.path for file in files}

    def open_files(chosen: Sequence[FoundFile]) -> InputSource:
        return open_source(chosen, settings, work_folder, model)

    @cache
    def is_readable(file: SeenFile) -> bool:
        """A seen file need not be among the input's."""
        return not file.gone and (file.path in named or is_unchanged(file))

    def may_return(file: SeenFile) -> bool:
        """Rows that a refit left out return only if named, unlike those outside a window."""
        return is_readable(file) and (file.path in named or bool(model.settings.get("window")))

    held_bytes = model.n_bytes + OBJECT_STORAGE_BYTES * remote
    identities = Identities(files, open_files, earlier.labels, settings, work_folder, held_bytes)
    with closing(identities):
        found = recognize(files, earlier.seen, settings, identities, number)
        changes = find_changes(files, earlier.seen, found, settings, identities, held)
    order = settings.clustering.order
    schedule = make_schedule(
        changes, window, order, number, is_readable, may_return, earlier.summary
    )
    new = frozenset(file.path for file in changes.taken)
    changes_model = bool(changes.removed or schedule.readings or schedule.merges_anew)
    changes_model |= any(file.n_rows for file in changes.taken)
    changes_model |= window != model.settings.get("window", 0)

    seen = [file for file in changes.staying if file.has_rows]
    notes = changes.notes + earlier.name_losses(file for file in seen if not is_readable(file))
    seen = list(filter(is_readable, seen)) if settings.clustering.refine else []
    # A retry of an update must change nothing, so labels that are merely dated wait for new rows.
    follows_update = not earlier.report or earlier.report["command"] == "update"
    waiting = {file.number for file in earlier.seen if file.is_stale and follows_update}
    are_due = any(f.labeled_in is None or (f.is_stale and f.number not in waiting) for f in seen)
    changes_labels = changes_model or bool(earlier.report and (are_due or earlier.needs_mending))
    relabeled = frozenset(
        file.path for file in seen if changes_labels and (file.is_stale or not file.has_row_hashes)
    )
    if late := [
        file.path for file in schedule.seen if file.path in new and file.state == "expired"
    ]:
        notes.append(
            f"By their names, {name_list(late, 3)} are older than the --window, so their rows "
            "get labels but are not in the model."
        )
    if held:
        notes.append(f"The gate held back {name_list(sorted(held), 3)}.")
    if schedule.lost:
        notes.append(
            f"The summary of {name_list([file.path for file in schedule.lost], 3)} in summaries/ "
            "is lost or damaged, so rows are now subtracted from the model's whole summary."
        )

    paths = new.union(*(reading.paths for reading in schedule.readings))
    try:
        source = identities.source_of(sorted(paths | relabeled))
    except InputError as error:  # such as for a column that is kept now, and that old files lack
        needed = {file.path for file in seen if file.labeled_in is None}
        if isinstance(error, BudgetError) or relabeled <= needed:
            raise
        source = identities.source_of(sorted(paths | (relabeled := relabeled & needed)))
        notes.append(f"Earlier files keep the labels that they have: {error}")
    if relabeled:
        notes.append(f"labels/ has new labels for {name_list(sorted(relabeled), 3)}.")
    if source is None:
        source = empty_source(model.features, model.settings["columns"])
        with suppress(NoRowsError):  # any file gives the columns of the empty labels
            if examples := [file for file in files[-1:] if file.n_bytes]:
                source = open_files(examples).without_rows()
    partition_entries = _partition_entries(model, settings)

    def job_for(source: InputSource, n_readings: int) -> Job:
        work = _workload(model, source, settings, n_readings, partition_entries, remote)
        return plan_job("update", settings, source, work, model, id_reference=model)

    def relabeling(numbers: Collection[int]) -> Job | None:
        paths = {file.path for file in seen if file.number in numbers} - relabeled
        source = identities.source_of(sorted(paths)) if paths else None
        return job_for(source, 0) if source else None

    job = job_for(source, len(schedule.readings))
    job = replace(job, changes=repr((schedule.readings, changes.removed, sorted(relabeled))))
    return UpdatePlan(
        job, earlier, schedule, new, relabeled, changes, partition_entries, changes_model,
        changes_labels, int(identities.has_scanned), notes, relabeling,
    )  # fmt: skip


def _workload(
    model: Model,
    source: InputSource,
    settings: Settings,
    n_readings: int,
    partition_entries: int | None,
    remote: bool,
) -> Workload:
    n_entries = sum(one.n_entries for one in (model.summary, *model.partial_summaries.values()))
    n_entries += sum(one.n_entries + one.n_outliers for one in model.stored_summaries.values())
    n_rows = source.n_rows + model.summary.n_rows
    work = Workload(source.n_rows + n_entries, n_rows, limit=limit_of(settings), remote=remote)
    # A window's partial summaries, twice while the model is saved; the summaries being merged; and
    # the new rows' own, with the copy from which drift is found.
    largest = min(max(model.summary.n_entries, _USUAL_ENTRIES), work.n_to_summarize)
    n_held = n_readings + min(len(model.stored_summaries), settings.clustering.window)
    n_held_entries = 0
    if settings.clustering.window:
        n_held_entries = min(n_held * (partition_entries or largest), work.n_to_summarize)
    work.process_bytes += (2 * n_held_entries + 4 * largest) * 8 * (model.preparation.width + 2)
    return work


def _partition_entries(model: Model, settings: Settings) -> int | None:
    """None where condensing a summary would break the user's limit on a cluster's width."""
    if limit_of(settings):
        return None
    width = model.preparation.width
    needs = method_for(settings.clustering, width).needs(model.summary.n_rows, 0)
    if needs.labels_by_entries:  # a shape takes many entries to draw
        return needs.useful_entries // 2
    asked, window = settings.clustering.n_clusters, settings.clustering.window
    k = asked if isinstance(asked, int) else model.n_clusters
    for_clusters = max(min(_ENTRIES_PER_CLUSTER * k, _MAX_SUMMARY_BYTES // (8 * width)), 2 * k)
    return max(_MIN_ENTRIES, for_clusters, _USUAL_ENTRIES // window if window else 0)
