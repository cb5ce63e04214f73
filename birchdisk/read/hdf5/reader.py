"""Reading one table of an HDF5 file."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import h5py
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from birchdisk.data.sparse_rows import PIECE_ROWS
from birchdisk.errors import InputError
from birchdisk.filesystem import locations
from birchdisk.read import arrow
from birchdisk.read.arrays.layout import (
    Address,
    Layout,
    StoredArray,
    TextSizes,
    UnusableError,
    table_of,
)
from birchdisk.read.arrays.part import ArrayPart, Fetch
from birchdisk.read.columns.choice import Selection
from birchdisk.read.finding.discovery import FoundFile
from birchdisk.read.hdf5.candidates import Contents, choose_table, survey
from birchdisk.read.hdf5.datasets import chunk_cache_bytes
from birchdisk.read.hdf5.files import open_hdf5
from birchdisk.read.hdf5.sparse import (
    MASK,
    SparseLayout,
    annotated,
    as_shown,
    decode,
    is_annotated,
    texts_of,
)
from birchdisk.read.hdf5.storage import inspect_storage
from birchdisk.read.hdf5.variable_length import measure_text
from birchdisk.read.part import PIECE_BYTES, ColumnSpan, KeptCost, Part, decoding
from birchdisk.read.sparse import sorting
from birchdisk.read.sparse.part import ARRAYS, MATRIX, Matrix, SparsePart
from birchdisk.text import MIB

_DECODING_BYTES = 16 * MIB  # Arrow's compute kernels, and a piece of text
_LABEL_BYTES = 256  # of a category's value, on its way to Arrow


class Hdf5Part(ArrayPart):
    format = "HDF5"
    library_bytes = 10 * MIB

    def __init__(self, file: FoundFile, root: h5py.File, dataset: str, layout: Layout) -> None:
        self.file, self.dataset = file, dataset
        self._measured: dict[str, TextSizes] = {}
        other_files: set[str] = set()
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


class Hdf5SparsePart(SparsePart):
    format = "HDF5"

    def __init__(self, file: FoundFile, root: h5py.File, dataset: str, found: SparseLayout) -> None:
        self.file, self.dataset = file, dataset
        self._names, self._categories = found.names, found.categories
        self._n_labels = {name: root[path].size for name, path in found.categories.items()}
        self._stored = found.annotations and Hdf5Part(file, root, dataset, found.annotations)
        self.open_bytes = Hdf5Part.library_bytes + 3 * found.chunk_bytes
        stored = self._stored.columns if self._stored else ()
        self._masked = {c.name.removesuffix(MASK) for c in stored if c.name.endswith(MASK)}
        shown = [as_shown(c, found.categories) for c in stored if not c.name.endswith(MASK)]
        self._set_matrix(found.matrix, shown)

    @contextmanager
    def _open(self) -> Iterator[sorting.Fetch]:
        with _open_file(self.file) as root:
            arrays = {name: root[self.dataset][name] for name in ARRAYS[self.matrix.layout]}
            for array in arrays.values():
                inspect_storage(array)  # in a new process, this is what loads the filters
            yield lambda name, start, stop: arrays[name][start:stop]

    def take_fills_as(self, meaning: str) -> None:
        if self._stored:
            self._stored.take_fills_as(meaning)

    def column_names(self) -> list[str]:
        return self._texts(self._names) if self._names else []

    def _texts(self, path: str) -> list[str]:
        with _open_file(self.file) as root:
            return texts_of(root[path])

    def _with_masks(self, names: Sequence[str]) -> list[str]:
        return [*names, *(name + MASK for name in names if name in self._masked)]

    def _annotations_cost(self, names: Sequence[str]) -> KeptCost:
        assert self._stored
        cost = self._stored.kept_cost(self._with_masks(names))
        n_labels = [
            self._n_labels.get(name, 0) for name in {*names} & {*self._masked, *self._n_labels}
        ]
        n_bytes = _DECODING_BYTES * bool(n_labels) + _LABEL_BYTES * sum(n_labels)
        return KeptCost(cost.resident_bytes + n_bytes, cost.row_bytes + 32 * len(n_labels))

    def _annotations(self, names: Sequence[str], start: int, stop: int) -> Iterator[list[pa.Array]]:
        assert self._stored
        coded = self._categories.keys() & names
        labels = {name: arrow.from_texts(self._texts(self._categories[name])) for name in coded}
        for arrays in self._stored.read_kept(stored := self._with_masks(names), start, stop):
            found = dict(zip(stored, arrays, strict=True))
            # Text takes more room than its codes, so the pieces get shorter.
            for at in range(0, len(arrays[0]), PIECE_ROWS):
                piece = {name: array[at : at + PIECE_ROWS] for name, array in found.items()}
                with decoding(self.file):
                    decoded = [decode(piece[n], labels.get(n), piece.get(n + MASK)) for n in names]
                yield decoded


class DenseAnnData(Hdf5SparsePart):
    """A dense matrix of AnnData's, which reads as any array does, beside its annotations."""

    def __init__(self, file: FoundFile, root: h5py.File, dataset: str, array: StoredArray) -> None:
        dtype = array.packing.kept_dtype(array.dtype)
        matrix = Matrix("dense", array.n_rows, array.width, array.n_rows * array.width, dtype)
        super().__init__(file, root, dataset, annotated(matrix, 0, root, dataset))
        layout = table_of([array], [(self.columns[0], Address(0, None, 0))])
        self._array = Hdf5Part(file, root, dataset, layout)
        self._spans = [ColumnSpan(MATRIX, 0, array.width, 0)]
        self.companions = self._array.companions

    def take_fills_as(self, meaning: str) -> None:
        super().take_fills_as(meaning)
        self._array.take_fills_as(meaning)

    def rows_bytes(self) -> int:
        return self._array.cost(self._array.read_units(self._spans)).total_bytes() + 2 * PIECE_BYTES

    def boundaries(self) -> Sequence[int]:
        return self._array.boundaries()

    def _pieces(self, start: int, stop: int) -> Iterator[Any]:
        for piece in self._array.read(self._spans, start, stop):
            yield piece[0].values if len(piece) == 1 else np.hstack([one.values for one in piece])


def open_table(file: FoundFile, selection: Selection) -> Part:
    with _open_file(file) as root:
        path, layout = choose_table(
            root, file.path, selection.dataset, selection.columns is not None
        )
        if isinstance(layout, SparseLayout):
            return Hdf5SparsePart(file, root, path, layout)
        # Columns that are named by their positions are those of a bare matrix.
        named = (*(selection.columns or ()), *selection.exclude)
        is_bare = not layout.columns or any(re.fullmatch(r"x\d+", name) for name in named)
        if layout.is_matrix and is_annotated(root, path) and not is_bare:
            return DenseAnnData(file, root, path, layout.arrays[0])
        return Hdf5Part(file, root, path, layout)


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


def survey_file(file: FoundFile) -> Contents:
    with _open_file(file) as root:
        return survey(root)


@contextmanager
def _open_file(file: FoundFile) -> Iterator[h5py.File]:
    with decoding(file), open_hdf5(file.path) as root:
        yield root
