"""Applying Delta logs to the files that a user names, and to those that a model has seen."""

import re
from collections.abc import Iterable, Iterator, Sequence

from birchdisk.errors import InputError
from birchdisk.filesystem import locations
from birchdisk.filesystem.locations import Entry, names_below, parent_of, real_path, upward_from
from birchdisk.read.delta.log import LOG
from birchdisk.read.delta.table import DeltaTable, load_table
from birchdisk.read.finding.folders import Folders

Names = tuple[str, ...]

_UUID_END = re.compile(r"-[0-9a-f]{4}-[0-9a-f]{12}")


class DeltaFiles:
    """The tables met during one search for input files. Each log is read once."""

    def __init__(self, folders: Folders, memory_bytes: int) -> None:
        self._folders, self._memory_bytes = folders, memory_bytes
        self._by_root: dict[str, DeltaTable] = {}
        self._by_folder: dict[str, DeltaTable | None] = {}
        self.table_of: dict[str, DeltaTable] = {}  # by the location of a current file

    def current(self, entries: Iterable[Entry]) -> Iterator[Entry]:
        """Replace each table's root with its current files, and drop its superseded ones."""
        for entry in entries:
            if entry.is_folder:
                table = self._load(entry.location)
                files = table.entries(self._folders)
            elif above := self._above(entry.location) or self._above(real_path(entry.location)):
                table = above
                files = [entry] if real_path(entry.location) in table.files else []
            else:
                yield entry
                continue
            for file in files:
                self.table_of[file.location] = table
                yield file

    def written_ms(self, location: str) -> int | None:
        table = self.table_of.get(location)
        return table.files[real_path(location)].written_ms if table else None

    def check_complete(self, found_any: bool) -> None:
        """Refuse a folder that has lost a current file, and an input with no current file."""
        for table in self._by_root.values():
            table.entries(self._folders, only_listed=True)
            if not found_any:
                raise InputError(
                    f"The input holds no current rows of the Delta table {table.root}, at version "
                    f"{table.version}. Name a table, or a partition of one, that has rows. To read "
                    "a file that the log does not list, copy it out of the table."
                )

    def _above(self, file: str) -> DeltaTable | None:
        if (folder := parent_of(file)) not in self._by_folder:
            roots = (root for root in upward_from(folder) if self._folders.subfolder(root, LOG))
            self._by_folder[folder] = next(map(self._load, roots), None)
        return self._by_folder[folder]

    def _load(self, root: str) -> DeltaTable:
        if (real := real_path(root)) not in self._by_root:
            self._by_root[real] = load_table(root, self._memory_bytes)
        return self._by_root[real]


def superseded(table: DeltaTable, paths: Sequence[str]) -> set[str]:
    """Those of `paths` that were files of the table, and that its log has since removed."""
    root = real_path(table.root)
    # Names below the root survive a move. The files of a shallow clone lie below another root.
    usual_depth = len(table.partition_types) + 1
    current = {
        names_below(root, path) or locations.split(path)[1][-usual_depth:] for path in table.files
    }
    depths = {usual_depth, *map(len, current)}  # column mapping has random folders instead
    given = {real_path(path): path for path in paths}
    roots = {root}  # and those from before the table was moved or cloned
    for path in given:
        store, names = locations.split(path)
        if names_below(root, path) or not _UUID_END.search(names[-1]):
            continue
        # One file with a unique name shows where the root was. It may be superseded by now.
        splits = {locations.join(store, names[:-depth]): names[-depth:] for depth in depths}
        if roots.isdisjoint(splits):
            roots.update(
                folder
                for folder, below in splits.items()
                if below in current or locations.look_up(locations.join(root, below))
            )
    removed = set()
    for path in given.keys() - table.files.keys():
        places = [below for folder in roots if (below := names_below(folder, path))]
        if places and current.isdisjoint(places):
            removed.add(given[path])
    return removed
