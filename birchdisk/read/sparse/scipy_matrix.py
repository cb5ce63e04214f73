"""SciPy's sparse matrices: in memory, or as `save_npz` writes them. Neither imports SciPy."""

import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from birchdisk.errors import InputError
from birchdisk.filesystem import locations
from birchdisk.read.arrays.layout import UnusableError
from birchdisk.read.arrays.npy import read_header
from birchdisk.read.finding.discovery import FoundFile
from birchdisk.read.part import decoding
from birchdisk.read.sparse.part import ARRAYS, Matrix, SparsePart
from birchdisk.read.sparse.sorting import Fetch
from birchdisk.text import MIB

_MAX_FACT_BYTES = 64  # of the members that hold the layout's name and the shape


class HeldMatrix(SparsePart):
    format = "Python"

    def __init__(self, file: FoundFile, matrix: Any) -> None:
        self.file, matrix = file, matrix if matrix.format in ARRAYS else matrix.tocsr()
        self._arrays = {name: getattr(matrix, name) for name in ARRAYS[matrix.format]}
        try:
            self._set_matrix(Matrix.of(matrix.format, matrix.shape, self._arrays))
        except UnusableError as error:
            raise InputError(f"{file.path} {error}. Pass a matrix of real numbers.") from None

    @contextmanager
    def _open(self) -> Iterator[Fetch]:
        yield lambda name, start, stop: self._arrays[name][start:stop]


class _Member:
    """An array in a zip archive. It may be compressed, so it is quick to read only forward."""

    def __init__(self, stream: IO[bytes]) -> None:
        header = read_header(stream)
        self._stream, self._offset = stream, len(header.encoded)
        self.shape, self.dtype = header.shape, header.dtype

    def read(self, start: int, stop: int) -> NDArray[Any]:
        self._stream.seek(self._offset + start * self.dtype.itemsize)
        content = self._stream.read((stop - start) * self.dtype.itemsize)
        return np.frombuffer(content, self.dtype, stop - start)

    def fact(self) -> list[Any]:
        size = int(np.prod(self.shape))
        return self.read(0, size).tolist() if size * self.dtype.itemsize <= _MAX_FACT_BYTES else []


class NpzPart(SparsePart):
    format = "SciPy"
    open_bytes = 40 * MIB  # zipfile skips ahead by reading up to 16 MiB, and copies what it reads

    def __init__(self, file: FoundFile, location: str | None = None) -> None:
        """The bytes are at `location` if `file` only names them."""
        self.file, self._location = file, location
        try:
            with self._members(["format", "shape"]) as facts:
                (layout,), shape = facts["format"].fact(), facts["shape"].fact()
            layout = layout.decode(errors="replace") if isinstance(layout, bytes) else layout
            if layout not in ARRAYS:
                raise UnusableError(f"is a sparse matrix in the layout {layout!r}")
            with self._members(ARRAYS[layout]) as arrays:
                self._set_matrix(Matrix.of(layout, shape, arrays))
        except UnusableError as error:
            raise InputError(
                f"{file.path} {error}. Save a 2-D matrix of real numbers, after .tocsr()."
            ) from None

    def boundaries(self) -> Sequence[int]:
        return super().boundaries() if self._sorted_path else [0]

    @contextmanager
    def _members(self, names: Sequence[str]) -> Iterator[dict[str, _Member]]:
        path = self._location or self.file.path
        with decoding(self.file), locations.open_binary(path) as stream, ExitStack() as stack:
            try:
                archive = stack.enter_context(zipfile.ZipFile(stream))
                yield {n: _Member(stack.enter_context(archive.open(f"{n}.npy"))) for n in names}
            except (zipfile.BadZipFile, zlib.error) as error:
                raise ValueError(error) from error

    @contextmanager
    def _open(self) -> Iterator[Fetch]:
        with self._members(ARRAYS[self.matrix.layout]) as arrays:
            yield lambda name, start, stop: arrays[name].read(start, stop)
