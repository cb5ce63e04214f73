"""The local folder in which one run at a time keeps its checkpoints and writes its result."""

import errno
import fcntl
import os
import shutil
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

_LOCK_ATTEMPTS = 100  # each lost attempt means that another run has just ended


class WorkFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.staging, self.checkpoints = path / "new", path / "checkpoints"
        self._lock_path = path / "lock"

    def lock(self) -> None:
        """Make the folder and hold it. Raises BlockingIOError if another run does."""
        self._created = [parent for parent in self.path.parents if not parent.exists()]
        for _ in range(_LOCK_ATTEMPTS):
            # The run before may remove the folder at any moment, until we hold its lock.
            with suppress(FileNotFoundError):
                self.path.mkdir(parents=True, exist_ok=True)
                self._lock: BinaryIO = self._lock_path.open("ab")
                try:
                    fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    if os.path.samestat(os.fstat(self._lock.fileno()), self._lock_path.stat()):
                        return
                except BaseException:
                    self._lock.close()
                    raise
                self._lock.close()
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(self.path))

    def clear(self, keep_checkpoints: bool = True) -> None:
        """Remove what is of no use to a later run."""
        keep = {self._lock_path}
        if keep_checkpoints and any(self.checkpoints.glob("*/*.zip")):
            keep.add(self.checkpoints)
        for path in set(self.path.iterdir()) - keep:
            # A Dask task that is still ending may delete its own draft meanwhile.
            shutil.rmtree(path, ignore_errors=True)
            with suppress(FileNotFoundError):  # what is left is a file, or raises its real error
                if path.is_dir() and not path.is_symlink():
                    shutil.rmtree(path)
                else:
                    path.unlink()

    def unlock(self) -> None:
        """Release the lock. An empty folder is removed, with the parents that were made for it."""
        with self._lock, suppress(OSError):  # the next run may move in at any moment
            if list(self.path.iterdir()) == [self._lock_path]:
                self._lock_path.unlink()
                for folder in (self.path, *self._created):
                    folder.rmdir()
