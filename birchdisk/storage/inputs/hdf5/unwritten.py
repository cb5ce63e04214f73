"""Finding the rows of an HDF5 dataset that were never written, where they would read as zeros.

An absent chunk shows them exactly. But the first write to a chunk, or to a contiguous dataset,
allocates all of it. So a run of zero rows counts as unwritten too if it borders on absent chunks,
or if it ends the dataset and is longer than one row and than any other such run.
"""

from array import array as compact_list
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from birchdisk.storage.inputs.arrays.layout import StoredArray
from birchdisk.storage.inputs.arrays.part import Fetch
from birchdisk.storage.inputs.part import PIECE_BYTES

_FIRST_ROWS, _MOST_ROWS = 2, 2**16  # tested at a time
_MOST_CHUNKS = 256  # in one read: HDF5 spends kilobytes on each
_CHUNK_COPIES = 4


def absent_rows(dataset: h5py.Dataset, axis: int) -> tuple[range, ...] | None:
    """The rows whose chunks are all absent. None if a row lacks only some, or every row does."""
    if not dataset.chunks:
        return None
    n_rows, step, starts = dataset.shape[axis], dataset.chunks[axis], compact_list("q")
    dataset.id.chunk_iter(lambda chunk: starts.append(chunk.chunk_offset[axis]))
    present, counts = np.unique(starts, return_counts=True)
    across = [-(-n // size) for n, size in zip(dataset.shape, dataset.chunks, strict=True)]
    if not len(present) or (counts < np.prod(across) // across[axis]).any():
        return None
    firsts, ends = np.append(0, present + step), np.append(present, n_rows)
    return tuple(map(range, firsts[firsts < ends].tolist(), ends[firsts < ends].tolist()))


def with_unwritten_rows(
    arrays: Sequence[StoredArray], fetch: Fetch, memory_bytes: int
) -> tuple[StoredArray, ...]:
    """The arrays of a table, with their runs of unwritten zeros added to `unwritten`."""
    if any(a.starts_as_zeros and _CHUNK_COPIES * a.chunk_bytes > memory_bytes for a in arrays):
        return tuple(arrays)  # no plan has room to read such a chunk
    numeric = [a for a in arrays if a.dtype.names or a.dtype.kind in "biuf"]
    # A zero in one column of many is a value, so those are tested together.
    is_one_table = len(numeric) > 1 and all(array.starts_as_zeros for array in numeric)
    of_table = _unwritten_runs(numeric, fetch) if is_one_table else ()

    def completed(array: StoredArray) -> StoredArray:
        if not (array.starts_as_zeros and array.n_rows and array.width):
            return array
        runs = of_table
        if array.width > 1 or len(numeric) == 1:
            runs += _unwritten_runs([array], fetch)
        return array._replace(unwritten=merged([*array.unwritten, *runs]))

    return tuple(map(completed, arrays))


def merged(runs: Sequence[range]) -> tuple[range, ...]:
    """The same rows, as runs that ascend and do not touch."""
    joined: list[range] = []
    for run in sorted(runs, key=lambda run: run.start):
        if joined and run.start <= joined[-1].stop:
            run = range(joined[-1].start, max(run.stop, joined.pop().stop))
        joined.append(run)
    return tuple(joined)


def _unwritten_runs(arrays: Sequence[StoredArray], fetch: Fetch) -> tuple[range, ...]:
    n_rows = arrays[0].n_rows

    def are_zero(rows: range) -> NDArray[np.bool_]:
        return _are_zero(arrays, fetch, rows)

    def n_zero(rows: range) -> int:
        """How many zero rows `rows` starts with. It may run backward."""
        n_found = 0
        for window in _windows(rows):
            flags = are_zero(window[:: rows.step])[:: rows.step]
            if not flags.all():
                return n_found + int(flags.argmin())
            n_found += len(window)
        return n_found

    gaps = merged([run for array in arrays for run in array.unwritten])
    runs, chunk_rows = [], max(array.chunk_rows for array in arrays)
    for gap in gaps:  # the chunks beside it may be written in part
        before, after = range(gap.start)[::-1][:chunk_rows], range(gap.stop, n_rows)[:chunk_rows]
        runs.append(range(gap.start - n_zero(before), gap.start))
        runs.append(range(gap.stop, gap.stop + n_zero(after)))
    if not gaps or gaps[-1].stop < n_rows:
        # A lazy chunk was written to, so if it holds only zeros, they were written.
        first = max((n_rows - 1) // a.chunk_rows * a.chunk_rows * a.has_lazy_chunks for a in arrays)
        tail = range(n_rows - n_zero(range(first, n_rows)[::-1]), n_rows)
        is_suspect = len(tail) > 1 and tail.start > first
        if is_suspect and (gaps or not _has_run(are_zero, range(tail.start), len(tail))):
            runs.append(tail)
    return tuple(filter(None, runs))


def _has_run(are_zero: Callable[[range], NDArray[np.bool_]], rows: range, length: int) -> bool:
    last_filled = -1
    for window in _windows(rows):
        filled = np.append(last_filled, window.start + np.flatnonzero(~are_zero(window)))
        if np.diff(filled, append=window.stop).max() > length:
            return True
        last_filled = filled[-1]
    return False


def _windows(rows: range) -> Iterator[range]:
    """Ever longer runs of the rows, since most searches end at once."""
    n_rows = _FIRST_ROWS
    while rows:
        yield rows[:n_rows]
        rows, n_rows = rows[n_rows:], min(32 * n_rows, _MOST_ROWS)


def _are_zero(arrays: Sequence[StoredArray], fetch: Fetch, rows: range) -> NDArray[np.bool_]:
    """Which rows are zero in all arrays. It reads further columns only while some may be."""
    flags = np.ones(len(rows), bool)
    for array in arrays:
        width = min(array.chunk_columns, array.width)
        step = max(PIECE_BYTES, array.chunk_bytes) // (width * array.dtype.itemsize) or 1
        step = min(step, _MOST_CHUNKS * array.chunk_rows)
        for at in range(0, len(rows), step):
            own, here = flags[at : at + step], rows[at : at + step]
            for first in range(0, array.width, width):
                if not own.any():
                    break
                columns = slice(first, min(first + width, array.width))
                own &= ~_is_filled(fetch(array, slice(here.start, here.stop), columns))
    return flags


def _is_filled(values: NDArray[Any]) -> NDArray[np.bool_]:
    if names := values.dtype.names:
        return np.logical_or.reduce([_is_filled(values[name]) for name in names])
    differs: Any = values != np.zeros((), values.dtype)
    return differs.reshape(len(values), -1).any(axis=1)
