"""One NumPy .npy file. It is read, not mapped: mapped pages would count as resident."""

from array import array as compact_list
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import IO, Any, BinaryIO, NamedTuple

import numpy as np
from numpy.lib import format as npy_format
from numpy.typing import NDArray

from birchdisk.errors import InputError
from birchdisk.filesystem import locations
from birchdisk.read.arrays.layout import (
    COLUMN_RUN,
    StoredArray,
    UnusableError,
    layout_of,
    table_shape,
)
from birchdisk.read.arrays.part import ArrayPart, Fetch
from birchdisk.read.finding.discovery import FoundFile
from birchdisk.read.part import decoding, overlaps
from birchdisk.text import MIB

_LONGEST_HEADER = MIB


class _Header(NamedTuple):
    shape: tuple[int, ...]
    by_columns: bool
    dtype: np.dtype[Any]
    encoded: bytes


class NpyPart(ArrayPart):
    """The rows of every array in the file: each `np.save` to an open file appends one."""

    format = "NumPy"
    library_bytes = 2 * MIB

    def __init__(self, file: FoundFile, location: str | None = None) -> None:
        """The bytes are at `location` if `file` only names them."""
        self.file, self._location = file, location
        # One item for each array, stored compactly: a file saved row by row holds millions.
        self._offsets, self._first_rows = compact_list("q"), compact_list("q", [0])
        self._by_columns = bytearray()
        with decoding(file), locations.open_binary(self.location) as stream:
            first = read_header(stream)
            try:
                if first.dtype.hasobject:
                    raise UnusableError("holds pickled objects, as a ragged list does")
                width = table_shape(first.shape, first.dtype)[1]
                self._find_arrays(stream, first, width * first.dtype.itemsize)
                n_rows, by_columns = self._first_rows[-1], any(self._by_columns)
                chunk = COLUMN_RUN if by_columns else (max(n_rows, 1), max(width, 1))
                stored = StoredArray("", first.dtype, n_rows, width, by_columns, *chunk)
                self._set_layout(layout_of(stored))
            except UnusableError as error:
                raise InputError(f"{file.path} {error}. Save one 2-D array of numbers.") from None

    def _find_arrays(self, stream: BinaryIO, header: _Header, row_bytes: int) -> None:
        start = 0
        while True:
            self._offsets.append(start + len(header.encoded))
            self._first_rows.append(self._first_rows[-1] + header.shape[0])
            self._by_columns.append(header.by_columns)
            start = self._offsets[-1] + header.shape[0] * row_bytes
            if start > self.file.n_bytes:
                raise EOFError(f"it is too short for the shape {header.shape}")
            if start == self.file.n_bytes:
                return
            stream.seek(start)
            encoded = stream.read(len(header.encoded))
            if not encoded.startswith(npy_format.MAGIC_PREFIX):
                raise UnusableError(
                    f"has {self.file.n_bytes - start:,} more bytes after the array of shape "
                    f"{header.shape}, which may be rows that its header does not count"
                )
            previous = header
            if encoded != header.encoded:  # parsing takes far longer than comparing
                stream.seek(start)
                header = read_header(stream)
            _require_same_columns(previous, header)

    @contextmanager
    def _open(self) -> Iterator[Fetch]:
        with decoding(self.file), locations.open_binary(self.location) as stream:
            yield partial(self._fetch, stream)

    def _fetch(self, stream: Any, array: StoredArray, rows: slice, columns: slice) -> NDArray[Any]:
        pieces = []
        for index, start, stop in overlaps(self._first_rows, rows.start, rows.stop):
            n_rows = self._first_rows[index + 1] - self._first_rows[index]
            one = array._replace(n_rows=n_rows, transposed=bool(self._by_columns[index]))
            pieces.append(_read(stream, self._offsets[index], one, slice(start, stop), columns))
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)


def read_header(stream: IO[bytes]) -> _Header:
    start = stream.tell()
    version = npy_format.read_magic(stream)
    read = npy_format.read_array_header_2_0
    if version == (1, 0):
        read = npy_format.read_array_header_1_0
    shape, by_columns, dtype = read(stream, max_header_size=_LONGEST_HEADER)
    if min(shape, default=0) < 0:
        raise ValueError(f"its header gives the shape {shape}")
    if version == (3, 0) and dtype.names:  # the same header, but in UTF-8
        dtype.names = tuple(name.encode("latin1").decode() for name in dtype.names)
    n_bytes = stream.tell() - start
    stream.seek(start)
    return _Header(shape, by_columns, dtype, stream.read(n_bytes))


def _require_same_columns(one: _Header, other: _Header) -> None:
    if not other.shape or (one.shape[1:], one.dtype) != (other.shape[1:], other.dtype):
        raise UnusableError(
            "holds several arrays that are not rows of one table: "
            f"{one.dtype} {one.shape} is followed by {other.dtype} {other.shape}"
        )
    if len(one.shape) == 1 and not one.dtype.names:
        raise UnusableError("holds several 1-D arrays, which could be rows, columns or batches")


def _read(
    stream: Any, offset: int, array: StoredArray, rows: slice, columns: slice
) -> NDArray[Any]:
    """Read some rows and columns of the array whose values start at byte `offset`."""

    def fill(target: NDArray[Any], first_item: int) -> None:
        stream.seek(offset + first_item * array.dtype.itemsize)
        if stream.readinto(target.reshape(-1).view(np.uint8).data) != target.nbytes:
            raise EOFError("it ends early")

    n_rows, n_columns = rows.stop - rows.start, columns.stop - columns.start
    if array.transposed:
        by_columns = np.empty((n_columns, n_rows), array.dtype)
        for column, values in enumerate(by_columns, columns.start):
            fill(values, column * array.n_rows + rows.start)
        return by_columns.T
    if n_columns == array.width:
        wanted = np.empty((n_rows, n_columns), array.dtype)
        fill(wanted, rows.start * array.width)
        return wanted
    # Whole rows are read, so a few columns of a wide matrix need several reads.
    wanted = np.empty((n_rows, n_columns), array.dtype)
    step = max(1, MIB // (array.width * array.dtype.itemsize))
    whole = np.empty((min(step, n_rows), array.width), array.dtype)
    for at in range(0, n_rows, step):
        fill(whole[: n_rows - at], (rows.start + at) * array.width)
        wanted[at : at + step] = whole[: n_rows - at, columns]
    return wanted
