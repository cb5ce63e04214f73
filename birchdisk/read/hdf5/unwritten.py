"""Finding the values of an HDF5 dataset that were never written, and read as its fill value.

If that is zero, only an absent chunk proves it. The first write to a chunk, or to a contiguous
dataset, allocates all of it, and an unwritten row then has the bytes of a row of written zeros.
"""

from array import array as compact_list
from typing import Any

import h5py
import numpy as np
from h5py import h5d

from birchdisk.read.hdf5.netcdf import is_netcdf, packing_of
from birchdisk.read.part import PIECE_BYTES

Fills = dict[str, tuple[Any, ...]]  # for each field of a record; "" for a plain array


def find_fills(dataset: h5py.Dataset, complete: bool) -> tuple[Fills, bool]:
    """Find the fill values to read as missing, and whether every known gap reads as one.

    `complete` says that all storage is allocated. Values can be unwritten even so: HDF5 allocates
    a whole chunk, or a whole contiguous dataset, at the first write to it, or early if asked.
    So a fill value other than zero is taken as the writer's declaration that it means no value.
    """
    dtype = dataset.dtype.base
    types = {name: dtype[name].base for name in dtype.names} if dtype.names else {"": dtype}
    numeric = [name for name, field_type in types.items() if field_type.kind in "biuf"]
    fill = _fill_value(dataset) if numeric else None
    if fill is None:
        return {}, complete or not numeric
    fills: Fills = {}
    for name in numeric:
        values = np.unique(fill[name] if name else fill)
        if len(values) != 1 or values.dtype.kind == "b":
            continue
        if values[0] == 0:  # only the attributes can say that zero is no value
            means_missing = (
                not complete and not name and np.isnan(packing_of(dataset).decode(values)[0])
            )
        else:  # netCDF gives every variable a fill value, which among bytes is an ordinary one
            means_missing = not (complete and dtype.itemsize == 1 and is_netcdf(dataset))
        if means_missing:
            fills[name] = (values[0],)
    return fills, complete or len(fills) == len(numeric)


def starts_as_zeros(dataset: h5py.Dataset) -> bool:
    """Whether a number that is allocated but not written reads as zero, and there may be any."""
    dtype = dataset.dtype.base
    is_written_whole = "MATLAB_class" in dataset.attrs
    is_written_whole |= bool(dataset.name) and "pandas_type" in dataset.parent.attrs
    if is_written_whole or dtype.hasobject or not (dtype.names or dtype.kind in "biuf"):
        return False
    fill = _fill_value(dataset)
    return fill is None or not any(fill.tobytes())


def _fill_value(dataset: h5py.Dataset) -> Any:
    """What an unwritten value reads as; None if that is left to chance, or cannot be told."""
    properties = dataset.id.get_create_plist()
    defined = properties.fill_value_defined()
    if properties.get_fill_time() == h5d.FILL_TIME_NEVER or defined == h5d.FILL_VALUE_UNDEFINED:
        return None
    if defined == h5d.FILL_VALUE_DEFAULT:
        return np.zeros((), dataset.dtype.base)
    is_bit_field = dataset.id.get_type().detect_class(h5py.h5t.BITFIELD)
    if dataset.dtype.hasobject or dataset.dtype.shape or is_bit_field:  # h5py cannot convert these
        return None
    return np.asarray(dataset.fillvalue)


def absent_rows(dataset: h5py.Dataset, axis: int) -> tuple[range, ...] | None:
    """The rows whose chunks are all absent. None if a row lacks only some, or every row does.

    Writing seldom stops at a chunk's end, so the rows of zeros just before an absent one count too.
    """
    if not dataset.chunks:
        return None
    n_rows, step, starts = dataset.shape[axis], dataset.chunks[axis], compact_list("q")
    dataset.id.chunk_iter(lambda chunk: starts.append(chunk.chunk_offset[axis]))
    present, counts = np.unique(starts, return_counts=True)
    across = [-(-n // size) for n, size in zip(dataset.shape, dataset.chunks, strict=True)]
    if not len(present) or (counts < np.prod(across) // across[axis]).any():
        return None
    firsts, ends = np.append(0, present + step), np.append(present, n_rows)
    gaps = zip(firsts[firsts < ends].tolist(), ends[firsts < ends].tolist(), strict=True)
    return tuple(range(_start_of_zeros(dataset, axis, first, step), end) for first, end in gaps)


def _start_of_zeros(dataset: h5py.Dataset, axis: int, end: int, chunk_rows: int) -> int:
    """Where the rows of zeros begin that end the chunk before row `end`. Its first is written."""
    least = max(end - chunk_rows + 1, 0)
    step = PIECE_BYTES * dataset.shape[axis] // dataset.nbytes + 1
    while end > least and not dataset.dtype.hasobject:
        start = max(end - step, least)
        rows = np.ascontiguousarray(dataset[:, start:end].T if axis else dataset[start:end])
        if len(filled := np.flatnonzero(rows.view(np.uint8).reshape(len(rows), -1).any(axis=1))):
            return start + int(filled[-1]) + 1
        end = start
    return end
