"""The files that birchdisk itself wrote in a folder, which may hold the user's data too."""

import json
from collections.abc import Mapping

from birchdisk.filesystem.locations import Entry, join, read_bytes
from birchdisk.filesystem.result_files import (
    CURATED_FILES,
    JOURNAL_NAME,
    MODEL,
    MODEL_FILES,
    PAGE,
    PENDING,
    REPORT,
    RESULT_FILES,
    parse_report,
)

SWEEP_FILES = STATE, TABLE, PICTURE = "sweep.json", "sweep.csv", "sweep.png"
SWEEP_FORMAT = "birchdisk-sweep-1"
RESULT_NAMES = {*RESULT_FILES, *SWEEP_FILES}  # that a run or a sweep may write


def result_names(entries: Mapping[str, Entry]) -> set[str]:
    """Those of one folder's `entries` that belong to a result or a sweep."""
    names: set[str] = set()
    # A report.json with no other file of a result beside it is not worth reading.
    if len(entries.keys() & RESULT_FILES) > 1 and (content := _content(entries, REPORT)):
        if report := parse_report(content):
            names |= {*report["files"], PAGE}
        elif MODEL in entries and not _is_json(content):  # a report that was cut short
            names |= {*MODEL_FILES}
    if PENDING in entries and (
        journal := read_bytes(join(entries[PENDING].location, (JOURNAL_NAME,)))
    ):  # of a result that is not all in place
        names |= {*MODEL_FILES, *(name for name in CURATED_FILES if name.encode() in journal)}
    if entries.keys() & {TABLE, PICTURE} and SWEEP_FORMAT.encode() in _content(entries, STATE):
        names |= {*SWEEP_FILES}
    return names


def _content(entries: Mapping[str, Entry], name: str) -> bytes:
    return read_bytes(entries[name].location) if name in entries else b""


def _is_json(content: bytes) -> bool:
    try:
        json.loads(content)
    except ValueError:
        return False
    return True
