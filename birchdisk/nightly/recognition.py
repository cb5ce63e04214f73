"""Telling which files a model has seen, though they were moved or touched, and which have gone."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import TypeVar

from birchdisk.filesystem import locations
from birchdisk.filesystem.locations import real_path
from birchdisk.model.seen import SeenFile
from birchdisk.model.stored_format import has_byte_checksum
from birchdisk.nightly.identities import NO_FEATURES, Identities
from birchdisk.options.settings import Settings
from birchdisk.read import FoundFile
from birchdisk.read.delta.files import superseded
from birchdisk.read.finding.folders import Folders
from birchdisk.text import MIB, name_list

Key = TypeVar("Key")


@dataclass
class Recognition:
    """Files are named by their numbers. Only this module changes it."""

    seen: dict[int, SeenFile]  # with today's paths
    new: list[SeenFile] = field(default_factory=list)
    rewritten: dict[int, int] = field(default_factory=dict)  # a seen file, and its new self
    vanished: set[int] = field(default_factory=set)  # since the last update
    superseded: set[int] = field(default_factory=set)  # whose rows are known to be outdated
    former_copies: set[int] = field(default_factory=set)  # among the new, but unchanged
    # Gone files that differ from one that stays only in what no hash covers, such as a date.
    lookalikes: set[int] = field(default_factory=set)
    notes: list[str] = field(default_factory=list)

    @cached_property
    def present(self) -> list[SeenFile]:
        return [old for old in self.seen.values() if old.has_rows and not old.gone]

    @property
    def gone(self) -> list[SeenFile]:
        return [old for old in self.seen.values() if old.has_rows and old.gone]


def grouped(files: Iterable[SeenFile], key: Callable[[SeenFile], Key]) -> dict[Key, list[SeenFile]]:
    groups: dict[Key, list[SeenFile]] = {}
    for file in files:
        groups.setdefault(key(file), []).append(file)
    return groups


def numbers_of(files: Iterable[SeenFile]) -> frozenset[int]:
    return frozenset(file.number for file in files)


def is_unchanged(old: SeenFile) -> bool:
    """Whether a seen file is still at its place, with the size and time that it had."""
    now = None if old.gone else locations.look_up(old.path)
    is_same = now and (now.n_bytes, now.modified_ns) == (old.n_bytes, old.modified_ns)
    return bool(is_same) and not _companion_changed(old)


def recognize(
    files: Sequence[FoundFile],
    seen: Sequence[SeenFile],
    settings: Settings,
    identities: Identities,
    update: int,
) -> Recognition:
    """`files` is the whole input, and `update` the number of this update."""
    found = Recognition({old.number: old for old in seen})
    named, folders = {file.path: SeenFile.of(file) for file in files}, Folders()
    matched = set()
    for old in seen:
        now = None if old.gone else named.get(old.path)
        if now and now.stamp == old.stamp and not _companion_changed(old):
            found.seen[old.number] = old._replace(table=now.table)
            matched.add(old.number)
    has_window = bool(settings.clustering.window)
    _reconsider_copies(found, matched, named, _removed_by_logs(files, seen), has_window, folders)

    unmatched = [old for old in found.seen.values() if old.number not in matched]
    known = {old.path for old in found.seen.values() if old.number in matched}
    # An empty object under a new name is an upload that has only begun, or a night with no rows.
    paths = {old.path for old in unmatched if not old.gone}
    others = [f for f in files if f.path not in known and (f.n_bytes or f.path in paths)]
    twins = _moved_untouched(unmatched, [named[file.path] for file in others], folders)
    moved = {file.path for file in twins.values()}
    new = identities.describe([file for file in others if file.path not in moved])
    staying = (old for old in seen if old.number in matched and old.has_rows and not old.table)
    contents = {old.checksums for old in staying if old.checksums}
    found.lookalikes = {old.number for old in unmatched if old.checksums in contents}

    def may_be(old: SeenFile, file: SeenFile) -> bool:
        if file.table:  # its files never change, and the same rows may be appended twice
            return locations.name_of(old.path) == locations.name_of(file.path)
        if old.number in found.lookalikes and old.path != file.path and old.stamp != file.stamp:
            return False
        if old.partition == file.partition:
            return True
        # The same rows in another partition are other rows, unless the file has just moved there.
        has_left = not old.gone and (old.path in named or not _exists(old, folders))
        return has_left and _changed_keys(old, file).isdisjoint(settings.input.key)

    rest = [old for old in unmatched if old.number not in twins]
    equal = _twins(rest, new, identities, may_be)
    if renamed := [
        f"{found.seen[number].path} is now {file.path}"
        for number, file in equal.items()
        if found.seen[number].root_and_names[1] != file.root_and_names[1]
    ]:
        found.notes.append(f"Taken as renamed, since the rows are equal: {name_list(renamed, 3)}.")
    twins |= equal

    roots = {}
    for number, file in twins.items():
        old = found.seen[number]
        # Its labels may have the old partition's values, as kept columns.
        is_stale = any(
            identities.are_stored(old, (NO_FEATURES, k)) for k in _changed_keys(old, file)
        )
        found.seen[number] = old.moved_to(file)._replace(is_stale=old.is_stale or is_stale)
        roots[old.root_and_names[0]] = file.root_and_names[0]
    moved = {file.path for file in twins.values()}
    numbered = enumerate((f for f in new if f.path not in moved), 1 + max(f.number for f in seen))
    found.new = [f._replace(number=n, arrival=(update, f.modified_ns)) for n, f in numbered]

    plain_copies = (old for old in seen if old.state == "copy" and old.compaction is None)
    copies = set(map(_name_and_stamp, plain_copies))
    found.former_copies = {file.number for file in found.new if _name_and_stamp(file) in copies}

    new_numbers = {file.path: file.number for file in found.new}
    for old in (old for old in unmatched if old.number not in twins):
        root, names = old.root_and_names
        old = old.at(locations.join(roots[root], names)) if root in roots else old
        if old.path in new_numbers and not old.gone:  # or else its name is merely used again
            found.rewritten[old.number] = new_numbers[old.path]
        if not old.gone and (old.path in named or not _exists(old, folders)):
            found.vanished.add(old.number)
        found.seen[old.number] = old._replace(gone=old.gone or old.number in found.vanished)
    found.superseded |= _removed_by_logs(files, found.seen.values())
    found.superseded -= twins.keys()
    found.seen |= {number: found.seen[number]._replace(gone=True) for number in found.superseded}
    return found


def _name_and_stamp(file: SeenFile) -> object:
    """What stays the same when a file's whole table is moved."""
    return locations.name_of(file.path), file.partition, file.stamp


def _changed_keys(old: SeenFile, file: SeenFile) -> set[str]:
    """The partition columns in which the two differ."""
    pairs = {*old.partition.split("/")} ^ {*file.partition.split("/")}
    return {pair.partition("=")[0] for pair in pairs if pair}


def _removed_by_logs(files: Sequence[FoundFile], seen: Iterable[SeenFile]) -> set[int]:
    """The seen files that Delta tables no longer list. They stay on disk until a vacuum."""
    seen, removed = [old for old in seen if not old.is_compacted], set[int]()
    for table in filter(None, dict.fromkeys(file.table for file in files)):
        paths, root = superseded(table, [old.path for old in seen]), real_path(table.root)
        # Those of a shallow clone lie in another table, so only the ledger says whose they were.
        own = (old for old in seen if old.table == root)
        removed.update(old.number for old in own if real_path(old.path) not in table.files)
        removed.update(old.number for old in seen if old.path in paths)
    return removed


def _reconsider_copies(
    found: Recognition,
    matched: set[int],
    named: dict[str, SeenFile],
    removed: set[int],
    has_window: bool,
    folders: Folders,
) -> None:
    """Forget the copies whose originals may have changed, so that they are judged as new files."""
    seen = list(found.seen.values())
    changed = {f.folder for f in seen if f.has_rows and not f.gone and f.number not in matched}
    originals = grouped((f for f in seen if f.is_compacted), lambda file: file.compaction)
    copies = grouped((f for f in seen if f.state == "copy"), lambda file: file.compaction)
    for compaction, files in copies.items():
        forgotten = [f for f in files if f.number not in matched or f.folder in changed]
        if olds := originals.get(compaction):
            unmatched = [file for file in files if file.number not in matched]
            is_outdated = any(file.path in named or file.number in removed for file in unmatched)
            is_wanted = has_window and not any(old.is_stale for old in olds)
            if is_outdated or not (unmatched or is_wanted):
                forgotten = files
                found.superseded.update(old.number for old in olds)
            elif forgotten := [file for file in unmatched if not _exists(file, folders)]:
                found.vanished.update(old.number for old in olds)
            if len(forgotten) == len(files):
                found.seen |= {old.number: old._replace(compaction=None) for old in olds}
        for file in forgotten:
            del found.seen[file.number]


def _moved_untouched(
    olds: Sequence[SeenFile], new: Sequence[SeenFile], folders: Folders
) -> dict[int, SeenFile]:
    """The seen files whose folder has moved, each with the file of its name, size and time."""
    alike = grouped(new, _name_and_stamp)
    return {
        old.number: files.pop()
        for old in olds
        if (files := alike.get(_name_and_stamp(old)))
        and not (old.companions or old.gone or _exists(old, folders))
    }


def _twins(
    olds: Sequence[SeenFile],
    new: Sequence[SeenFile],
    identities: Identities,
    may_be: Callable[[SeenFile, SeenFile], bool],
) -> dict[int, SeenFile]:
    """The seen files that have the very content of a new one, by a checksum of all of it."""
    filled = [file for file in new if file.n_rows]
    empty = {file.path: file for file in new if not file.n_rows}
    pairs = [(old, empty[old.path]) for old in olds if old.n_rows == 0 and old.path in empty]
    alike = grouped(
        olds, lambda old: old.hashed if filled and old.has_checksums_like(filled[0]) else ()
    )
    for hashed, members in alike.items():
        if not hashed:
            by_size = grouped(members, lambda old: old.n_bytes)
            for file in filled:
                # Many files may be of one size, so those that have its name are tried first.
                name, sized = locations.name_of(file.path), by_size.get(file.n_bytes, [])
                tried = sorted(sized, key=lambda old: not old.path.endswith(name))
                same = (old for old in tried if may_be(old, file) and _have_same_bytes(old, file))
                pairs += [(old, file) for old in islice(same, 1)]
            continue
        by_rows = grouped(members, lambda old: old.n_rows)
        files = [f for f in filled if any(may_be(old, f) for old in by_rows.get(f.n_rows, ()))]
        files = identities.near(files, members, hashed)
        by_checksums = grouped(members, lambda old: old.checksums[:2])
        for file, checksums in zip(files, identities.checksums(files, hashed), strict=True):
            pairs += [(f, file) for f in by_checksums.get(checksums[:2], ()) if may_be(f, file)]

    def preference(pair: tuple[SeenFile, SeenFile]) -> tuple[bool, ...]:
        old, file = pair
        return old.path != file.path, old.gone, old.partition != file.partition

    twins, taken = {}, set()
    for old, file in sorted(pairs, key=preference):
        if old.number not in twins and file.path not in taken:
            twins[old.number] = file
            taken.add(file.path)
    return twins


def _have_same_bytes(old: SeenFile, file: SeenFile) -> bool:
    """For a seen file without checksums of today's features: of an earlier format, or refit."""
    if old.companions or old.deletion_vector != file.deletion_vector:
        return False
    if old.byte_checksum:
        return has_byte_checksum(file.path, old.byte_checksum)
    if not is_unchanged(old):  # it has gone, and may have been restored
        return _name_and_stamp(old) == _name_and_stamp(file)
    with locations.open_binary(old.path) as first, locations.open_binary(file.path) as second:
        while (piece := first.read(MIB)) == second.read(MIB):
            if not piece:
                return True
    return False


def _exists(file: SeenFile, folders: Folders) -> bool:
    try:
        return locations.name_of(file.path) in folders.entries(file.folder)
    except (FileNotFoundError, NotADirectoryError):
        return False
    except OSError:  # a folder that cannot be listed has not lost its files
        return True


def _companion_changed(old: SeenFile) -> bool:
    """Whether the values of an HDF5 file's virtual or external datasets were written again."""
    return any(
        (now := locations.look_up(path)) and [now.n_bytes, now.modified_ns] != stamp
        for path, *stamp in old.companions
    )
