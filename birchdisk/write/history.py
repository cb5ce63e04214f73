"""OUT/history/: the files that each of the last steps replaced, in a numbered folder."""

from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from birchdisk.data.report import Report, Undo
from birchdisk.errors import InputError
from birchdisk.filesystem import locations
from birchdisk.filesystem.result_files import (
    ALL_LABELS,
    HISTORY,
    HISTORY_FILE,
    REPORT,
    dataset_part,
    parse_report,
)
from birchdisk.write.labels.dataset import is_intact

KEPT_UPDATES = 7

Files = Mapping[str, str]  # paths in OUT, and where each one's content is now


class Ledger(NamedTuple):
    """The files of labels/ and summaries/ in a new result."""

    files: dict[str, str]
    checksums: dict[str, list[int]]  # as the report's `label_checksums`


def after_update(old: Files, new: Files, report: Report | None) -> tuple[dict[str, str], Undo]:
    """The history, once `new` has taken the place of `old`, the files of this `report`."""
    numbers = {path: int(match[1]) for path in old if (match := HISTORY_FILE.fullmatch(path))}
    # The report's own step may be lost, and its number must not pass to another.
    step = 1 + max(
        [*numbers.values(), report["undo"]["step"] if report and "undo" in report else 0]
    )
    kept = {path: old[path] for path, number in numbers.items() if number > step - KEPT_UPDATES}
    replaced = [path for path, at in old.items() if path not in numbers and new.get(path) != at]
    unchanged = old.keys() - numbers.keys() - set(replaced)
    # Labels that are damaged already stay out of the history, where they would bar a rollback.
    checksums = _checksums(report) if report else {}
    for path in [path for path in replaced if path.startswith(ALL_LABELS)]:
        if _is_damaged(path, old[path], checksums):
            replaced.remove(path)
            if path in new and locations.crc32_of(new[path]) == checksums.get(path):
                unchanged.add(path)
    kept |= {f"{HISTORY}/{step:06}/{path}": old[path] for path in replaced}
    return kept, {"step": step, "files": sorted(replaced), "kept": sorted(unchanged)}


def before_update(output: str, files: Files, report: Report | None) -> dict[str, str]:
    """What OUT held before its last step, given the `files` and the `report` that it holds now."""
    matches = [match for path in files if (match := HISTORY_FILE.fullmatch(path))]
    if not matches:
        raise InputError(
            f"{output} has no update to undo. Only the last {KEPT_UPDATES} that replaced a result "
            "there can be; after an update to a new -o, go back to the earlier folder."
        )
    undo = report.get("undo") if report else None
    step = undo["step"] if undo else max(int(match[1]) for match in matches)
    older = {match[0]: files[match[0]] for match in matches if int(match[1]) < step}
    restored = {match[2]: files[match[0]] for match in matches if int(match[1]) == step}
    earlier = parse_report(locations.read_bytes(restored[REPORT])) if REPORT in restored else None
    if not earlier or not (undo or _follows(report, earlier)):
        raise _damaged(output, step, REPORT)
    checksums = _checksums(earlier)
    # Labels that the user had deleted by then do not stand in the way.
    expected = undo["files"] if undo else [p for p in checksums if not p.startswith("labels")]
    for path in sorted({*expected, *restored}):
        if path not in restored or _is_damaged(path, restored[path], checksums):
            raise _damaged(output, step, path)
    unchanged = undo["kept"] if undo else earlier.get("label_parts", ())
    return older | {path: files[path] for path in unchanged if path in files} | restored


def copies_of(output: str, name: str) -> list[str]:
    """Where each step of the history would have this file, the newest first."""
    with suppress(FileNotFoundError, NotADirectoryError):
        steps = locations.list_folder(locations.join(output, (HISTORY,)))
        return [locations.join(steps[step].location, (name,)) for step in sorted(steps)[::-1]]
    return []


def _checksums(report: Report) -> dict[str, int]:
    of_parts = {path: crc32 for path, (crc32, *_) in report.get("label_checksums", {}).items()}
    return of_parts | report.get("crc32", {})


def _is_damaged(path: str, location: str, checksums: Mapping[str, int]) -> bool:
    can_be_checked = path in checksums or path.endswith(".parquet")
    return can_be_checked and not is_intact(location, checksums.get(path))


def _follows(report: Report | None, earlier: Report) -> bool:
    """For a report without `undo`: whether it can have come right after `earlier`.

    Each update adds at most one part to the labels, so two more show that a step is lost.
    """
    added = set(report.get("label_parts", ()) if report else ()) - {*earlier.get("label_parts", ())}
    return len(added - {dataset_part(0)}) <= 1


def _damaged(output: str, step: int, path: str) -> InputError:
    return InputError(
        f"{HISTORY}/{step:06}/{path} in {output} is lost or damaged, so the last step cannot be "
        "undone, and nothing was changed. Restore it from a copy, or correct the input and run "
        "update again."
    )
