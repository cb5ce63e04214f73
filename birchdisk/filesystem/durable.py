"""Writing so that a crash leaves the old file or the new one."""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from birchdisk.filesystem import locations
from birchdisk.text import MIB


def sync(path: Path) -> None:
    """Flush a file, or a folder's list of names, to the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno != errno.EINVAL:  # some file systems cannot sync a folder
            raise
    finally:
        os.close(descriptor)


def write_behind(descriptor: int) -> None:
    """Start writing a growing file to the disk, and free the cache of what is there already."""
    if hasattr(os, "posix_fadvise"):
        os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A path to write, which takes the place of `path` if the block ends well."""
    draft = path.with_name(f".{path.name}.draft")
    try:
        yield draft
        sync(draft)
        draft.replace(path)
        sync(path.parent)
    finally:
        draft.unlink(missing_ok=True)


def link_or_copy(location: str, path: Path) -> None:
    """Give a file that never changes a second name. Where no link can be made, copy it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with suppress(OSError):
        return path.hardlink_to(Path(location).resolve())
    with locations.open_binary(location) as source, path.open("wb") as target:
        shutil.copyfileobj(source, target, MIB)
