"""Reading one table of an HDF5 file."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from birchdisk.errors import InputError
from birchdisk.filesystem import locations
from birchdisk.read.arrays.layout import StoredArray, TextSizes, UnusableError
from birchdisk.read.arrays.part import ArrayPart, Fetch
from birchdisk.read.finding.discovery import FoundFile
from birchdisk.read.hdf5.candidates import Survey, choose_table, survey
from birchdisk.read.hdf5.datasets import chunk_cache_bytes
from birchdisk.read.hdf5.files import open_hdf5
from birchdisk.read.hdf5.storage import inspect_storage
from birchdisk.read.hdf5.variable_length import measure_text
from birchdisk.read.part import decoding
from birchdisk.text import MIB


class Hdf5Part(ArrayPart):
    format = "HDF5"
    library_bytes = 10 * MIB

    def __init__(self, file: FoundFile, dataset: str | None, columns_named: bool) -> None:
        self.file = file
        self._measured: dict[str, TextSizes] = {}
        other_files: set[str] = set()
        with _open_file(file) as root:
            self.dataset, layout = choose_table(root, file.path, dataset, columns_named)
            for array in layout.arrays:
                other_files.update(array.files)
                if (holder := root[array.path].file) != root:  # an external link
                    other_files.add(holder.filename)
        self.companions = tuple(
            FoundFile(entry.location, entry.n_bytes, entry.modified_ns)
            for entry in map(locations.look_up, sorted(other_files))
            if entry
        )
        self._set_layout(layout)

    @contextmanager
    def _open(self) -> Iterator[Fetch]:
        datasets: dict[str, h5py.Dataset] = {}

        def fetch(array: StoredArray, rows: slice, columns: slice) -> NDArray[Any]:
            if array.path not in datasets:
                datasets[array.path] = self._open_dataset(root, array)
            dataset = datasets[array.path]
            if array.transposed:
                return _read(dataset, (columns, rows)).T
            if dataset.ndim == 2:
                return _read(dataset, (rows, columns))
            return _read(dataset, (rows,)).reshape(rows.stop - rows.start, -1)[:, columns]

        with _open_file(self.file) as root:
            yield fetch

    def _text_sizes(self, array: StoredArray) -> TextSizes:
        if array.path not in self._measured:
            with _open_file(self.file) as root:
                dataset = self._open_dataset(root, array)
                self._measured[array.path] = measure_text(dataset, self.n_rows)
        return self._measured[array.path]

    def _open_dataset(self, root: h5py.File, array: StoredArray) -> h5py.Dataset:
        access = h5py.h5p.create(h5py.h5p.DATASET_ACCESS)
        access.set_chunk_cache(1, chunk_cache_bytes(array), 1.0)
        dataset = h5py.Dataset(h5py.h5d.open(root.id, array.path.encode(), access), readonly=True)
        try:
            inspect_storage(dataset)  # in a new process, this is what loads the filters
        except UnusableError as error:
            raise InputError(f"{array.path!r} in {self.file.path} {error}. Restore it.") from None
        return dataset


def _read(dataset: h5py.Dataset, spans: tuple[slice, ...]) -> NDArray[Any]:
    stored_type = dataset.id.get_type()
    if not stored_type.detect_class(h5py.h5t.BITFIELD) or dataset.dtype.hasobject:
        return dataset[spans]
    # PyTables stores booleans as bit fields that h5py cannot convert, so read the bytes as stored.
    shape = tuple(span.stop - span.start for span in spans)
    selection = dataset.id.get_space()
    selection.select_hyperslab(tuple(span.start for span in spans), shape)
    values = np.empty(shape, dataset.dtype)
    dataset.id.read(h5py.h5s.create_simple(shape), selection, values, stored_type)
    return values


def survey_file(file: FoundFile) -> Survey:
    with _open_file(file) as root:
        return survey(root)


@contextmanager
def _open_file(file: FoundFile) -> Iterator[h5py.File]:
    with decoding(file), open_hdf5(file.path) as root:
        yield root
