"""Replacing the result in OUT by a redo journal, in the same steps on every kind of storage.

1. Stage: the new files go to a hidden folder in OUT. The old result is untouched.
2. Commit: a journal of the changes to make appears there, all at once.
3. Apply: the report is withdrawn, each file is replaced in one step, and the new report comes last.

Step 3 can be repeated from any point, so the next run finishes what a failure cut short.
"""

import json
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from enum import Enum
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from birchdisk.errors import BirchdiskError, InputError
from birchdisk.filesystem import locations
from birchdisk.filesystem.durable import link_or_copy
from birchdisk.filesystem.result_files import (
    ALL_LABELS,
    JOURNAL,
    MODEL,
    MODEL_FILES,
    PAGE,
    PENDING,
    REPORT,
    RESULT_FILES,
    has_our_page,
    is_users_own,
    part_paths,
    read_report,
)


class State(Enum):
    """What this run has done to OUT. Each value ends a sentence about OUT."""

    UNCHANGED = "is as it was"
    RECOVERED = "holds the result that an earlier run had left unfinished"
    UNFINISHED = "may be partly replaced, until the next run on it makes it whole"
    PUBLISHED = "holds the new result"


class Journal(NamedTuple):
    """The changes that turn one result into the next. Paths are of files, relative to OUT."""

    put: dict[str, str]  # each new file, and where it is staged
    remove: list[str]  # the old files that no new one replaces


class Publisher(ABC):
    """Decides what changes in OUT, and in which order. Subclasses do the file operations."""

    def __init__(self, output: str, location: str, work_path: Path) -> None:
        self.output = output  # as messages name it
        self.location = location
        self.work_path = work_path  # where the run's work folder must be
        self.state = self._state_before = State.UNCHANGED

    def check_replaceable(self, names: Sequence[str], overwrite: bool) -> list[str]:
        """Refuse to replace what must stay. Returns the files of the result that OUT holds."""
        reported = report["files"] if (report := read_report(self.location)) else []
        if reported and not overwrite:
            raise InputError(
                f"{self.output} already holds a result. Use --overwrite to replace it, "
                "or another -o."
            )
        if not reported and self.exists(REPORT) and self.exists(MODEL):
            present = ", ".join(filter(self.exists, MODEL_FILES))
            raise InputError(
                f"The {REPORT} in {self.output} is damaged, so it cannot be told which files there "
                f"may be replaced. Move away {present}, or use another -o."
            )
        if not reported and self.exists(MODEL) and self.exists(ALL_LABELS):
            raise InputError(
                f"The {REPORT} in {self.output} is missing, and its {ALL_LABELS}/ cannot be "
                "carried on without it. Restore it from a copy, or use another -o."
            )
        ours = [name for name in RESULT_FILES if name in reported]
        if reported and has_our_page(self.location):
            ours.append(PAGE)
        for name in names:
            if name not in ours and self.exists(name):
                raise InputError(
                    f"{self.output} holds a {name} that is not part of a birchdisk result. "
                    "Move it away, or use another -o."
                )
        return [path for name in ours for path in self._files_at(name) if not is_users_own(path)]

    def held_files(self) -> dict[str, str]:
        """The path and the location of each file of the result that OUT holds."""
        return {path: self._at(path) for path in self.check_replaceable((), overwrite=True)}

    def publish(
        self, staging: Path, parts: Sequence[str], overwrite: bool, carried: Mapping[str, str]
    ) -> None:
        """Put the files below `staging`, and the parts of the labels, in place of OUT's result.

        `carried` gives more paths of the new result, each with where its content is now. One that
        is in its place already is left alone.
        """
        tops = {path.partition("/")[0] for path in carried}
        names = [name for name in RESULT_FILES if name in tops or (staging / name).exists()]
        staying = {path for path, location in carried.items() if location == self._at(path)}
        old_files = [p for p in self.check_replaceable(names, overwrite) if p not in staying]
        stored = dict(zip(part_paths(len(parts)), parts, strict=True))
        for path, location in carried.items():
            if path not in staying and not (staging / path).exists():
                if path != REPORT and (copy := self._copy_in_store(location)):
                    stored[path] = copy
                else:
                    link_or_copy(location, staging / path)
        digest = sha256((staging / REPORT).read_bytes()).digest()
        try:
            self._replace(staging, stored, old_files)
        except BaseException as error:
            if self.state is State.UNFINISHED:
                # After a signal or a passing fault, OUT need not wait for the next run.
                with suppress(OSError):
                    self._apply_journal()
                    is_new = sha256(locations.read_bytes(self._at(REPORT))).digest() == digest
                    self.state = State.PUBLISHED if is_new else self._state_before
            if self.state is not State.PUBLISHED or not isinstance(error, OSError):
                raise

    def recover(self) -> None:
        """Finish a committed result, or drop one that never was committed."""
        if self._apply_journal():
            self.state = State.RECOVERED
        self.clear_pending()

    def clear_pending(self) -> None:
        if self.exists(PENDING):
            self.remove([JOURNAL])  # first: it must never outlive the files that it lists
            self._remove_folder(PENDING)

    def _replace(self, staging: Path, parts: Mapping[str, str], old_files: list[str]) -> None:
        put = self._stage(staging, parts)
        journal = Journal(put, [path for path in old_files if path not in put])
        self._write(draft := f"{JOURNAL}.draft", json.dumps(journal._asdict()).encode())
        self._begin_change()
        self._place({JOURNAL: draft})
        self._apply(journal)
        self.state = State.PUBLISHED

    def _begin_change(self) -> None:
        self._state_before, self.state = self.state, State.UNFINISHED

    def _apply_journal(self) -> bool:
        """Finish the changes of a committed journal. Returns whether there was one."""
        if not self.exists(JOURNAL):
            return False
        try:
            stored = json.loads(locations.read_bytes(self._at(JOURNAL)))
            journal = Journal(stored["put"], stored["remove"])
            paths = [*journal.put.keys(), *journal.put.values(), *journal.remove]
            if any(name in ("", "..") for path in paths for name in path.split("/")):
                raise ValueError("a path leads out of OUT")
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise self._damaged() from error
        self.state = State.UNFINISHED
        self._apply(journal)
        return True

    def _apply(self, journal: Journal) -> None:
        self.remove([REPORT])
        self._put_in_place(journal)

    def _put_in_place(self, journal: Journal) -> None:
        self.remove(journal.remove)
        # A model that has seen the new rows must not be there before their labels are.
        last = [name for name in (MODEL, REPORT) if name in journal.put]
        self._place({path: staged for path, staged in journal.put.items() if path not in last})
        for name in last:
            self._place({name: journal.put[name]})

    def _damaged(self) -> BirchdiskError:
        return BirchdiskError(
            f"An earlier run left a result unfinished in {self._at(PENDING)}, and it is damaged. "
            "Save what you need of it and remove it, or use another -o."
        )

    def _at(self, path: str) -> str:
        return locations.join(self.location, tuple(path.split("/")))

    def exists(self, path: str) -> bool:
        return locations.look_up(self._at(path)) is not None

    def _files_at(self, path: str) -> list[str]:
        """`path` if it is a file, or else the files below it."""
        entry = locations.look_up(self._at(path))
        if entry is None or not entry.is_folder:
            return [path] if entry else []
        files = []
        with suppress(FileNotFoundError):  # a store may know of an empty folder, and not list it
            for name, child in locations.list_folder(entry.location).items():
                files += self._files_at(f"{path}/{name}") if child.is_folder else [f"{path}/{name}"]
        return files

    def _copy_in_store(self, location: str) -> str | None:
        """A copy below PENDING, if the store can make one without sending the file here."""
        return None

    @abstractmethod
    def probe(self, old_files: Sequence[str]) -> None:
        """Try each operation that publishing needs, so that none first fails after the scans."""

    @abstractmethod
    def make_parts_folder(self) -> str:
        """Where workers write labels. Its name is new, since an earlier run's may still be busy."""

    @abstractmethod
    def _stage(self, staging: Path, parts: Mapping[str, str]) -> dict[str, str]:
        """Store every new file durably below PENDING. Returns the journal's `put`."""

    @abstractmethod
    def _write(self, path: str, content: bytes) -> None: ...

    @abstractmethod
    def _place(self, put: Mapping[str, str]) -> None:
        """Replace each file by its staged one, in one step. Safe to repeat."""

    @abstractmethod
    def remove(self, paths: Sequence[str]) -> None:
        """Remove those that are files, and the folders that this empties. Safe to repeat."""

    @abstractmethod
    def _remove_folder(self, path: str) -> None: ...


def files_below(folder: Path) -> list[str]:
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())
