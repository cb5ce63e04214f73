"""Finding the files that only repeat rows of their own folder, and those that repeat a key."""

from collections.abc import Sequence

from birchdisk.model.seen import SeenFile
from birchdisk.nightly.identities import Hashed, Identities
from birchdisk.nightly.overlap import repeating
from birchdisk.nightly.recognition import grouped
from birchdisk.text import name_list


def find_copies(
    present: Sequence[SeenFile], new: Sequence[SeenFile], identities: Identities
) -> list[SeenFile]:
    """The copies among the `new` files, and the `present` ones that a new file has taken over."""
    # A Delta table's log says which rows it has, and it may hold the same ones twice.
    new = [file for file in new if file.n_rows and not file.table]
    # Of two equal files, the older or the one with the shorter name is taken for the original.
    new = sorted(new, key=lambda file: (file.modified_ns, len(file.path), file.path))
    beside = grouped(sorted(present, key=lambda file: file.number), lambda file: file.folder)
    folders = grouped(new, lambda file: file.folder)
    folders = {name: files for name, files in folders.items() if len(files) > 1 or name in beside}
    fresh = folders.keys() - beside.keys()
    if unknown := [file for file in new if file.folder in fresh and not file.checksums]:
        identities.scan(unknown, unknown[0].hashed)
    return [
        copy
        for name, files in folders.items()
        for copy in _copies_among(beside.get(name, []), files, identities)
    ]


def sharing_rows(
    files: Sequence[SeenFile], olds: Sequence[SeenFile], identities: Identities
) -> list[SeenFile]:
    """Those of the `files` that may have a row of one of the `olds` in their folder."""
    folders, found = grouped(files, lambda file: file.folder), []
    for old in (old for old in olds if old.folder in folders and old.has_rows):
        beside = folders[old.folder]
        is_known = identities.are_stored(old, hashed := _hashed(old, beside[0]))
        found += identities.sharing(beside, [old], hashed) if is_known else beside
    return found


def repetition_notes(
    copies: Sequence[SeenFile],
    present: Sequence[SeenFile],
    new: Sequence[SeenFile],
    identities: Identities,
) -> list[str]:
    """Name the `copies`, and the files that stay with a key that another `new` one has too."""
    notes, new = [], [file for file in new if file.n_rows]
    if names := name_list([file.path for file in copies], 3):
        notes.append(f"Left out, as they only repeat rows of other files in their folder: {names}.")
    if len(identities.key) > 1 and new:
        files = [*filter(identities.has_key, present), *new]
        if files := identities.sharing(files, new, identities.key):
            paths = sorted({f.path for f in files + identities.sharing(new, files, identities.key)})
            notes.append(
                f"A --key value occurs in two files, and each of those rows counts: see "
                f"{name_list(paths, 3)}. If the rows are not the same, add a column to --key."
            )
    return notes


def _copies_among(
    olds: list[SeenFile], new: list[SeenFile], identities: Identities
) -> list[SeenFile]:
    def copies_by(hashed: Hashed) -> list[SeenFile]:
        files = [*olds, *new]
        sketches = [checksums.sketch for checksums in identities.checksums(files, hashed)]
        found = repeating(sketches, len(olds), identities.reader(files, hashed), identities.folder)
        return [files[at] for at in sorted(found)]

    # Files that cannot be opened as the new ones are have other columns, and so other rows.
    hashed, example = new[0].hashed, new[0]
    unhashed = {old for old in olds if not identities.are_stored(old, _hashed(old, example))}
    if not identities.can_open(list(unhashed)):
        olds = [old for old in olds if old not in unhashed]
    olds = [
        old
        for own, files in grouped(olds, lambda old: _hashed(old, example)).items()
        for old in (identities.near if own == hashed else identities.sharing)(files, new, own)
    ]
    new = identities.near(new, [*olds, *new], hashed)
    if not (new and (copies := copies_by(hashed))):
        return []
    # Snapshots may differ only in a column that no run reads, such as their date.
    olds = identities.sharing(olds, new, hashed)
    if not identities.can_open([*olds, *new]):
        return []
    whole = identities.all_columns([*olds, *new])
    return copies if whole == hashed else copies_by(whole)


def _hashed(file: SeenFile, new: SeenFile) -> Hashed:
    """What the file's stored hashes cover, if a new file can be hashed alike."""
    return file.hashed if file.has_row_hashes and file.hashed[0] == new.hashed[0] else new.hashed
