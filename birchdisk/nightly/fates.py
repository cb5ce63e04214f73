"""What becomes of the rows of each file that has gone. Only here does --deleted apply."""

from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

from birchdisk.errors import InputError
from birchdisk.model.seen import SeenFile
from birchdisk.nightly.recognition import Recognition, grouped
from birchdisk.nightly.returns import Doubt, Return, Returns
from birchdisk.text import name_list


class Fate(Enum):
    RETAINED = auto()  # its rows stay
    THINNED = auto()  # those that have returned leave, and the others stay
    REPLACED = auto()  # they all leave
    IN_DOUBT = auto()


class Case(NamedTuple):
    """What is known of a file that has gone."""

    old: SeenFile
    has_just_gone: bool  # and not before an earlier update
    is_partition_replaced: bool  # all its files have gone, and it has new ones
    back: Return | None
    doubt: Doubt | None
    successors: frozenset[int]  # the new files that take its place, if its rows leave

    @property
    def returned_rows(self) -> Return | None:
        """Those that leave if it is thinned. To count equal rows once errs by only those rows."""
        return self.back or (self.doubt.equal if self.doubt else None)

    def fate(self, deleted: str | None) -> Fate:
        back, doubt = self.back, self.doubt
        if back and back.is_whole:
            return Fate.REPLACED
        if deleted == "drop":
            return Fate.REPLACED if self.has_just_gone or back or doubt else Fate.RETAINED
        if deleted == "keep":
            if self.returned_rows:
                return Fate.THINNED
            return Fate.IN_DOUBT if doubt and doubt.may_hide_return else Fate.RETAINED
        if self.has_just_gone and (self.is_partition_replaced or (back and back.is_rewrite)):
            return Fate.REPLACED
        if back:  # without a key, the rows that seem not to be back may have been corrected
            return Fate.THINNED if back.is_keyed else Fate.IN_DOUBT
        return Fate.IN_DOUBT if doubt and not self.is_partition_replaced else Fate.RETAINED


def find_fates(
    gone: Sequence[SeenFile],
    found: Recognition,
    new: Sequence[SeenFile],
    explained: set[int],
    returns: Returns,
    deleted: str | None,
) -> dict[Fate, list[Case]]:
    """The `gone` files by their fates. Raises InputError if any is in doubt.

    The `explained` ones among the `new` files are known to hold the rows of earlier files.
    """
    gained = grouped((file for file in new if file.partition), lambda file: file.folder)
    by_path = grouped(new, lambda file: file.path)
    replaced = {found.seen[number].folder for number in found.vanished} & gained.keys()
    replaced -= {old.folder for old in found.seen.values() if old.has_rows and not old.gone}
    fates: dict[Fate, list[Case]] = {fate: [] for fate in Fate}
    for old in gone:
        back, doubt = returns.back.get(old.number), returns.doubts.get(old.number)
        files = gained.get(old.folder) or by_path.get(old.path, [])
        if old.folder not in replaced:
            files = [file for file in files if file.n_rows and file.number not in explained]
        if files and not doubt and old.number not in returns.unrelated:
            names = name_list([file.path for file in files], 3)
            cause = f"its partition has gained {names}" if old.partition else "its name is back"
            doubt = Doubt(cause)
        successors = back.files if back else frozenset(file.number for file in files)
        has_just_gone = old.number in found.vanished
        case = Case(old, has_just_gone, old.folder in replaced, back, doubt, successors)
        fates[case.fate(deleted)].append(case)
    if fates[Fate.IN_DOUBT]:
        raise _cannot_tell(fates[Fate.IN_DOUBT])
    return fates


def _cannot_tell(cases: Sequence[Case]) -> InputError:
    doubts = {case.old.path: _doubt_of(case) for case in cases}
    path = max(doubts, key=lambda path: doubts[path].may_hide_return)
    keep = (
        ""
        if doubts[path].may_hide_return
        else " --deleted keep if the rest of such a file stays, or"
    )
    return InputError(
        f"It cannot be told whether the rows of {name_list([*doubts], 3)} have expired or were "
        f"replaced: {path if len(doubts) > 1 else 'the file'} has gone, and {doubts[path].cause}. "
        "If the earlier labels have kept columns that identify a row, name them with --key. Or "
        f"give{keep} --deleted drop if its rows go."
    )


def _doubt_of(case: Case) -> Doubt:
    if case.back:
        return Doubt(f"only {case.back.n_rows:,} of its {case.old.n_rows:,} rows are back")
    assert case.doubt
    return case.doubt
