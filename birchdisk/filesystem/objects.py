"""Writing to object storage, in bounded memory.

Nothing here makes a folder: a store needs none, and Arrow would write to every ancestor.
"""

import errno
import io
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, cast

from birchdisk.filesystem import locations
from birchdisk.text import MIB

_REQUESTS_AT_ONCE = 8
_LARGEST_COPY_BYTES = 5 * 1024 * MIB  # S3's limit for one CopyObject request
_QUICK_COPY_BYTES = 64 * MIB  # above this, a store may be silent for long while it copies
_SLOW_COPY_SECONDS = 600
_ONE_UPLOAD = threading.Lock()  # the memory plan has room for one


def upload(file: BinaryIO, url: str) -> None:
    """Upload a file. A failure leaves a shorter object, since Arrow commits a dropped stream."""
    filesystem, path = locations.resolve(url)
    n_bytes = 0
    with filesystem.open_output_stream(path, compression=None) as stream:
        while piece := file.read(MIB):
            n_bytes += stream.write(piece)
            stream.flush()  # or Arrow queues as much as the disk can give it
    _check_size(url, n_bytes)


def copy(url: str, target: str) -> None:
    """Copy within one store. It replaces `target` in one step, unless the object is too large."""
    filesystem, path = locations.resolve(url)
    n_bytes = filesystem.get_file_info(path).size or 0
    if n_bytes > _LARGEST_COPY_BYTES:
        with _ONE_UPLOAD, locations.open_binary(url) as file:
            upload(io.BufferedReader(cast(io.RawIOBase, file), 4 * MIB), target)
        return
    if n_bytes > _QUICK_COPY_BYTES:
        filesystem, _ = locations.resolve(url, _SLOW_COPY_SECONDS)
    filesystem.copy_file(path, locations.resolve(target)[1])
    _check_size(target, n_bytes)


def _check_size(url: str, n_bytes: int) -> None:
    entry = locations.look_up(url)
    if entry is None or entry.is_folder or entry.n_bytes != n_bytes:
        raise OSError(errno.EIO, "The store did not keep what was written", url)


def remove_file(url: str) -> None:
    """Remove an object, if any. Arrow then writes a marker for its parent, so stay below OUT."""
    if (entry := locations.look_up(url)) and not entry.is_folder:
        filesystem, path = locations.resolve(url)
        filesystem.delete_file(path)


def remove_folder(url: str) -> None:
    """Remove a folder key by key: some stores refuse a batch from a role limited to a prefix."""
    with suppress(FileNotFoundError):
        entries = locations.list_folder(url).values()
        in_parallel(remove_file, [entry.location for entry in entries if not entry.is_folder])
        for entry in entries:
            if entry.is_folder:
                remove_folder(entry.location)
        filesystem, path = locations.resolve(url)
        filesystem.delete_dir(path)


def in_parallel(request: Callable[..., None], *arguments: Iterable[object]) -> None:
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE, "birchdisk-request") as pool:
        list(pool.map(request, *arguments))


@contextmanager
def writing(location: str, scratch: Path | None) -> Iterator[Path]:
    """A local path to write, whose content is at `location` once the block ends well."""
    if not locations.is_url(location):
        yield Path(location)
        return
    with tempfile.TemporaryDirectory(prefix="birchdisk-", dir=scratch) as folder:
        yield (path := Path(folder, "upload"))
        with path.open("rb") as file:
            upload(file, location)
