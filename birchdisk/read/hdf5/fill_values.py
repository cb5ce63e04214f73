"""The values that stand for the parts of an HDF5 dataset that were never written."""

from typing import Any

import h5py
import numpy as np
from h5py import h5d

from birchdisk.read.hdf5.netcdf import is_netcdf, packing_of

Fills = dict[str, tuple[Any, ...]]  # for each field of a record; "" for a plain array
_SMALLEST_SENTINEL = 999  # a fill value such as -999 or 1e20 was chosen to be no real value
_TAIL_ROWS, _TAIL_VALUES = 256, 2**16  # the most that are read to find an unwritten end


def find_fills(dataset: h5py.Dataset, complete: bool) -> tuple[Fills, bool]:
    """Find the fill values to read as missing, and whether every known gap reads as one.

    `complete` says that all storage is allocated. Values can be unwritten even so: HDF5 allocates
    a whole chunk, or a whole contiguous dataset, at the first write to it, or early if asked.
    """
    dtype = dataset.dtype.base
    types = {name: dtype[name].base for name in dtype.names} if dtype.names else {"": dtype}
    numeric = [name for name, field_type in types.items() if field_type.kind in "biuf"]
    fill = _fill_value(dataset) if numeric else None
    if fill is None:
        return {}, complete or not numeric
    may_have_gaps = not complete or _hides_gaps(dataset, fill)
    fills: Fills = {}
    for name in numeric:
        values = np.unique(fill[name] if name else fill)
        if len(values) != 1 or values.dtype.kind == "b":
            continue
        if values[0] == 0:  # only the attributes can say that zero is no value
            means_missing = (
                not complete and not name and np.isnan(packing_of(dataset).decode(values)[0])
            )
        else:
            is_sentinel = abs(float(values[0])) >= _SMALLEST_SENTINEL
            means_missing = may_have_gaps or is_sentinel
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


def _hides_gaps(dataset: h5py.Dataset, fill: Any) -> bool:
    """Whether there is a sign that allocated storage still holds the fill value."""
    properties = dataset.id.get_create_plist()
    if properties.fill_value_defined() != h5d.FILL_VALUE_USER_DEFINED or not dataset.size:
        return False
    if is_netcdf(dataset):  # its default fill value means missing, except for bytes
        return dataset.dtype.itemsize > 1
    if properties.get_layout() not in (h5d.CHUNKED, h5d.CONTIGUOUS):
        return False
    if properties.get_alloc_time() == h5d.ALLOC_TIME_EARLY:
        return True
    # A compressed chunk might not fit in memory.
    if (
        properties.get_nfilters()
        or dataset.ndim > 2
        or dataset.size == 1
        or not any(fill.tobytes())
    ):
        return False
    # A writer that stopped short leaves whole rows at the end as they were. If the value also
    # occurs among the written ones, it is data.
    width = dataset.size // len(dataset)
    n_rows = max(2, min(_TAIL_ROWS, _TAIL_VALUES // width))
    is_fill = (dataset[-n_rows:] == fill).reshape(-1, width)
    is_unwritten = is_fill.all(axis=1)
    if width == 1:  # one such value could be chance
        is_unwritten = np.logical_and.accumulate(is_unwritten[::-1])[::-1] & is_unwritten[-2]
    return bool(is_unwritten[-1] and not is_fill[~is_unwritten].any())
