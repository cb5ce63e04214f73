"""Opening files for Arrow."""

import os
from typing import Any

import pyarrow as pa

from birchdisk.filesystem import locations


def local_file(path: str | os.PathLike[str], mode: str = "rb") -> pa.NativeFile:
    """Open a local file for Arrow, even if its name is not UTF-8."""
    return pa.OSFile(os.fsencode(path), mode)


def open_input(location: str) -> Any:
    """Open a local file or a URL for Arrow to read."""
    return locations.open_binary(location) if locations.is_url(location) else local_file(location)
