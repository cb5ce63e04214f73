"""Finding the data files in the files, folders and globs that a user names."""

import os
import re
import sys
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from itertools import takewhile
from typing import NamedTuple
from urllib.parse import unquote

from birchdisk.errors import InputError, NoRowsError
from birchdisk.filesystem import locations
from birchdisk.filesystem.locations import Entry, names_below, parent_of, real_path
from birchdisk.filesystem.result_files import ROWS
from birchdisk.read.delta.deletion_vectors import DeletionVector
from birchdisk.read.delta.files import DeltaFiles
from birchdisk.read.delta.table import DeltaTable, Partition
from birchdisk.read.finding.commit_logs import check_commits
from birchdisk.read.finding.earlier_results import RESULT_NAMES, result_names
from birchdisk.read.finding.folders import Folders
from birchdisk.read.finding.saved_datasets import side_files
from birchdisk.read.finding.table_formats import table_above, table_at

_WILDCARD = re.compile(r"[*?\[]")
_HIDDEN = (".", "_")
_WRITER_MARKER = re.compile(
    r"_SUCCESS|_temporary|_(common_|spark_)?metadata|_(started|committed)_.*|.*\.crc|.*_\$folder\$"
    r"|_delta_log|_change_data"
)
_WORK_FOLDER = re.compile(r"(\..+)?\.birchdisk(-pending)?")
_NOTES = re.compile(
    r"(README|LICEN[CS]E)(\.(rst|adoc|org|html|pdf))?|.*\.(md|txt|json|ya?ml|toml|log)",
    re.IGNORECASE,
)
_CSV_NAME = re.compile(r"([^*]*)\.[ct]sv(\.(gz|zst|bz2|xz))?", re.IGNORECASE)
HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
# DuckDB up to 1.4 wrote this for a null. To other writers it is text, so it is null only among
# numbers.
_OLD_DUCKDB_NULL = "NULL"
DECIMAL = re.compile(r"-?\d+(\.\d+)?")  # a partition value that is a number


@dataclass(eq=False)
class UnreadFiles:
    """What one search for input files passed over, by path, with the reason."""

    # Every found file points here, and callers hash the repr of all those files.
    reasons: dict[str, str] = field(default_factory=dict, repr=False)


class FoundFile(NamedTuple):
    """An input file, with the size and time that show whether it changes during the run."""

    path: str  # absolute, or a URL
    n_bytes: int
    modified_ns: int
    partition: Partition = ()  # from folders named key=value, or the log
    table: DeltaTable | None = None
    # The rows that its table has deleted. With another vector, the same bytes are other rows.
    deletion_vector: DeletionVector | None = None
    unread: UnreadFiles | None = None  # shared by all files that were found together

    def check_unchanged(self) -> None:
        now = locations.look_up(self.path)
        if now is None or (now.n_bytes, now.modified_ns) != (self.n_bytes, self.modified_ns):
            raise InputError(
                f"{self.path} {'changed' if now else 'was removed'} during the run. "
                "Run again once nothing is writing to it."
            )


def find_files(
    inputs: Sequence[str | os.PathLike[str]],
    memory_bytes: int = sys.maxsize,
    seen: Sequence[str] | None = None,
) -> list[FoundFile]:
    """The data files of each input in turn; those of a folder or a glob in natural order.

    Given the paths that an update has `seen`, a folder or a glob may be empty. So may a URL, but
    only above one of those paths, since it could be mistyped.
    """
    folders = Folders()
    delta = DeltaFiles(folders, memory_bytes)
    found: dict[str, Entry] = {}  # by real path
    try:
        named = list(map(locations.locate, inputs))
        wanted = _without_side_files(named) if len(named) > 1 else named
        _refuse_exports(wanted)  # a shell may have put them in place of a glob
        for location in wanted:
            entries = list(delta.current(_files_at(location, folders, seen)))
            _refuse_exports([entry.location for entry in entries])
            entries.sort(key=lambda entry: _natural_order(entry, delta.written_ms(entry.location)))
            for entry in entries:
                found.setdefault(real_path(entry.location), entry)
        delta.check_complete(bool(found))
        if not found and wanted and seen is not None:
            return []
        if not found:
            raise InputError("There is no input. Name a data file, or a folder of them.")
        files = list(found.values())
        if named != [files[0].location]:  # one file, named alone, is subject only to a Delta log
            files = _valid_files(found, named, folders, delta.table_of)
    except PermissionError as error:
        raise InputError(f"{error.filename} may not be read. Check its permissions.") from error
    read = {file.location for file in files}  # one input can name what another passes over
    reasons = {path: why for path, why in sorted(folders.passed_over.items()) if path not in read}
    unread = UnreadFiles(reasons) if reasons else None
    return [
        _found_file(file, partition, delta.table_of.get(file.location))._replace(unread=unread)
        for file, partition in zip(files, _partitions(files), strict=True)
    ]


def _refuse_exports(paths: Sequence[str]) -> None:
    """Stop at sales.csv beside sales.parquet, whose rows may be the same."""
    texts = {match[1]: path for path in paths if (match := _CSV_NAME.fullmatch(path))}
    for path in paths if texts else ():
        if (text := texts.get(path.rpartition(".")[0])) and not _CSV_NAME.fullmatch(path):
            raise InputError(
                f"{text} looks like a copy of {path}. Name only one of them; or if their rows "
                "differ, give a quoted glob for each extension, such as '*.csv'."
            )


def _found_file(file: Entry, in_path: Partition, table: DeltaTable | None) -> FoundFile:
    found = FoundFile(file.location, file.n_bytes, file.modified_ns, in_path, table)
    if table is None:
        return found
    logged = table.files[real_path(file.location)]
    return found._replace(partition=logged.partition, deletion_vector=logged.deletion_vector)


def _without_side_files(named: list[str]) -> list[str]:
    """Drop the writers' markers and earlier results that a shell puts in place of `folder/*`."""
    by_folder: dict[str, dict[str, Entry]] = {}
    for location in named:
        name = locations.name_of(location)
        if name in RESULT_NAMES and (entry := locations.look_up(location)):
            by_folder.setdefault(parent_of(location), {})[name] = entry
    results = {
        entries[name].location
        for entries in by_folder.values()
        for name in result_names(entries) & entries.keys()
    }
    return [
        location
        for location in named
        if location not in results and not _WRITER_MARKER.fullmatch(locations.name_of(location))
    ]


def _valid_files(
    found: dict[str, Entry], named: list[str], folders: Folders, logged: Container[str]
) -> list[Entry]:
    """Refuse files of other lakehouse tables, and drop uncommitted ones. Links are followed too."""
    plain = {real: entry for real, entry in found.items() if entry.location not in logged}
    paths = dict.fromkeys([*(entry.location for entry in plain.values()), *plain])
    if table := table_above(paths, folders):
        raise table.refusal()
    not_committed, vanished = check_commits(paths, folders)
    side = side_files(paths)
    invalid = not_committed | side
    for real, entry in plain.items():
        if not invalid.isdisjoint(names := (real, entry.location)):
            why = "not committed" if side.isdisjoint(names) else "no shard of its dataset"
            folders.passed_over[entry.location] = why
    for path in vanished:
        if any(_covers(location, path) for location in named):
            folders.passed_over[path] = "in Spark's log, but gone"
    files = [entry for real, entry in found.items() if invalid.isdisjoint((real, entry.location))]
    if not files:
        raise InputError(
            f"No input file is committed: {min(invalid)}, for one, is not valid according to "
            "Spark's _spark_metadata or Databricks' _committed_ files. Let the job that writes "
            "them finish, or copy the files to another folder."
        )
    return files


def _covers(location: str, path: str) -> bool:
    """Whether a file at `path` would be among those of the folder or glob at `location`."""
    (root, patterns), (other_root, names) = locations.split(location), locations.split(path)
    patterns = tuple(takewhile(lambda pattern: pattern != "**", patterns))
    pairs = zip(names, patterns, strict=False)
    return root == other_root and all(n == p or fnmatchcase(n, p) for n, p in pairs)


def _files_at(location: str, folders: Folders, seen: Sequence[str] | None) -> list[Entry]:
    entry = locations.look_up(location)
    if entry and not entry.is_folder:
        return [entry]
    root, names = locations.split(location)
    if entry:
        files = list(_walk(location, folders))
        problem = "holds no data files"
        if not files and result_names(folders.entries(location)):
            problem = "is a birchdisk output, not an input"
            problem += f": its rows are in {ROWS}" if ROWS in folders.entries(location) else ""
        elif not files and any(name.endswith(".txt") for name in folders.entries(location)):
            problem += ": .txt files are passed over as notes, unless a glob asks for '*.txt'"
    elif any(map(_WILDCARD.search, names)):
        files = list(_match(root, names, folders))
        problem = "matches no data files"
    else:
        files, problem = [], "does not exist"
    if not files:
        is_empty = "no data files" in problem
        is_absent_url = not entry and locations.is_url(location)  # a store has no empty folders
        is_known = is_absent_url and any(names_below(location, p) is not None for p in seen or ())
        if seen is not None and (is_empty or is_known):
            return []
        raise (NoRowsError if is_empty or is_absent_url else InputError)(
            f"{location} {problem}. Name a data file, such as Parquet, or a folder of them."
        )
    return files


def _walk(folder: str, folders: Folders, above: frozenset[str] = frozenset()) -> Iterator[Entry]:
    real = real_path(folder)
    if real in above:  # a link can lead back up
        return
    entries = _without_results(folders.entries(folder))
    if table := table_at(folder, folders):  # now, and not after listing all its files
        if table.format != "Delta":
            raise table.refusal()
        yield Entry(folder, True, 0, 0)  # its log says which files it stands for
        return
    for name, entry in entries.items():
        if not _is_data(name, entry, folders):
            continue
        if entry.is_folder:
            yield from _walk(entry.location, folders, above | {real})
        else:
            yield entry


def _match(location: str, patterns: tuple[str, ...], folders: Folders) -> Iterator[Entry]:
    n_plain = next((i for i, p in enumerate(patterns) if _WILDCARD.search(p)), len(patterns))
    here = locations.look_up(locations.join(location, patterns[:n_plain]))
    if here is None:
        return
    if n_plain == len(patterns):
        yield from _walk(here.location, folders) if here.is_folder else [here]
        return
    if not here.is_folder:
        return
    pattern, rest = patterns[n_plain], patterns[n_plain + 1 :]
    if pattern == "**":
        yield from _match(here.location, rest, folders)
        rest = (pattern, *rest)
    for name, entry in _without_results(folders.entries(here.location)).items():
        asked_for = pattern.startswith(_HIDDEN) or _NOTES.fullmatch(pattern)
        is_match = (entry.is_folder or not rest) and fnmatchcase(name, pattern)
        if is_match and (asked_for or _is_data(name, entry, folders)):
            yield from _match(entry.location, rest, folders)


def _without_results(entries: dict[str, Entry]) -> dict[str, Entry]:
    results = result_names(entries)
    return {name: entry for name, entry in entries.items() if name not in results}


def _is_data(name: str, entry: Entry, folders: Folders) -> bool:
    """Whether to read it. If not, and it is no writer's marker, the summary will name it."""
    if entry.is_folder and (not name.startswith(_HIDDEN) or (name[0] == "_" and "=" in name)):
        return True
    if _WRITER_MARKER.fullmatch(name) or _WORK_FOLDER.fullmatch(name):
        return False
    if name.startswith(_HIDDEN):
        folders.passed_over[entry.location] = "hidden"
    elif _NOTES.fullmatch(name):
        folders.passed_over[entry.location] = "named like a note"
    elif not entry.n_bytes and name.lower().endswith((".csv", ".tsv")):
        folders.passed_over[entry.location] = "empty"  # Spark writes one for an empty partition
    else:
        return True
    return False


def _partitions(files: Sequence[Entry]) -> list[Partition]:
    """The partition values of each file."""
    partitions = [partition_in_path(file.location) for file in files]
    texts: dict[str, set[str]] = {}
    for partition in partitions:
        for key, text in partition.items():
            if text not in (HIVE_NULL, _OLD_DUCKDB_NULL):
                texts.setdefault(key, set()).add(text)
    numeric = {key for key, values in texts.items() if all(map(DECIMAL.fullmatch, values))}

    def value(key: str, text: str) -> str | None:
        is_null = text == HIVE_NULL or (text == _OLD_DUCKDB_NULL and key in numeric)
        return None if is_null else text

    return [tuple((key, value(key, text)) for key, text in p.items()) for p in partitions]


def partition_in_path(file: str) -> dict[str, str]:
    texts: dict[str, str] = {}
    for folder in locations.split(file)[1][:-1]:
        key, equals, text = folder.partition("=")
        if key and equals:
            texts[unquote(key)] = unquote(text)
        else:
            texts.clear()
    return texts


def _natural_order(entry: Entry, written_ms: int | None) -> list[tuple[list[int | str], str]]:
    """A Delta table's files have random names, so within a folder the older ones come first."""
    *folders, file = locations.split(entry.location)[1]
    return [
        ([int(run) if i % 2 else run for i, run in enumerate(re.split(r"(\d+)", name))], name)
        for name in (*folders, file if written_ms is None else f"{written_ms}-{file}")
    ]
