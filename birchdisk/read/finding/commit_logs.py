"""Which files Spark and Databricks committed. Failed and repeated tasks leave others behind."""

import io
import json
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from urllib.parse import unquote

from birchdisk.errors import InputError
from birchdisk.filesystem import locations
from birchdisk.filesystem.locations import Entry, parent_of, upward_from
from birchdisk.read.finding.folders import Folders

_SPARK_LOG = "_spark_metadata"
_SPARK_BATCH = re.compile(r"(\d+)(\.compact)?")
_LOG_BUFFER_BYTES = 2**20  # behind a URL, every read is a request
_TRANSACTION = re.compile(r"-tid-([a-z0-9]+)-")
_COMMITTED, _STARTED = "_committed_", "_started_"


def check_commits(files: Collection[str], folders: Folders) -> tuple[set[str], set[str]]:
    """Those of `files` that their writer's log does not count, and logged files that are gone."""
    by_folder: dict[str, list[str]] = {}
    for file in files:
        by_folder.setdefault(parent_of(file), []).append(file)
    invalid: set[str] = set()
    by_log: dict[str, list[str]] = {}
    for folder, held in by_folder.items():
        invalid.update(_uncommitted_by_databricks(folder, held, folders))
        logs = (folders.subfolder(above, _SPARK_LOG) for above in upward_from(folder))
        if log := next(filter(None, logs), None):
            by_log.setdefault(log, []).extend(held)
    vanished: set[str] = set()
    for log, held in by_log.items():
        omitted, others = _compare_with_spark(log, held, folders)
        invalid.update(omitted)
        vanished.update(
            path
            for path in others
            if locations.name_of(path) not in folders.visible_entries(parent_of(path))
        )
    return invalid, vanished


def _compare_with_spark(
    log: str, files: list[str], folders: Folders
) -> tuple[list[str], list[str]]:
    """The files that Spark's streaming log omits, and the others that it lists."""
    sink_depth = len(locations.split(log)[1]) - 1
    relative = {file: locations.split(file)[1][sink_depth:] for file in files}
    is_committed = dict.fromkeys(relative.values(), False)
    depths = set(map(len, is_committed))
    others: dict[tuple[str, ...], bool] = {}
    for batch in _current_batches(log, folders):  # each has a version, then a line for each file
        with _parsing(batch), locations.open_binary(batch.location) as stream:
            lines = io.BufferedReader(stream, _LOG_BUFFER_BYTES)  # type: ignore[type-var]
            if lines.readline().strip() != b"v1":
                raise ValueError("it does not start with v1")
            for record in map(json.loads, filter(bytes.strip, lines)):
                # The log has absolute URIs, and the folder may have moved: match their ends.
                names = tuple(unquote(record["path"]).split("/"))
                is_added = record.get("action") != "delete"
                endings = is_committed.keys() & {names[-depth:] for depth in depths}
                is_committed |= dict.fromkeys(endings, is_added)
                if not endings:
                    others[names] = is_added
    # All the files of a sink lie at one depth, below its key=value folders.
    depth = min((len(ending) for ending, is_added in is_committed.items() if is_added), default=0)
    sink = parent_of(log)
    listed = [
        locations.join(sink, n[-depth:]) for n, is_added in others.items() if depth and is_added
    ]
    if not any(is_committed.values()):
        # A sink makes only key=value folders, so any other that it never logged is not its own.
        files = [file for file in files if all("=" in name for name in relative[file][:-1])]
    return [file for file in files if not is_committed[relative[file]]], listed


def _current_batches(log: str, folders: Folders) -> list[Entry]:
    """The last compacted batch, which sums up all before it, and those after it."""
    batches: dict[int, Entry] = {}
    first = 0
    for name, entry in sorted(folders.entries(log).items()):
        if batch := _SPARK_BATCH.fullmatch(name):
            batches[int(batch[1])] = entry
            first = max(first, int(batch[1])) if batch[2] else first
    numbers = range(first, max(batches, default=-1) + 1)
    for number in numbers:
        if number not in batches:
            raise InputError(
                f"{log} lacks batch {number}, so it does not say which files are valid. "
                "Restore the batch, or move the log away to read every file."
            )
    return [batches[number] for number in numbers]


def _uncommitted_by_databricks(folder: str, files: list[str], folders: Folders) -> Iterator[str]:
    """The files that Databricks removed, or never committed.

    A transaction writes `_started_ID`, files named `*-tid-ID-*`, and then `_committed_ID`.
    """
    names = {file: locations.name_of(file) for file in files}
    if folder not in folders.listed and not any(map(_TRANSACTION.search, names.values())):
        return
    entries = folders.visible_entries(folder)
    added: set[str] = set()
    removed: set[str] = set()
    for name, entry in entries.items():
        if name.startswith(_COMMITTED) and entry.n_bytes:  # a cancelled job leaves an empty one
            with _parsing(entry):
                changes = json.loads(locations.read_bytes(entry.location))
                added.update(changes["added"])
                removed.update(changes.get("removed", ()))
    names_show_transactions = all(map(_TRANSACTION.search, added))
    for file, name in names.items():
        # VACUUM removes old markers, and other writers make none. Databricks reads such files.
        if transaction := _TRANSACTION.search(name):
            is_tracked = any(mark + transaction[1] in entries for mark in (_STARTED, _COMMITTED))
        else:
            is_tracked = not names_show_transactions
        if name in removed or (is_tracked and name not in added):
            yield file


@contextmanager
def _parsing(log: Entry) -> Iterator[None]:
    try:
        yield
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{log.location} should list the valid data files, but is damaged ({error}). "
            "Restore it, or copy the valid files to another folder."
        ) from error
