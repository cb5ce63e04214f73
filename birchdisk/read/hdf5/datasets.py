"""An HDF5 dataset as an array of rows, with what it costs to read."""

import h5py

from birchdisk.read.arrays.layout import COLUMN_RUN, StoredArray, UnusableError, table_shape
from birchdisk.read.hdf5.netcdf import packing_of
from birchdisk.read.hdf5.storage import inspect_storage
from birchdisk.text import KIB, MIB

_CACHE_BYTES = MIB  # for small plain chunks, which HDF5 would otherwise read a row at a time
_DATASET_BYTES = 64 * KIB
_SOURCE_FILE_BYTES = 768 * KIB  # HDF5 keeps each source of a virtual dataset open
_POINTER_GROWTH = 2  # the pointer to a string takes 8 bytes in memory, and 16 in a chunk


def stored_array(dataset: h5py.Dataset, path: str, transposed: bool = False) -> StoredArray:
    try:
        dtype = dataset.dtype
    except (TypeError, ValueError) as error:
        raise UnusableError(f"has a type that NumPy lacks ({error})") from None
    n_rows, width = table_shape(dataset.shape, dtype)
    storage = inspect_storage(dataset)
    chunk_rows, chunk_columns = (*(storage.chunks or (n_rows,)), width)[:2]
    transposed = transposed and dataset.ndim == 2
    if transposed:
        n_rows, width, chunk_rows, chunk_columns = width, n_rows, chunk_columns, chunk_rows
        if not storage.chunks:
            chunk_rows, chunk_columns = COLUMN_RUN
    chunk_bytes = chunk_rows * chunk_columns * dtype.base.itemsize
    cached = storage.chunks is not None and not storage.filtered and chunk_bytes <= _CACHE_BYTES
    if dtype.hasobject and storage.chunks:  # text is read a part of a chunk at a time
        cached, chunk_bytes = True, 2 * _POINTER_GROWTH * chunk_bytes
    open_bytes = _DATASET_BYTES + 2 * chunk_bytes * cached
    if dataset.is_virtual:
        open_bytes = (open_bytes + _SOURCE_FILE_BYTES) * len(storage.files)
    if not storage.gaps_are_marked:
        raise UnusableError(
            "has parts that were never written and read as zeros (resize it to what was written)"
        )
    return StoredArray(
        path,
        dtype.base,
        n_rows,
        width,
        transposed,
        max(chunk_rows, 1),
        max(chunk_columns, 1),
        storage.filtered or cached,
        cached,
        open_bytes,
        packing_of(dataset, storage.fills.get("", ())),
        {name: packing_of(dataset, fills) for name, fills in storage.fills.items() if name},
        tuple(storage.files),
    )


def is_transposed(dataset: h5py.Dataset) -> bool:
    """Whether its format stores a row as a column, as MATLAB and Loom's matrices do."""
    is_layer = dataset.name == "/matrix" or (dataset.name or "").startswith("/layers/")
    is_loom = is_layer and "row_attrs" in dataset.file and "col_attrs" in dataset.file
    return is_loom or "MATLAB_class" in dataset.attrs


def chunk_cache_bytes(array: StoredArray) -> int:
    return max(_CACHE_BYTES, _POINTER_GROWTH * array.chunk_bytes) if array.cached else 0
