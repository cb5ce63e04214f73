"""Local paths and URLs behind the same few calls. A location is an absolute path or a URL."""

import errno
import functools
import io
import os
import posixpath
import re
import stat
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple, cast
from urllib.parse import unquote

from birchdisk.errors import InputError

if TYPE_CHECKING:
    from pyarrow.fs import FileInfo, FileSystem

_URL = re.compile(r"(?P<root>[a-zA-Z][\w+.-]+://[^/?]*)(?P<path>[^?]*)(?P<query>\?.*)?", re.DOTALL)
# A password may hold a slash. Where a host can have a port, digits alone are that port.
_PASSWORD = re.compile(r"(s3|gc?s)://[^/?@]*:[^@]*@|[^:]+://[^/?@]*:(?!\d+/)[^@]*@", re.I)
_SECRET_PARAMETER = re.compile(
    r"[?&][^=&]*((?<![a-z])sig|token|secret|passw|credential(?!_kind)|key)[^=&]*=|:[^&]*@", re.I
)
_CHECKSUM_BYTES = 2**20  # read at a time
_S3_ATTEMPTS, _S3_SILENT_SECONDS = 3, 10


class Entry(NamedTuple):
    location: str
    is_folder: bool
    n_bytes: int
    modified_ns: int


def is_url(location: str | os.PathLike[str]) -> bool:
    return _URL.fullmatch(os.fspath(location)) is not None


def locate(given: str | os.PathLike[str]) -> str:
    """`given` as a location. A URL with credentials is refused, so that none is ever recorded."""
    text = os.fspath(given)
    if not (url := _URL.fullmatch(text)):
        return _with_dots_resolved(Path(text).expanduser().absolute())
    if _PASSWORD.match(text) or _SECRET_PARAMETER.search(url["query"] or ""):
        raise InputError(
            f"A {text.partition('://')[0]}:// URL holds credentials. Take them out, and give them "
            "in the standard way, such as AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
        )
    return join(*split(text))


def _with_dots_resolved(path: Path) -> str:
    """Remove each `..`. After a link, it leads to the parent of the link's target."""
    plain = Path(path.anchor)
    for name in path.parts[1:]:
        if name == ".." and plain.is_symlink():
            plain = plain.resolve()
        plain = plain.parent if name == ".." else plain / name
    return str(plain)


def split(location: str) -> tuple[str, tuple[str, ...]]:
    """The root of `location`, which keeps a URL's query, and the names below the root."""
    if url := _URL.fullmatch(location):
        path = unquote(url["path"], errors="surrogateescape") if _is_file(url) else url["path"]
        return url["root"] + (url["query"] or ""), tuple(filter(None, path.split("/")))
    root, *names = Path(location).parts
    return root, tuple(names)


def join(location: str, names: tuple[str, ...]) -> str:
    if url := _URL.fullmatch(location):
        if _is_file(url):  # all that `split` would take for something else
            names = tuple(name.replace("%", "%25").replace("?", "%3F") for name in names)
        return "/".join([url["root"] + url["path"].rstrip("/"), *names]) + (url["query"] or "")
    return str(Path(location, *names))


def _is_file(url: re.Match[str]) -> bool:
    """Whether it is a file:// URL. Only those are percent-encoded; a store's key is not."""
    return url["root"].startswith("file://")


def name_of(location: str) -> str:
    return "".join(split(location)[1][-1:])


def parent_of(location: str) -> str:
    root, names = split(location)
    return join(root, names[:-1])


def upward_from(folder: str) -> Iterator[str]:
    """`folder` and every folder above it, nearest first."""
    root, names = split(folder)
    return (join(root, names[:depth]) for depth in range(len(names), -1, -1))


def real_path(location: str) -> str:
    """`location` with every link followed."""
    if location.startswith("file://"):
        return os.path.realpath(resolve(location)[1])
    return location if is_url(location) else os.path.realpath(location)


def names_below(folder: str, location: str) -> tuple[str, ...] | None:
    """The way from `folder` down to `location`, or None if it lies elsewhere."""
    (root, above), (other_root, names) = split(folder), split(location)
    is_below = root.partition("?")[0] == other_root.partition("?")[0]
    return names[len(above) :] if is_below and names[: len(above)] == above else None


def resolve(location: str, silent_seconds: int = _S3_SILENT_SECONDS) -> tuple["FileSystem", str]:
    """The pyarrow filesystem that holds `location`, and the path within it."""
    root, names = split(location)
    filesystem, base = _connect(root, silent_seconds)
    # The base is "/", a bucket or container, or empty if the first name is the container.
    return filesystem, posixpath.join(base, *names) if names else base.rstrip("/") or base


@functools.cache
def _connect(root: str, silent_seconds: int) -> tuple["FileSystem", str]:
    import pyarrow as pa
    from pyarrow.fs import FileSystem

    if not is_url(root):
        return FileSystem.from_uri(root)
    url = join(root, ("",))
    region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
    if url.startswith("s3://") and region and "region=" not in url:
        # Without a region in the URL, Arrow asks Amazon for the bucket's.
        url += f"{'&' if '?' in url else '?'}region={region}"
    try:
        filesystem, base = FileSystem.from_uri(url)
    except (pa.ArrowException, ValueError, ImportError) as error:
        raise InputError(f"{root} cannot be used: {error}. Check the URL.") from error
    if filesystem.type_name == "s3":
        filesystem = _with_few_retries(filesystem, silent_seconds)
    return filesystem, base


def _with_few_retries(filesystem: "FileSystem", silent_seconds: int) -> "FileSystem":
    """Limit S3's retries and timeouts: by default a silent server holds a call for minutes."""
    from pyarrow.fs import AwsStandardS3RetryStrategy, S3FileSystem

    _, (options,) = filesystem.__reduce__()
    retries = AwsStandardS3RetryStrategy(max_attempts=_S3_ATTEMPTS)
    limits = {"connect_timeout": _S3_SILENT_SECONDS, "request_timeout": silent_seconds}
    return S3FileSystem(**options | limits, retry_strategy=retries)


def look_up(location: str) -> Entry | None:
    """What is at `location`, if anything."""
    if is_url(location):
        return _look_up_remote(location)
    try:
        status = Path(location).stat()
    except (FileNotFoundError, NotADirectoryError):
        return None
    return Entry(location, stat.S_ISDIR(status.st_mode), status.st_size, status.st_mtime_ns)


def _look_up_remote(url: str) -> Entry | None:
    filesystem, path = resolve(url)
    try:
        return _remote_entry(url, filesystem.get_file_info(path))
    except OSError as error:
        if "ACCESS_DENIED" not in str(error):
            raise
        # A role that is limited to "folder/*" may list the folder, but not ask for its own key.
        with suppress(OSError):
            list_folder(url)
            return Entry(url, True, 0, 0)
        raise PermissionError(str(error)) from error


def list_folder(folder: str) -> dict[str, Entry]:
    """The entries of `folder` by name. A broken link is listed as an empty file."""
    if not is_url(folder):
        paths = Path(folder).iterdir()
        return {p.name: look_up(str(p)) or Entry(str(p), False, 0, 0) for p in paths}
    from pyarrow.fs import FileSelector

    filesystem, path = resolve(folder)
    return {
        info.base_name: entry
        for info in filesystem.get_file_info(FileSelector(path))
        if (entry := _remote_entry(join(folder, (info.base_name,)), info))
    }


def _remote_entry(location: str, info: "FileInfo") -> Entry | None:
    from pyarrow.fs import FileType

    if info.type == FileType.NotFound:
        return None
    # Object stores list times in milliseconds, but give whole seconds for a single object.
    modified_ns = (info.mtime_ns or 0) // 10**9 * 10**9
    return Entry(location, info.type == FileType.Directory, info.size or 0, modified_ns)


def open_binary(location: str) -> BinaryIO:
    """`location` for reading. Every failure to read is an OSError with an errno."""
    if is_url(location):
        return cast(BinaryIO, _RemoteFile(location))
    return Path(location).open("rb")


def read_bytes(location: str, most: int | None = None) -> bytes:
    """The content of a small file, or its start. Empty if there is no such file."""
    entry = look_up(location)
    if entry is None or entry.is_folder:
        return b""
    with open_binary(location) as stream:
        return stream.read(most or entry.n_bytes)


def crc32_of(location: str, start: int = 0, stop: int | None = None, crc32: int = 0) -> int:
    """The checksum of a file's bytes from `start` to `stop`, going on from that of those before."""
    with open_binary(location) as stream:
        stop = stream.seek(0, os.SEEK_END) if stop is None else stop
        stream.seek(start)
        for at in range(start, stop, _CHECKSUM_BYTES):
            crc32 = zlib.crc32(stream.read(min(stop - at, _CHECKSUM_BYTES)), crc32)
    return crc32


class _RemoteFile(io.RawIOBase):
    """A file whose read failures have an errno, which tells a lost server from a corrupt page."""

    def __init__(self, url: str) -> None:
        filesystem, path = resolve(url)
        self._url = url
        with self._failures():
            self._file = filesystem.open_input_file(path)

    @contextmanager
    def _failures(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise OSError(error.errno or errno.EIO, str(error), self._url) from error

    def readinto(self, buffer: Any) -> int:
        with self._failures():
            return self._file.readinto(buffer)

    def seek(self, offset: int, whence: int = 0) -> int:
        return self._file.seek(offset, whence)

    def seekable(self) -> bool:
        return True

    def readable(self) -> bool:
        return True

    def close(self) -> None:
        if hasattr(self, "_file"):
            self._file.close()
        super().close()
