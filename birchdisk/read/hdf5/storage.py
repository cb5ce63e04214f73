"""How an HDF5 dataset is stored, and whether every value of it is really there.

HDF5 reads whatever is absent as the fill value, by default zero, without a word.
"""

import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np

from birchdisk.read.arrays.layout import UnusableError
from birchdisk.read.hdf5.files import open_hdf5
from birchdisk.read.hdf5.fill_values import Fills, find_fills


class Storage(NamedTuple):
    """How a dataset is stored, or for a virtual one, its sources."""

    chunks: tuple[int, ...] | None
    filtered: bool
    files: tuple[str, ...]  # other files that hold its values
    fills: Fills
    gaps_are_marked: bool  # whether every value known to be unwritten reads as one of `fills`


def inspect_storage(dataset: h5py.Dataset) -> Storage:
    if dataset.is_virtual:
        return _inspect_virtual(dataset)
    properties = dataset.id.get_create_plist()
    for code, _, _, name in map(properties.get_filter, range(properties.get_nfilters())):
        if not h5py.h5z.filter_avail(code):
            import hdf5plugin  # noqa: F401  (importing it registers its filters)
        if not h5py.h5z.filter_avail(code):
            raise UnusableError(
                f"is compressed with the filter {name.decode(errors='replace')} ({code}), "
                "which h5py and hdf5plugin lack"
            )
    if dataset.external:
        return Storage(None, False, _external_files(dataset), *find_fills(dataset, True))
    if dataset.chunks:
        across = (-(-n // step) for n, step in zip(dataset.shape, dataset.chunks, strict=True))
        complete = dataset.id.get_num_chunks() >= math.prod(across)
    else:
        complete = dataset.id.get_storage_size() > 0
    fills, gaps_are_marked = find_fills(dataset, complete or not dataset.size)
    return Storage(dataset.chunks, properties.get_nfilters() > 0, (), fills, gaps_are_marked)


def _local_folder(dataset: h5py.Dataset, what: str) -> Path:
    if dataset.file.driver == "fileobj":
        raise UnusableError(f"is {what}, which can be read from a local disk only")
    return Path(dataset.file.filename).parent


def _external_files(dataset: h5py.Dataset) -> tuple[str, ...]:
    _local_folder(dataset, "stored in external files")
    prefix = os.fsdecode(dataset.id.get_access_plist().get_efile_prefix())
    remaining, files = dataset.nbytes, []
    for name, offset, n_bytes in dataset.external:
        path, n_bytes = Path(prefix, name).absolute(), min(n_bytes, remaining)
        if n_bytes and (not path.is_file() or path.stat().st_size < offset + n_bytes):
            raise UnusableError(f"is stored in the external file {path}, which is missing or short")
        files += [str(path)] if n_bytes else []
        remaining -= n_bytes
    return tuple(files)


def virtual_sources(
    dataset: h5py.Dataset,
) -> Iterator[tuple[h5py.Dataset, h5py.h5s.SpaceID, str]]:
    """Open each source in turn. Yields it, the region that it fills, and its name for a message."""
    folder = _local_folder(dataset, "a virtual dataset")
    prefix = os.fsdecode(dataset.id.get_access_plist().get_virtual_prefix())
    for target, file_name, name, selection in dataset.virtual_sources():
        given = Path(dataset.file.filename).absolute() if file_name == "." else Path(file_name)
        # The places that HDF5 tries, in its order.
        relative = given.name if given.is_absolute() else given
        places = [given] if given.is_absolute() else []
        places += [Path(base, relative) for base in (prefix, folder) if base] + [Path(relative)]
        path = next((place for place in places if place.is_file()), None)
        subject = f"is a virtual dataset whose source {file_name}:{name}"
        if path is None:
            raise UnusableError(f"{subject} is missing")
        with open_hdf5(str(path.absolute())) as file:
            source = file.get(name)
            if not isinstance(source, h5py.Dataset):
                raise UnusableError(f"{subject} is missing")
            if _count(selection, source.shape) < _count(target, dataset.shape):
                raise UnusableError(f"{subject} is too short")
            yield source, target, subject


def _inspect_virtual(dataset: h5py.Dataset) -> Storage:
    chunks, filtered, n_mapped = None, False, 0
    files: list[str] = []
    source_fills: Fills = {}
    covered = h5py.h5s.create_simple(dataset.shape)  # sources can overlap, so counts do not add up
    covered.select_none()
    for source, target, subject in virtual_sources(dataset):
        storage = inspect_storage(source)
        # Conversion can turn a fill value into an ordinary number, as it does NaN into 0.
        keeps_fills = dataset.dtype.kind == "f" or np.can_cast(source.dtype, dataset.dtype)
        marks = [fill for fills in storage.fills.values() for fill in fills if fill.is_marker]
        if not storage.gaps_are_marked or (marks and not keeps_fills):
            raise UnusableError(f"{subject} is not fully written")
        for field, values in storage.fills.items():
            known = source_fills.get(field, ())
            source_fills[field] = (*known, *(one for one in values if one not in known))
        if storage.chunks:
            shape = (*storage.chunks, 1)[: dataset.ndim]
            chunks = tuple(map(max, shape, chunks or shape))
        filtered |= storage.filtered
        for start, stride, count, block in _hyperslabs(target, dataset.shape):
            covered.select_hyperslab(start, count, stride, block, h5py.h5s.SELECT_OR)
        n_mapped += _count(target, dataset.shape)
        files += [source.file.filename, *storage.files]
    n_covered = covered.get_select_npoints()
    fills, gaps_are_marked = find_fills(dataset, n_covered >= dataset.size)
    # HDF5 counts overlapping sources twice, and then may leave a gap without its fill value.
    gaps_are_marked &= n_covered >= dataset.size or n_covered == n_mapped
    fills = {f: fills.get(f, ()) + source_fills.get(f, ()) for f in fills | source_fills}
    return Storage(chunks, filtered, tuple(files), fills, gaps_are_marked)


def _hyperslabs(
    space: h5py.h5s.SpaceID, shape: tuple[int, ...]
) -> list[tuple[tuple[int, ...], ...]]:
    """What `space` selects from an array of `shape`, as starts, strides, counts and blocks."""
    ones = (1,) * len(shape)
    if space.get_select_type() == h5py.h5s.SEL_NONE:
        return []
    if space.get_select_type() == h5py.h5s.SEL_ALL:
        return [((0,) * len(shape), ones, ones, shape)]
    if not space.is_regular_hyperslab():
        corners = space.get_select_hyper_blocklist()
        return [(tuple(first), ones, ones, tuple(last - first + 1)) for first, last in corners]
    axes = []
    for size, first, stride, count, block in zip(
        shape, *space.get_regular_hyperslab(), strict=True
    ):
        if h5py.h5s.UNLIMITED in (count, block):
            count = max(0, min(count, -(-(size - first) // stride)))
            block = max(0, min(block, size - first))
        axes.append((first, stride, count, block))
    return [tuple(zip(*axes, strict=True))]


def _count(space: h5py.h5s.SpaceID, shape: tuple[int, ...]) -> int:
    """How many values `space` selects from an array of `shape`; none if it reaches beyond it."""
    n_values = 0
    for hyperslab in _hyperslabs(space, shape):
        for size, first, stride, count, block in zip(shape, *hyperslab, strict=True):
            if first + (count - 1) * stride + block > size:
                return 0
        n_values += math.prod(map(int, hyperslab[2] + hyperslab[3]))
    return n_values
