"""What has happened to the rows since the last update, as docs/nightly.md describes it."""

from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from birchdisk.errors import InputError
from birchdisk.filesystem.locations import real_path
from birchdisk.model.seen import SeenFile, partition_name
from birchdisk.nightly.copies import find_copies, repetition_notes, sharing_rows
from birchdisk.nightly.fates import Fate, find_fates
from birchdisk.nightly.identities import Identities
from birchdisk.nightly.recognition import Recognition, grouped, is_unchanged, numbers_of
from birchdisk.nightly.returns import Return, find_returns, have_same_rows
from birchdisk.options.settings import Settings
from birchdisk.read import FoundFile
from birchdisk.scratch.hash_join import RowMask
from birchdisk.text import name_list
from birchdisk.write.labels.row_hashes import Checksums


class Replaced(NamedTuple):
    """What a new file, with any others, takes the place of."""

    files: tuple[int, ...]
    added: float  # the share of the new rows beyond as many as those had; 1 if there are none


class Changes(NamedTuple):
    staying: list[SeenFile]  # with the copies
    removed: list[SeenFile]  # whose rows leave the model and the labels
    taken: list[SeenFile]  # whose rows join them
    # The rows that stay, of gone files that lose only some. These are both staying and removed.
    thinned: dict[int, RowMask]
    fade: float  # what --decay leaves of the earlier weight; the files' own fades include it
    notes: list[str]
    replaced: dict[int, Replaced]  # by the number of a taken file


class _Replacement(NamedTuple):
    """Numbers of files. There is no new one if the rows were deleted."""

    old: frozenset[int]
    new: frozenset[int]


def find_changes(
    files: Sequence[FoundFile],
    seen: Sequence[SeenFile],
    found: Recognition,
    settings: Settings,
    identities: Identities,
    held: Container[str] = (),
) -> Changes:
    """Raises InputError where the input could mean two things.

    The new files at the `held` paths are not taken in, and what they would replace stays as it is.
    """
    options = settings.clustering
    copies = find_copies(_still_beside_new(files, found), found.new, identities)
    copied = numbers_of(copies)
    new = {file.number: file for file in found.new if file.number not in copied}
    returns = _returns(found, copied, settings, identities)
    backs = {number: back.files for number, back in returns.items() if back.is_back}
    compactions = _mere_compactions(found, backs, new, identities) if options.window else []
    olds, spared = dict(found.seen), {number for one in compactions for number in one.old}
    for one in compactions:
        olds |= {n: olds[n]._replace(compaction=min(one.new)) for n in one.old}
        olds |= {n: new.pop(n).as_copy(compaction=min(one.new)) for n in one.new}

    # Where a name or a log says that rows are outdated, there is nothing to judge.
    outdated = (found.rewritten.keys() | found.superseded) - spared
    replacements = [
        *_pairs((n, backs[n]) for n in outdated & backs.keys()),
        *_pairs((n, [found.rewritten[n]]) for n in outdated & found.rewritten.keys()),
        *_by_logs(files, olds, found.superseded - spared, new.values()),
        *_taken_over([old for old in copies if old.number in olds], new.values()),
    ]
    explained = set[int]().union(*(one.new for one in replacements), *backs.values())
    gone = [old for old in found.gone if old.number not in outdated | spared]
    gone = [old for old in gone if not old.is_compacted or old.number in backs]
    arrived = [file for file in new.values() if file.number not in found.former_copies]
    fates = find_fates(gone, found, arrived, explained, returns, options.deleted)
    replacements += _pairs((old.number, back.files) for old, back in fates[Fate.REPLACED].items())
    thinned = {}
    for old, back in fates[Fate.THINNED].items():
        if (mask := identities.absent_from(old, back.holders, back.hashed)).true_count:
            thinned[old.number] = mask
        else:
            replacements += _pairs([(old.number, back.files)])

    # A copy stays one for as long as the rows that it repeats stay, even if their file has gone.
    leaving = [olds[number] for one in replacements for number in one.old]
    former = [file for file in new.values() if file.number in found.former_copies]
    if needed := numbers_of(sharing_rows(former, leaving, identities)):
        # Those count from now on, as any new file does, and may hold rows of other gone files.
        found = replace(found, former_copies=found.former_copies - needed)
        return find_changes(files, seen, found, settings, identities, held)
    copies += [new.pop(file.number) for file in former]

    if waiting := numbers_of(file for file in new.values() if file.path in held):
        partial = _pairs((old.number, back.files) for old, back in fates[Fate.THINNED].items())
        waiting = _tied_to(waiting, [*replacements, *partial], seen, found.new)
        withheld = [new.pop(number) for number in waiting & new.keys()]
        waiting |= numbers_of(sharing_rows(copies, withheld, identities)) - olds.keys()
        olds = {n: file for n, file in olds.items() if n not in waiting}
        olds |= {old.number: old for old in seen if old.number in waiting}
        replacements = [one for one in replacements if not one.old & waiting]
        thinned = {number: mask for number, mask in thinned.items() if number not in waiting}
        copies = [file for file in copies if file.number not in waiting]

    changes = _applied(olds, new, _joined(replacements), thinned, options.decay)
    present = [old for old in changes.staying if old.has_rows and not old.gone]
    notes = changes.notes + found.notes
    notes += repetition_notes(copies, present, changes.taken, identities)
    notes += _doubt_notes(fates[Fate.RETAINED], found)
    if spared:
        names = _names(olds[number] for number in spared)
        notes.append(f"The rows of {names} are in other files now, and stay as they are.")
    staying = [*changes.staying, *(file.as_copy() for file in copies)]
    return changes._replace(staying=staying, notes=notes)


def _doubt_notes(retained: dict[SeenFile, Return], found: Recognition) -> list[str]:
    return [
        f"--deleted keep keeps the rows of {old.path}, though {back.doubt}."
        for old, back in retained.items()
        if back.doubt and (old.number in found.vanished or not back.is_comparable)
    ][:3]


def _tied_to(
    numbers: frozenset[int],
    replacements: Iterable[_Replacement],
    seen: Sequence[SeenFile],
    new: Sequence[SeenFile],
) -> frozenset[int]:
    """These new files, with all the files, seen or new, that can only change together with them."""
    ties, new_numbers = list(replacements), {file.path: file.number for file in new}
    compacted = (old for old in seen if old.compaction is not None)
    for olds in grouped(compacted, lambda old: old.compaction).values():
        again = (new_numbers[old.path] for old in olds if old.path in new_numbers)
        ties.append(_Replacement(numbers_of(olds), frozenset(again)))
    return numbers.union(*(one.old | one.new for one in _joined(ties) if one.new & numbers))


def _still_beside_new(files: Sequence[FoundFile], found: Recognition) -> list[SeenFile]:
    """The seen files of which a new one could be a copy."""
    named, folders = {file.path for file in files}, {file.folder for file in found.new}
    beside = (old for old in found.present if old.folder in folders)
    return [old for old in beside if old.path in named or is_unchanged(old)]


def _returns(
    found: Recognition, copied: frozenset[int], settings: Settings, identities: Identities
) -> dict[int, Return]:
    def is_sought(old: SeenFile) -> bool:
        if old.table and old.is_compacted:  # a table's rows are where its log says
            return False
        # A flat folder's window counts files, so there it matters where outdated rows have moved.
        is_outdated = old.number in found.rewritten or old.number in found.superseded
        return not is_outdated or bool(settings.clustering.window and not old.partition)

    sought = list(filter(is_sought, found.gone))
    present = [old for old in found.present if old.number not in copied]
    new = [file for file in found.new if file.number not in copied]
    returns = find_returns(sought, found, present, new, identities)
    if len(arrived := [file for file in new if file.number not in found.former_copies]) < len(new):
        # What was a copy already may stand in for a whole file, but shows nothing about a part.
        whole = {number: back for number, back in returns.items() if back.is_whole}
        rest = [old for old in sought if old.number not in whole]
        return find_returns(rest, found, present, arrived, identities) | whole
    return returns


def _mere_compactions(
    found: Recognition,
    backs: dict[int, frozenset[int]],
    new: dict[int, SeenFile],
    identities: Identities,
) -> list[_Replacement]:
    """Flat files whose rows have only moved. A window goes on counting each of them."""
    moves = _joined(_pairs(backs.items()))
    return [one for one in moves if _is_mere_compaction(one, found.seen, new, identities)]


def _is_mere_compaction(
    one: _Replacement, seen: dict[int, SeenFile], new: dict[int, SeenFile], identities: Identities
) -> bool:
    olds, files = [seen[number] for number in one.old], [new[number] for number in one.new]
    # If retention took one of several such files, it could not be told which rows it held.
    is_traceable = len(files) == 1 or all(file.table for file in files)
    are_labeled = all(old.labeled_in is not None and not old.is_stale for old in olds)
    are_flat = not any(old.partition for old in olds)
    return are_flat and is_traceable and are_labeled and have_same_rows(olds, files, identities)


def _by_logs(
    files: Sequence[FoundFile],
    seen: dict[int, SeenFile],
    superseded: set[int],
    new: Iterable[SeenFile],
) -> Iterator[_Replacement]:
    """Replace the superseded files by the new ones of their partitions.

    If the input leaves out a new file of a Delta partition, their rows may be in that file. So
    they stay until an update names it.
    """
    unnamed: set[str] = set()
    for table in filter(None, dict.fromkeys(file.table for file in files)):
        named = (file.path for file in files if file.table is table)
        known = {*map(real_path, named), *(real_path(old.path) for old in seen.values())}
        unnamed |= {partition_name(f.partition) for p, f in table.files.items() if p not in known}
    successors = grouped((file for file in new if file.table), lambda file: file.partition)
    lost = (seen[number] for number in sorted(superseded))
    for partition, olds in grouped(lost, lambda old: old.partition).items():
        if partition not in unnamed:
            yield _Replacement(numbers_of(olds), numbers_of(successors.get(partition, ())))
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
        yield _Replacement(numbers_of(files), numbers_of(beside.get(folder, ())))


def _applied(
    seen: dict[int, SeenFile],
    new: dict[int, SeenFile],
    replacements: Sequence[_Replacement],
    thinned: dict[int, RowMask],
    decay: float,
) -> Changes:
    """A replacement takes over the decay and the age of the rows that it replaces."""
    replacing = {number for one in replacements for number in one.new}
    adds_rows = any(file.n_rows and n not in replacing for n, file in new.items())
    fade = 1 - decay if adds_rows else 1.0
    staying = {number: old._replace(fade=old.fade * fade) for number, old in seen.items()}
    taken, removed, replaced = dict(new), [], dict[int, Replaced]()
    outcomes: dict[str, list[SeenFile]] = {}
    for one in replacements:
        olds = [staying.pop(number) for number in sorted(one.old)]
        arrival, successors = max(old.arrival for old in olds), one.new & new.keys()
        if olds := [old for old in olds if old.has_rows]:
            sizes = [old.n_rows or 1 for old in olds]
            own_fade = sum(old.fade * n for old, n in zip(olds, sizes, strict=True)) / sum(sizes)
            taken |= {n: new[n]._replace(fade=own_fade, arrival=arrival) for n in successors}
            removed += olds
            n_new = sum(new[number].n_rows or 0 for number in successors)
            added = 1 - sum(sizes) / n_new if n_new > sum(sizes) else 1.0
            replaced |= dict.fromkeys(successors, Replaced(tuple(sorted(one.old)), added))
            outcomes.setdefault("replaced" if successors else "removed", []).extend(olds)
    notes = [f"The rows of {_names(olds)} were {what}." for what, olds in outcomes.items()]
    for number, mask in thinned.items():
        old, n_left = staying.pop(number), mask.true_count
        removed.append(old._replace(fade=old.fade * (1 - n_left / len(mask))))
        still_true = Checksums(ranges=Checksums(*old.checksums).ranges)
        staying[number] = old._replace(n_rows=n_left, checksums=still_true, byte_checksum="")
        notes.append(
            f"Of the {len(mask):,} rows of {old.path}, which has gone, other files replace "
            f"{len(mask) - n_left:,}. The others stay."
        )
    listed = [old for old in staying.values() if old.has_rows or not old.gone]
    return Changes(listed, removed, list(taken.values()), thinned, fade, notes, replaced)


def _joined(replacements: Iterable[_Replacement]) -> list[_Replacement]:
    """Those that share a file become one."""
    of_file: dict[int, _Replacement] = {}
    for old, new in replacements:
        for other in {of_file[number] for number in old | new if number in of_file}:
            old, new = old | other.old, new | other.new
        of_file |= dict.fromkeys(old | new, _Replacement(old, new))
    return list(dict.fromkeys(of_file.values()))


def _pairs(places: Iterable[tuple[int, Iterable[int]]]) -> Iterator[_Replacement]:
    return (_Replacement(frozenset([old]), frozenset(new)) for old, new in places)


def _names(files: Iterable[SeenFile]) -> str:
    return name_list(sorted({file.partition or file.path for file in files}), 3)
