"""The sizes of variable-length values, found without reading the values.

HDF5 reads such a value whole, and h5py cannot ask for its size. But the dataset itself holds only
a pointer for each: a 4-byte length, the address of a global heap, and a 4-byte index in that heap.
"""

import io
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import h5py
import numpy as np
from h5py import h5t
from numpy.typing import NDArray

from birchdisk.filesystem import locations
from birchdisk.read.arrays.layout import TEXT_PIECE_BYTES, TextSizes
from birchdisk.read.hdf5.files import location_of
from birchdisk.read.hdf5.storage import virtual_sources
from birchdisk.text import MIB

_READ_BYTES = MIB
_MAX_HELD_CHUNKS = 256


def measure_text(dataset: h5py.Dataset, n_rows: int) -> TextSizes:
    """Measure the strings and lists in the first `n_rows` of a column or a table."""
    if dataset.is_virtual:
        sizes = [measure_text(s, len(s)) for s, _, _ in virtual_sources(dataset)]
        longest = max((size.longest_bytes for size in sizes), default=0)
        step = max(1, TEXT_PIECE_BYTES // max(longest, 1))
        return TextSizes(range(0, n_rows, step), longest, sum(s.total_bytes for s in sizes))
    cuts: list[int] = []
    at = longest = total = 0
    for batch in _row_sizes(dataset):
        lengths = batch[: n_rows - at]
        ends = total + np.cumsum(lengths, dtype=np.int64)
        crosses = np.diff(ends // TEXT_PIECE_BYTES, prepend=total // TEXT_PIECE_BYTES) > 0
        cuts += (at + 1 + np.flatnonzero(crosses)).tolist()
        at, longest, total = at + len(lengths), max(longest, int(lengths.max())), int(ends[-1])
        if at == n_rows:
            break
    return TextSizes(cuts, longest, total)


def _row_sizes(dataset: h5py.Dataset) -> Iterator[NDArray[np.int64]]:
    """The bytes that each row points to, a few rows at a time."""
    if dataset.external or dataset.id.get_create_plist().get_layout() == h5py.h5d.COMPACT:
        for row in range(len(dataset)):  # these rare layouts have no address in the file
            yield np.array([_size_of(dataset[row : row + 1])])
        return
    pointers, row_bytes = _pointers(dataset)
    for records in _stored_records(dataset, row_bytes):
        sizes = np.zeros(len(records), np.int64)
        for offset, element_bytes in pointers:
            lengths = records[:, offset : offset + 4].copy().view("<u4").ravel()
            sizes += lengths.astype(np.int64) * element_bytes
        yield sizes


def _size_of(value: Any) -> int:
    if not isinstance(value, np.ndarray):
        return len(value) if isinstance(value, bytes) else 0
    if value.dtype.names and value.dtype.hasobject:
        return sum(_size_of(value[name]) for name in value.dtype.names)
    return sum(map(_size_of, value.flat)) if value.dtype.hasobject else value.nbytes


def _pointers(dataset: h5py.Dataset) -> tuple[list[tuple[int, int]], int]:
    """Each pointer's offset in a stored row and the size of its items, and the size of that row.

    h5py describes only a row in memory, where pointers have another size.
    """
    pointer_bytes = 8 + dataset.file.id.get_create_plist().get_sizes()[0]
    pointers: list[tuple[int, int]] = []

    def visit(kind: h5t.TypeID, offset: int) -> int:
        if isinstance(kind, h5t.TypeCompoundID):
            growth = 0
            for i in sorted(range(kind.get_nmembers()), key=kind.get_member_offset):
                member, at = kind.get_member_type(i), offset + kind.get_member_offset(i) + growth
                growth += visit(member, at) - member.get_size()
            return kind.get_size() + growth
        if isinstance(kind, h5t.TypeArrayID) and kind.dtype.hasobject:
            size = 0
            for _ in range(math.prod(kind.get_array_dims())):
                size += visit(kind.get_super(), offset + size)
            return size
        if isinstance(kind, h5t.TypeVlenID):
            pointers.append((offset, kind.get_super().get_size()))
        elif isinstance(kind, h5t.TypeStringID) and kind.is_variable_str():
            pointers.append((offset, 1))
        else:
            return kind.get_size()
        return pointer_bytes

    return pointers, visit(dataset.id.get_type(), 0)


def _stored_records(dataset: h5py.Dataset, row_bytes: int) -> Iterator[NDArray[np.uint8]]:
    """The bytes of a single column as they are in the file, a few rows at a time."""
    n_rows = len(dataset)
    if dataset.chunks:
        yield from _decoded_chunks(dataset, row_bytes)
    elif (address := dataset.id.get_offset()) is not None and dataset.id.get_storage_size():
        step = max(1, _READ_BYTES // row_bytes)
        with locations.open_binary(location_of(dataset)) as stream:
            stream.seek(address)
            for at in range(0, n_rows, step):
                stored = stream.read(min(step, n_rows - at) * row_bytes)
                yield np.frombuffer(stored, np.uint8).reshape(-1, row_bytes)


def _decoded_chunks(dataset: h5py.Dataset, row_bytes: int) -> Iterator[NDArray[np.uint8]]:
    n_rows, (chunk_rows, *other_axes) = len(dataset), dataset.chunks
    step = max(1, _READ_BYTES // row_bytes)
    held: list[bytes] = []  # small chunks are handed on together
    with _chunk_decoder(dataset, row_bytes) as decode:
        for start in range(0, n_rows, chunk_rows):
            corner = (start, *[0] * len(other_axes))
            try:
                held.append(decode(*dataset.id.read_direct_chunk(corner)))
            except (RuntimeError, OSError, MemoryError):
                if dataset.id.get_chunk_info_by_coord(corner).size:
                    raise
                held.append(bytes(math.prod(dataset.chunks) * row_bytes))  # it was never written
            n_held, n_beyond = len(held) * chunk_rows, start + chunk_rows - n_rows
            if n_held >= step or len(held) >= _MAX_HELD_CHUNKS or n_beyond >= 0:
                rows = np.frombuffer(b"".join(held), np.uint8).reshape(n_held, -1)
                rows, held = rows[: n_held - max(n_beyond, 0)], []
                yield from np.split(rows, range(step, len(rows), step))


@contextmanager
def _chunk_decoder(
    dataset: h5py.Dataset, row_bytes: int
) -> Iterator[Callable[[int, bytes], bytes]]:
    """A function that decompresses a raw chunk, by passing it through a dataset in memory."""
    own, n_values = dataset.id.get_create_plist(), math.prod(dataset.chunks)
    filters = [own.get_filter(i)[:3] for i in range(own.get_nfilters())]
    kind, space = h5t.create(h5t.OPAQUE, row_bytes), h5py.h5s.create_simple((n_values,))

    @cache
    def scratch_dataset(skipped: int) -> h5py.h5d.DatasetID:
        properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
        properties.set_chunk((n_values,))
        for i, arguments in enumerate(filters):
            if not skipped >> i & 1:
                properties.set_filter(*arguments)
        return h5py.h5d.create(scratch.id, b"%d" % skipped, kind, space, properties)

    def decode(skipped: int, stored: bytes) -> bytes:
        # `skipped` has a bit for each filter that the writer did not apply to this chunk.
        if not filters:
            return stored
        records = np.empty(n_values * row_bytes, np.uint8)
        scratch_dataset(skipped).write_direct_chunk((0,), stored)
        scratch_dataset(skipped).read(space, space, records, kind)
        return records.tobytes()

    with h5py.File(io.BytesIO(), "w", rdcc_nbytes=0) as scratch:
        yield decode
