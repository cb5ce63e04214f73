"""What becomes of the rows of each file that has gone. Only here does --deleted apply."""

import operator
from collections.abc import Mapping, Sequence
from enum import Enum, auto

from birchdisk.errors import InputError
from birchdisk.model.seen import SeenFile
from birchdisk.nightly.recognition import Recognition, grouped, numbers_of
from birchdisk.nightly.returns import Return
from birchdisk.text import name_list


class Fate(Enum):
    RETAINED = auto()  # its rows stay
    THINNED = auto()  # those that have returned leave, and the others stay
    REPLACED = auto()  # they all leave
    IN_DOUBT = auto()


def find_fates(
    gone: Sequence[SeenFile],
    found: Recognition,
    new: Sequence[SeenFile],
    explained: set[int],
    returns: Mapping[int, Return],
    deleted: str | None,
) -> dict[Fate, dict[SeenFile, Return]]:
    """Sort the `gone` files by their fates. Raises InputError if any is in doubt.

    The `explained` ones among the `new` files are known to hold the rows of earlier files.
    """
    gained = grouped((file for file in new if file.partition), lambda file: file.folder)
    replaced = {found.seen[number].folder for number in found.vanished} & gained.keys()
    replaced -= {old.folder for old in found.present}
    unexplained = [file for file in new if file.n_rows and file.number not in explained]
    beside = grouped(unexplained, lambda file: file.folder)
    fates: dict[Fate, dict[SeenFile, Return]] = {fate: {} for fate in Fate}
    for old in gone:
        back, has_just_gone = returns[old.number], old.number in found.vanished
        if has_just_gone and old.folder in replaced:
            files = back.files or numbers_of(gained[old.folder])
            back = back._replace(files=files, is_rewrite=True, doubt="its partition has new files")
        elif has_just_gone and back.has_keys_alone:
            back = back._replace(doubt="only some of its keys are back")
        elif not (back.is_back or back.doubt):
            back = _suspicion(old, back, beside.get(old.folder, []), unexplained, found) or back
        fates[_fate(back, has_just_gone, deleted)][old] = back
    if doubts := fates[Fate.IN_DOUBT]:
        old = max(doubts, key=lambda old: _may_hide_return(doubts[old]))
        back, remedies = doubts[old], "--deleted drop if its rows go"
        if not _may_hide_return(back):
            remedies = f"--deleted keep if the rest of such a file stays, or {remedies}"
        advice = f"Give {remedies}."
        if not back.has_keys_alone:
            advice = (
                "If the earlier labels have kept columns that identify a row, name them with "
                f"--key. Or give {remedies}."
            )
        raise InputError(
            f"It cannot be told whether the rows of {name_list([f.path for f in doubts], 3)} have "
            f"expired or were replaced: {old.path if len(doubts) > 1 else 'the file'} has gone, "
            f"and {back.doubt}. {advice}"
        )
    return fates


def _fate(back: Return, has_just_gone: bool, deleted: str | None) -> Fate:
    if back.is_whole:
        return Fate.REPLACED
    if deleted == "drop":
        return Fate.REPLACED if has_just_gone or back.is_back or back.doubt else Fate.RETAINED
    if not deleted and has_just_gone and back.is_rewrite:
        return Fate.REPLACED
    if _may_hide_return(back) if deleted else back.doubt:
        return Fate.IN_DOUBT
    return Fate.THINNED if back.holders else Fate.RETAINED


def _may_hide_return(back: Return) -> bool:
    """Even --deleted keep needs to know which rows are back."""
    return back.identifiers_recur and not back.is_comparable


def _suspicion(
    old: SeenFile, back: Return, beside: list[SeenFile], new: list[SeenFile], found: Recognition
) -> Return | None:
    """No row shows it, but do new files lie where a correction of this one would?"""
    has_just_gone = old.number in found.vanished
    # A partition that loses a file and gains one may have been rewritten with new identifiers.
    is_in_partition = has_just_gone and old.partition and not back.hashed
    if back.is_unrelated and not is_in_partition:
        return None
    if old.partition:
        files, doubt = beside, "its partition has gained {}"
    elif has_just_gone and any(_is_older(other, old) for other in found.present):
        files, doubt = beside, "older files stay, so {} may be its correction"
    else:
        files, doubt = [file for file in beside if file.path == old.path], "its name is back"
    if not (files or back.is_comparable):
        files = [file for file in new if _may_hold(file, old, has_just_gone)]
        doubt = "its values are not on record, so {} may hold its rows"
    names = name_list([file.path for file in files], 3)
    return back._replace(files=numbers_of(files), doubt=doubt.format(names)) if files else None


def _is_older(other: SeenFile, old: SeenFile) -> bool:
    """Whether retention would have taken the `other` file first."""
    return other.folder == old.folder and other.arrival < old.arrival and other.number < old.number


def _may_hold(file: SeenFile, old: SeenFile, has_just_gone: bool) -> bool:
    """Whether a new file lies in the table of one that has just gone, or could be it, restored."""
    if file.partition != old.partition and file.partition_keys == old.partition_keys:
        return False
    if has_just_gone:
        return any(map(operator.eq, file.root_and_names, old.root_and_names))
    return (file.n_rows, file.n_bytes) == (old.n_rows, old.n_bytes)
