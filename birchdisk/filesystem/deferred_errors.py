"""A file for h5py to write to, which survives a full disk."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class DeferredErrorFile(io.FileIO):
    """Keeps a failed write from HDF5, which crashes when it cannot flush a file that it closes."""

    failure: OSError | None = None

    def write(self, data: Any) -> int:
        remaining = memoryview(data).cast("B")
        n_bytes = len(remaining)
        try:
            while remaining and not self.failure:
                remaining = remaining[super().write(remaining) :]
        except OSError as error:
            self.failure = error.with_traceback(None)  # its frame points into HDF5's buffer
        return n_bytes

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.failure = self.failure or error
            return 0

    @contextmanager
    def reporting(self) -> Iterator[None]:
        try:
            yield
        finally:
            if self.failure:
                raise OSError(self.failure.errno, self.failure.strerror, str(self.name))
