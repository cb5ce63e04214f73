"""An HDF5 object as a table: an array, a group of columns, or a pandas frame."""

import re
from collections.abc import Iterator
from itertools import islice

import h5py
import numpy as np
import pyarrow as pa

from birchdisk.read.arrays.layout import (
    Address,
    Layout,
    StoredArray,
    UnusableError,
    column_from_dtype,
    layout_of,
    table_of,
)
from birchdisk.read.hdf5.attributes import text_attribute
from birchdisk.read.hdf5.datasets import is_transposed, stored_array
from birchdisk.read.hdf5.netcdf import is_axis, is_bare_dimension, is_netcdf, is_time
from birchdisk.read.hdf5.pandas_frames import frame_layout
from birchdisk.read.hdf5.sparse import SparseLayout, sparse_layout
from birchdisk.read.part import INDEX, NUMBER, Column

_MATLAB_NUMBERS = ("double", "single", "logical", "int", "uint")
_MAX_SUBGROUPS = 256  # a group with more is a collection of them, and no table
_SAMPLED_MEMBERS = 32
_FEWEST_ITEMS = 8
_MANY = 16  # members, or values in each; with fewer, a shape alone says little
_FEWEST_ROWS_A_COLUMN = 10  # tables are seldom squarer than this
_EMBEDDING_WIDTHS = range(128, 8193, 128)
_NUMBERED_COLUMN = re.compile(
    r"(?i)(x|c|f|pc|ch|col|dim|var|band|feat|column|sensor|channel|feature)[_ .-]?\d+"
)


def find_layout(item: h5py.HLObject, path: str) -> Layout | SparseLayout:
    if isinstance(item, h5py.Dataset):
        if "pandas_type" in item.parent.attrs and path.endswith("/table"):
            return frame_layout(item.parent, path.removesuffix("/table"))
        return layout_of(array_of(item, path))
    if not isinstance(item, h5py.Group):
        raise UnusableError("is a named type, not data")
    if is_sparse(item):
        return sparse_layout(item, path)
    if "pandas_type" in item.attrs:
        return frame_layout(item, path)
    return _group_of_columns(item, path)


def child_path(path: str, name: str) -> str:
    return f"{path}/{name}".lstrip("/")


def members(group: h5py.Group) -> Iterator[tuple[str, h5py.HLObject | None]]:
    """A group's members, without MATLAB's, PyTables' and netCDF's own. None for a broken link."""
    for stored_name in group:
        name = stored_name.decode() if isinstance(stored_name, bytes) else stored_name
        if not name.startswith(("#", "_i_")):
            item = group.get(name)
            if item is None or not is_bare_dimension(item):
                yield name, item


def is_sparse(group: h5py.Group) -> bool:
    if "MATLAB_sparse" in group.attrs or all(n in group for n in ("data", "indices", "indptr")):
        return True
    has_coordinates = all(name in group for name in ("data", "row", "col"))
    return has_coordinates and (len(group) == 3 or "shape" in group or "shape" in group.attrs)


def shape_as_rows(group: h5py.Group) -> tuple[int, int] | None:
    """The count and length of the vectors in `group`, if they look like its rows, not its columns.

    Nothing in a file tells the two apart, so this goes by the shape, and by a sample of the names.
    """
    if len(group) < _FEWEST_ITEMS or "_index" in group.attrs or "pandas_type" in group.attrs:
        return None
    sample = {
        name: item
        for name, item in islice(members(group), _SAMPLED_MEMBERS)
        if isinstance(item, h5py.Dataset) and item.shape
    }
    if len(sample) < _FEWEST_ITEMS or any(map(is_netcdf, sample.values())):
        return None
    first = next(iter(sample.values()))
    n_items, length = len(group), first.size
    forms = ((item.shape, item.id.get_type()) for item in sample.values())
    if length != max(first.shape) or any(f != (first.shape, first.id.get_type()) for f in forms):
        return None
    if any(getattr(group.get(name), "size", 0) == length for name in ("id", "ids", "index")):
        return None
    if 2 * sum(bool(_NUMBERED_COLUMN.fullmatch(name)) for name in sample) > len(sample):
        are_items = n_items >= length >= _MANY  # x1, x2 and so on also name items
    else:
        signs = all(re.search(r"\d", name) for name in sample) + (length in _EMBEDDING_WIDTHS)
        is_squarish = n_items >= _MANY and n_items * _FEWEST_ROWS_A_COLUMN > length
        are_items = n_items >= max(length, _MANY) or signs + is_squarish >= 2
    return (n_items, length) if are_items else None


def array_of(dataset: h5py.Dataset, path: str) -> StoredArray:
    matlab_class = text_attribute(dataset, "MATLAB_class")
    if "MATLAB_empty" in dataset.attrs:
        raise UnusableError("is an empty MATLAB array")
    if matlab_class and not matlab_class.startswith(_MATLAB_NUMBERS):
        raise UnusableError(f"is not numeric (MATLAB class {matlab_class})")
    return stored_array(dataset, path, is_transposed(dataset))


def _group_of_columns(group: h5py.Group, path: str) -> Layout:
    arrays: list[StoredArray] = []
    columns, bounds, n_subgroups = list[Column](), set(), 0
    for name, item in members(group):
        n_subgroups += isinstance(item, h5py.Group)
        if n_subgroups > _MAX_SUBGROUPS:
            raise UnusableError("is a group of groups, not of columns")
        if not isinstance(item, h5py.Dataset) or not item.shape:
            continue
        try:
            array = array_of(item, child_path(path, name))
        except UnusableError as error:
            raise UnusableError(f"has a member {name!r} that {error}") from None
        if array.dtype.names:
            raise UnusableError(f"is a group that holds the table {name!r}, not columns")
        if arrays and array.n_rows != arrays[0].n_rows:
            raise UnusableError(
                f"is a group, but not of columns of one length ({name!r} has {array.n_rows:,} "
                f"rows, and {columns[0].name!r} {arrays[0].n_rows:,})"
            )
        column = _member_column(name, item, array)
        if is_axis(item) or name == text_attribute(group, "_index"):
            column = column._replace(role=INDEX)
        bounds |= {text_attribute(item, "bounds"), text_attribute(item, "climatology")}
        columns.append(column)
        arrays.append(array)
    if not arrays:
        raise UnusableError("is a group, but not of columns of one length")
    columns = [c._replace(role="cell bounds") if c.name in bounds else c for c in columns]
    return table_of(arrays, ((c, Address(i, None, 0)) for i, c in enumerate(columns)))


def _member_column(name: str, dataset: h5py.Dataset, array: StoredArray) -> Column:
    if "categories" in dataset.attrs:
        return Column(name, None, "category codes")
    dtype = array.packing.kept_dtype(array.dtype)
    column = column_from_dtype(name, np.dtype((dtype, (array.width,) * (array.width != 1))))
    if array.packing.time and column.kind == NUMBER:
        column = column._replace(type=pa.timestamp(array.packing.time.unit))
    # It stays a number, so that --columns can still name it.
    return column._replace(role="time") if is_time(dataset) else column
