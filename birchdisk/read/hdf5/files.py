"""Opening an HDF5 file for reading, with small caches."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import h5py

from birchdisk.errors import InputError
from birchdisk.filesystem import locations
from birchdisk.text import KIB

_METADATA_CACHE_BYTES = 256 * KIB  # as stored; a chunk index is many times larger in memory
_open_urls: dict[Any, str] = {}  # by HDF5's number for the file, since it knows no name for these


@contextmanager
def open_hdf5(location: str) -> Iterator[h5py.File]:
    with ExitStack() as stack:
        target: Any = location  # a virtual dataset crashes HDF5 unless it is opened by path
        if locations.is_url(location):
            target = stack.enter_context(locations.open_binary(location))
        try:
            root = stack.enter_context(h5py.File(target, "r", rdcc_nbytes=0, rdcc_nslots=1))
        except OSError as error:
            if "already open" not in str(error):
                raise
            raise InputError(
                f"{location} is open for writing in another program, as under SWMR, or was left "
                "marked so by one that did not close it. Let the writer finish; if it has ended, "
                "clear the mark with `h5clear -s FILE`."
            ) from error
        if locations.is_url(location):
            _open_urls[root.id.fileno] = location
            stack.callback(_open_urls.pop, root.id.fileno)
        limit_metadata_cache(root)
        yield root


def location_of(dataset: h5py.Dataset) -> str:
    return _open_urls.get(dataset.id.fileno) or dataset.file.filename


def limit_metadata_cache(root: h5py.File) -> None:
    cache = root.id.get_mdc_config()
    cache.set_initial_size = True
    cache.initial_size = cache.min_size = cache.max_size = _METADATA_CACHE_BYTES
    root.id.set_mdc_config(cache)
