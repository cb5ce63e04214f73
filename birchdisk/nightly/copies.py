"""Finding the files that only repeat rows of their own partition or flat folder."""

from collections import Counter
from collections.abc import Sequence

from birchdisk.model.seen import SeenFile
from birchdisk.nightly.identities import Identities
from birchdisk.nightly.overlap import repeating, sharing
from birchdisk.text import name_list


def find_copies(
    present: Sequence[SeenFile], new: Sequence[SeenFile], identities: Identities
) -> list[SeenFile]:
    """The copies among the `new` files, and the `present` ones that a new file has taken over."""
    # A Delta table's log says which rows it has, and it may hold the same ones twice.
    new = [file for file in new if file.n_rows and not file.table]
    folders = {file.folder for file in new}
    present = [file for file in present if file.folder in folders]
    sizes = Counter(file.folder for file in (*present, *new))
    # Of two equal files, the older or the one with the shorter name is taken for the original.
    new = sorted(new, key=lambda file: (file.modified_ns, len(file.path), file.path))
    if not (new := [file for file in new if sizes[file.folder] > 1]):
        return []
    # Files that cannot be opened as the new ones are have other columns, and so other rows.
    unhashed = [old for old in present if not identities.are_stored(old, _hashed(old, new[0]))]
    if not identities.can_open(unhashed):
        present = sorted({*present} - {*unhashed}, key=lambda file: file.number)
    n_rows, files = sum(file.n_rows or 0 for file in new), []
    for hashed in dict.fromkeys(_hashed(file, new[0]) for file in present):
        old = [file for file in present if _hashed(file, new[0]) == hashed]
        read = identities.reader([*old, *new], hashed, lambda file: file.folder)
        sides = range(len(old)), range(len(old), len(old) + len(new))
        files += [old[at] for at in sharing(*sides, n_rows, read, identities.folder)]
    files = [*sorted(files, key=lambda file: file.number), *new]

    def copies_by(hashed: tuple[str, ...]) -> list[SeenFile]:
        read = identities.reader(files, hashed, lambda file: file.folder)
        return [files[at] for at in sorted(repeating(range(len(files)), read, identities.folder))]

    if len(files) < 2 or not (copies := copies_by(new[0].hashed)):
        return []
    # Snapshots may differ only in a column that no run reads, such as their date.
    folders = {file.folder for file in copies}
    files = [file for file in files if file.folder in folders]
    if not identities.can_open(files):
        return []
    hashed = identities.all_columns(files)
    return copies if hashed == new[0].hashed else copies_by(hashed)


def sharing_rows(
    files: Sequence[SeenFile], olds: Sequence[SeenFile], identities: Identities
) -> list[SeenFile]:
    """Those of the `files` that may have a row of one of the `olds` in their folder."""
    folders, found = {file.folder for file in files}, list[SeenFile]()
    for old in (old for old in olds if old.folder in folders and old.has_rows):
        beside = [file for file in files if file.folder == old.folder and file not in found]
        if beside and identities.are_stored(old, hashed := _hashed(old, beside[0])):
            read = identities.reader([*beside, old], hashed, lambda file: file.folder)
            sides = range(len(beside)), range(len(beside), len(beside) + 1)
            beside = [
                beside[at] for at in sharing(*sides, old.n_rows or 0, read, identities.folder)
            ]
        found += beside
    return found


def copies_note(copies: Sequence[SeenFile]) -> str:
    names = name_list([file.path for file in copies], 3)
    return f"Left out, as they only repeat rows of other files in their folder: {names}."


def _hashed(file: SeenFile, new: SeenFile) -> tuple[str, ...]:
    """What the file's stored hashes cover, if a new file can be hashed alike."""
    return file.hashed if file.has_row_hashes and file.hashed[0] == new.hashed[0] else new.hashed
