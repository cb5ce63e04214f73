"""Where the columns of a table lie among stored arrays."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from birchdisk.read.arrays.packing import Packing
from birchdisk.read.arrow import column_of
from birchdisk.read.part import RAGGED, Column
from birchdisk.text import KIB

_TIME_UNITS = ("s", "ms", "us", "ns")
TEXT_PIECE_BYTES = 256 * KIB  # small, since text is copied many times on its way to Arrow
COLUMN_RUN = (2048, 1)  # stands for the chunks of a plain array that is stored column by column


class UnusableError(Exception):
    """An array or a group is not a table of numbers. The message follows its name."""


class TextSizes(NamedTuple):
    """How many bytes an array holds in strings and lists of no fixed length, and where."""

    cuts: Sequence[int] = ()  # where pieces end; each has at most TEXT_PIECE_BYTES and one more row
    longest_bytes: int = 0
    total_bytes: int = 0

    @property
    def piece_bytes(self) -> int:
        return min(TEXT_PIECE_BYTES + self.longest_bytes, self.total_bytes)


class StoredArray(NamedTuple):
    """An array in a file. Rows and columns are the table's, even if it is stored transposed."""

    path: str
    dtype: np.dtype[Any]
    n_rows: int
    width: int
    transposed: bool
    chunk_rows: int
    chunk_columns: int
    whole_chunks: bool = False  # a chunk is decoded whole, however little of it is wanted
    cached: bool = False  # in HDF5's own chunk cache
    open_bytes: int = 0  # held while it is open
    packing: Packing = Packing()
    field_packings: Mapping[str, Packing] = {}  # of a record, in place of `packing`
    files: tuple[str, ...] = ()  # others that hold its values

    def packing_of(self, field: str | None) -> Packing:
        return self.field_packings.get(field or "", self.packing)

    def with_fills_as(self, meaning: str) -> "StoredArray":
        fields = {name: one.with_fills_as(meaning) for name, one in self.field_packings.items()}
        return self._replace(packing=self.packing.with_fills_as(meaning), field_packings=fields)

    @property
    def chunk_bytes(self) -> int:
        return self.chunk_rows * self.chunk_columns * self.dtype.itemsize * self.whole_chunks


class Address(NamedTuple):
    """Where a column's first element is stored."""

    array: int
    field: str | None  # of a record
    offset: int  # among the array's columns, or the field's elements


class Layout(NamedTuple):
    """A table's columns, and the arrays that store them."""

    n_rows: int
    arrays: tuple[StoredArray, ...]
    columns: tuple[Column, ...]
    addresses: tuple[Address, ...]  # of each column; a bare matrix needs none
    is_matrix: bool = False


def column_from_dtype(name: str, dtype: np.dtype[Any]) -> Column:
    """The column that holds values of `dtype`. A dtype with a shape gives a vector."""
    if dtype.shape:
        element = column_from_dtype(name, dtype.base)
        if len(dtype.shape) > 1 or dtype.base.kind not in "biuf":
            n_numbers = math.prod(dtype.shape) if dtype.base.kind in "biuf" else 1
            return Column(name, None, "nested", n_numbers)
        return column_of(name, pa.list_(element.type, dtype.shape[0]))
    if dtype.kind in "biuf":
        return column_of(name, pa.from_numpy_dtype(f"{dtype.kind}{min(dtype.itemsize, 8)}"))
    element_type = dtype.metadata and dtype.metadata.get("vlen")  # h5py's mark for any length
    if dtype.kind in "SU" or element_type is str or element_type is bytes:
        return Column(name, pa.string(), "text")
    if dtype.kind in "mM":
        known = np.datetime_data(dtype.str)[0] in _TIME_UNITS
        return Column(name, pa.from_numpy_dtype(dtype) if known else None, "time")
    if dtype.kind == "c" or dtype.names == ("real", "imag"):
        return Column(name, None, "complex numbers")
    if isinstance(element_type, np.dtype):
        return Column(name, None, "ragged integers" if element_type.kind in "iu" else RAGGED)
    return Column(name, None, "objects" if dtype.kind == "O" else "nested")


def table_of(arrays: Iterable[StoredArray], placed: Iterable[tuple[Column, Address]]) -> Layout:
    stored, pairs = tuple(arrays), list(placed)
    columns, addresses = tuple(c for c, _ in pairs), tuple(a for _, a in pairs)
    return Layout(stored[0].n_rows, stored, columns, addresses)


def layout_of(array: StoredArray) -> Layout:
    """One array: a table of records, or a bare matrix with the columns x0, x1 and so on."""
    dtype = array.dtype
    element = column_from_dtype("", array.packing.kept_dtype(dtype))
    if dtype.names and element.kind == "nested":
        if array.width != 1:
            raise UnusableError("is a 2-D array of records, not a table")
        fields = ((column_from_dtype(n, dtype[n]), Address(0, n, 0)) for n in dtype.names)
        return table_of([array], fields)
    if dtype.kind not in "biuf":
        raise UnusableError(f"is not numeric ({element.kind})")
    # Booleans count as numbers here: a bare matrix has nothing else to cluster.
    columns = tuple(element._replace(name=f"x{i}", kind="number") for i in range(array.width))
    return Layout(array.n_rows, (array,), columns, (), is_matrix=True)


def table_shape(shape: tuple[int, ...] | None, dtype: np.dtype[Any]) -> tuple[int, int]:
    """The numbers of rows and columns of an array, which must have one or two axes."""
    full = (*(shape or ()), *dtype.shape)
    if not shape or len(full) > 2:
        found = f"has the shape {full}" if shape else "is a single value"
        raise UnusableError(f"{found}, and is not a matrix of rows and columns")
    return full[0], full[1] if len(full) == 2 else 1
