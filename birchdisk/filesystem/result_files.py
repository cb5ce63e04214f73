"""The files of a result, and how to tell that birchdisk wrote them."""

import json
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from birchdisk.data.report import Report
from birchdisk.filesystem import locations

REPORT, MODEL, CLUSTERS, PAGE = "report.json", "model.h5", "clusters.parquet", "report.html"
PROFILES, EXAMPLES = "profiles.parquet", "examples.parquet"
LABELS = {"parquet": "labels.parquet", "hdf5": "labels.h5"}
# The folders that `update` keeps, and the paths in them that are its own.
FOLDERS = ALL_LABELS, SUMMARIES, HISTORY = "labels", "summaries", "history"
DATASET_PART = re.compile(rf"{ALL_LABELS}/part-(\d{{6,}})\.parquet")
SUMMARIES_PART = re.compile(rf"{SUMMARIES}/part-(\d{{6,}})\.bin")
HISTORY_FILE = re.compile(rf"{HISTORY}/(\d{{6,}})/(.+)")
MODEL_FILES = (*LABELS.values(), *FOLDERS, CLUSTERS, PROFILES, EXAMPLES, MODEL, PAGE, REPORT)
CURATED_FILES = DUPLICATES, SAMPLE, ROWS = "duplicates.parquet", "sample.parquet", "rows.parquet"
RESULT_FILES = (*CURATED_FILES, *MODEL_FILES)
PAGE_MARK = '<meta name="generator" content="birchdisk">'
# In OUT while a result is on its way in: its files, and the journal that commits it.
PENDING, JOURNAL_NAME = ".birchdisk-pending", "journal.json"
JOURNAL = f"{PENDING}/{JOURNAL_NAME}"
# In OUT from when a rollback takes effect until it ends, so that its retry undoes no second step.
ROLLED_BACK = ".birchdisk-rolled-back"


def parse_report(content: bytes) -> Report | None:
    """The report, if birchdisk wrote it."""
    try:
        report = json.loads(content)
        return _completed(report) if report["versions"]["birchdisk"] and report["files"] else None
    except (ValueError, KeyError, TypeError):
        return None


def _completed(report: Any) -> Report:
    """Add the keys that earlier releases did not write."""
    if "n_clusters" in report:
        report |= {"levels": [], "roles": {}, "text": None, "unread": {}, "csv": []} | report
        report |= {"segments": [], "approximate": None, "label_parts": []} | report
        if report["drift"]:
            report["drift"] = {"emerging": [], "idle": [], "shifts": []} | report["drift"]
        if report["k_choice"]:
            report["k_choice"] = {"criterion": "simplified silhouette"} | report["k_choice"]
    return report


def read_report(output: str | Path) -> Report | None:
    return parse_report(locations.read_bytes(locations.join(str(output), (REPORT,))))


def has_our_page(output: str | Path) -> bool:
    """Whether birchdisk wrote the report.html in this folder."""
    return PAGE_MARK.encode() in locations.read_bytes(locations.join(str(output), (PAGE,)), 1024)


_encode = json.JSONEncoder(allow_nan=False).encode


def write_report(output: Path, report: Report) -> Report:
    """Returns it as a reader will find it, with lists for tuples."""
    with (output / REPORT).open("w") as file:
        file.writelines(_json_pieces(report, "\n"))
    return json.loads((output / REPORT).read_text())


def _json_pieces(value: object, new_line: str) -> Iterator[str]:
    """Indented JSON, with each item of a list on one line: `json` indents many times as slowly."""
    inner = new_line + " "
    if isinstance(value, dict) and value:
        for at, (key, item) in enumerate(value.items()):
            yield f"{',' if at else '{'}{inner}{_encode(key)}: "
            yield from _json_pieces(item, inner)
        yield new_line + "}"
    elif isinstance(value, list) and value:
        yield from (f"{',' if at else '['}{inner}{_encode(item)}" for at, item in enumerate(value))
        yield new_line + "]"
    else:
        yield _encode(value)


def with_folders(report: Report, paths: Collection[str]) -> Report:
    """The report of a result that also has these files of labels/ and history/."""
    files = sorted({*report["files"]} - {*FOLDERS} | {path.partition("/")[0] for path in paths})
    return {**report, "files": files, "label_parts": sorted(filter(DATASET_PART.fullmatch, paths))}


def numbered_files(output: str, folder: str, form: re.Pattern[str]) -> dict[int, locations.Entry]:
    """The parts in one of OUT's FOLDERS, by their numbers."""
    with suppress(FileNotFoundError, NotADirectoryError):
        entries = locations.list_folder(locations.join(output, (folder,))).items()
        return {int(m[1]): at for name, at in entries if (m := form.fullmatch(f"{folder}/{name}"))}
    return {}


def is_users_own(path: str) -> bool:
    """Whether a file in one of the FOLDERS was put there by someone else."""
    is_ours = any(form.fullmatch(path) for form in (DATASET_PART, SUMMARIES_PART, HISTORY_FILE))
    return path.partition("/")[0] in FOLDERS and not is_ours


def dataset_part(number: int) -> str:
    return f"{ALL_LABELS}/part-{number:06}.parquet"


def summaries_part(number: int) -> str:
    return f"{SUMMARIES}/part-{number:06}.bin"


def part_paths(n_parts: int) -> list[str]:
    """The parts of the labels. Numbers of one width sort in the order of the rows."""
    width = max(len(str(n_parts)), 5)
    return [f"{LABELS['parquet']}/part-{index:0{width}}.parquet" for index in range(n_parts)]
