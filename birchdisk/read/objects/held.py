"""Parts that read an array or an Arrow table where it is, with no copy of the whole."""

import mmap
import sys
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from birchdisk.errors import InputError
from birchdisk.read.arrays.layout import StoredArray, UnusableError, layout_of, table_shape
from birchdisk.read.arrays.part import ArrayPart, Fetch
from birchdisk.read.arrow.batches import READING_BYTES, UNIT_BYTES, BatchPart
from birchdisk.read.arrow.sizes import decoded_bytes
from birchdisk.read.finding.discovery import FoundFile
from birchdisk.read.part import ColumnSpan, KeptCost, Part, ReadCost, overlaps
from birchdisk.text import MIB

_MAPPED_SPAN_BYTES = 4 * MIB  # of a memory map that is read between two releases of its pages


class ObjectName(FoundFile):
    """Stands for the file of a part that has none. Its `path` is what messages call the part."""

    __slots__ = ()

    def check_unchanged(self) -> None:
        """An object has no time of change to look at."""


def is_instance(data: object, module: str, *classes: str) -> bool:
    """`isinstance`, without importing a library that the caller does not use."""
    library = sys.modules.get(module)
    return library is not None and isinstance(data, tuple(getattr(library, c) for c in classes))


def held_part(data: Any, name: str) -> Part | None:
    """`data` as a part, unless it has to be converted."""
    if isinstance(data, pa.Table | pa.RecordBatch):
        return HeldTable(data, name)
    is_array = isinstance(data, np.ndarray) or is_instance(data, "h5py", "Dataset")
    is_array |= is_instance(data, "scipy.sparse", "csr_array", "csr_matrix") and data.ndim == 2
    if is_array and not data.dtype.hasobject and data.dtype.kind not in "SUT":
        return HeldArray(data, name)
    return None


class HeldArray(ArrayPart):
    """A NumPy array, a memory map, an h5py dataset, or a sparse matrix that is stored by rows."""

    format = "Python"
    library_bytes = 18 * MIB  # HDF5 with a dataset's usual chunk cache, or pages of a memory map

    def __init__(self, array: Any, name: str) -> None:
        self.file, self._array = ObjectName(name, 0, 0), array
        try:
            if is_instance(array, "h5py", "Dataset"):
                from birchdisk.read.hdf5.datasets import is_transposed, stored_array

                array.file.flush()  # or the latest rows would look unwritten
                stored = stored_array(array, array.name, is_transposed(array))
            else:
                n_rows, width = table_shape(array.shape, array.dtype)
                dtype = rows_of(array, slice(0)).dtype
                stored = StoredArray("", dtype, n_rows, width, False, max(n_rows, 1), max(width, 1))
            self._set_layout(layout_of(stored))
        except UnusableError as error:
            raise InputError(f"{name} {error}. Pass a 2-D array of numbers.") from None

    @contextmanager
    def _open(self) -> Iterator[Fetch]:
        yield self._fetch

    def _fetch(self, array: StoredArray, rows: slice, columns: slice) -> NDArray[Any]:
        if array.transposed:
            return self._array[columns, rows].T
        if self._array.ndim == 2:
            return rows_of(self._array, (rows, columns))
        return rows_of(self._array, rows).reshape(rows.stop - rows.start, -1)[:, columns]

    def matrices(self, n_bytes: int) -> Iterator[NDArray[Any]]:
        """The decoded rows of a bare matrix, about `n_bytes` at a time."""
        (array,) = self._arrays
        n_rows = max(1, n_bytes // (8 * max(array.width, 1)))
        if array.whole_chunks and array.chunk_rows <= 4 * n_rows:  # decode each chunk once
            n_rows += -n_rows % array.chunk_rows
        for at in range(0, self.n_rows, n_rows):
            rows = slice(at, min(at + n_rows, self.n_rows))
            stored = self._fetch(array, rows, slice(0, array.width))
            yield array.packing.decode(stored)


def rows_of(array: Any, index: slice | tuple[slice, slice]) -> NDArray[Any]:
    """A slice of anything like an array, as a plain one. A masked value becomes NaN."""
    rows = array[index]
    if hasattr(rows, "toarray"):
        return rows.toarray()
    if is_instance(rows, "numpy.ma", "MaskedArray") and rows.dtype.kind in "biuf":
        rows = rows.astype(np.result_type(rows.dtype, np.float32)).filled(np.nan)
    rows = np.asarray(rows)
    owner: Any = rows
    while owner is not None and not isinstance(getattr(owner, "base", None), mmap.mmap):
        owner = getattr(owner, "base", None)
    # The pages of a copy-on-write map hold the only copy of what was written to them.
    if getattr(owner, "mode", "c") == "c" or not rows.size:
        return rows
    return _copy_of_mapped(rows, owner.base)


def _copy_of_mapped(rows: NDArray[Any], pages: mmap.mmap) -> NDArray[Any]:
    """Mapped pages count as resident, so they are given back as soon as they are read."""
    copy = np.empty_like(rows)
    axis = int(np.argmax(np.abs(rows.strides)))
    step = max(1, _MAPPED_SPAN_BYTES // max(abs(rows.strides[axis]), 1))
    source, target = np.moveaxis(rows, axis, 0), np.moveaxis(copy, axis, 0)
    for at in range(0, len(source), step):
        target[at : at + step] = source[at : at + step]
        pages.madvise(mmap.MADV_DONTNEED)
    return copy


class HeldTable(BatchPart):
    format = "Python"

    def __init__(self, table: pa.Table | pa.RecordBatch, name: str) -> None:
        self.file = ObjectName(name, 0, 0)
        self._held = table.to_batches() if isinstance(table, pa.Table) else [table]
        self._first_rows = list(accumulate(map(len, self._held), initial=0))
        self._set_columns(table.schema, self._with_width)

    def cost(self, units: Sequence[Sequence[ColumnSpan]], quick: bool = False) -> ReadCost:
        return ReadCost(READING_BYTES, [UNIT_BYTES] * len(units))

    def kept_cost(self, names: Sequence[str]) -> KeptCost:
        n_bytes = sum(decoded_bytes(batch[name]) for batch in self._held for name in names)
        return KeptCost(READING_BYTES, 8 * len(names) + n_bytes // max(self.n_rows, 1))

    def _batches(
        self, names: Sequence[str], start: int, stop: int
    ) -> Generator[pa.RecordBatch, None, None]:
        for number, first, end in overlaps(self._first_rows, start, stop):
            yield self._held[number].select(names)[first:end]
