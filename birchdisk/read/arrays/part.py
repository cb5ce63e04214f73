"""Reading columns out of 1-D and 2-D arrays, for HDF5 and .npy files.

A chunked array is a grid of chunks. A band is a few neighboring columns of that grid, and a stripe
is one row of it. Reading each band a stripe at a time decompresses every chunk only once.
"""

import math
from abc import abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from birchdisk.read import arrow
from birchdisk.read.arrays.layout import Address, Layout, StoredArray, TextSizes
from birchdisk.read.arrays.packing import Packing
from birchdisk.read.part import (
    PIECE_BYTES,
    VECTOR,
    Column,
    ColumnSpan,
    KeptCost,
    Part,
    Piece,
    PlacedValues,
    ReadCost,
    side_by_side,
)
from birchdisk.text import KIB, MIB

Fetch = Callable[[StoredArray, slice, slice], NDArray[Any]]  # these rows and columns, as 2-D

_MAX_CHUNKS = 256  # in one read: HDF5 spends kilobytes on each
_BAND_BYTES = MIB  # narrow chunks are read side by side up to this size
_SMALLEST_READ_BYTES = 8 * KIB  # of a column that is stored by itself
_STRIPE_BYTES = 16 * MIB
_OBJECT_BYTES = 256  # what the Python objects for a string or a list cost, besides its content
_READ_TEXT_COPIES = 5  # by HDF5 and h5py, while the last piece is still held
_KEPT_TEXT_COPIES = 11  # more, on the way to the labels; Python can take four bytes a character
_ARRAY_BYTES, _ADDRESS_BYTES = 640, 128  # of a layout's Python objects
_NOT_A_TIME = np.iinfo(np.int64).min
_PIECE_COPIES = 5  # as stored, decoded and masked, while the last piece is still held


class _Run(NamedTuple):
    """Neighboring elements of one array or field, which are neighbors in a block too."""

    address: Address
    width: int
    position: int


class _StoredValues(NamedTuple):
    """A few rows of a run, not yet unpacked."""

    position: int
    stored: NDArray[Any]
    packing: Packing


class _Band:
    """Reads one band from top to bottom, and holds the rest of its current stripe."""

    def __init__(self, array: StoredArray, runs: Sequence[_Run]) -> None:
        self.array, self.runs = array, runs
        self.columns = slice(0, 1)  # a table is one column of records
        if not array.dtype.names:
            last = max(run.address.offset + run.width for run in runs)
            self.columns = slice(min(run.address.offset for run in runs), last)
        width = self.columns.stop - self.columns.start
        self.row_bytes = width * array.dtype.itemsize + _count_objects(array.dtype) * _OBJECT_BYTES
        # A chunk only points to its text, so a stripe of text has no bound. HDF5 caches the chunk.
        in_stripes = array.whole_chunks and not array.dtype.hasobject
        self.stripe_rows = array.chunk_rows if in_stripes else 1
        chunks_across = -(-width // array.chunk_columns) + 1
        self.most_rows = array.chunk_rows * max(1, _MAX_CHUNKS // chunks_across)
        self._held: NDArray[Any] = np.empty((0, 0))

    def take(self, fetch: Fetch, start: int, stop: int, limit: int) -> NDArray[Any]:
        """Return rows `start` to `stop`. It may read ahead, but not past `limit`."""
        taken = []
        while start < stop:
            if not len(self._held):
                self._held = np.empty((0, 0))  # frees the last stripe before the next is read
                end = min(stop, start + self.most_rows)
                end = min(end + -end % self.stripe_rows, limit)
                self._held = fetch(self.array, slice(start, end), self.columns)
            n = min(stop - start, len(self._held))
            # A view would keep its whole stripe alive.
            taken.append(self._held[:n].copy() if self.stripe_rows > 1 else self._held[:n])
            self._held = self._held[n:]
            start += n
        return taken[0] if len(taken) == 1 else np.concatenate(taken)

    def values_of(self, rows: NDArray[Any], run: _Run) -> _StoredValues:
        first = run.address.offset - self.columns.start
        if run.address.field is not None:
            rows = rows[run.address.field].reshape(len(rows), -1)
        packing = self.array.packing_of(run.address.field)
        return _StoredValues(run.position, rows[:, first : first + run.width], packing)


class ArrayPart(Part):
    """A file whose columns lie in arrays. A subclass sets the layout, and fetches slices."""

    library_bytes: int  # what the format's library holds while a file is open

    def _set_layout(self, layout: Layout) -> None:
        self.n_rows, self.columns, self.is_matrix = layout.n_rows, layout.columns, layout.is_matrix
        self._arrays = layout.arrays
        self._addresses = layout.addresses

    @abstractmethod
    def _open(self) -> AbstractContextManager[Fetch]: ...

    def _text_sizes(self, array: StoredArray) -> TextSizes:
        """Measure an array's variable-length strings. Formats without them need not do this."""
        raise NotImplementedError

    def _texts(self, bands: Sequence[_Band]) -> list[TextSizes]:
        # Records are read whole: h5py reads the text even of unwanted fields, and leaks it.
        return [self._text_sizes(band.array) for band in bands if band.array.dtype.hasobject]

    def _locator(self) -> Callable[[ColumnSpan], Address]:
        if self.is_matrix:
            return lambda span: Address(0, None, int(span.name[1:]))
        addresses = dict(zip((c.name for c in self.columns), self._addresses, strict=True))
        return lambda p: addresses[p.name]._replace(offset=addresses[p.name].offset + p.first)

    def take_fills_as(self, meaning: str) -> None:
        self._arrays = tuple(array.with_fills_as(meaning) for array in self._arrays)

    def held_bytes(self) -> int:
        layout_bytes = _ARRAY_BYTES * len(self._arrays) + _ADDRESS_BYTES * len(self._addresses)
        return super().held_bytes() + layout_bytes

    def boundaries(self) -> Sequence[int]:
        step = max(array.chunk_rows if array.whole_chunks else 1 for array in self._arrays)
        row_bytes = sum(array.width * array.dtype.itemsize for array in self._arrays)
        return range(0, self.n_rows, step * max(1, _STRIPE_BYTES // (step * row_bytes)))

    def read_units(self, spans: Sequence[ColumnSpan]) -> list[list[ColumnSpan]]:
        locate = self._locator()
        units: dict[tuple[int, int], list[ColumnSpan]] = {}
        for span in spans:
            index, field, offset = locate(span)
            band_columns = _band_columns(self._arrays[index])
            done = 0
            while done < span.width:  # a vector can span several bands
                band, within = divmod(offset + done, band_columns) if field is None else (0, 0)
                n = span.width if field else min(span.width - done, band_columns - within)
                in_band = ColumnSpan(span.name, span.first + done, n, span.position + done)
                units.setdefault((index, band), []).append(in_band)
                done += n
        return [units[key] for key in sorted(units)]

    def _bands(self, units: Sequence[Sequence[ColumnSpan]], merge: bool = True) -> list[_Band]:
        locate = self._locator()
        bands = []
        for unit in units:
            runs: list[_Run] = []
            for span in unit:
                run = _Run(locate(span), span.width, span.position)
                if merge and runs and _continues(runs[-1], run):
                    last = runs.pop()
                    run = _Run(last.address, last.width + run.width, last.position)
                runs.append(run)
            bands.append(_Band(self._arrays[runs[0].address.array], runs))
        return bands

    def cost(self, units: Sequence[Sequence[ColumnSpan]], quick: bool = False) -> ReadCost:
        bands = self._bands(units)
        # A filter holds the stored chunk, and an output buffer that it grows by doubling.
        chunk_bytes = max((3 * band.array.chunk_bytes for band in bands), default=0)
        fixed_bytes = self.library_bytes + chunk_bytes + _PIECE_COPIES * PIECE_BYTES
        fixed_bytes += _READ_TEXT_COPIES * sum(text.piece_bytes for text in self._texts(bands))
        return ReadCost(fixed_bytes, [_band_bytes(band) for band in bands])

    def _pieces(
        self, bands: Sequence[_Band], start: int, stop: int
    ) -> Iterator[list[_StoredValues]]:
        n_rows = PIECE_BYTES // sum(map(_decoded_row_bytes, bands))
        n_rows = max(n_rows, min(map(_fewest_rows, bands)))
        cuts = sorted({stop}.union(*(text.cuts for text in self._texts(bands))))
        with self._open() as fetch:
            while start < stop:
                end = min(start + n_rows, cuts[bisect_right(cuts, start)])
                piece = []
                for band in bands:
                    rows = band.take(fetch, start, end, stop)
                    piece += [band.values_of(rows, run) for run in band.runs]
                yield piece
                start = end

    def read(self, spans: Sequence[ColumnSpan], start: int, stop: int) -> Iterator[Piece]:
        for piece in self._pieces(self._bands(self.read_units(spans)), start, stop):
            yield [PlacedValues(v.position, v.packing.decode(v.stored)) for v in piece]

    def _kept_spans(self, names: Sequence[str]) -> list[ColumnSpan]:
        widths = {column.name: column.width for column in self.columns}
        return side_by_side([ColumnSpan(name, 0, widths[name], 0) for name in names])

    def kept_cost(self, names: Sequence[str]) -> KeptCost:
        units = self.read_units(self._kept_spans(names))
        bands = self._bands(units)
        resident_bytes = self.cost(units).total_bytes()
        row_bytes = sum(map(_decoded_row_bytes, bands))
        for text in self._texts(bands):
            resident_bytes += _KEPT_TEXT_COPIES * text.piece_bytes
            row_bytes += text.total_bytes // self.n_rows
        return KeptCost(resident_bytes, row_bytes)

    def read_kept(self, names: Sequence[str], start: int, stop: int) -> Iterator[list[pa.Array]]:
        spans = self._kept_spans(names)
        columns = {column.name: column for column in self.columns}
        for piece in self._pieces(self._bands(self.read_units(spans), merge=False), start, stop):
            arrays = []
            for span in spans:
                own = [run for run in piece if 0 <= run.position - span.position < span.width]
                values = np.hstack([run.stored for run in own]).ravel()
                arrays.append(_to_arrow(values, own[0].packing, columns[span.name]))
            yield arrays


def _to_arrow(stored: NDArray[Any], packing: Packing, column: Column) -> pa.Array:
    if column.kind == "time":
        ticks = stored.astype(np.int64)
        return arrow.from_numpy(ticks, ticks != _NOT_A_TIME).view(column.type)
    numbers, present = packing.unpack(stored)
    if packing.time and pa.types.is_timestamp(column.type):
        ticks, exists = packing.time.ticks(numbers)
        present = exists if present is None else present & exists
        return arrow.from_numpy(ticks, present).view(column.type)
    values = arrow.from_numpy(numbers, present)
    if column.kind == VECTOR:
        return pa.FixedSizeListArray.from_arrays(values, column.width)
    return values


def _count_objects(dtype: np.dtype[Any]) -> int:
    if dtype.names:
        return sum(_count_objects(dtype[name]) for name in dtype.names)
    return math.prod(dtype.shape) * _count_objects(dtype.base) if dtype.shape else dtype.hasobject


def _continues(run: _Run, after: _Run) -> bool:
    (array, field, offset), width, position = run
    return (after.address, after.position) == ((array, field, offset + width), position + width)


def _band_columns(array: StoredArray) -> int:
    chunk_bytes = array.chunk_rows * array.chunk_columns * array.dtype.itemsize
    return array.chunk_columns * min(max(1, _BAND_BYTES // chunk_bytes), _MAX_CHUNKS)


def _decoded_row_bytes(band: _Band) -> int:
    packed = (run for run in band.runs if band.array.packing_of(run.address.field).has_effect)
    return max(band.row_bytes, 8 * sum(run.width for run in packed))


def _fewest_rows(band: _Band) -> int:
    """The shortest piece worth reading: below it, the overhead of each call dominates."""
    if band.array.transposed:
        return _SMALLEST_READ_BYTES // 8
    return max(1, _SMALLEST_READ_BYTES // band.row_bytes)


def _band_bytes(band: _Band) -> int:
    piece_bytes = _PIECE_COPIES * _fewest_rows(band) * _decoded_row_bytes(band)
    return band.array.open_bytes + band.stripe_rows * band.row_bytes + piece_bytes
