"""What has happened to the rows since the last update: the laws of docs/nightly.md."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from birchdisk.engine.updating.copies import copies_note, find_copies
from birchdisk.engine.updating.identities import Identities
from birchdisk.engine.updating.recognition import Recognition, grouped, is_unchanged, recognize
from birchdisk.engine.updating.returns import Returns, find_returns, have_same_rows
from birchdisk.errors import InputError
from birchdisk.model.seen import SeenFile, partition_name
from birchdisk.options.settings import Settings
from birchdisk.storage.inputs import FoundFile
from birchdisk.storage.inputs.finding.folders import real_path
from birchdisk.text import name_list


class Changes(NamedTuple):
    staying: list[SeenFile]  # with the copies
    removed: list[SeenFile]  # whose rows leave the model and the labels
    taken: list[SeenFile]  # whose rows join them
    fade: float  # what --decay leaves of the earlier weight; the files' own fades include it
    notes: list[str]


class _Replacement(NamedTuple):
    """Numbers of files. There is no new one if the rows were deleted."""

    old: frozenset[int]
    new: frozenset[int]


def find_changes(
    files: Sequence[FoundFile],
    seen: Sequence[SeenFile],
    settings: Settings,
    identities: Identities,
    update: int,
) -> Changes:
    """Raises InputError where the input could mean two things."""
    options = settings.clustering
    found = recognize(files, seen, identities, update, bool(options.window))
    found.seen |= {n: found.seen[n]._replace(gone=True) for n in found.superseded}
    named, folders = {file.path for file in files}, {file.folder for file in found.new}
    present = [old for old in found.seen.values() if old.has_rows and not old.gone]
    beside = (old for old in present if old.folder in folders)
    beside = (old for old in beside if old.path in named or is_unchanged(old))
    copies = find_copies(list(beside), found.new, identities)
    copied = {file.number for file in copies}
    new = {file.number: file for file in found.new if file.number not in copied}

    # Writers name the first file of every partition alike, so late rows may take an expired name.
    expired = {n for n in found.rewritten.keys() - found.vanished if found.seen[n].partition}
    settled = found.rewritten.keys() - expired | found.superseded
    gone = [old for old in found.seen.values() if old.gone and old.has_rows]
    # A flat folder's window counts files, so there it matters where superseded rows have moved.
    counted = {old.number for old in gone if options.window and not old.partition}
    sought = [old for old in gone if old.number not in settled - counted]
    # The rows of a table are what its log says, so a compacted file cannot lose them to another.
    sought = [old for old in sought if not (old.table and old.is_compacted)]
    present = [old for old in present if old.number not in copied]
    key = settings.input.key
    returns = find_returns(sought, found.vanished, present, [*new.values()], key, identities)
    for number in expired & returns.uncorrected:
        del found.rewritten[number]
    moves = _joined(_pairs(returns.places.items()))
    spared = [
        one
        for one in moves
        if one.old <= counted and _is_mere_compaction(one, found.seen, new, identities)
    ]
    for one in spared:
        found.seen |= {n: found.seen[n]._replace(compaction=min(one.new)) for n in one.old}
        found.seen |= {n: new.pop(n).as_copy(compaction=min(one.new)) for n in one.new}
        found.superseded -= one.old

    replacements = [
        *(one for one in moves if one not in spared),
        *_pairs(
            (old, {n}) for old, n in found.rewritten.items() if not found.seen[old].is_compacted
        ),
        *_by_logs(files, found, new.values()),
        *_taken_over([old for old in copies if old.number in found.seen], new.values()),
    ]
    replacements += _unexplained(found, new.values(), replacements, returns, options.deleted)
    notes = [copies_note(copies)] if copies else []
    if spared:
        names = _names(found.seen[number] for one in spared for number in one.old)
        notes.append(f"The rows of {names} are in other files now, and stay as they are.")
    changes = _applied(found.seen, new, _joined(replacements), options.decay)
    staying = [*changes.staying, *(file.as_copy() for file in copies)]
    return changes._replace(staying=staying, notes=changes.notes + notes)


def _is_mere_compaction(
    one: _Replacement, seen: dict[int, SeenFile], new: dict[int, SeenFile], identities: Identities
) -> bool:
    olds, files = [seen[number] for number in one.old], [new[number] for number in one.new]
    # If retention took one of several such files, it could not be told which rows it held.
    is_traceable = len(files) == 1 or all(file.table for file in files)
    are_labeled = all(old.labeled_in is not None and not old.is_stale for old in olds)
    return is_traceable and are_labeled and have_same_rows(olds, files, identities)


def _by_logs(
    files: Sequence[FoundFile], found: Recognition, new: Iterable[SeenFile]
) -> Iterator[_Replacement]:
    """The superseded files. A Delta table's partition that is not all named waits."""
    unnamed: set[str] = set()
    for table in filter(None, dict.fromkeys(file.table for file in files)):
        named = (file.path for file in files if file.table is table)
        known = {*map(real_path, named), *(real_path(old.path) for old in found.seen.values())}
        unnamed |= {partition_name(f.partition) for p, f in table.files.items() if p not in known}
    successors = grouped((file for file in new if file.table), lambda file: file.partition)
    lost = (found.seen[number] for number in sorted(found.superseded))
    for partition, olds in grouped(lost, lambda old: old.partition).items():
        if partition not in unnamed:
            yield _Replacement(_numbers(olds), _numbers(successors.get(partition, ())))
        elif partition in successors:
            raise InputError(
                f"The Delta table {successors[partition][0].table} has rewritten {olds[0].path}, "
                "and only some of the files that may hold its rows are named. Name the table, or "
                "the partition."
            )


def _taken_over(olds: Sequence[SeenFile], new: Iterable[SeenFile]) -> Iterator[_Replacement]:
    """Seen files that are copies now, since new files beside them have their rows and more."""
    beside = grouped(new, lambda file: file.folder)
    for folder, files in grouped(olds, lambda old: old.folder).items():
        yield _Replacement(_numbers(files), _numbers(beside.get(folder, ())))


def _unexplained(
    found: Recognition,
    new: Iterable[SeenFile],
    replacements: Sequence[_Replacement],
    returns: Returns,
    deleted: str | None,
) -> list[_Replacement]:
    """Those of the other gone files whose rows leave. The rest stay, as retention."""
    replaced = {number for one in replacements for number in one.old}
    explained = {number for one in replacements for number in one.new}
    gained, leaving = grouped(new, lambda file: file.folder), []
    for folder, olds in grouped(found.seen.values(), lambda old: old.folder).items():
        lost = [old for old in olds if old.gone and old.has_rows and not old.is_compacted]
        lost = [old for old in lost if old.number not in replaced | found.superseded]
        vanished = [old for old in lost if old.number in found.vanished]
        doubts = {old.number: returns.doubts.get(old.number) for old in lost}
        files = gained.get(folder, []) if olds[0].partition else []
        unrelated = [file for file in files if file.n_rows and file.number not in explained]
        is_rewritten = files and all(old.gone or not old.has_rows for old in olds)
        is_rewritten = is_rewritten and not found.vanished.isdisjoint(_numbers(olds))
        if unrelated and not is_rewritten:
            cause = f"its partition has gained {name_list([f.path for f in unrelated], 3)}"
            doubts = {
                n: why or (None if n in returns.uncorrected else cause) for n, why in doubts.items()
            }
        in_doubt = [old for old in lost if doubts[old.number]]
        if deleted == "drop":
            numbers = _numbers([*vanished, *in_doubt])
        elif deleted == "keep":
            continue
        elif is_rewritten:
            numbers = _numbers(vanished)
        elif in_doubt:
            raise InputError(
                f"It cannot be told whether the rows of {name_list([f.path for f in in_doubt], 3)} "
                "have expired or were replaced: the file has gone, and "
                f"{doubts[in_doubt[0].number]}. Name the columns that identify a row with --key, "
                "or give --deleted keep if such rows stay, or --deleted drop if they go."
            )
        else:
            continue
        if numbers:
            leaving.append(_Replacement(numbers, _numbers(files if is_rewritten else unrelated)))
    return leaving


def _applied(
    seen: dict[int, SeenFile],
    new: dict[int, SeenFile],
    replacements: Sequence[_Replacement],
    decay: float,
) -> Changes:
    """A replacement takes over the decay and the age of the rows that it replaces."""
    replacing = {number for one in replacements for number in one.new}
    fade = 1 - decay * any(file.n_rows and n not in replacing for n, file in new.items())
    staying = {number: old._replace(fade=old.fade * fade) for number, old in seen.items()}
    taken, removed = dict(new), []
    outcomes: dict[str, list[SeenFile]] = {}
    for one in replacements:
        olds = [staying.pop(number) for number in sorted(one.old)]
        arrival, successors = max(old.arrival for old in olds), one.new & new.keys()
        if olds := [old for old in olds if old.has_rows]:
            sizes = [old.n_rows or 1 for old in olds]
            own_fade = sum(old.fade * n for old, n in zip(olds, sizes, strict=True)) / sum(sizes)
            taken |= {n: new[n]._replace(fade=own_fade, arrival=arrival) for n in successors}
            removed += olds
            outcomes.setdefault("replaced" if successors else "removed", []).extend(olds)
    notes = [f"The rows of {_names(olds)} were {what}." for what, olds in outcomes.items()]
    listed = [old for old in staying.values() if old.has_rows or not old.gone]
    return Changes(listed, removed, list(taken.values()), fade, notes)


def _joined(replacements: Iterable[_Replacement]) -> list[_Replacement]:
    """Those that share a file become one."""
    of_file: dict[int, _Replacement] = {}
    for old, new in replacements:
        for other in {of_file[number] for number in old | new if number in of_file}:
            old, new = old | other.old, new | other.new
        of_file |= dict.fromkeys(old | new, _Replacement(old, new))
    return list(dict.fromkeys(of_file.values()))


def _pairs(places: Iterable[tuple[int, set[int]]]) -> Iterator[_Replacement]:
    return (_Replacement(frozenset([old]), frozenset(new)) for old, new in places)


def _numbers(files: Iterable[SeenFile]) -> frozenset[int]:
    return frozenset(file.number for file in files)


def _names(files: Iterable[SeenFile]) -> str:
    return name_list(sorted({file.partition or file.path for file in files}), 3)
