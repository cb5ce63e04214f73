"""Whether the rows of files that have gone are back in new ones."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from birchdisk.engine.updating.identities import NO_FEATURES, Hashed, Identities
from birchdisk.engine.updating.overlap import Overlap, overlaps, sharing
from birchdisk.engine.updating.recognition import grouped
from birchdisk.model.seen import SeenFile
from birchdisk.storage.outputs.labels.row_hashes import Checksums

_CHANCE = "some of the rows are equal, but nothing shows that they are the same rows"
_UNKNOWN = "the values of the earlier rows are not on record"


@dataclass
class Returns:
    """What a join says of gone files, by their numbers."""

    places: dict[int, set[int]] = field(default_factory=dict)  # the new files with their rows
    doubts: dict[int, str] = field(default_factory=dict)  # why it cannot be told
    # Those whose identifiers show that the new rows are no corrections of theirs.
    uncorrected: set[int] = field(default_factory=set)


def find_returns(
    gone: Sequence[SeenFile],
    vanished: set[int],
    present: Sequence[SeenFile],
    new: Sequence[SeenFile],
    key: tuple[str, ...],
    identities: Identities,
) -> Returns:
    """Each file is sought in its own partition, and one that has just `vanished` in the others."""
    found, new = Returns(), [file for file in new if file.n_rows]
    partitions = {file.partition for file in new}
    own = [old for old in gone if old.partition in partitions]
    join = _Join(vanished, present, new, key, identities, found, within_partitions=True)
    join.judge(own)
    join.clear_expired([old for old in own if old.partition and old.number not in vanished])
    rest = [old for old in gone if old.number in vanished and partitions - {old.partition}]
    replace(join, within_partitions=False).judge([f for f in rest if f.number not in found.places])
    return found


def have_same_rows(
    olds: Sequence[SeenFile], new: Sequence[SeenFile], identities: Identities
) -> bool:
    """Whether the `new` files hold just the rows of the `olds`, in any order."""
    if not new or not all(old.has_checksums_like(new[0]) for old in olds):
        return False
    if sum(old.n_rows or 0 for old in olds) != sum(file.n_rows or 0 for file in new):
        return False
    before = Checksums.total(old.checksums for old in olds)
    after = Checksums.total(identities.checksums(new, olds[0].hashed))
    return before.in_any_order == after.in_any_order


@dataclass
class _Join:
    vanished: set[int]
    present: Sequence[SeenFile]
    new: Sequence[SeenFile]
    key: tuple[str, ...]
    identities: Identities
    found: Returns
    within_partitions: bool

    def judge(self, gone: Sequence[SeenFile]) -> None:
        linked: dict[int, set[int]] = {}
        for hashed, olds in grouped(gone, self._identity).items():
            if hashed is None:
                for old in filter(self._has_likely_successor, olds):
                    self.found.doubts[old.number] = _UNKNOWN
            else:
                linked |= self._judge(olds, hashed)
        # Whatever the rows look like, equal checksums prove a mere compaction.
        for scope, olds in grouped(gone, self._scope).items():
            olds = [old for old in olds if old.number in linked or old.number in self.found.doubts]
            if not any(old.number in self.found.doubts for old in olds):
                continue
            olds = [old for old in olds if old.number in self.vanished] or olds
            numbers = set().union(*(linked.get(old.number, ()) for old in olds))
            new = [file for file in self.new if self._scope(file) == scope]
            for files in (new, [f for f in new if f.number in numbers], *([f] for f in new)):
                if have_same_rows(olds, files, self.identities):
                    for old in olds:
                        self.found.doubts.pop(old.number, None)
                        self.found.places[old.number] = {file.number for file in files}
                    break

    def clear_expired(self, expired: Sequence[SeenFile]) -> None:
        """Late rows for a partition that has expired are no backfill if no identifier recurs."""
        if expired and len(hashed := (NO_FEATURES, *self.new[0].hashed[1:])) > 1:
            olds = [old for old in expired if self.identities.are_stored(old, hashed)]
            shared = self._sharing(olds, hashed)
            self.found.uncorrected.update(old.number for old in olds if old not in shared)

    def _sharing(self, olds: Sequence[SeenFile], hashed: Hashed) -> list[SeenFile]:
        """Those that have any row of the new files."""
        files = [*olds, *self._new_beside(olds)]
        read, new = self.identities.reader(files, hashed, self._scope), range(len(olds), len(files))
        n_rows = sum(files[at].n_rows or 0 for at in new)
        shared = sharing(range(len(olds)), new, n_rows, read, self.identities.folder)
        return [olds[at] for at in shared]

    def _judge(self, olds: Sequence[SeenFile], hashed: Hashed) -> dict[int, set[int]]:
        """Returns, for each file that is back or in doubt, the new files that share a row."""
        is_keyed, has_values = hashed == (NO_FEATURES, *self.key), hashed[0] != NO_FEATURES
        self.found.uncorrected.update(old.number for old in olds if is_keyed)
        if not (olds := self._sharing(olds, hashed)):
            return {}
        # Snapshots have most rows in common, so a row that stays in another file has not moved.
        scopes = set(map(self._scope, olds)) if has_values else set()
        staying = (file for file in self.present if self._scope(file) in scopes)
        staying = (file for file in staying if self.identities.are_stored(file, hashed))
        files = [*olds, *self._sharing(list(staying), hashed)]
        sides = range(len(olds)), range(len(olds), len(files))
        files += self._new_beside(olds)
        read = self.identities.reader(files, hashed, self._scope)
        found = overlaps(*sides, range(sides[1].stop, len(files)), read, self.identities.folder)
        linked = {}
        for old, overlap in zip(olds, found.values(), strict=False):
            is_back = True if is_keyed else None
            if has_values:
                is_back = _is_back(overlap, [found[other] for other in overlap.others], hashed)
                if self._is_other_partition(old) and not (is_back and overlap.is_covered):
                    is_back = False
            if is_back is not False:
                linked[old.number] = {files[other].number for other in overlap.others}
            if is_back:
                self.found.places[old.number] = linked[old.number]
                self.found.doubts.pop(old.number, None)
            elif is_back is None:
                self.found.doubts[old.number] = _CHANCE if has_values else _UNKNOWN
        return linked

    def _identity(self, old: SeenFile) -> Hashed | None:
        """The best that its labels have: the key, all the values, or only kept identifiers."""
        features, *kept = self.new[0].hashed
        choices = [(NO_FEATURES, *self.key)] if self.key else []
        if old.hashed[:1] == (features,):
            choices.append(old.hashed)
        if kept and self._may_have_moved_unseen(old):
            choices.append((NO_FEATURES, *kept))
        return next((one for one in choices if self.identities.are_stored(old, one)), None)

    def _may_have_moved_unseen(self, old: SeenFile) -> bool:
        return old.number in self.vanished and not self._is_other_partition(old)

    def _has_likely_successor(self, old: SeenFile) -> bool:
        """Whether a new file lies in the same table as a vanished one, or has its name."""
        root, names = old.root_and_names
        places = (file.root_and_names for file in self._new_beside([old]))
        return self._may_have_moved_unseen(old) and any(root == r or names == n for r, n in places)

    def _is_other_partition(self, old: SeenFile) -> bool:
        """Whether the new rows differ from the file's in a partition's value, and so are others."""
        return not self.within_partitions and self._layouts == {old.partition_keys}

    @cached_property
    def _layouts(self) -> set[tuple[str, ...]]:
        return {file.partition_keys for file in self.new}

    def _new_beside(self, olds: Sequence[SeenFile]) -> list[SeenFile]:
        scopes = set(map(self._scope, olds))
        return [file for file in self.new if self._scope(file) in scopes]

    def _scope(self, file: SeenFile) -> str:
        return file.partition if self.within_partitions else ""


def _is_back(old: Overlap, new: Sequence[Overlap], hashed: Hashed) -> bool | None:
    """Whether equal values show that a file's rows have returned. None if chance could do it."""
    if old.is_covered:
        return True if old.is_balanced or old.has_single_match else None
    if not old.has_single_match:  # only common rows are equal, such as those that are all zero
        return False
    # Values that never repeat identify a row if an identifier is among them. Without one, they
    # still show an erasure, which leaves nothing but old rows.
    is_erasure = any(file.is_balanced for file in new)
    return True if (len(hashed) > 1 or is_erasure) and not old.has_repeats else None
