"""Publishing to a folder on a file system, by renaming."""

import errno
import os
import shutil
import uuid
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from birchdisk.errors import InputError
from birchdisk.filesystem.durable import sync
from birchdisk.filesystem.result_files import PENDING, REPORT
from birchdisk.write.publisher import Journal, Publisher, State, files_below


class LocalPublisher(Publisher):
    def __init__(self, output: str, path: Path) -> None:
        self._out = out = path.resolve()
        if out.exists() and not out.is_dir():
            raise InputError(f"{output} is a file. Give -o a folder for the results.")
        super().__init__(output, str(out), _work_path(out))
        self._pending = out / PENDING
        self._old, self._new, self._current = (self._pending / n for n in ("old", "new", "current"))

    def probe(self, old_files: Sequence[str]) -> None:
        (trial := self.work_path / "probe").mkdir()
        exists = self._out.exists()
        trial = trial.rename(self._pending if exists else trial.with_name("probed"))
        sync(trial.parent)
        trial.rmdir()
        for path in old_files:
            # This cannot remove a file, but is first refused wherever removing it would be:
            # in a read-only folder, in a sticky one if another user owns it, or if it is immutable.
            with suppress(NotADirectoryError):
                (self._out / path).rmdir()

    def make_parts_folder(self) -> str:
        (folder := self.work_path / f"parts-{uuid.uuid4().hex}").mkdir()
        return str(folder)

    def recover(self) -> None:
        if (self.work_path / "current").is_symlink():  # the work folder is about to be cleared
            raise InputError(
                f"birchdisk 0.1 was stopped while it replaced {self.output}, whose files may still "
                f"lie in {self.work_path}. Finish that run with 0.1, or delete both folders."
            )
        super().recover()

    def _replace(self, staging: Path, parts: Mapping[str, str], old_files: list[str]) -> None:
        for path, part in parts.items():
            Path(part).rename(staging / path)
        for written in (*staging.rglob("*"), staging):
            sync(written)
        if self._out.exists():
            super()._replace(staging, {}, old_files)
        else:
            self._begin_change()
            staging.rename(self._out)
            sync(self._out.parent)
            self.state = State.PUBLISHED

    def _stage(self, staging: Path, parts: Mapping[str, str]) -> dict[str, str]:
        self._pending.mkdir()
        staging.rename(self._new)
        sync(self._pending)
        sync(self._out)
        return {path: f"{PENDING}/new/{path}" for path in files_below(self._new)}

    def _apply(self, journal: Journal) -> None:
        if not (self._new / REPORT).exists():  # it moves last, so all is in place
            return
        if self._switch_by_links([*journal.remove, *journal.put]):
            self._put_in_place(journal)
        else:
            super()._apply(journal)

    def _switch_by_links(self, paths: Sequence[str]) -> bool:
        """Show readers all the new files at once, if links allow it.

        Each path becomes a symbolic link through `current`, and one rename turns `current` from
        the old files to the new. The new files then replace links that lead to them already.
        """
        if not self._current.is_symlink() and not self._link_old_files(paths):
            return False
        if self._current.resolve() != self._new:
            for path in paths:
                self._link(self._out / path, self._current / path)
            self._sync_folders_of(paths)
            self._link(self._current, self._new)
            sync(self._pending)
        return True

    def _link_old_files(self, paths: Sequence[str]) -> bool:
        """Make `current` show the old files. Changes nothing that a reader sees.

        Fails on a file system without links, for another user's files (fs.protected_hardlinks),
        where a file gives way to a folder or the reverse, and if it has been tried before.
        """
        try:
            self._old.mkdir()
            for path in paths:
                (self._old / path).parent.mkdir(parents=True, exist_ok=True)
                if (self._out / path).exists():
                    os.link((self._out / path).resolve(), self._old / path)
            self._sync_folders_of(f"{PENDING}/old/{path}" for path in paths)
            self._link(self._current, self._old)
        except OSError:
            if not self._old.exists():  # without this mark, a later try could link a mixture
                raise
            return False
        sync(self._pending)
        return True

    def _link(self, path: Path, target: Path) -> None:
        (draft := self._pending / "link").unlink(missing_ok=True)
        draft.symlink_to(os.path.relpath(target, path.parent))
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.replace(path)

    def _write(self, path: str, content: bytes) -> None:
        (self._out / path).write_bytes(content)
        sync(self._out / path)

    def _place(self, put: Mapping[str, str]) -> None:
        for path, staged in put.items():
            if (self._out / staged).exists():
                (self._out / path).parent.mkdir(parents=True, exist_ok=True)
                (self._out / staged).replace(self._out / path)
        self._sync_folders_of(put)

    def remove(self, paths: Sequence[str]) -> None:
        present = [p for p in paths if self.exists(p) and not _is_folder(self._out / p)]
        for path in present:
            (self._out / path).unlink()
        self._sync_folders_of(present)
        for folder in sorted({f for path in paths for f in Path(path).parents[:-1]}, reverse=True):
            if _is_folder(self._out / folder) and not any((self._out / folder).iterdir()):
                (self._out / folder).rmdir()

    def _remove_folder(self, path: str) -> None:
        if self.exists(path):
            shutil.rmtree(self._out / path)

    def exists(self, path: str) -> bool:
        try:
            (self._out / path).lstat()
        except (FileNotFoundError, NotADirectoryError):
            return False
        return True

    def _files_at(self, path: str) -> list[str]:
        # What a user's link leads to is not ours to remove.
        return [path] if (self._out / path).is_symlink() else super()._files_at(path)

    def _sync_folders_of(self, paths: Iterable[str]) -> None:
        for folder in {folder for path in paths for folder in Path(path).parents}:
            sync(self._out / folder)


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _work_path(out: Path) -> Path:
    """Place the work folder beside OUT if files can be renamed from there, or else inside it."""
    inside = out / ".birchdisk"
    if out.exists() and (inside.exists() or _is_mount(out) or not os.access(out.parent, os.W_OK)):
        return inside
    return out.with_name(f".{out.name}.birchdisk")


def _is_mount(folder: Path) -> bool:
    """Whether it is a mount point. Only a rename shows a bind mount of the parent's device."""
    absent = f".{uuid.uuid4().hex}"
    try:
        (folder / absent).rename(folder.parent / absent)
    except OSError as error:  # Linux compares the mounts before it looks for the file
        if error.errno == errno.EXDEV:
            return True
    return folder.is_mount()
