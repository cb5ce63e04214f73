"""Whether the rows of files that have gone are back in new ones."""

from collections.abc import Sequence
from dataclasses import dataclass, field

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
    keyed: set[int] = field(default_factory=set)  # those that were judged by --key


def find_returns(
    gone: Sequence[SeenFile],
    vanished: set[int],
    new: Sequence[SeenFile],
    key: tuple[str, ...],
    identities: Identities,
) -> Returns:
    """Each file is sought in its own partition, and one that has just `vanished` in the others."""
    found, new = Returns(), [file for file in new if file.n_rows]
    partitions = {file.partition for file in new}
    own = [old for old in gone if old.partition in partitions]
    _Join(own, vanished, new, key, identities, found, within_partitions=True).judge()
    rest = [old for old in gone if old.number in vanished and partitions - {old.partition}]
    rest = [old for old in rest if old.number not in found.places]
    _Join(rest, vanished, new, key, identities, found, within_partitions=False).judge()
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
    gone: Sequence[SeenFile]
    vanished: set[int]
    new: Sequence[SeenFile]
    key: tuple[str, ...]
    identities: Identities
    found: Returns
    within_partitions: bool

    def judge(self) -> None:
        linked: dict[int, set[int]] = {}
        for hashed, olds in grouped(self.gone, self._identity).items():
            if hashed is None:
                for old in filter(self._has_likely_successor, olds):
                    self.found.doubts[old.number] = _UNKNOWN
            else:
                linked |= self._judge(olds, hashed)
        # Whatever the rows look like, equal checksums prove a mere compaction.
        for olds in grouped(self.gone, self._scope).values():
            olds = [old for old in olds if old.number in linked or old.number in self.found.doubts]
            if not any(old.number in self.found.doubts for old in olds):
                continue
            numbers = set().union(*(linked.get(old.number, ()) for old in olds))
            new = [file for file in self.new if self._scope(file) == self._scope(olds[0])]
            for files in (new, [f for f in new if f.number in numbers], *([f] for f in new)):
                if have_same_rows(olds, files, self.identities):
                    for old in olds:
                        self.found.doubts.pop(old.number, None)
                        self.found.places[old.number] = {file.number for file in files}
                    break

    def _judge(self, olds: Sequence[SeenFile], hashed: Hashed) -> dict[int, set[int]]:
        """Returns, for each file that is back or in doubt, the new files that share a row."""
        scopes = set(map(self._scope, olds))
        files = [*olds, *(file for file in self.new if self._scope(file) in scopes)]
        read, folder = self.identities.reader(files, hashed, self._scope), self.identities.folder
        new = range(len(olds), len(files))
        n_rows = sum(files[at].n_rows or 0 for at in new)
        shared = sharing(range(len(olds)), new, n_rows, read, folder)
        found, linked = overlaps(shared, new, read, folder), {}
        is_keyed = hashed == (NO_FEATURES, *self.key)
        self.found.keyed.update(old.number for old in olds if is_keyed)
        for at in shared:
            old, overlap = olds[at], found[at]
            if is_keyed:
                is_back: bool | None = True
            elif hashed[0] == NO_FEATURES:
                is_back = None
            else:
                is_back = _is_back(overlap, [found[other] for other in overlap.others], hashed)
                if self._is_other_partition(old) and not (is_back and overlap.is_covered):
                    is_back = False
            if is_back is not False:
                linked[old.number] = {files[other].number for other in overlap.others}
            if is_back:
                self.found.places[old.number] = linked[old.number]
                self.found.doubts.pop(old.number, None)
            elif is_back is None:
                self.found.doubts[old.number] = _UNKNOWN if hashed[0] == NO_FEATURES else _CHANCE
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
        places = (file.root_and_names for file in self.new)
        is_near = any(root == its_root or names == its_names for its_root, its_names in places)
        return is_near and self._may_have_moved_unseen(old)

    def _is_other_partition(self, old: SeenFile) -> bool:
        """Whether the new rows differ from the file's in a partition's value, and so are others."""
        layouts = {file.partition_keys for file in self.new}
        return not self.within_partitions and layouts == {old.partition_keys}

    def _scope(self, file: SeenFile) -> str:
        return file.partition if self.within_partitions else ""


def _is_back(old: Overlap, new: Sequence[Overlap], hashed: Hashed) -> bool | None:
    """Whether equal values show that a file's rows have returned. None if chance could do it."""
    if old.is_covered:
        return True if old.is_balanced or old.has_single_match else None
    if not old.has_single_match:  # only common rows are equal, such as those that are all zero
        return False
    # Values are an identity if no two rows have the same, and an identifier is among them.
    is_erasure = any(file.is_balanced for file in new)
    return True if is_erasure or (len(hashed) > 1 and not old.has_repeats) else None
