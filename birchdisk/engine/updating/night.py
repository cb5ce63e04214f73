"""Planning an update, before anything changes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from birchdisk.engine.job import Job, open_source, opening_bytes, plan_job, seen_files
from birchdisk.engine.plan import LEAST_BYTES, Workload, limit_of
from birchdisk.engine.updating.content import ContentSearch
from birchdisk.engine.updating.labels import EarlierLabels
from birchdisk.engine.updating.recognition import Recognition, recognize
from birchdisk.engine.updating.replacement import Replacement, find_replacements, has_same_rows
from birchdisk.engine.updating.schedule import (
    RECENT_PARTITIONS,
    RowsGoneError,
    Schedule,
    make_schedule,
)
from birchdisk.errors import NoRowsError
from birchdisk.model.model import Model
from birchdisk.model.seen import BASE, SeenFile, as_seen, with_checksums
from birchdisk.options.settings import Settings
from birchdisk.phases.density import wanted_entries
from birchdisk.storage.filesystem import locations
from birchdisk.storage.inputs import FoundFile, TableSource, find_files
from birchdisk.text import GIB, MIB, name_list

# A partition's own summary has at least these entries, and as many for each cluster. The
# summaries of a short window share a usual tree's worth.
_LEAST_ENTRIES, _ENTRIES_PER_CLUSTER, _USUAL_ENTRIES = 256, 8, 4096
_MOST_BYTES_APART = 16 * MIB  # without a window, for all the recent partitions' summaries
_MOST_CHECKSUM_BYTES = GIB  # about a second


@dataclass(frozen=True)
class Night:
    job: Job  # its source has every file that is read
    schedule: Schedule
    new: frozenset[str]  # the files whose rows are this update's own
    removed: list[SeenFile]  # whose rows leave the model and the labels
    unlabeled: frozenset[str]  # seen files whose labels are made again
    number: int  # of this update, and of its part of the labels
    fade: float  # what is left of the old weight
    entries_apart: int | None  # the most in a partition's own summary
    changes_model: bool
    notes: list[str]


def plan_night(
    model: Model,
    files: Sequence[FoundFile],
    settings: Settings,
    earlier: EarlierLabels,
    work_folder: Path,
    remote: bool,
) -> Night:
    # A model of a Python object lists no file, yet holds rows that cannot be read again.
    seen = model.seen or (SeenFile("the first run's input", 0, 0, "", gone=True),)
    number = 1 + max(max(file.arrival[0], file.labeled_in or 0) for file in seen)
    found = recognize(files, list(map(earlier.applied_to, seen)))
    source = _open(found.new, files[-1:], model, settings, work_folder)
    new = _described(found, source, number)
    window, entries_apart = settings.clustering.window, _entries_apart(model, settings)
    entry_bytes = 8 * (model.preparation.width + 2)
    n_apart = _MOST_BYTES_APART // (entries_apart * entry_bytes) if entries_apart else 0

    def search(seen: Sequence[SeenFile]) -> ContentSearch:
        # The blocks and their hashes take the room that a compiler will need later.
        room_bytes = opening_bytes(settings) - LEAST_BYTES // 4 - 2 * model.n_bytes
        return ContentSearch(source, seen, room_bytes, Path(settings.run.spill_dir or work_folder))

    def scheduled(changes: _Changes) -> Schedule:
        n_recent = min(n_apart, RECENT_PARTITIONS)
        return make_schedule(*changes.files, window, n_recent, is_readable)

    is_readable, decay = _readability(files), settings.clustering.decay
    replacements = find_replacements(files, found, new, search)
    # A flat folder's window counts files, so a compaction must not make one of many.
    merges = [r for r in replacements if window and not found.seen[min(r.old)].partition]
    try:
        changes = _Changes(found, new, replacements, decay, merges, search)
        schedule = scheduled(changes)
    except RowsGoneError:
        kept = [one for one in replacements if one not in merges]
        changes = _Changes(found, new, replacements, decay, kept, search)
        schedule = scheduled(changes)

    _, removed, taken = changes.files
    own = frozenset(file.path for file in taken if file.state != "duplicate")
    changes_model = bool(removed or schedule.readings or schedule.stale)
    changes_model |= any(file.n_rows for file in taken) or window != model.settings.get("window", 0)
    unlabeled = frozenset(
        file.path
        for file in (schedule.seen if settings.clustering.refine and changes_model else ())
        if file.labeled_in is None and file.state != "duplicate" and file.n_rows != 0
        if file.path not in own and is_readable(file)
    )
    again = unlabeled.union(*(reading.paths for reading in schedule.readings)) - own
    if again:
        listed = {file.path: file for file in files}
        unlisted = sorted(again - listed.keys())
        others = find_files(unlisted, opening_bytes(settings)) if unlisted else []
        wanted = [file for file in files if file.path in again or file.path in own] + others
        source = _open(wanted, (), model, settings, work_folder)

    n_entries = sum(one.n_entries for one in (model.summary, *model.partial_summaries.values()))
    n_rows = source.n_rows + model.summary.n_rows
    work = Workload(source.n_rows + n_entries, n_rows, limit=limit_of(settings), remote=remote)
    # The new partial summaries, twice while the model is saved; the summaries being merged; and
    # the new rows' own, with the copy from which drift is found.
    n_new = len({reading.held_in for reading in schedule.readings} - {BASE})
    largest = min(max(model.summary.n_entries, _USUAL_ENTRIES), work.n_to_summarize)
    n_new_entries = min(n_new * (entries_apart or largest), work.n_to_summarize)
    work.process_bytes += (2 * n_new_entries + 4 * largest) * entry_bytes
    job = plan_job("update", settings, source, work, model, id_reference=model)
    job = replace(job, changes=repr((schedule.readings, removed, sorted(unlabeled))))
    if found.copies:
        changes.notes.append(f"Left out as copies of other files: {name_list(found.copies, 3)}.")
    return Night(
        job, schedule, own, removed, unlabeled, number, changes.fade, entries_apart,
        changes_model, changes.notes,
    )  # fmt: skip


class _Changes:
    """The seen files that stay, those that are removed, and the new ones, after the replacements.

    Those of `sparable` that only move rows between files leave the summaries and labels alone.
    """

    def __init__(
        self,
        found: Recognition,
        new: Sequence[SeenFile],
        replacements: Sequence[Replacement],
        decay: float,
        sparable: Sequence[Replacement],
        search: Callable[[Sequence[SeenFile]], ContentSearch],
    ) -> None:
        staying, taken = dict(found.seen), {file.path: file for file in new}
        replacing = {path for one in replacements for path in one.new}
        adds_rows = any(file.n_rows and file.path not in replacing for file in new)
        self.fade = 1 - decay * adds_rows
        self.notes: list[str] = []
        staying = {n: old._replace(fade=old.fade * self.fade) for n, old in staying.items()}
        content = search([staying[n] for one in sparable for n in one.old]) if sparable else None
        removed = []
        for one in replacements:
            olds, news = [staying[n] for n in sorted(one.old)], [taken[p] for p in sorted(one.new)]
            names = name_list(list(dict.fromkeys(o.partition or o.path for o in olds)), 3)
            counted = [old for old in olds if old.state != "duplicate"]
            if content and one in sparable and has_same_rows(olds, news, content):
                first = min(one.old)
                staying |= {old.number: old._replace(compaction=first) for old in counted}
                taken |= {f.path: f._replace(state="duplicate", compaction=first) for f in news}
                self.notes.append(
                    f"The rows of {names} are in other files now, and stay as they are."
                )
                continue
            n_rows = sum(old.n_rows or 1 for old in counted)
            fade = sum(old.fade * (old.n_rows or 1) for old in counted) / n_rows if n_rows else 1.0
            arrival = max(list(old.arrival) for old in olds)
            taken |= {file.path: file._replace(fade=fade, arrival=arrival) for file in news}
            removed += counted
            for old in olds:
                staying[old.number] = old._replace(
                    state="duplicate", compaction=None, labeled_in=None, held_in=BASE
                )
            self.notes.append(f"The rows of {names} were {'replaced' if news else 'removed'}.")
        # A duplicate is listed only so that it is not taken for new.
        listed = [old for old in staying.values() if not (old.gone and old.state == "duplicate")]
        self.files = listed, removed, list(taken.values())


def _open(
    files: Sequence[FoundFile],
    examples: Sequence[FoundFile],
    model: Model,
    settings: Settings,
    work_folder: Path,
) -> TableSource:
    """With no rows in `files`, `examples` still give the columns of the empty labels file."""
    for candidates in (files, [file for file in examples if file.n_bytes]):
        try:
            if candidates:
                source = open_source(candidates, settings, work_folder, model)
                return source if candidates is files else source.without_rows()
        except NoRowsError:
            continue
    return TableSource.of_no_files(model.features, model.settings["columns"])


def _described(found: Recognition, source: TableSource, update: int) -> list[SeenFile]:
    files = seen_files(source) or [as_seen(file)._replace(n_rows=0) for file in found.new]
    is_local = not any(locations.is_url(file.path) for file in files)
    files = with_checksums(files, _MOST_CHECKSUM_BYTES) if is_local else with_checksums(files)
    return [
        file._replace(number=number, arrival=[update, file.modified_ns])
        for number, file in enumerate(files, max(found.seen) + 1)
    ]


def _readability(files: Sequence[FoundFile]) -> Callable[[SeenFile], bool]:
    """Whether a seen file is still what it was. It need not be among the input's `files`."""
    named, look_up = {file.path for file in files}, cache(locations.look_up)

    def is_readable(file: SeenFile) -> bool:
        if file.gone or file.path in named:
            return not file.gone
        now = look_up(file.path)
        return bool(now and (now.n_bytes, now.modified_ns) == (file.n_bytes, file.modified_ns))

    return is_readable


def _entries_apart(model: Model, settings: Settings) -> int | None:
    """None where condensing a summary would break the user's limit on a cluster's width."""
    if limit_of(settings):
        return None
    if settings.clustering.method == "density":  # a shape takes many entries to draw
        n_rows, width = model.summary.n_rows, model.preparation.width
        return wanted_entries(settings.clustering, n_rows, width) // 2
    asked, window = settings.clustering.n_clusters, settings.clustering.window
    k = asked if isinstance(asked, int) else model.n_clusters
    return max(_LEAST_ENTRIES, _ENTRIES_PER_CLUSTER * k, _USUAL_ENTRIES // window if window else 0)
