"""All that a run needs of OUT: a locked work folder, and a publisher for what is written there."""

import errno
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

from birchdisk.data.report import Report
from birchdisk.errors import BirchdiskError, InputError
from birchdisk.filesystem import locations
from birchdisk.filesystem.durable import sync
from birchdisk.filesystem.result_files import LABELS, ROLLED_BACK, read_report
from birchdisk.system.threads import BackgroundWriter
from birchdisk.write.local import LocalPublisher
from birchdisk.write.publisher import Publisher, State
from birchdisk.write.remote import RemotePublisher
from birchdisk.write.work_folder import WorkFolder

# These say that the disk is in trouble, and not that the user chose a wrong place.
_DISK_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EIO)


class Workspace:
    """Holds OUT's lock, and makes OUT whole. Write the result in `staging`, then `publish`."""

    def __init__(self, output: str, spill_dir: str | None = None, overwrite: bool = False) -> None:
        self.overwrite = overwrite
        self._publisher = _publisher_for(output, spill_dir)
        self._work = work = WorkFolder(self._publisher.work_path)
        self.output, self.location = self._publisher.output, self._publisher.location
        self.folder, self.staging, self.checkpoints = work.path, work.staging, work.checkpoints
        self._is_remote = locations.is_url(self._publisher.location)
        self._parts: Sequence[str] = ()
        self._keep_checkpoints = True

    @property
    def state(self) -> State:
        return self._publisher.state

    @property
    def is_rolled_back(self) -> bool:
        """Whether a rollback has taken effect, and was stopped before it could end."""
        return self._publisher.exists(ROLLED_BACK)

    def end_rollback(self) -> None:
        """Mark a rollback as complete, so that the next one undoes a further step."""
        self._publisher.remove([ROLLED_BACK])

    def __enter__(self) -> Self:
        self._lock()
        try:
            self._publisher.recover()
            self._work.clear()
            self.staging.mkdir()
        except BaseException:
            self._work.unlock()
            raise
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        # After a failure a server may be gone, and slow to say so.
        reachable = not (self._is_remote and isinstance(error, OSError))
        keep_checkpoints = self._keep_checkpoints and self.state is not State.PUBLISHED
        # What cannot be removed now does no harm, and the next run removes it.
        try:
            if reachable and self.state is not State.UNFINISHED:
                with suppress(OSError):
                    self._publisher.clear_pending()
            with suppress(OSError):
                self._work.clear(keep_checkpoints)
        finally:
            self._work.unlock()

    def start_over(self) -> None:
        """Forget what has been staged."""
        shutil.rmtree(self.staging)
        self.staging.mkdir()
        self._parts = ()

    def discard_checkpoints(self) -> None:
        self._keep_checkpoints = False

    def finished(self) -> Report | None:
        """The report of the result that OUT holds."""
        return read_report(self.location)

    def check_publishable(self, names: Sequence[str]) -> None:
        """Fail now, and not after the scans, if these files could not be put in OUT."""
        old_files = self._publisher.check_replaceable(names, self.overwrite)
        try:
            self._publisher.probe(old_files)
        except OSError as error:
            if self._is_remote:
                raise BirchdiskError(
                    f"Cannot write in {self.output}: {str(error).rstrip('.')}. Check the bucket, "
                    "the endpoint, and that the credentials may list, read, write and delete there."
                ) from error
            if error.errno in _DISK_FAULTS:
                raise
            raise InputError(
                f"Cannot write in {self.output}: {error}. Get the right to add and to replace "
                "files there, or use another -o."
            ) from error

    def make_parts_folder(self) -> str:
        """Where workers write their parts of the labels."""
        return self._publisher.make_parts_folder()

    def take_parts(self, parts: Sequence[str]) -> None:
        """Make these files, and no other that workers left, the labels of the result."""
        self._parts = parts
        (self.staging / LABELS["parquet"]).mkdir()  # a local publisher moves them into it

    def held_files(self) -> dict[str, str]:
        """The path and the location of each file of the result that OUT holds."""
        return self._publisher.held_files()

    @contextmanager
    def syncing_staged(self) -> Iterator[None]:
        """Let the disk take in what is staged so far, so that `publish` need not wait for it."""
        with BackgroundWriter(1) as background:
            for path in () if self._is_remote else self.staging.iterdir():
                background.add(sync, path)
            yield

    def publish(self, carried: Mapping[str, str] | None = None) -> None:
        """Put the result in OUT. `carried` gives its files that exist already, and where."""
        self._publisher.publish(self.staging, self._parts, self.overwrite, carried or {})

    def _lock(self) -> None:
        try:
            self._work.lock()
        except BlockingIOError:
            raise InputError(
                f"Another run is writing {self.output}. Wait for it to end, or use another -o."
            ) from None
        except OSError as error:
            if error.errno in _DISK_FAULTS:
                raise
            if isinstance(error, PermissionError) and self.folder.exists():
                raise InputError(
                    f"{self.folder} belongs to another user's run on {self.output}. Wait for that "
                    "run to end, have the folder removed if it has, or use another -o."
                ) from None
            option = "--spill-dir" if self._is_remote else "-o"
            raise InputError(
                f"Cannot write in {self.folder.parent}: {error.strerror}. Use another {option}."
            ) from None


def _publisher_for(output: str, spill_dir: str | None) -> Publisher:
    if not locations.is_url(output):
        return LocalPublisher(output, Path(output))
    url = locations.locate(output)
    filesystem, path = locations.resolve(url)
    if filesystem.type_name == "local":
        return LocalPublisher(url, Path(path))
    return RemotePublisher(url, spill_dir)
