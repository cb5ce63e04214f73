"""Whether the rows of files that have gone are back in new ones."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from birchdisk.model.seen import SeenFile
from birchdisk.nightly.identities import NO_FEATURES, Hashed, Identities
from birchdisk.nightly.overlap import Overlap, overlaps, sharing
from birchdisk.nightly.recognition import Recognition, grouped, numbers_of
from birchdisk.write.labels.row_hashes import Checksums


class Return(NamedTuple):
    """Rows of a gone file that are in others."""

    files: frozenset[int]  # the new ones among those
    n_rows: int
    is_whole: bool  # all of its rows are there
    hashed: Hashed  # what they were known by
    sought_in: tuple[SeenFile, ...]
    # A new file beside it has nothing but rows that return, as an erasure or a compaction leaves.
    is_rewrite: bool = False

    @property
    def is_keyed(self) -> bool:
        return self.hashed[0] == NO_FEATURES


class Doubt(NamedTuple):
    cause: str
    equal: Return | None = None  # its rows that new ones equal, unless they are merely common ones
    may_hide_return: bool = False  # its identifiers recur, and its values cannot be compared


_UNKNOWN = Doubt("the values of the earlier rows are not on record")
_UNKNOWN_AND_RECURRING = Doubt(
    "its identifiers recur, but its values are not on record", may_hide_return=True
)
_RECURRING = Doubt("its identifiers recur with other values")
_LOOKALIKE = Doubt("new rows equal its own, but so do those of a file that counts separately")


@dataclass
class Returns:
    """What a join says of gone files, by their numbers."""

    back: dict[int, Return] = field(default_factory=dict)
    doubts: dict[int, Doubt] = field(default_factory=dict)
    # Those whose key or identifiers rule out that a new row is a correction of theirs.
    unrelated: set[int] = field(default_factory=set)


def find_returns(
    gone: Sequence[SeenFile],
    recognized: Recognition,
    present: Sequence[SeenFile],
    new: Sequence[SeenFile],
    key: tuple[str, ...],
    identities: Identities,
) -> Returns:
    """Each file is sought in its own partition, and one that has just vanished in the others."""
    found, new, vanished = Returns(), [file for file in new if file.n_rows], recognized.vanished
    partitions, paths = {file.partition for file in new}, {file.path for file in new}
    own = [old for old in gone if old.partition in partitions]
    join = _Join(vanished, present, new, key, identities, found, within_partitions=True)
    join.judge(own)
    rest = [old for old in gone if old.number in vanished and partitions - {old.partition}]
    replace(join, within_partitions=False).judge([f for f in rest if f.number not in found.back])
    for number in recognized.lookalikes & found.back.keys():
        if not found.back[number].is_keyed:
            del found.back[number]
            found.doubts[number] = _LOOKALIKE
    settled = found.back.keys() | found.unrelated
    unsettled = [old for old in own if old.number not in settled]
    expired = (old for old in unsettled if old.number not in vanished)
    join.rule_out_backfills([old for old in expired if old.partition or old.path in paths])
    join.suspect_corrections([f for f in unsettled if f.number in vanished and not f.partition])
    if key:
        join.find_earlier_corrections([old for old in gone if old.number in vanished])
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
                        whole = Overlap(n_shared=old.n_rows or 0)
                        self._record(old, self._return(old, numbers_of(files), whole, old.hashed))
                    break

    def find_earlier_corrections(self, vanished: Sequence[SeenFile]) -> None:
        """A correction may have come in an earlier update than the one that its original left."""
        hashed, backs = (NO_FEATURES, *self.key), self.found.back
        olds = [old for old in vanished if not (old.number in backs and backs[old.number].is_whole)]
        olds = [old for old in olds if self.identities.are_stored(old, hashed)]
        if not (holders := self._bystanders(olds, hashed)):
            return
        wider = replace(self, new=[*holders, *self.new])
        for old, (overlap, others) in wider._overlaps(olds, hashed, []).items():
            if others.keys() & numbers_of(holders):
                # A key in a file that stays does not show that the whole file was written again.
                is_rewrite = old.number in backs and backs[old.number].is_rewrite
                files = others.keys() - numbers_of(holders)
                back = wider._return(old, files, overlap, hashed)
                self._record(old, back._replace(is_rewrite=is_rewrite))

    def suspect_corrections(self, vanished: Sequence[SeenFile]) -> None:
        """A flat file whose every value was corrected shows only by its identifiers."""
        if vanished and len(hashed := (NO_FEATURES, *self.new[0].hashed[1:])) > 1:
            olds = [old for old in vanished if self.identities.are_stored(old, hashed)]
            olds = self._sharing(olds, hashed)
            found = self._overlaps(olds, hashed, self._bystanders(olds, hashed))
            for old, (overlap, _) in found.items():
                if _identifiers_recur(overlap):
                    self.found.doubts.setdefault(old.number, _RECURRING)

    def rule_out_backfills(self, expired: Sequence[SeenFile]) -> None:
        """New rows in the place of an expired file do not correct it if no identifier recurs."""
        if expired and len(hashed := (NO_FEATURES, *self.new[0].hashed[1:])) > 1:
            olds = [old for old in expired if self.identities.are_stored(old, hashed)]
            shared = self._sharing(olds, hashed)
            self.found.unrelated.update(old.number for old in olds if old not in shared)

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
        if is_keyed:
            self.found.unrelated.update(old.number for old in olds)
        olds, linked = self._sharing(olds, hashed), {}
        bystanders = [] if is_keyed else self._bystanders(olds, hashed)
        for old, (overlap, others) in self._overlaps(olds, hashed, bystanders).items():
            is_rewrite = self.within_partitions and any(new.is_covered for new in others.values())
            back = self._return(old, others, overlap, hashed)._replace(is_rewrite=is_rewrite)
            is_back = True if is_keyed else None
            if has_values:
                is_back = _is_back(overlap, list(others.values()), hashed)
                if self._is_other_partition(old) and not (is_back and overlap.is_covered):
                    is_back = False
            if is_back:
                self._record(old, back)
            elif is_back is False:
                continue
            elif has_values:
                self.found.doubts[old.number] = Doubt(
                    f"{overlap.n_shared:,} of its {old.n_rows:,} rows equal new ones, but nothing "
                    "shows that they are the same rows",
                    back if is_rewrite or not overlap.has_repeats else None,
                )
            elif _identifiers_recur(overlap):
                self.found.doubts[old.number] = _UNKNOWN_AND_RECURRING
            elif old.number in self.vanished:
                self.found.doubts[old.number] = _UNKNOWN
            linked[old.number] = set(others)
        return linked

    def _bystanders(self, olds: Sequence[SeenFile], hashed: Hashed) -> list[SeenFile]:
        """The files that stay beside these, and have any of their rows."""
        scopes = set(map(self._scope, olds))
        staying = (file for file in self.present if self._scope(file) in scopes)
        stored = [file for file in staying if self.identities.are_stored(file, hashed)]
        return replace(self, new=olds)._sharing(stored, hashed)

    def _overlaps(
        self, olds: Sequence[SeenFile], hashed: Hashed, bystanders: Sequence[SeenFile]
    ) -> dict[SeenFile, tuple[Overlap, dict[int, Overlap]]]:
        """Each file's overlap with the new ones, and by their numbers, theirs that share a row.

        Snapshots have most rows in common, so a row that stays in a bystander has not moved.
        """
        if not olds:
            return {}
        files = [*olds, *bystanders]
        sides = range(len(olds)), range(len(olds), len(files))
        files += self._new_beside(olds)
        read = self.identities.reader(files, hashed, self._scope)
        found = overlaps(*sides, range(sides[1].stop, len(files)), read, self.identities.folder)
        return {
            old: (found[at], {files[other].number: found[other] for other in found[at].others})
            for at, old in enumerate(olds)
        }

    def _return(
        self, old: SeenFile, files: Iterable[int], overlap: Overlap, hashed: Hashed
    ) -> Return:
        n_rows, is_whole = overlap.n_shared, overlap.is_covered
        sought_in = () if is_whole else tuple(self._new_beside([old]))
        return Return(frozenset(files), n_rows, is_whole, hashed, sought_in)

    def _record(self, old: SeenFile, back: Return) -> None:
        self.found.doubts.pop(old.number, None)
        self.found.back[old.number] = back

    def _identity(self, old: SeenFile) -> Hashed | None:
        """The best that its labels have: the key, all the values, or only kept identifiers."""
        features, *kept = self.new[0].hashed
        choices = [(NO_FEATURES, *self.key)] if self.key else []
        if old.hashed[:1] == (features,):
            choices.append(old.hashed)
        if kept and not self._is_other_partition(old):
            choices.append((NO_FEATURES, *kept))
        return next((one for one in choices if self.identities.are_stored(old, one)), None)

    def _has_likely_successor(self, old: SeenFile) -> bool:
        """Whether a new file lies in the same table as a vanished one, or has its name."""
        root, names = old.root_and_names
        places = (file.root_and_names for file in self._new_beside([old]))
        is_beside = any(root == r or names == n for r, n in places)
        return is_beside and old.number in self.vanished and not self._is_other_partition(old)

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


def _identifiers_recur(old: Overlap) -> bool:
    """Of a join by kept columns. Categories, and the customers of snapshots, identify no row."""
    is_unique = not old.has_repeats or (old.is_covered and old.is_balanced)
    return old.has_single_match and is_unique and not old.repeats_peers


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
