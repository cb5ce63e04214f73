"""Finding the rows of files that have gone in new ones. `fates` decides what follows from that."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from birchdisk.model.seen import SeenFile
from birchdisk.nightly.identities import NO_FEATURES, Hashed, Identities
from birchdisk.nightly.overlap import Overlap, overlaps
from birchdisk.nightly.recognition import Recognition, grouped, numbers_of
from birchdisk.write.labels.row_hashes import Checksums


class Return(NamedTuple):
    """What other files show about one that has gone. By default, none of its rows are back."""

    files: frozenset[int] = frozenset()  # the new files that have rows of it
    is_whole: bool = False  # all of its rows are back
    is_rewrite: bool = False  # its partition was replaced, or all of its identifiers are back
    # A new file has some of its keys and no others, as both an erasure and a redelivery leave.
    has_keys_alone: bool = False
    holders: Sequence[SeenFile] = ()  # where to look for the rows that are back, if only some are
    hashed: Hashed = ()  # what they are known by
    doubt: str = ""  # why new rows may be its own, or corrections of them
    is_unrelated: bool = False  # its key or its identifiers rule that out
    is_comparable: bool = True  # its key or its values are on record
    identifiers_recur: bool = False

    @property
    def is_back(self) -> bool:
        return self.is_whole or self.is_rewrite or bool(self.holders)


def find_returns(
    gone: Sequence[SeenFile],
    found: Recognition,
    present: Sequence[SeenFile],
    new: Sequence[SeenFile],
    identities: Identities,
) -> dict[int, Return]:
    """Seek each file in its own partition, and one that has just vanished in the others too."""
    new, returns = [file for file in new if file.n_rows], dict[int, Return]()
    staying, arrived = (grouped(files, lambda file: file.partition) for files in (present, new))
    for name, olds in grouped(gone, lambda old: old.partition).items():
        search = _Search(found, staying.get(name, []), arrived.get(name, []), identities)
        returns |= search.seek(olds)
        returns |= search.by_identifiers(olds, returns)
        returns |= search.by_sole_holders(olds, returns)
        returns |= search.by_checksums(olds, returns)

    vanished = [old for old in gone if old.number in found.vanished]
    vanished = [old for old in vanished if arrived.keys() - {old.partition}]
    rest = [f for f in vanished if not (returns[f.number].is_whole or returns[f.number].is_rewrite)]
    layouts, search = {f.partition_keys for f in new}, _Search(found, present, new, identities)
    for is_alike, olds in grouped(rest, lambda old: layouts == {old.partition_keys}).items():
        elsewhere = search.seek(olds)
        if not is_alike:
            elsewhere |= search.by_identifiers(olds, elsewhere)
            elsewhere |= search.by_sole_holders(olds, elsewhere)
        for number, back in (elsewhere | search.by_checksums(olds, elsewhere)).items():
            # A partition's value is one of a row's, so only a key or a whole file can have moved.
            if not is_alike or (back.is_back and not back.doubt):
                returns[number] = back._replace(has_keys_alone=back.has_keys_alone and not is_alike)
    return returns


def have_same_rows(
    olds: Sequence[SeenFile], new: Sequence[SeenFile], identities: Identities
) -> bool:
    """Whether the `new` files hold just the rows of the `olds`, in any order."""
    if not (new and olds and all(old.has_checksums_like(new[0]) for old in olds)):
        return False
    if sum(old.n_rows or 0 for old in olds) != sum(file.n_rows or 0 for file in new):
        return False
    before = Checksums.total(old.checksums for old in olds)
    after = Checksums.total(identities.checksums(new, olds[0].hashed))
    return before.in_any_order == after.in_any_order


@dataclass
class _Search:
    """Joins gone files with the `new` ones. Each method returns its findings by file number."""

    found: Recognition
    staying: Sequence[SeenFile]
    new: Sequence[SeenFile]
    identities: Identities

    def seek(self, gone: Sequence[SeenFile]) -> dict[int, Return]:
        """Compare the rows by their key, or else by their values."""
        returns, identities = {old.number: Return() for old in gone}, self.identities
        gone = [old for old in gone if self.new or old.number in self.found.vanished]
        keyed = self._by_key([old for old in gone if identities.has_key(old)])
        # A row whose key is null is known only by its values.
        unkeyed = [old for old in gone if old.number not in keyed or self._has_null_keys(old)]
        for hashed, olds in grouped(unkeyed, self._stored_values).items():
            if hashed:
                returns |= self._by_values(olds, hashed)
            else:
                returns |= {old.number: Return(is_comparable=False) for old in olds}
        for number, back in keyed.items():
            if not (equal := returns[number]).is_whole:
                holders = list(dict.fromkeys([*back.holders, *equal.holders]))
                returns[number] = back._replace(holders=holders)
        return returns

    def by_identifiers(
        self, gone: Sequence[SeenFile], returns: dict[int, Return]
    ) -> dict[int, Return]:
        """Add what the kept columns show, since a row whose values were corrected keeps those."""
        if not self.new or len(hashed := (NO_FEATURES, *self.new[0].hashed[1:])) == 1:
            return {}
        olds = []
        for old in gone:
            back = returns[old.number]
            is_open = not (back.is_whole or back.is_rewrite or self.identities.has_key(old))
            if is_open and (self._may_be_corrected(old) or not back.is_comparable):
                olds += [old] if self.identities.are_stored(old, hashed) else []
        found = {old.number: returns[old.number]._replace(is_unrelated=True) for old in olds}
        for old, (overlap, others) in self._join(olds, self.new, hashed, self.staying).items():
            back = returns[old.number]
            # Categories, row numbers and the customers of snapshots identify no row.
            is_unique = not overlap.has_repeats or (overlap.is_covered and overlap.is_balanced)
            if overlap.has_single_match and is_unique and not overlap.is_in_staying:
                back = back._replace(
                    files=frozenset(others),
                    # Rows that are equal as well show that these are no mere row numbers.
                    is_rewrite=overlap.is_covered
                    and bool(back.holders)
                    and not overlap.has_repeats,
                    doubt=back.doubt or "its identifiers recur with other values",
                    identifiers_recur=True,
                )
            if not back.is_comparable and (back.doubt or old.number in self.found.vanished):
                doubt = "its identifiers recur, but its values are not on record"
                back = back._replace(files=frozenset(others), doubt=doubt)
            found[old.number] = back
        return found

    def by_sole_holders(
        self, gone: Sequence[SeenFile], returns: dict[int, Return]
    ) -> dict[int, Return]:
        """Seek corrections that came before their originals went, or that changed a kept column."""

        def is_open(old: SeenFile) -> bool:
            back = returns[old.number]
            is_settled = (
                back.is_back or back.doubt or old.table or old.number in self.found.lookalikes
            )
            return (
                not is_settled and self._may_be_corrected(old) and not self.identities.has_key(old)
            )

        found = {old.number: returns[old.number] for old in gone}
        for (own, has_just_gone), members in grouped(
            filter(is_open, gone), lambda old: (old.hashed, old.number in self.found.vanished)
        ).items():
            # By whole rows, by all the kept columns, and by each of them alone.
            columns = [own[1:], *((name,) for name in own[1:])]
            ways = [own, *((NO_FEATURES, *names) for names in columns if names)] if own else []
            for hashed in dict.fromkeys(ways):
                olds = [old for old in members if not found[old.number].doubt]
                found |= self._in_sole_holders(olds, found, has_just_gone, hashed)
        return found

    def by_checksums(
        self, gone: Sequence[SeenFile], returns: dict[int, Return]
    ) -> dict[int, Return]:
        """Settle doubts where equal checksums prove a mere compaction, whatever the rows are."""
        backs = {f: returns[f.number] for f in gone if f.number not in self.found.lookalikes}
        unknown = [f for f, back in backs.items() if not (back.is_comparable or back.is_unrelated)]
        if not (unknown or any(back.doubt for back in backs.values())):
            return {}
        olds = [old for old, back in backs.items() if back.files or old in unknown]
        olds = [old for old in olds if old.number in self.found.vanished] or olds
        numbers = {number for old in olds for number in backs[old].files}
        sharing = [file for file in self.new if file.number in numbers]
        for files in (self.new, sharing, *([file] for file in self.new)):
            if have_same_rows(olds, files, self.identities):
                return {old.number: Return(numbers_of(files), is_whole=True) for old in olds}
        return {}

    def _may_be_corrected(self, old: SeenFile) -> bool:
        """Numbers of rows or customers recur in any flat folder, long after a file has expired."""
        is_name_back = any(file.path == old.path for file in self.new)
        return old.number in self.found.vanished or is_name_back or bool(old.partition and self.new)

    def _in_sole_holders(
        self, olds: list[SeenFile], returns: dict[int, Return], may_stay: bool, hashed: Hashed
    ) -> dict[int, Return]:
        olds = [old for old in olds if self.identities.are_stored(old, hashed)]
        staying = [file for file in self.staying if self.identities.are_stored(file, hashed)]
        holders, found = self._sole_holders(olds, staying, may_stay, hashed), {}
        has_unrelated_file = bool(numbers_of(staying) - numbers_of(holders))
        for old, (overlap, others) in self._join(olds, holders, hashed).items():
            if overlap.has_repeats or not overlap.has_single_match:
                continue
            path = next(file.path for file in holders if file.number in others)
            is_covered = overlap.is_covered or any(new.is_covered for new in others.values())
            # Snapshots match one to one. A new file that matches several gone ones is a compaction.
            is_merged = any(len(new.others) > 1 for new in others.values())
            back = returns[old.number]._replace(is_unrelated=False)
            files = numbers_of(self.new).intersection(others)
            if hashed[0] != NO_FEATURES:
                doubt = f"{overlap.n_shared:,} of its {old.n_rows:,} rows are in {path}"
                back = back._replace(files=files, holders=holders, hashed=hashed, doubt=doubt)
            elif is_covered and (old.partition or has_unrelated_file or is_merged):
                doubt = f"its identifiers recur with other values in {path}"
                back = back._replace(files=files, doubt=doubt)
            found[old.number] = back
        return found

    def _sole_holders(
        self, olds: list[SeenFile], staying: list[SeenFile], may_stay: bool, hashed: Hashed
    ) -> list[SeenFile]:
        """The files that share rows with the `olds` and with no other, unlike snapshots.

        They are new ones, unless they `may_stay` from an earlier update.
        """
        identities = self.identities
        new = [file for file in self.new if hashed[0] in (NO_FEATURES, file.hashed[0])]
        # Whole rows were sought in the new files already.
        files = (staying if may_stay else []) + (new if hashed[0] == NO_FEATURES else [])
        if not (files := identities.near(files, olds, hashed)):
            return []
        if all(identities.starts_with_repeats(file, hashed) for file in new or olds):
            return []
        holders = identities.sharing(files, olds, hashed)
        common = numbers_of(identities.sharing(holders, [*staying, *new], hashed))
        return [file for file in holders if file.number not in common]

    def _has_null_keys(self, old: SeenFile) -> bool:
        # Of other files, each update would read every expired key.
        return old.number in self.found.vanished and self.identities.has_null_keys(old)

    def _stored_values(self, old: SeenFile) -> Hashed:
        """What the hashes in its labels cover, if the new files can be hashed alike."""
        is_alike = self.new and old.hashed[:1] == self.new[0].hashed[:1]
        return old.hashed if is_alike and self.identities.are_stored(old, old.hashed) else ()

    def _by_key(self, olds: Sequence[SeenFile]) -> dict[int, Return]:
        identities, key = self.identities, self.identities.key
        returns = {old.number: Return(hashed=key, is_unrelated=True) for old in olds}
        # A correction may have come in an earlier update than the one that its original left.
        vanished = [old for old in olds if old.number in self.found.vanished]
        partitions = {old.partition for old in vanished}
        beside = [f for f in self.staying if f.partition in partitions and identities.has_key(f)]
        holders = [*identities.sharing(beside, vanished, key), *self.new]
        for old, (overlap, others) in self._join(olds, holders, key).items():
            files = numbers_of(self.new) & others.keys()
            returns[old.number] = Return(
                frozenset(files),
                is_whole=overlap.n_shared == old.n_rows,
                has_keys_alone=any(others[number].is_covered for number in files),
                holders=holders,
                hashed=key,
            )
        return returns

    def _by_values(self, olds: Sequence[SeenFile], hashed: Hashed) -> dict[int, Return]:
        returns, lengths = {}, {old.path: old.n_rows or 0 for old in olds}
        # A file that only lost rows under its own name is no rewrite of any other.
        shortened = {
            f.number: f.path for f in self.new if lengths.get(f.path, 0) >= (f.n_rows or 0)
        }
        for old, (overlap, others) in self._join(olds, self.new, hashed, self.staying).items():
            back = Return(frozenset(others))
            if overlap.is_covered and overlap.has_single_match:
                returns[old.number] = back._replace(is_whole=True)
            # Otherwise only common rows are equal, such as those that are all zero.
            elif overlap.is_covered or overlap.has_single_match:
                own = (new for at, new in others.items() if shortened.get(at, old.path) == old.path)
                are_alone = any(new.is_covered for new in own)
                doubt = f"only {overlap.n_shared:,} of its {old.n_rows:,} rows are back"
                if overlap.has_repeats:
                    doubt = (
                        f"{overlap.n_shared:,} of its {old.n_rows:,} rows equal new ones, "
                        "perhaps by chance, since rows repeat"
                    )
                returns[old.number] = back._replace(
                    holders=self.new if are_alone or not overlap.has_repeats else (),
                    hashed=hashed,
                    doubt=doubt,
                )
        return returns

    def _join(
        self,
        olds: Sequence[SeenFile],
        new: Sequence[SeenFile],
        hashed: Hashed,
        staying: Sequence[SeenFile] = (),
    ) -> dict[SeenFile, tuple[Overlap, dict[int, Overlap]]]:
        """For each old file with a row of the `new` ones, its overlap, and theirs by number.

        Snapshots have most rows in common, so a row that is also in a `staying` file has not moved.
        """
        identities = self.identities
        if not (olds := identities.sharing(olds, new, hashed)):
            return {}
        stored = [file for file in staying if identities.are_stored(file, hashed)]
        files = [*olds, *identities.sharing(stored, olds, hashed)]
        n_earlier, files = len(files), [*files, *identities.near(new, olds, hashed)]
        read = identities.reader(files, hashed)
        found = overlaps(len(olds), range(n_earlier, len(files)), read, identities.folder)
        return {
            old: (found[at], {files[other].number: found[other] for other in found[at].others})
            for at, old in enumerate(olds)
        }
